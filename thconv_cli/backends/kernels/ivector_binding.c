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

/* All but the result. The objects are the values, the starts and the matrix, and `p` has its width. */
static bool borrow_factors(struct loans *loans, PyObject *const *objects, struct product *p)
{
    struct matrix matrix;
    ptrdiff_t size;
    if (!((p->values = borrow_array(loans, objects[0], "the values", READ, 'f', &size)) &&
          (p->starts = borrow_array(loans, objects[1], "the starts", READ, 'i', &p->rows)) &&
          borrow_matrix(loans, objects[2], "the matrix", READ, &matrix)))
        return false;
    p->matrix = matrix.data, p->depth = matrix.rows - 1, p->stride = matrix.stride;
    return require(matrix.rows && 0 < p->width && p->width <= INT32_MAX && matrix.cols == padded(p->width),
                   "the matrix does not suit the width") &&
           all_below(p->starts, p->rows, size - p->depth + 1, "a window is outside the values");
}

static PyObject *multiply_windows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    struct product p;
    PyObject *objects[4];
    if (!PyArg_ParseTuple(arguments, "sOO(On)O", &name, objects, objects + 1, objects + 2, &p.width,
                          objects + 3) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    ptrdiff_t size;
    bool sound = borrow_factors(&loans, objects, &p) &&
                 (p.result = borrow_array(&loans, objects[3], "the result", WRITE, 'f', &size)) &&
                 require(size == p.rows * p.width, "the result does not suit the matrix and the starts");
    if (sound) {
        Py_BEGIN_ALLOW_THREADS isa->ivector->multiply(&p);
        Py_END_ALLOW_THREADS
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

static PyObject *rank_windows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    struct product p;
    struct ranking r;
    PyObject *objects[5];
    if (!PyArg_ParseTuple(arguments, "sOO(On)nOO", &name, objects, objects + 1, objects + 2, &p.width,
                          &r.count, objects + 3, objects + 4) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    ptrdiff_t values, columns;
    bool sound = borrow_factors(&loans, objects, &p) &&
                 (r.columns = borrow_array(&loans, objects[3], "the columns", WRITE, 'i', &columns)) &&
                 (r.values = borrow_array(&loans, objects[4], "the largest values", WRITE, 'f', &values)) &&
                 require(0 < r.count && r.count <= p.width && values == p.rows * r.count && columns == values,
                         "the results do not suit the count and the starts") &&
                 ((p.result = PyMem_Malloc(THC_RANKED_ROWS * p.width * sizeof(float))) || PyErr_NoMemory());
    if (sound) {
        Py_BEGIN_ALLOW_THREADS isa->ivector->rank(&p, &r);
        Py_END_ALLOW_THREADS PyMem_Free(p.result);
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
    {"rank_windows", rank_windows, METH_VARARGS, NULL},
    {"adapt_ivector", adapt_ivector, METH_VARARGS, NULL},
    {0},
};
