/* Shows the times of files on the fixed clock, so that each file has the age that it really would.
 *
 * The fixed clock starts at the real time, so an older file keeps its times. The kernel stamps a
 * newer one by the real clock. Whenever the fixed clock jumps, the real time is noted as the start
 * of a period, and a stamp is shown as the fixed time at which its period began.
 * _target/server/environment.py begins a period too, once the server is ready. */
#include "determinism/determinism.h"

#include <sys/time.h>
#include <utime.h>

static int64_t *place_among_chosen(int64_t ns)
{
    uint64_t hash = (uint64_t)ns * 0x9e3779b97f4a7c15 >> 40;
    return &shared_memory()->file_times.chosen_ns[hash % MAX_CHOSEN_TIMES];
}

static void fix_stamp(struct timespec *stamp)
{
    struct determinism *state = fixed_clock();
    struct file_times *times = &shared_memory()->file_times;
    int64_t ns = finite_ns(stamp);
    if (ns < times->first_stamp_ns || ns > real_time_ns(CLOCK_REALTIME) ||
        ns == *place_among_chosen(ns))
        return;
    uint32_t count = count_periods(times, catch_up(state));
    if (count > times->periods_seen)
        times->periods_seen = count;
    while (count && times->periods[count - 1].first_stamp_ns > ns)
        count--;
    *stamp = from_ns(state->wall_origin_ns + (count ? times->periods[count - 1].elapsed_ns : 0));
}

void fix_stat(struct stat *status)
{
    if (!fixed_clock())
        return;
    fix_stamp(&status->st_atim);
    fix_stamp(&status->st_mtim);
    fix_stamp(&status->st_ctim);
}

void fix_statx(struct statx *status)
{
    struct statx_timestamp *stamps[] = {&status->stx_atime, &status->stx_btime, &status->stx_ctime,
                                        &status->stx_mtime};
    for (size_t i = 0; fixed_clock() && i < sizeof stamps / sizeof *stamps; i++) {
        struct timespec stamp = {stamps[i]->tv_sec, stamps[i]->tv_nsec};
        fix_stamp(&stamp);
        stamps[i]->tv_sec = stamp.tv_sec;
        stamps[i]->tv_nsec = (uint32_t)stamp.tv_nsec;
    }
}

#define ADJUST(status) fix_stat((struct stat *)status)
#include "hooks/stat_calls.h"

HOOK int statx(int fd, const char *path, int flags, unsigned mask, struct statx *status)
{
    int result = NEXT(statx)(fd, path, flags, mask, status);
    if (result == 0)
        fix_statx(status);
    return result;
}

/* A time that the server has chosen is on the fixed clock already, and reads back as it is. */
void note_chosen_times(const struct timespec times[2])
{
    for (int i = 0; times && fixed_clock() && i < 2; i++)
        if (finite_ns(&times[i]) >= shared_memory()->file_times.first_stamp_ns)
            *place_among_chosen(finite_ns(&times[i])) = finite_ns(&times[i]);
}

static void note_timevals(const struct timeval *times)
{
    note_chosen_times((struct timespec[]){{times[0].tv_sec, times[0].tv_usec * 1000},
                                          {times[1].tv_sec, times[1].tv_usec * 1000}});
}

static void note_utimbuf(const struct utimbuf *times)
{
    note_chosen_times((struct timespec[]){{times->actime, 0}, {times->modtime, 0}});
}

#define SETS_TIMES(name, note, parameters, ...)                                                    \
    HOOK int name parameters                                                                       \
    {                                                                                              \
        int result = NEXT(name)(__VA_ARGS__);                                                      \
        if (result == 0 && times)                                                                  \
            note(times);                                                                           \
        return result;                                                                             \
    }

SETS_TIMES(utime, note_utimbuf, (const char *path, const struct utimbuf *times), path, times)
SETS_TIMES(utimes, note_timevals, (const char *path, const struct timeval times[2]), path, times)
SETS_TIMES(lutimes, note_timevals, (const char *path, const struct timeval times[2]), path, times)
SETS_TIMES(futimes, note_timevals, (int fd, const struct timeval times[2]), fd, times)
SETS_TIMES(futimesat, note_timevals, (int fd, const char *path, const struct timeval times[2]), fd,
           path, times)
SETS_TIMES(futimens, note_chosen_times, (int fd, const struct timespec times[2]), fd, times)
SETS_TIMES(utimensat, note_chosen_times,
           (int fd, const char *path, const struct timespec times[2], int flags), fd, path, times,
           flags)
