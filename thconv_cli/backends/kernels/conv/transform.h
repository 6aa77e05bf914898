/* A small sparse matrix times a few long rows. Every Winograd transform is made of this. */
#pragma once

#include "../conv.h"
#include "multiply.h"

/* Rows are taken in strips of this many vectors: enough independent sums to hide a multiplier's delay. */
enum { STRIP = 8 };

/* Sum one row of terms over the strip at from[column] + at, and return the next row. The strip's last
 * vector lies at `last`. */
INLINE const struct term *sum_terms(const int vectors, vf32 *sums, const struct term *term,
                                    const float *const *from, ptrdiff_t at, ptrdiff_t last)
{
    UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] = (vf32){0};
    for (; term->column >= 0; term++) {
        const float *source = from[term->column] + at;
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[v] += term->weight * load(source + (v < vectors - 1 ? v * LANES : last));
    }
    return term + 1;
}

INLINE void transform_strip(const int vectors, struct sparse matrix, const float *const *from, ptrdiff_t at,
                            float *to, ptrdiff_t to_stride, ptrdiff_t last)
{
    const struct term *term = matrix.terms;
    for (int row = 0; row < matrix.rows; row++, to += to_stride) {
        vf32 sums[STRIP];
        term = sum_terms(vectors, sums, term, from, at, last);
        UNROLLED for (int v = 0; v < vectors; v++)
            store(to + (v < vectors - 1 ? v * LANES : last), sums[v]);
    }
}

static void transform_scalars(struct sparse matrix, const float *const *from, ptrdiff_t at, float *to,
                              ptrdiff_t to_stride, ptrdiff_t length)
{
    for (ptrdiff_t i = 0; i < length; i++) {
        const struct term *term = matrix.terms;
        for (int row = 0; row < matrix.rows; row++, term++) {
            float sum = 0;
            for (; term->column >= 0; term++)
                sum += term->weight * from[term->column][at + i];
            to[row * to_stride + i] = sum;
        }
    }
}

/* to[row * to_stride + i] = the sum of matrix[row][j] * from[j][at + i], for each i below `length`.
 * Nothing past `length` is touched: the last vector steps back, and does some elements again. */
static void transform(struct sparse matrix, const float *const *from, ptrdiff_t at, float *to,
                      ptrdiff_t to_stride, ptrdiff_t length)
{
    if (length < LANES) {
        transform_scalars(matrix, from, at, to, to_stride, length);
        return;
    }
    for (ptrdiff_t i = 0; i < length; i += STRIP * LANES) {
        ptrdiff_t width = MIN(length - i, STRIP * LANES);
#define CALL(n) transform_strip(n, matrix, from, at + i, to + i, to_stride, width - LANES)
        WITH_CONSTANT(CEIL_DIV(width, LANES), STRIP, CALL)
#undef CALL
    }
}

/* The `from` of a transform whose rows are evenly spaced. */
INLINE void point_at_rows(const float **from, int rows, const float *first, ptrdiff_t stride)
{
    for (int row = 0; row < rows; row++)
        from[row] = first + row * stride;
}
