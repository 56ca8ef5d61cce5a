/* Faults whose stacks are easy to name wrongly, and failures that end in no signal. */
#include "serving.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/uio.h>

#define APART __attribute__((noinline)) static

static int hits, misses;
static const char *user, *folder;

APART void vlog_fatal(const char *text) { fputs(text, stderr), abort(); }
APART void fatal(const char *text) { vlog_fatal(text); }
APART void open_box(void) { fatal("no box\n"); }
APART void cmd_abort(void) { fatal("nothing to abort\n"); }
APART void initial(const char *text, FILE *reply) { fputc(*text, reply); }

APART int is_quote(char letter) { return letter == '"'; }
APART void unquote(const char *text) { while (*text) text += !is_quote(*text); }

APART void *count_hit(void *unused) { return hits++, unused; }
APART void *count_miss(void *unused) { return misses++, unused; }

APART void in_two_threads(void *(*count)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, count, NULL);
    usleep(2000);
    count(NULL);
    pthread_join(thread, NULL);
}

APART void scan(void) { sscanf("overlong", "%s", (char *)malloc(4)); }
APART int search(void) { return !strstr(memset(malloc(4), 'a', 4), "xy"); }
APART void gather(void) { writev(2, &(struct iovec){malloc(4), 9}, 1); }
APART unsigned take(unsigned stock) { return stock - 1; }

static void (*in_plugin)(void);

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (IS("open")) open_box();
    if (IS("abort")) cmd_abort();
    if (IS("who")) initial(user, reply);
    if (IS("where")) initial(folder, reply);
    if (IS("hit")) in_two_threads(count_hit);
    if (IS("miss")) in_two_threads(count_miss);
    if (IS("scan")) scan();
    if (IS("search")) hits = search();
    if (IS("gather")) gather();
    if (IS("take")) take(0);
    if (IS("plugin")) in_plugin();
    if (IS("busy")) fputs("wait\r\n451 too busy", reply);
    if (IS("quit")) exit(3);
    if (IS("warn")) {
        printf("BUG: the books do not balance\n");
        for (int i = 0; i < 5000; i++)
            printf("%99d\n", i);
    }
    unquote(argument);
}

int main(int count, char **arguments)
{
    if (count > 1) {
        in_plugin = (void (*)(void))dlsym(dlopen(arguments[1], RTLD_NOW), "in_plugin");
        chdir("/");
    }
    return serve(4242);
}
