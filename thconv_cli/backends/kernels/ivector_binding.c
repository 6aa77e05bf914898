/* The kernels of ivector.h for Python. Each takes microseconds, and so keeps the GIL. */
#include "binding.h"
#include "ivector.h"

static PyObject *add_weighted(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *objects[4];
    if (!PyArg_ParseTuple(arguments, "sOOOO", &name, objects, objects + 1, objects + 2, objects + 3) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    double *total;
    const float *table, *weights;
    const int32_t *used;
    ptrdiff_t width, size, count, num_weights;
    bool sound = (total = borrow_array(&loans, objects[0], "the total", WRITE, 'd', &width)) &&
                 (table = borrow_array(&loans, objects[1], "the table", READ, 'f', &size)) &&
                 (used = borrow_array(&loans, objects[2], "the indexes", READ, 'i', &count)) &&
                 (weights = borrow_array(&loans, objects[3], "the weights", READ, 'f', &num_weights)) &&
                 require(width && num_weights >= count, "the total or the weights are empty");
    for (ptrdiff_t i = 0; sound && i < count; i++)
        sound = require(0 <= used[i] && used[i] < size / width / (num_weights / count),
                        "an index is outside the table");
    if (sound && count)
        isa->ivector->add_weighted(total, width, table, num_weights / count, used, weights, count);
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

static PyObject *conjugate_gradients(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *triangle, *rows;
    double diagonal, *lower, *vectors;
    int steps;
    if (!PyArg_ParseTuple(arguments, "sOdOi", &name, &triangle, &diagonal, &rows, &steps) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    ptrdiff_t size, length;
    bool sound = (lower = borrow_array(&loans, triangle, "the triangle", READ, 'd', &size)) &&
                 (vectors = borrow_array(&loans, rows, "the vectors", WRITE, 'd', &length)) &&
                 require(length < INT32_MAX && length / 4 * (length / 4 + 1) == 2 * size,
                         "the vectors do not suit the triangle");
    if (sound)
        isa->ivector->solve(lower, diagonal, vectors, length / 4, steps);
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef thc_ivector_functions[] = {
    {"add_weighted", add_weighted, METH_VARARGS, NULL},
    {"conjugate_gradients", conjugate_gradients, METH_VARARGS, NULL},
    {0},
};
