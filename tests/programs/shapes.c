/* One small service in every shape of server. Usage: shapes TRAIT...
 *
 * With the trait "faulty", a long NAME after LOGIN crashes it. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* The same, but its operands are not logged, so a campaign meets only the faults in its seeds. */
#define strcmp strcoll

#define PORT 4242
#define WORKERS 3

struct session {
    int fd, logged_in, count;
    struct sockaddr_storage peer;
    socklen_t peer_size;
};

static char **traits;
static int listener, other_port = -1, private_total, *total = &private_total;
static volatile int sink;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t sweeping;

static int has(const char *trait)
{
    for (char **each = traits; *each; each++)
        if (!strcmp(*each, trait))
            return 1;
    return 0;
}

static void say(struct session *session, int code, int value)
{
    char text[32];
    int size = sprintf(text, "%d %d\r\n", code, value);
    struct sockaddr *peer = session->peer_size ? (void *)&session->peer : NULL;
    sendto(session->fd, text, size, MSG_NOSIGNAL, peer, session->peer_size);
}

static int bind_at(int type, const char *host, int port)
{
    struct sockaddr_in6 six = {AF_INET6, htons(port), .sin6_addr = in6addr_any};
    struct sockaddr_in four = {AF_INET, htons(port), {inet_addr(host)}, {0}};
    int is_six = inet_pton(AF_INET6, host, &six.sin6_addr);
    int fd = socket(is_six ? AF_INET6 : AF_INET, type, 0), on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof on);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (is_six ? bind(fd, (void *)&six, sizeof six) : bind(fd, (void *)&four, sizeof four))
        exit(4);
    listen(fd, 8);
    return fd;
}

static int bind_unix(int type, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strcpy(address.sun_path, path);
    if (*path == '@')
        *address.sun_path = 0;
    int fd = socket(AF_UNIX, type, 0);
    if (bind(fd, (void *)&address, offsetof(struct sockaddr_un, sun_path) + strlen(path)))
        exit(4);
    listen(fd, 8);
    return fd;
}

static __attribute__((noinline)) void store_name(const char *name)
{
    if (strlen(name) > 24 && has("faulty"))
        sink = *(volatile int *)(long)(sink & 0);
}

static int handle_datagram_request(struct session *session, const char *verb, const char *word)
{
    struct sockaddr_in *peer = (void *)&session->peer;
    if (!strcmp(verb, "PORT")) say(session, 211, ntohs(peer->sin_port));
    else if (!strcmp(verb, "WHERE")) say(session, session->fd == listener ? 201 : 202, 0);
    else if (!strcmp(verb, "MOVE")) {
        session->fd = other_port = bind_at(SOCK_DGRAM, "127.0.0.1", 0);
        say(session, 200, 0);
    } else if (!strcmp(verb, "TELL")) {
        *peer = (struct sockaddr_in){AF_INET, htons(68), {inet_addr(word)}, {0}};
        say(session, 200, 0);
    } else if (!strcmp(verb, "ATTACH"))
        say(session, connect(listener, (void *)peer, session->peer_size) ? 500 : 200, 0);
    else if (!strcmp(verb, "ATTACHED"))
        say(session, getpeername(listener, (void *)peer, &session->peer_size) ? 500 : 200, 0);
    else if (!strcmp(verb, "SHUT")) shutdown(listener, SHUT_RDWR), exit(0);
    else return 0;
    return 1;
}

static __attribute__((noinline)) void count_up(void)
{
    for (int i = 0; i < 1000000; i++)
        sink++;
}

static __attribute__((noinline)) void churn(void)
{
    for (;;)
        count_up();
}

static void tick_until_input(int fd, int ms)
{
    do
        sink++;
    while (!poll(&(struct pollfd){fd, POLLIN, 0}, 1, ms));
}

/* Those that eat memory and tasks stop by themselves, far short of harming the machine. */
static int handle_ill_request(struct session *session, const char *verb, int amount)
{
    int ends[2];
    if (!strcmp(verb, "SPIN")) for (;;) sink++;
    else if (!strcmp(verb, "DEADLOCK")) pthread_mutex_lock(&lock), pthread_mutex_lock(&lock);
    else if (!strcmp(verb, "STALL")) say(session, 200, 0), pthread_mutex_lock(&lock), pthread_mutex_lock(&lock);
    else if (!strcmp(verb, "SEMAPHORE")) semop(semget(IPC_PRIVATE, 1, 0600), &(struct sembuf){0, -1, 0}, 1);
    else if (!strcmp(verb, "MESSAGE")) msgrcv(msgget(IPC_PRIVATE, 0600), ends, 0, 0, 0);
    else if (!strcmp(verb, "FLOCK")) flock(creat("lock", 0600), LOCK_EX), flock(creat("lock", 0600), LOCK_EX);
    else if (!strcmp(verb, "PIPE")) sink = pipe(ends) || read(ends[0], ends, 1);
    else if (!strcmp(verb, "LATER")) poll(&(struct pollfd){session->fd, 0, 0}, 1, amount), abort();
    else if (!strcmp(verb, "BABBLE")) for (;;) say(session, 150, 1000000000);
    else if (!strcmp(verb, "SILENT")) return 1;
    else if (!strcmp(verb, "TICK")) return tick_until_input(session->fd, amount), 1;
    else if (!strcmp(verb, "SLEEP")) sleep(600);
    else if (!strcmp(verb, "EXIT")) exit(amount);
    else if (!strcmp(verb, "LEAVE")) exit(0);
    else if (!strcmp(verb, "RAISE")) raise(amount);
    else if (!strcmp(verb, "CHURN")) churn();
    else if (!strcmp(verb, "CRASH")) sink = *(volatile int *)(long)(sink & 0);
    else if (!strcmp(verb, "EAT")) {
        for (int i = 0; i < amount && i < 200; i++)
            sink = *(volatile char *)memset(malloc(1 << 20), sink | 1, 1 << 20);
    } else if (!strcmp(verb, "RESERVE")) {
        mmap(NULL, 1l << 36, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    } else if (!strcmp(verb, "BREED")) {
        for (int i = 0; i < amount && i < 100; i++)
            if (!fork()) for (close(session->fd);;) pause();
    } else if (!strcmp(verb, "DOUBLE")) {
        for (int i = 0; i < amount && i < 6; i++) fork();
        for (;;) sink++;
    } else if (!strcmp(verb, "CHILD")) {
        if (!fork()) poll(&(struct pollfd){session->fd, 0, 0}, 1, amount), _exit(0);
        wait(NULL);
    } else if (!strcmp(verb, "DATA")) {
        accept(bind_at(SOCK_STREAM, "127.0.0.1", 0), NULL, NULL);
    } else if (!strcmp(verb, "PATIENT")) {
        pthread_mutex_lock(&lock);
        pthread_cond_timedwait(&changed, &lock, &(struct timespec){time(NULL) + 600, 0});
        pthread_mutex_unlock(&lock);
    } else return 0;
    say(session, 200, 0);
    return 1;
}

/* Returns whether the connection stays open. */
static int handle(struct session *session, const char *line)
{
    char verb[16] = "", word[256] = "";
    sscanf(line, "%15s %255s", verb, word);
    if (!strcmp(verb, "LOGIN")) session->logged_in = 1, say(session, 230, 0);
    else if (!strcmp(verb, "NAME") && session->logged_in) store_name(word), say(session, 250, 0);
    else if (!strcmp(verb, "COUNT")) say(session, 200 + ++session->count % 100, 0);
    else if (!strcmp(verb, "TOTAL")) say(session, 200 + ++*total % 100, 0);
    else if (!strcmp(verb, "TWICE")) say(session, 150, 0), say(session, 226, 0);
    else if (!strcmp(verb, "SIZE")) say(session, 213, strlen(line));
    else if (!strcmp(verb, "WRITE")) say(session, creat(word, 0600) < 0 ? 550 : 250, 0);
    else if (!strcmp(verb, "FIND")) say(session, access(word, F_OK) ? 550 : 250, 0);
    else if (!strcmp(verb, "SWEEP") && has("sweeps")) sem_post(&sweeping), say(session, 200, 0);
    else if (!strcmp(verb, "QUIT")) return say(session, 221, 0), 0;
    else if (!(has("udp") && handle_datagram_request(session, verb, word)) &&
             !(has("ill") && handle_ill_request(session, verb, atoi(word))))
        say(session, 500, 0);
    return !has("closes");
}

static struct session welcome(int fd)
{
    struct session session = {.fd = fd, .logged_in = has("closes")};
    if (!has("closes"))
        say(&session, 220, 0);
    return session;
}

static int read_and_handle(struct session *session)
{
    char text[2048] = "";
    long size = has("polls") || (has("polls-later") && session->logged_in)
                    ? recv(session->fd, text, sizeof text - 1, MSG_DONTWAIT)
                    : read(session->fd, text, sizeof text - 1);
    return size < 0 ? errno == EAGAIN : size && handle(session, text);
}

static void *serve(void *fd)
{
    struct session session = welcome((int)(long)fd);
    char line[2048];
    if (has("stdio")) {
        dup2(session.fd, STDIN_FILENO);
        while (fgets(line, sizeof line, stdin) && handle(&session, line)) {
        }
        exit(0);
    }
    while (read_and_handle(&session)) {
    }
    close(session.fd);
    return NULL;
}

static void poll_listener(void)
{
    while (has("naps") && !poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0))
        usleep(1000);
    while (has("never-blocks") && !poll(&(struct pollfd){listener, POLLIN, 0}, 1, 0)) {
    }
}

static void *next_client(void) { return poll_listener(), (void *)(long)accept(listener, NULL, NULL); }

static void *accept_and_serve(void *unused)
{
    for (;;)
        serve(next_client());
    return unused;
}

static void serve_datagrams(void)
{
    /* Workers take turns, so none can keep a login to itself. */
    for (struct session session = {.logged_in = has("prefork")};;) {
        struct pollfd both[] = {{listener, POLLIN, 0}, {other_port, POLLIN, 0}};
        char text[4096] = "";
        poll_listener();
        if (other_port >= 0)
            poll(both, 2, -1);
        session.fd = both[1].revents ? other_port : listener;
        session.peer_size = sizeof session.peer;
        recvfrom(session.fd, text, sizeof text - 1, 0, (void *)&session.peer, &session.peer_size);
        handle(&session, text);
    }
}

static int await_either(int epoll, int client)
{
    struct pollfd both[] = {{client, POLLIN, 0}, {listener, POLLIN, 0}};
    struct epoll_event event;
    fd_set set;
    if (has("nested")) { /* as where a library hands its epoll set to the program's loop */
        FD_ZERO(&set);
        FD_SET(epoll, &set);
        select(epoll + 1, &set, NULL, NULL, NULL);
    }
    if (has("poll"))
        return poll(both, 2, -1), both[0].revents ? client : listener;
    if (!has("select"))
        return epoll_wait(epoll, &event, 1, -1) > 0 ? event.data.fd : -1;
    FD_ZERO(&set);
    FD_SET(client < 0 ? listener : client, &set);
    select(FD_SETSIZE, &set, NULL, NULL, NULL);
    return client < 0 ? listener : client;
}

static void run_event_loop(void)
{
    int epoll = epoll_create1(0), events = EPOLLIN | (has("edge") ? EPOLLET : 0);
    epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &(struct epoll_event){events, {.fd = listener}});
    /* One for each client, as epoll goes on reporting a client that is not read. */
    static struct session sessions[FD_SETSIZE];
    for (int newest = -1;;) {
        int fd = await_either(epoll, newest);
        if (fd == listener) {
            newest = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
            if (newest < 0 || newest >= FD_SETSIZE) {
                close(newest), newest = -1;
                continue;
            }
            sessions[newest] = welcome(newest);
            epoll_ctl(epoll, EPOLL_CTL_ADD, newest, &(struct epoll_event){events, {.fd = newest}});
        } else if (fd >= 0 && !read_and_handle(&sessions[fd])) {
            close(fd);
            newest = fd == newest ? -1 : newest;
        }
    }
}

/* A pool whose threads take connections from the one that accepts them. */
static void *queued;

static void *serve_from_queue(void *unused)
{
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!queued)
            pthread_cond_wait(&changed, &lock);
        void *client = queued;
        queued = NULL;
        pthread_mutex_unlock(&lock);
        serve(client);
    }
    return unused;
}

static void hand_over(void *client)
{
    pthread_t thread;
    char fd[16];
    if (has("queue")) {
        pthread_mutex_lock(&lock);
        queued = client;
        pthread_mutex_unlock(&lock);
        pthread_cond_signal(&changed);
    } else if (has("threads")) {
        pthread_create(&thread, NULL, serve, client);
        pthread_detach(thread);
    } else if (fork()) {
        close((int)(long)client);
    } else if (has("re-exec")) {
        sprintf(fd, "%ld", (long)client);
        setenv("CLIENT", fd, 1);
        execv("/proc/self/exe", traits);
    } else {
        serve(client);
        exit(0);
    }
}

/* A background thread that a request sets going. */
static void *sweep(void *unused)
{
    for (sem_wait(&sweeping);;)
        usleep(1000);
    return unused;
}

static void open_sockets(void)
{
    int type = has("udp") ? SOCK_DGRAM : SOCK_STREAM;
    if (has("both")) {
        bind_unix(SOCK_STREAM, "@control");
        bind_at(SOCK_STREAM + SOCK_DGRAM - type, "127.0.0.1", PORT + 1);
    }
    if (has("per-interface"))
        bind_at(type, "0.0.0.0", PORT), bind_at(type, "::1", PORT);
    if (has("unix") || has("abstract"))
        listener = bind_unix(type, has("unix") ? "shapes.sock" : "@shapes");
    else
        listener = bind_at(type, has("ipv6") ? "::1" : has("any6") ? "::" : "127.0.0.1", PORT);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    traits = argv;
    if (argc && getenv("CLIENT"))
        return serve((void *)atol(getenv("CLIENT"))), 0;
    if (has("daemon") && (fork() || setsid() < 0 || fork()))
        return 0;
    if (has("shared"))
        total = mmap(NULL, sizeof *total, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    open_sockets();
    if (has("loads"))
        usleep(2600 * 1000);
    if (has("sweeps") && !sem_init(&sweeping, 0, 0))
        pthread_create(&thread, NULL, sweep, NULL);
    if (has("chroot") && (chroot(".") || chdir("/")))
        return 5;
    if (has("drops") && (setgid(65534) || setuid(65534)))
        return 6;
    for (int i = 0; i < WORKERS; i++) {
        if (has("pool") || has("queue"))
            pthread_create(&thread, NULL, has("pool") ? accept_and_serve : serve_from_queue, NULL);
        if (has("prefork") && !fork())
            has("udp") ? serve_datagrams() : (void)accept_and_serve(NULL);
    }
    for (int status; has("gives-up");)
        if (wait(&status) > 0 && status)
            signal(SIGTERM, SIG_IGN), kill(0, SIGTERM), exit(9);
    if (has("once"))
        return serve(next_client()), 255;
    while (has("prefork"))
        if (wait(NULL) > 0 && !fork())
            has("udp") ? serve_datagrams() : (void)accept_and_serve(NULL);
    if (has("udp"))
        serve_datagrams();
    if (has("select") || has("poll") || has("epoll"))
        run_event_loop();
    if (!has("forks") && !has("threads") && !has("queue"))
        accept_and_serve(NULL);
    while (has("reaps")) {
        hand_over(next_client());
        wait(NULL);
    }
    for (signal(SIGCHLD, SIG_IGN);;)
        hand_over(next_client());
}
