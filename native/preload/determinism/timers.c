/* Keeps the kernel's timers true to the fixed clock. Their expiry is not seen here, so the clock
 * is told when each is due, and moves there once real time has. */
#include "determinism/determinism.h"

#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define MAX_TIMERS 16

/* Timers beyond these share a place, and the clock follows the one set last. */
static struct {
    int64_t due_ns, interval_ns;
} timers[MAX_TIMERS];

int64_t take_due_timers(int64_t real_elapsed_ns)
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
