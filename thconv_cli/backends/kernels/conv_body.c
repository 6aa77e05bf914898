/* The convolution kernels for one instruction set. Their parts are in conv/. */
#include "conv/direct.h"
#include "conv/direct_staged.h"
#include "conv/weights.h"
#include "conv/winograd.h"

const struct conv_kernels WITH_ISA(thc_conv) = {
    PANEL,        NUM_MATRICES,    matrix_shapes,  pack,
    direct_apply, direct_gradient, winograd_apply, winograd_gradient,
};

static ptrdiff_t as_many(ptrdiff_t depth)
{
    return depth;
}

static void multiply_floats(const struct product *p, ptrdiff_t filters, struct lookahead *lookahead)
{
    struct product dense = *p;
    struct lookahead ahead = *lookahead;
    dense.a_step = 1;
    dense.b_step = PANEL;
    if (dense.second)
        multiply_panel(dense, true, filters, &ahead);
    else
        multiply_panel(dense, false, filters, &ahead);
    *lookahead = ahead;
}

const struct precision WITH_ISA(thc_float) = {
    "float", PTRDIFF_MAX, as_many, as_many, .multiply = multiply_floats,
};
