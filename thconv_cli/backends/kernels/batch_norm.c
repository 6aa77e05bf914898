/* Batch normalization in training, of x or of relu(x), and its Python binding. pytorch/batch_norm.py has the
 * twin. It waits for memory more than for arithmetic, so one build serves every instruction set.
 *
 *     forward     y = (x - mean) * scale, where scale = rms / sqrt(variance + epsilon)
 *     backward    dx = scale * (dy - mean(dy) - y * mean(dy * y) / rms^2), or 0 where the ReLU gave 0
 *
 * The backward pass needs only y, which the next layer keeps anyway: the ReLU gave 0 where y is least.
 * Sums are taken for each block of rows and then added in order, so threads do not change the result.
 */
#include <math.h>

#include "binding.h"
#include "pool.h"
#include "vec.h"

enum { MEAN, VARIANCE, SCALE, STATISTICS }; /* the rows of `statistics` */
enum stage { SUM_X, WRITE_Y, SUM_DY, WRITE_DX };

struct norm {
    struct matrix x, y, dy, dx; /* forward has no dy and dx, and backward no x */
    struct matrix statistics;   /* written forward, read backward */
    struct matrix sums;         /* given as zeros. Each block has a row for values and one for products */
    double rms, epsilon;
    int rectify;
};

INLINE float *row(struct matrix matrix, ptrdiff_t i)
{
    return matrix.data + i * matrix.stride;
}

/* Columns k onward of row i, of which `count` are left. */
INLINE vf32 at(struct matrix matrix, ptrdiff_t i, ptrdiff_t k, const ptrdiff_t count)
{
    return load_some(row(matrix, i) + k, count);
}

INLINE vf32 input(const struct norm *n, ptrdiff_t i, ptrdiff_t k, const ptrdiff_t count)
{
    return n->rectify ? relu(at(n->x, i, k, count)) : at(n->x, i, k, count);
}

/* One vector of row i. The sums count x from its first row, or a large mean would swamp the variance. */
INLINE void visit(const struct norm *n, const enum stage stage, ptrdiff_t block, ptrdiff_t i, ptrdiff_t k,
                  const ptrdiff_t count)
{
    vf32 mean = at(n->statistics, MEAN, k, count), scale = at(n->statistics, SCALE, k, count);
    vf32 values = at(n->sums, 2 * block, k, count), products = at(n->sums, 2 * block + 1, k, count);
    if (stage == SUM_X || stage == SUM_DY) {
        vf32 a = stage == SUM_X ? input(n, i, k, count) - input(n, 0, k, count) : at(n->dy, i, k, count);
        vf32 b = stage == SUM_X ? a : at(n->y, i, k, count);
        store_some(row(n->sums, 2 * block) + k, values + a, count);
        store_some(row(n->sums, 2 * block + 1) + k, products + a * b, count);
    } else if (stage == WRITE_Y) {
        store_some(row(n->y, i) + k, (input(n, i, k, count) - mean) * scale, count);
    } else {
        vf32 y = at(n->y, i, k, count), dx = scale * (at(n->dy, i, k, count) - values - y * products);
        store_some(row(n->dx, i) + k, n->rectify ? choose(y == -mean * scale, splat(0), dx) : dx, count);
    }
}

/* It takes a copy of `n`, which the compiler then knows that no store can change. */
INLINE void visit_rows(const struct norm n, const enum stage stage, ptrdiff_t block, ptrdiff_t begin,
                       ptrdiff_t end)
{
    for (ptrdiff_t i = begin; i < end; i++) {
        ptrdiff_t k = 0;
        for (; k + LANES <= n.y.cols; k += LANES)
            visit(&n, stage, block, i, k, LANES);
        if (k < n.y.cols)
            visit(&n, stage, block, i, k, n.y.cols - k);
    }
}

/* From the blocks' sums of column k to its statistics or, backward, to two means in the first block's place.
 */
static void finish_column(const struct norm *n, ptrdiff_t k)
{
    double value = 0, product = 0;
    for (ptrdiff_t i = 0; i < n->sums.rows; i += 2) {
        value += row(n->sums, i)[k];
        product += row(n->sums, i + 1)[k];
    }
    value /= n->y.rows;
    product /= n->y.rows;
    if (n->dy.data) {
        row(n->sums, 0)[k] = value;
        row(n->sums, 1)[k] = product / (n->rms * n->rms);
        return;
    }
    double variance = product < value * value ? 0 : product - value * value;
    row(n->statistics, MEAN)[k] = value + input(n, 0, k, 1)[0];
    row(n->statistics, VARIANCE)[k] = variance;
    row(n->statistics, SCALE)[k] = n->rms / sqrt(variance + n->epsilon);
}

INLINE void run(const struct norm *n, const enum stage first, const enum stage second, int thread,
                int threads)
{
    ptrdiff_t blocks = n->sums.rows / 2, rows = n->y.rows, cols = n->y.cols;
    for (ptrdiff_t block = blocks * thread / threads; block < blocks * (thread + 1) / threads; block++)
        visit_rows(*n, first, block, rows * block / blocks, rows * (block + 1) / blocks);
    thc_barrier(threads);
    for (ptrdiff_t k = cols * thread / threads; k < cols * (thread + 1) / threads; k++)
        finish_column(n, k);
    thc_barrier(threads);
    visit_rows(*n, second, 0, rows * thread / threads, rows * (thread + 1) / threads);
}

static void job(void *context, int thread, int threads)
{
    const struct norm *n = context;
    if (n->dy.data)
        run(n, SUM_DY, WRITE_DX, thread, threads);
    else
        run(n, SUM_X, WRITE_Y, thread, threads);
}

static bool same_shape(struct matrix a, struct matrix b)
{
    return require(a.rows == b.rows && a.cols == b.cols, "the matrices differ in shape");
}

static PyObject *batch_norm(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    struct norm n = {.rectify = 0};
    int threads;
    PyObject *source, *result, *y, *statistics, *sums;
    if (!PyArg_ParseTuple(arguments, "iddpOOOOO", &threads, &n.rms, &n.epsilon, &n.rectify, &source, &result,
                          &y, &statistics, &sums))
        return NULL;

    struct loans loans = {.count = 0};
    bool sound = y == Py_None ? borrow_matrix(&loans, source, "x", READ, &n.x) &&
                                    borrow_matrix(&loans, result, "y", WRITE, &n.y) && same_shape(n.x, n.y)
                              : borrow_matrix(&loans, source, "dy", READ, &n.dy) &&
                                    borrow_matrix(&loans, result, "dx", WRITE, &n.dx) &&
                                    borrow_matrix(&loans, y, "y", READ, &n.y) && same_shape(n.dy, n.y) &&
                                    same_shape(n.dx, n.y);
    sound =
        sound && borrow_matrix(&loans, statistics, "the statistics", WRITE, &n.statistics) &&
        borrow_matrix(&loans, sums, "the sums", WRITE, &n.sums) &&
        require(n.y.rows && n.y.cols, "the matrices are empty") &&
        require(n.statistics.rows == STATISTICS && n.statistics.cols == n.y.cols,
                "the statistics do not suit the matrices") &&
        require(n.sums.rows && n.sums.rows % 2 == 0 && n.sums.rows <= 2 * n.y.rows && n.sums.cols == n.y.cols,
                "the sums do not suit the matrices") &&
        require(threads >= 1, "there must be a thread");
    if (sound) {
        Py_BEGIN_ALLOW_THREADS thc_parallel(threads < THC_MAX_THREADS ? threads : THC_MAX_THREADS, job, &n);
        Py_END_ALLOW_THREADS
    }
    give_back(&loans);
    return sound ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef thc_batch_norm_functions[] = {{"batch_norm", batch_norm, METH_VARARGS, NULL}, {0}};
