/* A server whose fault lies behind an undocumented command and a 32-bit constant. */
#include "serving.h"

#include <ctype.h>
#include <stdint.h>

__attribute__((noinline)) static void unlock(const char *key)
{
    if (strtoul(key, NULL, 10) == 0x5ec2e7a1)
        abort();
}

/* Each kind of comparison, on the same input. */
static int inspect(const char *text)
{
    uint32_t word = 0;
    memcpy(&word, text, strnlen(text, sizeof word));
    switch (word) {
    case 0x11223344:
        return puts("one");
    case 0x55667788:
        return putchar('2');
    case 0x19aabbcc:
        return fflush(stdout);
    }
    return !strcmp(text, "ab") + !strncmp(text, "strncmp", 7) + !strcasecmp(text, "strcasecmp") +
           !strncasecmp(text, "strncasecmp", 11) + !memcmp(text, "memc", 4) +
           !!strstr(text, "strstr") + !!memmem(text, strlen(text), "memmem", 6);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    for (char *letter = (char *)request; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    if (!strcmp(request, "ECHO"))
        fputs("echo", reply);
    else if (!strcmp(request, "INSPECT"))
        fprintf(reply, "%d", inspect(argument));
    else if (!strcmp(request, "XYZZYPLUGH"))
        unlock(argument);
}

int main(void)
{
    return serve(7131);
}
