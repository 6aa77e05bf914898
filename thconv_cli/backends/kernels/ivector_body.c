/* The kernels of ivector.h for one instruction set. Loops that are no sums are left to the compiler. */
#include "ivector.h"
#include "vec.h"

typedef double vf64 __attribute__((vector_size(4 * LANES)));

enum { DOUBLES = LANES / 2, TILE_ROWS = VECTOR_REGISTERS == 32 ? 6 : 3, TILE_VECTORS = 4 };

/* A short tile repeats its last row. So every row takes the same steps, and its bits depend on no other. */
INLINE void multiply_tile(const struct product *p, ptrdiff_t first, ptrdiff_t column, int vectors)
{
    const float *from[TILE_ROWS], *weights = p->matrix + column;
    vf32 sums[TILE_ROWS][TILE_VECTORS];
    FOR_UNROLLED(i, TILE_ROWS) {
        from[i] = p->values + p->starts[MIN(first + i, p->rows - 1)];
        FOR_UNROLLED(v, vectors)
            sums[i][v] = load(weights + p->depth * p->stride + v * LANES);
    }
    for (ptrdiff_t k = 0; k < p->depth; k++, weights += p->stride)
        FOR_UNROLLED(v, vectors)
            FOR_UNROLLED(i, TILE_ROWS)
                sums[i][v] += from[i][k] * load(weights + v * LANES);
    FOR_UNROLLED(i, TILE_ROWS)
        FOR_UNROLLED(v, vectors)
            store_some(p->result + MIN(first + i, p->rows - 1) * p->width + column + v * LANES, sums[i][v],
                       p->width - column - v * LANES);
}

static void multiply(const struct product *product)
{
    const struct product p = *product;
    for (ptrdiff_t column = 0; column < p.width; column += TILE_VECTORS * LANES)
        for (ptrdiff_t first = 0; first < p.rows; first += TILE_ROWS)
            FOR_UNROLLED(v, TILE_VECTORS)
                if (v + 1 == MIN(TILE_VECTORS, CEIL_DIV(p.width - column, LANES)))
                    multiply_tile(&p, first, column, v + 1);
}

/* Of equal values the first wins. */
static void keep_largest(const float *row, ptrdiff_t width, float *values, int32_t *columns, ptrdiff_t count)
{
    for (ptrdiff_t column = 0; column < width; column++) {
        if (column >= count && !(row[column] > values[count - 1]))
            continue;
        ptrdiff_t place = MIN(column, count - 1);
        for (; place && row[column] > values[place - 1]; place--)
            values[place] = values[place - 1], columns[place] = columns[place - 1];
        values[place] = row[column], columns[place] = column;
    }
}

static void rank(const struct product *product, const struct ranking *r)
{
    struct product block = *product;
    for (ptrdiff_t row = 0; row < product->rows; row++) {
        if (row % THC_RANKED_ROWS == 0) {
            block.starts = product->starts + row, block.rows = MIN(THC_RANKED_ROWS, product->rows - row);
            multiply(&block);
        }
        keep_largest(block.result + row % THC_RANKED_ROWS * block.width, block.width,
                     r->values + row * r->count, r->columns + row * r->count, r->count);
    }
}

/* Sum the frames from `begin` to `end` by Gaussian. Gives the number of Gaussians that they use. */
static ptrdiff_t gather(const struct adaptation *a, ptrdiff_t begin, ptrdiff_t end)
{
    ptrdiff_t count = 0, width = a->projected_dim;
    for (ptrdiff_t i = begin * a->num_selected; i < end * a->num_selected; i++) {
        float posterior = a->posteriors[i];
        if (!posterior)
            continue;
        int32_t *slot = a->slots + a->gaussians[i];
        if (!*slot) {
            memset(a->sums + count * width, 0, width * sizeof(float));
            a->counts[count] = 0;
            a->used[count] = a->gaussians[i];
            *slot = ++count;
        }
        float *sum = a->sums + (*slot - 1) * width;
        const float *frame = a->projected + i / a->num_selected * width;
        a->counts[*slot - 1] += posterior;
        for (ptrdiff_t k = 0; k < width; k++)
            sum[k] += posterior * frame[k];
    }
    for (ptrdiff_t i = 0; i < count; i++)
        a->slots[a->used[i]] = 0;
    return count;
}

/* total += weights[i][j] * table[used[i]][j], for each i below `count` and j below `rows`.
 * Tables are larger than the nearer caches, and a few rows at once arrive faster than one. */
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

INLINE vf64 load_doubles(const double *from)
{
    vf64 v;
    memcpy(&v, from, sizeof v);
    return v;
}

/* From here on, vectors and rows end in zeros, and their `length` is a multiple of THC_PANEL. */
INLINE double dot(const double *a, const double *b, ptrdiff_t length)
{
    vf64 sums = {0};
    for (ptrdiff_t k = 0; k < length; k += DOUBLES)
        sums += load_doubles(a + k) * load_doubles(b + k);
    double sum = 0;
    FOR_UNROLLED(lane, DOUBLES)
        sum += sums[lane];
    return sum;
}

INLINE void add_scaled(double *restrict to, double scale, const double *from, ptrdiff_t length)
{
    for (ptrdiff_t k = 0; k < length; k++)
        to[k] += scale * from[k];
}

/* The matrix is symmetric, so this is a sum of its rows. Odd and even ones are summed side by side. */
static void transform(const double *matrix, const double *x, double *result, ptrdiff_t dim, ptrdiff_t length)
{
    enum { VECTORS = THC_PANEL / DOUBLES };
    for (ptrdiff_t column = 0; column < length; column += THC_PANEL) {
        vf64 sums[2][VECTORS] = {0};
        for (ptrdiff_t i = 0; i < dim; i += 2)
            FOR_UNROLLED(n, 2)
                FOR_UNROLLED(v, VECTORS)
                    sums[n][v] +=
                        x[i + n] * load_doubles(matrix + MIN(i + n, dim - 1) * length + column + v * DOUBLES);
        FOR_UNROLLED(v, VECTORS)
            sums[0][v] += sums[1][v];
        memcpy(result + column, sums[0], sizeof sums[0]);
    }
}

/* Kaldi's steps of conjugate gradients, from the last i-vector to the next. */
static void solve(const struct adaptation *a, const double *linear, double count, double *ivector)
{
    ptrdiff_t dim = a->dim, length = ROUND_UP(dim, THC_PANEL);
    double *solution = a->vectors, *residual = solution + length, *direction = residual + length,
           *change = direction + length, *matrix = change + length;
    double prior_scale = a->max_count ? MAX(1, count / a->max_count) : 1;
    const double *lower = a->stats;
    for (ptrdiff_t i = 0; i < dim; i++) {
        for (ptrdiff_t j = 0; j <= i; j++)
            matrix[i * length + j] = matrix[j * length + i] = *lower++;
        matrix[i * length + i] += prior_scale;
    }
    memcpy(solution, ivector, dim * sizeof(double));
    memcpy(residual, linear, dim * sizeof(double));
    solution[0] += a->prior_offset;
    residual[0] += prior_scale * a->prior_offset;

    transform(matrix, solution, change, dim, length);
    add_scaled(residual, -1, change, length);
    memcpy(direction, residual, length * sizeof(double));
    double size = dot(residual, residual, length);
    for (int steps = a->steps; steps > 0 && size >= 1e-200; steps--) {
        transform(matrix, direction, change, dim, length);
        double step = size / dot(direction, change, length), previous = size;
        add_scaled(solution, step, direction, length);
        add_scaled(residual, -step, change, length);
        size = dot(residual, residual, length);
        for (ptrdiff_t k = 0; k < length; k++)
            direction[k] = residual[k] + size / previous * direction[k];
    }
    solution[0] -= a->prior_offset;
    memcpy(ivector, solution, dim * sizeof(double));
}

static void adapt(const struct adaptation *a)
{
    ptrdiff_t dim = a->dim, triangle = dim * (dim + 1) / 2;
    double *linear = a->stats + triangle, *count = linear + dim, *ivector = count + 1;
    for (ptrdiff_t row = 0; row < a->num_rows; row++) {
        ptrdiff_t num_used = gather(a, row ? a->ends[row - 1] : 0, a->ends[row]);
        for (ptrdiff_t i = 0; i < num_used; i++)
            *count += a->counts[i];
        add_weighted(a->stats, triangle, a->quadratic, 1, a->used, a->counts, num_used);
        add_weighted(linear, dim, a->linear, a->projected_dim, a->used, a->sums, num_used);
        if (*count > 0)
            solve(a, linear, *count, ivector);
        for (ptrdiff_t k = 0; k < dim; k++)
            a->rows[row * dim + k] = ivector[k];
    }
}

const struct ivector_kernels WITH_ISA(thc_ivector) = {multiply, rank, adapt};
