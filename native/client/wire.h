/* Talking to a server that has one task, and shares its core with us. */
#pragma once

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* What /proc says of the server. */
struct look {
    int32_t call_fd;    /* the task's /proc/N/syscall */
    int32_t last_id_fd; /* has the id of the newest task */
    char call[256], last_id[64];
};

static inline void read_text(int fd, char *text, size_t room)
{
    ssize_t size = pread(fd, text, room - 1, 0);
    text[size > 0 ? size : 0] = 0;
}

/* Call after giving the server a turn. The newest task's id is read only if it has blocked. */
static inline int has_blocked(struct look *look)
{
    read_text(look->call_fd, look->call, sizeof look->call);
    if (!strncmp(look->call, "running", strlen("running")))
        return 0;
    read_text(look->last_id_fd, look->last_id, sizeof look->last_id);
    return 1;
}

/* How many bytes went. */
static inline size_t send_request(int stream, const char *request, size_t size)
{
    ssize_t sent = size ? send(stream, request, size, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    return sent > 0 ? (size_t)sent : 0;
}

/* Reads what has come, as far as there is room, and returns its size. */
static inline size_t read_reply(int stream, int is_tcp, char *reply, size_t room, int *has_ended)
{
    size_t size = 0;
    while (size < room) {
        ssize_t got = recv(stream, reply + size, room - size, MSG_DONTWAIT);
        if (got <= 0) {
            *has_ended |= got == 0 || errno != EAGAIN;
            break;
        }
        /* Nagle's algorithm holds the server's next reply back until this one is acknowledged. */
        if (is_tcp)
            setsockopt(stream, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
        size += (size_t)got;
    }
    return size;
}
