/* Keeps a name in a block that is too small for a long one. Only a sanitizer notices. */
#include "serving.h"

static void keep_name(const char *name)
{
    char *kept = malloc(8);
    for (size_t i = 0; name[i] && i < 16; i++)
        kept[i] = name[i];
    free(kept);
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    (void)reply;
    if (IS("NAME"))
        keep_name(argument);
}

int main(void)
{
    return serve(7000);
}
