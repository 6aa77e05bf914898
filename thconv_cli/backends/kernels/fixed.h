/* Products in 16-bit fixed point, which need no calibration and cannot overflow.
 *
 * A row of inputs is scaled to a Euclidean norm just under INPUT_NORM, and a filter's weights to one under
 * WEIGHT_NORM. By Cauchy-Schwarz, no partial sum of their products then passes 2^31.
 *
 * A rounded row lies in a row of floats: its int16 values first, and its scale in the last float of the
 * stride. Rounded weights are [pair of inputs][panel_width filters][2] int16, and then a float scale for each
 * filter.
 */
#pragma once

#include <stdbool.h>

#include "matrix.h"

enum { INPUT_NORM = 32700, WEIGHT_NORM = 65000 };

/* Up to here, the error of a float sum of squares stays far inside the room that the norms leave. */
enum { MAX_FIXED_DEPTH = 1 << 16 };

/* The rows of floats that the rounded weights of one panel take. */
static inline ptrdiff_t fixed_panel_rows(ptrdiff_t depth)
{
    return (depth + 1) / 2 + 1;
}

struct product;
struct lookahead;

struct fixed_kernels {
    /* Row i goes to to + i * to_stride. Its last float is at `last`. */
    void (*round_rows)(struct matrix from, float *to, ptrdiff_t to_stride, ptrdiff_t last);
    void (*round_panel)(const float *panel, ptrdiff_t depth, float *to);
    /* As multiply_panel, with a and b rounded. */
    void (*multiply)(const struct product *, struct lookahead *);
};
