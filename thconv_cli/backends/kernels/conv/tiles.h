/* Winograd's transforms of one tile: from a matrix to points, and from points to the output.
 *
 * Each goes along one axis and then the other, through `half`, a scratch of
 * [time point][height][filter]. Point (p, q) of time and height has the number p * height points + q.
 */
#pragma once

#include "epilogue.h"
#include "multiply.h"
#include "transform.h"

/* Tiles are numbered by time, then image, then height; or by strip, then height. So none is longer than
 * the one before it. A tile gives `size` frames from `frame` on. */
struct tile {
    ptrdiff_t frame, image, height;
    int size;
    const float *const *inputs; /* a strip's */
};

INLINE ptrdiff_t tiles_in_height(const struct winograd *form)
{
    return CEIL_DIV(form->out.heights, form->out.height.step);
}

INLINE ptrdiff_t count_tiles(const struct pass *pass, const struct winograd *form)
{
    if (pass->strips)
        return pass->num_strips * tiles_in_height(form);
    ptrdiff_t frames = CEIL_DIV(pass->out.rows, pass->images) * form->out.frames;
    return CEIL_DIV(frames, form->out.time.step) * pass->images * tiles_in_height(form);
}

INLINE struct tile tile_at(const struct pass *pass, const struct winograd *form, ptrdiff_t number)
{
    ptrdiff_t strip = number / tiles_in_height(form), height = number % tiles_in_height(form);
    if (pass->strips)
        return (struct tile){0, pass->strips[strip].row, height, pass->strips[strip].size,
                             pass->strips[strip].inputs};
    struct tile tile = {strip / pass->images * form->out.time.step, strip % pass->images, height,
                        form->out.time.size, NULL};
    if (form->out.num_shorter)
        tile.size = MAX(1, MIN(tile.size, CEIL_DIV(pass->out.rows - tile.image, pass->images) - tile.frame));
    return tile;
}

INLINE const struct axis *time_axis(const struct tiling *tiling, struct tile tile)
{
    return tile.size <= tiling->num_shorter ? &tiling->shorter[tile.size - 1] : &tiling->time;
}

/* Each block that makes time points makes a run of them. A tile uses no others. */
#define EACH_RUN_OF_POINTS(first, count, axis)                                \
    for (const struct block *b = (axis)->blocks; b < (axis)->blocks_end; b++) \
        for (ptrdiff_t first = b->to, count = matrix_shapes[b->matrix].rows; count; count = 0)

/* One matrix of a pass, with its tiling. `tile_frames` are those that a whole tile gives. */
struct side {
    struct matrix matrix;
    const struct tiling *tiling;
    ptrdiff_t images, filters, tile_frames;
};

INLINE ptrdiff_t first_frame(const struct side *side, struct tile tile)
{
    return side->tiling->time.start + tile.frame * side->tiling->time.step / side->tile_frames;
}

/* Where a frame of a tile's image lies: its row, or -1 if it is outside the matrix, and its first column. */
INLINE ptrdiff_t find_frame(const struct side *side, struct tile tile, ptrdiff_t frame, ptrdiff_t *column)
{
    const struct tiling *t = side->tiling;
    ptrdiff_t row = frame / t->frames * side->images + tile.image;
    *column = frame % t->frames * t->heights * side->filters;
    return frame >= 0 && row < side->matrix.rows ? row : -1;
}

/* NULL if it is outside the matrix. */
INLINE const float *input_frame(const struct side *side, struct tile tile, ptrdiff_t frame)
{
    ptrdiff_t column, row = find_frame(side, tile, frame, &column);
    if (tile.inputs)
        return tile.inputs[frame / side->tiling->frames * side->images] + column;
    return row < 0 ? NULL : side->matrix.data + row * side->matrix.stride + column;
}

/* One time point's row of `half`. Vectors may overhang the last height. */
INLINE ptrdiff_t half_pitch(const struct tiling *tiling, ptrdiff_t filters)
{
    return odd_pitch(tiling->height.size * filters + LANES);
}

/* An axis of one position and one point needs no transform: TDNN layers have such a height. */
INLINE bool is_trivial(const struct axis *axis)
{
    return axis->size == 1 && axis->points == 1;
}

/* Write each point of a tile, all its filters and maybe a part of a vector more, `point_stride` apart. */
static void to_points(const struct side *side, struct tile tile, const float *zeros, float *half,
                      float *points, ptrdiff_t point_stride)
{
    const struct axis *time = time_axis(side->tiling, tile), *height = &side->tiling->height;
    ptrdiff_t filters = side->filters, pitch = half_pitch(side->tiling, filters);
    if (is_trivial(height)) {
        half = points;
        pitch = point_stride;
    }

    /* Of the tile's heights, those from `low` up to `high` exist; the others are padding. */
    ptrdiff_t bottom = height->start + tile.height * height->step;
    ptrdiff_t low = MIN(MAX(-bottom, 0), height->size);
    ptrdiff_t high = MAX(MIN(side->tiling->heights - bottom, height->size), low);
    ptrdiff_t length = (high - low) * filters;

    const float *from[MAX_TILE];
    vf32 short_rows[MAX_TILE];
    for (ptrdiff_t i = 0, first = first_frame(side, tile); i < time->size; i++) {
        const float *frame = input_frame(side, tile, first + i);
        from[i] = frame && length ? frame + (bottom + low) * filters : zeros;
        if (length < LANES) {
            short_rows[i] = load_some(from[i], length);
            from[i] = (const float *)&short_rows[i];
        }
    }
    transform(time, (struct operands){from, half + low * filters, pitch, MAX(length, LANES), .repeats = 1});
    if (high - low < height->size)
        for (int p = 0; p < time->points; p++) {
            memset(half + p * pitch, 0, low * filters * sizeof(float));
            memset(half + p * pitch + high * filters, 0, (height->size - high) * filters * sizeof(float));
        }

    if (!is_trivial(height))
        EACH_RUN_OF_POINTS(first, count, time) {
            point_at_rows(from, height->size, half + first * pitch, filters);
            transform(height, (struct operands){from, points + first * height->points * point_stride,
                                                point_stride, ROUND_UP(filters, LANES), count, pitch,
                                                height->points * point_stride});
        }
}

/* The way back takes a strip of this many filters at a time. */
enum { STRIP_VECTORS = 8, STRIP = STRIP_VECTORS * LANES };

/* `whole` is a scratch of [frame][height][filter]. */
INLINE void from_points(const int vectors, const struct pass *pass, const struct side *side, struct tile tile,
                        const struct axis *in_time, ptrdiff_t filter, const float *points,
                        ptrdiff_t point_stride, float *half, float *whole)
{
    const struct axis *time = time_axis(side->tiling, tile), *height = &side->tiling->height;
    ptrdiff_t width = vectors * LANES, pitch = half_pitch(side->tiling, width);
    ptrdiff_t bottom = tile.height * height->step,
              heights = MIN(height->size, side->tiling->heights - bottom);
    const float *from[MAX_TILE];

    if (is_trivial(height)) {
        point_at_rows(from, time->points, points, point_stride);
    } else {
        EACH_RUN_OF_POINTS(first, count, in_time) {
            point_at_rows(from, height->points, points + first * height->points * point_stride, point_stride);
            transform(height, (struct operands){from, half + first * pitch, width, width, count,
                                                height->points * point_stride, pitch});
        }
        point_at_rows(from, time->points, half, pitch);
    }
    transform(time, (struct operands){from, whole, pitch, heights * width, .repeats = 1});

    for (int i = 0; i < time->size; i++) {
        ptrdiff_t column, row = find_frame(side, tile, tile.frame + i, &column);
        for (ptrdiff_t j = 0; row >= 0 && j < heights; j++) {
            for (ptrdiff_t k = 0; k < width; k += LINE)
                prefetch_output(pass, row, column + (bottom + j + heights) * side->filters + filter + k);
            vf32 sums[STRIP_VECTORS];
            FOR_UNROLLED(v, vectors)
                sums[v] = load(whole + i * pitch + j * width + v * LANES);
            finish(vectors, sums, pass, row, column + (bottom + j) * side->filters, filter);
        }
    }
}
