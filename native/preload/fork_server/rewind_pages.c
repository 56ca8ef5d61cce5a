/* Puts back the pages that a child has written, from its parent, which still has them as they were.
 *
 * A written page is one that the child no longer shares with its parent. It stays the child's own,
 * so later cases write it without a fault, and it is put back after each. So the page tables need
 * a look only after a case that has caused a fault. No string function of libc's but memcpy is
 * called: the others have hooks. */
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/rewind.h"

/* Beyond these a fork is the cheaper. The first also rules out a sanitizer's shadow memory. */
#define MAX_WRITABLE_BYTES (128ul << 20)
#define MAX_CHANGED_BYTES (8ul << 20)
#define SMALLEST_PAGE 4096
#define ENTRIES_AT_ONCE 2048

/* The bits of /proc/self/pagemap. */
#define PRESENT (1ull << 63)
#define SWAPPED (1ull << 62)
#define OF_FILE (1ull << 61)
#define EXCLUSIVE (1ull << 56)

enum { BLANK, INHERITED, CHANGED };

struct sizes {
    unsigned long total, resident, shared, text, unused, data;
};

/* These are set before the rewind point, and so are the same in every case. */
static int pagemap_fd, statm_fd, parent_fd;
static size_t page_size;
static long heap_end;

static struct page_log {
    struct sizes at_first, at_last;
    long faults;
    size_t changed_count;
    char *changed[MAX_CHANGED_BYTES / SMALLEST_PAGE];
    uint64_t entries[ENTRIES_AT_ONCE];
    unsigned char states[MAX_WRITABLE_BYTES / SMALLEST_PAGE];
    _Alignas(SMALLEST_PAGE) char originals[MAX_CHANGED_BYTES];
} *page_log;

static int is_writable(const struct mapping *mapping)
{
    return mapping->is_servers_own && mapping->protection & PROT_WRITE;
}

int prepare_pages(int pagemap, int statm, int parent_memory)
{
    size_t bytes = 0;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++)
        bytes += is_writable(each) ? each->end - each->start : 0;
    page_size = (size_t)getpagesize();
    heap_end = syscall(SYS_brk, 0);
    pagemap_fd = pagemap, statm_fd = statm, parent_fd = parent_memory;
    return bytes <= MAX_WRITABLE_BYTES && pagemap >= 0 && statm >= 0 && parent_memory >= 0 &&
           (page_log = spare_memory(sizeof *page_log));
}

static int read_sizes(struct sizes *sizes)
{
    char text[160];
    long size = syscall(SYS_pread64, statm_fd, text, sizeof text - 1, 0);
    if (size <= 0)
        return 0;
    text[size] = 0;
    const char *at = text;
    unsigned long numbers[sizeof *sizes / sizeof sizes->total];
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        numbers[i] = take_number(&at, 10);
    memcpy(sizes, numbers, sizeof *sizes);
    return 1;
}

static long count_faults(void)
{
    struct rusage usage = {0};
    syscall(SYS_getrusage, RUSAGE_SELF, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

/* At the rewind point a page of the child's own is right as it is. Later it is the parent's. */
static int note_page(char *page, uint64_t entry, unsigned char *state, int has_file, int at_first)
{
    int is_private = entry & SWAPPED || (entry & (PRESENT | OF_FILE)) == PRESENT;
    if (at_first)
        *state = is_private ? INHERITED : BLANK;
    /* An inherited page that has gone was given back to the kernel. */
    if (is_private ? !(entry & (EXCLUSIVE | SWAPPED)) : *state == BLANK)
        return 1;
    if ((page_log->changed_count + 1) * page_size > MAX_CHANGED_BYTES)
        return 0;
    char *original = page_log->originals + page_log->changed_count * page_size;
    if (at_first)
        memcpy(original, page, page_size);
    else if (*state == INHERITED || has_file) /* else it held zeros, as `original` does */
        if (syscall(SYS_pread64, parent_fd, original, page_size, page) != (long)page_size)
            return 0;
    page_log->changed[page_log->changed_count++] = page;
    *state = CHANGED;
    return 1;
}

static int scan(int at_first)
{
    unsigned char *state = page_log->states;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++)
        for (uintptr_t page = each->start; page < each->end && is_writable(each);) {
            size_t count = (each->end - page) / page_size;
            count = count < ENTRIES_AT_ONCE ? count : ENTRIES_AT_ONCE;
            long bytes = (long)(count * sizeof(uint64_t));
            size_t offset = page / page_size * sizeof(uint64_t);
            if (syscall(SYS_pread64, pagemap_fd, page_log->entries, bytes, offset) != bytes)
                return 0;
            for (size_t i = 0; i < count; i++, state++, page += page_size)
                if (*state != CHANGED && (page_log->entries[i] || *state == INHERITED) &&
                    !note_page((char *)page, page_log->entries[i], state, each->inode != 0,
                               at_first))
                    return 0;
        }
    return 1;
}

int record_pages(void)
{
    return scan(1) && read_sizes(&page_log->at_first);
}

int restore_pages(void)
{
    struct sizes now, *first = &page_log->at_first;
    if (syscall(SYS_brk, heap_end) != heap_end || !read_sizes(&now))
        return 0;
    /* Reading the mappings takes as long as a request, so their sizes stand in for them. */
    if ((now.total != first->total || now.data != first->data) && !restore_mappings())
        return 0;
    if ((now.resident != page_log->at_last.resident || count_faults() != page_log->faults) &&
        !scan(0))
        return 0;
    for (size_t i = 0; i < page_log->changed_count; i++)
        memcpy(page_log->changed[i], page_log->originals + i * page_size, page_size);
    page_log->faults = count_faults();
    return read_sizes(&page_log->at_last);
}
