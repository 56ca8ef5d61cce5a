/* Writes files, sets their times, and tells how old they seem. The argument names the file. */
#include "serving.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <utime.h>

static time_t modified(const char *request, const char *path)
{
    struct stat status = {0};
    struct stat64 large;
    struct statx extended;
    if (IS("stat")) stat(path, &status);
    if (IS("lstat")) lstat(path, &status);
    if (IS("fstat")) fstat(open(path, O_RDONLY), &status);
    if (IS("fstatat")) fstatat(AT_FDCWD, path, &status, 0);
    if (IS("newfstatat")) syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0);
    if (IS("stat64") && !stat64(path, &large)) return large.st_mtime;
    if (IS("statx") && !statx(AT_FDCWD, path, 0, STATX_MTIME, &extended))
        return extended.stx_mtime.tv_sec;
    if (IS("raw-statx") && !syscall(SYS_statx, AT_FDCWD, path, 0, STATX_MTIME, &extended))
        return extended.stx_mtime.tv_sec;
    return status.st_mtime;
}

/* Sets a time that the kernel could have given the file too. Returns its nanoseconds. */
static long set_times(const char *request, const char *path, time_t second)
{
    static long us;
    us++;
    struct timeval rough[2] = {{second, us}, {second, us}};
    struct timespec exact[2] = {{second, us * 1000}, {second, us * 1000}};
    if (IS("utime")) return utime(path, &(struct utimbuf){second + 1, second + 1}) + 1000000000;
    if (IS("utimes")) utimes(path, rough);
    if (IS("lutimes")) lutimes(path, rough);
    if (IS("futimes")) futimes(open(path, O_RDONLY), rough);
    if (IS("futimesat")) futimesat(AT_FDCWD, path, rough);
    if (IS("futimens")) futimens(open(path, O_RDONLY), exact);
    if (IS("utimensat")) utimensat(AT_FDCWD, path, exact, 0);
    if (IS("raw-utimensat")) syscall(SYS_utimensat, AT_FDCWD, path, exact, 0);
    return us * 1000;
}

static void write_file(const char *path)
{
    FILE *file = fopen(path, "w");
    fputs("text", file);
    fclose(file);
}

static long modified_ns(const char *path)
{
    struct stat status;
    stat(path, &status);
    return status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    time_t now = time(NULL);
    if (IS("write"))
        write_file(argument);
    else if (IS("touch"))
        utime(argument, NULL);
    else if (IS("sleep"))
        sleep(atoi(argument));
    else if (IS("exact"))
        fprintf(reply, "%ld", modified_ns(argument));
    else if (strstr(request, "time")) {
        long ns = set_times(request, argument, now);
        fprintf(reply, "%ld", modified_ns(argument) - now * 1000000000 - ns);
    } else
        fprintf(reply, "%ld", (long)(now - modified(request, argument)));
}

int main(void)
{
    write_file("started");
    return serve(7000);
}
