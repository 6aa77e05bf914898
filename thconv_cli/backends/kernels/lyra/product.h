/* One layer's product, y = W x + b, with its rounding. Part of lyra_body.c.
 *
 * A tile is one block row by a few inputs. It keeps four partial sums for each register of inputs, and
 * adds them up only at its end. A result is therefore summed in one order whatever its tile, and cutting
 * an utterance differently never changes a bit.
 */
#pragma once

#include "quads.h"

enum { MAX_REGISTERS = VECTOR_REGISTERS / 8 }; /* of inputs in a tile: their sums take half of all */

/* A layer with more blocks than this is taken a panel of rows at a time, so that its weights come from
 * memory once for all inputs. Dense layers gain a third; smaller panels slow the released model. */
enum { PANEL_BLOCKS = 16384 };

/* Quad q of vector t starts at data[q * quad_stride + t * vector_stride]. */
struct vectors {
    float *data;
    ptrdiff_t quad_stride, vector_stride;
};

/* The block rows that make output quads `begin` up to `end`, in every phase of the upsampling. */
struct panel {
    ptrdiff_t begin, end;
};

struct product {
    struct lyra_layer layer; /* a copy, so that the compiler knows that no store changes it */
    const void *x;           /* [quad][input][4]: int16 if the arithmetic wraps, or else float */
    ptrdiff_t x_stride;
    struct vectors y;
    struct panel share; /* of this thread */
};

struct tile {
    int inputs;      /* a constant in each copy of the code */
    ptrdiff_t first; /* input */
    ptrdiff_t row;
    float *y; /* where the first input's quad goes */
    ptrdiff_t y_stride;
};

/* Two blocks a turn are about 4% faster than one, and four gain little more. */
#define EACH_BLOCK(b, layer, row)                                                                          \
    _Pragma("GCC unroll 2") for (ptrdiff_t b = (layer).row_starts[row], end = (layer).row_starts[row + 1]; \
                                 b < end; b++)

/* Store the quads of v as the results of inputs first, first + step, ..., as far as the tile has them. */
INLINE void store_quads(struct tile tile, vf32 v, int first, int step)
{
    FOR_UNROLLED(q, QUADS)
        if (first + q * step < tile.inputs)
            memcpy(tile.y + (first + q * step) * tile.y_stride, (quad *)&v + q, sizeof(quad));
}

/* Add to the sums of a float tile. With one input, a register holds several quads of weights instead. */
INLINE void sum_floats(const struct product *p, struct tile tile, vf32 sums[][QUAD])
{
    vf32 lone[BLOCK / LANES] = {0};
    EACH_BLOCK(b, p->layer, tile.row) {
        const float *block = (const float *)p->layer.blocks + b * BLOCK;
        const float *x = (const float *)p->x + tile.first * QUAD + p->layer.columns[b] * p->x_stride;
        if (tile.inputs == 1) {
            FOR_UNROLLED(i, BLOCK / LANES)
                lone[i] += load(block + i * LANES) * repeat_quad(x);
        } else {
            FOR_UNROLLED(i, QUAD)
                FOR_UNROLLED(r, CEIL_DIV(tile.inputs, QUADS))
                    sums[r][i] += repeat_quad(block + i * QUAD) * load(x + r * LANES);
        }
    }
    if (tile.inputs == 1)
        FOR_UNROLLED(i, QUAD)
            sums[0][i] = repeat_quad((const float *)lone + i * QUAD);
}

INLINE void float_tile(const struct product *p, struct tile tile)
{
    vf32 sums[MAX_REGISTERS][QUAD] = {0};
    sum_floats(p, tile, sums);
    vf32 bias = repeat_quad((const float *)p->layer.bias + tile.row * QUAD);
    FOR_UNROLLED(r, CEIL_DIV(tile.inputs, QUADS)) {
        /* Lane j of sum i belongs to row i ^ j. */
        vf32 near = sums[r][0] + SHUFFLE_QUADS(sums[r][1], 1, 0, 3, 2);
        vf32 far = sums[r][2] + SHUFFLE_QUADS(sums[r][3], 1, 0, 3, 2);
        vf32 y = near + bias + SHUFFLE_QUADS(far, 2, 3, 0, 1);
        store_quads(tile, p->layer.relu ? relu(y) : y, r * QUADS, 1);
    }
}

/* The last term turns -0 into 0, as the way through an integer does in Lyra. */
INLINE vf32 shift_away(const struct lyra_layer *layer, vf32 sums)
{
    return clamp(round_away(sums, layer->scale), layer->low, layer->high) * layer->output_scale + 0.0f;
}

INLINE vf32 shift_wrapped(const struct lyra_layer *layer, vu32 sums, enum lyra_arithmetic arithmetic)
{
    if (arithmetic == LYRA_WRAP_TIES_AWAY)
        return shift_away(layer, to_floats((vi32)sums));
    vi32 shifted = (vi32)(sums + (1u << layer->shift) / 2) >> layer->shift;
    return clamp(to_floats(shifted), layer->low, layer->high);
}

/* As sum_floats, but a register holds twice as many quads, and each gives two lanes of sums. */
INLINE void sum_shorts(const struct product *p, struct tile tile, vu32 sums[][QUAD])
{
    vu32 lone[CEIL_DIV(BLOCK, 2 * LANES)] = {0};
    EACH_BLOCK(b, p->layer, tile.row) {
        const int16_t *block = (const int16_t *)p->layer.blocks + b * BLOCK;
        const int16_t *x = (const int16_t *)p->x + tile.first * QUAD + p->layer.columns[b] * p->x_stride;
        if (tile.inputs == 1) {
            FOR_UNROLLED(i, CEIL_DIV(BLOCK, 2 * LANES))
                lone[i] += multiply_pairs(load_short_quads(block + i * 2 * LANES), repeat_short_quad(x));
        } else {
            FOR_UNROLLED(i, QUAD)
                FOR_UNROLLED(r, CEIL_DIV(tile.inputs, 2 * QUADS))
                    sums[r][i] += multiply_pairs(repeat_short_quad(block + i * QUAD),
                                                 load_short_quads(x + r * 2 * LANES));
        }
    }
    if (tile.inputs == 1)
        FOR_UNROLLED(i, QUAD)
            sums[0][i] = (vu32)repeat_short_quad((const uint32_t *)lone + 2 * i);
}

INLINE void wrapping_tile(const struct product *p, struct tile tile, enum lyra_arithmetic arithmetic)
{
    vu32 sums[MAX_REGISTERS][QUAD] = {0};
    sum_shorts(p, tile, sums);
    vu32 bias = (vu32)repeat_quad((const int32_t *)p->layer.bias + tile.row * QUAD);
    FOR_UNROLLED(r, CEIL_DIV(tile.inputs, 2 * QUADS)) {
        /* Four lanes serve two inputs, an even one and an odd one: here rows 0 and 1, then rows 2 and 3. */
        vu32 upper = sums[r][0] + SHUFFLE_QUADS(sums[r][1], 1, 0, 3, 2);
        vu32 lower = sums[r][2] + SHUFFLE_QUADS(sums[r][3], 1, 0, 3, 2);
        vu32 even = MERGE_QUADS(upper, lower, 0, 1, LANES, LANES + 1) + bias;
        vu32 odd = MERGE_QUADS(upper, lower, 2, 3, LANES + 2, LANES + 3) + bias;
        store_quads(tile, shift_wrapped(&p->layer, even, arithmetic), r * 2 * QUADS, 2);
        store_quads(tile, shift_wrapped(&p->layer, odd, arithmetic), r * 2 * QUADS + 1, 2);
    }
}

/* The products are taken as integers and then rounded to float, so that none is fused with its sum. */
INLINE void ordered_tile(const struct product *p, struct tile tile)
{
    vf32 sums[MAX_REGISTERS];
    FOR_UNROLLED(r, MAX_REGISTERS)
        sums[r] = repeat_quad((const float *)p->layer.bias + tile.row * QUAD);
    EACH_BLOCK(b, p->layer, tile.row) {
        const int32_t *block = (const int32_t *)p->layer.blocks + b * BLOCK;
        const float *x = (const float *)p->x + tile.first * QUAD + p->layer.columns[b] * p->x_stride;
        FOR_UNROLLED(r, CEIL_DIV(tile.inputs, QUADS)) {
            vu32 v = (vu32)to_ints(load(x + r * LANES));
            vu32 channels[QUAD] = {SHUFFLE_QUADS(v, 0, 0, 0, 0), SHUFFLE_QUADS(v, 1, 1, 1, 1),
                                   SHUFFLE_QUADS(v, 2, 2, 2, 2), SHUFFLE_QUADS(v, 3, 3, 3, 3)};
            FOR_UNROLLED(i, QUAD)
                sums[r] += to_floats((vi32)((vu32)repeat_quad(block + i * QUAD) * channels[i]));
        }
    }
    FOR_UNROLLED(r, CEIL_DIV(tile.inputs, QUADS))
        store_quads(tile, shift_away(&p->layer, sums[r]), r * QUADS, 1);
}

/* From input `first` on, take `inputs` at a time through the panel, while so many are left and
 * fit the registers. Those few stay in the nearest cache meanwhile. Gives the first input not done. */
INLINE ptrdiff_t sweep(const struct product *p, struct panel panel, ptrdiff_t first, ptrdiff_t count,
                       int inputs, enum lyra_arithmetic arithmetic)
{
    if (inputs > MAX_REGISTERS * QUADS * (lyra_wraps(arithmetic) ? 2 : 1))
        return first;
    for (; first + inputs <= count; first += inputs) {
        struct tile tile = {inputs, first, .y_stride = p->layer.upsampling * p->y.vector_stride};
        for (int phase = 0; phase < p->layer.upsampling; phase++) {
            float *y = p->y.data + first * tile.y_stride + phase * p->y.vector_stride;
            for (ptrdiff_t q = panel.begin; q < panel.end; q++) {
                tile.row = phase * p->layer.output_quads + q;
                tile.y = y + q * p->y.quad_stride;
                if (arithmetic == LYRA_FLOAT)
                    float_tile(p, tile);
                else if (arithmetic == LYRA_ORDERED)
                    ordered_tile(p, tile);
                else
                    wrapping_tile(p, tile, arithmetic);
            }
        }
    }
    return first;
}

INLINE void multiply_in(const struct product *p, ptrdiff_t count, enum lyra_arithmetic arithmetic)
{
    ptrdiff_t quads = p->layer.output_quads, blocks = p->layer.row_starts[p->layer.upsampling * quads];
    ptrdiff_t height = CEIL_DIV(quads, blocks / PANEL_BLOCKS + 1);
    for (ptrdiff_t q = p->share.begin; q < p->share.end; q += height) {
        struct panel panel = {q, MIN(q + height, p->share.end)};
        ptrdiff_t done = sweep(p, panel, 0, count, 16, arithmetic);
        done = sweep(p, panel, done, count, 8, arithmetic);
        done = sweep(p, panel, done, count, 4, arithmetic);
        done = sweep(p, panel, done, count, 2, arithmetic);
        sweep(p, panel, done, count, 1, arithmetic);
    }
}

/* Each arithmetic gets a copy of the loops, with no test of it left inside them. */
static void multiply(struct product p, ptrdiff_t count)
{
    if (p.layer.arithmetic == LYRA_FLOAT)
        multiply_in(&p, count, LYRA_FLOAT);
    else if (p.layer.arithmetic == LYRA_WRAP_TIES_UP)
        multiply_in(&p, count, LYRA_WRAP_TIES_UP);
    else if (p.layer.arithmetic == LYRA_WRAP_TIES_AWAY)
        multiply_in(&p, count, LYRA_WRAP_TIES_AWAY);
    else
        multiply_in(&p, count, LYRA_ORDERED);
}
