/* Writing the stack that a signal has interrupted into the shared crash record. */
#pragma once

#include <signal.h>

#include "shared.h"

/* Call at the start, because there may be no /proc after a chroot. */
void note_program_path(void);

/* Call in a signal's handler. */
void record_stack(struct crash *record);

/* Returns 1 if this signal was for a sample of a hanging task's stack, and so is no fault. */
int take_sample(struct crash *record, const siginfo_t *info, void *context);
