/* One pool of threads for all kernels. It starts them on first use, and anew in a forked child. */
#pragma once

enum { THC_MAX_THREADS = 256 };

typedef void thc_job(void *context, int thread, int threads);

/* Run job(context, i, n) for each i below n, all at once, and wait. The caller is thread 0.
 * n is `threads`, or less if the system has no more to give. Callers take turns unless n is 1. */
void thc_parallel(int threads, thc_job *job, void *context);

/* Inside a job: wait until all of its `threads` threads have come here. */
void thc_barrier(int threads);
