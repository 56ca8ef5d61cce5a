/* A clock that reads the same in every run of a case.
 *
 * It moves by a tick at each reading, and to the end of each wait that times out (waits.c) and
 * each timer that expires (timers.c). A server that waits in some other way would find it
 * standing still, so it also catches up with real time whenever it lags too far. */
#include "determinism/determinism.h"

#include <sys/time.h>

#define TICK_NS 1000
#define MONOTONIC_ORIGIN_NS (100000ll * SECOND_NS)
/* Longer times stand for "never", and would overflow. */
#define LONGEST_S (1ll << 32)
#define ENDLESS INT64_MIN

static int64_t to_ns(const struct timespec *time)
{
    return time->tv_sec * SECOND_NS + time->tv_nsec;
}

struct timespec from_ns(int64_t ns)
{
    return (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
}

static int is_finite(const struct timespec *time)
{
    return time && (uint64_t)time->tv_sec < LONGEST_S && (uint64_t)time->tv_nsec < SECOND_NS;
}

int64_t finite_ns(const struct timespec *time)
{
    return is_finite(time) ? to_ns(time) : 0;
}

/* Zero for the clocks that are left real: those of processor time. */
static int64_t origin_ns(const struct determinism *state, clockid_t clock)
{
    switch (clock) {
    case CLOCK_REALTIME:
    case CLOCK_REALTIME_COARSE:
    case CLOCK_TAI:
        return state->wall_origin_ns;
    case CLOCK_MONOTONIC:
    case CLOCK_MONOTONIC_COARSE:
    case CLOCK_MONOTONIC_RAW:
    case CLOCK_BOOTTIME:
        return MONOTONIC_ORIGIN_NS;
    default:
        return 0;
    }
}

static void advance_to(struct determinism *state, int64_t elapsed_ns, int64_t real_start_ns)
{
    int64_t seen = __atomic_load_n(&state->elapsed_ns, __ATOMIC_RELAXED);
    while (seen < elapsed_ns && !__atomic_compare_exchange_n(&state->elapsed_ns, &seen, elapsed_ns,
                                                             1, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        continue;
    if (seen < elapsed_ns)
        begin_period(seen, elapsed_ns, real_start_ns);
}

int64_t catch_up(struct determinism *state)
{
    int64_t real_elapsed_ns = real_time_ns(CLOCK_MONOTONIC) - state->real_origin_ns;
    advance_to(state, take_due_timers(real_elapsed_ns), 0);
    int64_t lag_ns = real_elapsed_ns - state->elapsed_ns;
    if (lag_ns > state->max_lag_ns)
        advance_to(state, real_elapsed_ns, 0);
    if (lag_ns < 0) /* a sleep was cut short, and real time need not make up for it */
        state->real_origin_ns += lag_ns;
    return state->elapsed_ns;
}

static int64_t read_elapsed_ns(struct determinism *state)
{
    catch_up(state);
    return __atomic_add_fetch(&state->elapsed_ns, TICK_NS, __ATOMIC_RELAXED);
}

void overwrite_time(clockid_t clock, struct timespec *time)
{
    struct determinism *state = fixed_clock();
    if (state && origin_ns(state, clock))
        *time = from_ns(origin_ns(state, clock) + read_elapsed_ns(state));
}

struct wait wait_for(const struct timespec *duration)
{
    struct determinism *state = fixed_clock();
    if (!state || !is_finite(duration))
        return (struct wait){.end_ns = ENDLESS};
    return (struct wait){.end_ns = state->elapsed_ns + to_ns(duration),
                         .real_start_ns = real_time_ns(CLOCK_REALTIME)};
}

void wait_until(struct wait *wait, clockid_t clock, const struct timespec **deadline)
{
    struct determinism *state = fixed_clock();
    wait->end_ns = ENDLESS;
    if (!state || !finite_ns(*deadline))
        return;
    if (clock == EITHER_CLOCK)
        clock = to_ns(*deadline) > state->wall_origin_ns / 2 ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    if (!origin_ns(state, clock))
        return;
    wait->end_ns = to_ns(*deadline) - origin_ns(state, clock);
    wait->real_start_ns = real_time_ns(CLOCK_REALTIME);
    int64_t real_ns = real_time_ns(clock) + (wait->end_ns - state->elapsed_ns);
    wait->real_deadline = from_ns(real_ns > 0 ? real_ns : 1);
    *deadline = &wait->real_deadline;
}

void end_wait(const struct wait *wait, int timed_out)
{
    if (timed_out && wait->end_ns != ENDLESS)
        advance_to(fixed_clock(), wait->end_ns, wait->real_start_ns);
}

HOOK int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = NEXT(clock_gettime)(clock, time);
    if (result == 0)
        overwrite_time(clock, time);
    return result;
}

HOOK int timespec_get(struct timespec *time, int base)
{
    return base == TIME_UTC && clock_gettime(CLOCK_REALTIME, time) == 0 ? base : 0;
}

HOOK int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    int result = NEXT(gettimeofday)(time, zone);
    struct timeval *volatile wanted = time; /* it may be null, whatever the header says */
    if (result == 0 && wanted && fixed_clock()) {
        struct timespec now;
        overwrite_time(CLOCK_REALTIME, &now);
        TIMESPEC_TO_TIMEVAL(wanted, &now);
    }
    return result;
}

HOOK time_t time(time_t *copy)
{
    struct timespec now = {.tv_sec = NEXT(time)(copy)};
    overwrite_time(CLOCK_REALTIME, &now);
    if (copy)
        *copy = now.tv_sec;
    return now.tv_sec;
}
