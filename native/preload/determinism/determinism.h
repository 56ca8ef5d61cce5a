/* The fixed clock and the fixed random stream, which make a case run the same way each time. */
#pragma once

#include "hooks/hooks.h"

#include <stddef.h>
#include <sys/stat.h>
#include <time.h>

#define SECOND_NS 1000000000

/* The shared state, or NULL if that part is left real. */
struct determinism *fixed_randomness(void);
struct determinism *fixed_clock(void);

/* Writes the next bytes of the fixed stream. Does nothing if randomness is left real. */
void overwrite_random(void *buffer, size_t size);

/* Replaces a real reading, if the clock is fixed and is one that tells the time. */
void overwrite_time(clockid_t clock, struct timespec *time);

/* The time that has elapsed on the fixed clock. Unlike a reading, this does not make it tick. */
int64_t catch_up(struct determinism *state);

/* The periods that have begun by `elapsed_ns`. Any later ones are left from an earlier case. */
uint32_t count_periods(const struct file_times *times, int64_t elapsed_ns);

/* These do nothing if the clock is left real. */
void fix_stat(struct stat *status);
void fix_statx(struct statx *status);
void note_chosen_times(const struct timespec times[2]);

int64_t real_time_ns(clockid_t clock);
int64_t to_ns(const struct timespec *time);
struct timespec from_ns(int64_t ns);

/* Zero for a time that is null, invalid or as good as endless. */
int64_t finite_ns(const struct timespec *time);

/* A wait with a timeout: on the fixed clock, it ends at `end_ns`. */
struct wait {
    int64_t end_ns, real_start_ns;
    struct timespec real_deadline;
};

struct wait wait_for(const struct timespec *duration);

/* For a call that does not name its clock: the wall clock's readings are far the larger. */
#define EITHER_CLOCK (-1)

/* Points `*deadline` at the same moment on the real clock, which is kept in `wait`. */
void wait_until(struct wait *wait, clockid_t clock, const struct timespec **deadline);

/* If it timed out, or was cut short as if it had, the fixed clock moves on to its end. */
void end_wait(const struct wait *wait, int timed_out);
