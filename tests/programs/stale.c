/* Reads a note after it is freed. Without a sanitizer, nothing shows that. */
#include "serving.h"

static char *note;

__attribute__((noinline)) static int first_letter(void)
{
    return *(volatile char *)note;
}

static void answer(const char *request, const char *argument, FILE *reply)
{
    static int is_freed;
    if (IS("PUT")) {
        note = strdup(argument), is_freed = 0;
        fputs("kept", reply);
    } else if (IS("DROP") && note && !is_freed) {
        free(note), is_freed = 1;
        fputs("dropped", reply);
    } else if (IS("GET") && note) {
        first_letter();
        fputs(is_freed ? "gone" : "there", reply);
    }
}

int main(void)
{
    return serve(4242);
}
