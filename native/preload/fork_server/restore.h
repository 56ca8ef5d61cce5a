/* The state that a fork server shares with its children, and that each case must find as it was. */
#pragma once

#include <stdint.h>

/* What a fork shares with its parent, and so must be put right in each child.
 * _target/server/proc/descriptors.py writes these. */
enum repair_kind {
    REPAIR_OFFSET = 1, /* a: the offset */
    REPAIR_FLAGS,      /* a: the file status flags */
    REPAIR_BACKLOG,    /* a listener: drop the connections that an earlier case left */
    REPAIR_QUEUE,      /* a pipe, event counter or socket: drop what an earlier case left */
    REPAIR_TIMER,      /* a timerfd */
    REPAIR_CONNECTION, /* the client's connection; a: close on exec */
    REPAIR_EPOLL,      /* a: close on exec */
    REPAIR_EPOLL_ITEM, /* a: the watched descriptor << 32 | its events; b: its data */
    REPAIR_EPOLL_DONE,
    REPAIR_DATAGRAMS, /* a datagram socket: drop what an earlier case left, and its peer */
    REPAIR_SHARED_MAP, /* a: its address; b: its size */
};

struct repair {
    int32_t kind, fd;
    uint64_t a, b;
};

/* As the fork server starts: note what each child must start from. */
void record_state(struct repair *repairs, int count);

/* In the fork server: note the contents of its shared maps, and put them back before each fork.
 * Returns 0, or an errno. */
void record_shared_maps(const struct repair *repairs, int count);
int restore_shared_maps(void);

/* The random stream and the clock: noted as the fork server starts, and put back in each child. */
void record_determinism(void);
void restore_determinism(void);

/* In each child: the client's new connection, set up as the first one was. -1 sets errno. */
int accept_client(int listener, uint16_t client_port);

/* Whether the next case can take over the connection that `restore_descriptors` was given: it is
 * still open both ways, and holds no bytes. If so, it is set up anew, and put in `*connection`. */
int can_keep_connection(int *connection);

/* In each child. `connection` is for REPAIR_CONNECTION, and is closed; -1 if there is none.
 * Returns 0, or an errno. */
int restore_descriptors(const struct repair *repairs, int count, int connection);

/* Last before the case begins. */
void start_timers(const struct repair *repairs, int count);
