/* Faults that are easy to misjudge. The argument says how the server was mended, if at all. */
#include "serving.h"

#include <assert.h>
#include <signal.h>
#include <stdio_ext.h>
#include <sys/random.h>
#include <time.h>

static const char *mended = "", *fields[2];
static volatile int sink;

static int is_mended(const char *how)
{
    return !strcoll(mended, how);
}

static unsigned drawn(void)
{
    unsigned number = 0;
    return getrandom(&number, sizeof number, 0) > 0 ? number : 0;
}

static void refuse(FILE *reply)
{
    __fpurge(reply);
    fputs("500 no", reply);
}

/* Two bugs with one stack: neither field need have been set. */
static void show(int field, FILE *reply)
{
    if (fields[field] || !*mended || (field && is_mended("who-only"))) {
        fputc(*fields[field], reply);
    } else if (is_mended("hangs-up")) {
        shutdown(fileno(reply), SHUT_RDWR);
    } else if (is_mended("silent")) {
        sink = read(fileno(reply), &(char){0}, 1);
    } else {
        refuse(reply);
    }
}

static void by_chance(unsigned one_in, unsigned remainder)
{
    static unsigned id; /* drawn once, so that no mutant can draw again */
    id = id ? id : drawn();
    assert(*mended || id % one_in != remainder);
}

static void roll_dice(void)
{
    static int roll = -1;
    if (roll < 0)
        srand((unsigned)time(NULL)), roll = rand() % 30;
    assert(*mended || roll);
}

/* The two below hold on any real server. */
static void check_own_seed(void)
{
    srand(42);
    int first = rand();
    struct random_data data = {0};
    int32_t expected;
    initstate_r(42, (char[128]){0}, 128, &data);
    random_r(&data, &expected);
    assert(first == expected);
}

static void check_clock(void)
{
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC, &before);
    for (int i = 0; i < 200000; i++)
        sink++;
    clock_gettime(CLOCK_MONOTONIC, &after);
    assert(after.tv_sec > before.tv_sec || after.tv_nsec - before.tv_nsec > 10000);
}

static void overrun(void)
{
    char *volatile block = malloc(4);
    sink = block[4];
    free(block);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    static int is_open;
    if (IS("OPEN") && !(is_open = !is_mended("locked")))
        refuse(reply);
    else if (is_open && (IS("WHO") || IS("PWD")))
        show(IS("PWD"), reply);
    else if (IS("EVEN") || IS("ODD"))
        by_chance(2, IS("ODD"));
    else if (IS("TENTH"))
        by_chance(10, 0);
    else if (IS("DICE"))
        roll_dice();
    else if (IS("SEED"))
        check_own_seed();
    else if (IS("CLOCK"))
        check_clock();
    else if (IS("OVERRUN"))
        overrun();
    else if (IS("LOOP"))
        for (unsigned left = 1 + (1u << drawn() % 8); left; left--)
            sink++;
    (void)argument;
}

int main(int count, char **arguments)
{
    signal(SIGPIPE, SIG_IGN);
    mended = count > 1 ? arguments[1] : "";
    return serve(4242);
}
