/* Products in 16-bit fixed point, which need no calibration and cannot overflow.
 *
 * A row of inputs is scaled to a Euclidean norm just under INPUT_NORM, and a filter's weights to one under
 * WEIGHT_NORM. By Cauchy-Schwarz, no partial sum of their products then passes 2^31.
 *
 * A rounded row holds its int16 values first, and its scale in the last float of the stride. Rounded weights
 * are [pair of inputs][panel_width filters][2] int16, and then a float scale for each filter.
 */
#include <math.h>

#include "conv/multiply.h"
#include "precision.h"

enum { INPUT_NORM = 32700, WEIGHT_NORM = 65000 };

/* Up to here, the error of a float sum of squares stays far inside the room that the norms leave. */
enum { MAX_DEPTH = 1 << 16 };

typedef int16_t vi16 __attribute__((vector_size(2 * LANES)));

/* Between these, a sum of squares has neither overflowed nor lost anything that matters to underflow. */
#define LEAST_SQUARES 1e-28f
#define MOST_SQUARES 1e36f

/* Rounding moves a vector by up to half the root of its length. */
INLINE float with_room(float norm, ptrdiff_t depth)
{
    return norm - 0.5f * sqrtf((float)depth);
}

/* The low 16 bits of each lane are v * factor, rounded to the nearest. */
INLINE vu32 nearest(vf32 v, vf32 factor)
{
    return (vu32)(v * factor + 0x1.8p23f);
}

INLINE void store_shorts(float *row, ptrdiff_t k, vu32 v)
{
    vi16 shorts = __builtin_convertvector(v, vi16);
    memcpy((int16_t *)row + k, &shorts, sizeof shorts);
}

/* For values that float cannot square: zeros, tiny and huge ones. A NaN or infinity gives a scale of NaN. */
static double careful_scale(const float *values, ptrdiff_t stride, ptrdiff_t depth, double norm)
{
    double squares = 0, largest = 0;
    for (ptrdiff_t k = 0; k < depth; k++) {
        double value = fabs(values[k * stride]);
        squares += value * value;
        largest = MAX(largest, value);
    }
    return isfinite(squares) ? MAX(sqrt(squares) / norm, largest / INT16_MAX) : NAN;
}

INLINE int16_t carefully_rounded(float value, double scale)
{
    return scale > 0 ? (int16_t)lrint(value / scale) : 0;
}

static __attribute__((noinline)) float round_odd_row(const float *from, ptrdiff_t depth, float norm,
                                                     float *to)
{
    vu32 bits = {0};
    for (ptrdiff_t k = 0; k < depth; k += LANES)
        bits |= (vu32)load_some(from + k, depth - k) << 1;
    bool zeros = !memcmp(&bits, &(vu32){0}, sizeof bits); /* which is common: padding, silence */
    double scale = zeros ? 0 : careful_scale(from, 1, depth, norm);
    for (ptrdiff_t k = 0; !zeros && k < ROUND_UP(depth, 2); k++) {
        int16_t value = k < depth ? carefully_rounded(from[k], scale) : 0;
        memcpy((int16_t *)to + k, &value, sizeof value);
    }
    if (zeros)
        memset(to, 0, ROUND_UP(depth, 2) * sizeof(int16_t));
    return (float)scale;
}

INLINE float sum_of_squares(const float *row, ptrdiff_t depth)
{
    vf32 sums[4] = {0};
    ptrdiff_t k = 0;
    for (; k + 4 * LANES <= depth; k += 4 * LANES)
        FOR_UNROLLED(v, 4)
            sums[v] += load(row + k + v * LANES) * load(row + k + v * LANES);
    for (; k < depth; k += LANES)
        sums[0] += load_some(row + k, depth - k) * load_some(row + k, depth - k);
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* A few rows' norms are taken first, so that the long waits for their roots overlap. */
static void round_rows(struct matrix from, float *to, ptrdiff_t to_stride, ptrdiff_t last)
{
    enum { FEW = 4 };
    ptrdiff_t depth = from.cols, whole = depth / LANES * LANES;
    float norm = with_room(INPUT_NORM, depth), inverse = 1 / norm;
    for (ptrdiff_t first = 0; first < from.rows; first += FEW) {
        ptrdiff_t count = MIN(FEW, from.rows - first);
        float squares[FEW], scales[FEW], factors[FEW];
        for (ptrdiff_t i = 0; i < count; i++) {
            squares[i] = sum_of_squares(from.data + (first + i) * from.stride, depth);
            scales[i] = sqrtf(squares[i]) * inverse;
            factors[i] = 1 / scales[i];
        }
        for (ptrdiff_t i = 0; i < count; i++) {
            const float *row = from.data + (first + i) * from.stride;
            float *rounded = to + (first + i) * to_stride;
            if (squares[i] >= LEAST_SQUARES && squares[i] <= MOST_SQUARES) {
                vf32 factor = splat(factors[i]);
                for (ptrdiff_t k = 0; k < whole; k += LANES)
                    store_shorts(rounded, k, nearest(load(row + k), factor));
                if (whole < depth)
                    store_shorts(rounded, whole, nearest(load_some(row + whole, depth - whole), factor));
            } else {
                scales[i] = round_odd_row(row, depth, norm, rounded);
            }
            rounded[last] = scales[i];
        }
    }
}

static void round_odd_filter(const float *from, ptrdiff_t depth, float norm, float *to)
{
    double scale = careful_scale(from, PANEL, depth, norm);
    for (ptrdiff_t k = 0; k < depth; k += 2) {
        int16_t pair[2] = {carefully_rounded(from[k * PANEL], scale),
                           k + 1 < depth ? carefully_rounded(from[(k + 1) * PANEL], scale) : 0};
        memcpy(to + k / 2 * PANEL, pair, sizeof pair);
    }
    to[CEIL_DIV(depth, 2) * PANEL] = (float)scale;
}

static void round_panel(const float *panel, ptrdiff_t depth, float *to)
{
    float norm = with_room(WEIGHT_NORM, depth);
    for (int half = 0; half < 2; half++, panel += LANES, to += LANES) {
        vf32 squares = {0}, largest = {0}, scale;
        for (ptrdiff_t k = 0; k < depth; k++) {
            vf32 square = load(panel + k * PANEL) * load(panel + k * PANEL);
            squares += square;
            largest = choose(square > largest, square, largest);
        }
        for (int j = 0; j < LANES; j++)
            scale[j] = MAX(sqrtf(squares[j]) / norm, sqrtf(largest[j]) / INT16_MAX);
        vf32 factor = 1 / scale;
        for (ptrdiff_t k = 0; k < depth; k += 2) {
            vu32 second = k + 1 < depth ? nearest(load(panel + (k + 1) * PANEL), factor) << 16 : (vu32){0};
            store(to + k / 2 * PANEL, (vf32)((nearest(load(panel + k * PANEL), factor) & 0xffff) | second));
        }
        store(to + CEIL_DIV(depth, 2) * PANEL, scale);
        for (int j = 0; j < LANES; j++)
            if (!(squares[j] >= LEAST_SQUARES && squares[j] <= MOST_SQUARES))
                round_odd_filter(panel + j, depth, norm, to + j);
    }
}

/* Sums must be vectors of int32: as __m512i, GCC 12 keeps them in memory. */
INLINE vi32 add_pair_products(vi32 sums, vi32 a, vi32 b)
{
#if defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    return (vi32)((vu32)sums + multiply_pairs((vi64)a, (vi64)b));
#endif
}

INLINE void multiply_fixed_rows(const int rows, const struct product *p, ptrdiff_t first,
                                struct lookahead *lookahead)
{
    struct lookahead ahead = *lookahead;
    ptrdiff_t pairs = CEIL_DIV(p->depth, 2), stride = p->a_stride;
    const float *a = p->a + first * stride, *b = p->b;
    vi32 sums[ROWS][2];
    FOR_UNROLLED(i, rows)
        sums[i][0] = sums[i][1] = (vi32){0};
    struct row_walk walk = start_walk(a, stride, rows);
    for (ptrdiff_t k = 0; k < pairs; k++, b += PANEL) {
        vi32 weights[2] = {(vi32)load(b), (vi32)load(b + LANES)};
        FOR_UNROLLED(i, rows) {
            int32_t pair;
            memcpy(&pair, row_at(&walk, i), sizeof pair);
            FOR_UNROLLED(v, 2)
                sums[i][v] = add_pair_products(sums[i][v], (vi32){0} + pair, weights[v]);
        }
        walk_on(&walk, 1, rows);
        fetch_ahead(&ahead);
    }
    *lookahead = ahead;

    vf32 scales[2] = {load(b), load(b + LANES)};
    float *c = p->c + first * p->c_stride;
    ptrdiff_t c_stride = p->c_stride;
    /* The branches must share no product. clang would take it out of both for some numbers of rows, where
     * it is then not fused with the sum, and a row's bits would depend on its neighbours. */
    if (p->add)
        FOR_UNROLLED(i, rows)
            FOR_UNROLLED(v, 2) {
                float *to = c + i * c_stride + v * LANES;
                store(to, to_floats(sums[i][v]) * a[(i + 1) * stride - 1] * scales[v] + load(to));
            }
    else
        FOR_UNROLLED(i, rows)
            FOR_UNROLLED(v, 2)
                store(c + i * c_stride + v * LANES,
                      to_floats(sums[i][v]) * scales[v] * a[(i + 1) * stride - 1]);
}

static void multiply_fixed(const struct product *p, ptrdiff_t filters, struct lookahead *ahead)
{
    (void)filters;
    for (ptrdiff_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_rows(p->rows - first);
#define CALL(n) multiply_fixed_rows(n, p, first, ahead)
        WITH_CONSTANT(rows, ROWS, CALL)
#undef CALL
    }
}

static ptrdiff_t panel_rows(ptrdiff_t depth)
{
    return CEIL_DIV(depth, 2) + 1;
}

static ptrdiff_t row_floats(ptrdiff_t depth)
{
    return ROUND_UP(depth, LANES) / 2 + 1;
}

const struct precision WITH_ISA(thc_fixed) = {
    "fixed16", MAX_DEPTH, panel_rows, row_floats, round_rows, round_panel, multiply_fixed,
};
