/* The Winograd form, fused by blocks of tiles: transform a block to points, multiply at each point,
 * and transform back while the products are still in cache. */
#pragma once

#include "direct_fixed.h"
#include "gradient.h"
#include "tiles.h"

/* A thread's scratch for transforms. */
struct tile_scratch {
    struct side in, out;
    float *zeros, *half, *whole, *rest;
};

INLINE ptrdiff_t zeros_floats(const struct pass *pass, const struct winograd *form)
{
    return MAX(half_pitch(&form->in, pass->filters_in),
               half_pitch(&form->out, MAX(pass->filters_out, STRIP)));
}

INLINE ptrdiff_t tile_scratch_floats(const struct pass *pass, const struct winograd *form)
{
    return (1 + form->in.time.points + form->out.time.size) * zeros_floats(pass, form);
}

static struct tile_scratch lay_out(const struct pass *pass, const struct winograd *form, float *scratch)
{
    ptrdiff_t row = zeros_floats(pass, form);
    memset(scratch, 0, row * sizeof(float));
    return (struct tile_scratch){
        {pass->in, &form->in, pass->images, pass->filters_in},
        {pass->out, &form->out, pass->images, pass->filters_out},
        scratch,
        scratch + row,
        scratch + (1 + form->in.time.points) * row,
        scratch + tile_scratch_floats(pass, form),
    };
}

/* A block's values at the points: [point][tile][filter]. */
struct at_points {
    float *data;
    ptrdiff_t point_stride, tile_stride;
};

INLINE struct at_points lay_out_points(float *data, ptrdiff_t tiles, ptrdiff_t tile_stride)
{
    return (struct at_points){data, odd_pitch(tiles * tile_stride), tile_stride};
}

/* How many tiles to take at once. Weights that fit the second-level cache are best left room there.
 * Larger ones pass through it once a block, so a larger block pays. From half to twice this many
 * tiles, times measured within 5%. */
INLINE ptrdiff_t best_block(const struct pass *pass)
{
    ptrdiff_t weights = (ptrdiff_t)pass->points * pass->filters_in * pass->filters_out;
    return weights <= CACHED_WEIGHTS ? 12 : weights <= 4 * CACHED_WEIGHTS ? 24 : 48;
}

INLINE ptrdiff_t input_pitch(const struct pass *pass)
{
    return pass->fixed ? rounded_pitch(pass) : odd_pitch(pass->filters_in);
}

struct winograd_call {
    const struct pass *pass;
    const struct winograd *form;
    struct schedule schedule;
};

/* The products at every point, for one strip of output filters. */
static void multiply_points(const struct pass *pass, struct at_points inputs, ptrdiff_t tiles,
                            struct range panels, struct at_points products)
{
    ptrdiff_t depth = pass->filters_in, rows = pass->fixed ? fixed_panel_rows(depth) : depth;
    ptrdiff_t point_floats = rows * PANEL, steps = CEIL_DIV(tiles, ROWS) * rows;
    struct lookahead ahead = look_ahead(pass->weights, point_floats, steps);
    for (ptrdiff_t point = 0; point < pass->points; point++)
        for (ptrdiff_t panel = panels.begin; panel < panels.end; panel++) {
            struct product product = {
                .a = inputs.data + point * inputs.point_stride,
                .a_stride = inputs.tile_stride,
                .a_step = 1,
                .b = pass->weights + (panel * pass->points + point) * point_floats,
                .b_step = PANEL,
                .c = products.data + point * products.point_stride + (panel - panels.begin) * PANEL,
                .c_stride = STRIP,
                .rows = tiles,
                .depth = depth,
            };
            ptrdiff_t next = panel + 1 < panels.end ? (panel + 1) * pass->points + point
                                                    : panels.begin * pass->points + point + 1;
            ahead.address = (uintptr_t)(pass->weights + next * point_floats);
            if (pass->fixed)
                pass->fixed->multiply(&product, &ahead);
            else
                multiply_panel(product, pass->filters_out - panel * PANEL, &ahead);
        }
}

static void apply_block(const struct pass *pass, const struct winograd *form, struct piece piece,
                        const struct tile_scratch *s)
{
    ptrdiff_t tiles = piece.units.end - piece.units.begin;
    struct at_points inputs = lay_out_points(s->rest, tiles, input_pitch(pass));
    struct at_points products = lay_out_points(s->rest + pass->points * inputs.point_stride, tiles, STRIP);

    for (ptrdiff_t i = 0; i < tiles; i++) {
        struct tile tile = tile_at(pass, form, piece.units.begin + i);
        float *to = inputs.data + i * inputs.tile_stride;
        if (pass->fixed) { /* the floats pass through the products' place, which is not yet in use */
            struct matrix rows = {products.data, pass->points, pass->filters_in, odd_pitch(pass->filters_in)};
            to_points(&s->in, tile, s->zeros, s->half, rows.data, rows.stride);
            pass->fixed->round_rows(rows, to, inputs.point_stride, inputs.tile_stride - 1);
        } else {
            to_points(&s->in, tile, s->zeros, s->half, to, inputs.point_stride);
        }
    }

    for (ptrdiff_t panel = piece.panels.begin; panel < piece.panels.end; panel += STRIP / PANEL) {
        struct range panels = {panel, MIN(panel + STRIP / PANEL, piece.panels.end)};
        multiply_points(pass, inputs, tiles, panels, products);

        ptrdiff_t filter = panel * PANEL, filters = MIN(panels.end * PANEL, pass->filters_out) - filter;
        for (ptrdiff_t i = 0; i < tiles; i++) {
            struct tile tile = tile_at(pass, form, piece.units.begin + i);
            const float *points = products.data + i * STRIP;
#define CALL(n) from_points(n, pass, &s->out, tile, filter, points, products.point_stride, s->half, s->whole)
            WITH_CONSTANT(CEIL_DIV(filters, LANES), STRIP_VECTORS, CALL)
#undef CALL
        }
    }
}

static void winograd_apply_job(void *context, int thread, int threads)
{
    struct winograd_call *call = context;
    struct tile_scratch scratch = lay_out(call->pass, call->form, scratch_of(&call->schedule, thread));
    FOR_MY_PIECES(number, &call->schedule, thread, threads)
        apply_block(call->pass, call->form, piece_at(&call->schedule, number), &scratch);
}

static ptrdiff_t winograd_apply(const struct pass *pass, const struct winograd *form,
                                const struct resources *resources)
{
    struct winograd_call call = {.pass = pass, .form = form};
    ptrdiff_t tiles = count_tiles(pass, form);
    struct demand demand = {
        .units = tiles,
        .block = best_block(pass),
        .panels = CEIL_DIV(pass->filters_out, PANEL),
        .multiply_adds = (double)tiles * pass->points * pass->filters_in * pass->filters_out,
        .fixed_floats = tile_scratch_floats(pass, form) +
                        pass->points * (2 * LINE + (pass->fixed ? odd_pitch(pass->filters_in) : 0)),
        .unit_floats = pass->points * (input_pitch(pass) + STRIP),
    };
    ptrdiff_t wanted = make_schedule(&call.schedule, demand, resources);
    if (!wanted)
        thc_parallel(call.schedule.threads, winograd_apply_job, &call);
    return wanted;
}

/* For the gradient, a tile's row at each point holds the input's filters and then the derivative's. */
INLINE ptrdiff_t pair_pitch(const struct pass *pass)
{
    return odd_pitch(ROUND_UP(pass->filters_in, LINE) + pass->filters_out);
}

static void add_tiles(const struct gradient *g, struct range units, struct sums sums, float *scratch)
{
    const struct pass *pass = g->pass;
    struct tile_scratch s = lay_out(pass, g->form, scratch);
    ptrdiff_t tiles = units.end - units.begin, second = ROUND_UP(pass->filters_in, LINE);
    struct at_points pairs = lay_out_points(s.rest, tiles, pair_pitch(pass));

    for (ptrdiff_t i = 0; i < tiles; i++) {
        struct tile tile = tile_at(pass, g->form, units.begin + i);
        float *pair = pairs.data + i * pairs.tile_stride;
        to_points(&s.in, tile, s.zeros, s.half, pair, pairs.point_stride);
        to_points(&s.out, tile, s.zeros, s.half, pair + second, pairs.point_stride);
    }
    for (ptrdiff_t point = 0; point < pass->points; point++) {
        float *pair = pairs.data + point * pairs.point_stride;
        struct matrix in = {pair, tiles, pass->filters_in, pairs.tile_stride};
        struct matrix out = {pair + second, tiles, pass->filters_out, pairs.tile_stride};
        add_outer_products(sums, point * pass->filters_in, in, out, pair + pairs.point_stride,
                           pairs.point_stride);
    }
}

static ptrdiff_t winograd_gradient(const struct pass *pass, const struct winograd *form,
                                   const struct resources *resources)
{
    struct gradient gradient = {.pass = pass, .form = form, .add_block = add_tiles};
    struct demand demand = {
        .units = count_tiles(pass, form),
        .block = 2 * best_block(pass) + 24,
        .fixed_floats = tile_scratch_floats(pass, form) + pass->points * LINE,
        .unit_floats = pass->points * pair_pitch(pass),
    };
    return run_gradient(&gradient, demand, resources);
}
