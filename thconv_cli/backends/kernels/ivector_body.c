/* The kernels of ivector.h for one instruction set. Loops that are no sums are left to the compiler. */
#include "ivector.h"
#include "vec.h"

typedef double vf64 __attribute__((vector_size(4 * LANES)));

/* Tables are larger than the nearer caches, and a few rows at once arrive faster than one. */
static void add_weighted(double *restrict total, ptrdiff_t width, const float *table, ptrdiff_t rows,
                         const int32_t *used, const float *weights, ptrdiff_t count)
{
    enum { FEW = 4 };
    for (ptrdiff_t i = 0; i < count; i += FEW)
        for (ptrdiff_t j = 0; j < rows; j++) {
            const float *row[FEW];
            float weight[FEW];
            FOR_UNROLLED(n, FEW) {
                row[n] = table + (used[MIN(i + n, count - 1)] * rows + j) * width;
                weight[n] = i + n < count ? weights[(i + n) * rows + j] : 0;
            }
            for (ptrdiff_t k = 0; k < width; k++)
                total[k] += weight[0] * row[0][k] + weight[1] * row[1][k] + weight[2] * row[2][k] +
                            weight[3] * row[3][k];
        }
}

INLINE double dot(const double *a, const double *b, ptrdiff_t length)
{
    vf64 sums = {0}, x, y;
    ptrdiff_t k = 0;
    for (; k + LANES / 2 <= length; k += LANES / 2) {
        memcpy(&x, a + k, sizeof x);
        memcpy(&y, b + k, sizeof y);
        sums += x * y;
    }
    double sum = 0;
    for (; k < length; k++)
        sum += a[k] * b[k];
    FOR_UNROLLED(lane, LANES / 2)
        sum += sums[lane];
    return sum;
}

INLINE void add_scaled(double *restrict to, double scale, const double *from, ptrdiff_t length)
{
    for (ptrdiff_t k = 0; k < length; k++)
        to[k] += scale * from[k];
}

/* Each row of the triangle is also a column. */
static void multiply(const double *row, double diagonal, const double *x, double *result, ptrdiff_t dim)
{
    for (ptrdiff_t i = 0; i < dim; row += ++i) {
        result[i] = dot(row, x, i + 1) + diagonal * x[i];
        add_scaled(result, x[i], row, i);
    }
}

static void solve(const double *lower, double diagonal, double *vectors, ptrdiff_t dim, int steps)
{
    double *solution = vectors, *residual = vectors + dim, *direction = residual + dim,
           *change = direction + dim;
    multiply(lower, diagonal, solution, change, dim);
    add_scaled(residual, -1, change, dim);
    memcpy(direction, residual, dim * sizeof(double));
    for (double size = dot(residual, residual, dim); steps > 0 && size >= 1e-200; steps--) {
        multiply(lower, diagonal, direction, change, dim);
        double step = size / dot(direction, change, dim), previous = size;
        add_scaled(solution, step, direction, dim);
        add_scaled(residual, -step, change, dim);
        size = dot(residual, residual, dim);
        for (ptrdiff_t k = 0; k < dim; k++)
            direction[k] = residual[k] + size / previous * direction[k];
    }
}

const struct ivector_kernels WITH_ISA(thc_ivector) = {add_weighted, solve};
