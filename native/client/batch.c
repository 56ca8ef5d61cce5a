/* Plays one case after another on a child that rewinds itself, with requests rendered beforehand.
 *
 * It knows no protocol and gives no verdict: it keeps the raw replies and the coverage. Whatever is
 * not the usual course of a case goes back to _target/executors/batches.py, the other end. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>

#include "client/usual_file.h"
#include "client/wire.h"
#include "fork_server/resting.h"
#include "map.h"
#include "shared.h"

#define MAX_WAITS 16
#define MAX_LISTENERS 8
#define MAX_REPLY_BYTES (64 << 10)
#define UNBLOCKING_BYTES 4096 /* a server cannot have been blocked on a buffer that held less */
/* A server that runs for more turns and more time than these is left to the caller's limits. */
#define MAX_TURNS 4
#define LONGEST_STEP_US 5000
#define LONGEST_REWIND_US 100000

enum stop {
    GOES_ON,
    DONE,        /* no script is left, or no room for its results */
    HAS_CHORES,  /* after a case: the server has changed files or hit a trap */
    UNREWOUND,   /* after a case: the child does not rest */
    IN_STEP,     /* within a case: its last request has gone, and the caller must await the reply */
    SPOILT,      /* within a case, which cannot go on */
    SERVER_LOST,
};

enum connection { NONE, NEW, KEPT };
enum ending { STAYED, HUNG_UP, CLOSED, EXITED };
enum watched { OUTPUT, FILE_CHANGES, STREAM, LISTENERS };

struct script {
    int32_t first_step, step_count, has_teardown;
};

struct result {
    int32_t step_count, ending, wait_status, duration_us, replies_start;
    int32_t output_start, output_end, features_start, features_end; /* output is in `replies` */
};

struct batch {
    struct look look;
    /* The server is idle if /proc shows a call that begins and ends like one of these. */
    struct {
        char head[64], tail[64];
    } waits[MAX_WAITS];
    char last_id[64];
    siginfo_t end_signals[2]; /* the second says to keep the connection */
    struct pollfd watched[LISTENERS + MAX_LISTENERS];
    int32_t wait_count, watched_count, child, channel, reconnects, has_chores, connection;
    struct sockaddr_in6 server; /* or a sockaddr_in */
    struct usual_file usual_file;

    struct shared *shared;
    const uint8_t *counts, *cleanup; /* as in a snapshot; all three have `map_size` bytes */
    uint8_t *earlier;
    const struct script *scripts;
    const char *requests;
    const int32_t *request_ends; /* by step, after a 0 */
    struct result *results;
    char *replies;
    int32_t *reply_ends; /* by step */
    uint32_t *features;
    int32_t map_size, script_count, replies_room, features_room;
    int32_t next, replies_used, features_used;
};

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000ll + now.tv_nsec / 1000;
}

static int resting(const struct batch *batch)
{
    return __atomic_load_n(&batch->shared->resting, __ATOMIC_ACQUIRE);
}

/* Closes the connection. A new socket gets its number, so the caller's object for it stays good. */
static int disconnect(struct batch *batch)
{
    int fresh = socket(batch->server.sin6_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int is_replaced = dup3(fresh, batch->watched[STREAM].fd, O_CLOEXEC) >= 0;
    close(fresh);
    batch->connection = NONE;
    return is_replaced;
}

/* Like `connect_to` in _target/client/connection.py. On loopback, a second call finds it made. */
static int connect_anew(const struct batch *batch)
{
    int stream = batch->watched[STREAM].fd;
    struct sockaddr_in6 any = {.sin6_family = batch->server.sin6_family};
    if (bind(stream, (void *)&any, sizeof any))
        return 0;
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    const void *server = &batch->server;
    return !connect(stream, server, sizeof any) ||
           (errno == EINPROGRESS && !connect(stream, server, sizeof any));
}

static int begin_case(struct batch *batch)
{
    memcpy(batch->shared->map, batch->counts, (size_t)batch->map_size);
    struct order order = {.may_rewind = ORDER_GO_ON};
    if (batch->connection != KEPT) {
        struct sockaddr_in6 own = {0};
        if ((batch->connection == NONE && !connect_anew(batch)) ||
            getsockname(batch->watched[STREAM].fd, (void *)&own, &(socklen_t){sizeof own}))
            return 0;
        order = (struct order){ntohs(own.sin6_port), 1};
    }
    batch->shared->resting = batch->shared->crash.signal = 0;
    if (send(batch->channel, &order, sizeof order, MSG_NOSIGNAL) != sizeof order)
        return 0;
    int32_t report[2] = {batch->child, 0};
    if (batch->connection != KEPT &&
        recv(batch->channel, report, sizeof report, 0) != sizeof report)
        return 0;
    batch->connection = KEPT;
    return report[0] == batch->child && !report[1];
}

static int is_known_wait(const struct batch *batch)
{
    const char *call = batch->look.call;
    size_t size = strlen(call);
    for (int i = 0; i < batch->wait_count; i++) {
        const char *head = batch->waits[i].head, *tail = batch->waits[i].tail;
        if (!strncmp(call, head, strlen(head)) && strlen(tail) <= size &&
            !strcmp(call + size - strlen(tail), tail))
            return 1;
    }
    return 0;
}

/* Whether the child has come to a known wait or to its end, and nothing else has happened. */
static int await_idleness(struct batch *batch, int64_t deadline_us)
{
    int turn = 0;
    do {
        if (turn++ >= MAX_TURNS && now_us() > deadline_us)
            return 0;
        sched_yield();
    } while (!has_blocked(&batch->look));
    return (resting(batch) || is_known_wait(batch)) && !batch->shared->crash.signal &&
           !strcmp(batch->look.last_id, batch->last_id);
}

static int await_reply(struct batch *batch, int *has_ended)
{
    int64_t deadline_us = now_us() + LONGEST_STEP_US;
    size_t room = MAX_REPLY_BYTES, size;
    nfds_t listener_count = (nfds_t)batch->watched_count - LISTENERS;
    do {
        if (!await_idleness(batch, deadline_us))
            return 0;
        char *reply = batch->replies + batch->replies_used;
        size = read_reply(batch->watched[STREAM].fd, 1, reply, room, has_ended);
        batch->replies_used += (int32_t)size;
        room -= size;
        if (!room || (listener_count && poll(batch->watched + LISTENERS, listener_count, 0)))
            return 0;
    } while (size >= UNBLOCKING_BYTES);
    return *has_ended ? !batch->reconnects : !resting(batch);
}

static enum stop play_steps(struct batch *batch, const struct script *script, struct result *result)
{
    int has_ended = 0;
    while (result->step_count < script->step_count && !has_ended) {
        int step = script->first_step + result->step_count++, start = batch->request_ends[step];
        size_t size = (size_t)(batch->request_ends[step + 1] - start);
        if (batch->replies_room - batch->replies_used < 2 * MAX_REPLY_BYTES ||
            send_request(batch->watched[STREAM].fd, batch->requests + start, size) < size)
            return SPOILT;
        int is_usual = await_reply(batch, &has_ended);
        batch->reply_ends[step] = batch->replies_used;
        if (!is_usual)
            return IN_STEP;
    }
    result->ending = resting(batch) ? EXITED : has_ended ? CLOSED : script->has_teardown;
    return GOES_ON;
}

/* As `LocalPlayer.hang_up` does. */
static int hang_up(struct batch *batch)
{
    uint8_t *map = batch->shared->map;
    size_t size = (size_t)batch->map_size;
    int has_exited = resting(batch);
    if (!has_exited)
        memcpy(batch->earlier, map, size);
    if (!disconnect(batch) || (!has_exited && !await_idleness(batch, now_us() + LONGEST_STEP_US)))
        return 0;
    if (batch->cleanup)
        add_counts(map, batch->cleanup, size);
    if (!has_exited)
        put_back_counts(map, batch->earlier, size);
    return 1;
}

static int rewind_child(struct batch *batch)
{
    siginfo_t *order = &batch->end_signals[batch->connection == KEPT];
    syscall(SYS_rt_tgsigqueueinfo, batch->child, batch->child, order->si_signo, order);
    int64_t deadline_us = now_us() + LONGEST_REWIND_US;
    for (sched_yield(); !resting(batch); sched_yield()) {
        int has_ended = has_blocked(&batch->look) &&
                        (!*batch->look.call || !strcmp(batch->look.call, "-1 0x0 0x0\n"));
        if (has_ended || now_us() > deadline_us)
            return 0;
    }
    return 1;
}

/* A timer may have made the server do more, just before it was stopped. */
static enum stop look_after_case(struct batch *batch, struct result *result)
{
    const struct pollfd *watched = batch->watched;
    poll(batch->watched, (nfds_t)batch->watched_count, 0);
    for (int i = LISTENERS; i < batch->watched_count; i++)
        if (watched[i].revents)
            return SPOILT;
    int is_kept = resting(batch) == RESTING_WITH_CONNECTION && !watched[STREAM].revents;
    if (batch->shared->crash.signal ||
        (batch->connection == KEPT && !is_kept && !disconnect(batch)))
        return SPOILT;
    if (watched[OUTPUT].revents) {
        char *output = batch->replies + batch->replies_used;
        ssize_t size = read(watched[OUTPUT].fd, output, MAX_REPLY_BYTES);
        result->output_start = batch->replies_used;
        result->output_end = batch->replies_used += size > 0 ? (int32_t)size : 0;
        if (size == MAX_REPLY_BYTES) /* a server may have made the pipe larger */
            return SPOILT;
    }
    if (watched[FILE_CHANGES].revents &&
        !restore_usual_file(&batch->usual_file, watched[FILE_CHANGES].fd))
        return HAS_CHORES;
    return batch->has_chores || batch->shared->traps.needs_worker ? HAS_CHORES : GOES_ON;
}

static enum stop play_case(struct batch *batch, const struct script *script, struct result *result)
{
    if (!begin_case(batch))
        return SERVER_LOST;
    enum stop stop = play_steps(batch, script, result);
    if (stop)
        return stop;
    if (result->ending != STAYED && !hang_up(batch))
        return SPOILT;
    result->features_start = batch->features_used;
    result->features_end = batch->features_used +=
        (int32_t)collect_features((const uint64_t *)batch->shared->map, (size_t)batch->map_size,
                                  batch->features + batch->features_used);
    result->wait_status = resting(batch) & 0xff00;
    return resting(batch) || rewind_child(batch) ? look_after_case(batch, result) : UNREWOUND;
}

/* Plays the scripts from `next` on, which it leaves just behind the one that it stops at. */
EXPORT int play_batch(struct batch *batch)
{
    enum stop stop = GOES_ON;
    while (!stop) {
        if (batch->next == batch->script_count ||
            batch->features_room - batch->features_used < batch->map_size ||
            batch->replies_room - batch->replies_used < 3 * MAX_REPLY_BYTES)
            return DONE;
        int64_t began_us = now_us();
        struct result *result = &batch->results[batch->next];
        *result = (struct result){.replies_start = batch->replies_used};
        stop = play_case(batch, &batch->scripts[batch->next++], result);
        result->duration_us = (int32_t)(now_us() - began_us);
    }
    return stop;
}
