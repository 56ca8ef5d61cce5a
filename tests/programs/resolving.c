/* Code that runs while the loader is still relocating. Link it into a server, or as a library. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static int nothing(void)
{
    return 0;
}

static int (*choose(void))(void)
{
#ifdef CALLS_HOOKS
    const char *volatile name = "/dev/zero";
    struct stat status;
    struct timespec now;
    char byte;
    int fd = open(name, O_RDONLY);
    if (strcmp(name, "/dev/zero") || !strchr(name, 'z') || read(fd, &byte, 1) != 1 ||
        fstat(fd, &status) || close(fd) || open("", O_RDONLY) >= 0 || errno != ENOENT ||
        clock_gettime(CLOCK_MONOTONIC, &now) || time(NULL) <= 0 || usleep(1) || getpid() <= 0)
        return NULL;
#endif
    return nothing;
}

static int chosen(void) __attribute__((ifunc("choose")));

__attribute__((constructor)) static void use_choice(void)
{
    chosen();
}
