/* How a call is cut into blocks, and how threads share those and the workspace. */
#pragma once

#include <stdatomic.h>

#include "../conv.h"
#include "../pool.h"
#include "multiply.h"

/* A thread is worth waking for this many multiply-adds: some ten microseconds. */
enum { THREAD_WORK = 400000 };

/* So many weights stay in a second-level cache of 512 KiB, beside a small block. */
enum { CACHED_WEIGHTS = 1 << 16 };

/* A call's work, in units: the rows, pixels or tiles that one panel of weights is multiplied with. */
struct demand {
    ptrdiff_t units, block; /* in all, and how many are best taken at once */
    ptrdiff_t panels;
    double multiply_adds;
    ptrdiff_t fixed_floats, unit_floats; /* a thread's scratch: a fixed part, and a part for each unit */
};

/* Threads take different blocks. When blocks are too few for that, they also take different groups of
 * panels: then each reads only a part of the weights. */
struct schedule {
    ptrdiff_t units, block, blocks;
    ptrdiff_t panels, groups;
    int threads;
    float *workspace;
    ptrdiff_t scratch_floats;
    atomic_llong taken;
};

struct range {
    ptrdiff_t begin, end;
};

/* Part `part` of `parts` nearly equal parts of 0..count. */
INLINE struct range share(ptrdiff_t count, ptrdiff_t part, ptrdiff_t parts)
{
    return (struct range){count * part / parts, count * (part + 1) / parts};
}

/* Fill in the schedule. Returns 0, or the size of workspace to ask for. */
static ptrdiff_t make_schedule(struct schedule *s, struct demand d, const struct resources *resources)
{
    ptrdiff_t least_floats = ROUND_UP(MAX(1, d.fixed_floats + ROWS * d.unit_floats), LINE);
    ptrdiff_t threads = MIN(resources->threads, d.multiply_adds / THREAD_WORK);
    threads = MAX(1, MIN(threads, resources->limit / least_floats));
    if (d.unit_floats) {
        ptrdiff_t fit = (resources->limit / threads - d.fixed_floats - LINE) / d.unit_floats;
        d.block = MIN(d.block, fit);
    }
    d.block = MAX(1, d.block / ROWS) * ROWS;

    s->groups = 1;
    while (s->groups < MIN(threads, d.panels) &&
           (threads % s->groups || 2 * d.units * s->groups < d.block * threads))
        s->groups++;
    ptrdiff_t teams = threads / s->groups;
    s->blocks = ROUND_UP(CEIL_DIV(d.units, d.block), teams);
    s->block = MIN(d.units, ROUND_UP(CEIL_DIV(d.units, s->blocks), ROWS));
    s->blocks = CEIL_DIV(d.units, s->block);
    s->units = d.units;
    s->panels = d.panels;
    s->threads = MIN(teams, s->blocks) * s->groups;
    s->workspace = resources->workspace;
    s->scratch_floats = ROUND_UP(d.fixed_floats + s->block * d.unit_floats, LINE);
    atomic_init(&s->taken, 0);

    ptrdiff_t floats = s->threads * s->scratch_floats;
    return floats > resources->size ? floats : 0;
}

INLINE float *scratch_of(const struct schedule *s, ptrdiff_t thread)
{
    return s->workspace + thread * s->scratch_floats;
}

/* A piece of work is one block by one group of panels. */
struct piece {
    struct range units, panels;
};

INLINE struct piece piece_at(const struct schedule *s, ptrdiff_t number)
{
    ptrdiff_t first = number / s->groups * s->block;
    return (struct piece){{first, MIN(first + s->block, s->units)},
                          share(s->panels, number % s->groups, s->groups)};
}

/* Each thread starts on the piece of its own number, then takes whichever is next. */
#define FOR_MY_PIECES(number, s, thread, threads)                       \
    for (ptrdiff_t number = thread; number < (s)->blocks * (s)->groups; \
         number = threads + atomic_fetch_add(&(s)->taken, 1))
