/* The runner of step.h. Its twin is backends/array_step.py. */
#include "step.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EACH_STREAM(s) for (ptrdiff_t s = 0; s < step->num_streams; s++)

static struct span *spans_of(const struct step *step, int64_t ring)
{
    return step->spans + ring * step->num_streams;
}

/* Put the streams' rows one after another from `data` on, unless that is NULL, and count them. */
static ptrdiff_t line_up(struct step *step, int64_t ring, float *data)
{
    ptrdiff_t rows = 0;
    EACH_STREAM(s) {
        struct span *span = spans_of(step, ring) + s;
        span->data = data ? data + rows * step->program->rings[ring].dim : span->data;
        rows += span->end - span->begin;
    }
    return rows;
}

ptrdiff_t place_rings(struct step *step, ptrdiff_t *slots, float *scratch, ptrdiff_t size)
{
    const struct program *p = step->program;
    memset(slots, 0, p->num_rings * sizeof *slots);
    for (const struct ring *ring = p->rings; ring < p->rings + p->num_rings; ring++) {
        ptrdiff_t rows = ring->width ? ring->width * step->num_streams : line_up(step, ring - p->rings, NULL);
        if (ring->slot != EXTERNAL)
            slots[ring->slot] = Py_MAX(slots[ring->slot], rows * ring->dim);
    }
    ptrdiff_t total = p->temporary_floats;
    for (ptrdiff_t slot = 0; slot < p->num_rings; slot++) {
        ptrdiff_t start = (total + 15) / 16 * 16;
        total = start + slots[slot];
        slots[slot] = start;
    }
    step->temporary = scratch;
    for (ptrdiff_t i = 0; total <= size && i < p->num_rings; i++)
        if (p->rings[i].slot == EXTERNAL)
            line_up(step, i, spans_of(step, i)->data);
        else if (p->rings[i].width)
            spans_of(step, i)->data = scratch + slots[p->rings[i].slot];
        else
            line_up(step, i, scratch + slots[p->rings[i].slot]);
    return total;
}

static const float *row_number(const struct step *step, int64_t number, ptrdiff_t stream, int64_t index)
{
    const struct ring *ring = step->program->rings + number;
    struct span span = spans_of(step, number)[stream];
    if (span.begin <= index && index < span.end)
        return span.data + (index - span.begin) * ring->dim;
    if (ring->kept_in != NONE)
        return row_number(step, ring->kept_in, stream, index) + ring->kept_at;
    if (step->old[stream] && span.begin - ring->depth <= index && index < span.begin)
        return step->old[stream] + ring->history + (index - span.begin + ring->depth) * ring->dim;
    return step->program->zeros;
}

static const float *row_at(const struct step *step, int64_t number, ptrdiff_t stream, int64_t time)
{
    const struct ring *ring = step->program->rings + number;
    return row_number(step, number, stream, ring->step ? (time - ring->phase) / ring->step : 0);
}

/* The first time that row `index` of a ring reads. */
static int64_t first_time(const struct read *read, const struct ring *ring, int64_t index)
{
    int64_t time = ring->phase + index * ring->step, period = read->period;
    return read->offset + (period == 1 ? time : period ? time - (time % period + period) % period : 0);
}

/* The rows of a ring to compute now: all of a stream's new ones or, in a loop, the next few. */
static struct span due(const struct step *step, int64_t ring, ptrdiff_t stream)
{
    struct span all = spans_of(step, ring)[stream];
    if (!step->loop || step->loop->ring != ring)
        return all;
    int64_t width = step->loop->first, done = Py_MIN(step->done, all.end - all.begin);
    int64_t count = Py_MIN(llabs(width), all.end - all.begin - done);
    int64_t begin = width > 0 ? all.begin + done : all.end - done - count;
    return (struct span){all.data + (begin - all.begin) * step->program->rings[ring].dim, begin,
                         begin + count, begin};
}

static bool run_rows(struct step *step, const struct instruction *in)
{
    const struct program *p = step->program;
    const struct ring *ring = p->rings + in->ring;
    const struct read *reads = p->reads + in->first_read;
    float **spaces = malloc((FIRST_READ + in->num_reads) * sizeof *spaces);
    if (!spaces)
        return false;
    spaces[TEMPORARY] = step->temporary;
    spaces[CONSTANTS] = (float *)p->constants;
    EACH_STREAM(s) {
        struct span span = due(step, in->ring, s);
        for (int64_t index = span.begin; index < span.end; index++) {
            spaces[RESULT] = span.data + (index - span.begin) * ring->dim;
            for (int64_t k = 0; k < in->num_reads; k++)
                spaces[FIRST_READ + k] =
                    (float *)row_at(step, reads[k].ring, s, first_time(reads + k, ring, index));
            for (int64_t i = in->first; i < in->first + in->count; i++) {
                const struct row_instruction *op = p->row_code + i;
                struct rows rows[ROW_OPERANDS];
                for (int k = 0; k < ROW_OPERANDS; k++) {
                    struct operand o = op->operands[k];
                    rows[k] = (struct rows){spaces[o.space] + o.offset, o.outer, o.inner, o.width};
                }
                p->isa->rows(op->operation, op->num_outer, op->num_inner, rows);
            }
        }
    }
    free(spaces);
    return true;
}

static void run_sum(struct step *step, const struct instruction *in)
{
    const struct program *p = step->program;
    const struct read *read = p->reads + in->first_read;
    const struct ring *ring = p->rings + in->ring, *source = p->rings + read->ring;
    EACH_STREAM(s) {
        struct span span = due(step, in->ring, s), held = spans_of(step, read->ring)[s];
        for (int64_t index = span.begin; index < span.end; index++) {
            struct rows sum = {span.data + (index - span.begin) * ring->dim, 0, 0, ring->dim}, term = sum;
            int64_t time = first_time(read, ring, index), k = 0, count = read->count;
            if (source->step) { /* a window may be far wider than the frames that there are */
                k = (source->phase + (held.begin - source->depth) * source->step - time) / read->spacing;
                count = Py_MIN(count, (source->phase + held.end * source->step - time) / read->spacing + 1);
            }
            memset(sum.data, 0, ring->dim * sizeof(float));
            for (k = Py_MAX(k, 0); k < count; k++) {
                term.data = (float *)row_at(step, read->ring, s, time + k * read->spacing);
                p->isa->rows(ROW_ADD, 1, 1, (struct rows[]){sum, sum, term, term});
            }
        }
    }
}

/* List the input rows of all streams. A row is `in->count` frames; those that are not side by side are copied
 * to `joined`. Returns the floats that takes, and with `joined` NULL only counts them. */
static ptrdiff_t list_inputs(const struct step *step, const struct instruction *in, const float **rows,
                             float *joined)
{
    const struct program *p = step->program;
    const struct read *read = p->reads + in->first_read;
    ptrdiff_t dim = p->rings[read->ring].dim, block = in->count, floats = 0;
    EACH_STREAM(s) {
        struct span span = due(step, in->ring, s);
        int64_t time = first_time(read, p->rings + in->ring, span.begin);
        int64_t count = span.end > span.begin ? span.end - span.begin - 1 + read->count / block : 0;
        for (; count > 0; count--, rows++, time += block * read->spacing) {
            bool is_whole = (*rows = row_at(step, read->ring, s, time));
            for (ptrdiff_t k = 1; k < block; k++)
                is_whole &= row_at(step, read->ring, s, time + k * read->spacing) == *rows + k * dim;
            for (ptrdiff_t k = 0; !is_whole && joined && k < block; k++)
                memcpy(joined + floats + k * dim, row_at(step, read->ring, s, time + k * read->spacing),
                       dim * sizeof(float));
            *rows = !is_whole && joined ? joined + floats : *rows;
            floats += is_whole ? 0 : block * dim;
        }
    }
    return floats;
}

/* Cut each stream's rows into tiles from its first row on, so that they do not depend on any other stream. */
static ptrdiff_t list_strips(const struct step *step, const struct instruction *in, const struct call *call,
                             const float *const *inputs, struct strip *strips)
{
    ptrdiff_t count = 0, spacing = call->pass.images,
              span = step->program->reads[in->first_read].count / in->count;
    int tile = call->is_direct ? 1 : call->winograd.out.time.size;
    for (int size = tile; size > 0; size--) {
        ptrdiff_t input = 0, output = 0;
        EACH_STREAM(s) {
            struct span rows = due(step, in->ring, s);
            ptrdiff_t n = rows.end - rows.begin, cuts[] = {0, rows.restart - rows.begin, n};
            for (const ptrdiff_t *cut = cuts; cut < cuts + 2; cut++)
                for (ptrdiff_t first = cut[0]; first < cut[1]; first += tile * spacing)
                    for (ptrdiff_t i = first; i < Py_MIN(cut[1], first + spacing); i++)
                        if (Py_MIN(tile, (cut[1] - i + spacing - 1) / spacing) == size)
                            strips[count++] = (struct strip){inputs + input + i, output + i, size};
            input += n ? n - 1 + span : 0;
            output += n;
        }
    }
    return count;
}

/* Keep the first of each run of strips whose one input row is the same, as an i-vector's is for many frames.
 * Returns how many are kept. */
static ptrdiff_t drop_repeats(struct strip *strips, ptrdiff_t count, ptrdiff_t dim)
{
    ptrdiff_t kept = 1;
    for (ptrdiff_t i = 1; i < count; i++)
        if (memcmp(*strips[i].inputs, *strips[kept - 1].inputs, dim * sizeof(float)))
            strips[kept++] = strips[i];
    return kept;
}

/* Row k of `out` is the result of strip k. Copy it to the rows from that strip's up to the next one's. */
static void spread_repeats(struct matrix out, const struct strip *strips, ptrdiff_t num_rows)
{
    for (ptrdiff_t row = num_rows - 1, k = out.rows - 1; row > k; row--) {
        memcpy(out.data + row * out.stride, out.data + k * out.stride, out.cols * sizeof(float));
        k -= row == strips[k].row;
    }
}

static bool run_product(struct step *step, const struct instruction *in)
{
    const struct program *p = step->program;
    const struct read *reads = p->reads + in->first_read;
    ptrdiff_t num_rows = line_up(step, in->ring, NULL);
    if (!num_rows)
        return true;
    ptrdiff_t num_inputs = num_rows + step->num_streams * (reads->count / in->count);
    struct strip *strips = malloc(num_rows * sizeof *strips + (num_inputs + num_rows) * sizeof(float *));
    if (!strips)
        return false;
    const float **inputs = (const float **)(strips + num_rows), **residuals = inputs + num_inputs;
    ptrdiff_t floats = list_inputs(step, in, inputs, NULL);
    float *joined = floats ? malloc(floats * sizeof(float)) : NULL;
    bool ran = joined || !floats;
    if (ran) {
        struct call call = p->products[in->first];
        if (joined)
            list_inputs(step, in, inputs, joined);
        call.pass.out.data = spans_of(step, in->ring)->data;
        call.pass.out.rows = num_rows;
        call.pass.strips = strips;
        call.pass.num_strips = list_strips(step, in, &call, inputs, strips);
        call.pass.epilogue.listed_residual = in->num_reads > 1 ? residuals : NULL;
        for (ptrdiff_t s = 0; in->num_reads > 1 && s < step->num_streams; s++)
            for (struct span span = due(step, in->ring, s); span.begin < span.end; span.begin++)
                *residuals++ =
                    row_at(step, reads[1].ring, s, first_time(reads + 1, p->rings + in->ring, span.begin));
        if (call.is_direct && in->num_reads == 1 && reads->count == in->count)
            call.pass.out.rows = call.pass.num_strips = drop_repeats(strips, num_rows, call.pass.in.cols);
        ran = !(step->lacking = run_call(p->isa, &call, &step->resources));
        spread_repeats(call.pass.out, strips, num_rows);
    }
    free(joined);
    free(strips);
    return ran;
}

static bool run_instruction(struct step *step, const struct instruction *in);

static bool run_loop(struct step *step, const struct instruction *loop)
{
    int64_t longest = 0;
    EACH_STREAM(s)
        longest = Py_MAX(longest, spans_of(step, loop->ring)[s].end - spans_of(step, loop->ring)[s].begin);
    step->loop = loop;
    for (step->done = 0; step->done < longest; step->done += llabs(loop->first))
        for (const struct instruction *in = loop + 1; in <= loop + loop->count; in++) {
            if (in->ring != loop->ring) {
                float *data = spans_of(step, in->ring)->data;
                EACH_STREAM(s)
                    spans_of(step, in->ring)[s] = due(step, loop->ring, s);
                line_up(step, in->ring, data);
            }
            if (!run_instruction(step, in))
                return false;
        }
    step->loop = NULL;
    return true;
}

static bool run_instruction(struct step *step, const struct instruction *in)
{
    if (in->kind == SUM)
        run_sum(step, in);
    return in->kind == PRODUCT ? run_product(step, in)
           : in->kind == ROWS  ? run_rows(step, in)
           : in->kind == LOOP  ? run_loop(step, in)
                               : true;
}

/* Clear a ring's gaps, and pass its last rows on to the new histories. */
static void settle(struct step *step, int64_t number)
{
    const struct ring *ring = step->program->rings + number;
    for (const struct gap *gap = step->gaps; gap < step->gaps + step->num_gaps; gap++) {
        struct span span = spans_of(step, number)[gap->stream];
        int64_t begin = Py_MAX(gap->begin, span.begin), end = Py_MIN(gap->end, span.end);
        if (gap->ring == number && begin < end)
            memset(span.data + (begin - span.begin) * ring->dim, 0,
                   (end - begin) * ring->dim * sizeof(float));
    }
    EACH_STREAM(s)
        for (int64_t k = 0; step->new[s] && k < ring->depth; k++)
            memcpy(step->new[s] + ring->history + k * ring->dim,
                   row_number(step, number, s, spans_of(step, number)[s].end - ring->depth + k),
                   ring->dim * sizeof(float));
}

static double now(void)
{
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

bool run_step(struct step *step)
{
    const struct program *p = step->program;
    for (const struct instruction *in = p->code; in < p->code + p->length; in++) {
        double began = step->seconds ? now() : 0;
        if (!run_instruction(step, in))
            return false;
        settle(step, in->ring);
        if (step->seconds)
            step->seconds[in->ring] += now() - began;
        in += in->kind == LOOP ? in->count : 0;
    }
    return true;
}
