/* The two inner loops of online i-vectors. features/solver.py has their twins, which say what they compute.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct ivector_kernels {
    /* total += weights[i][j] * table[used[i]][j], for each i below `count` and j below `rows`. */
    void (*add_weighted)(double *total, ptrdiff_t width, const float *table, ptrdiff_t rows,
                         const int32_t *used, const float *weights, ptrdiff_t count);
    /* `lower` is a triangle by rows. `vectors` is [4][dim]: the solution, the target, and room for two. */
    void (*solve)(const double *lower, double diagonal, double *vectors, ptrdiff_t dim, int steps);
};
