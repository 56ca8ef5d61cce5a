/* Logs what the server compares and searches for, in the runs that the worker chooses.
 * Otherwise each hook is one test and a jump, and leaves no frame on the stack. */
#include "hooks/hooks.h"

#include <string.h>
#include <strings.h>

#include "comparisons.h"

static struct shared *shared;

__attribute__((constructor)) static void attach(void)
{
    shared = shared_memory();
}

static __attribute__((noinline, cold)) void note(enum comparison_kind kind, const void *first,
                                                 size_t first_limit, const void *second,
                                                 size_t second_limit, int is_text)
{
    log_operands(shared, kind, (struct operand){first, first_limit, is_text},
                 (struct operand){second, second_limit, is_text});
}

#define NOTE(...)                                                                                  \
    if (__builtin_expect(shared && shared->logs_comparisons, 0))                                   \
    note(__VA_ARGS__)

#define COMPARES_TEXT(function)                                                                    \
    HOOK int(function)(const char *first, const char *second)                                      \
    {                                                                                              \
        NOTE(COMPARED_BYTES, first, SIZE_MAX, second, SIZE_MAX, 1);                                \
        return NEXT(function)(first, second);                                                      \
    }

COMPARES_TEXT(strcmp)
COMPARES_TEXT(strcasecmp)

#define COMPARES(function, type, is_text)                                                          \
    HOOK int(function)(const type *first, const type *second, size_t size)                         \
    {                                                                                              \
        NOTE(COMPARED_BYTES, first, size, second, size, is_text);                                  \
        return NEXT(function)(first, second, size);                                                \
    }

COMPARES(strncmp, char, 1)
COMPARES(strncasecmp, char, 1)
COMPARES(memcmp, void, 0)
COMPARES(bcmp, void, 0)

#define SEARCHES(function)                                                                         \
    HOOK char *(function)(const char *text, const char *sought)                                    \
    {                                                                                              \
        NOTE(SEARCHED_BYTES, text, SIZE_MAX, sought, SIZE_MAX, 1);                                 \
        return NEXT(function)(text, sought);                                                       \
    }

SEARCHES(strstr)
SEARCHES(strcasestr)

HOOK void *(memmem)(const void *bytes, size_t size, const void *sought, size_t sought_size)
{
    NOTE(SEARCHED_BYTES, bytes, size, sought, sought_size, 0);
    return NEXT(memmem)(bytes, size, sought, sought_size);
}

static __attribute__((noinline, cold)) void note_letter(const char *text, char letter)
{
    note(SEARCHED_BYTES, text, SIZE_MAX, &letter, 1, 1);
}

#define SEARCHES_LETTER(function)                                                                  \
    HOOK char *(function)(const char *text, int letter)                                            \
    {                                                                                              \
        if (__builtin_expect(shared && shared->logs_comparisons, 0))                               \
            note_letter(text, (char)letter);                                                       \
        return NEXT(function)(text, letter);                                                       \
    }

SEARCHES_LETTER(strchr)
SEARCHES_LETTER(strrchr)
