/* Two callers share the thread pool, for ThreadSanitizer to watch: .ci/threads builds and runs this.
 * All data is plain memory, so only the pool's own ordering keeps a job from racing. */
#define _POSIX_C_SOURCE 200809L
#include "pool.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CALLERS = 2, ROUNDS = 200, MOST_THREADS = 4, PAUSE_EVERY = 50 };

static bool with_barrier = true;

struct round {
    int number, threads;
    int written[MOST_THREADS], from_neighbour[MOST_THREADS];
};

static void pass_to_neighbour(void *context, int thread, int threads)
{
    struct round *round = context;
    if (thread == 0)
        round->threads = threads;
    round->written[thread] = round->number + thread;
    if (with_barrier)
        thc_barrier(threads);
    round->from_neighbour[thread] = round->written[(thread + 1) % threads];
}

static void *call(void *first_number)
{
    for (int count = 0; count < ROUNDS; count++) {
        struct round round = {.number = *(int *)first_number + count};
        int threads = 1 + round.number % MOST_THREADS;
        thc_parallel(threads, pass_to_neighbour, &round);
        for (int thread = 0; with_barrier && thread < threads; thread++)
            if (round.threads != threads ||
                round.from_neighbour[thread] != round.number + (thread + 1) % threads) {
                fprintf(stderr, "round %d: thread %d of %d read a wrong value\n", round.number, thread,
                        threads);
                exit(1);
            }
        if (count % PAUSE_EVERY == 0) /* long enough for the workers to fall asleep */
            nanosleep(&(struct timespec){.tv_nsec = 50 * 1000 * 1000}, NULL);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    with_barrier = !(argc > 1 && !strcmp(argv[1], "--no-barrier"));
    pthread_t callers[CALLERS];
    int first_numbers[CALLERS];
    for (int caller = 0; caller < CALLERS; caller++) {
        first_numbers[caller] = 1001 * caller;
        if (pthread_create(&callers[caller], NULL, call, &first_numbers[caller]))
            return 1;
    }
    for (int caller = 0; caller < CALLERS; caller++)
        pthread_join(callers[caller], NULL);
    printf("%d callers ran %d jobs each\n", CALLERS, ROUNDS);
    return 0;
}
