/* The kernels of ivector.h for Python. */
#include "binding.h"
#include "ivector.h"

enum { MOST = 1 << 15 }; /* of any dimension, so that no product of three overflows */

static ptrdiff_t padded(ptrdiff_t length)
{
    return (length + THC_PANEL - 1) / THC_PANEL * THC_PANEL;
}

static bool all_below(const int32_t *values, ptrdiff_t count, ptrdiff_t limit, const char *complaint)
{
    bool sound = true;
    for (ptrdiff_t i = 0; i < count; i++)
        sound &= 0 <= values[i] && values[i] < limit;
    return require(sound, complaint);
}

static PyObject *multiply_windows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *values, *starts, *weights, *rows;
    if (!PyArg_ParseTuple(arguments, "sOOOO", &name, &values, &starts, &weights, &rows) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    struct product p;
    struct matrix matrix, result;
    ptrdiff_t size;
    bool sound = (p.values = borrow_array(&loans, values, "the values", READ, 'f', &size)) &&
                 (p.starts = borrow_array(&loans, starts, "the starts", READ, 'i', &p.rows)) &&
                 borrow_matrix(&loans, weights, "the matrix", READ, &matrix) &&
                 borrow_matrix(&loans, rows, "the result", WRITE, &result) &&
                 require(matrix.rows && matrix.cols == padded(result.cols) && result.rows == p.rows &&
                             result.stride == result.cols,
                         "the result does not suit the matrix and the starts") &&
                 all_below(p.starts, p.rows, size - matrix.rows + 2, "a window is outside the values");
    if (sound) {
        p.matrix = matrix.data, p.depth = matrix.rows - 1, p.stride = matrix.stride;
        p.result = result.data, p.width = result.cols;
        Py_BEGIN_ALLOW_THREADS isa->ivector->multiply(&p);
        Py_END_ALLOW_THREADS
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

static bool borrow_adaptation(struct loans *loans, PyObject *const *objects, struct adaptation *a)
{
    ptrdiff_t linear, quadratic, gaussians, posteriors, projected, stats, rows;
    if (!((a->linear = borrow_array(loans, objects[0], "the linear terms", READ, 'f', &linear)) &&
          (a->quadratic = borrow_array(loans, objects[1], "the quadratic terms", READ, 'f', &quadratic)) &&
          (a->gaussians = borrow_array(loans, objects[2], "the Gaussians", READ, 'i', &gaussians)) &&
          (a->posteriors = borrow_array(loans, objects[3], "the posteriors", READ, 'f', &posteriors)) &&
          (a->projected = borrow_array(loans, objects[4], "the frames", READ, 'f', &projected)) &&
          (a->ends = borrow_array(loans, objects[5], "the ends", READ, 'i', &a->num_rows)) &&
          (a->stats = borrow_array(loans, objects[6], "the statistics", WRITE, 'd', &stats)) &&
          (a->rows = borrow_array(loans, objects[7], "the rows", WRITE, 'f', &rows)) &&
          require(0 < a->dim && a->dim <= MOST && 0 < a->projected_dim && a->projected_dim <= MOST &&
                      0 < a->num_gaussians && a->num_gaussians <= INT32_MAX && 0 < a->num_selected,
                  "a dimension is out of range")))
        return false;
    ptrdiff_t triangle = a->dim * (a->dim + 1) / 2, num_frames = projected / a->projected_dim;
    return require(linear == a->num_gaussians * a->projected_dim * a->dim &&
                       quadratic == a->num_gaussians * triangle && stats == triangle + 2 * a->dim + 1 &&
                       rows == a->num_rows * a->dim && posteriors == gaussians &&
                       gaussians / a->num_selected == num_frames,
                   "the arrays do not suit the dimensions") &&
           all_below(a->gaussians, gaussians, a->num_gaussians, "a Gaussian is outside the tables") &&
           all_below(a->ends, a->num_rows, num_frames + 1, "an end is outside the frames");
}

static PyObject *adapt_ivector(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    struct adaptation a;
    PyObject *objects[8];
    if (!PyArg_ParseTuple(arguments, "s(OOnnnnddi)(OOO)OOO", &name, objects, objects + 1, &a.num_gaussians,
                          &a.projected_dim, &a.dim, &a.num_selected, &a.prior_offset, &a.max_count, &a.steps,
                          objects + 2, objects + 3, objects + 4, objects + 5, objects + 6, objects + 7) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    bool sound = borrow_adaptation(&loans, objects, &a);
    if (sound) {
        double *doubles = PyMem_Calloc((a.dim + 5) * padded(a.dim), sizeof(double));
        a.counts = PyMem_Malloc(a.num_gaussians * (a.projected_dim + 1) * sizeof(float));
        a.used = PyMem_Calloc(2 * a.num_gaussians, sizeof(int32_t));
        if ((sound = doubles && a.counts && a.used)) {
            a.vectors =
                doubles + -(uintptr_t)doubles % 64 / sizeof(double); /* at the start of a cache line */
            a.sums = a.counts + a.num_gaussians, a.slots = a.used + a.num_gaussians;
            Py_BEGIN_ALLOW_THREADS isa->ivector->adapt(&a);
            Py_END_ALLOW_THREADS
        } else
            PyErr_NoMemory();
        PyMem_Free(doubles), PyMem_Free(a.counts), PyMem_Free(a.used);
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef thc_ivector_functions[] = {
    {"multiply_windows", multiply_windows, METH_VARARGS, NULL},
    {"adapt_ivector", adapt_ivector, METH_VARARGS, NULL},
    {0},
};
