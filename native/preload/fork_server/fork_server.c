/* Turns a blocked thread into a fork server, at the worker's signal.
 *
 * The worker sees from /proc where the server waits, so no I/O call needs a hook, and no descriptor
 * is held until then. The fork server runs in the signal handler, and forks once for each case.
 * Each child returns into the system call that was interrupted, and the server never learns of it.
 * _target/executors/fork_server.py is the other end. */
#include "hooks/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "coverage/traps.h"
#include "faults/faults.h"
#include "fork_server/resting.h"
#include "fork_server/restore.h"

/* glibc reserves this signal for pthread_cancel, so no program can block, ignore or reset it. */
#define WORKER_SIGNAL 32
#define MAX_REPAIRS 4096
/* As si_errno, beside the orders about leaks. A value with it says to keep the connection. */
#define END_CASE 3

#if defined(__x86_64__)
#define RESULT uc_mcontext.gregs[REG_RAX]
#define STACK_POINTER uc_mcontext.gregs[REG_RSP]
#define PROGRAM_COUNTER uc_mcontext.gregs[REG_RIP]
#define OVERWRITTEN_BY_RESULT syscall_number
#define SYSCALL_BYTES 2
#elif defined(__aarch64__)
#define RESULT uc_mcontext.regs[0]
#define STACK_POINTER uc_mcontext.sp
#define PROGRAM_COUNTER uc_mcontext.pc
#define OVERWRITTEN_BY_RESULT first_argument
#define SYSCALL_BYTES 4
#else
#error "backtalk supports x86-64 and arm64"
#endif

struct plan {
    uint64_t syscall_number, first_argument, stack_pointer, program_counter;
    int32_t listener_to_send, highest_fd, repair_count;
    struct repair repairs[MAX_REPAIRS];
};

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

/* fork without the atfork handlers, which would make the child differ from its parent. */
extern pid_t _Fork(void) __attribute__((weak));

static struct sockaddr_un worker_address = {.sun_family = AF_UNIX};
static socklen_t worker_address_size;
static struct kernel_sigaction displaced;
static struct plan plan;
static volatile int is_fork_server;

/* Whether the thread was still in the system call in which the worker saw it. */
static int was_blocked_at(const ucontext_t *context, uint64_t stack_pointer)
{
    return (int64_t)context->RESULT == -EINTR && (uint64_t)context->STACK_POINTER == stack_pointer;
}

static int restart_syscall(ucontext_t *context)
{
    if (!was_blocked_at(context, plan.stack_pointer) ||
        (uint64_t)context->PROGRAM_COUNTER != plan.program_counter)
        return EAGAIN;
    context->RESULT = plan.OVERWRITTEN_BY_RESULT;
    context->PROGRAM_COUNTER -= SYSCALL_BYTES;
    return 0;
}

/* Raw system calls throughout: libc's are cancellation points, and sanitizers intercept them. */
static long transfer(long call, int channel, void *data, size_t size, int *fds, size_t fd_count)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(2 * sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(fd_count * sizeof(int)), .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){data, size}, .msg_iovlen = 1};
    if (fd_count) {
        memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof *fds);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
    }
    long result = syscall(call, channel, &message, 0);
    if (call == SYS_recvmsg && message.msg_controllen)
        memcpy(fds, CMSG_DATA(&control.header), fd_count * sizeof *fds);
    return result;
}

static void report(int channel, int32_t first, int32_t second)
{
    syscall(SYS_write, channel, (int32_t[]){first, second}, 2 * sizeof(int32_t));
}

/* Returns 0, or an errno. */
static int take_new_client(int listener, uint16_t client_port)
{
    int connection = listener < 0 ? -1 : accept_client(listener, client_port);
    if (listener >= 0 && connection < 0)
        return errno;
    return restore_descriptors(plan.repairs, plan.repair_count, connection);
}

/* All is put back before the rest, as the worker sends its next request right behind its order. */
static struct order rest_with_connection(void)
{
    if (restore_descriptors(plan.repairs, plan.repair_count, take_kept_connection()))
        syscall(SYS_exit_group, 0);
    return await_order(RESTING_WITH_CONNECTION);
}

/* The child reports (its id, an errno) once it is ready, for each case but those of ORDER_GO_ON. */
static void begin_case(struct link link, struct order order, int error)
{
    int keeps_link = order.may_rewind && set_rewind_point(&link, plan.highest_fd, &order);
    if (order.may_rewind == ORDER_TAKE_KEPT)
        order = rest_with_connection();
    if (!error && order.may_rewind != ORDER_GO_ON)
        error = take_new_client(link.listener, order.client_port);
    start_timers(plan.repairs, plan.repair_count);
    restore_determinism();
    if (order.may_rewind != ORDER_GO_ON)
        report(link.channel, getpid(), error);
    if (!keeps_link)
        close_link(&link);
}

/* Returns only in a child. The parent reports (0, the wait status) once the child has ended. */
static void serve_forks(struct link link)
{
    struct sigaction on_child;
    __sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &on_child);
    for (;;) {
        struct order order;
        if (syscall(SYS_read, link.channel, &order, sizeof order) != sizeof order)
            syscall(SYS_exit_group, 0);
        if (order.may_rewind == ORDER_GO_ON) /* for a child that has since been killed */
            continue;
        if (order.may_rewind && link.parent_memory < 0)
            link.parent_memory = (int)syscall(SYS_openat, link.proc, "self/mem", O_RDONLY);
        int error = restore_shared_maps();
        pid_t child = _Fork ? _Fork() : fork();
        if (child == 0) {
            is_fork_server = 0;
            if (on_child.sa_handler != SIG_DFL || on_child.sa_flags & SA_NOCLDWAIT)
                __sigaction(SIGCHLD, &on_child, NULL);
            begin_case(link, order, error);
            return;
        }
        int status = 0;
        if (child < 0)
            report(link.channel, -1, errno);
        else if (syscall(SYS_wait4, child, &status, 0, NULL) == child)
            report(link.channel, 0, status);
    }
}

static void start_fork_server(ucontext_t *context)
{
    int channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), given[2] = {-1, -1};
    int has_plan = syscall(SYS_connect, channel, &worker_address, worker_address_size) == 0 &&
                   transfer(SYS_recvmsg, channel, &plan, sizeof plan, given, 2) > 0;
    struct link link = {channel, .proc = given[0], .listener = given[1], .parent_memory = -1};
    int32_t answer[2] = {getpid(), has_plan ? restart_syscall(context) : EPIPE};
    if (!answer[1]) {
        is_fork_server = 1;
        record_state(plan.repairs, plan.repair_count);
        record_shared_maps(plan.repairs, plan.repair_count);
        record_determinism();
    }
    if (has_plan)
        transfer(SYS_sendmsg, channel, answer, sizeof answer, &plan.listener_to_send,
                 plan.listener_to_send >= 0);
    if (answer[1])
        close_link(&link);
    else
        serve_forks(link);
}

static void on_worker_signal(int number, siginfo_t *info, void *context)
{
    if (info->si_code == SI_QUEUE && info->si_errno == END_CASE) {
        int connection;
        if (info->si_ptr && can_keep_connection(&connection))
            try_to_rewind_under(connection);
        else
            try_to_rewind(0);
        syscall(SYS_exit_group, 0);
    }
    if (info->si_code == SI_QUEUE && info->si_errno) { /* about leaks; the wait then goes on */
        obey_leak_order(info->si_errno);
        if (was_blocked_at(context, (uintptr_t)info->si_ptr)) {
            ((ucontext_t *)context)->RESULT = info->si_utime;
            ((ucontext_t *)context)->PROGRAM_COUNTER -= SYSCALL_BYTES;
        }
        return;
    }
    if (info->si_code == SI_QUEUE) { /* ends a sleep as if its time were up */
        if (was_blocked_at(context, (uintptr_t)info->si_ptr))
            ((ucontext_t *)context)->RESULT = 0;
        return;
    }
    if (info->si_pid == getpid()) { /* pthread_cancel, under a glibc that set its handler first */
        if (displaced.flags & SA_SIGINFO)
            displaced.handler(number, info, context);
        return;
    }
    /* The other threads stop here for good, or they would take the children's connections. */
    while (is_fork_server)
        syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
    int saved_errno = errno;
    start_fork_server(context);
    errno = saved_errno;
}

/* A process that is not dumpable hides its descriptors and system calls from an ordinary user. */
HOOK int prctl(int option, ...)
{
    long arguments[4];
    READ_ARGUMENTS(option, arguments);
    if (option == PR_SET_DUMPABLE && worker_address_size)
        return 0;
    if (option != PR_SET_NAME && option != PR_GET_NAME && option != PR_CAPBSET_READ)
        forbid_rewinding(); /* it may have set a seccomp filter, or something else that lasts */
    if (option == PR_SET_SECCOMP && arguments[0] == SECCOMP_MODE_FILTER)
        arguments[1] = allowing_returns(arguments[1]);
    return (int)syscall(SYS_prctl, option, arguments[0], arguments[1], arguments[2], arguments[3]);
}

__attribute__((constructor)) static void await_worker_signal(void)
{
    /* Empty for a server that is only to be woken from its sleeps. */
    const char *name = getenv("BACKTALK_PARK_SOCKET");
    if (!name || strlen(name) >= sizeof worker_address.sun_path - 1)
        return;
    strcpy(worker_address.sun_path + 1, name);
    worker_address_size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));

    /* glibc refuses this signal, so borrow another to learn what it would tell the kernel. */
    struct kernel_sigaction lent, ours;
    syscall(SYS_rt_sigaction, SIGWINCH, NULL, &lent, sizeof lent.mask);
    struct sigaction action = {.sa_sigaction = on_worker_signal, .sa_flags = SA_SIGINFO};
    __sigaction(SIGWINCH, &action, NULL);
    syscall(SYS_rt_sigaction, SIGWINCH, &lent, &ours, sizeof ours.mask);
    /* Nothing may be handled in the fork server: it would change every later child. */
    ours.mask = ~0ull;
    syscall(SYS_rt_sigaction, WORKER_SIGNAL, &ours, &displaced, sizeof ours.mask);
}
