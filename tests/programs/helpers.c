/* Runs a helper, in each way that there is and with an environment of its own, as for CGI.
 * The request names the way, and its argument goes to the helper. With arguments, it is the helper. */
#include "serving.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void help(const char *request)
{
    if (IS("crash"))
        *(volatile int *)0 = 1;
    if (IS("overrun"))
        ((volatile char *)malloc(4))[strlen(request)] = 1;
    if (IS("show"))
        printf("%s %s %s", getenv("OWN"), getenv("USERS"), strrchr(getenv("ASAN_OPTIONS"), ':'));
}

static void run(const char *request, char *argument)
{
    char *path = "./helper", *argv[] = {path, argument, NULL}, command[99];
    char *own[] = {"OWN=kept", "LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verbosity=0", NULL};
    pid_t child;
    snprintf(command, sizeof command, "%s %s", path, argument);
    if (IS("env")) execlp("env", "env", "-i", path, argument, NULL);
    clearenv();
    if (IS("closed")) {
        for (int fd = 0; fd < 1024; fd++)
            close(fd);
        execve(path, argv, NULL);
    }
    if (IS("execl")) execl(path, path, argument, NULL);
    if (IS("execle")) execle(path, path, argument, NULL, own);
    if (IS("execlp")) execlp(path, path, argument, NULL);
    if (IS("execv")) execv(path, argv);
    if (IS("execve")) execve(path, argv, own);
    if (IS("execvp")) execvp(path, argv);
    if (IS("execvpe")) execvpe(path, argv, own);
    if (IS("fexecve")) fexecve(open(path, O_RDONLY), argv, own);
    if (IS("execveat")) syscall(SYS_execveat, AT_FDCWD, path, argv, own, 0);
    if (IS("syscall")) syscall(SYS_execve, path, argv, own);
    if (IS("vfork") && vfork() == 0) execve(path, argv, own), _exit(1);
    if (IS("posix_spawn")) posix_spawn(&child, path, NULL, NULL, argv, own);
    if (IS("posix_spawnp")) posix_spawnp(&child, path, NULL, NULL, argv, own);
    if (IS("system") && system(command) < 0) abort();
    if (IS("popen")) pclose(popen(command, "w"));
    wait(NULL);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    fflush(reply);
    if (fork() == 0) {
        dup2(fileno(reply), STDOUT_FILENO);
        run(request, (char *)argument);
        _exit(0);
    }
    wait(NULL);
}

int main(int count, char **arguments)
{
    if (count > 1)
        return help(arguments[1]), 0;
    return serve(7000);
}
