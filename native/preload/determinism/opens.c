/* Sees files being opened, for the random devices' sake and to record refused writes. */
#include "determinism/determinism.h"
#include "sandbox/refusals.h"

#include <fcntl.h>

static int opened(int fd, int folder, const char *path)
{
    note_opened(fd, path);
    return note_if_refused(fd, folder, path);
}

static FILE *opened_stream(FILE *stream, const char *path)
{
    if (path)
        opened(stream ? fileno(stream) : -1, AT_FDCWD, path);
    return stream;
}

/* The names with a 2 are those of fortified programs. */
#define OPEN_CALLS(bits)                                                                           \
    HOOK int open##bits(const char *path, int flags, ...)                                          \
    {                                                                                              \
        long mode[1];                                                                              \
        READ_ARGUMENTS(flags, mode);                                                               \
        return opened(NEXT(open##bits)(path, flags, (mode_t)*mode), AT_FDCWD, path);               \
    }                                                                                              \
    HOOK int openat##bits(int folder, const char *path, int flags, ...)                            \
    {                                                                                              \
        long mode[1];                                                                              \
        READ_ARGUMENTS(flags, mode);                                                               \
        return opened(NEXT(openat##bits)(folder, path, flags, (mode_t)*mode), folder, path);       \
    }                                                                                              \
    HOOK int __open##bits##_2(const char *path, int flags)                                         \
    {                                                                                              \
        return opened(NEXT(__open##bits##_2)(path, flags), AT_FDCWD, path);                        \
    }                                                                                              \
    HOOK int __openat##bits##_2(int folder, const char *path, int flags)                           \
    {                                                                                              \
        return opened(NEXT(__openat##bits##_2)(folder, path, flags), folder, path);                \
    }                                                                                              \
    HOOK int creat##bits(const char *path, mode_t mode)                                            \
    {                                                                                              \
        return opened(NEXT(creat##bits)(path, mode), AT_FDCWD, path);                              \
    }                                                                                              \
    HOOK FILE *fopen##bits(const char *path, const char *mode)                                     \
    {                                                                                              \
        return fix_stream(opened_stream(NEXT(fopen##bits)(path, mode), path), mode);               \
    }                                                                                              \
    HOOK FILE *freopen##bits(const char *path, const char *mode, FILE *stream)                     \
    {                                                                                              \
        return opened_stream(NEXT(freopen##bits)(path, mode, stream), path);                       \
    }

OPEN_CALLS()
OPEN_CALLS(64)
