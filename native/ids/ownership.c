/* Who seems to own a file. The user's files belong to whoever asks, and all others to root. */
#include "identity.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint32_t real_user, real_group;

__attribute__((constructor)) static void learn_real_ids(void)
{
    real_user = (uint32_t)NEXT(syscall)(SYS_geteuid);
    real_group = (uint32_t)NEXT(syscall)(SYS_getegid);
}

static int disguise(int result, uint32_t *user, uint32_t *group)
{
    if (result == 0) {
        *user = *user == real_user ? identity.user.effective : 0;
        *group = *group == real_group ? identity.group.effective : 0;
    }
    return result;
}

#define ADJUST(status) disguise(0, &status->st_uid, &status->st_gid)
#include "hooks/stat_calls.h"

HOOK int statx(int fd, const char *path, int flags, unsigned mask, struct statx *status)
{
    return disguise(NEXT(statx)(fd, path, flags, mask, status), &status->stx_uid, &status->stx_gid);
}

HOOK int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    struct ucred *peer = value;
    int result = NEXT(getsockopt)(fd, level, name, value, size);
    if (result == 0 && level == SOL_SOCKET && name == SO_PEERCRED && *size >= sizeof *peer)
        disguise(result, &peer->uid, &peer->gid);
    return result;
}

/* The real call changes nothing, but fails as it should for a missing or read-only file. */
static int pretend_to_give(int result, uid_t user)
{
    int gives_away = user != UNCHANGED && user != identity.user.effective;
    return result == 0 && gives_away && !is_capable(CAP_CHOWN) ? fail(EPERM) : result;
}

HOOK int fchownat(int fd, const char *path, uid_t user, gid_t group, int flags)
{
    (void)group;
    return pretend_to_give(NEXT(fchownat)(fd, path, UNCHANGED, UNCHANGED, flags), user);
}

HOOK int fchown(int fd, uid_t user, gid_t group)
{
    return fchownat(fd, "", user, group, AT_EMPTY_PATH);
}

HOOK int chown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, 0);
}

HOOK int lchown(const char *path, uid_t user, gid_t group)
{
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}
