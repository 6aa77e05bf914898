/* The kernels of spectra.h for one instruction set.
 *
 * Each lane of a vector holds another frame, so the code reads as it would for one frame, and the bits of a
 * row depend neither on its neighbours nor on its place among them.
 */
#include <float.h>

#include "spectra.h"
#include "vec.h"

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vi32){__VA_ARGS__})
#endif
#define PAIRS_4(i) i, i + LANES, i + 1, i + 1 + LANES
#define PAIRS_8(i) PAIRS_4(i), PAIRS_4(i + 2)
#define PAIRS_16(i) PAIRS_8(i), PAIRS_8(i + 4)
/* a[first], b[first], a[first + 1], b[first + 1], ... */
#define ZIP(a, b, first) SHUFFLE(a, b, PASTE(PAIRS, LANES)(first))

typedef struct {
    vf32 re, im;
} vc32;

INLINE void transpose(vf32 rows[LANES])
{
    FOR_UNROLLED(round, __builtin_ctz(LANES)) {
        vf32 zipped[LANES];
        FOR_UNROLLED(i, LANES / 2) {
            zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        FOR_UNROLLED(i, LANES)
            rows[i] = zipped[i];
    }
}

INLINE vf32 at_least(vf32 v, float least)
{
    return choose(v < least, splat(least), v);
}

/* With v = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)), whose series is short. */
INLINE vf32 logarithm(vf32 v)
{
    vi32 exponent = ((vi32)v - (vi32)splat(0.70710678f)) >> 23;
    vf32 m = (vf32)((vi32)v - exponent * (1 << 23)), s = (m - 1) / (m + 1), z = s * s;
    vf32 series = 2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9))));
    return to_floats(exponent) * 0.69314718f + s * series;
}

INLINE vf32 square_root(vf32 v)
{
    for (int lane = 0; lane < LANES; lane++)
        v[lane] = __builtin_sqrtf(v[lane]);
    return v;
}

/* x[i] becomes sample i of each frame, and zero up to a multiple of LANES. Spare lanes repeat the last frame.
 */
static void gather(struct frames frames, ptrdiff_t first, ptrdiff_t count, ptrdiff_t length, vf32 *x)
{
    const float *signal[LANES], *noise[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        signal[lane] = frames.signal + frames.starts[first + MIN(lane, count - 1)];
        noise[lane] = frames.noise + frames.noise_starts[first + MIN(lane, count - 1)];
    }
    for (ptrdiff_t i = 0; i < length; i += LANES) {
        vf32 rows[LANES];
        FOR_UNROLLED(lane, LANES)
            rows[lane] = load_some(signal[lane] + i, length - i) + load_some(noise[lane] + i, length - i);
        transpose(rows);
        FOR_UNROLLED(lane, LANES)
            x[i + lane] = rows[lane];
    }
}

/* Remove the mean, emphasize, apply the window and pad with zeros. Gives the energy. */
static vf32 shape(const struct spectra *spectra, vf32 *x)
{
    const ptrdiff_t length = spectra->length;
    const float *window = spectra->window, preemphasis = spectra->preemphasis;
    vf32 sums[4] = {0};
    for (ptrdiff_t i = 0; spectra->removes_mean && i < length; i += 4)
        FOR_UNROLLED(n, 4)
            sums[n] += x[i + n];
    vf32 mean = (sums[0] + sums[1] + sums[2] + sums[3]) / (float)length;
    vf32 previous = x[0] - mean, raw_energy = {0}, energy = {0};
    for (ptrdiff_t i = 0; i < length; i++) {
        vf32 sample = x[i] - mean, shaped = (sample - preemphasis * previous) * window[i];
        raw_energy += sample * sample;
        energy += shaped * shaped;
        x[i] = shaped;
        previous = sample;
    }
    memset(x + length, 0, (2 * spectra->half - length) * sizeof *x);
    return spectra->takes_raw_energy ? raw_energy : energy;
}

INLINE vc32 plus(vc32 a, vc32 b)
{
    return (vc32){a.re + b.re, a.im + b.im};
}

INLINE vc32 minus(vc32 a, vc32 b)
{
    return (vc32){a.re - b.re, a.im - b.im};
}

INLINE vc32 times_minus_i(vc32 a)
{
    return (vc32){a.im, -a.re};
}

INLINE vc32 turned(vc32 a, const float *turn)
{
    return (vc32){a.re * turn[0] - a.im * turn[1], a.re * turn[1] + a.im * turn[0]};
}

/* The FFT of `size` points in place, by decimation in frequency, two halvings a pass. Point k of the result
 * lies at k with its bits reversed. */
static void transform(vc32 *z, ptrdiff_t size, const float *turns)
{
    ptrdiff_t span = size;
    for (; span >= 4; span /= 4) {
        const ptrdiff_t quarter = span / 4, stride = 4 * size / span;
        for (vc32 *group = z; group < z + size; group += span)
            for (ptrdiff_t k = 0; k < quarter; k++) {
                vc32 *a = group + k, *b = a + quarter, *c = b + quarter, *d = c + quarter;
                vc32 even = plus(*a, *c), odd = plus(*b, *d);
                vc32 across = minus(*a, *c), around = times_minus_i(minus(*b, *d));
                *a = plus(even, odd);
                *b = turned(minus(even, odd), turns + 2 * k * stride);
                *c = turned(plus(across, around), turns + k * stride);
                *d = turned(minus(across, around), turns + 3 * k * stride);
            }
    }
    for (vc32 *pair = z; span == 2 && pair < z + size; pair += 2) {
        vc32 sum = plus(pair[0], pair[1]);
        pair[1] = minus(pair[0], pair[1]);
        pair[0] = sum;
    }
}

/* `z` is the FFT of the even samples plus i times the odd ones. Points k and half - k of it give the FFTs of
 * those two sequences at k, and so the lines k and half - k of the frame's own. */
static void power_spectrum(const struct spectra *spectra, const vc32 *z, vf32 *power)
{
    const ptrdiff_t half = spectra->half;
    power[0] = (z->re + z->im) * (z->re + z->im);
    for (ptrdiff_t k = 1; 2 * k <= half; k++) {
        vc32 a = z[spectra->order[k]], b = z[spectra->order[half - k]];
        b.im = -b.im;
        vc32 even = plus(a, b), odd = turned(times_minus_i(minus(a, b)), spectra->turns + 2 * k);
        vc32 low = plus(even, odd), high = minus(even, odd);
        power[k] = 0.25f * (low.re * low.re + low.im * low.im);
        power[half - k] = 0.25f * (high.re * high.re + high.im * high.im);
    }
    for (ptrdiff_t k = 0; !spectra->takes_power && k < half; k++)
        power[k] = square_root(power[k]);
}

INLINE vf32 weighted_sum(const float *weights, const vf32 *values, ptrdiff_t first, ptrdiff_t end)
{
    vf32 sums[4] = {0};
    for (; first + 4 <= end; first += 4)
        FOR_UNROLLED(n, 4)
            sums[n] += weights[first + n] * values[first + n];
    for (; first < end; first++)
        sums[0] += weights[first] * values[first];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void scatter(vf32 *columns, struct matrix output, ptrdiff_t first, ptrdiff_t count)
{
    for (ptrdiff_t j = 0; j < output.cols; j += LANES) {
        transpose(columns + j);
        for (ptrdiff_t lane = 0; lane < count; lane++)
            store_some(output.data + (first + lane) * output.stride + j, columns[j + lane], output.cols - j);
    }
}

static void rows(const struct spectra *spectra, struct frames frames, struct matrix output, float *scratch)
{
    const ptrdiff_t half = spectra->half, num_bins = spectra->num_bins;
    vf32 *x = (vf32 *)ROUND_UP((uintptr_t)scratch, sizeof(vf32)), *power = x + 2 * half + LANES;
    vf32 *columns = power + half + num_bins;
    vf32 *bins = spectra->mix ? power + half : columns + spectra->first_bin_column;
    for (ptrdiff_t first = 0; first < output.rows; first += LANES) {
        const ptrdiff_t count = MIN(LANES, output.rows - first);
        gather(frames, first, count, spectra->length, x);
        vf32 energy = shape(spectra, x);
        transform((vc32 *)x, half, spectra->turns);
        power_spectrum(spectra, (vc32 *)x, power);
        for (ptrdiff_t bin = 0; bin < num_bins; bin++) {
            const int32_t *band = spectra->bands + 2 * bin;
            bins[bin] = weighted_sum(spectra->banks + bin * half, power, band[0], band[1]);
        }
        for (ptrdiff_t bin = 0; spectra->takes_log && bin < num_bins; bin++)
            bins[bin] = logarithm(at_least(bins[bin], FLT_EPSILON));
        for (ptrdiff_t j = 0; spectra->mix && j < output.cols; j++)
            columns[j] = weighted_sum(spectra->mix + j * num_bins, bins, 0, num_bins);
        if (spectra->energy_column >= 0)
            columns[spectra->energy_column] = logarithm(at_least(energy, spectra->least_energy));
        scatter(columns, output, first, count);
    }
}

/* LANES outputs at a time: each has a vector of partial sums, and these are then folded into one vector. */
static void resample(const struct resampling *resampling, const float *signal, float *output, ptrdiff_t count)
{
    const struct matrix weights = resampling->weights;
    const ptrdiff_t whole = resampling->step / weights.rows, part = resampling->step % weights.rows;
    ptrdiff_t phase = resampling->phase, remainder = phase * part % weights.rows, start = 0;
    for (ptrdiff_t m = 0; m < count; m += LANES) {
        vf32 sums[LANES];
        FOR_UNROLLED(lane, LANES) {
            vf32 sum = {0};
            for (ptrdiff_t k = 0; m + lane < count && k < weights.cols; k += LANES)
                sum += load(weights.data + phase * weights.stride + k) * load(signal + start + k);
            sums[lane] = sum;
            phase = phase + 1 < weights.rows ? phase + 1 : 0;
            remainder += part;
            start += whole + (remainder >= weights.rows);
            remainder -= remainder >= weights.rows ? weights.rows : 0;
        }
        FOR_UNROLLED(round, __builtin_ctz(LANES))
            FOR_UNROLLED(i, LANES / 2 >> round) {
                vf32 a = sums[i], b = sums[i + (LANES / 2 >> round)];
                sums[i] = ZIP(a, b, 0) + ZIP(a, b, LANES / 2);
            }
        store_some(output + m, sums[0], count - m);
    }
}

const struct spectra_kernels WITH_ISA(thc_spectra) = {rows, resample};
