/* Defines hooks for all of libc's functions that fill a `struct stat`. The including file defines
 * ADJUST(status), which is run after each call that succeeds. */
#include "hooks/hooks.h"

#include <fcntl.h>
#include <sys/stat.h>

#define STAT_CALL(name, parameters, call)                                                          \
    HOOK int name parameters                                                                       \
    {                                                                                              \
        int result = (int)call;                                                                    \
        if (result == 0)                                                                           \
            ADJUST(status);                                                                        \
        return result;                                                                             \
    }

#define NEW_STAT_CALL(name, parameters, ...) STAT_CALL(name, parameters, NEXT(name)(__VA_ARGS__))

/* Those of programs built before glibc 2.33, which later versions hide. */
#define OLD_STAT_CALL(name, parameters, ...)                                                       \
    STAT_CALL(name, parameters, ((void)version, NEXT(syscall)(__VA_ARGS__)))

#define STAT_CALLS(bits)                                                                           \
    NEW_STAT_CALL(stat##bits, (const char *path, struct stat##bits *status), path, status)         \
    NEW_STAT_CALL(lstat##bits, (const char *path, struct stat##bits *status), path, status)        \
    NEW_STAT_CALL(fstat##bits, (int fd, struct stat##bits *status), fd, status)                    \
    NEW_STAT_CALL(fstatat##bits, (int fd, const char *path, struct stat##bits *status, int flags), \
                  fd, path, status, flags)                                                         \
    OLD_STAT_CALL(__xstat##bits, (int version, const char *path, struct stat##bits *status),       \
                  SYS_newfstatat, AT_FDCWD, path, status, 0)                                       \
    OLD_STAT_CALL(__lxstat##bits, (int version, const char *path, struct stat##bits *status),      \
                  SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW)                     \
    OLD_STAT_CALL(__fxstat##bits, (int version, int fd, struct stat##bits *status), SYS_fstat, fd, \
                  status)                                                                          \
    OLD_STAT_CALL(__fxstatat##bits,                                                                \
                  (int version, int fd, const char *path, struct stat##bits *status, int flags),   \
                  SYS_newfstatat, fd, path, status, flags)

STAT_CALLS()
STAT_CALLS(64)
