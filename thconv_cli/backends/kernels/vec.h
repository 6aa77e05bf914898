/* The vector type under every kernel.
 *
 * A kernel body (*_body.c) is written once over these names. setup.py compiles it once for each
 * instruction set, with that set's flags and -DTHC_ISA=its name.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define PASTE_(name, isa) name##_##isa
#define PASTE(name, isa) PASTE_(name, isa)
#define WITH_ISA(name) PASTE(name, THC_ISA) /* thc_conv becomes thc_conv_avx2 */

#if defined(__AVX512F__)
#define LANES 16
#define X86(intrinsic) _mm512_##intrinsic
#elif defined(__AVX2__)
#define LANES 8
#define X86(intrinsic) _mm256_##intrinsic
#else
#define LANES 4
#define X86(intrinsic) _mm_##intrinsic
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

/* A function whose size arguments are constants at each call, so that its loops unroll into registers. */
#define INLINE static inline __attribute__((always_inline))
#define FOR_UNROLLED(i, count) UNROLL_FULLY for (int i = 0, i##_end = (count); i < i##_end; i++)

/* clang takes gcc's pragma for a factor, and applies it before inlining has made the count a constant. */
#if defined(__clang__)
#define UNROLL_FULLY _Pragma("clang loop unroll(full)")
#else
#define UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

typedef float vf32 __attribute__((vector_size(4 * LANES)));
typedef int32_t vi32 __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu32 __attribute__((vector_size(4 * LANES))); /* sums that wrap */
typedef int64_t vi64 __attribute__((vector_size(4 * LANES)));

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

/* Multiply the int16 values of v by those of w, and add each two neighbouring products. */
INLINE vu32 multiply_pairs(vi64 v, vi64 w)
{
#if defined(__x86_64__)
    typedef long long packed __attribute__((vector_size(4 * LANES)));
    return (vu32)X86(madd_epi16)((packed)v, (packed)w);
#elif defined(__aarch64__)
    int16x8_t a = (int16x8_t)v, b = (int16x8_t)w;
    return (vu32)vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
#else
    vi32 first = ((vi32)((vu32)v << 16) >> 16) * ((vi32)((vu32)w << 16) >> 16);
    return (vu32)first + (vu32)(((vi32)v >> 16) * ((vi32)w >> 16));
#endif
}

INLINE vf32 to_floats(vi32 v)
{
    return __builtin_convertvector(v, vf32);
}

INLINE vi32 to_ints(vf32 v)
{
    return __builtin_convertvector(v, vi32);
}

INLINE vf32 choose(vi32 condition, vf32 yes, vf32 no)
{
    return (vf32)((condition & (vi32)yes) | (~condition & (vi32)no));
}

INLINE vf32 splat(float value)
{
    return value - (vf32){0};
}

INLINE float sum_of_lanes(vf32 v)
{
#if LANES == 16
    return _mm512_reduce_add_ps(v);
#else
    typedef float four __attribute__((vector_size(16)));
    four parts[LANES / 4];
    memcpy(parts, &v, sizeof v);
    four sum = LANES == 8 ? parts[0] + parts[LANES / 4 - 1] : parts[0];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#endif
}

/* The last vector of a row may hold fewer than LANES values. Its other lanes load as zeros. */
INLINE vf32 load_some(const float *from, ptrdiff_t count)
{
    if (count >= LANES)
        return load(from);
#if LANES == 16
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#else
    float lanes[LANES] = {0};
    memcpy(lanes, from, count * sizeof(float));
    return load(lanes);
#endif
}

INLINE void store_some(float *to, vf32 v, ptrdiff_t count)
{
    if (count >= LANES) {
        store(to, v);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
#else
    float lanes[LANES];
    store(lanes, v);
    memcpy(to, lanes, count * sizeof(float));
#endif
}
