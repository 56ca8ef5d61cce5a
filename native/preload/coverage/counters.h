/* The counters of a coverage build, summed over all of a server's processes.
 * _report/coverage/counters.py mirrors this layout, and docs/guides/coverage.md gives the method. */
#pragma once

#include <stdint.h>

#define PAGE_WORDS 512
#define PAGE_BYTES (PAGE_WORDS * sizeof(uint64_t))
#define MAX_COUNTED_MODULES 512
#define MAX_COUNTER_PAGES 15000
#define COUNTER_MARK 0x5bac7a1c00000000ull

enum tally_mode { TALLY_OFF, TALLY_SUM, TALLY_WRITE_MARKS };
enum counter_kind { COUNTERS_NONE, COUNTERS_GCC, COUNTERS_CLANG_GCOV, COUNTERS_CLANG_SOURCE };

struct counted_module {
    uint32_t kind; /* set last */
    uint32_t first_page, page_count;
    char path[1024], program[1024];
};

/* Whole pages are summed, the variables between the counters too, which nothing then reads. */
struct tally {
    uint32_t mode, module_count, page_count, has_overflowed;
    struct counted_module modules[MAX_COUNTED_MODULES];
    uint64_t page_offsets[MAX_COUNTER_PAGES]; /* from the module's first byte */
    uint64_t sums[MAX_COUNTER_PAGES][PAGE_WORDS];
};

/* NULL unless coverage is being measured. */
struct tally *active_tally(void);

/* Adds this process's counters to the tally. Safe in a signal handler, and makes no system call. */
void flush_counters(void);
