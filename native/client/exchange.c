/* One exchange with a server that has one task: send, wait until it blocks, and read its reply.
 *
 * This judges nothing. It leaves what /proc said of the server for the caller, who knows which
 * calls mean idleness. _target/executors/native_player.py is the other end. */
#include <poll.h>

#include "client/wire.h"

/* A server that is still running after so many turns is left to the caller, who has the limits. */
#define MAX_TURNS 4

struct wire {
    struct look look;  /* as of just before the reply was read */
    int32_t output_fd; /* what the server prints */
    int32_t is_tcp;
    uint64_t sent;
    char reply[64 << 10];
};

/* The result's low bits. The others are the size of the reply. */
enum {
    HAS_MORE = 1,  /* the connection or the output still has something to read, if only its end */
    CUT_SHORT = 2, /* only `sent` bytes went, and nothing else was done */
    FLAG_BITS = 2,
};

/* With no `stream` (-1) it only waits, and with no bytes it sends nothing. */
EXPORT long exchange(struct wire *wire, int stream, const char *request, size_t size)
{
    if ((wire->sent = send_request(stream, request, size)) < size)
        return CUT_SHORT;
    int turn = 0, has_more = 0;
    do {
        if (turn++ == MAX_TURNS)
            return 0;
        sched_yield();
    } while (!has_blocked(&wire->look));
    size_t got = 0, room = sizeof wire->reply;
    if (stream >= 0)
        got = read_reply(stream, wire->is_tcp, wire->reply, room, &has_more);
    has_more = has_more || got == room || poll(&(struct pollfd){wire->output_fd, POLLIN, 0}, 1, 0);
    return (long)(got << FLAG_BITS) | (has_more ? HAS_MORE : 0);
}
