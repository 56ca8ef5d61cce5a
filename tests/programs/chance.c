/* Answers with random numbers from each source, and with the time. */
#include "serving.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>

#define WAIT_NS 20000000

/* Weak: a libc may lack the first, and only some builds link the others. */
void arc4random_buf(void *, size_t) __attribute__((weak));
int RAND_bytes(void *, int) __attribute__((weak));
int gnutls_rnd(int, void *, size_t) __attribute__((weak));

static int kept_open;
static uint64_t drawn_at_start;

static uint64_t read_and_close(int fd)
{
    uint64_t number = 0;
    if (read(fd, &number, sizeof number) != sizeof number)
        abort();
    close(fd);
    return number;
}

static uint64_t from_stream(FILE *stream)
{
    uint64_t number = 0;
    if (fread(&number, sizeof number, 1, stream) != 1 || fseek(stream, 0, SEEK_CUR) || fclose(stream))
        abort();
    return number;
}

static uint64_t any_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
        abort();
    return address.sin_port;
}

static uint64_t draw(const char *request);

static uint64_t from_child(const char *source, int by_exec)
{
    int ends[2];
    if (pipe(ends) == 0 && fork() == 0) {
        dup2(ends[1], STDOUT_FILENO);
        if (by_exec)
            execlp("head", "head", "-c8", "/dev/urandom", NULL);
        uint64_t number = draw(source);
        _exit(write(STDOUT_FILENO, &number, sizeof number) < 0);
    }
    close(ends[1]);
    wait(NULL);
    return read_and_close(ends[0]);
}

static uint64_t draw(const char *request)
{
    uint64_t number = 0;
    char name[] = "/tmp/XXXXXX";
    if (IS("start")) return drawn_at_start;
    if (IS("address")) return (uintptr_t)malloc(1) ^ (uintptr_t)&draw ^ (uintptr_t)stdout;
    if (IS("stack")) return (uintptr_t)environ[0] << 16 ^ (uintptr_t)environ;
    if (IS("open")) return read_and_close(open("/dev/urandom", O_RDONLY));
    if (IS("openat")) return read_and_close(openat(open("/dev", O_PATH), "random", O_RDONLY));
    if (IS("dup")) return read_and_close(dup(kept_open));
    if (IS("fopen")) return from_stream(fopen("/dev/urandom", "r"));
    if (IS("fdopen")) return from_stream(fdopen(dup(kept_open), "r"));
    if (IS("fileno")) return read_and_close(dup(fileno(fopen("/dev/urandom", "r"))));
    if (IS("fork")) return from_child("getrandom", 0);
    if (IS("exec")) return from_child("", 1);
    if (IS("forked-openssl")) return from_child("openssl", 0);
    if (IS("port")) return any_port() << 16 | any_port();
    if (IS("rand")) return (uint64_t)rand();
    if (IS("getrandom") && getrandom(&number, sizeof number, 0) < 0) abort();
    if (IS("getentropy") && getentropy(&number, sizeof number)) abort();
    if (IS("syscall")) syscall(SYS_getrandom, &number, sizeof number, 0);
    if (IS("arc4random")) arc4random_buf(&number, sizeof number);
    if (IS("openssl")) RAND_bytes(&number, sizeof number);
    if (IS("gnutls")) gnutls_rnd(1, &number, sizeof number);
    if (IS("mkstemp") && mkstemp(name) >= 0) memcpy(&number, name + 5, 6);
    return number;
}

static int64_t now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* How long ago, by its stamp, a packet came that was sent just now. */
static long packet_age_us(int option)
{
    int ends[2];
    long control[8];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, option, &(int){1}, sizeof(int));
    if (send(ends[1], "", 0, 0) || recvmsg(ends[0], &message, 0))
        abort();
    long *stamp = (long *)CMSG_DATA(CMSG_FIRSTHDR(&message));
    return now(CLOCK_REALTIME) / 1000 - stamp[0] * 1000000 - stamp[1] / (option == SO_TIMESTAMP ? 1 : 1000);
}

static void ignore(int number)
{
    (void)number;
}

static void wait_once(const char *request, clockid_t clock, int64_t end)
{
    struct timespec deadline = {end / 1000000000, end % 1000000000};
    if (IS("poll")) poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, WAIT_NS / 1000000);
    if (IS("until")) clock_nanosleep(clock, TIMER_ABSTIME, &deadline, NULL);
    if (IS("futex"))
        syscall(SYS_futex, &(int){0}, FUTEX_WAIT_BITSET | (clock ? 0 : FUTEX_CLOCK_REALTIME), 0,
                &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    if (IS("semaphore")) {
        sem_t never;
        sem_init(&never, 0, 0);
        sem_clockwait(&never, clock, &deadline);
    }
    if (IS("condition")) {
        pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        pthread_condattr_t attributes;
        pthread_cond_t never;
        pthread_condattr_init(&attributes);
        pthread_condattr_setclock(&attributes, clock);
        pthread_cond_init(&never, &attributes);
        pthread_mutex_lock(&lock);
        pthread_cond_timedwait(&never, &lock, &deadline);
    }
    if (IS("timerfd")) {
        int fd = timerfd_create(clock, 0);
        timerfd_settime(fd, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = deadline}, NULL);
        read_and_close(fd);
    }
    if (IS("alarm")) {
        int fd[2];
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, WAIT_NS / 1000}, {0, WAIT_NS / 1000}}, NULL);
        if (pipe(fd) || read(fd[0], fd, 1) >= 0)
            abort();
        setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    }
    if (IS("work"))
        for (volatile int i = 0; i < 1000000; i++)
            continue;
}

/* Past the C library, so real whatever is preloaded. */
static int64_t real_uptime_ns(void)
{
    int (*real)(clockid_t, struct timespec *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "clock_gettime");
    struct timespec time;
    real(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Waits as servers do, until the clock agrees. Prints the tries, and the real milliseconds. */
static void wait_on(const char *means, clockid_t clock, FILE *report)
{
    int64_t started = real_uptime_ns(), end = now(clock) + WAIT_NS;
    int tries = 0;
    for (; now(clock) < end; tries++)
        wait_once(means, clock, end);
    fprintf(report, "%s %d %ld\n", means, tries, (long)(real_uptime_ns() - started) / 1000000);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (IS("DRAW"))
        fprintf(reply, "%llx", (unsigned long long)draw(argument));
    if (IS("RESEED")) {
        srand(7);
        int first = rand();
        srand(7);
        fputs(rand() == first ? "repeats" : "differs", reply);
    }
    if (IS("TIME")) {
        struct timeval exact;
        gettimeofday(&exact, NULL);
        fprintf(reply, "%ld %ld %ld %ld %ld", (long)time(NULL), (long)exact.tv_sec,
                (long)exact.tv_usec, (long)now(CLOCK_REALTIME), (long)now(CLOCK_MONOTONIC));
    }
    if (IS("PACKETS"))
        fprintf(reply, "%ld %ld", packet_age_us(SO_TIMESTAMP), packet_age_us(SO_TIMESTAMPNS));
    if (IS("SLEEP")) {
        time_t started = time(NULL);
        while (time(NULL) < started + 100)
            sleep(50);
        fprintf(reply, "%ld", (long)(time(NULL) - started));
    }
    if (IS("WAIT"))
        wait_on(argument, CLOCK_REALTIME, reply);
    if (IS("WAITED")) {
        char text[1024] = "";
        FILE *file = fopen("waited", "r");
        while (fgets(text, sizeof text, file))
            fprintf(reply, "%s,", strtok(text, "\n"));
    }
}

/* Each argument is a means of waiting to try before serving, where no sleep is cut short. */
int main(int count, char **means)
{
    FILE *report = fopen("waited", "w");
    for (int i = 1; i < count; i++) {
        wait_on(means[i], CLOCK_REALTIME, report);
        wait_on(means[i], CLOCK_MONOTONIC, report);
    }
    fclose(report);
    kept_open = open("/dev/urandom", O_RDONLY);
    drawn_at_start = draw(RAND_bytes ? "openssl" : "getrandom");
    srand((unsigned)getpid());
    return serve(7000);
}
