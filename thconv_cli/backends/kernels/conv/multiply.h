/* The one micro-kernel: a few rows times one panel of output filters, summed in registers. */
#pragma once

#include <stdbool.h>

#include "../vec.h"

/* ROWS x 2 sums, two vectors of the panel and one broadcast value fill the registers. */
enum { ROWS = VECTOR_REGISTERS == 32 ? 12 : 6, PANEL = 2 * LANES, LINE = 16 /* floats in a cache line */ };

/* Run CALL(n) with n, which is in 1..most, as a compile-time constant. */
#define CASE(n, most, CALL)     \
    case n:                     \
        if (n <= most)          \
            CALL(MIN(n, most)); \
        break;
// clang-format off
#define WITH_CONSTANT(n, most, CALL)                                                       \
    switch (n) {                                                                           \
        CASE(1, most, CALL) CASE(2, most, CALL)  CASE(3, most, CALL)  CASE(4, most, CALL)  \
        CASE(5, most, CALL) CASE(6, most, CALL)  CASE(7, most, CALL)  CASE(8, most, CALL)  \
        CASE(9, most, CALL) CASE(10, most, CALL) CASE(11, most, CALL) CASE(12, most, CALL) \
    }
// clang-format on

/* How many of the rows that are left to take next. The last two helpings are evened out, as one of
 * under four rows has too few independent sums to keep the multipliers busy. */
INLINE int next_rows(ptrdiff_t left)
{
    return left <= ROWS ? left : left < ROWS + 4 ? left / 2 : ROWS;
}

/* Memory that later work will read, fetched a little at each step so that it arrives at an even rate. */
struct lookahead {
    uintptr_t address;
    ptrdiff_t step; /* in bytes */
};

/* A step fetches as much as it reads of a panel. With half that, calls of up to ROWS rows, which read each
 * weight once, measured a sixth slower. */
enum { FETCHED_LINES = CEIL_DIV(PANEL, LINE) };

INLINE struct lookahead look_ahead(const float *from, ptrdiff_t floats, ptrdiff_t steps)
{
    ptrdiff_t step = CEIL_DIV(floats * (ptrdiff_t)sizeof(float), MAX(steps, 1));
    return (struct lookahead){(uintptr_t)from, MIN(step, FETCHED_LINES * LINE * (ptrdiff_t)sizeof(float))};
}

INLINE void fetch_ahead(struct lookahead *ahead)
{
    FOR_UNROLLED(i, FETCHED_LINES)
        __builtin_prefetch((const float *)ahead->address + i * LINE, 0, 2);
    ahead->address += ahead->step;
}

/* Evenly spaced rows, as a pointer to every third. x86 reaches the other two in an address. Left to itself,
 * GCC keeps all twelve, runs out of registers, and parks some where fetching them stalls a multiplier. */
struct row_walk {
    const float *thirds[ROWS / 3];
    ptrdiff_t stride;
};

INLINE struct row_walk start_walk(const float *first, ptrdiff_t stride, const int rows)
{
    struct row_walk walk = {.stride = stride * sizeof(float)};
    FOR_UNROLLED(i, CEIL_DIV(rows, 3))
        walk.thirds[i] = first + 3 * i * stride;
    return walk;
}

INLINE const float *row_at(const struct row_walk *walk, const int i)
{
    return (const float *)((const char *)walk->thirds[i / 3] + i % 3 * walk->stride);
}

INLINE void walk_on(struct row_walk *walk, ptrdiff_t step, const int rows)
{
    FOR_UNROLLED(i, CEIL_DIV(rows, 3)) {
        walk->thirds[i] += step;
        if (!__builtin_constant_p(walk->stride))
            __asm__("" : "+r"(walk->thirds[i]));
    }
}

/* sums[i][...] += a[i * a_stride + k * a_step] * b[k * b_step + ...], for each k below `depth`.
 * If `blend` is given, so many times the weights `second` floats later are added to those of b. */
INLINE void multiply(const int rows, const int vectors, vf32 sums[ROWS][2], const float *a,
                     ptrdiff_t a_stride, ptrdiff_t a_step, const float *b, ptrdiff_t b_step, ptrdiff_t depth,
                     const float *blend, ptrdiff_t second, struct lookahead *ahead)
{
    struct row_walk walk = start_walk(a, a_stride, rows);
    float ratio = blend ? *blend : 0;
#pragma GCC unroll 2
    for (ptrdiff_t k = 0; k < depth; k++) {
        vf32 weights[2];
        FOR_UNROLLED(v, vectors) {
            weights[v] = load(b + k * b_step + v * LANES);
            if (blend)
                weights[v] += ratio * load(b + second + k * b_step + v * LANES);
        }
        FOR_UNROLLED(i, rows)
            FOR_UNROLLED(v, vectors)
                sums[i][v] += *row_at(&walk, i) * weights[v];
        walk_on(&walk, a_step, rows);
        fetch_ahead(ahead);
    }
}

/* c = a b, or c += a b, for one panel. */
struct product {
    const float *a, *b;
    float *c;
    ptrdiff_t a_stride, a_step; /* from one row of a to the next, and from one k to the next */
    ptrdiff_t b_step, c_stride;
    ptrdiff_t rows, depth;
    bool add;
    ptrdiff_t second; /* unless it is 0, the weights are scale * (b[k] + ratio * b[second + k]) */
    float ratio, scale;
};

INLINE void multiply_rows(const int rows, const int vectors, const bool blends, const struct product *p,
                          ptrdiff_t first, struct lookahead *ahead)
{
    vf32 sums[ROWS][2];
    float *c = p->c + first * p->c_stride;
    FOR_UNROLLED(i, rows)
        FOR_UNROLLED(v, vectors)
            sums[i][v] = (vf32){0};
    multiply(rows, vectors, sums, p->a + first * p->a_stride, p->a_stride, p->a_step, p->b, p->b_step,
             p->depth, blends ? &p->ratio : NULL, p->second, ahead);
    FOR_UNROLLED(i, rows)
        FOR_UNROLLED(v, vectors) {
            float *to = c + i * p->c_stride + v * LANES;
            if (blends)
                sums[i][v] *= p->scale;
            store(to, p->add ? sums[i][v] + load(to) : sums[i][v]);
        }
}

/* `filters` says how much of the panel is of use. Callers' constant strides are compiled in. */
INLINE void multiply_panel(struct product p, const bool blends, ptrdiff_t filters, struct lookahead *ahead)
{
    for (ptrdiff_t first = 0, rows; first < p.rows; first += rows) {
        rows = next_rows(p.rows - first);
#define CALL(n)                                                      \
    (filters > LANES ? multiply_rows(n, 2, blends, &p, first, ahead) \
                     : multiply_rows(n, 1, blends, &p, first, ahead))
        WITH_CONSTANT(rows, ROWS, CALL)
#undef CALL
    }
}

/* A row length of at least `floats` that is an odd number of cache lines, so that the rows of a
 * scratch matrix spread over all sets of the cache. */
INLINE ptrdiff_t odd_pitch(ptrdiff_t floats)
{
    return (CEIL_DIV(floats, LINE) | 1) * LINE;
}
