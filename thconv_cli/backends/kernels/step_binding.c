/* The Python face of step.h. A program is checked once, and then only the sizes of what each pass brings. */
#include <stdlib.h>

#include "step.h"

static const char CAPSULE[] = "thconv.step_program";
static const int64_t MOST_ROWS = 1L << 31, MOST_TIME = 1L << 60;

/* It borrows its tables, and those of each product, for as long as it lives. */
struct owned {
    struct program program;
    struct loans loans[];
};

static void discard(struct owned *owned)
{
    for (ptrdiff_t i = 0; i <= owned->program.num_products; i++)
        give_back(&owned->loans[i]);
    free(owned->program.products);
    free(owned->program.zeros);
    free(owned);
}

static void discard_capsule(PyObject *capsule)
{
    discard(PyCapsule_GetPointer(capsule, CAPSULE));
}

static bool lies_in(int64_t first, int64_t count, int64_t size)
{
    return 0 <= first && 0 <= count && first <= size && count <= size - first;
}

static const void *borrow_table(struct loans *loans, PyObject *object, char format, size_t row_bytes,
                                ptrdiff_t *rows)
{
    const void *table = borrow_array(loans, object, "a table", READ, format, rows);
    *rows = table ? *rows * (format == 'l' ? sizeof(int64_t) : sizeof(int32_t)) / row_bytes : 0;
    return table;
}

static bool widths_fit(enum row_operation operation, const struct operand *o)
{
    ptrdiff_t width = o[0].width;
    bool fit = width > 0 && o[1].width > 0;
    switch (operation) {
    case ROW_SUM:
    case ROW_LARGEST:
        return fit;
    case ROW_TAKE:
        return fit && o[2].width == width;
    default:
        for (int k = 1; k <= 1 + (operation >= ROW_ADD) + (operation == ROW_WHERE); k++)
            fit &= o[k].width == 1 || o[k].width == width;
        return fit;
    }
}

static bool rows_are_sound(struct program *p, const struct instruction *in, ptrdiff_t num_constants)
{
    for (const struct row_instruction *op = p->row_code + in->first; op < p->row_code + in->first + in->count;
         op++) {
        if (!lies_in(op->operation, 0, ROW_TAKE) || op->num_outer < 1 || op->num_inner < 1 ||
            !widths_fit(op->operation, op->operands) ||
            (op->operands->space != TEMPORARY && op->operands->space != RESULT))
            return false;
        for (const struct operand *o = op->operands; o < op->operands + ROW_OPERANDS; o++) {
            int64_t end =
                o->offset + (op->num_outer - 1L) * o->outer + (op->num_inner - 1L) * o->inner + o->width;
            if (!lies_in(o->space, 1, FIRST_READ + in->num_reads) ||
                (o->offset | o->outer | o->inner | o->width) < 0)
                return false;
            int64_t ring =
                o->space < FIRST_READ ? in->ring : p->reads[in->first_read + o->space - FIRST_READ].ring;
            if (o->space == TEMPORARY)
                p->temporary_floats = Py_MAX(p->temporary_floats, end);
            else if (end > (o->space == CONSTANTS ? num_constants : p->rings[ring].dim))
                return false;
        }
    }
    return true;
}

static bool rings_are_sound(struct program *p)
{
    int64_t widest = 1;
    bool sound = p->num_rings > 0;
    for (const struct ring *r = p->rings; sound && r < p->rings + p->num_rings; r++) {
        sound = lies_in(r->dim - 1, 0, 1 << 28) && lies_in(r->step, 0, MOST_ROWS) &&
                lies_in(r->depth, 0, 1 << 28) && llabs(r->phase) < MOST_TIME &&
                r->history == p->history_floats && lies_in(r->width, 0, 1 << 20) &&
                lies_in(r->slot + !r->width, 1, p->num_rings + !r->width) &&
                (r->kept_in == NONE ||
                 (lies_in(r->kept_in, 1, p->num_rings) && p->rings[r->kept_in].kept_in == NONE &&
                  lies_in(r->kept_at, r->dim, p->rings[r->kept_in].dim)));
        p->history_floats += sound ? r->depth * r->dim : 0;
        widest = Py_MAX(widest, r->dim);
    }
    for (const struct read *r = p->reads; sound && r < p->reads + p->num_reads; r++)
        sound = lies_in(r->ring, 1, p->num_rings) && lies_in(r->period, 0, MOST_ROWS) &&
                llabs(r->offset) < MOST_TIME && lies_in(r->spacing - 1, 0, MOST_ROWS) &&
                lies_in(r->count - 1, 0, 2 * MOST_ROWS);
    return require(sound, "a ring or a read does not make sense") &&
           ((p->zeros = calloc(widest, sizeof(float))) || PyErr_NoMemory());
}

/* The tuple is (form, sizes, weights, epilogue, dilation). It is checked as a call for one row. */
static bool get_product(struct owned *owned, const struct instruction *in, PyObject *tuple)
{
    struct program *p = &owned->program;
    const struct read *reads = p->reads + in->first_read;
    struct call *call = p->products + in->first;
    PyObject *form, *sizes, *weights, *epilogue;
    int64_t dim = p->rings[in->ring].dim, cols = in->count * p->rings[reads->ring].dim;
    call->pass.out = (struct matrix){NULL, 1, dim, dim};
    call->pass.in = (struct matrix){NULL, reads->count / in->count, cols, cols};
    return tuple && PyArg_Parse(tuple, "(OOOOn)", &form, &sizes, &weights, &epilogue, &call->pass.images) &&
           get_apply(&owned->loans[1 + in->first], p->isa, form, sizes, weights, epilogue, call) &&
           require(can_be_listed(call) && (in->num_reads < 2 || p->rings[reads[1].ring].dim == dim),
                   "a product does not fit its rings");
}

static bool code_is_sound(struct owned *owned, PyObject *products, ptrdiff_t row_length,
                          ptrdiff_t num_constants)
{
    struct program *p = &owned->program;
    const struct instruction *loop = NULL;
    ptrdiff_t num_products = 0;
    for (const struct instruction *in = p->code; in < p->code + p->length; in++) {
        loop = loop && in <= loop + loop->count ? loop : NULL;
        bool sound =
            lies_in(in->ring, 1, p->num_rings) && lies_in(in->first_read, in->num_reads, p->num_reads) &&
            (loop && in->ring == loop->ring ? in->kind == ROWS
                                            : p->rings[in->ring].width == (loop ? llabs(loop->first) : 0));
        if (in->kind == PRODUCT)
            sound = sound && in->num_reads && in->first == num_products++ && in->first < p->num_products &&
                    lies_in(in->count - 1, 1, Py_MIN(1 << 28, p->reads[in->first_read].count));
        else if (in->kind == ROWS)
            sound =
                sound && lies_in(in->first, in->count, row_length) && rows_are_sound(p, in, num_constants);
        else if (in->kind == SUM)
            sound = sound && in->num_reads &&
                    p->rings[p->reads[in->first_read].ring].dim == p->rings[in->ring].dim;
        else if (in->kind == LOOP)
            sound = sound && !loop && in->first && lies_in(in - p->code + 1, in->count, p->length);
        if (!require(sound, "an instruction does not make sense") ||
            (in->kind == PRODUCT && !get_product(owned, in, PyTuple_GetItem(products, in->first))))
            return false;
        loop = in->kind == LOOP ? in : loop;
    }
    return true;
}

static PyObject *step_program(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name;
    const struct isa *isa;
    PyObject *rings, *reads, *code, *row_code, *constants, *products, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "s(OOOOO)O!", &name, &rings, &reads, &code, &row_code, &constants,
                          &PyTuple_Type, &products) ||
        !(isa = find_isa(name)))
        return NULL;
    ptrdiff_t count = PyTuple_Size(products), row_length, num_constants;
    struct owned *owned = calloc(1, sizeof *owned + (1 + count) * sizeof *owned->loans);
    if (!owned)
        return PyErr_NoMemory();
    struct program *p = &owned->program;
    *p = (struct program){
        .isa = isa, .num_products = count, .products = calloc(1 + count, sizeof *p->products)};
    if ((p->products || PyErr_NoMemory()) &&
        (p->rings = borrow_table(owned->loans, rings, 'l', sizeof *p->rings, &p->num_rings)) &&
        (p->reads = borrow_table(owned->loans, reads, 'l', sizeof *p->reads, &p->num_reads)) &&
        (p->code = borrow_table(owned->loans, code, 'l', sizeof *p->code, &p->length)) &&
        (p->row_code = borrow_table(owned->loans, row_code, 'i', sizeof *p->row_code, &row_length)) &&
        (p->constants = borrow_array(owned->loans, constants, "the constants", READ, 'f', &num_constants)) &&
        rings_are_sound(p) && code_is_sound(owned, products, row_length, num_constants))
        result = PyCapsule_New(owned, CAPSULE, discard_capsule);
    if (!result)
        discard(owned);
    return result;
}

/* A pass borrows more arrays than `struct loans` holds. */
struct borrowed {
    ptrdiff_t count;
    Py_buffer *views;
};

/* Exactly so many floats; or None, if `may_lack`. */
static bool get_floats(struct borrowed *all, PyObject *object, ptrdiff_t floats, bool may_lack, float **data)
{
    struct loans one;
    ptrdiff_t length;
    one.count = 0;
    if (!object || (object == Py_None && may_lack))
        return object;
    *data = borrow_array(&one, object, "a pass's array", WRITE, 'f', &length);
    if (one.count)
        all->views[all->count++] = one.views[0];
    return *data && require(length == floats, "a pass's array has the wrong size");
}

/* `bounds` is [begin, restart or end][stream][ring]. */
static bool get_spans(struct step *step, struct borrowed *all, const int64_t *bounds, PyObject *externals)
{
    const struct program *p = step->program;
    for (ptrdiff_t i = 0, external = 0; i < p->num_rings; i++) {
        struct span *spans = step->spans + i * step->num_streams;
        int64_t rows = 0, most = MOST_TIME / (p->rings[i].step + 1);
        for (ptrdiff_t s = 0; s < step->num_streams; s++) {
            const int64_t *at = bounds + s * p->num_rings + i, plane = step->num_streams * p->num_rings;
            struct span span = {.begin = at[0], .restart = at[plane], .end = at[2 * plane]};
            if (!require(-most < span.begin && span.begin <= span.restart && span.restart <= span.end &&
                             span.end < most && (rows += span.end - span.begin) < MOST_ROWS,
                         "a stream's rows are out of range"))
                return false;
            spans[s] = p->rings[i].width ? (struct span){0} : span;
        }
        if (p->rings[i].slot == EXTERNAL && !get_floats(all, PyList_GetItem(externals, external++),
                                                        rows * p->rings[i].dim, false, &spans->data))
            return false;
    }
    bool sound = true;
    for (ptrdiff_t i = 0; i < step->num_gaps; i++)
        sound &= lies_in(step->gaps[i].stream, 1, step->num_streams);
    return require(sound, "a gap is of no stream");
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *budget, *capsule, *between, *table, *gaps, *externals, *old, *new, *seconds, *result = NULL;
    struct step step = {0};
    if (!PyArg_ParseTuple(arguments, "O!OOOOO!O!O!O", &PyTuple_Type, &budget, &between, &capsule, &table,
                          &gaps, &PyList_Type, &externals, &PyList_Type, &old, &PyList_Type, &new,
                          &seconds) ||
        !(step.program = PyCapsule_GetPointer(capsule, CAPSULE)))
        return NULL;

    const struct program *p = step.program;
    const struct isa *isa;
    const int64_t *bounds = NULL;
    float *scratch = NULL;
    ptrdiff_t streams = step.num_streams = PyList_Size(old), size, num_bounds = 0, num_seconds = p->num_rings;
    struct loans loans = {.count = 0};
    struct borrowed all = {0, malloc((2 * streams + p->num_rings) * sizeof(Py_buffer))};
    ptrdiff_t *slots = malloc(p->num_rings * sizeof *slots);
    step.spans = calloc(1 + streams * p->num_rings, sizeof *step.spans);
    step.old = calloc(1 + 2 * streams, sizeof *step.old);
    bool sound = ((all.views && slots && step.spans && step.old) || PyErr_NoMemory()) &&
                 get_resources(&loans, budget, &isa, &step.resources) &&
                 (scratch = borrow_array(&loans, between, "the scratch", WRITE, 'f', &size)) &&
                 (bounds = borrow_array(&loans, table, "the bounds", READ, 'l', &num_bounds)) &&
                 (step.gaps = borrow_table(&loans, gaps, 'l', sizeof *step.gaps, &step.num_gaps)) &&
                 (seconds == Py_None ||
                  (step.seconds = borrow_array(&loans, seconds, "the seconds", WRITE, 'd', &num_seconds))) &&
                 require(streams && num_bounds == 3 * streams * p->num_rings && num_seconds == p->num_rings,
                         "there must be a stream, and a number for each of its rings") &&
                 get_spans(&step, &all, bounds, externals);
    step.new = sound ? step.old + streams : NULL;
    for (ptrdiff_t s = 0; sound && s < streams; s++)
        sound = get_floats(&all, PyList_GetItem(old, s), p->history_floats, true, step.old + s) &&
                get_floats(&all, PyList_GetItem(new, s), p->history_floats, true, step.new + s);
    if (sound) {
        PyThreadState *python = PyEval_SaveThread();
        ptrdiff_t wanted = place_rings(&step, slots, scratch, size);
        bool failed = wanted <= size && !run_step(&step);
        PyEval_RestoreThread(python);
        result = failed && !step.lacking ? PyErr_NoMemory()
                                         : Py_BuildValue("nn", step.lacking, wanted > size ? wanted : 0);
    }
    while (all.count)
        PyBuffer_Release(&all.views[--all.count]);
    give_back(&loans);
    free(all.views);
    free(slots);
    free(step.spans);
    free(step.old);
    return result;
}

PyMethodDef thc_step_functions[] = {
    {"step_program", step_program, METH_VARARGS, NULL},
    {"run_step", run, METH_VARARGS, NULL},
    {0},
};
