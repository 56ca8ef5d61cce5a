/* What the functions that stand in for libc's have in common.
 *
 * A hook can be called before our constructors, and even before our library is relocated. While
 * `shared_memory` gives NULL, it may therefore use nothing of libc but `errno` and `NEXT`. */
#pragma once

/* Fortified headers define some of these functions inline, and large-file ones rename them. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <signal.h>
#include <stdarg.h>

#include "shared.h"

/* NULL when the program is not run by backtalk, or libc has not started yet. */
struct shared *shared_memory(void);

struct next_function {
    void *address;
    const char *name;
};

/* These three are safe to call at any time, from anywhere. */
void *find_next(const char *name);
const struct link_map *own_module(void);
int is_relocated(void);

/* The function that ours hides: a sanitizer's, or libc's. All are looked up at the start, as a
 * look-up in each fork would be slow. */
#define NEXT(function)                                                                             \
    ({                                                                                             \
        static struct next_function next_                                                          \
            __attribute__((section("next_functions"), used, aligned(16))) = {.name = #function};   \
        (__typeof__(function) *)(next_.address ?: (next_.address = find_next(#function)));         \
    })

/* Defines a function that hides libc's. Its name needs parentheses if libc has a macro of it. */
#define HOOK __attribute__((visibility("default")))

/* glibc's own name for sigaction, which reaches it past our hook and any sanitizer's. */
int __sigaction(int signal, const struct sigaction *action, struct sigaction *old);

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Fills an array of longs with a variadic call's arguments, whether or not all were given. */
#define READ_ARGUMENTS(last_named, array)                                                          \
    do {                                                                                           \
        va_list list_;                                                                             \
        va_start(list_, last_named);                                                               \
        for (size_t i_ = 0; i_ < COUNT(array); i_++)                                               \
            (array)[i_] = va_arg(list_, long);                                                     \
        va_end(list_);                                                                             \
    } while (0)
