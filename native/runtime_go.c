/* What runtime.go calls in a Go program. Without cgo there is no libc, only runtime_go_start.c.
 *
 * Go's code adds to its counters in place. So the pages of the shared map are mapped over them,
 * which costs nothing for each case, and lasts through forks and rewinds. */
#include <sys/mman.h>

#include "comparisons.h"
#include "ranges.h"

/* The counters must have their pages to themselves. A section is as aligned as its most aligned
 * part, and this part is linked after Go's, so it aligns both ends. Go 1.20 renamed the section. */
#ifdef __x86_64__
#define LARGEST_PAGE 4096
#else
#define LARGEST_PAGE 65536
#endif
#define QUOTED(text) #text
#define BALIGN(bytes) ".balign " QUOTED(bytes) "\n"
#define PAD(name, section)                                                                         \
    extern char name[] __attribute__((visibility("hidden")));                                      \
    __asm__(".pushsection " section ", \"aw\", %nobits\n"                                          \
            BALIGN(LARGEST_PAGE) #name ": .zero 1\n.popsection")

PAD(old_padding, "__sancov_cntrs");
PAD(padding, ".go.fuzzcntrs");

struct attachment {
    char *start, *end;
    uintptr_t page_size;
    const uint32_t *logs_comparisons;
};

struct numbers {
    uint64_t first, second, site, size, is_constant;
};

struct string {
    const char *bytes;
    size_t size;
};

static struct shared *shared;

static uint64_t program_key(void)
{
    static char path[4096];
    long size = raw_syscall(SYS_readlinkat, 0, (long)"/proc/self/exe", (long)path, sizeof path);
    uint64_t key = 1;
    for (long i = 0; i < size; i++)
        key = (key ^ (uint8_t)path[i]) * FNV_PRIME;
    return key;
}

static int follows(const char *pad, const char *end)
{
    return (uintptr_t)pad - (uintptr_t)end < LARGEST_PAGE;
}

void backtalk_go_attach(struct attachment *go)
{
    uintptr_t page = go->page_size, count = (uintptr_t)(go->end - go->start);
    uintptr_t size = (count + page - 1) / page * page;
    int is_padded = (uintptr_t)go->start % page == 0 &&
                    (follows(padding, go->end) || follows(old_padding, go->end));
    if (!count || count > MAP_BYTES || !is_padded || !(shared = attach_shared()))
        return;
    go->logs_comparisons = &shared->logs_comparisons;
    /* A page more, since a range may begin anywhere. */
    struct module *module = claim_range(shared, SOURCE_COMPILED, program_key() ^ count,
                                        (uint32_t)(size + page), (uint32_t)count);
    if (module)
        mremap(shared->map + (module->offset + page - 1) / page * page, 0, size,
               MREMAP_MAYMOVE | MREMAP_FIXED, go->start);
}

void backtalk_go_log_numbers(const struct numbers *go)
{
    log_numbers_at(shared, go->site, go->is_constant ? COMPARED_CONSTANT : COMPARED_NUMBERS,
                   go->first, go->second, go->size);
}

void backtalk_go_log_strings(const struct string go[2])
{
    log_operands(shared, COMPARED_BYTES, MEMORY(go[0].bytes, go[0].size),
                 MEMORY(go[1].bytes, go[1].size));
}
