/* Logging the operands of comparisons, for the preload and for backtalk-cc's runtime.
 * Nothing here calls libc, whose functions are the ones being watched. */
#pragma once

#include "shared.h"

#define FNV_PRIME 0x100000001b3
/* Or one loop's counter would fill the log. */
#define MAX_NUMBERS_PER_SITE 64

/* The next record, unless the log is full or holds one with this hash. Threads that race may lose
 * or mix up a record, which costs the search one guess. */
static inline struct comparison *claim_comparison(struct comparisons *log, uint64_t hash)
{
    uint32_t bit = (uint32_t)(hash * 0x9e3779b97f4a7c15 >> 40) % (8 * sizeof log->seen);
    uint32_t count = log->count;
    if (count >= MAX_COMPARISONS || log->seen[bit / 8] >> bit % 8 & 1)
        return NULL;
    log->seen[bit / 8] |= 1 << bit % 8;
    log->count = count + 1;
    return &log->records[count];
}

static inline uint8_t operand_size(const volatile uint8_t *bytes, size_t limit, int is_text)
{
    uint8_t size = 0;
    while (size < limit && size < OPERAND_BYTES && (!is_text || bytes[size]))
        size++;
    return size;
}

struct operand {
    const void *bytes;
    size_t limit;
    int is_text; /* it also ends at a zero byte */
};

#define TEXT(bytes, limit) ((struct operand){bytes, limit, 1})
#define MEMORY(bytes, size) ((struct operand){bytes, size, 0})

static inline struct comparison *log_operands(struct shared *shared, enum comparison_kind kind,
                                              struct operand first, struct operand second)
{
    /* Volatile, or the compiler would turn these loops into calls. */
    const volatile uint8_t *bytes[2] = {first.bytes, second.bytes};
    uint8_t sizes[2] = {operand_size(bytes[0], first.limit, first.is_text),
                        operand_size(bytes[1], second.limit, second.is_text)};
    uint64_t hash = (kind * 64 + sizes[0] + 1) * FNV_PRIME;
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < sizes[side]; i++)
            hash = (hash ^ bytes[side][i]) * FNV_PRIME;
    struct comparison *record = claim_comparison(&shared->comparisons, hash);
    if (!record)
        return NULL;
    record->kind = kind;
    for (int side = 0; side < 2; side++) {
        record->sizes[side] = sizes[side];
        for (int i = 0; i < sizes[side]; i++)
            record->operands[side][i] = bytes[side][i];
    }
    return record;
}

static inline int log_numbers(struct shared *shared, enum comparison_kind kind, uint64_t first,
                              uint64_t second, size_t size)
{
    return first != second &&
           log_operands(shared, kind, MEMORY(&first, size), MEMORY(&second, size));
}

/* `site` is any number that stands for one place in the code. */
static inline uint8_t *count_of_site(struct shared *shared, uint64_t site)
{
    uint64_t hash = site * 0x9e3779b97f4a7c15 >> 40;
    return &shared->comparisons.site_counts[hash % sizeof shared->comparisons.site_counts];
}

static inline void log_numbers_at(struct shared *shared, uint64_t site, enum comparison_kind kind,
                                  uint64_t first, uint64_t second, size_t size)
{
    uint8_t *count = count_of_site(shared, site);
    if (*count < MAX_NUMBERS_PER_SITE)
        *count += log_numbers(shared, kind, first, second, size);
}
