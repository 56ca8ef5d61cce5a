/* Sees the crash of a helper that this library cannot enter, such as a static program or one in a
 * chroot, when the server waits for it. There is no stack to record. */
#include "hooks/hooks.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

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
