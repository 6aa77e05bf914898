/* The Python face of conv.h. Every shape and table entry is checked here, so the kernels check nothing. */
#include "conv_binding.h"

#include <string.h>

/* Sizes are at most this, so that a product of any two fits a ptrdiff_t with room to spare. */
enum { MAX_SIZE = 1 << 28 };

static bool is_size(ptrdiff_t n)
{
    return 1 <= n && n <= MAX_SIZE;
}

bool get_resources(struct loans *loans, PyObject *tuple, const struct isa **isa, struct resources *r)
{
    const char *name;
    PyObject *workspace;
    if (!PyArg_ParseTuple(tuple, "sinO", &name, &r->threads, &r->limit, &workspace) ||
        !(*isa = find_isa(name)))
        return false;
    return (r->workspace = borrow_array(loans, workspace, "the workspace", WRITE, 'f', &r->size)) &&
           require((uintptr_t)r->workspace % 64 == 0, "the workspace must start on a cache line");
}

static bool get_sparse(struct loans *loans, PyObject *tuple, struct sparse *matrix)
{
    PyObject *terms;
    ptrdiff_t length, rows = 0;
    if (!PyArg_Parse(tuple, "(Oii)", &terms, &matrix->rows, &matrix->cols) ||
        !(matrix->terms = borrow_array(loans, terms, "a sparse matrix", READ, 'i', &length)))
        return false;
    bool sound = is_size(matrix->rows) && is_size(matrix->cols);
    for (ptrdiff_t i = 0; i < length / 2; i++) {
        rows += matrix->terms[i].column < 0;
        sound &= matrix->terms[i].column < matrix->cols;
    }
    return require(sound && rows == matrix->rows, "a sparse matrix does not have its stated shape");
}

/* `taps` points into params->mix. */
static bool get_params(struct loans *loans, PyObject *matrix, PyObject *mix, enum access access,
                       const int *taps, struct params *params)
{
    if (!borrow_matrix(loans, matrix, "the parameters", access, &params->matrix) ||
        !get_sparse(loans, mix, &params->mix))
        return false;
    params->filters_in = params->matrix.cols / *taps;
    return require(is_size(params->matrix.rows) && is_size(params->matrix.cols) &&
                       params->matrix.cols % *taps == 0,
                   "the parameters' columns are not a whole number for each tap");
}

/* Whether `length` floats are exactly the packed weights of these sizes. */
static bool fits_packed(ptrdiff_t length, int panel_width, ptrdiff_t points, ptrdiff_t depth, ptrdiff_t width)
{
    ptrdiff_t padded = (width + panel_width - 1) / panel_width * panel_width;
    return require(length % padded == 0 && length / padded == points * depth,
                   "the packed weights have the wrong size");
}

static bool get_matrices(struct loans *loans, PyObject *in, PyObject *out, enum access access,
                         struct pass *pass)
{
    return borrow_matrix(loans, in, "the input", READ, &pass->in) &&
           borrow_matrix(loans, out, "the output", access, &pass->out);
}

static bool check_sizes(const struct pass *pass)
{
    return require(pass->in.rows > 0 && pass->out.rows > 0 && is_size(pass->in.cols) &&
                       is_size(pass->out.cols) && is_size(pass->images) && is_size(pass->filters_in) &&
                       is_size(pass->filters_out) && is_size(pass->points) &&
                       is_size((ptrdiff_t)pass->points * pass->filters_in),
                   "a size is zero or too large");
}

static const struct precision *find_precision(const struct isa *isa, const char *name, ptrdiff_t depth)
{
    const struct precision *const *found = isa->precisions;
    while (*found && strcmp((*found)->name, name))
        found++;
    return require(*found && depth <= (*found)->max_depth, "there is no such precision for this depth")
               ? *found
               : NULL;
}

static bool get_epilogue(struct loans *loans, PyObject *tuple, int panel_width, struct pass *pass)
{
    struct epilogue *e = &pass->epilogue;
    PyObject *vectors[3];
    const float **data[3] = {&e->bias, &e->scale, &e->offset};
    int relu, first;
    if (!PyArg_ParseTuple(tuple, "OpOOfp", &vectors[0], &relu, &vectors[1], &vectors[2], &e->residual_scale,
                          &first))
        return false;
    e->relu = relu;
    e->residual_first = first;
    for (int i = 0; i < 3; i++) {
        ptrdiff_t length;
        if (vectors[i] != Py_None &&
            !((*data[i] = borrow_array(loans, vectors[i], "an epilogue vector", READ, 'f', &length)) &&
              fits_packed(length, panel_width, 1, 1, pass->filters_out)))
            return false;
    }
    return require(!e->scale == !e->offset, "scale and offset come together");
}

static bool get_residual(struct loans *loans, PyObject *object, struct pass *pass)
{
    struct matrix *residual = &pass->epilogue.residual;
    return object == Py_None || (borrow_matrix(loans, object, "the residual", READ, residual) &&
                                 require(residual->rows == pass->out.rows && residual->cols == pass->out.cols,
                                         "the residual differs in shape from the output"));
}

static bool get_direct(struct loans *loans, PyObject *tuple, const struct pass *pass, struct direct *form)
{
    PyObject *starts, *runs;
    ptrdiff_t num_starts, run_fields;
    if (!PyArg_ParseTuple(tuple, "sOO", &(const char *){NULL}, &starts, &runs) ||
        !(form->starts = borrow_array(loans, starts, "the run starts", READ, 'i', &num_starts)) ||
        !(form->runs = borrow_array(loans, runs, "the runs", READ, 'i', &run_fields)) ||
        !require(is_size(num_starts) && (num_starts - 1) * pass->filters_out == pass->out.cols,
                 "the output's columns are not its heights times its filters"))
        return false;
    form->heights = num_starts - 1;
    bool sound = true;
    for (ptrdiff_t i = 0; i < num_starts; i++)
        sound &= 0 <= form->starts[i] && form->starts[i] <= run_fields / 4;
    for (const struct run *run = form->runs; run < form->runs + run_fields / 4; run++)
        sound &= is_size(run->length) && run->column >= 0 && run->column <= pass->in.cols - run->length &&
                 run->weight_row >= 0 && run->weight_row <= pass->points * pass->filters_in - run->length;
    for (const struct run *run = form->runs;
         pass->weights && pass->precision->round_rows && run < form->runs + run_fields / 4; run++)
        sound &= run->length % pass->filters_in == 0 && run->weight_row % pass->filters_in == 0 &&
                 run->shift >= 0 && run->shift * pass->images <= pass->in.rows - pass->out.rows;
    return require(sound, "a run lies outside the input or the weights");
}

/* Whether `count` rows, `step` apart from `first` on, all lie below `limit`. */
static bool within(ptrdiff_t first, ptrdiff_t step, int count, int limit)
{
    return first >= 0 && step >= 1 && first + (count - 1) * step < limit;
}

static bool get_axis(struct loans *loans, const struct conv_kernels *kernels, PyObject *tuple, bool to_points,
                     struct axis *axis)
{
    PyObject *blocks;
    ptrdiff_t fields;
    if (!PyArg_Parse(tuple, "(iiiiO)", &axis->start, &axis->step, &axis->size, &axis->points, &blocks) ||
        !(axis->blocks = borrow_array(loans, blocks, "a transform's blocks", READ, 'i', &fields)))
        return false;
    axis->blocks_end = axis->blocks + fields / 6;
    bool sound = fields >= 6 && axis->size <= MAX_TILE && axis->points <= MAX_TILE && is_size(axis->step);
    for (const struct block *b = axis->blocks; sound && b < axis->blocks_end; b++)
        sound = 0 <= b->matrix && b->matrix < kernels->num_matrices && (!to_points || b->to_step == 1) &&
                within(b->from, b->from_step, kernels->matrix_shapes[b->matrix].cols,
                       to_points ? axis->size : axis->points) &&
                within(b->to, b->to_step, kernels->matrix_shapes[b->matrix].rows,
                       to_points ? axis->points : axis->size);
    return require(sound, "a transform does not fit its tile");
}

static bool get_tiling(struct loans *loans, const struct conv_kernels *kernels, PyObject *tuple,
                       bool to_points, ptrdiff_t cols, int filters, struct tiling *tiling)
{
    PyObject *time, *height, *shorter;
    if (!PyArg_Parse(tuple, "(OOiiO!)", &time, &height, &tiling->frames, &tiling->heights, &PyTuple_Type,
                     &shorter) ||
        !require((tiling->num_shorter = PyTuple_Size(shorter)) <= MAX_SHORTER,
                 "there are too many shorter tiles"))
        return false;
    for (int i = 0; i < tiling->num_shorter; i++)
        if (!get_axis(loans, kernels, PyTuple_GetItem(shorter, i), to_points, &tiling->shorter[i]))
            return false;
    return get_axis(loans, kernels, time, to_points, &tiling->time) &&
           get_axis(loans, kernels, height, to_points, &tiling->height) &&
           require(is_size(tiling->frames) && is_size(tiling->heights) && cols % filters == 0 &&
                       (ptrdiff_t)tiling->frames * tiling->heights == cols / filters,
                   "a matrix's columns are not its frames times its heights times its filters");
}

static bool abuts(struct axis axis)
{
    return axis.start == 0 && axis.step == axis.size;
}

/* Whether there are none, or one for each shorter size that lies within the whole tile. */
static bool shorter_tiles_fit(const struct winograd *form)
{
    const struct tiling *in = &form->in, *out = &form->out;
    bool fit = in->num_shorter == out->num_shorter &&
               (!out->num_shorter || (out->num_shorter == out->time.size - 1 && out->frames == 1));
    for (int i = 0; fit && i < out->num_shorter; i++)
        fit = out->shorter[i].size == i + 1 && in->shorter[i].size <= in->time.size &&
              in->shorter[i].points == in->time.points && out->shorter[i].points == in->time.points;
    return fit;
}

static bool get_winograd(struct loans *loans, const struct conv_kernels *kernels, PyObject *tuple,
                         const struct pass *pass, struct winograd *form)
{
    PyObject *in, *out;
    bool for_gradient = !pass->weights;
    return PyArg_ParseTuple(tuple, "sOO", &(const char *){NULL}, &in, &out) &&
           get_tiling(loans, kernels, in, true, pass->in.cols, pass->filters_in, &form->in) &&
           get_tiling(loans, kernels, out, for_gradient, pass->out.cols, pass->filters_out, &form->out) &&
           require(abuts(form->out.time) && abuts(form->out.height), "the output's tiles must abut") &&
           require(shorter_tiles_fit(form), "the shorter tiles do not fit the whole one") &&
           require(form->in.time.points == form->out.time.points &&
                       form->in.height.points == form->out.height.points &&
                       form->in.time.points * form->in.height.points == pass->points,
                   "the transforms disagree on the number of points");
}

static bool get_form(struct loans *loans, const struct isa *isa, PyObject *tuple, struct call *call)
{
    PyObject *name = PyTuple_GetItem(tuple, 0);
    if (!name || !require(PyUnicode_Check(name), "a form starts with its name"))
        return false;
    call->is_direct = PyUnicode_CompareWithASCIIString(name, "direct") == 0;
    return call->is_direct ? get_direct(loans, tuple, &call->pass, &call->direct)
                           : get_winograd(loans, isa->conv, tuple, &call->pass, &call->winograd);
}

static bool get_blends(struct loans *loans, PyObject *object, struct pass *pass)
{
    ptrdiff_t fields;
    pass->stored = pass->points;
    if (object == Py_None)
        return true;
    if (!(pass->blends = borrow_array(loans, object, "the blends", READ, 'i', &fields)))
        return false;
    bool sound = fields == 4L * pass->points && !pass->precision->round_panel;
    pass->stored = 0;
    for (const struct blend *b = pass->blends; sound && b < pass->blends + pass->points; b++) {
        sound = 0 <= b->first && MAX_TILE > b->first && MAX_TILE > b->second;
        pass->stored = sound ? Py_MAX(pass->stored, Py_MAX(b->first, b->second) + 1) : 0;
    }
    return require(sound, "the blends do not fit the points");
}

bool get_apply(struct loans *loans, const struct isa *isa, PyObject *form, PyObject *sizes, PyObject *weights,
               PyObject *epilogue, struct call *call)
{
    struct pass *pass = &call->pass;
    ptrdiff_t length;
    const char *precision;
    PyObject *blends;
    int width = isa->conv->panel_width;
    if (!require(PyTuple_Check(form) && PyTuple_Check(sizes) && PyTuple_Check(epilogue),
                 "tuples were expected") ||
        !PyArg_ParseTuple(sizes, "iiisO", &pass->filters_in, &pass->filters_out, &pass->points, &precision,
                          &blends))
        return false;
    return check_sizes(pass) && (pass->precision = find_precision(isa, precision, pass->filters_in)) &&
           get_blends(loans, blends, pass) &&
           (pass->weights = borrow_array(loans, weights, "the weights", READ, 'f', &length)) &&
           fits_packed(length, width, pass->stored, pass->precision->panel_rows(pass->filters_in),
                       pass->filters_out) &&
           get_epilogue(loans, epilogue, width, pass) && get_form(loans, isa, form, call) &&
           require(!pass->blends || !call->is_direct, "the direct form blends no weights");
}

bool can_be_listed(const struct call *call)
{
    const struct pass *pass = &call->pass;
    const struct tiling *in = &call->winograd.in, *out = &call->winograd.out;
    bool fits = call->is_direct
                    ? pass->images == 1
                    : in->time.start >= 0 && out->frames == 1 && out->num_shorter == out->time.size - 1 &&
                          in->time.step == out->time.step * in->frames;
    for (int i = 0; fits && !call->is_direct && i <= out->num_shorter; i++) {
        ptrdiff_t last =
            (ptrdiff_t)in->time.start + (i < out->num_shorter ? in->shorter[i] : in->time).size - 1;
        fits = (last / in->frames - i) * pass->images < pass->in.rows;
    }
    for (int height = 0; call->is_direct && height < call->direct.heights; height++)
        for (int i = call->direct.starts[height]; i < call->direct.starts[height + 1]; i++)
            fits &= 0 <= call->direct.runs[i].shift && call->direct.runs[i].shift < pass->in.rows;
    return fits;
}

ptrdiff_t run_call(const struct isa *isa, const struct call *call, const struct resources *resources)
{
    const struct conv_kernels *k = isa->conv;
    const struct pass *pass = &call->pass;
    if (!call->is_direct)
        return (pass->weights ? k->winograd_apply : k->winograd_gradient)(pass, &call->winograd, resources);
    return (pass->weights ? k->direct_apply : k->direct_gradient)(pass, &call->direct, resources);
}

static PyObject *run_without_gil(const struct isa *isa, const struct call *call,
                                 const struct resources *resources)
{
    PyThreadState *python = PyEval_SaveThread();
    ptrdiff_t wanted = run_call(isa, call, resources);
    PyEval_RestoreThread(python);
    return PyLong_FromSsize_t(wanted);
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *budget, *form, *sizes, *weights, *epilogue, *in, *residual, *out, *result = NULL;
    struct call call = {0};
    if (!PyArg_ParseTuple(arguments, "O!OOOOOOOn", &PyTuple_Type, &budget, &form, &sizes, &weights, &epilogue,
                          &in, &residual, &out, &call.pass.images))
        return NULL;

    struct loans loans = {.count = 0};
    const struct isa *isa;
    struct resources resources;
    if (get_resources(&loans, budget, &isa, &resources) && get_matrices(&loans, in, out, WRITE, &call.pass) &&
        get_apply(&loans, isa, form, sizes, weights, epilogue, &call) &&
        get_residual(&loans, residual, &call.pass))
        result = run_without_gil(isa, &call, &resources);
    give_back(&loans);
    return result;
}

static PyObject *gradient(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *budget, *form, *mix, *in, *out, *deriv, *result = NULL;
    struct call call = {0};
    struct pass *pass = &call.pass;
    int add;
    if (!PyArg_ParseTuple(arguments, "O!O!OOOnfOp", &PyTuple_Type, &budget, &PyTuple_Type, &form, &mix, &in,
                          &out, &pass->images, &pass->alpha, &deriv, &add))
        return NULL;

    struct loans loans = {.count = 0};
    const struct isa *isa;
    struct resources resources;
    if (get_resources(&loans, budget, &isa, &resources) &&
        get_params(&loans, deriv, mix, WRITE, &pass->deriv.mix.rows, &pass->deriv)) {
        pass->filters_in = pass->deriv.filters_in;
        pass->filters_out = pass->deriv.matrix.rows;
        pass->points = pass->deriv.mix.cols;
        pass->add = add;
        if (get_matrices(&loans, in, out, READ, pass) && check_sizes(pass) &&
            get_form(&loans, isa, form, &call))
            result = run_without_gil(isa, &call, &resources);
    }
    give_back(&loans);
    return result;
}

static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *budget, *matrix, *mix, *target, *result = NULL;
    const char *name;
    int transposed, by_point;
    if (!PyArg_ParseTuple(arguments, "O!OOppOs", &PyTuple_Type, &budget, &matrix, &mix, &transposed,
                          &by_point, &target, &name))
        return NULL;

    struct loans loans = {.count = 0};
    const struct isa *isa;
    struct resources resources;
    const struct precision *precision;
    struct params params;
    float *packed;
    ptrdiff_t length;
    if (get_resources(&loans, budget, &isa, &resources) &&
        get_params(&loans, matrix, mix, READ, &params.mix.cols, &params) &&
        (precision = find_precision(isa, name, transposed ? params.matrix.rows : params.filters_in)) &&
        (packed = borrow_array(&loans, target, "the packed weights", WRITE, 'f', &length)) &&
        fits_packed(length, isa->conv->panel_width, params.mix.rows,
                    precision->panel_rows(transposed ? params.matrix.rows : params.filters_in),
                    transposed ? params.filters_in : params.matrix.rows)) {
        PyThreadState *python = PyEval_SaveThread();
        ptrdiff_t wanted = isa->conv->pack(&params, transposed, by_point, precision, packed, &resources);
        PyEval_RestoreThread(python);
        result = PyLong_FromSsize_t(wanted);
    }
    give_back(&loans);
    return result;
}

static PyObject *panel_width(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    if (!PyArg_ParseTuple(arguments, "s", &name) || !(isa = find_isa(name)))
        return NULL;
    return PyLong_FromLong(isa->conv->panel_width);
}

static PyObject *panel_rows(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name, *format;
    const struct isa *isa;
    const struct precision *precision;
    int depth;
    if (!PyArg_ParseTuple(arguments, "ssi", &name, &format, &depth) || !(isa = find_isa(name)) ||
        !(precision = find_precision(isa, format, depth)))
        return NULL;
    return PyLong_FromSsize_t(precision->panel_rows(depth));
}

PyMethodDef thc_conv_functions[] = {
    {"panel_rows", panel_rows, METH_VARARGS, NULL},   {"apply", apply, METH_VARARGS, NULL},
    {"gradient", gradient, METH_VARARGS, NULL},       {"pack", pack, METH_VARARGS, NULL},
    {"panel_width", panel_width, METH_VARARGS, NULL}, {0},
};
