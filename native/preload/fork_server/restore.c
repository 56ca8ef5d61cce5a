/* Gives each child of a parked server the kernel state that the server had when it was parked. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "fork_server/restore.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAX_LEFTOVERS 4096
#define NANOSECONDS 1000000000

/* The options that change what a server's reads and writes do, and are zero by default. */
static struct {
    int level, name;
    socklen_t size;
    char value[sizeof(struct timeval)];
} options[] = {
    {.level = SOL_SOCKET, .name = SO_RCVTIMEO},  {.level = SOL_SOCKET, .name = SO_SNDTIMEO},
    {.level = SOL_SOCKET, .name = SO_OOBINLINE}, {.level = SOL_SOCKET, .name = SO_LINGER},
    {.level = SOL_SOCKET, .name = SO_KEEPALIVE}, {.level = IPPROTO_TCP, .name = TCP_NODELAY},
};

static struct itimerval alarms[3];
static int connection_flags;

static int is_readable(int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    return syscall(SYS_ppoll, &wanted, 1, &(struct timespec){0}, NULL, 0) == 1 &&
           wanted.revents & POLLIN;
}

static uint64_t to_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * NANOSECONDS + (uint64_t)time.tv_nsec;
}

static struct timespec from_nanoseconds(uint64_t time)
{
    return (struct timespec){(time_t)(time / NANOSECONDS), (long)(time % NANOSECONDS)};
}

static void record_connection(int fd)
{
    static const char unset[sizeof options[0].value];
    connection_flags = fcntl(fd, F_GETFL);
    for (size_t i = 0; i < COUNT(options); i++) {
        options[i].size = sizeof options[i].value;
        if (getsockopt(fd, options[i].level, options[i].name, options[i].value, &options[i].size) ||
            !memcmp(options[i].value, unset, options[i].size))
            options[i].size = 0;
    }
}

void record_state(struct repair *repairs, int count)
{
    for (size_t i = 0; i < COUNT(alarms); i++)
        syscall(SYS_setitimer, i, &(struct itimerval){0}, &alarms[i]);
    for (struct repair *repair = repairs; repair < repairs + count; repair++) {
        struct itimerspec timer;
        if (repair->kind == REPAIR_CONNECTION) {
            record_connection(repair->fd);
        } else if (repair->kind == REPAIR_QUEUE && is_readable(repair->fd)) {
            repair->kind = 0; /* what it holds is the server's own, not a leftover */
        } else if (repair->kind == REPAIR_TIMER && !timerfd_gettime(repair->fd, &timer)) {
            repair->a = to_nanoseconds(timer.it_value);
            repair->b = to_nanoseconds(timer.it_interval);
        }
    }
}

/* Accepts the connection from `port`, or with 0 none, and drops those queued before it.
 * A Unix socket has no ports, so there it is the last. */
static int accept_from(int listener, uint16_t port)
{
    for (int i = 0; i < MAX_LEFTOVERS && is_readable(listener); i++) {
        struct sockaddr_in6 peer = {0}; /* the port is at the same place in both families */
        socklen_t size = sizeof peer;
        int fd = (int)syscall(SYS_accept4, listener, &peer, &size, 0);
        int is_wanted = peer.sin6_family == AF_UNIX ? !is_readable(listener)
                                                    : ntohs(peer.sin6_port) == port;
        if (fd < 0 || (port && is_wanted))
            return fd;
        syscall(SYS_close, fd);
    }
    errno = ECONNABORTED;
    return -1;
}

static int accept_client(int listener, uint16_t port)
{
    int fd = accept_from(listener, port);
    if (fd < 0)
        return -1;
    fcntl(fd, F_SETFL, connection_flags);
    for (size_t i = 0; i < COUNT(options); i++)
        if (options[i].size)
            setsockopt(fd, options[i].level, options[i].name, options[i].value, options[i].size);
    return fd;
}

/* Drops the datagrams and errors that an earlier case left, and the peer that it connected to. */
static int renew_datagrams(int fd)
{
    struct pollfd state = {.fd = fd, .events = POLLIN | POLLRDHUP};
    for (int i = 0; i < MAX_LEFTOVERS; i++) {
        if (syscall(SYS_ppoll, &state, 1, &(struct timespec){0}, NULL, 0) != 1)
            break;
        if (state.revents & POLLRDHUP) {
            errno = ESHUTDOWN;
            return -1;
        }
        syscall(SYS_recvfrom, fd, NULL, 0, MSG_DONTWAIT, NULL, NULL);
        if (state.revents & POLLERR)
            syscall(SYS_recvfrom, fd, NULL, 0, MSG_DONTWAIT | MSG_ERRQUEUE, NULL, NULL);
    }
    struct sockaddr peer;
    if (syscall(SYS_getpeername, fd, &peer, &(socklen_t){sizeof peer}) == 0)
        syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof peer);
    return 0;
}

static int replace_epoll(const struct repair *repair)
{
    int fresh = epoll_create1(0);
    int result = dup3(fresh, repair->fd, repair->a ? O_CLOEXEC : 0);
    syscall(SYS_close, fresh);
    return result;
}

static int apply(const struct repair *repair, int connection)
{
    static union {
        char bytes[4096];
        struct epoll_event events[256];
    } scratch;
    switch (repair->kind) {
    case REPAIR_OFFSET:
        lseek(repair->fd, (off_t)repair->a, SEEK_SET);
        return 0;
    case REPAIR_FLAGS:
        return fcntl(repair->fd, F_SETFL, (int)repair->a);
    case REPAIR_BACKLOG:
        accept_from(repair->fd, 0);
        return 0;
    case REPAIR_DATAGRAMS:
        return renew_datagrams(repair->fd);
    case REPAIR_QUEUE:
        for (int i = 0; i < MAX_LEFTOVERS && is_readable(repair->fd); i++)
            if (syscall(SYS_read, repair->fd, &scratch, sizeof scratch) <= 0)
                break;
        return 0;
    case REPAIR_TIMER: /* past our own hook, which would move the fixed clock's due time */
        return (int)syscall(SYS_timerfd_settime, repair->fd, 0,
                            &(struct itimerspec){.it_value = from_nanoseconds(repair->a),
                                                 .it_interval = from_nanoseconds(repair->b)},
                            NULL);
    case REPAIR_CONNECTION:
        return dup3(connection, repair->fd, repair->a ? O_CLOEXEC : 0);
    case REPAIR_EPOLL:
        return replace_epoll(repair);
    case REPAIR_EPOLL_ITEM:
        return epoll_ctl(repair->fd, EPOLL_CTL_ADD, (int)(repair->a >> 32),
                         &(struct epoll_event){(uint32_t)repair->a, {.u64 = repair->b}});
    case REPAIR_EPOLL_DONE:
        /* Adding a descriptor reports its edges again, and the server has had them. */
        syscall(SYS_epoll_pwait, repair->fd, scratch.events, COUNT(scratch.events), 0, NULL, 0);
        return 0;
    default:
        return 0;
    }
}

int restore_state(const struct repair *repairs, int count, int listener, uint16_t client_port)
{
    int connection = listener < 0 ? -1 : accept_client(listener, client_port);
    if (listener >= 0 && connection < 0)
        return errno;
    for (int i = 0; i < count; i++)
        if (apply(&repairs[i], connection) < 0)
            return errno;
    if (connection >= 0)
        syscall(SYS_close, connection);
    for (size_t i = 0; i < COUNT(alarms); i++)
        if (timerisset(&alarms[i].it_value))
            syscall(SYS_setitimer, i, &alarms[i], NULL);
    return 0;
}
