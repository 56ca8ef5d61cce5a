/* Takes messages on port 2121, and aborts on one that begins with "PANIC".
 *
 * receiver udp|tcp [answer] [deaf] [join=GROUP] [bind=ADDRESS] [reply-port=N]
 *
 * It never replies, unless it is to answer. A deaf one reads nothing. One that has joined a group
 * also announces itself there.
 */
#include <arpa/inet.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char **options;

static const char *option(const char *name)
{
    for (char **each = options; *each; each++)
        if (!strncmp(*each, name, strlen(name)))
            return *each + strlen(name);
    return NULL;
}

static void require(int is_met, const char *what)
{
    if (!is_met) {
        perror(what);
        exit(1);
    }
}

static struct addrinfo *address_of(const char *host, const char *port)
{
    struct addrinfo *found, numeric = {.ai_flags = AI_NUMERICHOST};
    require(!getaddrinfo(host, port, &numeric, &found), host);
    return found;
}

static void join(int server, const char *name)
{
    struct addrinfo *group = address_of(name, "2122");
    struct group_req request = {0};
    memcpy(&request.gr_group, group->ai_addr, group->ai_addrlen);
    int level = group->ai_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
    require(!setsockopt(server, level, MCAST_JOIN_GROUP, &request, sizeof request), "join");
    require(sendto(server, "here", 4, 0, group->ai_addr, group->ai_addrlen) == 4, "announce");
}

static void take(const char *message)
{
    static volatile int letters;
    /* A branch for each letter, so that coverage leads the way. */
    if (message[0] == 'P' && ++letters && message[1] == 'A' && ++letters && message[2] == 'N' &&
        ++letters && message[3] == 'I' && ++letters && message[4] == 'C')
        abort();
}

int main(int count, char **arguments)
{
    (void)count;
    options = arguments + 1;
    signal(SIGPIPE, SIG_IGN);
    struct addrinfo *own = address_of(option("bind=") ? option("bind=") : "0.0.0.0", "2121");
    int is_stream = option("tcp") != NULL, answers = option("answer") != NULL;
    int reply_port = option("reply-port=") ? atoi(option("reply-port=")) : 0;
    int server = socket(own->ai_family, is_stream ? SOCK_STREAM : SOCK_DGRAM, 0);
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    require(!bind(server, own->ai_addr, own->ai_addrlen), "bind");
    require(!is_stream || !listen(server, 8), "listen");
    if (option("join="))
        join(server, option("join="));
    while (option("deaf"))
        pause();
    for (;;) {
        int peer = is_stream ? accept(server, NULL, NULL) : server;
        for (;;) {
            char message[256] = "";
            struct sockaddr_in6 from;
            socklen_t size = sizeof from;
            ssize_t length = recvfrom(peer, message, 255, 0, (struct sockaddr *)&from, &size);
            if (is_stream && length <= 0)
                break;
            take(message);
            if (reply_port)
                from.sin6_port = htons(reply_port);
            if (answers)
                sendto(peer, "200 ok\r\n", 8, 0, (struct sockaddr *)&from, size);
        }
        close(peer);
    }
}
