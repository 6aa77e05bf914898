/* The vector type under every kernel.
 *
 * A kernel body (*_body.c) is written once over these names. setup.py compiles it once for each
 * instruction set, with that set's flags and -DTHC_ISA=its name.
 */
#pragma once

#include <stdint.h>
#include <string.h>

#define PASTE_(name, isa) name##_##isa
#define PASTE(name, isa) PASTE_(name, isa)
#define WITH_ISA(name) PASTE(name, THC_ISA) /* thc_conv becomes thc_conv_avx2 */

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

/* A function whose size arguments are constants at each call, so that its loops unroll into registers. */
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0, i##_end = (count); i < i##_end; i++)

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

typedef float vf32 __attribute__((vector_size(4 * LANES)));
typedef int32_t vi32 __attribute__((vector_size(4 * LANES)));

/* Loads and stores need no alignment. */
INLINE vf32 load(const float *from)
{
    vf32 v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(float *to, vf32 v)
{
    memcpy(to, &v, sizeof v);
}

/* max(v, 0), but a NaN stays a NaN. */
INLINE vf32 relu(vf32 v)
{
    return (vf32)((vi32)v & ~(v < 0));
}
