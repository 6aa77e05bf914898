/* The operations between a network's products, as a step program runs them: a row at a time. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* In the order of OPERATIONS in native/recorder.py. Up to ROW_WHERE they work value by value. */
enum row_operation {
    ROW_COPY,
    ROW_EXP,
    ROW_LOG,
    ROW_SQRT,
    ROW_TANH,
    ROW_SIGMOID, /* of a */
    ROW_ADD,
    ROW_SUBTRACT,
    ROW_MULTIPLY,
    ROW_DIVIDE,
    ROW_MAXIMUM, /* of a and b */
    ROW_WHERE,   /* b where a is not 0, else c */
    ROW_SUM,
    ROW_LARGEST, /* of a's row */
    ROW_TAKE,    /* a at the columns b */
};

/* Row (i, j) starts at data[i * outer + j * inner]. An input of width 1 stands for all columns. */
struct rows {
    float *data;
    ptrdiff_t outer, inner, width;
};

enum { ROW_OPERANDS = 4 }; /* the result, a, b and c */

typedef void row_kernel(enum row_operation, ptrdiff_t num_outer, ptrdiff_t num_inner,
                        const struct rows *operands);
