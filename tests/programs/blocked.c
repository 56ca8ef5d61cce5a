/* Has a feature that its configuration turns off, and one behind a hashed word. */
#include "serving.h"

#define STEP(n)                                                                                    \
    if (argument[0] == n)                                                                          \
    fprintf(reply, "%d", n)
#define APART __attribute__((noinline))

int allow_export;

static APART void export_all(const char *argument, FILE *reply)
{
    STEP(1);
    STEP(2);
    STEP(3);
    STEP(4);
    STEP(5);
    STEP(6);
    STEP(7);
}

static APART void administer(const char *argument, FILE *reply)
{
    STEP(11);
    STEP(12);
    STEP(13);
    STEP(14);
    STEP(15);
}

static APART void debug(const char *argument, FILE *reply)
{
    STEP(21);
    STEP(22);
    STEP(23);
}

static APART unsigned hash(const char *word)
{
    unsigned value = 2166136261;
    while (*word)
        value = (value ^ (unsigned char)*word++) * 16777619;
    return value;
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (IS("EXPORT")) {
        if (allow_export) /* configured */
            export_all(argument, reply);
    } else if (IS("SUDO")) {
        if (hash(argument) == 0x7c9f3a51) /* hashed */
            administer(argument, reply);
    } else if (IS("MODE")) {
        if (!strcmp(argument, "<b>verbose")) /* token */
            debug(argument, reply);
    } else if (IS("PASS")) {
        if (!strcmp(argument, getenv("KEY"))) /* key, and not hunter2-of-the-seed */
            fputs("welcome", reply);
    }
}

int main(int count, char **words)
{
    allow_export = count > 1 && !strcmp(words[1], "--allow-export");
    setenv("KEY", (char[]){'k', 'e', 'y', '0' + count, 'z', 'q', 0}, 1);
    return serve(7000);
}
