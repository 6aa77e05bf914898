/* The Winograd form, fused by blocks of tiles: transform a block to points, multiply at each point,
 * and transform back while the products are still in cache. */
#pragma once

#include "direct_staged.h"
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
        {pass->in, &form->in, pass->images, pass->filters_in, form->out.time.step},
        {pass->out, &form->out, pass->images, pass->filters_out, form->out.time.step},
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
enum { MOST_TILES = 48 };

INLINE ptrdiff_t best_block(const struct pass *pass)
{
    ptrdiff_t weights = (ptrdiff_t)pass->points * pass->filters_in * pass->filters_out;
    return weights <= CACHED_WEIGHTS ? 12 : weights <= 4 * CACHED_WEIGHTS ? 24 : MOST_TILES;
}

struct winograd_call {
    const struct pass *pass;
    const struct winograd *form;
    struct schedule schedule;
};

/* The work on one strip of output filters. Time point p has that of the first users[p] tiles. */
struct strip_work {
    struct at_points inputs, products;
    const ptrdiff_t *users;
    struct range panels;
};

INLINE struct product product_at(const struct pass *pass, const struct strip_work *work, ptrdiff_t point,
                                 ptrdiff_t panel, ptrdiff_t tiles, const float *weights)
{
    return (struct product){
        .a = work->inputs.data + point * work->inputs.point_stride,
        .a_stride = work->inputs.tile_stride,
        .b = weights,
        .c = work->products.data + point * work->products.point_stride + (panel - work->panels.begin) * PANEL,
        .c_stride = STRIP,
        .rows = tiles,
        .depth = pass->filters_in,
    };
}

/* Point by point, so that each point's inputs stay in the first-level cache. */
static void multiply_points(const struct pass *pass, const struct winograd *form,
                            const struct strip_work *work)
{
    ptrdiff_t rows = pass->precision->panel_rows(pass->filters_in), floats = rows * PANEL;
    ptrdiff_t num_panels = CEIL_DIV(pass->filters_out, PANEL), heights = form->in.height.points;
    struct range panels = work->panels;
    for (ptrdiff_t point = 0, later; point < pass->points; point = later) {
        ptrdiff_t tiles = work->users[point / heights];
        for (later = point + 1; later < pass->points && !work->users[later / heights];)
            later++;
        ptrdiff_t after = later < pass->points ? later * num_panels + panels.begin : panels.end;
        for (ptrdiff_t panel = panels.begin; panel < panels.end; panel++) {
            ptrdiff_t place = point * num_panels + panel, next = panel + 1 < panels.end ? place + 1 : after;
            struct product product =
                product_at(pass, work, point, panel, tiles, pass->weights + place * floats);
            struct lookahead ahead =
                look_ahead(pass->weights + next * floats, floats, CEIL_DIV(tiles, ROWS) * rows);
            pass->precision->multiply(&product, pass->filters_out - panel * PANEL, &ahead);
        }
    }
}

/* Panel by panel, as all points read the same taps. The next panel's are fetched meanwhile. */
static void multiply_blends(const struct pass *pass, const struct winograd *form,
                            const struct strip_work *work)
{
    ptrdiff_t floats = pass->filters_in * PANEL, heights = form->in.height.points, steps = 0;
    for (ptrdiff_t point = 0; point < pass->points; point++)
        steps += CEIL_DIV(work->users[point / heights], ROWS) * pass->filters_in;
    for (ptrdiff_t panel = work->panels.begin; panel < work->panels.end; panel++) {
        const float *taps = pass->weights + panel * pass->stored * floats;
        struct lookahead ahead = look_ahead(taps + pass->stored * floats, pass->stored * floats, steps);
        for (ptrdiff_t point = 0; point < pass->points; point++) {
            struct blend blend = pass->blends[point];
            struct product product = product_at(pass, work, point, panel, work->users[point / heights],
                                                taps + blend.first * floats);
            product.second = blend.second < 0 ? 0 : (blend.second - blend.first) * floats;
            product.ratio = blend.ratio;
            product.scale = blend.scale;
            pass->precision->multiply(&product, pass->filters_out - panel * PANEL, &ahead);
        }
    }
}

/* Whether a tile's inputs were finite: otherwise no product at some point of it is. */
INLINE bool is_finite(const struct winograd *form, struct tile tile, const float *products,
                      ptrdiff_t point_stride)
{
    bool finite = true;
    EACH_RUN_OF_POINTS(first, count, time_axis(&form->in, tile))
        for (ptrdiff_t p = first * form->in.height.points; p < (first + count) * form->in.height.points; p++)
            finite &= __builtin_isfinite(products[p * point_stride]);
    return finite;
}

static void apply_block(const struct pass *pass, const struct winograd *form, const struct tile *tiles,
                        ptrdiff_t num_tiles, struct range all_panels, const struct tile_scratch *s)
{
    struct at_points inputs = lay_out_points(s->rest, num_tiles, input_pitch(pass));
    struct at_points products =
        lay_out_points(s->rest + pass->points * inputs.point_stride, num_tiles, STRIP);
    ptrdiff_t users[MAX_TILE] = {0}, pitch = odd_pitch(pass->filters_in), heights = form->in.height.points;
    bool rounds = pass->precision->round_rows, spoilt[MOST_TILES];

    for (ptrdiff_t i = 0; i < num_tiles; i++) {
        float *to = inputs.data + i * inputs.tile_stride;
        /* Floats that are to be rounded pass through the products' place, which is not yet in use. */
        to_points(&s->in, tiles[i], s->zeros, s->half, rounds ? products.data : to,
                  rounds ? pitch : inputs.point_stride);
        EACH_RUN_OF_POINTS(first, count, time_axis(&form->in, tiles[i])) {
            for (ptrdiff_t p = first; p < first + count; p++)
                users[p] = i + 1;
            struct matrix rows = {products.data + first * heights * pitch, count * heights, pass->filters_in,
                                  pitch};
            if (rounds)
                pass->precision->round_rows(rows, to + first * heights * inputs.point_stride,
                                            inputs.point_stride, inputs.tile_stride - 1);
        }
    }

    for (ptrdiff_t panel = all_panels.begin; panel < all_panels.end; panel += STRIP / PANEL) {
        struct range panels = {panel, MIN(panel + STRIP / PANEL, all_panels.end)};
        (pass->blends ? multiply_blends
                      : multiply_points)(pass, form, &(struct strip_work){inputs, products, users, panels});

        ptrdiff_t filter = panel * PANEL, filters = MIN(panels.end * PANEL, pass->filters_out) - filter;
        for (ptrdiff_t i = 0; i < num_tiles; i++) {
            const float *points = products.data + i * STRIP;
            if (panel == all_panels.begin)
                spoilt[i] = form->out.num_shorter && tiles[i].size > 1 &&
                            !is_finite(form, tiles[i], points, products.point_stride);
#define CALL(n)                                                                             \
    from_points(n, pass, &s->out, tiles[i], time_axis(&form->in, tiles[i]), filter, points, \
                products.point_stride, s->half, s->whole)
            if (!spoilt[i])
                WITH_CONSTANT(CEIL_DIV(filters, LANES), STRIP_VECTORS, CALL)
#undef CALL
        }
    }

    /* A NaN would reach all frames of its tile. Taken one by one, those that do not read it stay right. */
    for (ptrdiff_t i = 0; i < num_tiles; i++)
        for (int k = 0; spoilt[i] && k < tiles[i].size; k++) {
            struct tile single = tiles[i];
            single.frame += k;
            single.size = 1;
            apply_block(pass, form, &single, 1, all_panels, s);
        }
}

static void winograd_apply_job(void *context, int thread, int threads)
{
    struct winograd_call *call = context;
    struct tile_scratch scratch = lay_out(call->pass, call->form, scratch_of(&call->schedule, thread));
    FOR_MY_PIECES(number, &call->schedule, thread, threads) {
        struct piece piece = piece_at(&call->schedule, number);
        struct tile tiles[MOST_TILES];
        for (ptrdiff_t i = piece.units.begin; i < piece.units.end; i++)
            tiles[i - piece.units.begin] = tile_at(call->pass, call->form, i);
        apply_block(call->pass, call->form, tiles, piece.units.end - piece.units.begin, piece.panels,
                    &scratch);
    }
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
        .fixed_floats =
            tile_scratch_floats(pass, form) +
            pass->points * (2 * LINE + (pass->precision->round_rows ? odd_pitch(pass->filters_in) : 0)),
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
