/* Gives out ports in turn where the kernel would draw one at random, as for a data connection. */
#include "determinism/determinism.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "sandbox/refusals.h"

/* Above the sandbox's own range for clients, and below that of the clients that seeds record. */
#define FIRST_PORT 30000
#define PORT_COUNT 2000
#define MAX_TRIES 16

static int bind_next_port(int fd, const struct sockaddr *wanted, socklen_t size)
{
    struct determinism *state = fixed_randomness();
    struct sockaddr_in6 address; /* the port is at the same place in both families */
    if (!state || !state->fix_ports || !wanted || size < sizeof(struct sockaddr_in) ||
        (wanted->sa_family != AF_INET && wanted->sa_family != AF_INET6))
        return -1;
    size = size < sizeof address ? size : sizeof address;
    memcpy(&address, wanted, size);
    if (address.sin6_port)
        return -1;
    int saved_errno = errno, result = -1;
    for (int i = 0; result && i < MAX_TRIES; i++) {
        uint32_t turn = __atomic_fetch_add(&state->ports_given, 1, __ATOMIC_RELAXED);
        address.sin6_port = htons(FIRST_PORT + turn % PORT_COUNT);
        result = NEXT(bind)(fd, (struct sockaddr *)&address, size);
    }
    errno = saved_errno;
    return result;
}

HOOK int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    if (bind_next_port(fd, address.__sockaddr__, size) == 0)
        return 0;
    int result = NEXT(bind)(fd, address, size);
    if (result < 0 && errno == EROFS) { /* so it is a Unix socket, whose path may lack its zero */
        char path[sizeof(struct sockaddr_un)] = "";
        memcpy(path, address.__sockaddr_un__->sun_path, size - sizeof(sa_family_t));
        note_if_refused(result, AT_FDCWD, path);
    }
    return result;
}
