/* One exchange with a server that has one task: send, wait until it blocks, and read its reply.
 *
 * This judges nothing. It leaves what /proc said of the server for the caller, who knows which
 * calls mean idleness. _target/executors/native_player.py is the other end. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* A server that is still running after so many turns is left to the caller, who has the limits. */
#define MAX_TURNS 4

struct wire {
    int32_t call_fd;    /* the task's /proc/N/syscall */
    int32_t last_id_fd; /* has the id of the newest task */
    int32_t output_fd;  /* what the server prints */
    int32_t is_tcp;
    int64_t sent;
    char call[256], last_id[64]; /* the two files' texts, as of just before the reply was read */
    char reply[64 << 10];
};

/* The result's low bits. The others are the size of the reply. */
enum {
    HAS_MORE = 1,  /* the connection or the output still has something to read, if only its end */
    CUT_SHORT = 2, /* only `sent` bytes went, and nothing else was done */
    FLAG_BITS = 2,
};

static void read_text(int fd, char *text, size_t room)
{
    ssize_t size = pread(fd, text, room - 1, 0);
    text[size > 0 ? size : 0] = 0;
}

/* The worker shares its core with the server, which so runs until it blocks. */
static int await_blocking(struct wire *wire)
{
    for (int turn = 0; turn < MAX_TURNS; turn++) {
        sched_yield();
        read_text(wire->call_fd, wire->call, sizeof wire->call);
        if (strncmp(wire->call, "running", strlen("running"))) {
            read_text(wire->last_id_fd, wire->last_id, sizeof wire->last_id);
            return 1;
        }
    }
    return 0;
}

static long read_reply(struct wire *wire, int stream)
{
    size_t size = 0;
    for (;;) {
        ssize_t got = recv(stream, wire->reply + size, sizeof wire->reply - size, MSG_DONTWAIT);
        if (got <= 0)
            return (long)(size << FLAG_BITS) | (got == 0 || errno != EAGAIN ? HAS_MORE : 0);
        /* Nagle's algorithm holds the server's next reply back until this one is acknowledged. */
        if (wire->is_tcp)
            setsockopt(stream, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
        if ((size += (size_t)got) == sizeof wire->reply)
            return (long)(size << FLAG_BITS) | HAS_MORE;
    }
}

/* With no `stream` (-1) it only waits, and with no bytes it sends nothing. */
EXPORT long exchange(struct wire *wire, int stream, const char *request, size_t size)
{
    if (size) {
        ssize_t sent = send(stream, request, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        wire->sent = sent > 0 ? sent : 0;
        if ((size_t)wire->sent < size)
            return CUT_SHORT;
    }
    if (!await_blocking(wire))
        return 0;
    long result = stream < 0 ? 0 : read_reply(wire, stream);
    return result | (poll(&(struct pollfd){wire->output_fd, POLLIN, 0}, 1, 0) ? HAS_MORE : 0);
}
