/* The direct form for inputs that cannot be multiplied where they lie: they are rounded, or listed row by
 * row. */
#pragma once

#include "direct.h"

INLINE ptrdiff_t input_pitch(const struct pass *pass)
{
    return odd_pitch(pass->precision->row_floats(pass->filters_in));
}

/* The taps of a run lie side by side, in the input and among the points. */
#define EACH_TAP(run, k, form, height, depth)                       \
    for (const struct run *run = form->runs + form->starts[height]; \
         run < form->runs + form->starts[height + 1]; run++)        \
        for (ptrdiff_t k = 0; k < run->length; k += depth)

/* Round what each tap reads of a block of rows, and sum the taps' products. */
static void rounded_column(const struct pass *pass, const struct direct *form, struct piece piece,
                           ptrdiff_t height, float *scratch)
{
    const struct precision *precision = pass->precision;
    ptrdiff_t rows = piece.units.end - piece.units.begin, depth = pass->filters_in, pitch = input_pitch(pass);
    ptrdiff_t point_floats = precision->panel_rows(depth) * PANEL, panel_floats = pass->points * point_floats;
    float *sums = scratch, *rounded = scratch + rows * PANEL;
    EACH_TAP(run, k, form, height, depth)
    {
        float *first = pass->in.data + (piece.units.begin + run->shift * pass->images) * pass->in.stride;
        precision->round_rows((struct matrix){first + run->column + k, rows, depth, pass->in.stride},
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
            precision->multiply(&product, pass->filters_out - panel * PANEL, &ahead);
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

/* Gather what a block of listed rows reads at one height. The rest is an affine layer on those patches. */
static void listed_column(const struct pass *pass, const struct direct *form, struct piece piece,
                          ptrdiff_t height, float *scratch)
{
    ptrdiff_t first = piece.units.begin, rows = piece.units.end - first;
    int32_t depth = pass->points * pass->filters_in;
    struct pass block = *pass;
    block.in = (struct matrix){scratch, rows, depth, odd_pitch(depth)};
    block.out.data += first * pass->out.stride + height * pass->filters_out;
    if (block.epilogue.listed_residual) {
        block.epilogue.listed_residual += first;
        block.epilogue.listed_column = height * pass->filters_out;
    }
    for (ptrdiff_t i = 0; i < rows; i++)
        gather(pass, form, first + i, height, (struct range){0, depth}, scratch + i * block.in.stride);

    struct direct affine = {(const int32_t[]){0, 1}, &(const struct run){.length = depth}, 1};
    piece.units = (struct range){0, rows};
    if (pass->precision->round_rows)
        rounded_column(&block, &affine, piece, 0, scratch + rows * block.in.stride);
    else
        plain_column(&block, &affine, piece, 0);
}

static void direct_job(void *context, int thread, int threads)
{
    struct direct_call *call = context;
    const struct pass *pass = call->pass;
    FOR_MY_PIECES(number, &call->schedule, thread, threads) {
        struct piece piece = piece_at(&call->schedule, number);
        for (ptrdiff_t height = 0; height < call->form->heights; height++)
            if (pass->strips)
                listed_column(pass, call->form, piece, height, scratch_of(&call->schedule, thread));
            else if (pass->precision->round_rows)
                rounded_column(pass, call->form, piece, height, scratch_of(&call->schedule, thread));
            else
                plain_column(pass, call->form, piece, height);
    }
}

static ptrdiff_t direct_apply(const struct pass *pass, const struct direct *form,
                              const struct resources *resources)
{
    struct direct_call call = {.pass = pass, .form = form};
    bool rounds = pass->precision->round_rows;
    ptrdiff_t depth = (ptrdiff_t)pass->points * pass->filters_in, weights = depth * pass->filters_out;
    struct demand demand = {
        .units = pass->out.rows,
        .block = weights <= (1 + rounds) * CACHED_WEIGHTS ? (1 + rounds) * FEW_ROWS : MANY_ROWS,
        .panels = CEIL_DIV(pass->filters_out, PANEL),
        .multiply_adds = (double)pass->out.rows * form->heights * weights,
        .unit_floats =
            (rounds ? PANEL + pass->points * input_pitch(pass) : 0) + (pass->strips ? odd_pitch(depth) : 0),
    };
    ptrdiff_t wanted = make_schedule(&call.schedule, demand, resources);
    if (!wanted)
        thc_parallel(call.schedule.threads, direct_job, &call);
    return wanted;
}
