/* See changes.h. faults/crash.c has the usual calls for signals, and determinism/ has `syscall`. */
#include "hooks/hooks.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include "hooks/changes.h"

struct changes_seen changes_seen;

#define NOTING(change, type, name, parameters, ...)                                                \
    HOOK type name parameters                                                                      \
    {                                                                                              \
        changes_seen.change;                                                                       \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }
#define SETS_HANDLER(name)                                                                         \
    NOTING(signal_actions |= SIGNAL_BIT(number), sighandler_t, name,                               \
           (int number, sighandler_t handler), number, handler)

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
SETS_HANDLER(sigset)
SETS_HANDLER(sysv_signal)
NOTING(signal_actions |= SIGNAL_BIT(number), int, sigignore, (int number), number)
NOTING(signal_actions |= SIGNAL_BIT(number), int, siginterrupt, (int number, int on), number, on)

NOTING(limits = 1, int, setrlimit, (__rlimit_resource_t kind, const struct rlimit *to), kind, to)
NOTING(limits = 1, int, setrlimit64, (__rlimit_resource_t kind, const struct rlimit64 *to), kind,
       to)
NOTING(limits = 1, int, prlimit,
       (pid_t id, enum __rlimit_resource kind, const struct rlimit *to, struct rlimit *old), id,
       kind, to, old)
NOTING(limits = 1, int, prlimit64,
       (pid_t id, enum __rlimit_resource kind, const struct rlimit64 *to, struct rlimit64 *old), id,
       kind, to, old)

NOTING(socket_options = 1, int, setsockopt,
       (int fd, int level, int name, const void *value, socklen_t size), fd, level, name, value,
       size)
