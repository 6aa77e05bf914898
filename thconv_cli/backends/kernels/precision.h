/* A number format for the products of a convolution. Each is one record, in one body, and one line of isa.c.
 *
 * Weights lie in panels, and inputs in rows of floats, whatever those hold. A rounded row ends in its scale.
 */
#pragma once

#include "matrix.h"

struct product;
struct lookahead;

struct precision {
    const char *name;
    ptrdiff_t max_depth;
    /* The rows of floats that one point of a panel takes, and the floats that a row of inputs takes. */
    ptrdiff_t (*panel_rows)(ptrdiff_t depth);
    ptrdiff_t (*row_floats)(ptrdiff_t depth);
    /* Both are NULL if values are multiplied as they are. Row i goes to to + i * to_stride, and its last
     * float is at `last`. */
    void (*round_rows)(struct matrix from, float *to, ptrdiff_t to_stride, ptrdiff_t last);
    void (*round_panel)(const float *panel, ptrdiff_t depth, float *to);
    /* As multiply_panel, where a and b are dense. */
    void (*multiply)(const struct product *, ptrdiff_t filters, struct lookahead *);
};
