/* The convolution kernels, as their binding sees them. The caller owns all memory.
 *
 * Forward and backward-data are one operation, `apply`, given different tables and weights.
 * Backward-params is `gradient`. Each comes in a direct and a Winograd form.
 *
 * The direct form's packed weights are [panel][point][input filter][panel_width output filters], with one
 * point for each tap. The Winograd form's have the point before the panel, so that a short call, which
 * uses only some points, still reads long stretches. The last panel is filled up with zeros. A precision
 * may round each point of each panel.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "matrix.h"
#include "precision.h"

/* The most frames or heights in a Winograd tile, and the most points along one of its axes. */
enum { MAX_TILE = 32 };

/* A tile gives at most one more frame than this. */
enum { MAX_SHORTER = 5 };

/* A sparse matrix, row after row. A term whose column is -1 ends a row. */
struct term {
    int32_t column;
    float weight;
};

struct sparse {
    const struct term *terms;
    int rows, cols;
};

/* out = relu(sum + bias) * scale + offset + residual_scale * residual, less the parts that are NULL.
 * The vectors are padded to whole panels; scale and offset come together. The residual may be `out`.
 * With `residual_first` its term is added to the sum instead. */
struct epilogue {
    const float *bias, *scale, *offset;
    bool relu, residual_first;
    struct matrix residual;
    const float *const *listed_residual; /* or else each of its rows, from `listed_column` on */
    ptrdiff_t listed_column;
    float residual_scale;
};

/* What a call may use. Every kernel returns 0 when it has run; if `size` floats are too few, it does
 * nothing and returns the number that it wants. It wants no more than `limit`, if it can manage. */
struct resources {
    int threads;
    float *workspace;
    ptrdiff_t size, limit;
};

/* Kaldi's parameter matrix, [output filter][tap][input filter], and how it maps to packed weights. */
struct params {
    struct matrix matrix;
    int filters_in;
    struct sparse mix; /* points x taps for packing; taps x points for a gradient */
};

/* `size` rows of output from `row` on, and a list of the input rows from the first that they read on.
 * In both, the next frame lies `images` rows later. */
struct strip {
    const float *const *inputs;
    ptrdiff_t row;
    int size;
};

/* A point's weights are scale * (tap `first` + ratio * tap `second`); if `second` is -1, just the first.
 * Blending them in registers costs a twelfth more at such a point, and a TDNN-F layer then takes no more
 * memory than its file. */
struct blend {
    int32_t first, second;
    float scale, ratio;
};

/* One pass. Rows are by time, then image; rows outside `in` count as zeros. */
struct pass {
    struct matrix in, out; /* a gradient reads both: `out` is the output's derivative */
    ptrdiff_t images;
    int filters_in, filters_out, points;

    /* For the forward pass, these may stand in for the data of `in`. They cover the output, the longest
     * first, and are no longer than the form's tile. */
    const struct strip *strips;
    ptrdiff_t num_strips;

    const float *weights; /* for `apply` */
    const struct precision *precision;
    const struct blend *blends; /* one for each point, if the weights are packed as the direct form's... */
    int stored;                 /* ...with so many taps; otherwise this is `points` */
    struct epilogue epilogue;

    struct params deriv; /* for `gradient`: deriv = alpha * result, plus deriv if `add` */
    float alpha;
    bool add;
};

/* The direct form. Output row i at height k sums, over runs[starts[k]] to runs[starts[k + 1] - 1],
 * `length` adjacent inputs of row i + shift * images times as many adjacent rows of a weight panel.
 * Padding and absent offsets are in no run, and so cost nothing. */
struct run {
    int32_t shift, column, weight_row, length;
};

struct direct {
    const int32_t *starts;
    const struct run *runs;
    int heights;
};

/* The Winograd form. A transform is made of blocks. Each multiplies one of the compiled matrices with
 * evenly spaced rows, and writes or adds to evenly spaced rows. */
struct block {
    int32_t matrix, from, from_step, to, to_step, add;
};

/* Along one axis of one matrix, tile i covers `size` positions from start + i * step. The blocks take
 * those to points or, for the output of `apply`, back. */
struct axis {
    int start, step, size, points;
    const struct block *blocks, *blocks_end;
};

/* How a matrix is cut into tiles. A row holds `frames` consecutive frames of `heights` heights each.
 * In the forward pass a tile that gives n frames, too few for `time`, takes shorter[n - 1]. That uses some of
 * the same points, so one packed form serves any length, and a short call reads only a part of the weights.
 */
struct tiling {
    struct axis time, height, shorter[MAX_SHORTER];
    int frames, heights, num_shorter;
};

struct winograd {
    struct tiling in, out; /* the output's tiles start at 0 and abut */
};

struct shape {
    int rows, cols;
};

struct conv_kernels {
    int panel_width;
    int num_matrices;
    const struct shape *matrix_shapes;
    /* `transposed` swaps the roles of input and output filters, for backward-data. */
    ptrdiff_t (*pack)(const struct params *, bool transposed, bool by_point, const struct precision *,
                      float *packed, const struct resources *);
    ptrdiff_t (*direct_apply)(const struct pass *, const struct direct *, const struct resources *);
    ptrdiff_t (*direct_gradient)(const struct pass *, const struct direct *, const struct resources *);
    ptrdiff_t (*winograd_apply)(const struct pass *, const struct winograd *, const struct resources *);
    ptrdiff_t (*winograd_gradient)(const struct pass *, const struct winograd *, const struct resources *);
};
