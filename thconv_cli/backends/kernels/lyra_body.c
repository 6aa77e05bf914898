/* Lyra's stack from features to output: histories, skips and threads around the products.
 *
 * The loops over whole buffers take in the gaps between quads, and up to a register past the end.
 * Nothing reads what they make of those.
 */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "lyra/product.h"
#include "pool.h"

/* What one thread works in. A layer reads `input` and writes `output`, and then the two change places. */
struct workspace {
    float *input, *output;
    float *taps;     /* the input beside its earlier frames */
    int16_t *shorts; /* what a wrapping product reads */
    float *history;
    float *seconds;
    int member, team; /* threads that work on the same frames; their workspaces lie `apart` */
    ptrdiff_t apart;
};

static struct panel share_of(const struct lyra_layer *layer, int member, int team)
{
    return (struct panel){layer->output_quads * (ptrdiff_t)member / team,
                          layer->output_quads * (member + 1L) / team};
}

/* Fetch the other members' shares of `y`. Each next writes that buffer only after the next barrier. */
static void pass_round(const struct lyra_layer *layer, const struct workspace *work, struct vectors y)
{
    thc_barrier(work->team);
    for (int other = 0; other < work->team; other++) {
        struct panel share = share_of(layer, other, work->team);
        float *to = y.data + share.begin * y.quad_stride;
        if (other != work->member)
            memcpy(to, to + (other - work->member) * work->apart,
                   (share.end - share.begin) * y.quad_stride * sizeof(float));
    }
}

static struct vectors in_quads(const struct lyra_stack *stack, float *data, ptrdiff_t count)
{
    return (struct vectors){data, lyra_quad_stride(stack, count), QUAD};
}

static struct vectors from_vector(struct vectors vectors, ptrdiff_t t)
{
    vectors.data += t * vectors.vector_stride;
    return vectors;
}

static void copy_first_vector(struct vectors to, struct vectors from, ptrdiff_t quads)
{
    for (ptrdiff_t q = 0; q < quads; q++)
        memcpy(to.data + q * to.quad_stride, from.data + q * from.quad_stride, sizeof(quad));
}

INLINE vf32 to_fixed16(vf32 v, float scale)
{
    return clamp(round_away(v, scale), INT16_MIN, INT16_MAX);
}

static void load_features(const struct lyra_push *push, ptrdiff_t first, ptrdiff_t count, struct vectors to)
{
    const struct lyra_stack *stack = push->stack;
    ptrdiff_t floats = stack->layers[0].input_quads * to.quad_stride;
    memset(to.data, 0, floats * sizeof(float));
    for (ptrdiff_t t = 0; t < count; t++) {
        const float *frame = push->feats.data + (first + t) * push->feats.stride;
        for (ptrdiff_t c = 0; c < stack->num_features; c++)
            to.data[c / QUAD * to.quad_stride + t * QUAD + c % QUAD] = frame[c];
    }
    if (stack->fixed)
        for (ptrdiff_t i = 0; i < floats; i += LANES)
            store(to.data + i, to_fixed16(load(to.data + i), stack->input_scale));
}

/* Fill `taps` with each tap's view of the input, oldest first, and move the history past the input. */
static void gather_taps(const struct lyra_layer *layer, struct vectors input, ptrdiff_t count, float *history,
                        float *taps)
{
    ptrdiff_t quads = layer->input_quads, tap_floats = quads * input.quad_stride;
    struct vectors past = {history, QUAD, quads * QUAD};
    struct vectors present = {taps + (layer->taps - 1) * tap_floats, input.quad_stride, QUAD};
    for (ptrdiff_t i = 0; i < tap_floats; i += LANES)
        store(present.data + i, layer->skip ? relu(load(input.data + i)) : load(input.data + i));

    /* f counts through the `kept` frames of the past, and on into the present. */
    ptrdiff_t kept = lyra_history_frames(layer);
    for (int tap = 0; tap < layer->taps - 1; tap++) {
        struct vectors view = {taps + tap * tap_floats, input.quad_stride, QUAD};
        for (ptrdiff_t t = 0, f = tap * layer->dilation; t < count; t++, f++)
            copy_first_vector(from_vector(view, t),
                              f < kept ? from_vector(past, f) : from_vector(present, f - kept), quads);
    }
    for (ptrdiff_t t = 0, f = count; t < kept; t++, f++)
        copy_first_vector(from_vector(past, t),
                          f < kept ? from_vector(past, f) : from_vector(present, f - kept), quads);
}

static void to_shorts(const float *from, ptrdiff_t floats, int16_t *to)
{
    typedef int16_t half __attribute__((vector_size(2 * LANES)));
    for (ptrdiff_t i = 0; i < floats; i += LANES) {
        half shorts = __builtin_convertvector(to_ints(load(from + i)), half);
        memcpy(to + i, &shorts, sizeof shorts);
    }
}

static void add_skip(const struct lyra_layer *layer, const float *input, ptrdiff_t floats, float *output)
{
    for (ptrdiff_t i = 0; i < floats; i += LANES) {
        vf32 sum = load(output + i) + load(input + i) * layer->skip_scale;
        store(output + i, layer->arithmetic == LYRA_FLOAT ? sum : to_fixed16(sum, 1));
    }
}

static void run_layer(const struct lyra_layer *layer, const struct workspace *work, float *history,
                      struct vectors x, ptrdiff_t count, struct vectors y, struct panel share)
{
    ptrdiff_t floats = layer->input_quads * x.quad_stride;
    struct product product = {*layer, x.data, x.quad_stride, y, share};
    if (layer->taps > 1) {
        gather_taps(layer, x, count, history, work->taps);
        product.x = work->taps;
    }
    if (lyra_wraps(layer->arithmetic)) {
        to_shorts(product.x, layer->taps * floats, work->shorts);
        product.x = work->shorts;
    }
    multiply(product, count);
    if (layer->skip)
        add_skip(layer, x.data, floats, y.data);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Take `count` frames, from `first` on, through the first `num_layers` layers. */
static void run_together(const struct lyra_push *push, struct workspace work, ptrdiff_t first,
                         ptrdiff_t count, int num_layers)
{
    const struct lyra_stack *stack = push->stack;
    struct vectors result = {push->output.data, QUAD, push->output.stride};
    load_features(push, first, count, in_quads(stack, work.input, count));
    for (int index = 0; index < num_layers; index++) {
        const struct lyra_layer *layer = &stack->layers[index];
        struct vectors x = in_quads(stack, work.input, count);
        struct vectors y = index == stack->num_layers - 1
                               ? from_vector(result, first * stack->vectors_per_frame)
                               : in_quads(stack, work.output, count * layer->upsampling);
        double began = work.seconds ? now() : 0;
        bool is_shared = work.team > 1 && index >= lyra_first_shared(stack);
        run_layer(layer, &work, work.history, x, count, y,
                  is_shared ? share_of(layer, work.member, work.team) : share_of(layer, 0, 1));
        if (is_shared && index < stack->num_layers - 1)
            pass_round(layer, &work, y);
        if (work.seconds)
            work.seconds[index] += (float)(now() - began);

        count *= layer->upsampling;
        work.history += lyra_history_frames(layer) * layer->input_quads * QUAD;
        work.input = work.output;
        work.output = x.data;
    }
}

static void run_frames(const struct lyra_push *push, struct workspace work, ptrdiff_t begin, ptrdiff_t end,
                       int num_layers)
{
    for (ptrdiff_t first = begin; first < end; first += LYRA_FRAMES_AT_ONCE) {
        run_together(push, work, first, MIN(end - first, LYRA_FRAMES_AT_ONCE), num_layers);
        if (first + LYRA_FRAMES_AT_ONCE < end)
            thc_barrier(work.team); /* all have fetched their shares */
    }
}

/* Threads share out the frames. Each first rebuilds the history at its own start from the frames just
 * before, through the causal layers alone, so it sums the very numbers that a single thread would.
 * With too few frames for that, they work as a team and share out the rows of the largest layers. */
void WITH_ISA(thc_lyra)(void *context, int thread, int threads)
{
    const struct lyra_push *push = context;
    const struct lyra_stack *stack = push->stack;
    bool as_team = push->feats.rows < threads;
    float *scratch = push->scratch + -(uintptr_t)push->scratch % LINE_BYTES / sizeof(float);
    scratch += thread * lyra_scratch_floats(stack);
    struct workspace work = {
        .input = scratch,
        .output = scratch + stack->buffer_floats,
        .taps = scratch + 2 * stack->buffer_floats,
        .shorts = (int16_t *)(scratch + 3 * stack->buffer_floats),
        .history = scratch + 4 * stack->buffer_floats,
        .seconds = thread == 0 ? push->seconds : NULL,
        .member = thread,
        .team = as_team ? threads : 1,
        .apart = lyra_scratch_floats(stack),
    };
    ptrdiff_t begin = push->feats.rows * thread / threads, end = push->feats.rows * (thread + 1) / threads;
    if (as_team)
        begin = 0, end = push->feats.rows;
    size_t history_bytes = stack->history_floats * sizeof(float);

    memcpy(work.history, push->history, history_bytes);
    run_frames(push, work, MAX(0, begin - stack->context), begin, stack->num_causal);
    run_frames(push, work, begin, end, stack->num_layers);
    thc_barrier(threads); /* every thread has read the old history */
    if (thread == threads - 1)
        memcpy(push->history, work.history, history_bytes);
}
