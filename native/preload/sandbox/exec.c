/* Follows the server into each program that it runs, whatever environment it gives that program.
 *
 * The variables that bring this library along are put back. _target/server/environment.py lists
 * them. The hooks may run after vfork, so they use only the stack. */
#include "hooks/hooks.h"

#include <alloca.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>

#include "coverage/counters.h"

#define EACH_VARIABLE(each)                                                                        \
    for (const char *each = shared_memory()->variables; *each; each += strlen(each) + 1)

typedef char *const *strings;

static size_t count_of(strings list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

/* Our entry's place in `given`, or the count if it has none. */
static size_t place_of(const char *entry, strings given)
{
    size_t place = 0, name_size = strcspn(entry, "=") + 1;
    while (given && given[place] && NEXT(strncmp)(given[place], entry, name_size))
        place++;
    return place;
}

static const char *value_of(const char *entry)
{
    return entry + strcspn(entry, "=") + 1;
}

static int lacks(const char *variable, const char *theirs)
{
    return !theirs || (*variable == LIST_VARIABLE && !NEXT(strstr)(theirs, value_of(variable)));
}

/* The bytes that `complete` needs. Zero if nothing is to be added. */
static size_t room_to_complete(strings given)
{
    size_t room = 0;
    if (!shared_memory())
        return 0;
    EACH_VARIABLE(each) {
        const char *theirs = given ? given[place_of(each + 1, given)] : NULL;
        if (lacks(each, theirs))
            room += sizeof(char *) + strlen(each) + (theirs ? strlen(theirs) : 0);
    }
    /* After a chroot the loader would not find us, and would say so, perhaps to the client. */
    if (!room || raw_syscall(SYS_faccessat, AT_FDCWD, (long)own_module()->l_name, R_OK, 0))
        return 0;
    return room + (count_of(given) + 1) * sizeof(char *);
}

/* The list grows from the start of `room`, and the strings that it needs from the end. */
static strings complete(strings given, void *room, size_t size)
{
    char **list = room, *text = (char *)room + size;
    size_t count = count_of(given);
    for (size_t i = 0; i < count; i++)
        list[i] = given[i];
    list[count] = NULL;
    EACH_VARIABLE(each) {
        const char *ours = each + 1;
        char **entry = &list[place_of(ours, list)];
        if (!*entry) {
            entry[0] = (char *)ours;
            entry[1] = NULL;
        } else if (lacks(each, *entry)) { /* ours go first, so that its own options win */
            text -= strlen(ours) + strlen(value_of(*entry)) + 2;
            stpcpy(stpcpy(stpcpy(text, ours), ":"), value_of(*entry));
            *entry = text;
        }
    }
    return list;
}

/* Valid until the calling function returns. */
#define COMPLETED(given)                                                                           \
    ({                                                                                             \
        size_t size_ = room_to_complete(given);                                                    \
        size_ ? complete(given, alloca(size_), size_) : given;                                     \
    })

#define EXEC(name, parameters, ...)                                                                \
    HOOK int name parameters                                                                       \
    {                                                                                              \
        flush_counters();                                                                          \
        envp = COMPLETED(envp);                                                                    \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

EXEC(execve, (const char *path, char *const argv[], char *const envp[]), path, argv, envp)
EXEC(execvpe, (const char *file, char *const argv[], char *const envp[]), file, argv, envp)
EXEC(fexecve, (int fd, char *const argv[], char *const envp[]), fd, argv, envp)

/* Not NEXT(execveat), which glibc has only since 2.34. */
HOOK int execveat(int fd, const char *path, char *const argv[], char *const envp[], int flags)
{
    flush_counters();
    envp = COMPLETED(envp);
    return (int)NEXT(syscall)(SYS_execveat, fd, path, argv, envp, flags);
}

/* libc's other forms would reach the kernel past the hooks above. */
HOOK int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

HOOK int execvp(const char *file, char *const argv[])
{
    return execvpe(file, argv, environ);
}

#define WITH_LIST(name, call)                                                                      \
    HOOK int name(const char *path, const char *first, ...)                                        \
    {                                                                                              \
        va_list list;                                                                              \
        size_t count = 1;                                                                          \
        va_start(list, first);                                                                     \
        while (va_arg(list, char *))                                                               \
            count++;                                                                               \
        va_end(list);                                                                              \
        char *argv[count + 1];                                                                     \
        argv[0] = (char *)first;                                                                   \
        va_start(list, first);                                                                     \
        for (size_t i = 1; i <= count; i++)                                                        \
            argv[i] = va_arg(list, char *);                                                        \
        int result = call;                                                                         \
        va_end(list);                                                                              \
        return result;                                                                             \
    }

WITH_LIST(execl, execv(path, argv))
WITH_LIST(execlp, execvp(path, argv))
WITH_LIST(execle, execve(path, argv, va_arg(list, char **)))

#define SPAWN(name)                                                                                \
    HOOK int name(pid_t *child, const char *file, const posix_spawn_file_actions_t *actions,       \
                  const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])     \
    {                                                                                              \
        envp = COMPLETED(envp);                                                                    \
        return NEXT(name)(child, file, actions, attributes, argv, envp);                           \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)

static char *append_quoted(char *end, const char *text)
{
    *end++ = '\'';
    for (; *text; text++)
        if (*text == '\'')
            end = stpcpy(end, "'\\''");
        else
            *end++ = *text;
    return stpcpy(end, "' ");
}

/* system and popen pass on `environ`, which other threads may be reading. So the shell is told. */
static const char *with_exports(const char *command, char *room, size_t size)
{
    strings list = complete(environ, alloca(size), size);
    char *end = stpcpy(room, "export ");
    for (size_t i = 0, count = count_of(environ); list[i]; i++)
        if (i >= count || list[i] != environ[i])
            end = append_quoted(end, list[i]);
    stpcpy(stpcpy(end, "; "), command);
    return room;
}

/* Quoting makes a byte four at most. */
#define EXPORTING(command)                                                                         \
    ({                                                                                             \
        size_t size_ = command ? room_to_complete(environ) : 0;                                    \
        size_ ? with_exports(command, alloca(4 * size_ + strlen(command)), size_) : command;       \
    })

HOOK int system(const char *command)
{
    command = EXPORTING(command);
    return NEXT(system)(command);
}

HOOK FILE *popen(const char *command, const char *mode)
{
    command = EXPORTING(command);
    return NEXT(popen)(command, mode);
}

/* To a pipe, printf's lines would come out only cases later, or never. */
__attribute__((constructor)) static void print_lines_at_once(void)
{
    if (getenv("BACKTALK_LINE_BUFFERED"))
        setvbuf(stdout, NULL, _IOLBF, 0);
}
