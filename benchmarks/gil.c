/* For threads.py: at each SIGALRM, notes whether the interrupted thread holds the GIL. */
#include <signal.h>
#include <stddef.h>

int PyGILState_Check(void);

long num_samples, num_held;

static void sample(int number)
{
    (void)number;
    num_samples++;
    num_held += PyGILState_Check();
}

void install(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, NULL);
}
