/* Records a fatal signal and its stack in shared memory, in whichever process it strikes.
 *
 * An exit status is not enough: a master reaps its own workers, and many servers catch SIGSEGV,
 * log it and exit. So our handler stays first, and the server's runs after it. */
#include "hooks/hooks.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "coverage/counters.h"
#include "coverage/traps.h"
#include "faults/faults.h"
#include "hooks/changes.h"

static const int FATAL_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

static struct crash *crash;
static struct sigaction server_actions[NSIG];
static char overflow_stack[64 << 10];

#define BIT(signal) (1ull << ((signal) - 1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS))
#define RESERVED_BY_GLIBC (BIT(32) | BIT(33))
#define SPARE_STACK_BYTES (32 << 10)

/* Takes the signals that faults raise out of a mask. */
static void allow_faults(sigset_t *mask)
{
    *(uint64_t *)mask &= ~FAULTS;
}

static int is_watched(int number)
{
    for (size_t i = 0; crash && i < COUNT(FATAL_SIGNALS); i++)
        if (FATAL_SIGNALS[i] == number)
            return 1;
    return 0;
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    if (number == SIGTRAP && take_trap(info, context))
        return;
    int saved_errno = errno;
    if (number == SIGTRAP && take_sample(crash, info, context)) {
        errno = saved_errno;
        return;
    }
    int32_t unclaimed = 0;
    int first = __atomic_compare_exchange_n(&crash->signal, &unclaimed, number, 0,
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (first)
        record_stack(crash, info, context);
    flush_counters();
    errno = saved_errno;

    struct sigaction action = server_actions[number];
    int from_kernel = info->si_code > 0;
    if (action.sa_handler == SIG_DFL || (action.sa_handler == SIG_IGN && from_kernel)) {
        __sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), number);
        return;
    }
    if (action.sa_flags & SA_RESETHAND)
        server_actions[number] = (struct sigaction){.sa_handler = SIG_DFL};
    if (action.sa_handler != SIG_IGN) {
        if (number == SIGTRAP && expects_traps()) { /* see install_before */
            sigprocmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
            sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
        }
        if (action.sa_flags & SA_SIGINFO)
            action.sa_sigaction(number, info, context);
        else
            action.sa_handler(number);
    }
    /* A handler that returns has dealt with it (language runtimes fault on purpose), unless it
     * has asked to die of it. abort() dies whatever the handler does. */
    if (first && number != SIGABRT && server_actions[number].sa_handler != SIG_DFL)
        crash->signal = 0;
}

static int install_before(int number, const struct sigaction *action)
{
    server_actions[number] = *action;
    struct sigaction ours = *action;
    ours.sa_sigaction = on_fatal_signal;
    ours.sa_flags = (action->sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
    /* The server's handlers have traps too, so none of them may run while SIGTRAP is blocked. */
    if (expects_traps()) {
        uint64_t *mask = (uint64_t *)&ours.sa_mask;
        *mask = number == SIGTRAP ? ~FAULTS : *mask & ~BIT(SIGTRAP);
    }
    return __sigaction(number, &ours, NULL);
}

HOOK int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    changes_seen.signal_actions |= action ? SIGNAL_BIT(number) : 0;
    if (!is_watched(number)) {
        struct sigaction adjusted;
        if (action) {
            adjusted = *action;
            allow_faults(&adjusted.sa_mask);
        }
        return __sigaction(number, action ? &adjusted : NULL, old);
    }
    struct sigaction previous = server_actions[number];
    int result = action ? install_before(number, action) : 0;
    if (old)
        *old = previous;
    return result;
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags)
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
    return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}

/* glibc's bsd_signal is its signal under another name, and honours siginterrupt. */
sighandler_t bsd_signal(int number, sighandler_t handler);

HOOK sighandler_t signal(int number, sighandler_t handler)
{
    changes_seen.signal_actions |= SIGNAL_BIT(number);
    return is_watched(number) ? set_handler(number, handler, SA_RESTART)
                              : bsd_signal(number, handler);
}

/* What signal() becomes under strict ISO C. */
HOOK sighandler_t __sysv_signal(int number, sighandler_t handler)
{
    return set_handler(number, handler, (int)(SA_RESETHAND | SA_NODEFER));
}

__attribute__((constructor)) static void watch_for_crashes(void)
{
    int saved_errno = errno;
    struct shared *shared = shared_memory();
    if (shared) {
        note_program_path();
        stack_t stack;
        if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
            sigaltstack(&(stack_t){.ss_sp = overflow_stack, .ss_size = sizeof overflow_stack}, NULL);
        crash = &shared->crash;
        for (size_t i = 0; i < COUNT(FATAL_SIGNALS); i++) {
            struct sigaction existing;
            if (__sigaction(FATAL_SIGNALS[i], NULL, &existing) == 0)
                install_before(FATAL_SIGNALS[i], &existing);
        }
        if (!active_tally()) /* which patches the code itself */
            start_traps();
    }
    errno = saved_errno;
}

/* Keeps the crash handler able to run: no thread may block a fault, or lack a stack to take it on.
 *
 * The kernel would end the process either way, but a master that reaps it tells nobody. */

struct start {
    void *(*function)(void *);
    void *argument;
};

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

/* Sees the crash of a helper that this library cannot enter, such as a static program or one in a
 * chroot, when the server waits for it. There is no stack to record. */

/* Not SIGSYS: a seccomp filter may have killed it for a call that only a hook or sanitizer makes. */
static void note_death_by(int number)
{
    struct shared *shared = shared_memory();
    int is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
                   number == SIGABRT || number == SIGTRAP;
    if (shared && is_fault && __sync_bool_compare_and_swap(&shared->crash.signal, 0, number))
        shared->crash.frame_count = 0;
}

#define WAITS(name, parameters, ...)                                                               \
    HOOK pid_t name parameters                                                                     \
    {                                                                                              \
        int unwanted;                                                                              \
        status = status ? status : &unwanted;                                                      \
        pid_t child = NEXT(name)(__VA_ARGS__);                                                     \
        if (child > 0 && WIFSIGNALED(*status))                                                     \
            note_death_by(WTERMSIG(*status));                                                      \
        return child;                                                                              \
    }

WAITS(wait, (int *status), status)
WAITS(waitpid, (pid_t which, int *status, int flags), which, status, flags)
WAITS(wait3, (int *status, int flags, struct rusage *usage), status, flags, usage)
WAITS(wait4, (pid_t which, int *status, int flags, struct rusage *usage), which, status, flags, usage)

HOOK int waitid(idtype_t kind, id_t which, siginfo_t *info, int flags)
{
    int result = NEXT(waitid)(kind, which, info, flags);
    if (result == 0 && info && (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED))
        note_death_by(info->si_status);
    return result;
}
