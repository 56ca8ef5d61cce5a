/* A chat server whose faults lie between its clients. Usage: lobby [TRAIT]
 *
 * "later"     The topic's length outlives the client that set it, but its text does not.
 * "together"  A second login under one name takes the first's outbox, which SAY then uses.
 * "eof"       A request ends when the client half-closes, and a long one aborts. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(text, name) (!strcoll(text, name))
#define SEATS 8

static struct client {
    char name[32], line[256], *outbox;
    size_t filled;
    int ticket;
} clients[SEATS];
static struct pollfd watched[SEATS + 1];
static const char *trait = "";
static char *volatile topic;
static int topic_length, tickets = 7000, resets;

static __attribute__((noinline)) void show_topic(int fd) { dprintf(fd, "200 %c\r\n", *topic); }

static __attribute__((noinline)) void say(int seat, const char *text)
{
    *(volatile char *)clients[seat].outbox = *text;
    for (int other = 0; other < SEATS; other++)
        if (other != seat && *clients[other].name)
            dprintf(watched[other].fd, "100 %s\r\n", text);
    dprintf(watched[seat].fd, "250 said\r\n");
}

static void log_in(int seat, const char *name)
{
    static char outboxes[SEATS];
    for (int other = 0; other < SEATS; other++)
        if (other != seat && IS(clients[other].name, name) && IS(trait, "together"))
            clients[other].outbox = NULL;
    snprintf(clients[seat].name, sizeof clients[seat].name, "%s", name);
    clients[seat].outbox = &outboxes[seat];
    clients[seat].ticket = ++tickets;
    dprintf(watched[seat].fd, "230 ticket %d\r\n", tickets);
}

static int holds_ticket(int ticket)
{
    for (int seat = 0; seat < SEATS; seat++)
        if (ticket && clients[seat].ticket == ticket)
            return 1;
    return 0;
}

static void answer(int seat, char *line)
{
    int fd = watched[seat].fd;
    const char *verb = strtok(line, " \r\n") ?: "", *word = strtok(NULL, "\r\n") ?: "";
    if (IS(verb, "LOGIN") && *word) log_in(seat, word);
    else if (IS(verb, "SAY") && *clients[seat].name) say(seat, word);
    else if (IS(verb, "TOPIC")) topic = "text", topic_length = 4, dprintf(fd, "200 set\r\n");
    else if (IS(verb, "SHOW") && topic_length) show_topic(fd);
    else if (IS(verb, "CHECK")) dprintf(fd, "%d\r\n", holds_ticket(atoi(word)) ? 200 : 550);
    else if (IS(verb, "RESETS")) dprintf(fd, "%d\r\n", 200 + resets);
    else if (IS(verb, "FLOOD")) {
        for (int i = 0; i < 8; i++)
            dprintf(watched[!seat].fd, "100 %*s\r\n", 1 << 20, "");
        dprintf(fd, "250 sent\r\n");
    } else dprintf(fd, "500 what\r\n");
}

static __attribute__((noinline)) void answer_at_end(int seat)
{
    if (clients[seat].filled > 40)
        abort();
    dprintf(watched[seat].fd, "200 %zu bytes\r\n", clients[seat].filled);
}

static void leave(int seat)
{
    close(watched[seat].fd);
    watched[seat].fd = -1;
    clients[seat] = (struct client){0};
    if (IS(trait, "later"))
        topic = NULL;
}

static void hear(int seat)
{
    struct client *client = &clients[seat];
    char byte;
    long size = read(watched[seat].fd, &byte, 1);
    if (size <= 0) {
        resets += size < 0 && errno == ECONNRESET;
        if (IS(trait, "eof"))
            answer_at_end(seat);
        else if (!size)
            dprintf(watched[seat].fd, "221 bye\r\n");
        leave(seat);
        return;
    }
    if (client->filled < sizeof client->line - 1)
        client->line[client->filled++] = byte;
    if (byte == '\n' && !IS(trait, "eof")) {
        client->line[client->filled] = 0;
        client->filled = 0;
        answer(seat, client->line);
    }
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {AF_INET, htons(4242), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    trait = argc > 1 ? argv[1] : trait;
    signal(SIGPIPE, SIG_IGN);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (int seat = 0; seat <= SEATS; seat++)
        watched[seat] = (struct pollfd){seat < SEATS ? -1 : listener, POLLIN, 0};
    while (poll(watched, SEATS + 1, -1) >= 0 || errno == EINTR) {
        int vacant = -1;
        for (int seat = SEATS; seat--;) {
            if (watched[seat].fd < 0) vacant = seat;
            else if (watched[seat].revents) hear(seat);
        }
        if (watched[SEATS].revents && vacant >= 0) {
            watched[vacant] = (struct pollfd){accept(listener, NULL, NULL), POLLIN, 0};
            if (!IS(trait, "eof"))
                dprintf(watched[vacant].fd, "220 ready\r\n");
        }
    }
}
