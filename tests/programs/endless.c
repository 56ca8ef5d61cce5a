/* New edges keep coming for minutes, however fast the search. BOOM fails where FRAGILE is set. */
#include "serving.h"

static volatile unsigned sink;

#define ONE(n) case n: sink += (n); break;
#define FOUR(n) ONE(4 * (n)) ONE(4 * (n) + 1) ONE(4 * (n) + 2) ONE(4 * (n) + 3)
#define MANY(n) FOUR(4 * (n)) FOUR(4 * (n) + 1) FOUR(4 * (n) + 2) FOUR(4 * (n) + 3)
#define MORE(n) MANY(4 * (n)) MANY(4 * (n) + 1) MANY(4 * (n) + 2) MANY(4 * (n) + 3)
#define MOST(n) MORE(4 * (n)) MORE(4 * (n) + 1) MORE(4 * (n) + 2) MORE(4 * (n) + 3)

static void answer(const char *request, const char *argument, FILE *reply)
{
    unsigned hash = 2166136261;
    for (const char *byte = argument; *byte; byte++)
        hash = (hash ^ *byte) * 16777619;
    if (IS("BOOM") && getenv("FRAGILE"))
        abort();
#ifdef CHECKED
    if (IS("SLIP"))
        __builtin_trap();
#endif
    switch (hash >> 17) {
        MOST(0) MOST(1) MOST(2) MOST(3)
    }
    fputs("ok", reply);
}

int main(void)
{
    return serve(4242);
}
