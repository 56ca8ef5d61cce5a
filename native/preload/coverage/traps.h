/* Block coverage of code that was not built for it. docs/internals/traps.md gives the method. */
#pragma once

#include <signal.h>

/* Call once the handler of SIGTRAP is in place. Gives the loaded modules their traps. */
void start_traps(void);

/* Whether the server was started with traps on. Any module may then have some. */
int expects_traps(void);

/* For the module that holds `code`, which has just been loaded. */
void add_traps_at(void *code);
void forget_unloaded_traps(void);

/* In the handler of SIGTRAP. Returns 1 if the trap was ours, and the server is to go on. */
int take_trap(const siginfo_t *info, void *context);

/* The mask for a wait, or a copy of it in `room`. A handler that meets a trap while SIGTRAP is
 * blocked would be killed. */
const sigset_t *allowing_traps(const sigset_t *mask, sigset_t *room);
#define ALLOWING_TRAPS(mask) allowing_traps(mask, &(sigset_t){0})

/* A seccomp filter, as prctl and seccomp take it, or a copy that lets a signal's handler return. */
long allowing_returns(long filter);
