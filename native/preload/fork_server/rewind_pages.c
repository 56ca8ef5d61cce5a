/* Puts back the pages that a child has written, from its parent, which still has them as they were.
 *
 * A written page is one that the child no longer shares with its parent. It stays the child's own,
 * so later cases write it without a fault, and it is put back after each. So the page tables need
 * a look only after a case that has caused a fault. rewind_tracking.c looks at large mappings.
 * No string function of libc's is called: they have hooks, or a sanitizer checks their memory. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/rewind.h"

/* In a server with less writable memory, tracking would cost more to set up than it saves. */
#define TRACKED_FROM_BYTES (32ul << 20)
#define SMALLEST_TRACKED_BYTES (256ul << 10)
/* Beyond these a fork is the cheaper. A fork costs more for each resident page. */
#define MAX_UNTRACKED_BYTES (128ul << 20)
#define CHANGED_BYTES_FOR_ANY_SERVER (8ul << 20)
#define RESIDENT_PAGES_PER_CHANGED 32
#define MAX_CHANGED_PAGES 16384

#define SMALLEST_PAGE 4096
#define ENTRIES_AT_ONCE 2048
#define SLOT_BITS 15

/* The bits of /proc/self/pagemap. */
#define PRESENT (1ull << 63)
#define SWAPPED (1ull << 62)
#define OF_FILE (1ull << 61)
#define GUARD (1ull << 58)
#define EXCLUSIVE (1ull << 56)

enum { BLANK, INHERITED, CHANGED };
enum origin { FROM_NOWHERE, FROM_PARENT, FROM_ITSELF };

struct sizes {
    unsigned long total, resident, shared, text, unused, data;
};

/* These are set before the rewind point, and so are the same in every case. */
static int pagemap_fd, statm_fd, parent_fd;
static size_t page_size, max_changed;
static long heap_end;
static char *originals;

static struct page_log {
    struct sizes at_first, at_last;
    long faults;
    size_t changed_count;
    uintptr_t changed[MAX_CHANGED_PAGES];
    uint16_t slots[1 << SLOT_BITS]; /* a hash table of tracked pages: places in `changed`, plus 1 */
    uint64_t entries[ENTRIES_AT_ONCE];
    unsigned char states[MAX_UNTRACKED_BYTES / SMALLEST_PAGE];
} *page_log;

static int is_untracked(const struct mapping *mapping)
{
    return mapping->is_servers_own && mapping->protection & PROT_WRITE && !mapping->is_tracked;
}

static size_t untracked_bytes(void)
{
    size_t bytes = 0;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++)
        bytes += is_untracked(each) ? each->end - each->start : 0;
    return bytes;
}

static int read_sizes(struct sizes *sizes)
{
    char text[160];
    long size = syscall(SYS_pread64, statm_fd, text, sizeof text - 1, 0);
    if (size <= 0)
        return 0;
    text[size] = 0;
    const char *at = text;
    unsigned long *fields[] = {&sizes->total, &sizes->resident, &sizes->shared,
                               &sizes->text,  &sizes->unused,   &sizes->data};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        *fields[i] = take_number(&at, 10);
    return 1;
}

int prepare_pages(int pagemap, int statm, int parent_memory)
{
    struct sizes sizes;
    page_size = (size_t)getpagesize();
    heap_end = syscall(SYS_brk, 0);
    pagemap_fd = pagemap, statm_fd = statm, parent_fd = parent_memory;
    if (pagemap < 0 || parent_memory < 0 || !read_sizes(&sizes))
        return 0;
    /* Not a file's pages: one that is given back to the kernel keeps its mark. */
    if (untracked_bytes() > TRACKED_FROM_BYTES && prepare_tracking(pagemap))
        for (struct mapping *each = mappings; each < mappings + mapping_count; each++)
            each->is_tracked = is_untracked(each) && !each->inode &&
                               each->end - each->start >= SMALLEST_TRACKED_BYTES && track(each);
    max_changed =
        CHANGED_BYTES_FOR_ANY_SERVER / page_size + sizes.resident / RESIDENT_PAGES_PER_CHANGED;
    max_changed = max_changed < MAX_CHANGED_PAGES ? max_changed : MAX_CHANGED_PAGES;
    return untracked_bytes() <= MAX_UNTRACKED_BYTES &&
           (page_log = spare_memory(sizeof *page_log)) &&
           (originals = spare_memory(max_changed * page_size));
}

static long count_faults(void)
{
    struct rusage usage = {0};
    syscall(SYS_getrusage, RUSAGE_SELF, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}

static void copy_page(void *to, const void *from)
{
#if defined(__x86_64__)
    size_t count = page_size;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
#else
    /* Volatile, or the compiler would make a call of memcpy of it. */
    typedef uint64_t words __attribute__((vector_size(16), may_alias));
    for (size_t i = 0; i < page_size / sizeof(words); i++)
        ((volatile words *)to)[i] = ((const words *)from)[i];
#endif
}

/* A page from nowhere held zeros, as its place in `originals` does. */
static int keep_original(uintptr_t page, enum origin origin)
{
    if (page_log->changed_count == max_changed)
        return 0;
    char *original = originals + page_log->changed_count * page_size;
    if (origin == FROM_ITSELF)
        copy_page(original, (void *)page);
    else if (origin == FROM_PARENT &&
             syscall(SYS_pread64, parent_fd, original, page_size, page) != (long)page_size)
        return 0;
    page_log->changed[page_log->changed_count++] = page;
    return 1;
}

static int keep_original_once(uintptr_t page, enum origin origin)
{
    size_t slot = page / page_size * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS);
    for (; page_log->slots[slot]; slot = (slot + 1) % (1 << SLOT_BITS))
        if (page_log->changed[page_log->slots[slot] - 1] == page)
            return 1;
    if (!keep_original(page, origin))
        return 0;
    page_log->slots[slot] = (uint16_t)page_log->changed_count;
    return 1;
}

static int note_tracked_page(uintptr_t page, int was_inherited)
{
    return keep_original_once(page, was_inherited ? FROM_PARENT : FROM_NOWHERE);
}

static int is_private(uint64_t entry)
{
    return (entry & (SWAPPED | GUARD)) == SWAPPED || (entry & (PRESENT | OF_FILE)) == PRESENT;
}

static int is_own(uint64_t entry)
{
    return is_private(entry) && entry & (EXCLUSIVE | SWAPPED);
}

/* Reads the entries of the next pages. Returns how many, or 0. */
static size_t read_entries(uintptr_t page, uintptr_t end)
{
    size_t count = (end - page) / page_size;
    count = count < ENTRIES_AT_ONCE ? count : ENTRIES_AT_ONCE;
    long bytes = (long)(count * sizeof(uint64_t));
    size_t offset = page / page_size * sizeof(uint64_t);
    return syscall(SYS_pread64, pagemap_fd, page_log->entries, bytes, offset) == bytes ? count : 0;
}

static int keep_own_pages(uintptr_t page, uintptr_t end)
{
    while (page < end) {
        size_t count = read_entries(page, end);
        if (!count)
            return 0;
        for (size_t i = 0; i < count; i++, page += page_size)
            if (is_own(page_log->entries[i]) && !keep_original_once(page, FROM_ITSELF))
                return 0;
    }
    return 1;
}

/* At the rewind point a page of the child's own is right as it is. Later it is the parent's. */
static int note_page(uintptr_t page, uint64_t entry, unsigned char *state, int has_file,
                     int at_first)
{
    if (at_first)
        *state = is_private(entry) ? INHERITED : BLANK;
    /* An inherited page that has gone was given back to the kernel. */
    if (is_private(entry) ? !is_own(entry) : *state == BLANK)
        return 1;
    enum origin origin = *state == INHERITED || has_file ? FROM_PARENT : FROM_NOWHERE;
    *state = CHANGED;
    return keep_original(page, at_first ? FROM_ITSELF : origin);
}

static int scan(int at_first)
{
    unsigned char *state = page_log->states;
    for (const struct mapping *each = mappings; each < mappings + mapping_count; each++)
        for (uintptr_t page = each->start; page < each->end && is_untracked(each);) {
            size_t count = read_entries(page, each->end);
            if (!count)
                return 0;
            for (size_t i = 0; i < count; i++, state++, page += page_size)
                if (*state != CHANGED && (page_log->entries[i] || *state == INHERITED) &&
                    !note_page(page, page_log->entries[i], state, each->inode != 0, at_first))
                    return 0;
        }
    return 1;
}

int record_pages(void)
{
    return scan(1) && record_tracked(keep_own_pages) && read_sizes(&page_log->at_first);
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
        !(scan(0) && find_tracked_changes(note_tracked_page)))
        return 0;
    for (size_t i = 0; i < page_log->changed_count; i++)
        copy_page((void *)page_log->changed[i], originals + i * page_size);
    page_log->faults = count_faults();
    return read_sizes(&page_log->at_last);
}
