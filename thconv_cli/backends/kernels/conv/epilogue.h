/* From sums in registers to the output matrix. */
#pragma once

#include "../conv.h"
#include "../vec.h"

/* NULL if there is no residual. */
INLINE const float *residual_at(const struct epilogue *e, ptrdiff_t row, ptrdiff_t column)
{
    if (e->listed_residual)
        return e->listed_residual[row] + e->listed_column + column;
    return e->residual.data ? e->residual.data + row * e->residual.stride + column : NULL;
}

/* Fetch what `finish` will touch there: tiles lie too far apart for the CPU to foresee it. */
INLINE void prefetch_output(const struct pass *pass, ptrdiff_t row, ptrdiff_t column)
{
    const float *residual = residual_at(&pass->epilogue, row, column);
    __builtin_prefetch(pass->out.data + row * pass->out.stride + column, 1);
    if (residual)
        __builtin_prefetch(residual);
}

INLINE void add_residual(const int vectors, vf32 *sums, const struct epilogue *e, const float *from,
                         ptrdiff_t in_last)
{
    FOR_UNROLLED(v, vectors)
        sums[v] += e->residual_scale * load_some(from + v * LANES, v < vectors - 1 ? LANES : in_last);
}

/* Store the sums of the filters from `filter` on, in the pixel that starts at out[row][column]. */
INLINE void finish(const int vectors, vf32 *sums, const struct pass *pass, ptrdiff_t row, ptrdiff_t column,
                   ptrdiff_t filter)
{
    const struct epilogue *e = &pass->epilogue;
    const int last = vectors - 1;
    ptrdiff_t in_last = pass->filters_out - filter - last * LANES;
    const float *residual = residual_at(e, row, column + filter);
    if (residual && e->residual_first)
        add_residual(vectors, sums, e, residual, in_last);
    if (e->bias)
        FOR_UNROLLED(v, vectors)
            sums[v] += load(e->bias + filter + v * LANES);
    if (e->relu)
        FOR_UNROLLED(v, vectors)
            sums[v] = relu(sums[v]);
    if (e->scale)
        FOR_UNROLLED(v, vectors)
            sums[v] = sums[v] * load(e->scale + filter + v * LANES) + load(e->offset + filter + v * LANES);
    if (residual && !e->residual_first)
        add_residual(vectors, sums, e, residual, in_last);
    float *to = pass->out.data + row * pass->out.stride + column + filter;
    FOR_UNROLLED(v, vectors)
        store_some(to + v * LANES, sums[v], v < last ? LANES : in_last);
}
