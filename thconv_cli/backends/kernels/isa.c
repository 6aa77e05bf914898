#include "isa.h"

#include "conv.h"

/* These lists match ISAS in setup.py. */
#if defined(__x86_64__)
#define EACH_ISA(X)                                                                                    \
    X(avx512, CPU_HAS("avx512f") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") && CPU_HAS("avx512vl")) \
    X(avx2, CPU_HAS("avx2") && CPU_HAS("fma"))                                                         \
    X(baseline, true)
#define CPU_HAS __builtin_cpu_supports
#elif defined(__aarch64__)
#define EACH_ISA(X) X(neon, true)
#else
#define EACH_ISA(X) X(baseline, true)
#endif

#define DECLARE(isa, test)                           \
    extern const struct conv_kernels thc_conv_##isa; \
    thc_job thc_lyra_##isa;                          \
    static bool runs_##isa(void)                     \
    {                                                \
        return test;                                 \
    }
EACH_ISA(DECLARE)

#define ENTRY(isa, test) {#isa, runs_##isa, &thc_conv_##isa, thc_lyra_##isa},
const struct isa thc_isas[] = {EACH_ISA(ENTRY){.name = NULL}};
