/* A clock that reads the same in every run of a case.
 *
 * It moves by a tick at each reading, and to the end of each wait that times out (waits.c) and
 * each timer that expires. A server that waits in some other way would find it standing still, so
 * it also catches up with real time whenever it lags too far. */
#include "determinism/determinism.h"

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define TICK_NS 1000
#define MONOTONIC_ORIGIN_NS (100000ll * SECOND_NS)
/* Longer times stand for "never", and would overflow. */
#define LONGEST_S (1ll << 32)
#define ENDLESS INT64_MIN

struct determinism *fixed_clock(void)
{
    struct shared *shared = shared_memory();
    return shared && shared->determinism.fix_clock ? &shared->determinism : NULL;
}

int64_t real_time_ns(clockid_t clock)
{
    struct timespec now = {0};
    NEXT(clock_gettime)(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t to_ns(const struct timespec *time)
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

/* The grain of file times, as on a kernel that ticks a hundred times a second. */
#define GRAIN_NS (SECOND_NS / 100)

uint32_t count_periods(const struct file_times *times, int64_t elapsed_ns)
{
    uint32_t count = times->period_count < MAX_PERIODS ? times->period_count : MAX_PERIODS;
    while (count && times->periods[count - 1].elapsed_ns > elapsed_ns)
        count--;
    return count;
}

/* The fixed clock has jumped, for a wait that began at `real_start_ns` (zero if that is unknown).
 * file_times.c explains periods. */
static void begin_period(int64_t before_ns, int64_t after_ns, int64_t real_start_ns)
{
    if (before_ns / GRAIN_NS == after_ns / GRAIN_NS)
        return;
    struct file_times *times = &shared_memory()->file_times;
    uint32_t index = count_periods(times, before_ns);
    index -= index == MAX_PERIODS;
    /* Unless the worker could move them on, stamps move only at the kernel's ticks, so a sleep that
     * was cut short must last until the next. That is given up for a server that never looks. */
    int64_t stamp_ns = real_time_ns(CLOCK_REALTIME_COARSE);
    if (stamp_ns < shared_memory()->least_stamp_ns)
        stamp_ns = shared_memory()->least_stamp_ns;
    if (real_start_ns >= stamp_ns && (index < times->periods_seen || times->trial_waits)) {
        times->trial_waits -= times->trial_waits > 0;
        while (stamp_ns <= real_start_ns && real_start_ns - stamp_ns < 4 * GRAIN_NS)
            stamp_ns = real_time_ns(CLOCK_REALTIME_COARSE);
    }
    /* After a wait that was not seen, the files of its second half count as new. */
    if (!real_start_ns)
        stamp_ns -= (after_ns - before_ns) / 2;
    times->periods[index] = (struct period){.first_stamp_ns = stamp_ns, .elapsed_ns = after_ns};
    times->period_count = index + 1;
}

#define MAX_TIMERS 16

/* Timers beyond these share a place, and the clock follows the one set last. */
static struct {
    int64_t due_ns, interval_ns;
} timers[MAX_TIMERS];

/* When the last of the timers that have newly expired was due, or zero. */
static int64_t take_due_timers(int64_t real_elapsed_ns)
{
    int64_t latest_ns = 0;
    for (int i = 0; i < MAX_TIMERS; i++) {
        int64_t due_ns = timers[i].due_ns, interval_ns = timers[i].interval_ns;
        if (due_ns <= 0 || due_ns > real_elapsed_ns)
            continue;
        if (interval_ns)
            due_ns += (real_elapsed_ns - due_ns) / interval_ns * interval_ns;
        timers[i].due_ns = interval_ns ? due_ns + interval_ns : 0;
        latest_ns = due_ns > latest_ns ? due_ns : latest_ns;
    }
    return latest_ns;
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

/* Keeps the kernel's timers true to the fixed clock. Their expiry is not seen here, so the clock
 * is told when each is due, and moves there once real time has. */

/* Returns the setting to give the kernel. */
static struct itimerspec follow(uintptr_t timer, struct itimerspec setting, int is_absolute)
{
    if (!fixed_clock())
        return setting;
    /* A reading, so that an expiry of this timer is not lost with its old setting. */
    overwrite_time(CLOCK_MONOTONIC, &(struct timespec){0});
    const struct timespec *due = &setting.it_value;
    struct wait wait = wait_for(due);
    if (is_absolute)
        wait_until(&wait, EITHER_CLOCK, &due);
    timers[timer % MAX_TIMERS].due_ns = due->tv_sec || due->tv_nsec ? wait.end_ns : 0;
    timers[timer % MAX_TIMERS].interval_ns = finite_ns(&setting.it_interval);
    return (struct itimerspec){.it_interval = setting.it_interval, .it_value = *due};
}

HOOK int timerfd_settime(int fd, int flags, const struct itimerspec *new, struct itimerspec *old)
{
    struct itimerspec moved = follow((uintptr_t)fd, *new, flags & TFD_TIMER_ABSTIME);
    return NEXT(timerfd_settime)(fd, flags, &moved, old);
}

HOOK int timer_settime(timer_t timer, int flags, const struct itimerspec *new,
                       struct itimerspec *old)
{
    struct itimerspec moved = follow(~(uintptr_t)timer, *new, flags & TIMER_ABSTIME);
    return NEXT(timer_settime)(timer, flags, &moved, old);
}

HOOK int setitimer(__itimer_which_t which, const struct itimerval *new, struct itimerval *old)
{
    if (which == ITIMER_REAL && new) {
        struct itimerspec setting;
        TIMEVAL_TO_TIMESPEC(&new->it_value, &setting.it_value);
        TIMEVAL_TO_TIMESPEC(&new->it_interval, &setting.it_interval);
        follow(0, setting, 0);
    }
    return NEXT(setitimer)(which, new, old);
}

HOOK unsigned alarm(unsigned seconds)
{
    follow(0, (struct itimerspec){.it_value.tv_sec = seconds}, 0);
    return NEXT(alarm)(seconds);
}

/* Stamps received packets by the fixed clock. A time server compares the two. */

static void restamp(struct msghdr *message)
{
    for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each; each = CMSG_NXTHDR(message, each)) {
        if (each->cmsg_level != SOL_SOCKET || each->cmsg_len < CMSG_LEN(sizeof(struct timespec)))
            continue;
        struct timespec *exact = (struct timespec *)CMSG_DATA(each), now;
        /* The first of SCM_TIMESTAMPING's times is the kernel's, and zero if it took none. */
        if (each->cmsg_type == SCM_TIMESTAMPNS ||
            (each->cmsg_type == SCM_TIMESTAMPING && exact->tv_sec)) {
            overwrite_time(CLOCK_REALTIME, exact);
        } else if (each->cmsg_type == SCM_TIMESTAMP) {
            overwrite_time(CLOCK_REALTIME, &now);
            TIMESPEC_TO_TIMEVAL((struct timeval *)CMSG_DATA(each), &now);
        }
    }
}

HOOK ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t size = NEXT(recvmsg)(fd, message, flags);
    if (size >= 0 && fixed_clock())
        restamp(message);
    return size;
}

HOOK int recvmmsg(int fd, struct mmsghdr *messages, unsigned room, int flags, struct timespec *span)
{
    int count = NEXT(recvmmsg)(fd, messages, room, flags, span);
    for (int i = 0; i < count && fixed_clock(); i++)
        restamp(&messages[i].msg_hdr);
    return count;
}
