/* Each request changes something about the process, and STATE tells all that they can change. */
#include "serving.h"

#include <fcntl.h>
#include <malloc.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

#define PAGE 4096
#define PAGES 64
#define SPARSE_BYTES (1l << 40)
#define TABLE (2l << 20) /* what one page table maps */

static char blank[PAGES * PAGE], from_file[PAGES * PAGE] = {[0 ... PAGES * PAGE - 1] = 'f'};
static char *sparse, *dense, *mapped, *reserved, *top_of_heap;
static __thread int local;
static int kept;

static unsigned sum(const char *bytes)
{
    unsigned total = 0;
    for (int i = 0; i < PAGES * PAGE; i += 512)
        total = total * 31 + (unsigned char)bytes[i];
    return total;
}

static void tell_state(FILE *reply)
{
    struct sigaction action;
    struct itimerval alarm;
    struct rlimit limit;
    struct stat root;
    sigset_t blocked, pending;
    char folder[1024];
    sigaction(SIGUSR1, NULL, &action);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    getitimer(ITIMER_REAL, &alarm);
    getrlimit(RLIMIT_NOFILE, &limit);
    stat("/", &root);
    void *next = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fprintf(reply, "memory %x %x %x %x %d %p %p %d", sum(blank), sum(from_file), sum(mapped),
            sum(top_of_heap), local, sbrk(0), next, (int)write(kept, reserved, 1));
    if (sparse)
        fprintf(reply, " %x %x %x %x", sum(sparse), sum(sparse + SPARSE_BYTES / 2), sum(dense),
                sum(dense + TABLE));
    fprintf(reply, " files %d %d %s %lu %o", dup(0), fcntl(kept, F_GETFD),
            getcwd(folder, sizeof folder), root.st_ino, umask(0));
    fprintf(reply, " signals %p %d %d %ld", action.sa_handler, sigismember(&blocked, SIGUSR1),
            sigismember(&pending, SIGUSR2), alarm.it_value.tv_sec);
    fprintf(reply, " standing %lu %d %d %d", limit.rlim_cur, nice(0), getsid(0) == getpid(),
            (int)waitpid(-1, NULL, WNOHANG));
    mapped[0] = 1;
}

static void *write_blank(void *stays)
{
    memset(blank, 't', sizeof blank);
    free(malloc(1 << 16));
    while (stays)
        pause();
    return NULL;
}

static void change_memory(const char *request)
{
    pthread_t thread;
    if (IS("WRITE"))
        local = blank[5 * PAGE] = from_file[7 * PAGE] = mapped[9 * PAGE] = top_of_heap[PAGE] = 'w';
    else if (IS("READ_INTO"))
        local = (int)read(open("/bin/sh", O_RDONLY), mapped, PAGES * PAGE);
    else if (IS("GROW"))
        memset(sbrk(1 << 20), 'g', 1 << 20);
    else if (IS("TRIM"))
        free(top_of_heap), malloc_trim(0);
    else if (IS("DISCARD"))
        madvise(mapped, PAGES * PAGE, MADV_DONTNEED);
    else if (IS("REPLACE"))
        *(char *)mmap(mapped, 8 * PAGE, PROT_READ | PROT_WRITE,
                      MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 'r';
    else if (IS("SCATTER") && sparse)
        sparse[3 * PAGE] = sparse[SPARSE_BYTES / 2] = dense[PAGE] = 's';
    else if (IS("PUNCH") && sparse)
        madvise(dense + 2 * PAGE, PAGE, MADV_DONTNEED);
    else if (IS("HOLLOW") && sparse)
        madvise(dense + TABLE, TABLE, MADV_DONTNEED);
    else if (IS("COVER") && sparse)
        mmap(dense + 3 * PAGE, PAGE, PROT_READ | PROT_WRITE,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    else if (IS("MAP"))
        memset(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 'm', PAGE);
    else if (IS("COMMIT"))
        mprotect(reserved, PAGE, PROT_READ | PROT_WRITE);
    else if (IS("UNMAP"))
        munmap(mapped, PAGE);
    else if (IS("PROTECT"))
        mprotect(mapped, PAGE, PROT_READ);
    else if (IS("THREAD"))
        pthread_create(&thread, NULL, write_blank, NULL), pthread_join(thread, NULL);
    else if (IS("LASTING_THREAD"))
        pthread_create(&thread, NULL, write_blank, &thread);
    else if (IS("FORK") && !write_blank(NULL) && fork() == 0)
        pause();
}

static int change_process(const char *request)
{
    sigset_t one;
    timer_t timer;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    return IS("OPEN")      ? dup(0)
           : IS("CLOSE")   ? close(kept)
           : IS("CLOEXEC") ? fcntl(kept, F_SETFD, FD_CLOEXEC)
           : IS("CHDIR")   ? chdir("/tmp")
           : IS("CHROOT")  ? chroot("/tmp")
           : IS("UMASK")   ? (int)umask(0777)
           : IS("IGNORE")  ? signal(SIGUSR1, SIG_IGN) == SIG_ERR
           : IS("RAW_ACT") ? (int)syscall(SYS_rt_sigaction, SIGUSR1, (long[4]){1}, NULL, 8)
           : IS("BLOCK")   ? sigprocmask(SIG_BLOCK, &one, NULL)
           : IS("PEND")    ? raise(SIGUSR2)
           : IS("ALARM")   ? (int)alarm(100)
           : IS("TIMER")   ? timer_create(CLOCK_MONOTONIC, NULL, &timer)
           : IS("LIMIT")   ? setrlimit(RLIMIT_NOFILE, &(struct rlimit){1020, 1020})
           : IS("NICE")    ? nice(1)
           : IS("SETSID")  ? setsid()
           : IS("PRCTL")   ? prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
           : IS("SWEEP")   ? (closefrom(100), 0)
                           : 0;
}

/* Stands for whatever a rewind does not know of. */
static int toggle_unknown(void)
{
    int persona = personality(0xffffffff);
    personality((unsigned long)persona ^ SHORT_INODE);
    return persona & SHORT_INODE;
}

static void meddle_with_connection(const char *request, FILE *reply)
{
    int fd = fileno(reply), no_delay = 0, low_water = 0;
    struct sockaddr_in peer;
    if (IS("PEER")) {
        getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
        getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, &(socklen_t){sizeof(int)});
        getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &low_water, &(socklen_t){sizeof(int)});
        fprintf(reply, "%d %d %d %x", peer.sin_port, no_delay, low_water, fcntl(fd, F_GETFL));
    } else if (IS("TUNE")) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){2}, sizeof(int));
        fcntl(fd, F_SETFL, O_APPEND);
    } else if (IS("MARK")) { /* in a way that a kept connection still shows */
        int priority = 0;
        getsockopt(fd, SOL_SOCKET, SO_PRIORITY, &priority, &(socklen_t){sizeof(int)});
        setsockopt(fd, SOL_SOCKET, SO_PRIORITY, &(int){1}, sizeof(int));
        fputs(priority ? "marked\r\n500 indeed" : "", reply);
    } else if (IS("DEAFEN") || IS("HANG_UP")) {
        shutdown(fd, IS("DEAFEN") ? SHUT_RD : SHUT_WR);
    } else if (IS("UNREAD")) {
        fputs("\r\n", reply), fflush(reply);
        poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, -1);
    }
}

static void say_goodbye(void)
{
    printf("goodbye");
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (IS("STATE"))
        tell_state(reply);
    else if (IS("PID"))
        fprintf(reply, "%d", getpid());
    else if (IS("EXIT"))
        exit(atexit(say_goodbye));
    else if (IS("VANISH"))
        _exit(0);
    else if (IS("END_THREAD"))
        pthread_exit(NULL);
    else if (IS("UNKNOWN") && toggle_unknown())
        *argument ? abort() : (void)fputs("changed\r\n500 indeed", reply);
    meddle_with_connection(request, reply);
    change_memory(request);
    if (change_process(request) < 0)
        fputs("failed", reply);
}

/* With an argument, it also has a vast mapping that is nearly empty, as a sanitizer does. */
int main(int argc, char **argv)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR2);
    sigprocmask(SIG_BLOCK, &one, NULL);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mapped = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    reserved = mmap(NULL, PAGES * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(mapped, 'p', PAGES * PAGE);
    if (argc > 1) {
        sparse = mmap(NULL, SPARSE_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        for (int page = 0; page < 2000; page += 2) /* more runs than one scan returns */
            sparse[page * PAGE] = 'p';
        dense = memset(sparse + 16 * TABLE - (long)sparse % TABLE, 'd', 5 * TABLE);
    }
    kept = open("/tmp/kept", O_CREAT | O_WRONLY, 0600);
    void *volatile room_for_streams = malloc(1 << 16);
    top_of_heap = memset(malloc(PAGES * PAGE), 'h', PAGES * PAGE);
    free(room_for_streams);
    return serve(2121);
}
