/* What the Python bindings share. Each function that fails sets a Python exception. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "isa.h"
#include "matrix.h"

/* The buffers that one call has borrowed. Start with a count of 0, and give them back however it ends. */
struct loans {
    int count;
    Py_buffer views[32];
};

enum access { READ, WRITE };

/* A 2-D float32 array whose columns are adjacent and whose rows do not overlap. */
bool borrow_matrix(struct loans *loans, PyObject *object, const char *name, enum access access,
                   struct matrix *matrix);

/* A contiguous array of any shape, of struct format 'f', 'd', 'l', 'i' or 'h'. Gives its data, or NULL. */
void *borrow_array(struct loans *loans, PyObject *object, const char *name, enum access access, char format,
                   ptrdiff_t *length);

void give_back(struct loans *loans);

/* `condition`, having raised ValueError(complaint) if it is false. */
bool require(bool condition, const char *complaint);

/* The instruction set of this name, if this CPU runs it; otherwise NULL. */
const struct isa *find_isa(const char *name);
