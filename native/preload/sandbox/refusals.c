/* Records what the sandbox did not let the server do, as many servers fail without a word. */
#include "hooks/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "sandbox/refusals.h"

#define PATH_BYTES sizeof ((struct refusals *)0)->paths[0]

/* The top bits of a path's key. A peer is a socket or a pipe at which nobody listens. */
enum { WRITE_REFUSED = 2, PEER_MISSING = 1 };

static char root[PATH_BYTES]; /* empty until a chroot */

/* The slot that `key` has just been given, or -1 if it has one already or none is left. */
static int claim(uint32_t *slots, uint32_t key)
{
    for (int i = 0; key && i < MAX_REFUSALS; i++) {
        uint32_t held = __sync_val_compare_and_swap(&slots[i], 0, key);
        if (!held)
            return i;
        if (held == key)
            break;
    }
    return -1;
}

/* As it is named outside any chroot. Fails for a folder's descriptor where there is no /proc. */
static int make_absolute(int folder, const char *path, char *absolute)
{
    char base[PATH_BYTES] = "";
    if (*path != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        if (folder == AT_FDCWD ? !getcwd(base, sizeof base)
                               : readlink(link, base, sizeof base - 1) < 0)
            return 0;
    }
    const char *separator = *path == '/' || !strcmp(base, "/") ? "" : "/";
    int length = snprintf(absolute, PATH_BYTES, "%s%s%s%s", root, base, separator, path);
    return length < (int)PATH_BYTES;
}

static __attribute__((noinline)) void record_path(uint32_t kind, int folder, const char *path)
{
    struct shared *shared = shared_memory();
    char absolute[PATH_BYTES];
    /* Once full it makes no more calls, which a seccomp filter might not allow. */
    if (!shared || shared->refusals.path_hashes[MAX_REFUSALS - 1] ||
        !make_absolute(folder, path, absolute))
        return;
    /* The kernel's settings: no --data would help, and servers go on without. */
    if (!strncmp(absolute, "/proc/", 6) || !strncmp(absolute, "/sys/", 5))
        return;
    uint32_t hash = 0;
    for (const char *each = absolute; *each; each++)
        hash = hash * 16777619 + (uint8_t)*each;
    int slot = claim(shared->refusals.path_hashes, kind << 30 | hash % (1u << 30));
    if (slot >= 0)
        strcpy(shared->refusals.paths[slot], absolute);
}

int note_if_refused(int result, int folder, const char *path)
{
    if (result < 0 && (errno == EROFS || errno == ENXIO)) {
        int error = errno;
        record_path(error == EROFS ? WRITE_REFUSED : PEER_MISSING, folder, path);
        errno = error;
    }
    return result;
}

static void note_if_absent(long result, const struct sockaddr *address, socklen_t size)
{
    if (result >= 0 || (errno != ENOENT && errno != ECONNREFUSED) || !address ||
        size <= sizeof(sa_family_t) || size > sizeof(struct sockaddr_un) ||
        address->sa_family != AF_UNIX)
        return;
    int error = errno;
    char path[sizeof(struct sockaddr_un)] = ""; /* the address may lack its zero */
    memcpy(path, (const char *)address + sizeof(sa_family_t), size - sizeof(sa_family_t));
    if (*path) /* or else it is abstract */
        record_path(PEER_MISSING, AT_FDCWD, path);
    errno = error;
}

HOOK int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    int result = NEXT(connect)(fd, address, size);
    note_if_absent(result, address.__sockaddr__, size);
    return result;
}

HOOK ssize_t sendto(int fd, const void *data, size_t count, int flags, __CONST_SOCKADDR_ARG address,
                    socklen_t size)
{
    ssize_t result = NEXT(sendto)(fd, data, count, flags, address, size);
    note_if_absent(result, address.__sockaddr__, size);
    return result;
}

HOOK ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    ssize_t result = NEXT(sendmsg)(fd, message, flags);
    if (result < 0 && (errno == ENOENT || errno == ECONNREFUSED)) /* so `message` can be read */
        note_if_absent(result, message->msg_name, message->msg_namelen);
    return result;
}

#define WRITE_CALL(name, parameters, arguments, folder)                                            \
    HOOK int name parameters                                                                       \
    {                                                                                              \
        return note_if_refused(NEXT(name) arguments, folder, path);                                \
    }

typedef const char *text;
WRITE_CALL(mkdir, (text path, mode_t mode), (path, mode), AT_FDCWD)
WRITE_CALL(mkdirat, (int folder, text path, mode_t mode), (folder, path, mode), folder)
WRITE_CALL(mkfifo, (text path, mode_t mode), (path, mode), AT_FDCWD)
WRITE_CALL(chmod, (text path, mode_t mode), (path, mode), AT_FDCWD)
WRITE_CALL(rmdir, (text path), (path), AT_FDCWD)
WRITE_CALL(remove, (text path), (path), AT_FDCWD)
WRITE_CALL(unlink, (text path), (path), AT_FDCWD)
WRITE_CALL(unlinkat, (int folder, text path, int flags), (folder, path, flags), folder)
WRITE_CALL(rename, (text old, text path), (old, path), AT_FDCWD)
WRITE_CALL(renameat, (int from, text old, int folder, text path), (from, old, folder, path), folder)
WRITE_CALL(link, (text old, text path), (old, path), AT_FDCWD)
WRITE_CALL(symlink, (text old, text path), (old, path), AT_FDCWD)
WRITE_CALL(truncate, (text path, off_t size), (path, size), AT_FDCWD)
WRITE_CALL(truncate64, (text path, off64_t size), (path, size), AT_FDCWD)
WRITE_CALL(access, (text path, int mode), (path, mode), AT_FDCWD)

HOOK int chroot(const char *path)
{
    char absolute[PATH_BYTES];
    int is_known = make_absolute(AT_FDCWD, path, absolute);
    int result = NEXT(chroot)(path);
    if (result == 0 && is_known)
        strcpy(root, absolute);
    return result;
}

static int note_ids(int result, int are_groups, uint32_t first, uint32_t second, uint32_t third)
{
    struct shared *shared = result < 0 ? shared_memory() : NULL;
    const uint32_t ids[] = {first, second, third};
    for (size_t i = 0; shared && i < sizeof ids / sizeof *ids; i++)
        claim(are_groups ? shared->refusals.groups : shared->refusals.users, ids[i] + 1);
    return result;
}

#define ID_CALLS(x, are_groups)                                                                    \
    HOOK int set##x##id(x##id_t id)                                                                \
    {                                                                                              \
        return note_ids(NEXT(set##x##id)(id), are_groups, id, id, id);                             \
    }                                                                                              \
    HOOK int sete##x##id(x##id_t id)                                                               \
    {                                                                                              \
        return note_ids(NEXT(sete##x##id)(id), are_groups, id, id, id);                            \
    }                                                                                              \
    HOOK int setre##x##id(x##id_t real, x##id_t id)                                                \
    {                                                                                              \
        return note_ids(NEXT(setre##x##id)(real, id), are_groups, id, real, real);                 \
    }                                                                                              \
    HOOK int setres##x##id(x##id_t real, x##id_t id, x##id_t saved)                                \
    {                                                                                              \
        return note_ids(NEXT(setres##x##id)(real, id, saved), are_groups, id, real, saved);        \
    }

ID_CALLS(u, 0)
ID_CALLS(g, 1)
