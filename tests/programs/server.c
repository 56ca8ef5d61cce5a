/* A line server for the tests. Usage: server SHAPE [TRAIT...]
 *
 * Its requests expose the state that an executor must reset, and cause faults on demand. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* The same, but its operands are not logged, so a campaign meets only the faults in its seeds. */
#define strcmp strcoll

static char **traits;
static int listener, log_fd = -1, input_fd = -1, nameless_fd = -1, self_pipe[2];
static int private_count, *count = &private_count;
static volatile int sink;

static int has(const char *trait)
{
    for (char **each = traits; *each; each++)
        if (!strcmp(*each, trait))
            return 1;
    return 0;
}

static void say(int fd, const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text - 2, format, arguments);
    va_end(arguments);
    memcpy(text + length, "\r\n", 2);
    send(fd, text, length + 2, MSG_NOSIGNAL);
}

static void say_result(int fd, long result)
{
    if (result < 0)
        say(fd, "550 %s", strerror(errno));
    else
        say(fd, "250 done");
}

static long put(const char *path, int flags, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | flags, 0644);
    long result = fd < 0 ? -1 : write(fd, text, strlen(text));
    return fd < 0 || close(fd) ? -1 : result;
}

static void show(int fd, const char *path)
{
    struct stat status;
    char text[4096] = "";
    struct dirent **names;
    if (lstat(path, &status))
        return say_result(fd, -1);
    if (S_ISDIR(status.st_mode)) {
        for (int i = 0, total = scandir(path, &names, NULL, alphasort); i < total; i++)
            if (names[i]->d_name[0] != '.' && strlen(text) < 3000)
                strcat(strcat(text, " "), names[i]->d_name);
    } else {
        int file = open(path, O_RDONLY);
        sink = read(file, strcpy(text, " ") + 1, 2000);
        close(file);
    }
    say(fd, "211 %o%s", status.st_mode & 0777, text);
}

static int handle_file_request(int fd, const char *verb, const char *a, const char *b)
{
    struct stat status;
    char byte = '?';
    if (!strcmp(verb, "SHOW")) show(fd, a);
    else if (!strcmp(verb, "WRITE")) say_result(fd, put(a, O_TRUNC, b));
    else if (!strcmp(verb, "APPEND")) say_result(fd, put(a, O_APPEND, b));
    else if (!strcmp(verb, "MKDIR")) say_result(fd, mkdir(a, 0755));
    else if (!strcmp(verb, "REMOVE")) say_result(fd, remove(a));
    else if (!strcmp(verb, "RENAME")) say_result(fd, rename(a, b));
    else if (!strcmp(verb, "LINK")) say_result(fd, link(a, b));
    else if (!strcmp(verb, "SYMLINK")) say_result(fd, symlink(a, b));
    else if (!strcmp(verb, "CHMOD")) say_result(fd, chmod(a, strtol(b, NULL, 8)));
    else if (!strcmp(verb, "CD")) say_result(fd, chdir(a));
    else if (!strcmp(verb, "CHROOT")) say_result(fd, chroot(a) ? -1 : chdir("/"));
    else if (!strcmp(verb, "LOG")) say_result(fd, write(log_fd, a, strlen(a)));
    else if (!strcmp(verb, "NEXT")) say(fd, "211 %c", read(input_fd, &byte, 1) == 1 ? byte : '$');
    else if (!strcmp(verb, "TIME")) say(fd, "211 %ld", stat(a, &status) ? 0 : status.st_mtime);
    else if (!strcmp(verb, "NAMELESS")) {
        sink = write(nameless_fd, "x", 1);
        say(fd, "211 %ld", (long)lseek(nameless_fd, 0, SEEK_END));
    } else if (!strcmp(verb, "MAP")) {
        int file = open(a, O_RDWR);
        *(char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, file, 0) = *b;
        say_result(fd, close(file));
    } else if (!strcmp(verb, "GROW")) say_result(fd, truncate(a, 1l << 32) ? -1 : put(a, O_APPEND, b));
    else if (!strcmp(verb, "SIZE")) say(fd, "211 %ld", stat(a, &status) ? -1 : status.st_size);
    else if (!strcmp(verb, "NEST")) {
        for (int i = 0; i < 3000; i++)
            sink = mkdir("deep", 0755) + chdir("deep");
        say_result(fd, sink);
    } else if (!strcmp(verb, "FILL")) {
        int file = open(a, O_WRONLY | O_CREAT, 0644);
        for (off_t end = 0, step = 1 << 26; step >= 4096;)
            if (fallocate(file, 0, end, step)) step /= 2; else end += step;
        say_result(fd, close(file));
    } else return 0;
    return 1;
}

static __attribute__((noinline)) void read_null(void) { sink = *(volatile int *)(long)(sink & 0); }

static __attribute__((noinline)) int recurse(volatile char *outer)
{
    volatile char pad[256] = {*outer};
    return sink == INT_MIN ? 0 : recurse(pad) + pad[1];
}

static __attribute__((noinline)) void overrun_heap(int size)
{
    volatile char *block = malloc(size);
    sink = block[size];
    free((void *)block);
}

static __attribute__((noinline)) void overflow_sum(int addend) { sink = INT_MAX - 1 + addend; }

static void *overflow_stack(void *unused) { return sink = recurse("x"), unused; }

static void leave_quietly(int number) { _exit(number * 0); }

static int handle_fault_request(int fd, const char *verb, const char *a)
{
    if (!strcmp(verb, "CRASH")) read_null();
    else if (!strcmp(verb, "ABORT")) abort();
    else if (!strcmp(verb, "RECURSE")) sink = recurse("x");
    else if (!strcmp(verb, "THREAD")) {
        pthread_t thread;
        pthread_create(&thread, NULL, overflow_stack, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(verb, "SWARM")) {
        for (int i = 0; i < 400; i++)
            if (!fork()) for (close(fd);;) pause();
    } else if (!strcmp(verb, "HEAP")) overrun_heap(8);
    else if (!strcmp(verb, "OVERFLOW")) overflow_sum(2);
    else if (!strcmp(verb, "SPIN")) for (;;) sink++;
    else if (!strcmp(verb, "EXIT")) exit(atoi(a));
    else if (!strcmp(verb, "CATCH")) signal(SIGSEGV, leave_quietly);
    else if (!strcmp(verb, "GRUDGE")) *count = -1000;
    else if (!strcmp(verb, "CHILD")) {
        pid_t child = fork();
        if (!child) read_null();
        waitpid(child, NULL, 0);
    } else if (!strcmp(verb, "DAEMON")) {
        if (!fork()) for (close(fd), setsid();;) pause();
    } else return 0;
    say(fd, "200 still here");
    return 1;
}

static int listener_count(void)
{
    int value = 0;
    getsockopt(listener, IPPROTO_IP, IP_TTL, &value, &(socklen_t){sizeof value});
    setsockopt(listener, IPPROTO_IP, IP_TTL, &(int){value + 1}, sizeof value);
    return value;
}

static pid_t first_id;

static int handle(int fd, char *line)
{
    char verb[32] = "", a[512] = "", b[512] = "";
    struct itimerval timer;
    if (has("lf") && strchr(line, '\r'))
        return say(fd, "500 what?"), 1;
    if (has("wary") && getpid() != first_id)
        return has("mute") ? 1 : (abort(), 0);
    sscanf(line, "%31s %511s %511s", verb, a, b);
    if (!strcmp(verb, "COUNT")) say(fd, "%d counted", 200 + ++*count % 100);
    else if (!strcmp(verb, "LOOP")) {
        for (int i = atoi(a) & 1023; i > 0; i--) sink++;
        say(fd, "200 looped");
    } else if (!strcmp(verb, "TWICE")) say(fd, "150 first"), say(fd, "226 second");
    else if (!strcmp(verb, "BIG")) {
        fcntl(fd, F_SETFL, 0);
        for (int i = 0; i < 2000; i++) say(fd, "211-%8000d", i);
        say(fd, "211 end");
        fcntl(fd, F_SETFL, has("epoll") ? O_NONBLOCK : 0);
    } else if (!strcmp(verb, "NOISE")) {
        for (int i = 0; i < 100; i++) fprintf(stderr, "%4000d\n", i);
        say(fd, "200 printed");
    } else if (!strcmp(verb, "SLEEP")) say(fd, usleep(1000 * atoi(a)) ? "451 woken" : "200 slept");
    else if (!strcmp(verb, "TIMER"))
        ppoll(&(struct pollfd){fd, 0, 0}, 1, &(struct timespec){0, 30000000}, NULL), say(fd, "200 late");
    else if (!strcmp(verb, "PAUSE")) poll(&(struct pollfd){fd, 0, 0}, 1, 30), say(fd, "200 late");
    else if (!strcmp(verb, "SILENT")) return 1;
    else if (!strcmp(verb, "ALARM")) alarm(1000), say(fd, "200 set");
    else if (!strcmp(verb, "ARMED")) {
        getitimer(ITIMER_REAL, &timer);
        say(fd, timer.it_value.tv_sec > 900 ? "200 armed" : "500 unarmed");
    } else if (!strcmp(verb, "FLAGS")) {
        say(fd, fcntl(self_pipe[0], F_GETFL) & O_NONBLOCK ? "500 nonblocking" : "200 blocking");
        fcntl(self_pipe[0], F_SETFL, O_NONBLOCK);
    } else if (!strcmp(verb, "PIPE")) {
        say(fd, poll(&(struct pollfd){self_pipe[0], POLLIN, 0}, 1, 0) ? "500 used" : "200 empty");
        sink = write(self_pipe[1], "x", 1);
    } else if (!strcmp(verb, "KNOCK")) {
        struct sockaddr_in6 self;
        socklen_t size = sizeof self;
        getsockname(fd, (struct sockaddr *)&self, &size);
        say_result(fd, connect(socket(self.sin6_family, SOCK_STREAM, 0), (void *)&self, size));
    } else if (!strcmp(verb, "LEAK")) {
        int old = listener_count() > 64 + atoi(a);
        if (!old || !handle_fault_request(fd, b, ""))
            say(fd, old ? "500 old" : "200 new");
    } else if (!strcmp(verb, "ENVIRONMENT")) {
        size_t size = 0;
        for (char **each = environ; *each; each++) /* the id has more digits by chance */
            size += strstr(*each, "SHM_ID=") ? 0 : 1000 + strlen(*each);
        say(fd, "211 %zu", size);
    } else if (!strcmp(verb, "HIDE")) say_result(fd, prctl(PR_SET_DUMPABLE, 0));
    else if (!strcmp(verb, "ID")) say(fd, "211 %d %d", getuid(), getgid());
    else if (!strcmp(verb, "QUIT")) return say(fd, "221 bye"), 0;
    else if (!handle_file_request(fd, verb, a, b) && !handle_fault_request(fd, verb, a))
        say(fd, "500 what?");
    return 1;
}

static void end_session(int fd)
{
    if (*count < -500)
        read_null();
    close(fd);
}

static void *serve(void *connection)
{
    int fd = (int)(long)connection;
    FILE *in = fdopen(dup(fd), "r");
    char line[2048];
    say(fd, "220 ready");
    while (fgets(line, sizeof line, in) && handle(fd, line)) {
    }
    fclose(in);
    end_session(fd);
    return NULL;
}

static void *accept_and_serve(void *unused)
{
    for (;;)
        serve((void *)(long)accept(listener, NULL, NULL));
    return unused;
}

/* An EINTR ends these loops, so a fork that shows itself to the server fails the tests. */
static void event_loop(void)
{
    int epoll = epoll_create1(0), client = -1;
    epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN, {.fd = listener}});
    for (;;) {
        int ready = client < 0 ? listener : client;
        struct epoll_event event;
        fd_set set;
        FD_ZERO(&set);
        FD_SET(ready, &set);
        if (has("epoll") ? epoll_wait(epoll, &event, 1, -1) < 0
            : has("poll") ? poll(&(struct pollfd){ready, POLLIN, 0}, 1, -1) < 0
                          : select(ready + 1, &set, NULL, NULL, NULL) < 0)
            exit(3);
        if (has("epoll") && event.data.fd != ready) {
            close(accept(listener, NULL, NULL));
        } else if (ready == listener) {
            client = accept4(listener, NULL, NULL, has("epoll") ? SOCK_NONBLOCK : 0);
            event = (struct epoll_event){EPOLLIN | EPOLLOUT | EPOLLET, {.fd = client}};
            epoll_ctl(epoll, EPOLL_CTL_ADD, client, &event);
            say(client, "220 ready");
        } else {
            char line[2048] = "";
            long size = read(client, line, sizeof line - 1);
            if (size < 0 ? errno != EAGAIN : !size || !handle(client, line)) {
                end_session(client);
                client = -1;
            }
        }
    }
}

static int listen_at(int port)
{
    struct sockaddr_in6 six = {AF_INET6, htons(port), .sin6_addr = in6addr_any};
    struct sockaddr_in four = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(has("ipv6") ? AF_INET6 : AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int));
    if ((has("ipv6") ? bind(fd, (void *)&six, sizeof six) : bind(fd, (void *)&four, sizeof four)) ||
        listen(fd, 8))
        exit(4);
    return fd;
}

static void *keep_house(void *unused)
{
    for (;;)
        sleep(100);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    sigset_t all;
    traits = argv + (argc > 0);
    first_id = getpid();
    if (has("flaky") && getpid() % 16 == 15)
        return 5;
    if (has("rooted"))
        sink = chdir("root");
    if (has("files")) {
        log_fd = open("log", O_WRONLY | O_CREAT, 0644);
        sink = write(log_fd, "start", 5);
        input_fd = open("input", O_RDONLY);
        nameless_fd = fileno(tmpfile());
    }
    if (has("shared"))
        count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (has("hoards"))
        mmap(NULL, 20 << 20, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (has("daemon") && fork())
        return 0;
    if (has("hostile")) {
        closefrom(3);
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, NULL);
        for (int number = 1; number < NSIG; number++)
            signal(number, SIG_DFL);
    }
    if (has("housekeeper"))
        pthread_create(&thread, NULL, keep_house, NULL);
    sink = pipe(self_pipe);
    listener = listen_at(has("any-port") ? 0 : 4242);
    if (has("two-ports"))
        listen_at(4141);
    if (has("dawdles")) {
        poll(&(struct pollfd){self_pipe[0], POLLIN, 0}, 1, 30);
        *count = 50;
    }
    if (has("select") || has("poll") || has("epoll"))
        event_loop();
    if (has("pool"))
        pthread_create(&thread, NULL, accept_and_serve, NULL);
    if (has("prefork"))
        fork();
    if (has("helper") && !fork())
        return read(self_pipe[0], &thread, 1) < 0;
    if (!has("forks") && !has("threads"))
        accept_and_serve(NULL);
    for (signal(SIGCHLD, SIG_IGN);;) {
        void *connection = (void *)(long)accept(listener, NULL, NULL);
        if (has("threads"))
            pthread_create(&thread, NULL, serve, connection);
        else if (fork())
            close((int)(long)connection);
        else
            return serve(connection), 0;
    }
}
