/* Runs a recorded list of row operations and products, once or for each step of a recurrence.
 *
 * Operands lie in spaces: flat arrays that are given at each call, and that may move on after each step.
 * The list is checked once, and then only the spaces' lengths. native/recorder.py writes it.
 */
#include <stdlib.h>

#include "conv_binding.h"

enum { MAX_SPACES = 14 };

static const char CAPSULE[] = "thconv.recording";

/* An operand that is not used has a width of 0. */
struct operand {
    int32_t space, offset, outer, inner, width;
};

/* A product has `num_inner` rows of output, and `num_outer` of input. */
struct instruction {
    int32_t operation, num_outer, num_inner;
    struct operand operands[ROW_OPERANDS];
};

struct checked {
    struct instruction instruction;
    struct call call;
    struct loans *loans; /* of a product's tables and weights */
};

struct recording {
    const struct isa *isa;
    ptrdiff_t extents[MAX_SPACES]; /* the floats of each space that a step touches */
    bool written[MAX_SPACES];
    ptrdiff_t length;
    struct checked list[];
};

static void discard(struct recording *recording)
{
    for (ptrdiff_t i = 0; i < recording->length; i++)
        if (recording->list[i].loans) {
            give_back(recording->list[i].loans);
            free(recording->list[i].loans);
        }
    free(recording);
}

static void discard_capsule(PyObject *capsule)
{
    discard(PyCapsule_GetPointer(capsule, CAPSULE));
}

static bool widths_fit(enum row_operation operation, const struct operand *o)
{
    ptrdiff_t width = o[0].width, cells = width / 2;
    bool fit = width > 0 && o[1].width > 0;
    switch (operation) {
    case ROW_SUM:
    case ROW_LARGEST:
        return fit;
    case ROW_TAKE:
        return fit && o[2].width == width;
    case ROW_LSTM:
        return fit && o[2].width == 3 * cells && (o[1].width == 5 * cells || o[1].width == 5 * cells + 3);
    case ROW_PRODUCT:
        return fit && (!o[2].width || o[2].width == width);
    default:
        for (int k = 1; k <= 1 + (operation >= ROW_ADD) + (operation == ROW_WHERE); k++)
            fit &= o[k].width == 1 || o[k].width == width;
        return fit;
    }
}

static bool check(struct recording *recording, const struct instruction *in)
{
    bool is_product = in->operation == ROW_PRODUCT;
    bool sound = 0 <= in->operation && in->operation <= ROW_PRODUCT && in->num_outer > 0 &&
                 in->num_inner > 0 && widths_fit(in->operation, in->operands);
    for (int k = 0; sound && k < ROW_OPERANDS; k++) {
        struct operand o = in->operands[k];
        sound = 0 <= o.space && o.space < MAX_SPACES && (o.offset | o.outer | o.inner | o.width) >= 0;
        if (sound) {
            ptrdiff_t num_inner = is_product && k == 1 ? in->num_outer : in->num_inner;
            ptrdiff_t last = (in->num_outer - 1L) * o.outer + (num_inner - 1) * o.inner + o.offset;
            recording->extents[o.space] = Py_MAX(recording->extents[o.space], last + o.width);
            recording->written[o.space] |= k == 0;
        }
    }
    return require(sound, "an instruction does not make sense");
}

static bool get_product(const struct isa *isa, PyObject *tuple, struct checked *product)
{
    const struct instruction *in = &product->instruction;
    const struct operand *o = in->operands;
    struct pass *pass = &product->call.pass;
    PyObject *form, *sizes, *weights, *epilogue;
    pass->out = (struct matrix){NULL, in->num_inner, o[0].width, o[0].inner};
    pass->in = (struct matrix){NULL, in->num_outer, o[1].width, o[1].inner};
    pass->epilogue.residual = (struct matrix){NULL, in->num_inner, o[2].width, o[2].inner};
    if (!(product->loans = calloc(1, sizeof *product->loans)))
        return PyErr_NoMemory();
    return PyArg_Parse(tuple, "(OOOOn)", &form, &sizes, &weights, &epilogue, &pass->images) &&
           get_apply(product->loans, isa, form, sizes, weights, epilogue, &product->call);
}

static PyObject *record(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *table, *products, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "sOO!", &name, &table, &PyTuple_Type, &products) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    ptrdiff_t fields = 0, num_products = 0;
    const struct instruction *list = borrow_array(&loans, table, "the instructions", READ, 'i', &fields);
    ptrdiff_t length = fields * sizeof(int32_t) / sizeof *list;
    struct recording *recording =
        list ? calloc(1, sizeof *recording + length * sizeof *recording->list) : NULL;
    bool sound = recording || (list && PyErr_NoMemory());
    for (ptrdiff_t i = 0; sound && i < length; i++) {
        recording->list[recording->length++].instruction = list[i];
        sound = check(recording, &list[i]);
        if (sound && list[i].operation == ROW_PRODUCT) {
            PyObject *tuple = PyTuple_GetItem(products, num_products++);
            sound = tuple && get_product(isa, tuple, &recording->list[i]);
        }
    }
    if (sound) {
        recording->isa = isa;
        result = PyCapsule_New(recording, CAPSULE, discard_capsule);
    }
    if (recording && !result)
        discard(recording);
    give_back(&loans);
    return result;
}

struct space {
    float *data;
    ptrdiff_t advance;
};

static ptrdiff_t run_step(const struct recording *recording, const struct space *spaces, ptrdiff_t step,
                          const struct resources *resources)
{
    for (const struct checked *c = recording->list; c < recording->list + recording->length; c++) {
        const struct instruction *in = &c->instruction;
        struct rows rows[ROW_OPERANDS];
        for (int k = 0; k < ROW_OPERANDS; k++) {
            struct operand o = in->operands[k];
            rows[k] = (struct rows){spaces[o.space].data + step * spaces[o.space].advance + o.offset, o.outer,
                                    o.inner, o.width};
        }
        if (in->operation != ROW_PRODUCT) {
            recording->isa->rows(in->operation, in->num_outer, in->num_inner, rows);
            continue;
        }
        struct call call = c->call;
        call.pass.out.data = rows[0].data;
        call.pass.in.data = rows[1].data;
        call.pass.epilogue.residual.data = rows[2].width ? rows[2].data : NULL;
        ptrdiff_t wanted = run_call(recording->isa, &call, resources);
        if (wanted)
            return wanted;
    }
    return 0;
}

/* The tuple is (array, first float, floats to move on after each step). */
static bool get_space(struct loans *loans, PyObject *tuple, ptrdiff_t extent, bool written, int steps,
                      struct space *space)
{
    PyObject *array;
    ptrdiff_t length, first;
    int advance;
    if (!PyArg_Parse(tuple, "(Oni)", &array, &first, &advance) ||
        !(space->data = borrow_array(loans, array, "a space", written ? WRITE : READ, 'f', &length)) ||
        !require(0 <= first && first <= length - extent, "a space is too short"))
        return false;
    ptrdiff_t last = first + (steps - 1L) * advance;
    space->data += first;
    space->advance = advance;
    return require(0 <= last && last <= length - extent, "a space is too short for so many steps");
}

static PyObject *replay(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *budget, *capsule, *given, *result = NULL;
    const struct recording *recording;
    int steps;
    if (!PyArg_ParseTuple(arguments, "O!OO!i", &PyTuple_Type, &budget, &capsule, &PyTuple_Type, &given,
                          &steps) ||
        !(recording = PyCapsule_GetPointer(capsule, CAPSULE)))
        return NULL;

    struct loans loans = {.count = 0};
    const struct isa *isa;
    struct resources resources;
    struct space spaces[MAX_SPACES];
    bool sound =
        get_resources(&loans, budget, &isa, &resources) && require(steps > 0, "there must be a step");
    for (int i = 0; sound && i < MAX_SPACES; i++)
        if (i < PyTuple_Size(given))
            sound = get_space(&loans, PyTuple_GetItem(given, i), recording->extents[i], recording->written[i],
                              steps, &spaces[i]);
        else
            sound = require(i > 0 && !recording->extents[i], "a space is missing") &&
                    (spaces[i] = spaces[0], true);
    if (sound) {
        PyThreadState *python = PyEval_SaveThread();
        ptrdiff_t wanted = 0;
        for (int step = 0; step < steps && !wanted; step++)
            wanted = run_step(recording, spaces, step, &resources);
        PyEval_RestoreThread(python);
        result = PyLong_FromSsize_t(wanted);
    }
    give_back(&loans);
    return result;
}

PyMethodDef thc_replay_functions[] = {
    {"record", record, METH_VARARGS, NULL},
    {"replay", replay, METH_VARARGS, NULL},
    {0},
};
