/* Gives each child of the fork server the state that the server had when the fork server started. */
#include "hooks/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "determinism/determinism.h"
#include "fork_server/restore.h"
#include "hooks/changes.h"

#define MAX_LEFTOVERS 4096

/* The options that change what a server's reads and writes do. */
static struct {
    int level, name, is_set;
    socklen_t size;
    char value[sizeof(struct timeval)];
} options[] = {
    {.level = SOL_SOCKET, .name = SO_RCVTIMEO},  {.level = SOL_SOCKET, .name = SO_SNDTIMEO},
    {.level = SOL_SOCKET, .name = SO_OOBINLINE}, {.level = SOL_SOCKET, .name = SO_LINGER},
    {.level = SOL_SOCKET, .name = SO_KEEPALIVE}, {.level = IPPROTO_TCP, .name = TCP_NODELAY},
    {.level = SOL_SOCKET, .name = SO_RCVLOWAT},  {.level = IPPROTO_TCP, .name = TCP_CORK},
};

static struct itimerval alarms[3];
static int connection_flags, connection_fd;
static ino_t connection_inode;

static int is_readable(int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    return syscall(SYS_ppoll, &wanted, 1, &(struct timespec){0}, NULL, 0) == 1 &&
           wanted.revents & POLLIN;
}

static void record_connection(int fd)
{
    static const char unset[sizeof options[0].value];
    connection_fd = fd;
    connection_flags = fcntl(fd, F_GETFL);
    for (size_t i = 0; i < COUNT(options); i++) {
        options[i].size = sizeof options[i].value;
        if (getsockopt(fd, options[i].level, options[i].name, options[i].value, &options[i].size))
            options[i].size = 0;
        options[i].is_set = memcmp(options[i].value, unset, options[i].size) != 0;
    }
}

void record_state(struct repair *repairs, int count)
{
    connection_fd = -1;
    for (size_t i = 0; i < COUNT(alarms); i++)
        syscall(SYS_setitimer, i, &(struct itimerval){0}, &alarms[i]);
    for (struct repair *repair = repairs; repair < repairs + count; repair++) {
        struct itimerspec timer;
        if (repair->kind == REPAIR_CONNECTION) {
            record_connection(repair->fd);
        } else if (repair->kind == REPAIR_QUEUE && is_readable(repair->fd)) {
            repair->kind = 0; /* what it holds is the server's own, not a leftover */
        } else if (repair->kind == REPAIR_TIMER && !timerfd_gettime(repair->fd, &timer)) {
            repair->a = (uint64_t)to_ns(&timer.it_value);
            repair->b = (uint64_t)to_ns(&timer.it_interval);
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

static void set_up_connection(int fd, int is_new)
{
    syscall(SYS_fcntl, fd, F_SETFL, connection_flags);
    for (size_t i = 0; i < COUNT(options); i++)
        if (is_new ? options[i].is_set : options[i].size > 0 && changes_seen.socket_options)
            syscall(SYS_setsockopt, fd, options[i].level, options[i].name, options[i].value,
                    options[i].size);
}

int accept_client(int listener, uint16_t client_port)
{
    int fd = accept_from(listener, client_port);
    if (fd >= 0)
        set_up_connection(fd, 1);
    changes_seen.socket_options = 0;
    return fd;
}

static ino_t inode_of(int fd)
{
    struct stat status;
    return raw_syscall(SYS_fstat, fd, (long)&status, 0, 0) || !S_ISSOCK(status.st_mode)
               ? 0
               : status.st_ino;
}

int can_keep_connection(int *connection)
{
    if ((*connection = connection_fd) < 0)
        return 1;
    if (inode_of(connection_fd) != connection_inode)
        return 0;
    /* First, as a low-water mark would hide unread bytes. */
    set_up_connection(connection_fd, 0);
    struct pollfd state = {.fd = connection_fd, .events = POLLIN | POLLPRI | POLLRDHUP};
    int unsent = 0;
    return syscall(SYS_ppoll, &state, 1, &(struct timespec){0}, NULL, 0) == 0 &&
           syscall(SYS_ioctl, connection_fd, SIOCOUTQ, &unsent) == 0 && !unsent;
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

int restore_descriptors(const struct repair *repairs, int count, int connection)
{
    for (int i = 0; i < count; i++)
        if (apply(&repairs[i], connection) < 0)
            return errno;
    if (connection >= 0) {
        connection_inode = inode_of(connection);
        syscall(SYS_close, connection);
    }
    return 0;
}

void start_timers(const struct repair *repairs, int count)
{
    /* Past our own hook, which would move the fixed clock's due time. */
    for (const struct repair *repair = repairs; repair < repairs + count; repair++)
        if (repair->kind == REPAIR_TIMER)
            syscall(SYS_timerfd_settime, repair->fd, 0,
                    &(struct itimerspec){.it_value = from_ns((int64_t)repair->a),
                                         .it_interval = from_ns((int64_t)repair->b)},
                    NULL);
    for (size_t i = 0; i < COUNT(alarms); i++)
        if (timerisset(&alarms[i].it_value))
            syscall(SYS_setitimer, i, &alarms[i], NULL);
}

static struct determinism at_start;

void record_determinism(void)
{
    struct shared *shared = shared_memory();
    if (shared)
        at_start = shared->determinism;
}

void restore_determinism(void)
{
    struct shared *shared = shared_memory();
    if (shared) {
        shared->determinism = at_start;
        shared->determinism.real_origin_ns = real_time_ns(CLOCK_MONOTONIC) - at_start.elapsed_ns;
    }
}

/* Puts back the memory that the fork server shares with its children, before each fork.
 *
 * All of it lives in the kernel's shared memory, where a page that is not resident holds zeros. */

#define MAX_MAPS 64
/* Comparing more for each case would cost more than a fork saves. */
#define MAX_SAVED_BYTES (16 << 20)

static struct saved_map {
    uint64_t *live, *saved;
    size_t size;
    unsigned char *was_resident, *is_resident;
} maps[MAX_MAPS];
static int map_count, failure;
static size_t page_size;

/* Not memcmp or memcpy, as a sanitizer's may object to what lies here. */
static void put_page(uint64_t *restrict to, const uint64_t *restrict from)
{
    typedef uint64_t words __attribute__((vector_size(16)));
    words differs = {0};
    for (size_t i = 0; i < page_size / sizeof differs; i += 2)
        differs |= (((words *)to)[i] ^ ((const words *)from)[i]) |
                   (((words *)to)[i + 1] ^ ((const words *)from)[i + 1]);
    if (differs[0] | differs[1])
        for (size_t i = 0; i < page_size / sizeof *to; i++)
            ((volatile uint64_t *)to)[i] = from[i];
}

static int save(struct saved_map *map, size_t *saved_bytes)
{
    size_t pages = map->size / page_size, room = map->size + 2 * pages;
    map->saved = (void *)syscall(SYS_mmap, NULL, room, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (map->saved == MAP_FAILED)
        return errno;
    syscall(SYS_madvise, map->saved, room, MADV_DONTFORK);
    map->was_resident = (unsigned char *)map->saved + map->size;
    map->is_resident = map->was_resident + pages;
    if (syscall(SYS_mincore, map->live, map->size, map->was_resident))
        return errno;
    for (size_t page = 0, at = 0; page < pages; page++, at += page_size / sizeof *map->live) {
        if (!(map->was_resident[page] & 1))
            continue;
        if ((*saved_bytes += page_size) > MAX_SAVED_BYTES)
            return EFBIG;
        put_page(map->saved + at, map->live + at);
    }
    return 0;
}

void record_shared_maps(const struct repair *repairs, int count)
{
    size_t saved_bytes = 0;
    page_size = (size_t)getpagesize();
    map_count = failure = 0;
    for (const struct repair *repair = repairs; repair < repairs + count && !failure; repair++) {
        if (repair->kind != REPAIR_SHARED_MAP)
            continue;
        if (map_count == MAX_MAPS) {
            failure = EFBIG;
        } else {
            maps[map_count] = (struct saved_map){.live = (void *)repair->a, .size = repair->b};
            failure = save(&maps[map_count++], &saved_bytes);
        }
    }
}

int restore_shared_maps(void)
{
    for (struct saved_map *map = maps; map < maps + map_count && !failure; map++) {
        if (syscall(SYS_mincore, map->live, map->size, map->is_resident))
            return errno;
        size_t pages = map->size / page_size;
        for (size_t page = 0, at = 0; page < pages; page++, at += page_size / sizeof *map->live)
            if ((map->was_resident[page] | map->is_resident[page]) & 1)
                put_page(map->live + at, map->saved + at);
    }
    return failure;
}
