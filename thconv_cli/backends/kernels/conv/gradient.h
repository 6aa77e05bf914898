/* What the two forms of backward-params share.
 *
 * Each thread sums a fixed share of the blocks into a buffer of its own, laid out as direct weights.
 * The buffers are then added in order, so the same thread count gives the same bits.
 */
#pragma once

#include "weights.h"

/* Where one thread's sums are. `add` is false until they have been written once. */
struct sums {
    float *data;
    ptrdiff_t panel_floats;
    struct range panels;
    bool add;
};

struct gradient {
    const struct pass *pass;
    const void *form;
    void (*add_block)(const struct gradient *, struct range units, struct sums, float *scratch);
    ptrdiff_t panel_floats, sums_floats;
    struct schedule schedule;
};

/* The inputs are taken this many at a time, so that they stay in the first-level cache for all panels. */
enum { OUTER_SLICE = 48 };

/* sums[first_row + i][j] += the sum over rows k of in[k][i] * out[k][j]. Meanwhile fetch `next`. */
static void add_outer_products(struct sums sums, ptrdiff_t first_row, struct matrix in, struct matrix out,
                               const float *next, ptrdiff_t next_floats)
{
    ptrdiff_t steps = (sums.panels.end - sums.panels.begin) * CEIL_DIV(in.cols, ROWS) * in.rows;
    struct lookahead ahead = look_ahead(next, next_floats, steps);
    for (ptrdiff_t i = 0; i < in.cols; i += OUTER_SLICE)
        for (ptrdiff_t panel = sums.panels.begin; panel < sums.panels.end; panel++) {
            struct product product = {
                .a = in.data + i,
                .a_stride = 1,
                .a_step = in.stride,
                .b = out.data + panel * PANEL,
                .b_step = out.stride,
                .c = sums.data + panel * sums.panel_floats + (first_row + i) * PANEL,
                .c_stride = PANEL,
                .rows = MIN(OUTER_SLICE, in.cols - i),
                .depth = in.rows,
                .add = sums.add,
            };
            multiply_panel(product, false, out.cols - panel * PANEL, &ahead);
        }
}

static void sum_share(const struct gradient *g, ptrdiff_t slot)
{
    const struct schedule *s = &g->schedule;
    ptrdiff_t team = slot / s->groups, group = slot % s->groups;
    struct range blocks = share(s->blocks, team, s->threads / s->groups);
    for (ptrdiff_t block = blocks.begin; block < blocks.end; block++) {
        struct piece piece = piece_at(s, block * s->groups + group);
        struct sums sums = {scratch_of(s, slot), g->panel_floats, piece.panels, block > blocks.begin};
        g->add_block(g, piece.units, sums, sums.data + g->sums_floats);
    }
}

/* The teams that summed one group of panels each deliver a part of that group. */
static void deliver_share(const struct gradient *g, ptrdiff_t slot)
{
    const struct schedule *s = &g->schedule;
    ptrdiff_t teams = s->threads / s->groups, group = slot % s->groups;
    struct range panels = share(s->panels, group, s->groups);
    for (ptrdiff_t panel = panels.begin + slot / s->groups; panel < panels.end; panel += teams) {
        float *total = scratch_of(s, group) + panel * g->panel_floats;
        for (ptrdiff_t team = 1; team < teams; team++) {
            const float *part = total + team * s->groups * s->scratch_floats;
            for (ptrdiff_t i = 0; i < g->panel_floats; i += LANES)
                store(total + i, load(total + i) + load(part + i));
        }
        unpack_panel(g->pass, panel, total, scratch_of(s, slot) + g->sums_floats);
    }
}

static void gradient_job(void *context, int thread, int threads)
{
    const struct gradient *g = context;
    for (int slot = thread; slot < g->schedule.threads; slot += threads)
        sum_share(g, slot);
    thc_barrier(threads);
    for (int slot = thread; slot < g->schedule.threads; slot += threads)
        deliver_share(g, slot);
}

/* `demand` gives the units and what add_block needs for scratch. */
static ptrdiff_t run_gradient(struct gradient *g, struct demand demand, const struct resources *resources)
{
    const struct pass *pass = g->pass;
    demand.panels = CEIL_DIV(pass->filters_out, PANEL);
    demand.multiply_adds = (double)demand.units * pass->points * pass->filters_in * pass->filters_out;
    g->panel_floats = (ptrdiff_t)pass->points * pass->filters_in * PANEL;
    g->sums_floats = ROUND_UP(demand.panels * g->panel_floats, LINE);
    demand.fixed_floats = g->sums_floats + MAX(demand.fixed_floats, (ptrdiff_t)pass->deriv.mix.rows * STAGE);
    ptrdiff_t wanted = make_schedule(&g->schedule, demand, resources);
    if (!wanted)
        thc_parallel(g->schedule.threads, gradient_job, g);
    return wanted;
}
