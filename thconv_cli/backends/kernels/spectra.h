/* From samples to features. features/spectra.py and features/resample.py have the twins of these kernels. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "matrix.h"

enum { MOST_LANES = 16 };

/* How a frame of `length` samples becomes a row. The FFT takes 2 * `half` samples, a power of two. */
struct spectra {
    ptrdiff_t length, half, num_bins;
    const float *window;  /* [length] */
    const float *turns;   /* [2 * half][2]: the real and imaginary parts of exp(-i pi k / half) */
    const int32_t *order; /* [half]: each number with its bits reversed */
    const float *banks;   /* [num_bins][half]: the mel filters */
    const int32_t *bands; /* [num_bins][2]: the range of each filter that is not zero */
    const float *mix;     /* [columns][num_bins]: from bins to columns; if NULL, the bins are columns */
    float preemphasis, least_energy;
    int removes_mean, takes_raw_energy, takes_power, takes_log;
    int first_bin_column, energy_column; /* the second is -1 if there is none */
};

/* Frame i is the samples from signal[starts[i]] on, plus those from noise[noise_starts[i]] on. */
struct frames {
    const float *signal, *noise;
    const int32_t *starts, *noise_starts;
};

/* Output m has its weights in the row (phase + m) % rows, and reads from (phase + m) * step / rows onwards,
 * less the start of output 0. A row's length is a multiple of MOST_LANES. */
struct resampling {
    struct matrix weights;
    ptrdiff_t step, phase;
};

/* The floats of scratch memory that `rows` needs, with room to align them. */
static inline ptrdiff_t spectra_scratch(const struct spectra *spectra, ptrdiff_t columns)
{
    return MOST_LANES * (3 * spectra->half + spectra->num_bins + columns + 3 * MOST_LANES);
}

struct spectra_kernels {
    void (*rows)(const struct spectra *spectra, struct frames frames, struct matrix output, float *scratch);
    void (*resample)(const struct resampling *resampling, const float *signal, float *output,
                     ptrdiff_t count);
};
