/* Starts each fork from the random stream and the time that its parent had when it was parked. */
#include "determinism/determinism.h"

#include "fork_server/restore.h"

static struct determinism when_parked;

struct determinism *fixed_randomness(void)
{
    struct shared *shared = shared_memory();
    return shared && shared->determinism.fix_randomness ? &shared->determinism : NULL;
}

struct determinism *fixed_clock(void)
{
    struct shared *shared = shared_memory();
    return shared && shared->determinism.fix_clock ? &shared->determinism : NULL;
}

void record_determinism(void)
{
    struct shared *shared = shared_memory();
    if (shared)
        when_parked = shared->determinism;
}

void restore_determinism(void)
{
    struct shared *shared = shared_memory();
    if (shared) {
        shared->determinism = when_parked;
        shared->determinism.real_origin_ns = real_time_ns(CLOCK_MONOTONIC) - when_parked.elapsed_ns;
    }
}

int64_t real_time_ns(clockid_t clock)
{
    struct timespec now = {0};
    NEXT(clock_gettime)(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}
