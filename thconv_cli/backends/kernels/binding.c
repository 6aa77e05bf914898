#include "binding.h"

#include <stdint.h>
#include <string.h>

bool require(bool condition, const char *complaint)
{
    if (!condition)
        PyErr_SetString(PyExc_ValueError, complaint);
    return condition;
}

static Py_buffer *borrow(struct loans *loans, PyObject *object, const char *name, int flags, char format)
{
    if (!require(loans->count < (int)(sizeof loans->views / sizeof *loans->views), "too many buffers"))
        return NULL;
    Py_buffer *view = &loans->views[loans->count];
    if (PyObject_GetBuffer(object, view, flags | PyBUF_FORMAT) < 0)
        return NULL;
    loans->count++;
    if (view->format[0] != format || view->format[1] || (uintptr_t)view->buf % view->itemsize) {
        PyErr_Format(PyExc_ValueError, "%s must hold aligned elements of format '%c'", name, format);
        return NULL;
    }
    return view;
}

bool borrow_matrix(struct loans *loans, PyObject *object, const char *name, enum access access,
                   struct matrix *matrix)
{
    Py_buffer *view = borrow(loans, object, name, PyBUF_STRIDES | (access ? PyBUF_WRITABLE : 0), 'f');
    if (!view)
        return false;
    if (view->ndim == 2) {
        /* The stride of an axis of length 1 means nothing. */
        ptrdiff_t size = sizeof(float), rows = view->shape[0], cols = view->shape[1];
        ptrdiff_t row_bytes = rows > 1 ? view->strides[0] : cols * size;
        *matrix = (struct matrix){view->buf, rows, cols, row_bytes / size};
        if ((cols <= 1 || view->strides[1] == size) && row_bytes % size == 0 && matrix->stride >= cols)
            return true;
    }
    PyErr_Format(PyExc_ValueError, "%s must be a matrix with adjacent columns and separate rows", name);
    return false;
}

void *borrow_array(struct loans *loans, PyObject *object, const char *name, enum access access, char format,
                   ptrdiff_t *length)
{
    int flags = PyBUF_C_CONTIGUOUS | (access ? PyBUF_WRITABLE : 0);
    Py_buffer *view = borrow(loans, object, name, flags, format);
    if (!view)
        return NULL;
    *length = view->len / view->itemsize;
    return view->buf;
}

void give_back(struct loans *loans)
{
    while (loans->count)
        PyBuffer_Release(&loans->views[--loans->count]);
}

const struct isa *find_isa(const char *name)
{
    for (const struct isa *isa = thc_isas; isa->name; isa++)
        if (!strcmp(isa->name, name) && isa->runs_here())
            return isa;
    PyErr_Format(PyExc_ValueError, "this CPU or build has no instruction set '%s'", name);
    return NULL;
}
