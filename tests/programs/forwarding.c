/* A server that passes requests on through Unix sockets and named pipes, as to a database.
 * Each request is a way and a path. Given a path as its argument, it first opens that as its log. */
#include "serving.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/keyctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

static const char text[] = "query";

static int write_and_close(int fd)
{
    int result = fd < 0 ? -1 : write(fd, text, strlen(text));
    return fd < 0 || close(fd) ? -1 : result;
}

static int use_socket(const char *request, const char *path)
{
    struct sockaddr_un name = {AF_UNIX, ""};
    strncpy(name.sun_path, path, sizeof name.sun_path - 1);
    struct sockaddr *address = (struct sockaddr *)&name;
    int fd = socket(AF_UNIX, IS("STREAM") || IS("LISTEN") ? SOCK_STREAM : SOCK_DGRAM, 0);
    struct iovec part = {(void *)text, strlen(text)};
    if (IS("LISTEN"))
        return bind(fd, address, sizeof name) ? -1 : listen(fd, 8);
    if (IS("SENDTO"))
        return sendto(fd, text, strlen(text), 0, address, sizeof name);
    if (IS("SENDMSG"))
        return sendmsg(fd, &(struct msghdr){address, sizeof name, &part, 1, NULL, 0, 0}, 0);
    return connect(fd, address, sizeof name) ? -1 : write_and_close(fd);
}

static int act(const char *request, const char *path)
{
    char byte;
    if (IS("PIPE"))
        return write_and_close(open(path, O_WRONLY | O_NONBLOCK));
    if (IS("WAIT"))
        return write_and_close(open(path, O_WRONLY));
    if (IS("HOLD"))
        return write(open(path, O_RDWR), text, strlen(text));
    if (IS("TAKE"))
        return read(open(path, O_RDWR | O_NONBLOCK), &byte, 1);
    if (IS("MKFIFO"))
        return mkfifo(path, 0600);
    if (IS("MOVE"))
        return rename(path, "moved");
    if (IS("CHROOT"))
        return chroot(path);
    if (IS("VSOCK"))
        return socket(AF_VSOCK, SOCK_STREAM, 0);
    if (IS("KEY"))
        return syscall(SYS_keyctl, KEYCTL_SEARCH, KEY_SPEC_SESSION_KEYRING, "user", path, 0);
    return use_socket(request, path);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    fputs(act(request, argument) < 0 ? strerror(errno) : "done", reply);
}

int main(int count, char **arguments)
{
    return count > 1 && act("WAIT", arguments[1]) < 0 ? 1 : serve(2121);
}
