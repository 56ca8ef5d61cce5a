/* Sets the rewind point, and returns to it when a case ends.
 * See rewind.h; _target/executors/fork_server.py is the other end. */
#include "hooks/hooks.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "coverage/counters.h"
#include "fork_server/resting.h"

/* glibc keeps the values of later keys in allocated memory, which a signal handler cannot get. */
#define KEYS_IN_PLACE 32

/* In spare memory, as all other is rewound. */
static struct rewinder {
    ucontext_t rewind_point, on_own_stack;
    struct order order;
    int is_recorded, status, keeps_connection, has_connection;
    char stack[64 << 10];
} *rewinder;
static long owner;
static int channel, kept_connection;
static pthread_key_t thread_end;

static void run_on_own_stack(void (*function)(void))
{
    rewinder->on_own_stack.uc_stack = (stack_t){rewinder->stack, 0, sizeof rewinder->stack};
    makecontext(&rewinder->on_own_stack, function, 0);
    setcontext(&rewinder->on_own_stack);
}

static void record(void)
{
    rewinder->is_recorded = record_pages() ? 1 : -1;
    setcontext(&rewinder->rewind_point);
}

struct order await_order(int how)
{
    struct order order;
    shared_memory()->resting = how;
    if (syscall(SYS_read, channel, &order, sizeof order) != sizeof order)
        syscall(SYS_exit_group, 0);
    return order;
}

static void rewind_and_rest(void)
{
    if (!restore_process(rewinder->keeps_connection) || !restore_pages())
        syscall(SYS_exit_group, rewinder->status);
    int how = RESTING | (rewinder->status & 0xff) << 8;
    rewinder->order = rewinder->keeps_connection ? (struct order){.may_rewind = ORDER_TAKE_KEPT}
                                                 : await_order(how);
    rewinder->keeps_connection = 0;
    setcontext(&rewinder->rewind_point);
}

void try_to_rewind(int status)
{
    /* The server's own forks have these variables too. */
    if (!owner || owner != syscall(SYS_getpid))
        return;
    uint64_t all = ~0ull, mask;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof mask);
    rewinder->status = status;
    if (rewinder->is_recorded > 0 && process_is_restorable(rewinder->keeps_connection))
        run_on_own_stack(rewind_and_rest);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

void try_to_rewind_under(int connection)
{
    if (!owner || owner != syscall(SYS_getpid))
        return;
    rewinder->has_connection = connection >= 0;
    rewinder->keeps_connection =
        connection < 0 || syscall(SYS_dup3, connection, kept_connection, O_CLOEXEC) >= 0;
    try_to_rewind(0);
}

int take_kept_connection(void)
{
    if (!rewinder->has_connection)
        return -1;
    int connection = (int)syscall(SYS_dup, kept_connection);
    /* Or the client would not see the server close it. */
    syscall(SYS_dup3, channel, kept_connection, O_CLOEXEC);
    return connection;
}

void forbid_rewinding(void)
{
    if (owner && owner == syscall(SYS_getpid))
        owner = 0;
}

static void at_thread_end(void *unused)
{
    (void)unused;
    try_to_rewind(0);
}

/* For a server with a thread for each connection. The key is made late, to be destroyed last. */
static void catch_thread_end(void)
{
    if (pthread_key_create(&thread_end, at_thread_end) == 0 && thread_end < KEYS_IN_PLACE)
        pthread_setspecific(thread_end, &thread_end);
}

void close_link(const struct link *link)
{
    const int fds[] = {link->channel, link->listener, link->proc, link->parent_memory};
    for (size_t i = 0; i < COUNT(fds); i++)
        if (fds[i] >= 0)
            syscall(SYS_close, fds[i]);
}

static int prepare(struct link *link, int highest_fd)
{
    int proc = link->proc, threads = open_hidden(proc, "self/task", O_PATH);
    struct link hidden = {hide_descriptor(link->channel), hide_descriptor(link->listener), -1, -1};
    kept_connection = hide_descriptor(link->channel); /* a place for it */
    if (threads < 0 || kept_connection < 0 || hidden.channel < 0 ||
        (hidden.listener < 0) != (link->listener < 0) ||
        !record_mappings(open_hidden(proc, "self/maps", O_RDONLY)) ||
        !prepare_pages(open_hidden(proc, "self/pagemap", O_RDONLY),
                       open_hidden(proc, "self/statm", O_RDONLY),
                       hide_descriptor(link->parent_memory)) ||
        !(rewinder = spare_memory(sizeof *rewinder)))
        return 0;
    close_link(link);
    *link = hidden;
    channel = hidden.channel;
    if (record_process(highest_fd, threads))
        owner = syscall(SYS_getpid);
    return 1;
}

int set_rewind_point(struct link *link, int highest_fd, struct order *order)
{
    /* A coverage build's counters are read from the living process. */
    if (!shared_memory() || active_tally() || !begin_hiding(highest_fd))
        return 0;
    if (!prepare(link, highest_fd)) {
        close_hidden();
        return 0;
    }
    catch_thread_end();
    rewinder->order = *order;
    getcontext(&rewinder->on_own_stack);
    getcontext(&rewinder->rewind_point);
    if (!rewinder->is_recorded)
        run_on_own_stack(record);
    *order = rewinder->order;
    return 1;
}

HOOK void _exit(int status)
{
    flush_counters();
    try_to_rewind(status);
    NEXT(_exit)(status);
    __builtin_unreachable();
}

HOOK void _Exit(int status)
{
    _exit(status);
}

/* Registered before the program starts, so it runs after all its handlers and destructors. */
static void at_exit(int status, void *unused)
{
    (void)unused;
    if (owner) {
        fcloseall(); /* all that exit has left to do */
        try_to_rewind(status);
    }
}

/* The priority puts it before the constructor in faults/stack.c, whatever the link order. Exit
 * handlers run in reverse, so the stack of an exit is recorded before the process is rewound. */
__attribute__((constructor(101))) static void catch_exits_and_forks(void)
{
    on_exit(at_exit, NULL);
    /* A page that is shared with a child of the case would pass for one that is unchanged. */
    pthread_atfork(forbid_rewinding, NULL, NULL);
}
