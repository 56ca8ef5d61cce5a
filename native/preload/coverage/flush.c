/* Flushes a coverage build's counters wherever a process would lose them. Those of the processes
 * that outlive a case are read by the worker. In any other build these hooks only pass calls on. */
#include "hooks/hooks.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "coverage/counters.h"
#include "fork_server/rewind.h"

/* crash.c sees to the signals that faults raise. */
static const int ENDING_SIGNALS[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGPIPE, SIGALRM,
                                     SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};

static void flush_and_die(int number)
{
    flush_counters();
    NEXT(raise)(number);
}

void flush_before_signals(void)
{
    struct sigaction existing, ours = {.sa_handler = flush_and_die,
                                       .sa_flags = (int)(SA_RESETHAND | SA_NODEFER)};
    for (size_t i = 0; i < sizeof ENDING_SIGNALS / sizeof *ENDING_SIGNALS; i++)
        if (sigaction(ENDING_SIGNALS[i], NULL, &existing) == 0 && existing.sa_handler == SIG_DFL)
            sigaction(ENDING_SIGNALS[i], &ours, NULL);
}

__attribute__((destructor)) static void flush_at_exit(void)
{
    flush_counters();
}

HOOK void _exit(int status)
{
    flush_counters();
    try_to_rewind(status);
    NEXT(_exit)(status);
    __builtin_unreachable();
}

HOOK void _Exit(int status)
{
    _exit(status);
}

/* A handler often ends by putting the default action back, and raising its signal again. */
HOOK int raise(int number)
{
    flush_counters();
    return NEXT(raise)(number);
}

HOOK int kill(pid_t process, int number)
{
    if (number && (process <= 0 || (active_tally() && process == getpid())))
        flush_counters();
    else if (number == SIGKILL || number == SIGTERM)
        flush_counters_of(process);
    return NEXT(kill)(process, number);
}

HOOK int dlclose(void *handle)
{
    flush_counters();
    int result = NEXT(dlclose)(handle);
    forget_unloaded_modules();
    return result;
}
