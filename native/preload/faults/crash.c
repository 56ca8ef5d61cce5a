/* Records a fatal signal and its stack in shared memory, in whichever process it strikes.
 *
 * An exit status is not enough: a master reaps its own workers, and many servers catch SIGSEGV,
 * log it and exit. So our handler stays first, and the server's runs after it. */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "coverage/counters.h"
#include "hooks/hooks.h"
#include "fork_server/restore.h"
#include "faults/faults.h"

static const int FATAL_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

static struct crash *crash;
static struct sigaction server_actions[NSIG];
static char overflow_stack[64 << 10];

static int is_watched(int number)
{
    for (size_t i = 0; crash && i < sizeof FATAL_SIGNALS / sizeof *FATAL_SIGNALS; i++)
        if (FATAL_SIGNALS[i] == number)
            return 1;
    return 0;
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    if (number == SIGTRAP && take_sample(crash, info, context)) {
        errno = saved_errno;
        return;
    }
    int32_t unclaimed = 0;
    int first = __atomic_compare_exchange_n(&crash->signal, &unclaimed, number, 0,
                                            __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (first)
        record_stack(crash);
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
    return __sigaction(number, &ours, NULL);
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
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

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return is_watched(number) ? set_handler(number, handler, SA_RESTART)
                              : bsd_signal(number, handler);
}

/* What signal() becomes under strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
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
        for (size_t i = 0; i < sizeof FATAL_SIGNALS / sizeof *FATAL_SIGNALS; i++) {
            struct sigaction existing;
            if (__sigaction(FATAL_SIGNALS[i], NULL, &existing) == 0)
                install_before(FATAL_SIGNALS[i], &existing);
        }
    }
    errno = saved_errno;
}
