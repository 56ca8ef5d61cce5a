/* What the server has changed through libc, so that a quick rewind can pass over the rest. */
#pragma once

#include <stdint.h>

#define SIGNAL_BIT(number) (1ull << ((unsigned)((number)-1) & 63))

extern struct changes_seen {
    uint64_t signal_actions;
    int limits, socket_options;
} changes_seen __attribute__((visibility("hidden")));
