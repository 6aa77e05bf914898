/* Winograd's transforms of one tile: from a matrix to points, and from points to the output.
 *
 * Each goes along one axis and then the other, through `half`, a scratch of
 * [time point][height][filter]. Point (p, q) of time and height has the number p * height points + q.
 */
#pragma once

#include "epilogue.h"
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

/* One time point's row of `half`, and a row of zeros as long. Vectors may overhang the last height. */
INLINE ptrdiff_t half_pitch(const struct tiling *tiling, ptrdiff_t filters)
{
    return odd_pitch(tiling->height.size * filters + LANES);
}

/* Write each point of a tile, all its filters and maybe a part of a vector more, `point_stride` apart. */
static void to_points(const struct side *side, struct tile tile, const float *zeros, float *half, float *points,
                      ptrdiff_t point_stride)
{
    const struct axis *time = &side->tiling->time, *height = &side->tiling->height;
    ptrdiff_t filters = side->filters, pitch = half_pitch(side->tiling, filters);

    /* The tile's heights from `low` up to `high` exist; the others are padding. */
    ptrdiff_t bottom = height->start + tile.height * height->step;
    ptrdiff_t low = MIN(MAX(-bottom, 0), height->size);
    ptrdiff_t high = MAX(MIN(side->tiling->heights - bottom, height->size), low);

    const float *from[MAX_TILE];
    for (int i = 0; i < time->size; i++) {
        ptrdiff_t column, row = find_frame(side, tile, i, &column);
        from[i] = row < 0 || low == high
                      ? zeros
                      : side->matrix.data + row * side->matrix.stride + column + (bottom + low) * filters;
    }
    transform(time->transform, from, 0, half + low * filters, pitch, (high - low) * filters);

    for (int p = 0; p < time->points; p++) {
        for (int j = 0; j < height->size; j++)
            from[j] = low <= j && j < high ? half + p * pitch + j * filters : zeros;
        transform(height->transform, from, 0, points + p * height->points * point_stride, point_stride,
                  ROUND_UP(filters, LANES));
    }
}

/* The way back takes one strip of filters at a time. */
enum { STRIP_FLOATS = STRIP * LANES };

INLINE void from_points(const int vectors, const struct pass *pass, const struct side *side, struct tile tile,
                        ptrdiff_t filter, const float *points, ptrdiff_t point_stride, float *half)
{
    const struct axis *time = &side->tiling->time, *height = &side->tiling->height;
    const ptrdiff_t last = (vectors - 1) * LANES;
    ptrdiff_t pitch = height->size * STRIP_FLOATS;
    const float *from[MAX_TILE];

    point_at_rows(from, height->points, points, point_stride);
    for (int p = 0; p < time->points; p++)
        transform_strip(vectors, height->transform, from, p * height->points * point_stride, half + p * pitch,
                        STRIP_FLOATS, last);

    point_at_rows(from, time->points, half, pitch);
    ptrdiff_t bottom = tile.height * height->step, heights = MIN(height->size, side->tiling->heights - bottom);
    const struct term *terms = time->transform.terms, *next = terms;
    for (int i = 0; i < time->size; i++, terms = next) {
        ptrdiff_t column, row = find_frame(side, tile, i, &column);
        if (row < 0)
            break;
        for (ptrdiff_t j = 0; j < heights; j++) {
            vf32 sums[STRIP];
            next = sum_terms(vectors, sums, terms, from, j * STRIP_FLOATS, last);
            finish(vectors, sums, pass, row, column + (bottom + j) * side->filters, filter);
        }
    }
}
