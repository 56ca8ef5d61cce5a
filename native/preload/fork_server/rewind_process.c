/* A child's kernel state, such as descriptors and signals: put back, or checked for changes. */
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "raw_syscall.h"
#include "fork_server/rewind.h"
#include "hooks/changes.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

/* Our descriptors lie above the server's, so that it is given the numbers that it would be. */
#define FIRST_HIDDEN 896
#define MAX_HIDDEN 120
#define SIGNALS 64

/* A process can give these up but cannot take them back, so a change rules out a rewind. */
struct privileges {
    uint32_t users[3], groups[3];
    struct __user_cap_data_struct capabilities[2];
    long session, group, priority;
    struct rlimit limits[RLIM_NLIMITS];
};

static struct privileges at_first;
static struct {
    int fd, copy, flags;
} descriptors[MAX_HIDDEN];
static uint64_t actions[SIGNALS + 1][4], changed_unseen;
static int descriptor_count, hidden_end, folder_fd, root_fd, threads_fd, *next_timer;
static struct stat root;
static long creation_mask;

int begin_hiding(int highest_fd)
{
    hidden_end = FIRST_HIDDEN;
    /* Linux 5.9 and later. */
    return highest_fd < FIRST_HIDDEN / 2 && syscall(SYS_close_range, ~0u, ~0u, 0) == 0;
}

int hide_descriptor(int fd)
{
    if (hidden_end == FIRST_HIDDEN + MAX_HIDDEN || syscall(SYS_dup3, fd, hidden_end, O_CLOEXEC) < 0)
        return -1;
    return hidden_end++;
}

int open_hidden(int folder, const char *name, int flags)
{
    int fd = (int)syscall(SYS_openat, folder, name, flags);
    int hidden = hide_descriptor(fd);
    syscall(SYS_close, fd);
    return hidden;
}

void close_hidden(void)
{
    syscall(SYS_close_range, FIRST_HIDDEN, ~0u, 0);
}

static void read_privileges(struct privileges *privileges, int with_limits)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    syscall(SYS_getresuid, privileges->users, privileges->users + 1, privileges->users + 2);
    syscall(SYS_getresgid, privileges->groups, privileges->groups + 1, privileges->groups + 2);
    syscall(SYS_capget, &header, privileges->capabilities);
    privileges->session = syscall(SYS_getsid, 0);
    privileges->group = syscall(SYS_getpgid, 0);
    privileges->priority = syscall(SYS_getpriority, PRIO_PROCESS, 0);
    for (int i = 0; with_limits && i < RLIM_NLIMITS; i++)
        syscall(SYS_prlimit64, 0, i, NULL, &privileges->limits[i]);
}

/* Timers are numbered in order, so a gap shows that the case has made one. */
static int take_timer_number(void)
{
    int timer = -1;
    struct sigevent event = {.sigev_notify = SIGEV_NONE};
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0)
        syscall(SYS_timer_delete, timer);
    return timer;
}

int record_process(int highest_fd, int threads_folder)
{
    threads_fd = threads_folder;
    for (int fd = 0; fd <= highest_fd; fd++) {
        long flags = syscall(SYS_fcntl, fd, F_GETFD);
        if (flags < 0)
            continue;
        descriptors[descriptor_count].fd = fd;
        descriptors[descriptor_count].flags = flags & FD_CLOEXEC ? O_CLOEXEC : 0;
        if ((descriptors[descriptor_count++].copy = hide_descriptor(fd)) < 0)
            return 0;
    }
    folder_fd = open_hidden(AT_FDCWD, ".", O_PATH);
    root_fd = open_hidden(AT_FDCWD, "/", O_PATH);
    syscall(SYS_umask, creation_mask = syscall(SYS_umask, 0));
    changed_unseen = SIGNAL_BIT(32) | SIGNAL_BIT(33); /* glibc's own */
    for (int number = 1; number <= SIGNALS; number++) {
        syscall(SYS_rt_sigaction, number, NULL, actions[number], sizeof(uint64_t));
        changed_unseen |= actions[number][1] & SA_RESETHAND ? SIGNAL_BIT(number) : 0;
    }
    if (folder_fd < 0 || raw_syscall(SYS_fstat, root_fd, (long)&root, 0, 0) ||
        !(next_timer = spare_memory(sizeof *next_timer)))
        return 0;
    *next_timer = take_timer_number() + 1;
    read_privileges(&at_first, 1);
    changes_seen = (struct changes_seen){0};
    return 1;
}

static int is_alone(void)
{
    struct stat threads; /* a folder with one more link for each */
    return raw_syscall(SYS_fstat, threads_fd, (long)&threads, 0, 0) == 0 && threads.st_nlink == 3 &&
           syscall(SYS_waitid, P_ALL, 0, NULL, WEXITED | WNOHANG | WNOWAIT | __WALL, NULL) < 0;
}

int process_is_restorable(int is_quick)
{
    struct privileges now = at_first;
    if (!is_alone() || take_timer_number() != (*next_timer)++)
        return 0;
    read_privileges(&now, !is_quick || changes_seen.limits);
    /* Not memcmp, which has a hook. */
    const volatile long *one = (const long *)&now, *other = (const long *)&at_first;
    for (size_t i = 0; i < sizeof now / sizeof *one; i++)
        if (one[i] != other[i])
            return 0;
    return 1;
}

static void restore_signals(int is_quick)
{
    for (int timer = ITIMER_REAL; timer <= ITIMER_PROF; timer++)
        syscall(SYS_setitimer, timer, &(struct itimerval){0}, NULL);
    uint64_t all = ~0ull;
    uint64_t changed = is_quick ? changes_seen.signal_actions | changed_unseen : all;
    for (int number = 1; number <= SIGNALS; number++)
        if (changed & SIGNAL_BIT(number))
            raw_syscall(SYS_rt_sigaction, number, (long)actions[number], 0, sizeof(uint64_t));
    while (syscall(SYS_rt_sigtimedwait, &all, NULL, &(struct timespec){0}, sizeof all) > 0)
        continue;
}

static int restore_folders(void)
{
    struct stat now;
    int is_same_root = raw_syscall(SYS_newfstatat, AT_FDCWD, (long)"/", (long)&now, 0) == 0 &&
                       now.st_dev == root.st_dev && now.st_ino == root.st_ino;
    if (!is_same_root && (syscall(SYS_fchdir, root_fd) || syscall(SYS_chroot, ".")))
        return 0;
    return syscall(SYS_fchdir, folder_fd) == 0;
}

int restore_process(int is_quick)
{
    syscall(SYS_close_range, 0, FIRST_HIDDEN - 1, 0);
    syscall(SYS_close_range, hidden_end, ~0u, 0);
    for (int i = 0; i < descriptor_count; i++)
        if (syscall(SYS_dup3, descriptors[i].copy, descriptors[i].fd, descriptors[i].flags) < 0)
            return 0;
    syscall(SYS_umask, creation_mask);
    restore_signals(is_quick);
    return restore_folders();
}
