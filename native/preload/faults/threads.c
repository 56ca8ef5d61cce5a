/* Keeps the crash handler able to run: no thread may block a fault, or lack a stack to take it on.
 *
 * The kernel would end the process either way, but a master that reaps it tells nobody. */
#include "hooks/hooks.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/restore.h"

#define BIT(signal) (1ull << ((signal) - 1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS))
#define RESERVED_BY_GLIBC (BIT(32) | BIT(33))
#define SPARE_STACK_BYTES (32 << 10)

struct start {
    void *(*function)(void *);
    void *argument;
};

void allow_faults(sigset_t *mask)
{
    *(uint64_t *)mask &= ~FAULTS;
}

HOOK int sigprocmask(int how, const sigset_t *mask, sigset_t *old)
{
    uint64_t bits = mask ? *(const uint64_t *)mask & ~(FAULTS | RESERVED_BY_GLIBC) : 0;
    return (int)syscall(SYS_rt_sigprocmask, how, mask ? &bits : NULL, old, sizeof bits);
}

HOOK int pthread_sigmask(int how, const sigset_t *mask, sigset_t *old)
{
    int saved_errno = errno;
    int error = sigprocmask(how, mask, old) ? errno : 0;
    errno = saved_errno;
    return error;
}

/* The spare stack lies at the near end of the thread's own, which an overflow never reaches. */
static void *run_with_spare_stack(void *allocated)
{
    char spare[SPARE_STACK_BYTES];
    struct start start = *(struct start *)allocated;
    free(allocated);
    stack_t stack;
    int lent = sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE &&
               sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL) == 0;
    void *result = start.function(start.argument);
    if (lent && sigaltstack(NULL, &stack) == 0 && stack.ss_sp == spare)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    return result;
}

HOOK int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*function)(void *), void *argument)
{
    __typeof__(pthread_create) *create = NEXT(pthread_create);
    size_t stack_bytes = SIZE_MAX;
    if (attributes)
        pthread_attr_getstacksize(attributes, &stack_bytes);
    /* A small stack has nothing to spare. */
    struct start *start = stack_bytes >= 8 * SPARE_STACK_BYTES ? malloc(sizeof *start) : NULL;
    if (!start)
        return create(thread, attributes, function, argument);
    *start = (struct start){function, argument};
    int error = create(thread, attributes, run_with_spare_stack, start);
    if (error)
        free(start);
    return error;
}
