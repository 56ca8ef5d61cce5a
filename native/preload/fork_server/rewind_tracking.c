/* Finds the changed pages of large anonymous mappings: a big heap, or a sanitizer's shadow memory.
 *
 * Their page tables are too long to read entry by entry. From Linux 6.7 on, userfaultfd can mark
 * pages as protected such that a write only clears the mark, and PAGEMAP_SCAN lists runs of pages
 * by their marks. Only pages that exist are marked, as a shadow's terabytes would otherwise need
 * page tables. So a page is unchanged if it still has its mark, or if it was and is absent. */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/rewind.h"

/* The kernel's interface, under names of our own, as older headers lack it. */
#define ONLY_USER_FAULTS 1
#define FEATURE_UNPOPULATED (1 << 13)
#define FEATURE_ASYNCHRONOUS (1 << 15)
#define SCAN _IOWR('f', 16, struct scan)
#define SCAN_PROTECTS 1
#define SCAN_NEEDS_REGISTERED 2
enum { REGISTERED = 1, WRITTEN = 2, PRESENT = 8, SWAPPED = 16, ZEROS = 32 };

struct scan {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
    uint64_t inverted, all_of, any_of, reported;
};

struct region {
    uint64_t start, end, kinds;
};

#define REGIONS_AT_ONCE 256
#define MAX_RUNS (1 << 18)
#define LONG_RUN_BYTES (8ul << 20)

/* These are set before the rewind point, and so are the same in every case. */
static int pagemap_fd, fault_fd;
static size_t page_size;

static struct tracking {
    struct region regions[REGIONS_AT_ONCE];
    int (*on_run)(uintptr_t start, uintptr_t end);
    int (*on_change)(uintptr_t page, int was_inherited);
    struct run *next_run, *runs_end;
    uintptr_t done; /* the pages below this have been compared */
    struct run {
        uintptr_t start, end;
    } runs[MAX_RUNS]; /* the pages that existed at the rewind point, in order */
} *tracking;

int prepare_tracking(int pagemap)
{
    struct uffdio_api api = {UFFD_API, .features = FEATURE_ASYNCHRONOUS | FEATURE_UNPOPULATED};
    /* The flag lets an ordinary user do this. The kernel's own writes clear marks all the same. */
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | ONLY_USER_FAULTS);
    if (fd < 0)
        return 0;
    fault_fd = syscall(SYS_ioctl, fd, UFFDIO_API, &api) ? -1 : hide_descriptor(fd);
    syscall(SYS_close, fd);
    pagemap_fd = pagemap;
    page_size = (size_t)getpagesize();
    if (fault_fd < 0 || !(tracking = spare_memory(sizeof *tracking)))
        return 0;
    tracking->runs_end = tracking->runs;
    return 1;
}

int track(const struct mapping *mapping)
{
    struct uffdio_register order = {.range = {mapping->start, mapping->end - mapping->start},
                                    .mode = UFFDIO_REGISTER_MODE_WP};
    return syscall(SYS_ioctl, fault_fd, UFFDIO_REGISTER, &order) == 0;
}

static int for_each_region(struct scan *scan, int (*visit)(const struct region *))
{
    scan->size = sizeof *scan;
    scan->regions = (uintptr_t)tracking->regions;
    scan->region_count = REGIONS_AT_ONCE;
    for (; scan->start < scan->end; scan->start = scan->walk_end) {
        long count = syscall(SYS_ioctl, pagemap_fd, SCAN, scan);
        if (count < 0)
            return 0;
        for (long i = 0; i < count; i++)
            if (!visit(&tracking->regions[i]))
                return 0;
    }
    return 1;
}

static int record_run(const struct region *region)
{
    if (tracking->runs_end == tracking->runs + MAX_RUNS)
        return 0;
    *tracking->runs_end++ = (struct run){region->start, region->end};
    return tracking->on_run(region->start, region->end);
}

int record_tracked(int (*on_run)(uintptr_t start, uintptr_t end))
{
    if (!tracking)
        return 1;
    tracking->on_run = on_run;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++) {
        struct scan scan = {.flags = SCAN_PROTECTS, .start = each->start, .end = each->end,
                            .any_of = PRESENT | SWAPPED, .reported = PRESENT};
        if (each->is_tracked && !for_each_region(&scan, record_run))
            return 0;
    }
    return 1;
}

/* The first run that ends after the address, or NULL. Addresses must come in rising order. */
static const struct run *run_from(uintptr_t address)
{
    while (tracking->next_run < tracking->runs_end && tracking->next_run->end <= address)
        tracking->next_run++;
    return tracking->next_run < tracking->runs_end ? tracking->next_run : NULL;
}

/* The pages from `done` to `end` read as zeros now. Any that existed were given back. */
static int note_blank_until(uintptr_t end)
{
    for (uintptr_t page = tracking->done; page < end; page += page_size) {
        const struct run *run = run_from(page);
        if (!run || run->start >= end)
            break;
        page = page > run->start ? page : run->start;
        if (!tracking->on_change(page, 1))
            return 0;
    }
    return 1;
}

static int compare(const struct region *region)
{
    /* A mapping that the case has made in place of a tracked one is not registered. */
    int is_intact = (region->kinds & (REGISTERED | WRITTEN)) == REGISTERED;
    if (!is_intact && region->kinds & ZEROS)
        return 1;
    if (!note_blank_until(region->start))
        return 0;
    for (uintptr_t page = region->start; page < region->end && !is_intact; page += page_size) {
        const struct run *run = run_from(page);
        if (!tracking->on_change(page, run && run->start <= page))
            return 0;
    }
    tracking->done = region->end;
    return 1;
}

/* Only existing pages are asked for: kernels differ in whether an absent one counts as written. */
static int compare_range(uintptr_t start, uintptr_t end)
{
    struct scan scan = {.start = start, .end = end, .any_of = PRESENT | SWAPPED,
                        .reported = REGISTERED | WRITTEN | ZEROS};
    tracking->done = start;
    return for_each_region(&scan, compare) && note_blank_until(end);
}

static int note_inherited(const struct region *region)
{
    for (uintptr_t page = region->start; page < region->end; page += page_size)
        if (!tracking->on_change(page, 1))
            return 0;
    return 1;
}

/* Asking only for pages with no mark is several times as fast. But that passes over a page table
 * which has been freed whole, so one page of each is looked at first. 0 if it has not worked. */
static int compare_quickly(const struct run *run)
{
    size_t table_bytes = page_size / sizeof(uint64_t) * page_size;
    for (uintptr_t page = run->start; page < run->end; page += table_bytes - page % table_bytes) {
        unsigned char exists;
        if (syscall(SYS_mincore, page, page_size, &exists) || !(exists & 1))
            return 0;
    }
    struct scan scan = {.flags = SCAN_NEEDS_REGISTERED, .start = run->start, .end = run->end,
                        .all_of = WRITTEN, .reported = WRITTEN};
    return for_each_region(&scan, note_inherited);
}

int find_tracked_changes(int (*on_change)(uintptr_t page, int was_inherited))
{
    if (!tracking)
        return 1;
    tracking->on_change = on_change;
    const struct run *run = tracking->next_run = tracking->runs;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++) {
        if (!each->is_tracked)
            continue;
        uintptr_t start = each->start;
        for (; run < tracking->runs_end && run->start < each->end; run++) {
            if (run->end - run->start < LONG_RUN_BYTES)
                continue;
            if (!compare_range(start, run->start))
                return 0;
            start = compare_quickly(run) ? run->end : run->start;
        }
        if (!compare_range(start, each->end))
            return 0;
    }
    return 1;
}
