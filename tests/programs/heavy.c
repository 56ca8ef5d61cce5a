/* A store with a large heap. Usage: heavy MEGABYTES
 *
 * Each key has a page of its own. As no reply's code depends on them, every executor is sound. */
#include "serving.h"

#define PAGE 4096
#define FILLING 1

static char *heap;
static size_t pages;

static char *page_of(const char *key)
{
    size_t hash = 0;
    while (*key)
        hash = hash * 7919 + (unsigned char)*key++;
    return heap + hash % pages * PAGE;
}

static void answer(const char *request, const char *key, FILE *reply)
{
    if (IS("GET"))
        fprintf(reply, "%d", *page_of(key));
    else if (IS("SET"))
        fprintf(reply, "%d", *page_of(key) = FILLING + 1);
    else if (IS("PID"))
        fprintf(reply, "%d", getpid());
    else if (IS("DROP") && getenv("MAY_DROP"))
        free(heap);
    else
        fputs("unknown", reply);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    pages = strtoul(argv[1], NULL, 10) * ((1 << 20) / PAGE);
    heap = memset(malloc(pages * PAGE), FILLING, pages * PAGE);
    return serve(2121);
}
