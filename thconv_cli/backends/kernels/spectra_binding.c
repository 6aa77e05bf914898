/* The kernels of spectra.h for Python. */
#include "binding.h"
#include "spectra.h"

static bool all_within(const int32_t *values, ptrdiff_t count, ptrdiff_t most)
{
    bool within = true;
    for (ptrdiff_t i = 0; i < count; i++)
        within &= 0 <= values[i] && values[i] <= most;
    return within;
}

/* `recipe` is a Recipe of features/spectra.py. */
static bool borrow_spectra(struct loans *loans, PyObject *recipe, ptrdiff_t columns, struct spectra *s)
{
    PyObject *window, *turns, *order, *banks, *bands, *mix;
    ptrdiff_t num_turns, num_weights, num_ends, mix_size;
    if (!PyArg_ParseTuple(recipe, "OOOOOOffppppii", &window, &turns, &order, &banks, &bands, &mix,
                          &s->preemphasis, &s->least_energy, &s->removes_mean, &s->takes_raw_energy,
                          &s->takes_power, &s->takes_log, &s->first_bin_column, &s->energy_column) ||
        !(s->window = borrow_array(loans, window, "the window", READ, 'f', &s->length)) ||
        !(s->turns = borrow_array(loans, turns, "the turns", READ, 'f', &num_turns)) ||
        !(s->order = borrow_array(loans, order, "the order", READ, 'i', &s->half)) ||
        !(s->banks = borrow_array(loans, banks, "the banks", READ, 'f', &num_weights)) ||
        !(s->bands = borrow_array(loans, bands, "the bands", READ, 'i', &num_ends)))
        return false;
    s->num_bins = num_ends / 2;
    s->mix = NULL;
    if (mix != Py_None && !(s->mix = borrow_array(loans, mix, "the mix", READ, 'f', &mix_size)))
        return false;
    return require(0 < s->length && s->length <= 2 * s->half && !(s->half & (s->half - 1)) &&
                       num_turns == 4 * s->half && all_within(s->order, s->half, s->half - 1),
                   "the tables do not suit an FFT of the window") &&
           require(num_weights == s->num_bins * s->half && all_within(s->bands, num_ends, s->half),
                   "the filters do not suit the FFT") &&
           require(s->energy_column < columns &&
                       (s->mix ? mix_size == columns * s->num_bins
                               : s->first_bin_column >= 0 && s->first_bin_column + s->num_bins <= columns),
                   "the output has the wrong number of columns");
}

static PyObject *spectra_rows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *recipe, *signal, *starts, *noise, *noise_starts, *rows, *room;
    if (!PyArg_ParseTuple(arguments, "sO!OOOOOO", &name, &PyTuple_Type, &recipe, &signal, &starts, &noise,
                          &noise_starts, &rows, &room) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    struct spectra spectra;
    struct frames frames;
    struct matrix output;
    float *scratch;
    ptrdiff_t num_samples, num_noise, counts[2], scratch_size;
    bool sound =
        borrow_matrix(&loans, rows, "the output", WRITE, &output) &&
        borrow_spectra(&loans, recipe, output.cols, &spectra) &&
        (frames.signal = borrow_array(&loans, signal, "the signal", READ, 'f', &num_samples)) &&
        (frames.starts = borrow_array(&loans, starts, "the starts", READ, 'i', counts)) &&
        (frames.noise = borrow_array(&loans, noise, "the noise", READ, 'f', &num_noise)) &&
        (frames.noise_starts = borrow_array(&loans, noise_starts, "its starts", READ, 'i', counts + 1)) &&
        (scratch = borrow_array(&loans, room, "the scratch", WRITE, 'f', &scratch_size)) &&
        require(counts[0] == output.rows && counts[1] == output.rows, "each row needs its starts") &&
        require(all_within(frames.starts, output.rows, num_samples - spectra.length) &&
                    all_within(frames.noise_starts, output.rows, num_noise - spectra.length),
                "a frame lies outside the signal or the noise") &&
        require(scratch_size >= spectra_scratch(&spectra, output.cols), "the scratch is too small");
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        isa->spectra->rows(&spectra, frames, output, scratch);
        PyEval_RestoreThread(thread);
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

static PyObject *resample(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *weights, *from, *to;
    int step, phase;
    if (!PyArg_ParseTuple(arguments, "sOiiOO", &name, &weights, &step, &phase, &from, &to) ||
        !(isa = find_isa(name)))
        return NULL;

    struct loans loans = {.count = 0};
    struct resampling r = {.step = step, .phase = phase};
    float *signal, *output;
    ptrdiff_t length, count;
    bool sound = borrow_matrix(&loans, weights, "the weights", READ, &r.weights) &&
                 (signal = borrow_array(&loans, from, "the signal", READ, 'f', &length)) &&
                 (output = borrow_array(&loans, to, "the output", WRITE, 'f', &count)) &&
                 require(step > 0 && 0 <= phase && phase < r.weights.rows && r.weights.cols % MOST_LANES == 0,
                         "the step or the phase does not suit the weights") &&
                 require(count < INT32_MAX, "the output is too long");
    if (sound && count) {
        ptrdiff_t last = (r.phase + count - 1) * step / r.weights.rows - r.phase * step / r.weights.rows;
        sound = require(last + r.weights.cols <= length, "the signal is too short");
    }
    if (sound) {
        PyThreadState *thread = PyEval_SaveThread();
        isa->spectra->resample(&r, signal, output, count);
        PyEval_RestoreThread(thread);
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef thc_spectra_functions[] = {
    {"spectra_rows", spectra_rows, METH_VARARGS, NULL},
    {"resample", resample, METH_VARARGS, NULL},
    {0},
};
