/* Winograd's transforms of one tile: from a matrix to points, and from points to the output.
 *
 * Each goes along one axis and then the other, through `half`, a scratch of
 * [time point][height][filter]. Point (p, q) of time and height has the number p * height points + q.
 */
#pragma once

#include "epilogue.h"
#include "multiply.h"
#include "transform.h"

/* Tiles are numbered by time, then image, then height. */
struct tile {
    ptrdiff_t time, image, height;
};

INLINE ptrdiff_t tiles_in_height(const struct winograd *form)
{
    return CEIL_DIV(form->out.heights, form->out.height.step);
}

INLINE ptrdiff_t count_tiles(const struct pass *pass, const struct winograd *form)
{
    ptrdiff_t frames = CEIL_DIV(pass->out.rows, pass->images) * form->out.frames;
    return CEIL_DIV(frames, form->out.time.step) * pass->images * tiles_in_height(form);
}

INLINE struct tile tile_at(const struct pass *pass, const struct winograd *form, ptrdiff_t number)
{
    ptrdiff_t strip = number / tiles_in_height(form);
    return (struct tile){strip / pass->images, strip % pass->images, number % tiles_in_height(form)};
}

/* One matrix of a pass, with its tiling. */
struct side {
    struct matrix matrix;
    const struct tiling *tiling;
    ptrdiff_t images, filters;
};

/* Where frame `i` of a tile lies: its row, or -1 if it is outside the matrix, and its first column. */
INLINE ptrdiff_t find_frame(const struct side *side, struct tile tile, int i, ptrdiff_t *column)
{
    const struct tiling *t = side->tiling;
    ptrdiff_t frame = t->time.start + tile.time * t->time.step + i;
    ptrdiff_t row = frame / t->frames * side->images + tile.image;
    *column = frame % t->frames * t->heights * side->filters;
    return frame >= 0 && row < side->matrix.rows ? row : -1;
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
    const struct axis *time = &side->tiling->time, *height = &side->tiling->height;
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
    for (int i = 0; i < time->size; i++) {
        ptrdiff_t column, row = find_frame(side, tile, i, &column);
        from[i] = row < 0 || length == 0
                      ? zeros
                      : side->matrix.data + row * side->matrix.stride + column + (bottom + low) * filters;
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

    if (!is_trivial(height)) {
        point_at_rows(from, height->size, half, filters);
        transform(height, (struct operands){from, points, point_stride, ROUND_UP(filters, LANES),
                                            time->points, pitch, height->points * point_stride});
    }
}

/* The way back takes a strip of this many filters at a time. */
enum { STRIP_VECTORS = 8, STRIP = STRIP_VECTORS * LANES };

/* `whole` is a scratch of [frame][height][filter]. */
INLINE void from_points(const int vectors, const struct pass *pass, const struct side *side, struct tile tile,
                        ptrdiff_t filter, const float *points, ptrdiff_t point_stride, float *half,
                        float *whole)
{
    const struct axis *time = &side->tiling->time, *height = &side->tiling->height;
    ptrdiff_t width = vectors * LANES, pitch = half_pitch(side->tiling, width);
    ptrdiff_t bottom = tile.height * height->step,
              heights = MIN(height->size, side->tiling->heights - bottom);
    const float *from[MAX_TILE];

    point_at_rows(from, is_trivial(height) ? time->points : height->points, points, point_stride);
    if (!is_trivial(height)) {
        transform(height, (struct operands){from, half, width, width, time->points,
                                            height->points * point_stride, pitch});
        point_at_rows(from, time->points, half, pitch);
    }
    transform(time, (struct operands){from, whole, pitch, heights * width, .repeats = 1});

    for (int i = 0; i < time->size; i++) {
        ptrdiff_t column, row = find_frame(side, tile, i, &column);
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
