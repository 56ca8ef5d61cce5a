/* Crashes when a client leaves that has given a long name. Until then nothing shows it. */
#include "serving.h"

static char *volatile farewells[2] = {(char[1]){0}, NULL};
static size_t is_long;

static void answer(const char *request, const char *argument, FILE *reply)
{
    (void)request, (void)reply;
    is_long = strlen(argument) > 40;
}

__attribute__((noinline)) static void say_goodbye(void)
{
    *farewells[is_long] = 1;
}

int main(void)
{
    on_leaving = say_goodbye;
    return serve(2121);
}
