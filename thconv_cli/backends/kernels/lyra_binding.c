/* lyra_stack checks the layers once and keeps copies, so that lyra_push has only its own arrays to check. */
#include "binding.h"

#include <stdlib.h>
#include <string.h>

#include "lyra.h"

enum { MAX_QUADS = 1 << 24 }; /* in a vector. With the other bounds below, it keeps every size in range */

static const char CAPSULE[] = "thconv.lyra_stack";

static bool within(ptrdiff_t value, ptrdiff_t low, ptrdiff_t high)
{
    return low <= value && value <= high;
}

static size_t whole_lines(size_t bytes)
{
    return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

/* A copy of an array that must have this format and length, aligned and with a cache line to spare. */
static void *copy_array(PyObject *object, const char *name, char format, ptrdiff_t wanted)
{
    struct loans loans = {0};
    ptrdiff_t length;
    void *data = borrow_array(&loans, object, name, READ, format, &length), *copy = NULL;
    if (data && length != wanted) {
        PyErr_Format(PyExc_ValueError, "%s must have %zd elements", name, (Py_ssize_t)wanted);
    } else if (data) {
        size_t bytes = (size_t)loans.views[0].len;
        if ((copy = aligned_alloc(LINE_BYTES, whole_lines(bytes) + LINE_BYTES)))
            memcpy(copy, data, bytes);
        else
            PyErr_NoMemory();
    }
    give_back(&loans);
    return copy;
}

static bool copy_weights(struct lyra_layer *layer, PyObject *row_starts, PyObject *columns, PyObject *blocks,
                         PyObject *bias)
{
    ptrdiff_t rows = (ptrdiff_t)layer->upsampling * layer->output_quads;
    if (!(layer->row_starts = copy_array(row_starts, "row_starts", 'i', rows + 1)))
        return false;
    bool rising = layer->row_starts[0] == 0;
    for (ptrdiff_t row = 0; row < rows; row++)
        rising &= layer->row_starts[row] <= layer->row_starts[row + 1];
    if (!require(rising, "row_starts must rise from 0"))
        return false;

    ptrdiff_t count = layer->row_starts[rows];
    if (!(layer->columns = copy_array(columns, "columns", 'i', count)))
        return false;
    for (ptrdiff_t block = 0; block < count; block++)
        if (!require(within(layer->columns[block], 0, (ptrdiff_t)layer->taps * layer->input_quads - 1),
                     "a column is outside the layer's input"))
            return false;

    bool wraps = lyra_wraps(layer->arithmetic);
    char format = wraps ? 'h' : layer->arithmetic == LYRA_FLOAT ? 'f' : 'i';
    return (layer->blocks = copy_array(blocks, "blocks", format, count * BLOCK)) &&
           (layer->bias = copy_array(bias, "bias", wraps ? 'i' : 'f', rows * QUAD));
}

static bool read_layer(PyObject *fields, struct lyra_layer *layer)
{
    int arithmetic, skip, relu;
    PyObject *row_starts, *columns, *blocks, *bias;
    if (!require(PyTuple_Check(fields), "a layer must be a tuple") ||
        !PyArg_ParseTuple(fields, "iiiippiiifffffOOOO", &arithmetic, &layer->taps, &layer->dilation,
                          &layer->upsampling, &skip, &relu, &layer->input_quads, &layer->output_quads,
                          &layer->shift, &layer->scale, &layer->low, &layer->high, &layer->skip_scale,
                          &layer->output_scale, &row_starts, &columns, &blocks, &bias))
        return false;
    layer->arithmetic = (enum lyra_arithmetic)arithmetic;
    layer->skip = skip;
    layer->relu = relu;
    return require(within(arithmetic, LYRA_FLOAT, LYRA_ORDERED), "unknown arithmetic") &&
           require(within(layer->taps, 1, 16) && within(layer->dilation, 1, 1024) &&
                       within(layer->upsampling, 1, 16) && within(layer->input_quads, 1, MAX_QUADS) &&
                       within(layer->output_quads, 1, MAX_QUADS),
                   "a size of the layer is out of range") &&
           require(arithmetic != LYRA_WRAP_TIES_UP || within(layer->shift, 0, 31), "shift is out of range") &&
           require(!skip || (layer->taps > 1 && layer->upsampling == 1 &&
                             layer->input_quads == layer->output_quads),
                   "a skip needs several taps, and an output shaped like the input") &&
           copy_weights(layer, row_starts, columns, blocks, bias);
}

/* Check that each layer fits the one before, and work out the sizes that follow. */
static bool chain_layers(struct lyra_stack *stack)
{
    ptrdiff_t quads = (stack->num_features + (ptrdiff_t)QUAD - 1) / QUAD, vectors = 1, most_floats = 0;
    for (int index = 0; index < stack->num_layers; index++) {
        const struct lyra_layer *layer = &stack->layers[index];
        bool last = index == stack->num_layers - 1;
        if (!require(layer->input_quads == quads, "a layer's input is not the size of what comes before") ||
            !require(layer->taps == 1 || (vectors == 1 && !last), "a layer with taps comes too late") ||
            !require(vectors * layer->upsampling <= 1024, "too many vectors a frame"))
            return false;
        if (layer->taps > 1)
            stack->num_causal = index + 1;
        stack->context += lyra_history_frames(layer);
        stack->history_floats += lyra_history_frames(layer) * quads * QUAD;
        for (ptrdiff_t frames = 1; frames <= LYRA_FRAMES_AT_ONCE; frames++) {
            ptrdiff_t floats = layer->taps * quads * lyra_quad_stride(stack, frames * vectors);
            most_floats = floats > most_floats ? floats : most_floats;
        }
        quads = layer->output_quads;
        vectors *= layer->upsampling;
    }
    stack->vectors_per_frame = (int)vectors;
    stack->buffer_floats = (whole_lines(most_floats * sizeof(float)) + LINE_BYTES) / sizeof(float);
    return true;
}

static void free_stack(PyObject *capsule)
{
    struct lyra_stack *stack = PyCapsule_GetPointer(capsule, CAPSULE);
    for (int index = 0; index < stack->num_layers; index++) {
        free(stack->layers[index].row_starts);
        free(stack->layers[index].columns);
        free(stack->layers[index].blocks);
        free(stack->layers[index].bias);
    }
    free(stack);
}

static PyObject *lyra_stack(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int num_features, fixed;
    float input_scale;
    PyObject *layers;
    if (!PyArg_ParseTuple(arguments, "ipfO!", &num_features, &fixed, &input_scale, &PyTuple_Type, &layers) ||
        !require(num_features > 0 && within(PyTuple_Size(layers), 1, LYRA_MAX_LAYERS),
                 "the number of features or of layers is out of range"))
        return NULL;

    struct lyra_stack *stack = malloc(sizeof *stack);
    if (!stack)
        return PyErr_NoMemory();
    *stack = (struct lyra_stack){.num_features = num_features,
                                 .fixed = fixed,
                                 .input_scale = input_scale,
                                 .num_layers = (int)PyTuple_Size(layers)};
    PyObject *capsule = PyCapsule_New(stack, CAPSULE, free_stack);
    if (!capsule) {
        free(stack);
        return NULL;
    }

    bool ok = true;
    for (int index = 0; ok && index < stack->num_layers; index++)
        ok = read_layer(PyTuple_GetItem(layers, index), &stack->layers[index]);
    if (!ok || !chain_layers(stack)) {
        Py_DECREF(capsule);
        return NULL;
    }
    return Py_BuildValue("Nn", capsule, (Py_ssize_t)lyra_scratch_floats(stack));
}

/* The number of threads that these arrays serve, or 0 if one does not fit. */
static int borrow_push(struct loans *loans, PyObject *arrays[], struct lyra_push *push)
{
    const struct lyra_stack *stack = push->stack;
    ptrdiff_t history, scratch, seconds = stack->num_layers;
    ptrdiff_t output_dim = stack->layers[stack->num_layers - 1].output_quads * QUAD;
    bool ok = borrow_matrix(loans, arrays[0], "feats", READ, &push->feats) &&
              borrow_matrix(loans, arrays[1], "output", WRITE, &push->output) &&
              (push->history = borrow_array(loans, arrays[2], "history", WRITE, 'f', &history)) &&
              (push->scratch = borrow_array(loans, arrays[3], "scratch", WRITE, 'f', &scratch)) &&
              (arrays[4] == Py_None ||
               (push->seconds = borrow_array(loans, arrays[4], "seconds", WRITE, 'f', &seconds))) &&
              require(push->feats.cols == stack->num_features, "feats has the wrong width") &&
              require(push->output.cols == output_dim && push->output.rows % stack->vectors_per_frame == 0 &&
                          push->output.rows / stack->vectors_per_frame == push->feats.rows,
                      "output has the wrong shape") &&
              require(history == stack->history_floats, "history has the wrong length") &&
              require(seconds == stack->num_layers, "seconds has the wrong length") &&
              require(scratch >= lyra_scratch_floats(stack), "scratch is too short");
    if (!ok)
        return 0;
    ptrdiff_t threads = scratch / lyra_scratch_floats(stack);
    ptrdiff_t useful = Py_MAX(push->feats.rows, push->feats.rows && lyra_suits_a_team(stack) ? LYRA_TEAM : 1);
    threads = Py_MIN(threads, useful);
    return threads < THC_MAX_THREADS ? (int)threads : THC_MAX_THREADS;
}

static PyObject *lyra_push(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *isa_name;
    PyObject *capsule, *arrays[5];
    if (!PyArg_ParseTuple(arguments, "sOOOOOO", &isa_name, &capsule, &arrays[0], &arrays[1], &arrays[2],
                          &arrays[3], &arrays[4]))
        return NULL;
    const struct isa *isa = find_isa(isa_name);
    struct lyra_push push = {.stack = isa ? PyCapsule_GetPointer(capsule, CAPSULE) : NULL};
    if (!push.stack)
        return NULL;

    struct loans loans = {0};
    int threads = borrow_push(&loans, arrays, &push);
    if (threads) {
        Py_BEGIN_ALLOW_THREADS thc_parallel(threads, isa->lyra, &push);
        Py_END_ALLOW_THREADS
    }
    give_back(&loans);
    return threads ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef thc_lyra_functions[] = {
    {"lyra_stack", lyra_stack, METH_VARARGS, NULL},
    {"lyra_push", lyra_push, METH_VARARGS, NULL},
    {0},
};
