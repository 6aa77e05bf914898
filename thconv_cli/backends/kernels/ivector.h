/* The inner loops of online i-vectors. features/solver.py has their twins, which say what they compute. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { THC_PANEL = 16 }; /* the rows of a product's matrix are padded to a multiple of this */

/* Row i of the result is the `depth` values from values[starts[i]] on, times the matrix, plus the offset. */
struct product {
    const float *values;
    const int32_t *starts;
    const float *matrix; /* [depth + 1][stride], of which the last row is the offset */
    float *result;       /* [rows][width] */
    ptrdiff_t rows, depth, width, stride;
};

/* The `count` largest values in each row of a product, the largest first, and their columns. The product's
 * result is then a scratch of THC_RANKED_ROWS rows, which stay in the cache. */
enum { THC_RANKED_ROWS = 48 };
struct ranking {
    float *values;
    int32_t *columns;
    ptrdiff_t count;
};

/* One stream's frames, with the extractor's tables. features/extractor.py says what G, K and I are. */
struct adaptation {
    const float *linear, *quadratic; /* [G][K][I], and [G] lower triangles by rows */
    ptrdiff_t num_gaussians, projected_dim, dim;
    double prior_offset, max_count;
    int steps;

    const int32_t *gaussians; /* [frames][num_selected] */
    const float *posteriors;  /* [frames][num_selected] */
    const float *projected;   /* [frames][K] */
    const int32_t *ends;      /* for each row, the number of these frames that it has seen */
    ptrdiff_t num_selected, num_rows;

    double *stats; /* the quadratic term's triangle, the linear term, the count, and the last i-vector */
    float *rows;   /* [num_rows][I] */

    /* Scratch. */
    double *vectors;       /* [I + 4][I rounded up to THC_PANEL], zeros at first */
    float *counts, *sums;  /* [G], and [G][K] */
    int32_t *used, *slots; /* [G] each. A slot is a place in `used` plus 1, and all are 0 between rows. */
};

struct ivector_kernels {
    void (*multiply)(const struct product *product);
    void (*rank)(const struct product *product, const struct ranking *ranking);
    void (*adapt)(const struct adaptation *adaptation);
};
