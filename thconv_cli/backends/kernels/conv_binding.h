/* What conv_binding.c lends to step programs, whose products are the same calls with other matrices. */
#pragma once

#include "binding.h"
#include "conv.h"

/* A pass with its tables. */
struct call {
    struct pass pass;
    bool is_direct;
    struct direct direct;
    struct winograd winograd;
};

bool get_resources(struct loans *loans, PyObject *tuple, const struct isa **isa, struct resources *resources);

/* Check an `apply` against the shapes of the matrices that call->pass already has. */
bool get_apply(struct loans *loans, const struct isa *isa, PyObject *form, PyObject *sizes, PyObject *weights,
               PyObject *epilogue, struct call *call);

/* Whether strips may stand in for its input: a row of output reads no more rows than call->pass.in has. */
bool can_be_listed(const struct call *call);

/* Returns as the kernels do. It needs no GIL. */
ptrdiff_t run_call(const struct isa *isa, const struct call *call, const struct resources *resources);
