/* Winograd's transform along one axis: a small constant matrix times a few long rows.
 *
 * The loop is written once, and compiled for each matrix that native/toom_cook.py derives.
 */
#pragma once

#include "../conv.h"
#include "../vec.h"
#include "matrices.h" /* written by setup.py: EACH_MATRIX(X) gives X(number, rows, cols, values...) */

enum { MAX_ORDER = 7 };

/* Row j of the source is at from[j], and row i of the result at to + i * to_stride. Each has `length`
 * floats, at least a vector. All is done `repeats` times, moving both on in between. */
struct operands {
    const float *const *from;
    float *to;
    ptrdiff_t to_stride, length;
    ptrdiff_t repeats, from_advance, to_advance;
};

INLINE void multiply_small(const int rows, const int cols, const float matrix[][MAX_ORDER], const bool add,
                           const struct block *block, const struct operands *r)
{
    const float *from[MAX_ORDER];
    FOR_UNROLLED(j, cols)
        from[j] = r->from[block->from + j * block->from_step];
    float *to = r->to + block->to * r->to_stride;
    ptrdiff_t to_stride = block->to_step * r->to_stride, length = r->length;

    for (ptrdiff_t repeat = 0; repeat < r->repeats; repeat++) {
        ptrdiff_t from_offset = repeat * r->from_advance, to_offset = repeat * r->to_advance;
        for (ptrdiff_t next = 0; next < length; next += LANES) {
            /* The last vector steps back to fit. So a block that adds needs a whole number of vectors. */
            ptrdiff_t at = MIN(next, length - LANES);
            vf32 in[MAX_ORDER];
            FOR_UNROLLED(j, cols)
                in[j] = load(from[j] + from_offset + at);
            float *target = to + to_offset + at;
            FOR_UNROLLED(i, rows) {
                vf32 sum = add ? load(target) : -(vf32){0}; /* adding to -0, unlike to 0, compiles away */
                FOR_UNROLLED(j, cols)
                    if (matrix[i][j] != 0)
                        sum += matrix[i][j] * in[j];
                store(target, sum);
                target += to_stride;
            }
        }
    }
}

#define FUNCTION(number, rows, cols, ...)                                                 \
    static void multiply_by_##number(const struct block *block, const struct operands *r) \
    {                                                                                     \
        static const float matrix[][MAX_ORDER] = {__VA_ARGS__};                           \
        if (block->add)                                                                   \
            multiply_small(rows, cols, matrix, true, block, r);                           \
        else                                                                              \
            multiply_small(rows, cols, matrix, false, block, r);                          \
    }
#define NAME(number, ...) multiply_by_##number,
#define SHAPE(number, rows, cols, ...) {rows, cols},

EACH_MATRIX(FUNCTION)
static void (*const multiply_by[])(const struct block *, const struct operands *) = {EACH_MATRIX(NAME)};
static const struct shape matrix_shapes[] = {EACH_MATRIX(SHAPE)};
enum { NUM_MATRICES = sizeof matrix_shapes / sizeof *matrix_shapes };

INLINE void transform(const struct axis *axis, struct operands operands)
{
    for (const struct block *block = axis->blocks; block < axis->blocks_end; block++)
        multiply_by[block->matrix](block, &operands);
}

/* The `from` of a transform whose source rows are evenly spaced. */
INLINE void point_at_rows(const float **from, int rows, const float *first, ptrdiff_t stride)
{
    for (int row = 0; row < rows; row++)
        from[row] = first + row * stride;
}
