/* The direct form: the micro-kernel follows the plan's runs through the input where it lies. */
#pragma once

#include "epilogue.h"
#include "gradient.h"

/* Weights that stay in cache are best met with few rows at a time, whose memory the CPU can then stream.
 * Half or twice these measured within 5%. */
enum { FEW_ROWS = 12, MANY_ROWS = 48, BLOCK_PIXELS = 96 };

struct direct_call {
    const struct pass *pass;
    const struct direct *form;
    struct schedule schedule;
};

/* One height and one panel of some rows. */
struct column {
    const struct pass *pass;
    const struct run *runs, *runs_end;
    const float *weights;
    ptrdiff_t column, filter;
};

INLINE void convolve_rows(const int rows, const int vectors, const struct column *c, ptrdiff_t row,
                          struct lookahead *ahead)
{
    struct matrix in = c->pass->in;
    vf32 sums[ROWS][2];
    FOR_UNROLLED(i, rows)
        sums[i][0] = sums[i][1] = (vf32){0};
    for (const struct run *run = c->runs; run < c->runs_end; run++) {
        ptrdiff_t first = row + run->shift * c->pass->images;
        if (0 <= first && first < in.rows)
            multiply(rows, vectors, sums, in.data + first * in.stride + run->column, in.stride, 1,
                     c->weights + (ptrdiff_t)run->weight_row * PANEL, PANEL, run->length, NULL, 0, ahead);
    }
    /* clang does not unroll a loop as long as the last one. If that read `sums`, they would stay in memory.
     */
    vf32 totals[ROWS][2];
    FOR_UNROLLED(i, rows)
        FOR_UNROLLED(v, vectors)
            totals[i][v] = sums[i][v];
    FOR_UNROLLED(i, rows)
        finish(vectors, totals[i], c->pass, row + i, c->column, c->filter);
}

/* So many of `count` rows, from `row` on, that each run reads them all inside the input or all outside. */
INLINE ptrdiff_t short_of_an_edge(const struct column *c, ptrdiff_t row, ptrdiff_t count)
{
    for (const struct run *run = c->runs; run < c->runs_end; run++) {
        ptrdiff_t first = row + run->shift * c->pass->images, edge = first < 0 ? 0 : c->pass->in.rows;
        count = first < edge ? MIN(count, edge - first) : count;
    }
    return count;
}

static void convolve_column(const struct column *c, struct range rows, struct lookahead ahead)
{
    bool wide = c->pass->filters_out - c->filter > LANES;
    for (ptrdiff_t row = rows.begin, count; row < rows.end; row += count) {
        count = next_rows(short_of_an_edge(c, row, rows.end - row));
#define CALL(n) (wide ? convolve_rows(n, 2, c, row, &ahead) : convolve_rows(n, 1, c, row, &ahead))
        WITH_CONSTANT(count, ROWS, CALL)
#undef CALL
    }
}

static void plain_column(const struct pass *pass, const struct direct *form, struct piece piece,
                         ptrdiff_t height)
{
    ptrdiff_t depth = (ptrdiff_t)pass->points * pass->filters_in, panel_floats = depth * PANEL;
    ptrdiff_t steps = CEIL_DIV(piece.units.end - piece.units.begin, ROWS) * depth;
    for (ptrdiff_t panel = piece.panels.begin; panel < piece.panels.end; panel++) {
        struct column column = {
            pass,
            form->runs + form->starts[height],
            form->runs + form->starts[height + 1],
            pass->weights + panel * panel_floats,
            height * pass->filters_out,
            panel * PANEL,
        };
        ptrdiff_t next = panel + 1 < piece.panels.end ? panel + 1 : piece.panels.begin;
        convolve_column(&column, piece.units,
                        look_ahead(pass->weights + next * panel_floats, panel_floats, steps));
    }
}

/* The gradient's unit is a pixel: one height of one row. It gathers what each pixel of a block read,
 * GATHERED values at a time. */
enum { GATHERED = 288 };

/* What output row `row` at `height` multiplied with these rows of the weights. */
static void gather(const struct pass *pass, const struct direct *form, ptrdiff_t row, ptrdiff_t height,
                   struct range weight_rows, float *to)
{
    ptrdiff_t done = weight_rows.begin;
    for (int32_t i = form->starts[height]; i < form->starts[height + 1]; i++) {
        struct run run = form->runs[i];
        ptrdiff_t source = row + run.shift * pass->images;
        ptrdiff_t begin = MAX(run.weight_row, done), end = MIN(run.weight_row + run.length, weight_rows.end);
        if (begin >= end || (!pass->strips && (source < 0 || source >= pass->in.rows)))
            continue;
        const float *from =
            pass->strips ? pass->strips[row].inputs[run.shift] : pass->in.data + source * pass->in.stride;
        if (begin > done)
            memset(to + (done - weight_rows.begin), 0, (begin - done) * sizeof(float));
        memcpy(to + (begin - weight_rows.begin), from + run.column + (begin - run.weight_row),
               (end - begin) * sizeof(float));
        done = end;
    }
    memset(to + (done - weight_rows.begin), 0, (weight_rows.end - done) * sizeof(float));
}

static void add_pixels(const struct gradient *g, struct range pixels, struct sums sums, float *scratch)
{
    const struct pass *pass = g->pass;
    const struct direct *form = g->form;
    ptrdiff_t count = pixels.end - pixels.begin, depth = (ptrdiff_t)pass->points * pass->filters_in;
    struct matrix out = {scratch, count, pass->filters_out, odd_pitch(pass->filters_out)};
    struct matrix in = {scratch + count * out.stride, count, 0, odd_pitch(MIN(depth, GATHERED))};
    ptrdiff_t pixel_floats = pass->in.stride / form->heights;
    const float *next_input = pass->in.data + pixels.end * pixel_floats;

    for (ptrdiff_t first = 0; first < depth; first += GATHERED) {
        in.cols = MIN(GATHERED, depth - first);
        for (ptrdiff_t i = 0; i < count; i++) {
            ptrdiff_t row = (pixels.begin + i) / form->heights, height = (pixels.begin + i) % form->heights;
            gather(pass, form, row, height, (struct range){first, first + in.cols}, in.data + i * in.stride);
            if (first == 0)
                memcpy(out.data + i * out.stride, pass->out.data + row * pass->out.stride + height * out.cols,
                       out.cols * sizeof(float));
        }
        add_outer_products(sums, first, in, out, next_input, first == 0 ? count * pixel_floats : 0);
    }
}

static ptrdiff_t direct_gradient(const struct pass *pass, const struct direct *form,
                                 const struct resources *resources)
{
    struct gradient gradient = {.pass = pass, .form = form, .add_block = add_pixels};
    ptrdiff_t depth = (ptrdiff_t)pass->points * pass->filters_in;
    struct demand demand = {
        .units = pass->out.rows * form->heights,
        .block = BLOCK_PIXELS,
        .unit_floats = odd_pitch(pass->filters_out) + odd_pitch(MIN(depth, GATHERED)),
    };
    return run_gradient(&gradient, demand, resources);
}
