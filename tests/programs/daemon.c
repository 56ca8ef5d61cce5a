/* Closes every descriptor that it was given, as a daemon does. */
#include "serving.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>

static volatile int sink, hits;

static void overrun(void)
{
    char *volatile block = malloc(4);
    sink = block[4];
    free(block);
}

static void *count(void *unused)
{
    hits++;
    return unused;
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    pthread_t thread;
    if (IS("OVERRUN"))
        overrun();
    if (IS("ADD"))
        sink = INT_MAX, sink = sink + 1;
    if (IS("RACE") && !pthread_create(&thread, NULL, count, NULL))
        count(NULL), pthread_join(thread, NULL);
    (void)argument, (void)reply;
}

int main(void)
{
    for (int fd = 0; fd < 64; fd++)
        close(fd);
    if (open("/dev/null", O_RDWR) || dup(0) < 0 || dup(0) < 0)
        return 1;
    return serve(4242);
}
