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
    fputs("Exporting all.", reply);
}

static APART void administer(const char *argument, FILE *reply)
{
    STEP(11);
    STEP(12);
    STEP(13);
    STEP(14);
    STEP(15);
    STEP(16);
}

static APART void debug(const char *argument, FILE *reply)
{
    STEP(21);
    STEP(22);
    STEP(23);
    STEP(24);
}

static void count(const char *argument, FILE *reply)
{
    STEP(31);
}

static void rotate(const char *argument, FILE *reply)
{
    STEP(41);
    STEP(42);
}

struct {
    const char *name;
    void (*handle)(const char *, FILE *);
    const char *help;
} commands[] = {{"COUNT", count, "Counts."}, {"ROTATE", rotate, "Rotates the logs."}};

static APART void choose(const char *argument, FILE *reply)
{
    switch (argument[0]) { /* chosen */
    case 'a': fputs("apple", reply); break;
    case 'b': fprintf(reply, "%.3s", argument + 1); break;
    case 'c': fputc('c', reply); break;
    case 'd': fprintf(reply, "%d", getgid()); break;
    case 'e': fprintf(reply, "%x", getuid()); break;
    }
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
    } else if (IS("PICK")) {
        choose(argument, reply);
    }
    for (int i = 0; i < 2; i++)
        if (IS(commands[i].name))
            commands[i].handle(argument, reply);
}

int main(int count, char **words)
{
    allow_export = count > 1 && !strcmp(words[1], "--allow-export");
    setenv("KEY", (char[]){'k', 'e', 'y', '0' + count, 'z', 'q', 0}, 1);
    return serve(7000);
}
