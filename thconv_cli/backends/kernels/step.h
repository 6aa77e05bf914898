/* A network's step program, run for many streams at once. backends/step.py says what the program means.
 *
 * A ring's new rows lie in shared scratch, stream after stream, and its earlier ones in each stream's
 * history. A pass only reads the old histories and writes new ones, so one that fails has changed nothing.
 */
#pragma once

#include "conv_binding.h"

enum { EXTERNAL = -1 /* as a slot: the caller holds the rows */, NONE = -1 };

struct ring {
    int64_t dim, phase, step, depth;
    int64_t history;          /* where its rows start in a stream's history */
    int64_t slot;             /* rings that are never wanted together share one */
    int64_t width;            /* in a loop, the rows that a stream has in it at a time; otherwise 0 */
    int64_t kept_in, kept_at; /* in a loop, the ring and column that hold its other rows, or NONE */
};

/* `count` times, `spacing` apart, from `offset` past the reader's time rounded down to `period`. */
struct read {
    int64_t ring, period, offset, spacing, count;
};

/* `first` and `count` are, for a PRODUCT, its number and the frames in one of its input rows; for ROWS, its
 * row instructions; for a LOOP, its width (negative if it runs backward) and the length of its body. */
struct instruction {
    int64_t kind, ring, first_read, num_reads, first, count;
};
enum { GIVEN, PRODUCT, ROWS, SUM, LOOP };

/* An operand lies in one of a row's spaces. One that is not used has a width of 0. */
enum { TEMPORARY, CONSTANTS, RESULT, FIRST_READ };
struct operand {
    int32_t space, offset, outer, inner, width;
};

struct row_instruction {
    int32_t operation, num_outer, num_inner;
    struct operand operands[ROW_OPERANDS];
};

struct program {
    const struct isa *isa;
    const struct ring *rings;
    const struct read *reads;
    const struct instruction *code;
    const struct row_instruction *row_code;
    const float *constants;
    struct call *products;
    float *zeros; /* as many as the widest ring has columns */
    ptrdiff_t num_rings, num_reads, length, num_products, history_floats, temporary_floats;
};

/* The new rows of one ring for one stream. */
struct span {
    float *data;
    int64_t begin, end, restart; /* tiles start at `begin`, and again at `restart` */
};

struct gap {
    int64_t stream, ring, begin, end;
};

struct step {
    const struct program *program;
    ptrdiff_t num_streams, num_gaps;
    struct span *spans; /* [ring][stream] */
    float **old, **new; /* the histories, NULL before a stream's first pass and after its last */
    const struct gap *gaps;
    double *seconds; /* NULL, or what each ring has taken */
    struct resources resources;
    float *temporary;
    ptrdiff_t lacking; /* after a failure: the workspace that a kernel wants, or 0 if malloc failed */
    const struct instruction *loop;
    int64_t done; /* the rows of each stream that the loop has behind it */
};

/* Lay the rings out in `scratch`, if it has the floats that this returns. `slots` has room for every ring. */
ptrdiff_t place_rings(struct step *step, ptrdiff_t *slots, float *scratch, ptrdiff_t size);

/* It needs no GIL. */
bool run_step(struct step *step);
