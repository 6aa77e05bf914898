/* What Lyra's kernels add to vec.h. A register of floats holds the same quad of QUADS successive vectors. */
#pragma once

#include "../lyra.h"
#include "../vec.h"

enum { QUADS = LANES / QUAD };

typedef float quad __attribute__((vector_size(4 * QUAD)));

/* IN_EACH_QUAD: the lane numbers a, b, c, d for the first quad, moved on to each of the others. */
#if LANES == 16
#define IN_EACH_QUAD(a, b, c, d) \
    a, b, c, d, a + 4, b + 4, c + 4, d + 4, a + 8, b + 8, c + 8, d + 8, a + 12, b + 12, c + 12, d + 12
#elif LANES == 8
#define IN_EACH_QUAD(a, b, c, d) a, b, c, d, a + 4, b + 4, c + 4, d + 4
#else
#define IN_EACH_QUAD(a, b, c, d) a, b, c, d
#endif

/* Lanes from LANES on are those of w. */
#if defined(__clang__)
#define MERGE_QUADS(v, w, ...) __builtin_shufflevector(v, w, IN_EACH_QUAD(__VA_ARGS__))
#else
#define MERGE_QUADS(v, w, ...) __builtin_shuffle(v, w, (vi32){IN_EACH_QUAD(__VA_ARGS__)})
#endif
#define SHUFFLE_QUADS(v, ...) MERGE_QUADS(v, v, __VA_ARGS__)

/* Four 32-bit values, in every quad. */
INLINE vf32 repeat_quad(const void *from)
{
    quad q;
    memcpy(&q, from, sizeof q);
#if LANES == 16
    return _mm512_broadcast_f32x4(q);
#elif LANES == 8
    return _mm256_set_m128(q, q);
#else
    return q;
#endif
}

/* Four int16 values, all along a register. */
INLINE vi64 repeat_short_quad(const void *from)
{
    int64_t q;
    memcpy(&q, from, sizeof q);
    return (vi64){0} + q;
}

INLINE vi64 load_short_quads(const int16_t *from)
{
    vi64 v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE vf32 clamp(vf32 v, float low, float high)
{
    vf32 lows = low - (vf32){0}, highs = high - (vf32){0};
#if defined(__x86_64__)
    return X86(min_ps)(X86(max_ps)(v, lows), highs);
#else
    return choose(v < low, lows, choose(v > high, highs, v));
#endif
}

/* Towards zero. From 2^23 on every float is whole. */
INLINE vf32 to_whole(vf32 v)
{
#if LANES == 8
    return _mm256_round_ps(v, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
#else
    vi32 small = (vf32)((vi32)v & INT32_MAX) < 0x1p23f;
    return choose(small, to_floats(to_ints((vf32)((vi32)v & small))), v);
#endif
}

/* The whole numbers nearest to v * scale, ties away from zero. The scale is a power of two.
 * Adding a full half would also lift 0.49999997 to 1, so this adds the float just below it. */
INLINE vf32 round_away(vf32 v, float scale)
{
    vi32 almost_half = (vi32)(0x1.fffffep-2f - (vf32){0}), sign = (vi32)v & INT32_MIN;
    return to_whole(v * scale + (vf32)(almost_half | sign));
}
