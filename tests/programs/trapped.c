/* A server that does what a trap could disturb. With -DPLUG_IN, it is the plug-in that it loads. */
#ifdef PLUG_IN
int classify(int letter)
{
    return letter == 'a' ? 1 : letter == 'b' ? 2 : 0;
}
#else
#include "serving.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static volatile int count;

static void count_signal(int number)
{
    count += number == SIGTRAP ? 10 : 1;
}

static void *block_all(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (count == 0)
        count++;
    return unused;
}

static int status_in_jail(unsigned sleep_s)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    int status;
    if (fork() == 0) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}))
            _exit(1);
        if (sleep_s)
            sleep(sleep_s);
        _exit(count ? 2 : 0);
    }
    wait(&status);
    return status;
}

static void never_called(void)
{
    puts("never");
}

static void open_lock(const char *key)
{
    if (key[0] == 'k')
        if (key[1] >= '0' && key[1] <= '9')
            if (key[2] >= 'A' && key[2] <= 'Z')
                if (key[3] & 0x80)
                    abort();
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    struct sigaction action = {.sa_handler = count_signal};
    sigfillset(&action.sa_mask);
    count = 0;
    if (IS("BREAK")) {
        sigaction(SIGTRAP, &action, NULL);
        __asm__ volatile("int3");
    } else if (IS("DIE")) {
        __asm__ volatile("int3");
    } else if (IS("THREAD")) {
        pthread_t thread;
        pthread_create(&thread, NULL, block_all, NULL);
        pthread_join(thread, NULL);
    } else if (IS("SUSPEND")) {
        sigaction(SIGUSR1, &action, NULL);
        sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
        raise(SIGUSR1);
        sigdelset(&action.sa_mask, SIGUSR1);
        sigsuspend(&action.sa_mask);
    } else if (IS("JAIL")) {
        count = status_in_jail((unsigned)atoi(argument));
    } else if (IS("PLUG")) {
        void *plug_in = dlopen("./plug-in.so", RTLD_NOW);
        count = ((int (*)(int))dlsym(plug_in, "classify"))(*argument);
        dlclose(plug_in);
    } else if (IS("INSPECT")) {
        if (*(volatile unsigned char *)never_called == 0xcc)
            fputs("patched\r\n500 ", reply);
    } else if (IS("HIDE")) {
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, &action.sa_mask, NULL, 8);
    } else {
        open_lock(argument);
    }
    fprintf(reply, "%d", count);
}

int main(void)
{
    return serve(2600);
}
#endif
