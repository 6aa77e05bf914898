/* The row operations for one instruction set. Their twin is ArrayOps, in NumPy. */
#include <math.h>

#include "rows.h"
#include "vec.h"

INLINE vf32 power_of_two(vi32 exponent)
{
    return (vf32)((vu32)(exponent + 127) << 23);
}

/* e^x = 2^n e^r with r under 0.35, where Taylor's series to r^7 is within 1e-8. A NaN passes through. */
INLINE vf32 exponential(vf32 x)
{
    x = choose(x < -105, splat(-105), choose(x > 89, splat(89), x));
    vf32 shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    vf32 r = x - n * 0.693359375f + n * 2.12194440e-4f, series = splat(1.0f / 5040);
    static const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    FOR_UNROLLED(i, 7)
        series = series * r + terms[i];
    vi32 whole = (vi32)((vu32)shifted << 16) >> 16,
         half = whole >> 1; /* in two, since 2^n may not be a float */
    return series * power_of_two(half) * power_of_two(whole - half);
}

INLINE vf32 sigmoid(vf32 x)
{
    return 1 / (1 + exponential(-x));
}

/* Near 0 the quotient would lose its digits, so a series takes over. */
INLINE vf32 hyperbolic_tangent(vf32 x)
{
    vf32 square = x * x,
         series = x + x * square * (-1.0f / 3 + square * (2.0f / 15 - square * (17.0f / 315)));
    return choose(square < 0.03f, series, 1 - 2 / (1 + exponential(2 * x)));
}

INLINE vf32 maximum(vf32 a, vf32 b)
{
    return choose((a > b) | (a != a), a, b);
}

INLINE vf32 value_by_value(const enum row_operation operation, vf32 a, vf32 b, vf32 c)
{
    for (int j = 0; j < LANES && (operation == ROW_LOG || operation == ROW_SQRT); j++)
        a[j] = operation == ROW_LOG ? logf(a[j]) : sqrtf(a[j]);
    // clang-format off
    switch (operation) {
    case ROW_EXP:      return exponential(a);
    case ROW_TANH:     return hyperbolic_tangent(a);
    case ROW_SIGMOID:  return sigmoid(a);
    case ROW_ADD:      return a + b;
    case ROW_SUBTRACT: return a - b;
    case ROW_MULTIPLY: return a * b;
    case ROW_DIVIDE:   return a / b;
    case ROW_MAXIMUM:  return maximum(a, b);
    case ROW_WHERE:    return choose(a != 0, b, c);
    default:           return a;
    }
    // clang-format on
}

INLINE vf32 operand_at(struct rows row, ptrdiff_t k, ptrdiff_t count)
{
    return row.width == 1 ? splat(*row.data) : load_some(row.data + k, count);
}

INLINE void map_row(const enum row_operation operation, const struct rows *r)
{
    for (ptrdiff_t k = 0, count = r[0].width; count > 0; k += LANES, count -= LANES) {
        vf32 a = operand_at(r[1], k, count);
        vf32 b = operation >= ROW_ADD ? operand_at(r[2], k, count) : a;
        vf32 c = operation == ROW_WHERE ? operand_at(r[3], k, count) : a;
        store_some(r[0].data + k, value_by_value(operation, a, b, c), count);
    }
}

static float sum_of_row(struct rows row)
{
    vf32 sums = {0};
    for (ptrdiff_t k = 0; k < row.width; k += LANES)
        sums += load_some(row.data + k, row.width - k);
    return sum_of_lanes(sums);
}

static float largest_of_row(struct rows row)
{
    vf32 largest = splat(*row.data);
    ptrdiff_t k = 0;
    for (; k + LANES <= row.width; k += LANES)
        largest = maximum(largest, load(row.data + k));
    for (; k < row.width; k++)
        largest = maximum(largest, splat(row.data[k]));
    for (int j = 1; j < LANES; j++)
        largest = maximum(largest, splat(largest[j]));
    return largest[0];
}

static void take(const struct rows *r)
{
    for (ptrdiff_t k = 0; k < r[0].width; k++) {
        float column = r[2].data[k];
        r[0].data[k] = column >= 0 && column < r[1].width ? r[1].data[(ptrdiff_t)column] : NAN;
    }
}

static void run_row(enum row_operation operation, const struct rows *r)
{
#define MAP(constant)         \
    case constant:            \
        map_row(constant, r); \
        break;
    // clang-format off
    switch (operation) {
    MAP(ROW_COPY) MAP(ROW_EXP) MAP(ROW_LOG) MAP(ROW_SQRT) MAP(ROW_TANH) MAP(ROW_ADD) MAP(ROW_SUBTRACT)
    MAP(ROW_SIGMOID) MAP(ROW_MULTIPLY) MAP(ROW_DIVIDE) MAP(ROW_MAXIMUM) MAP(ROW_WHERE)
    case ROW_SUM:     *r[0].data = sum_of_row(r[1]); break;
    case ROW_LARGEST: *r[0].data = largest_of_row(r[1]); break;
    case ROW_TAKE:    take(r); break;
    }
    // clang-format on
}

void WITH_ISA(thc_rows)(enum row_operation operation, ptrdiff_t num_outer, ptrdiff_t num_inner,
                        const struct rows *operands)
{
    struct rows row[ROW_OPERANDS];
    for (ptrdiff_t i = 0; i < num_outer; i++)
        for (ptrdiff_t j = 0; j < num_inner; j++) {
            FOR_UNROLLED(k, ROW_OPERANDS) {
                row[k] = operands[k];
                row[k].data += i * row[k].outer + j * row[k].inner;
            }
            run_row(operation, row);
        }
}
