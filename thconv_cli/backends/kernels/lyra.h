/* Lyra's conditioning stack: a chain of block-sparse layers, run by one call.
 *
 * A quad is four neighbouring channels of one vector; channels are padded with zeros to whole quads.
 * Between layers, vectors lie as [quad][vector][4] floats. A 4x4 block of weights then reads one
 * contiguous run however many vectors there are, and writes whole quads. In fixed16 those floats hold
 * whole numbers that fit int16. The number rules are those of thconv_cli/lyra/stack.py.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "matrix.h"

enum { QUAD = 4, BLOCK = QUAD * QUAD, LINE_BYTES = 64, LYRA_MAX_LAYERS = 16 };

/* The frames that go through the layers together and share each load of the weights. With more, the
 * released model's vectors no longer stay in a 512 KiB cache. */
enum { LYRA_FRAMES_AT_ONCE = 4 };

/* As Arithmetic in stack.py. A block W is packed as four quads, each of which is multiplied by a quad of
 * input. Diagonals let the four partial sums be added up with the fewest shuffles (^ is exclusive or). */
enum lyra_arithmetic {
    LYRA_FLOAT,          /* float: value j of quad i is W[i ^ j][j]. The bias is float */
    LYRA_WRAP_TIES_UP,   /* int16: value j of quad i is W[i ^ (j / 2)][j]. The bias is int32 */
    LYRA_WRAP_TIES_AWAY, /* likewise */
    LYRA_ORDERED,        /* int32: value j of quad i is W[j][i]. The bias is float */
};

struct lyra_layer {
    enum lyra_arithmetic arithmetic;
    int taps, dilation, upsampling;
    bool skip, relu;
    int input_quads, output_quads; /* of one vector */
    int shift;
    float scale; /* 2^-shift */
    float low, high, skip_scale, output_scale;

    /* Block row r makes quad r % output_quads of output vector r / output_quads. Its blocks are
     * row_starts[r] up to row_starts[r + 1]. Column c reads quad c % input_quads of tap c / input_quads. */
    int32_t *row_starts, *columns;
    void *blocks, *bias; /* a load may run half a cache line past the last block */
};

struct lyra_stack {
    int num_features;
    bool fixed;
    float input_scale;
    int num_layers;
    struct lyra_layer layers[LYRA_MAX_LAYERS];

    /* What follows from the layers. */
    int num_causal;           /* the first so many layers include all that have a history */
    int context;              /* earlier frames that a frame depends on */
    int vectors_per_frame;    /* in the output */
    ptrdiff_t history_floats; /* layer by layer, [frame][channel], the oldest frame first */
    ptrdiff_t buffer_floats;  /* any layer's input, and a cache line for a register to run past its end */
};

/* The context of the job thc_lyra_ISA. */
struct lyra_push {
    const struct lyra_stack *stack;
    struct matrix feats, output;
    float *history; /* before the first frame; the job moves it past the last */
    float *scratch; /* lyra_scratch_floats for each thread */
    float *seconds; /* NULL, or for each layer a sum of the time that thread 0 spends in it */
};

static inline bool lyra_wraps(enum lyra_arithmetic arithmetic)
{
    return arithmetic == LYRA_WRAP_TIES_UP || arithmetic == LYRA_WRAP_TIES_AWAY;
}

static inline ptrdiff_t lyra_history_frames(const struct lyra_layer *layer)
{
    return (layer->taps - 1) * layer->dilation;
}

/* A team of threads shares out the rows of the last layers, if those are large enough to pay for it. */
enum { LYRA_TEAM = 4, LYRA_SHARED_BLOCKS = 8000 /* times inputs */ };

static inline int lyra_first_shared(const struct lyra_stack *stack)
{
    int first = stack->num_layers;
    for (ptrdiff_t count = stack->vectors_per_frame; first > stack->num_causal; first--) {
        const struct lyra_layer *layer = &stack->layers[first - 1];
        count /= layer->upsampling;
        if (layer->skip ||
            count * layer->row_starts[layer->upsampling * layer->output_quads] < LYRA_SHARED_BLOCKS)
            break;
    }
    return first;
}

static inline bool lyra_suits_a_team(const struct lyra_stack *stack)
{
    return lyra_first_shared(stack) < stack->num_layers;
}

/* Values from one quad to the next, among `count` vectors. A product reads one cache line of each quad
 * at a time. With an even number of lines to a quad, those would crowd into a part of the cache's sets. */
static inline ptrdiff_t lyra_quad_stride(const struct lyra_stack *stack, ptrdiff_t count)
{
    ptrdiff_t line = LINE_BYTES / (stack->fixed ? sizeof(int16_t) : sizeof(float));
    return count * QUAD + (count * QUAD % (2 * line) ? 0 : line);
}

/* A thread's four buffers and its history, with room to start on a cache line. */
static inline ptrdiff_t lyra_scratch_floats(const struct lyra_stack *stack)
{
    ptrdiff_t line = LINE_BYTES / sizeof(float);
    return (4 * stack->buffer_floats + stack->history_floats + line - 1) / line * line + line;
}
