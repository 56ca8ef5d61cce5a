/* Has LeakSanitizer look for leaks at the end of a case. It would look at exit, but we kill the
 * server before that.
 *
 * What is allocated until the server is ready does not count: it is lost once, not by each client,
 * and would make every case a finding. _target/server/leaks.py sends the orders. */
#include "faults/faults.h"

#include <errno.h>
#include <stdlib.h>

extern int __lsan_do_recoverable_leak_check(void) __attribute__((weak, visibility("default")));
extern void __lsan_disable(void) __attribute__((weak, visibility("default")));
extern void __lsan_enable(void) __attribute__((weak, visibility("default")));

enum { BEGIN_COUNTING = 1, LOOK_FOR_LEAKS };

/* Only the first thread's: the sanitizer keeps this switch for each thread. */
static int is_disabled;

void obey_leak_order(int order)
{
    int saved_errno = errno;
    if (order == BEGIN_COUNTING && is_disabled) {
        is_disabled = 0;
        __lsan_enable();
    }
    if (order == LOOK_FOR_LEAKS && __lsan_do_recoverable_leak_check &&
        __lsan_do_recoverable_leak_check())
        abort();
    errno = saved_errno;
}

__attribute__((constructor)) static void ignore_start_up_leaks(void)
{
    if (__lsan_disable && getenv("BACKTALK_LEAKS")) {
        is_disabled = 1;
        __lsan_disable();
    }
}
