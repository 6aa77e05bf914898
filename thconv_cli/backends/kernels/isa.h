/* The instruction sets that this build holds, each with its own copy of every kernel body. */
#pragma once

#include <stdbool.h>

#include "pool.h"
#include "rows.h"

struct isa {
    const char *name;
    bool (*runs_here)(void);
    const struct conv_kernels *conv;
    const struct precision *precisions[3]; /* ends with NULL */
    const struct ivector_kernels *ivector;
    const struct spectra_kernels *spectra;
    row_kernel *rows;
    thc_job *lyra; /* its context is a struct lyra_push */
};

extern const struct isa thc_isas[]; /* the fastest first; ends with a NULL name */
