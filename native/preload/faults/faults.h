/* Recording the stack of a crash or a hang in shared memory, and looking for leaks. */
#pragma once

#include <signal.h>

#include "shared.h"

/* Call at the start, because there may be no /proc after a chroot. */
void note_program_path(void);

/* Call in a signal's handler, with that handler's arguments. */
void record_stack(struct crash *record, const siginfo_t *info, void *context);

/* Returns 1 if this signal was for a sample of a hanging task's stack, and so is no fault. */
int take_sample(struct crash *record, const siginfo_t *info, void *context);

/* In the handler of the worker's signal. Aborts if it is to look for leaks, and finds any. */
void obey_leak_order(int order);
