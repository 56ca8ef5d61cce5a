/* Finds the shared memory, and the functions that ours hide. */
#include "hooks/hooks.h"

#include <errno.h>

extern struct next_function __start_next_functions[] __attribute__((weak, visibility("hidden")));
extern struct next_function __stop_next_functions[] __attribute__((weak, visibility("hidden")));

struct shared *shared_memory(void)
{
    static struct shared *shared;
    static int has_looked;
    /* Sanitizers and IFUNC resolvers run before libc has its environment. */
    if (!has_looked && is_relocated() && environ) {
        shared = attach_shared();
        has_looked = 1;
    }
    return shared;
}

/* What `errno` stands for. With a copy of our own, a hook can use it before we are relocated. */
__attribute__((visibility("hidden"))) int *__errno_location(void)
{
    return NEXT(__errno_location)();
}

__attribute__((constructor)) static void find_all(void)
{
    for (struct next_function *each = __start_next_functions; each < __stop_next_functions; each++)
        if (!each->address)
            each->address = find_next(each->name);
}
