#include "isa.h"

#include "conv.h"
#include "ivector.h"
#include "rows.h"
#include "spectra.h"

/* These lists match ISAS in setup.py. An entry is a name, the set whose float kernels it shares, and a test.
 */
#if defined(__x86_64__)
#define EACH_ISA(X)                                                                            \
    X(avx512vnni, avx512, runs_avx512() && CPU_HAS("avx512vnni"))                              \
    X(avx512, avx512,                                                                          \
      CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl")) \
    X(avx2, avx2, CPU_HAS("avx2") && CPU_HAS("fma"))                                           \
    X(baseline, baseline, true)
#define CPU_HAS __builtin_cpu_supports
#elif defined(__aarch64__)
#define EACH_ISA(X) X(neon, neon, true)
#else
#define EACH_ISA(X) X(baseline, baseline, true)
#endif

#define DECLARE(isa, base, test)                            \
    extern const struct conv_kernels thc_conv_##base;       \
    extern const struct precision thc_float_##base;         \
    extern const struct precision thc_fixed_##isa;          \
    extern const struct ivector_kernels thc_ivector_##base; \
    extern const struct spectra_kernels thc_spectra_##base; \
    row_kernel thc_rows_##base;                             \
    thc_job thc_lyra_##base;                                \
    static bool runs_##isa(void);
EACH_ISA(DECLARE)

#define TEST(isa, base, test)    \
    static bool runs_##isa(void) \
    {                            \
        return test;             \
    }
EACH_ISA(TEST)

#define ENTRY(isa, base, test)              \
    {#isa,                                  \
     runs_##isa,                            \
     &thc_conv_##base,                      \
     {&thc_float_##base, &thc_fixed_##isa}, \
     &thc_ivector_##base,                   \
     &thc_spectra_##base,                   \
     thc_rows_##base,                       \
     thc_lyra_##base},
const struct isa thc_isas[] = {EACH_ISA(ENTRY){.name = NULL}};
