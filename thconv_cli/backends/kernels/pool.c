#define _POSIX_C_SOURCE 200809L
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Waking a sleeping thread takes about as long as a small layer, so a worker first looks out for the
 * next job: POLLS times on its core, then YIELDS times while offering the core to others. */
enum { POLLS = 2000, YIELDS = 1000 };

static struct {
    pthread_mutex_t turn; /* held by the caller whose job is running */
    pthread_mutex_t sleep;
    pthread_cond_t wake;
    int started; /* threads in being, the caller counted */
    thc_job *job;
    void *context;
    int threads;
    _Alignas(64) atomic_int arrived;
    _Alignas(64) atomic_uint barriers_passed;
    struct {
        _Alignas(64) atomic_uint given;
    } jobs[THC_MAX_THREADS];
} pool;

/* Whether *counter moved on from `old` before we tired of looking. */
static bool changes_soon(atomic_uint *counter, unsigned old)
{
    for (int look = 0; look < POLLS + YIELDS; look++) {
        if (atomic_load(counter) != old)
            return true;
        if (look >= POLLS)
            sched_yield();
    }
    return false;
}

void thc_barrier(int threads)
{
    if (threads == 1)
        return;
    unsigned passed = atomic_load(&pool.barriers_passed);
    if (atomic_fetch_add(&pool.arrived, 1) == threads - 1) {
        atomic_store(&pool.arrived, 0);
        atomic_fetch_add(&pool.barriers_passed, 1);
    }
    while (!changes_soon(&pool.barriers_passed, passed))
        continue;
}

static void *work(void *number)
{
    int thread = (int)(intptr_t)number;
    atomic_uint *given = &pool.jobs[thread].given;
    for (unsigned done = 0;; done++) {
        if (!changes_soon(given, done)) {
            pthread_mutex_lock(&pool.sleep);
            while (atomic_load(given) == done)
                pthread_cond_wait(&pool.wake, &pool.sleep);
            pthread_mutex_unlock(&pool.sleep);
        }
        int threads = pool.threads;
        pool.job(pool.context, thread, threads);
        thc_barrier(threads);
    }
    return NULL;
}

/* Workers take no signals: those are for Python's main thread. */
static void start_workers(int threads)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t worker; pool.started < threads; pool.started++) {
        atomic_store(&pool.jobs[pool.started].given, 0);
        if (pthread_create(&worker, NULL, work, (void *)(intptr_t)pool.started))
            break;
        pthread_detach(worker);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Also runs in a forked child, which has none of the workers and may have inherited a held lock. */
static void reset(void)
{
    pthread_mutex_init(&pool.turn, NULL);
    pthread_mutex_init(&pool.sleep, NULL);
    pthread_cond_init(&pool.wake, NULL);
    atomic_store(&pool.arrived, 0);
    pool.started = 1;
}

__attribute__((constructor)) static void set_up(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

void thc_parallel(int threads, thc_job *job, void *context)
{
    if (threads <= 1) {
        job(context, 0, 1);
        return;
    }
    pthread_mutex_lock(&pool.turn);
    if (pool.started < threads)
        start_workers(threads < THC_MAX_THREADS ? threads : THC_MAX_THREADS);
    if (pool.started < threads)
        threads = pool.started;
    pool.job = job;
    pool.context = context;
    pool.threads = threads;

    pthread_mutex_lock(&pool.sleep);
    for (int thread = 1; thread < threads; thread++)
        atomic_fetch_add(&pool.jobs[thread].given, 1);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.sleep);

    job(context, 0, threads);
    thc_barrier(threads);
    pthread_mutex_unlock(&pool.turn);
}
