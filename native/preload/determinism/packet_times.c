/* Stamps received packets by the fixed clock. A time server compares the two. */
#include "determinism/determinism.h"

#include <sys/socket.h>
#include <sys/time.h>

static void restamp(struct msghdr *message)
{
    for (struct cmsghdr *each = CMSG_FIRSTHDR(message); each; each = CMSG_NXTHDR(message, each)) {
        if (each->cmsg_level != SOL_SOCKET || each->cmsg_len < CMSG_LEN(sizeof(struct timespec)))
            continue;
        struct timespec *exact = (struct timespec *)CMSG_DATA(each), now;
        /* The first of SCM_TIMESTAMPING's times is the kernel's, and zero if it took none. */
        if (each->cmsg_type == SCM_TIMESTAMPNS ||
            (each->cmsg_type == SCM_TIMESTAMPING && exact->tv_sec)) {
            overwrite_time(CLOCK_REALTIME, exact);
        } else if (each->cmsg_type == SCM_TIMESTAMP) {
            overwrite_time(CLOCK_REALTIME, &now);
            TIMESPEC_TO_TIMEVAL((struct timeval *)CMSG_DATA(each), &now);
        }
    }
}

HOOK ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t size = NEXT(recvmsg)(fd, message, flags);
    if (size >= 0 && fixed_clock())
        restamp(message);
    return size;
}

HOOK int recvmmsg(int fd, struct mmsghdr *messages, unsigned room, int flags, struct timespec *span)
{
    int count = NEXT(recvmmsg)(fd, messages, room, flags, span);
    for (int i = 0; i < count && fixed_clock(); i++)
        restamp(&messages[i].msg_hdr);
    return count;
}
