/* Claiming a range of the coverage map. Each module of each source of coverage has its own, and
 * keeps it over restarts. _target/coverage/source.py reads them. Nothing here calls libc. */
#pragma once

#include "shared.h"

static inline struct module *find_or_add_range(struct shared *shared, uint64_t key, uint32_t size,
                                               struct module_notes notes)
{
    for (uint32_t i = 0; i < shared->module_count; i++)
        if (shared->modules[i].key == key)
            return &shared->modules[i];
    if (shared->module_count == MAX_MODULES || size > MAP_BYTES - shared->map_allocated)
        return NULL;
    struct module *module = &shared->modules[shared->module_count];
    module->key = key;
    module->offset = shared->map_allocated;
    module->size = size;
    shared->module_notes[shared->module_count] = notes;
    shared->map_allocated += size;
    __atomic_fetch_add(&shared->module_count, 1, __ATOMIC_RELEASE);
    return module;
}

/* `size` bytes of the map for the module that `key` identifies, or NULL if all is taken. `total` is
 * how many of them stand for code, or 0 if that is not known. The caller may fill in the module's
 * `path` and `header_address`. */
static inline struct module *claim_range(struct shared *shared, enum source source, uint64_t key,
                                         uint32_t size, uint32_t total)
{
    /* Bounded, because a server can be killed while it holds the lock. */
    for (int i = 0; i < 10000 && __atomic_exchange_n(&shared->module_lock, 1, __ATOMIC_ACQUIRE); i++)
        raw_syscall(SYS_sched_yield, 0, 0, 0, 0);
    struct module *module = find_or_add_range(shared, key, size, (struct module_notes){source, total});
    __atomic_store_n(&shared->module_lock, 0, __ATOMIC_RELEASE);
    return module;
}
