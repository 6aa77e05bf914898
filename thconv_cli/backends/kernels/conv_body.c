/* The convolution kernels for one instruction set. Their parts are in conv/. */
#include "conv/direct.h"
#include "conv/direct_fixed.h"
#include "conv/weights.h"
#include "conv/winograd.h"

const struct conv_kernels WITH_ISA(thc_conv) = {
    PANEL,           NUM_MATRICES,   matrix_shapes,     pack, direct_apply, direct_fixed,
    direct_gradient, winograd_apply, winograd_gradient,
};
