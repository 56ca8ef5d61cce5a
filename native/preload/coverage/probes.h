/* Reading the operands of chosen instructions, for `backtalk explain`. */
#pragma once

#include "shared.h"

/* In the handler of SIGTRAP, for a trap at `offset` in the copy of the code of the module whose
 * range begins at `first_edge`. Returns 1 if a probe has a trap there. */
int take_probe(struct probes *probes, uint32_t first_edge, uint8_t *copy, uintptr_t offset,
               const long long *registers);
