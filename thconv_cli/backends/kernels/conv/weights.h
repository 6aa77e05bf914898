/* From Kaldi's parameter matrix to packed weights and, for a gradient, back.
 *
 * Both go through a staging area, [tap][SLICE input filters][PANEL output filters], which stays in cache.
 */
#pragma once

#include "schedule.h"

enum { SLICE = 32, STAGE = SLICE * PANEL + LINE /* floats from one tap to the next */ };

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

/* to[j][i] = scale * from[i][j], plus to[j][i] if `add`, in squares of four where it can. */
INLINE void transpose(struct matrix from, float *to, ptrdiff_t to_stride, float scale, bool add)
{
    ptrdiff_t rows = from.rows / 4 * 4, cols = from.cols / 4 * 4;
    for (ptrdiff_t i = 0; i < rows; i += 4)
        for (ptrdiff_t j = 0; j < cols; j += 4) {
            quad q[4];
            FOR_UNROLLED(k, 4)
                q[k] = scale * *(const quad *)(from.data + (i + k) * from.stride + j);
            FOR_UNROLLED(round, 2) { /* two perfect shuffles transpose a square */
                quad a = q[0], b = q[1], c = q[2], d = q[3];
                q[0] = SHUFFLE(a, c, 0, 4, 1, 5), q[1] = SHUFFLE(a, c, 2, 6, 3, 7);
                q[2] = SHUFFLE(b, d, 0, 4, 1, 5), q[3] = SHUFFLE(b, d, 2, 6, 3, 7);
            }
            FOR_UNROLLED(k, 4) {
                quad *target = (quad *)(to + (j + k) * to_stride + i);
                if (add)
                    q[k] += *target;
                *target = q[k];
            }
        }
    for (ptrdiff_t i = 0; i < from.rows; i++)
        for (ptrdiff_t j = i < rows ? cols : 0; j < from.cols; j++)
            to[j * to_stride + i] =
                scale * from.data[i * from.stride + j] + (add ? to[j * to_stride + i] : 0);
}

INLINE void mix_strip(const int vectors, struct sparse mix, const float *from, ptrdiff_t from_stride,
                      float *to, ptrdiff_t to_stride)
{
    const struct term *term = mix.terms;
    for (ptrdiff_t row = 0; row < mix.rows; row++, term++) {
        vf32 sums[8] = {0};
        for (; term->column >= 0; term++)
            FOR_UNROLLED(v, vectors)
                sums[v] += term->weight * load(from + term->column * from_stride + v * LANES);
        FOR_UNROLLED(v, vectors)
            store(to + row * to_stride + v * LANES, sums[v]);
    }
}

/* to = mix from, where each row of those two is `depth` rows of a panel. */
static void mix_rows(struct sparse mix, const float *from, ptrdiff_t from_stride, float *to,
                     ptrdiff_t to_stride, ptrdiff_t depth)
{
    ptrdiff_t k = 0;
    for (; k + 4 <= depth; k += 4)
        mix_strip(8, mix, from + k * PANEL, from_stride, to + k * PANEL, to_stride);
    for (; k < depth; k++)
        mix_strip(2, mix, from + k * PANEL, from_stride, to + k * PANEL, to_stride);
}

struct packing {
    const struct params *params;
    bool transposed, by_point;
    const struct precision *precision;
    float *packed;
    ptrdiff_t depth, width; /* the filters that a panel runs along, and those that are cut into panels */
    struct schedule schedule;
};

static void pack_panel(const struct packing *p, ptrdiff_t panel, float *stage, float *points,
                       ptrdiff_t point_stride)
{
    struct matrix params = p->params->matrix;
    struct sparse mix = p->params->mix;
    ptrdiff_t first = panel * PANEL, width = MIN(PANEL, p->width - first);
    if (width < PANEL)
        memset(stage, 0, mix.cols * STAGE * sizeof(float));

    for (ptrdiff_t k = 0; k < p->depth; k += SLICE) {
        ptrdiff_t depth = MIN(SLICE, p->depth - k);
        for (ptrdiff_t tap = 0; tap < mix.cols; tap++) {
            float *from = params.data + tap * p->params->filters_in, *to = stage + tap * STAGE;
            if (p->transposed)
                for (ptrdiff_t i = 0; i < depth; i++)
                    memcpy(to + i * PANEL, from + (k + i) * params.stride + first, width * sizeof(float));
            else
                transpose((struct matrix){from + first * params.stride + k, width, depth, params.stride}, to,
                          PANEL, 1, false);
        }
        mix_rows(mix, stage, STAGE, points + k * PANEL, point_stride, depth);
    }
}

static void pack_job(void *context, int thread, int threads)
{
    struct packing *p = context;
    struct range panels = share(p->schedule.panels, thread, threads);
    ptrdiff_t points = p->params->mix.rows, point_floats = p->depth * PANEL;
    ptrdiff_t packed_floats = p->precision->panel_rows(p->depth) * PANEL;
    float *stage = scratch_of(&p->schedule, thread), *unrounded = stage + p->params->mix.cols * STAGE;
    ptrdiff_t point_stride = (p->by_point ? p->schedule.panels : 1) * packed_floats;
    bool rounds = p->precision->round_panel;
    for (ptrdiff_t panel = panels.begin; panel < panels.end; panel++) {
        float *packed = p->packed + panel * (p->by_point ? 1 : points) * packed_floats;
        pack_panel(p, panel, stage, rounds ? unrounded : packed, rounds ? point_floats : point_stride);
        for (ptrdiff_t point = 0; rounds && point < points; point++)
            p->precision->round_panel(unrounded + point * point_floats, p->depth,
                                      packed + point * point_stride);
    }
}

static ptrdiff_t pack(const struct params *params, bool transposed, bool by_point,
                      const struct precision *precision, float *packed, const struct resources *resources)
{
    struct packing p = {params, transposed, by_point, precision, .packed = packed};
    p.depth = transposed ? params->matrix.rows : params->filters_in;
    p.width = transposed ? params->filters_in : params->matrix.rows;
    struct demand demand = {
        .units = 1,
        .panels = CEIL_DIV(p.width, PANEL),
        .multiply_adds = 16.0 * params->mix.rows * p.depth * p.width, /* a stored weight costs about that */
        .fixed_floats = (ptrdiff_t)params->mix.cols * STAGE +
                        (precision->round_panel ? params->mix.rows * p.depth * PANEL : 0),
    };
    ptrdiff_t wanted = make_schedule(&p.schedule, demand, resources);
    if (!wanted)
        thc_parallel(p.schedule.threads, pack_job, &p);
    return wanted;
}

/* Deliver one panel of a gradient, which lies in `sums` as the direct form's weights would. */
static void unpack_panel(const struct pass *pass, ptrdiff_t panel, const float *sums, float *stage)
{
    struct matrix deriv = pass->deriv.matrix;
    struct sparse mix = pass->deriv.mix;
    ptrdiff_t first = panel * PANEL, width = MIN(PANEL, pass->filters_out - first);

    for (ptrdiff_t k = 0; k < pass->filters_in; k += SLICE) {
        ptrdiff_t depth = MIN(SLICE, pass->filters_in - k);
        mix_rows(mix, sums + k * PANEL, (ptrdiff_t)pass->filters_in * PANEL, stage, STAGE, depth);
        for (ptrdiff_t tap = 0; tap < mix.rows; tap++)
            transpose((struct matrix){stage + tap * STAGE, depth, width, PANEL},
                      deriv.data + first * deriv.stride + tap * pass->filters_in + k, deriv.stride,
                      pass->alpha, pass->add);
    }
}
