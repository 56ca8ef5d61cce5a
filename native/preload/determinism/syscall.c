/* Fixes the clock and randomness for libraries that make their system calls through `syscall`, and
 * follows their execs and changes. */
#include "determinism/determinism.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "coverage/traps.h"
#include "hooks/changes.h"

HOOK int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags);

static long call(long number, const long *a)
{
    return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static long futex(long *arguments)
{
    int operation = (int)arguments[1];
    const struct timespec *timeout = (const struct timespec *)arguments[3];
    clockid_t clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    struct wait wait;
    if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT)
        wait = wait_for(timeout);
    else if ((operation & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
        wait_until(&wait, clock, &timeout);
    else
        return call(SYS_futex, arguments);
    arguments[3] = (long)timeout;
    long result = call(SYS_futex, arguments);
    end_wait(&wait, result < 0 && errno == ETIMEDOUT);
    return result;
}

static void fix_answer(long number, const long *arguments, long result)
{
    switch (number) {
    case SYS_getrandom:
        return overwrite_random((void *)arguments[0], (size_t)result);
    case SYS_clock_gettime:
        return overwrite_time((clockid_t)arguments[0], (struct timespec *)arguments[1]);
#ifdef SYS_stat
    case SYS_stat:
    case SYS_lstat:
#endif
    case SYS_fstat:
        return fix_stat((struct stat *)arguments[1]);
    case SYS_newfstatat:
        return fix_stat((struct stat *)arguments[2]);
    case SYS_statx:
        return fix_statx((struct statx *)arguments[4]);
    case SYS_utimensat:
        return note_chosen_times((struct timespec *)arguments[2]);
    }
}

HOOK long syscall(long number, ...)
{
    long a[6];
    READ_ARGUMENTS(number, a);
    if (number == SYS_futex)
        return futex(a);
    if (number == SYS_execve)
        return execve((char *)a[0], (char **)a[1], (char **)a[2]);
    if (number == SYS_execveat)
        return execveat((int)a[0], (char *)a[1], (char **)a[2], (char **)a[3], (int)a[4]);
    if (number == SYS_seccomp && (unsigned)a[0] == SECCOMP_SET_MODE_FILTER)
        a[2] = allowing_returns(a[2]);
    changes_seen.signal_actions |= number == SYS_rt_sigaction && a[1] ? SIGNAL_BIT(a[0]) : 0;
    changes_seen.limits |= number == SYS_setrlimit || (number == SYS_prlimit64 && a[2]);
    changes_seen.socket_options |= number == SYS_setsockopt;
    long result = call(number, a);
    if (result >= 0)
        fix_answer(number, a, result);
    return result;
}
