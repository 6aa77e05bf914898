#pragma once

#include <stddef.h>

/* Element (i, j) is data[i * stride + j]. Here, as everywhere, strides count elements. */
struct matrix {
    float *data;
    ptrdiff_t rows, cols, stride;
};
