/* Keeps timeouts true to the fixed clock: a deadline is moved to the real clock, and a wait that
 * times out moves the fixed one. */
#include "determinism/determinism.h"

#include <errno.h>
#include <mqueue.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <threads.h>
#include <unistd.h>

#include "coverage/traps.h"

#define MILLISECONDS(ms) (ms < 0 ? NULL : &(struct timespec){ms / 1000, ms % 1000 * 1000000l})
#define FAILED_WITH(error) (result < 0 && errno == error)

#define WAIT_FOR(name, parameters, arguments, duration, timed_out)                                 \
    HOOK int name parameters                                                                       \
    {                                                                                              \
        struct wait wait = wait_for(duration);                                                     \
        int result = NEXT(name) arguments;                                                         \
        end_wait(&wait, timed_out);                                                                \
        return result;                                                                             \
    }

#define WAIT_UNTIL(type, name, parameters, arguments, clock, timed_out)                            \
    HOOK type name parameters                                                                      \
    {                                                                                              \
        struct wait wait;                                                                          \
        wait_until(&wait, clock, &until);                                                          \
        type result = NEXT(name) arguments;                                                        \
        end_wait(&wait, timed_out);                                                                \
        return result;                                                                             \
    }

typedef const struct timespec *moment;
int __poll_chk(struct pollfd *fds, nfds_t count, int ms, size_t bytes);
int __ppoll_chk(struct pollfd *fds, nfds_t count, moment span, const sigset_t *mask, size_t bytes);

WAIT_FOR(nanosleep, (moment span, struct timespec *left), (span, left), span, !result)
WAIT_FOR(thrd_sleep, (moment span, struct timespec *left), (span, left), span, !result)
WAIT_FOR(usleep, (useconds_t us), (us), (&(struct timespec){us / 1000000, us % 1000000 * 1000l}),
         !result)
WAIT_FOR(poll, (struct pollfd *fds, nfds_t count, int ms), (fds, count, ms), MILLISECONDS(ms),
         !result)
WAIT_FOR(__poll_chk, (struct pollfd *fds, nfds_t count, int ms, size_t bytes),
         (fds, count, ms, bytes), MILLISECONDS(ms), !result)
WAIT_FOR(ppoll, (struct pollfd *fds, nfds_t count, moment span, const sigset_t *mask),
         (fds, count, span, ALLOWING_TRAPS(mask)), span, !result)
WAIT_FOR(__ppoll_chk,
         (struct pollfd *fds, nfds_t count, moment span, const sigset_t *mask, size_t bytes),
         (fds, count, span, ALLOWING_TRAPS(mask), bytes), span, !result)
WAIT_FOR(select, (int count, fd_set *in, fd_set *out, fd_set *urgent, struct timeval *span),
         (count, in, out, urgent, span),
         (span ? &(struct timespec){span->tv_sec + span->tv_usec / 1000000,
                                    span->tv_usec % 1000000 * 1000}
               : NULL),
         !result)
WAIT_FOR(pselect,
         (int count, fd_set *in, fd_set *out, fd_set *urgent, moment span, const sigset_t *mask),
         (count, in, out, urgent, span, ALLOWING_TRAPS(mask)), span, !result)
WAIT_FOR(epoll_wait, (int fd, struct epoll_event *events, int room, int ms), (fd, events, room, ms),
         MILLISECONDS(ms), !result)
WAIT_FOR(epoll_pwait, (int fd, struct epoll_event *events, int room, int ms, const sigset_t *mask),
         (fd, events, room, ms, ALLOWING_TRAPS(mask)), MILLISECONDS(ms), !result)
WAIT_FOR(sigtimedwait, (const sigset_t *set, siginfo_t *info, moment span), (set, info, span), span,
         FAILED_WITH(EAGAIN))

#define LOCK_UNTIL(kind, verb)                                                                     \
    WAIT_UNTIL(int, pthread_##kind##_timed##verb, (pthread_##kind##_t *lock, moment until),        \
               (lock, until), CLOCK_REALTIME, result == ETIMEDOUT)                                 \
    WAIT_UNTIL(int, pthread_##kind##_clock##verb,                                                  \
               (pthread_##kind##_t *lock, clockid_t clock, moment until), (lock, clock, until),    \
               clock, result == ETIMEDOUT)

LOCK_UNTIL(mutex, lock)
LOCK_UNTIL(rwlock, rdlock)
LOCK_UNTIL(rwlock, wrlock)
WAIT_UNTIL(int, pthread_cond_timedwait,
           (pthread_cond_t *event, pthread_mutex_t *lock, moment until),
           (event, lock, until), EITHER_CLOCK, result == ETIMEDOUT)
WAIT_UNTIL(int, pthread_cond_clockwait,
           (pthread_cond_t *event, pthread_mutex_t *lock, clockid_t clock, moment until),
           (event, lock, clock, until), clock, result == ETIMEDOUT)
WAIT_UNTIL(int, pthread_timedjoin_np, (pthread_t thread, void **value, moment until),
           (thread, value, until), CLOCK_REALTIME, result == ETIMEDOUT)
WAIT_UNTIL(int, pthread_clockjoin_np,
           (pthread_t thread, void **value, clockid_t clock, moment until),
           (thread, value, clock, until), clock, result == ETIMEDOUT)
WAIT_UNTIL(int, cnd_timedwait, (cnd_t *event, mtx_t *lock, moment until), (event, lock, until),
           CLOCK_REALTIME, result == thrd_timedout)
WAIT_UNTIL(int, mtx_timedlock, (mtx_t *lock, moment until), (lock, until), CLOCK_REALTIME,
           result == thrd_timedout)
WAIT_UNTIL(int, sem_timedwait, (sem_t *count, moment until), (count, until), CLOCK_REALTIME,
           FAILED_WITH(ETIMEDOUT))
WAIT_UNTIL(int, sem_clockwait, (sem_t *count, clockid_t clock, moment until), (count, clock, until),
           clock, FAILED_WITH(ETIMEDOUT))
WAIT_UNTIL(int, mq_timedsend,
           (mqd_t queue, const char *text, size_t size, unsigned rank, moment until),
           (queue, text, size, rank, until), CLOCK_REALTIME, FAILED_WITH(ETIMEDOUT))
WAIT_UNTIL(ssize_t, mq_timedreceive,
           (mqd_t queue, char *text, size_t room, unsigned *rank, moment until),
           (queue, text, room, rank, until), CLOCK_REALTIME, FAILED_WITH(ETIMEDOUT))

HOOK unsigned sleep(unsigned seconds)
{
    struct wait wait = wait_for(&(struct timespec){.tv_sec = seconds});
    int saved_errno = errno;
    errno = 0; /* interrupted in its last second, it returns 0 too */
    unsigned left = NEXT(sleep)(seconds);
    end_wait(&wait, !left && !errno);
    errno = errno ? errno : saved_errno;
    return left;
}

HOOK int clock_nanosleep(clockid_t clock, int flags, moment time, struct timespec *left)
{
    struct wait wait = wait_for(time);
    if (flags & TIMER_ABSTIME)
        wait_until(&wait, clock, &time);
    int error = NEXT(clock_nanosleep)(clock, flags, time, left);
    end_wait(&wait, !error);
    return error;
}
