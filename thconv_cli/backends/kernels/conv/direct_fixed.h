/* The direct form in fixed16: round what each tap reads of a block of rows, and sum the taps' products. */
#pragma once

#include "direct.h"

INLINE ptrdiff_t rounded_pitch(const struct pass *pass)
{
    return odd_pitch(ROUND_UP(pass->filters_in, LANES) / 2 + 1);
}

/* The taps of a run lie side by side, in the input and among the points. */
#define EACH_TAP(run, k, form, height, depth)                       \
    for (const struct run *run = form->runs + form->starts[height]; \
         run < form->runs + form->starts[height + 1]; run++)        \
        for (ptrdiff_t k = 0; k < run->length; k += depth)

static void fixed_column(const struct pass *pass, const struct direct *form, struct piece piece,
                         ptrdiff_t height, float *scratch)
{
    ptrdiff_t rows = piece.units.end - piece.units.begin, depth = pass->filters_in,
              pitch = rounded_pitch(pass);
    ptrdiff_t point_floats = fixed_panel_rows(depth) * PANEL, panel_floats = pass->points * point_floats;
    float *sums = scratch, *rounded = scratch + rows * PANEL;
    EACH_TAP(run, k, form, height, depth)
    {
        float *first = pass->in.data + (piece.units.begin + run->shift * pass->images) * pass->in.stride;
        pass->fixed->round_rows((struct matrix){first + run->column + k, rows, depth, pass->in.stride},
                                rounded + (run->weight_row + k) / depth * rows * pitch, pitch, pitch - 1);
    }
    for (ptrdiff_t panel = piece.panels.begin; panel < piece.panels.end; panel++) {
        ptrdiff_t next = panel + 1 < piece.panels.end ? panel + 1 : piece.panels.begin;
        struct lookahead ahead = look_ahead(pass->weights + next * panel_floats, panel_floats,
                                            CEIL_DIV(rows, ROWS) * panel_floats / PANEL);
        struct product product = {
            .a_stride = pitch, .c = sums, .c_stride = PANEL, .rows = rows, .depth = depth};
        EACH_TAP(run, k, form, height, depth)
        {
            ptrdiff_t point = (run->weight_row + k) / depth;
            product.a = rounded + point * rows * pitch;
            product.b = pass->weights + panel * panel_floats + point * point_floats;
            pass->fixed->multiply(&product, &ahead);
            product.add = true;
        }
        if (!product.add)
            memset(sums, 0, rows * PANEL * sizeof(float));
        for (ptrdiff_t i = 0, column = height * pass->filters_out; i < rows; i++) {
            vf32 row[2] = {load(sums + i * PANEL), load(sums + i * PANEL + LANES)};
            for (ptrdiff_t j = 0; j < PANEL; j += LINE)
                prefetch_output(pass, piece.units.begin + i, column + next * PANEL + j);
            if (pass->filters_out - panel * PANEL > LANES)
                finish(2, row, pass, piece.units.begin + i, column, panel * PANEL);
            else
                finish(1, row, pass, piece.units.begin + i, column, panel * PANEL);
        }
    }
}

static void direct_fixed_job(void *context, int thread, int threads)
{
    struct direct_call *call = context;
    FOR_MY_PIECES(number, &call->schedule, thread, threads)
        for (ptrdiff_t height = 0; height < call->form->heights; height++)
            fixed_column(call->pass, call->form, piece_at(&call->schedule, number), height,
                         scratch_of(&call->schedule, thread));
}

static ptrdiff_t direct_fixed(const struct pass *pass, const struct direct *form,
                              const struct resources *resources)
{
    struct direct_call call = {.pass = pass, .form = form};
    ptrdiff_t weights = (ptrdiff_t)pass->points * pass->filters_in * pass->filters_out;
    struct demand demand = {
        .units = pass->out.rows,
        .block = weights <= 2 * CACHED_WEIGHTS ? 2 * FEW_ROWS : MANY_ROWS,
        .panels = CEIL_DIV(pass->filters_out, PANEL),
        .multiply_adds = (double)pass->out.rows * form->heights * weights,
        .unit_floats = PANEL + pass->points * rounded_pitch(pass),
    };
    ptrdiff_t wanted = make_schedule(&call.schedule, demand, resources);
    if (!wanted)
        thc_parallel(call.schedule.threads, direct_fixed_job, &call);
    return wanted;
}
