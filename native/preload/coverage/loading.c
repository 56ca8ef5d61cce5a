/* What must be done when a program or library has been loaded, before its constructors run. */
#include "hooks/hooks.h"

#include <stdio.h>

#include "coverage/counters.h"

/* A server that calls __AFL_INIT() sets this, although no fork server starts. AFL++'s runtime then
 * aborts at an instrumented plug-in, as its map could no longer grow. Ours has room. */
extern uint32_t __afl_already_initialized_forkserver __attribute__((weak, visibility("default")));

/* Meant for gprof. Every program and library calls it, plug-ins too, whereas a hook on dlopen
 * would change where they are searched for. */
HOOK void __gmon_start__(void)
{
    if (&__afl_already_initialized_forkserver)
        __afl_already_initialized_forkserver = 0;
    take_over_counters(__builtin_return_address(0));
}

/* To a pipe, printf's lines would come out only cases later, or never. */
__attribute__((constructor)) static void print_lines_at_once(void)
{
    if (getenv("BACKTALK_LINE_BUFFERED"))
        setvbuf(stdout, NULL, _IOLBF, 0);
}
