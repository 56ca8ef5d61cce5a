/* Three faults, each with many ways to it. -DMENDED takes the first out. */
#include "serving.h"

#include <assert.h>
#include <sys/random.h>

static int item = 7, *current = &item, count = 1, has_token, is_trusted;
static char token[17];

__attribute__((noinline)) static int read_item(void)
{
#ifdef MENDED
    if (!current)
        return 0;
#endif
    return *current;
}

__attribute__((noinline)) static int mean(void)
{
    return item / count;
}

__attribute__((noinline)) static void undo(const char *steps)
{
    assert(*steps != '9');
}

static void issue_token(FILE *reply)
{
    unsigned long number;
    has_token = getrandom(&number, sizeof number, 0) > 0;
    snprintf(token, sizeof token, "%016lx", number);
    fprintf(reply, "your token is %s", token);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (IS("DO") && *argument)
        answer(argument, "", reply);
    else if (IS("DROP") || IS("CLEAR"))
        current = NULL;
    else if (IS("ADD"))
        current = &item, count++;
    else if (IS("RESET"))
        count = 0;
    else if (IS("GET") || IS("PEEK"))
        fprintf(reply, IS("GET") ? "%d" : "%d is %s", read_item(), argument);
    else if (IS("MEAN") || IS("AVERAGE"))
        fprintf(reply, "%d", mean());
    else if (IS("LOGIN"))
        issue_token(reply);
    else if (IS("USE"))
        fputs((is_trusted = has_token && !strcmp(argument, token)) ? "trusted" : "no", reply);
    else if (IS("UNDO") && is_trusted)
        undo(argument);
    else
        fputs("\033[2J\"\"\"'\\", reply);
}

int main(void)
{
    return serve(4242);
}
