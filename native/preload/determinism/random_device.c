/* Fixes what is read from /dev/random and /dev/urandom. The descriptor stays the real device, which
 * libraries check. */
#include "determinism/determinism.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "sandbox/refusals.h"

#define MAX_FD 1024

/* Only these are examined when read: an fstat at every read could offend a seccomp filter. */
static uint8_t may_be_device[MAX_FD];

static int is_suspect(int fd)
{
    return (unsigned)fd < MAX_FD && may_be_device[fd];
}

static int set_suspect(int fd, int suspect)
{
    /* Not written for nothing, as that would cost each fork a page. */
    if ((unsigned)fd < MAX_FD && may_be_device[fd] != suspect)
        may_be_device[fd] = (uint8_t)suspect;
    return fd;
}

static int is_device(int fd)
{
    struct stat status;
    if (!is_suspect(fd))
        return 0;
    int is = raw_syscall(SYS_fstat, fd, (long)&status, 0, 0) == 0 && S_ISCHR(status.st_mode) &&
             (status.st_rdev == makedev(1, 8) || status.st_rdev == makedev(1, 9));
    set_suspect(fd, is);
    return is;
}

static void note_opened(int fd, const char *path)
{
    if (fd >= 0 && fixed_randomness())
        set_suspect(fd, strstr(path, "random") != NULL);
}

static ssize_t fix_read(int fd, void *buffer, ssize_t count)
{
    if (count > 0 && is_device(fd))
        overwrite_random(buffer, (size_t)count);
    return count;
}

HOOK ssize_t read(int fd, void *buffer, size_t size)
{
    return fix_read(fd, buffer, NEXT(read)(fd, buffer, size));
}

HOOK ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
    return fix_read(fd, buffer, NEXT(__read_chk)(fd, buffer, size, room));
}

HOOK int close(int fd)
{
    return NEXT(close)(set_suspect(fd, 0));
}

HOOK int dup(int fd)
{
    return set_suspect(NEXT(dup)(fd), is_suspect(fd));
}

HOOK int dup2(int fd, int copy)
{
    return set_suspect(NEXT(dup2)(fd, copy), is_suspect(fd));
}

HOOK int dup3(int fd, int copy, int flags)
{
    return set_suspect(NEXT(dup3)(fd, copy, flags), is_suspect(fd));
}

static ssize_t read_stream(void *real, char *buffer, size_t size)
{
    return read(fileno(real), buffer, size);
}

static ssize_t write_stream(void *real, const char *buffer, size_t size)
{
    return write(fileno(real), buffer, size);
}

/* A recent glibc's fclose gives back what it has read ahead, and fails if it cannot. */
static int seek_stream(void *real, off64_t *offset, int origin)
{
    *offset = lseek(fileno(real), *offset, origin);
    return *offset < 0 ? -1 : 0;
}

static int close_stream(void *real)
{
    set_suspect(fileno(real), 0);
    return fclose(real);
}

/* The stream itself, or for a random device one that reads the fixed bytes. stdio reads by a call
 * of its own, which cannot be hooked. */
static FILE *fix_stream(FILE *real, const char *mode)
{
    if (!real || !is_device(fileno(real)))
        return real;
    cookie_io_functions_t calls = {read_stream, write_stream, seek_stream, close_stream};
    FILE *fixed = fopencookie(real, mode, calls);
    if (!fixed)
        return real;
    fixed->_fileno = fileno(real); /* C++ streams, for one, go on with the descriptor */
    return fixed;
}

HOOK FILE *fdopen(int fd, const char *mode)
{
    return fix_stream(NEXT(fdopen)(fd, mode), mode);
}

/* The hooks below see a device being opened. They also record the writes that the sandbox refuses. */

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
