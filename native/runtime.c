/* The SanitizerCoverage callbacks that backtalk-cc and backtalk-rustc link into each module.
 *
 * Every module has its own hidden copy, so it needs no symbol from any other, and runs as usual
 * outside backtalk. LLVM numbers edges (trace-pc-guard); gcc only reports blocks (trace-pc), so
 * there an edge is a hash of two successive blocks. */
#include <elf.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "comparisons.h"
#include "ranges.h"

extern const ElfW(Ehdr) __ehdr_start;

static uint8_t unobserved;
static uint8_t *counters = &unobserved;
static uint32_t *places; /* null unless the worker wants to know where edges are */
static const uint32_t never;
static const uint32_t *logs_comparisons = &never;
static struct shared *attached;
static uint32_t hash_mask;
static enum { TOO_EARLY, READY, HASHING } stage;
static int is_program;

static const ElfW(Phdr) *program_headers(void)
{
    return (const ElfW(Phdr) *)((const char *)&__ehdr_start + __ehdr_start.e_phoff);
}

static uint64_t mix(uint64_t hash, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

/* In the file's own addresses. */
static uintptr_t header_address(void)
{
    for (int i = 0; i < __ehdr_start.e_phnum; i++)
        if (program_headers()[i].p_type == PT_LOAD && program_headers()[i].p_offset == 0)
            return program_headers()[i].p_vaddr;
    return 0;
}

/* Identifies this module by its layout and its notes, which hold the build id. */
static uint64_t module_key(void)
{
    const ElfW(Phdr) *headers = program_headers();
    uint64_t key = mix(0xcbf29ce484222325, headers, __ehdr_start.e_phnum * sizeof *headers);
    uintptr_t base = (uintptr_t)&__ehdr_start - header_address();
    for (int i = 0; i < __ehdr_start.e_phnum; i++)
        if (headers[i].p_type == PT_NOTE)
            key = mix(key, (const void *)(base + headers[i].p_vaddr), headers[i].p_filesz);
    return key;
}

static int name_if_ours(struct dl_phdr_info *loaded, size_t size, void *record)
{
    (void)size;
    struct module *module = record;
    if (loaded->dlpi_addr + module->header_address != (uintptr_t)&__ehdr_start)
        return 0;
    if (!*loaded->dlpi_name)
        return readlink("/proc/self/exe", module->path, sizeof module->path - 1) != 0;
    /* Not strcpy: a sanitizer's version may not be ready yet. */
    volatile char *copy = module->path;
    for (size_t i = 0; i < sizeof module->path - 1 && loaded->dlpi_name[i]; i++)
        copy[i] = loaded->dlpi_name[i];
    return 1;
}

static int claim_counters(uint32_t size, uint32_t total)
{
    int saved_errno = errno;
    struct shared *shared = size <= MAP_BYTES ? attach_shared() : NULL;
    if (shared) {
        struct module *module = claim_range(shared, SOURCE_COMPILED, module_key(), size, total);
        if (module)
            module->header_address = header_address();
        /* When all is taken, overlapping another module loses less than not counting. */
        counters = shared->map + (module ? module->offset : 0);
        attached = shared;
        logs_comparisons = &shared->logs_comparisons;
        if (module && shared->records_places) {
            places = shared->places + module->offset;
            if (!*module->path)
                dl_iterate_phdr(name_if_ours, module);
        }
    }
    errno = saved_errno;
    return shared != NULL;
}

static inline void count(uint32_t edge, void *return_address)
{
    if (__builtin_expect(places != NULL, 0))
        places[edge] = (uint32_t)((uintptr_t)return_address - 1 - (uintptr_t)&__ehdr_start);
    uint8_t hits = counters[edge];
    counters[edge] = hits + (hits != 255);
}

void __sanitizer_cov_trace_pc_guard_init(uint32_t *start, uint32_t *stop)
{
    uint32_t edges = (uint32_t)(stop - start);
    if (counters == &unobserved && edges && claim_counters(edges, edges))
        for (uint32_t *guard = start; guard < stop; guard++)
            *guard = (uint32_t)(guard - start);
}

void __sanitizer_cov_trace_pc_guard(uint32_t *guard)
{
    count(*guard, __builtin_return_address(0));
}

static __attribute__((noinline)) void start_hashing(void)
{
    size_t code_bytes = 0;
    for (int i = 0; i < __ehdr_start.e_phnum; i++)
        if (program_headers()[i].p_type == PT_LOAD && program_headers()[i].p_flags & PF_X)
            code_bytes += program_headers()[i].p_memsz;
    /* A block takes some 25 bytes and few are ever run, so this keeps collisions to a few percent. */
    uint32_t size = 1 << 14;
    while (size < code_bytes / 16 && size < MAP_BYTES / 8)
        size *= 2;
    stage = HASHING;
    if (claim_counters(size, 0))
        hash_mask = size - 1;
}

/* IFUNC resolvers run before this, when there may be no environment and no thread-local storage. */
__attribute__((constructor(101))) static void get_ready(void)
{
    is_program = getauxval(AT_PHDR) == (uintptr_t)program_headers();
    stage = READY;
}

/* This thread's. A library cannot keep it in a thread-local variable: the initial-exec model can
 * make dlopen fail, and the other models call malloc, perhaps from a signal handler. */
static inline uint32_t *previous_block(void)
{
    static __thread uint32_t in_program;
    static uint32_t in_library[1 << 10];
    if (is_program)
        return &in_program;
    return &in_library[(uintptr_t)pthread_self() * 0x9e3779b97f4a7c15 >> 54];
}

void __sanitizer_cov_trace_pc(void)
{
    if (__builtin_expect(stage != HASHING, 0)) {
        if (stage == TOO_EARLY)
            return;
        start_hashing();
    }
    uint64_t offset = (uintptr_t)__builtin_return_address(0) - (uintptr_t)&__ehdr_start;
    uint32_t block = (uint32_t)(offset * 0x9e3779b97f4a7c15 >> 40), *previous = previous_block();
    count((block ^ *previous) & hash_mask, __builtin_return_address(0));
    *previous = block >> 1;
}

#define IS_LOGGING __builtin_expect(*logs_comparisons, 0)

static uintptr_t offset_of(void *code)
{
    return (uintptr_t)code - (uintptr_t)&__ehdr_start;
}

static __attribute__((noinline, cold)) void note_numbers(uint64_t first, uint64_t second,
                                                         enum comparison_kind kind, size_t size,
                                                         void *site)
{
    log_numbers_at(attached, offset_of(site), kind, first, second, size);
}

#define TRACES(size, type)                                                                         \
    void __sanitizer_cov_trace_cmp##size(type first, type second)                                  \
    {                                                                                              \
        if (IS_LOGGING)                                                                            \
            note_numbers(first, second, COMPARED_NUMBERS, size, __builtin_return_address(0));      \
    }                                                                                              \
    void __sanitizer_cov_trace_const_cmp##size(type constant, type value)                          \
    {                                                                                              \
        if (IS_LOGGING)                                                                            \
            note_numbers(value, constant, COMPARED_CONSTANT, size, __builtin_return_address(0));   \
    }

TRACES(1, uint8_t)
TRACES(2, uint16_t)
TRACES(4, uint32_t)
TRACES(8, uint64_t)

/* `cases` holds their number, the value's width in bits, and then each one. */
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases)
{
    if (!IS_LOGGING)
        return;
    uint8_t *count = count_of_site(attached, offset_of(__builtin_return_address(0)));
    int is_new = 0;
    for (uint64_t i = 0; i < cases[0] && *count < MAX_NUMBERS_PER_SITE; i++)
        is_new |= log_numbers(attached, COMPARED_CONSTANT, value, cases[2 + i],
                              cases[1] < 64 ? (cases[1] + 7) / 8 : 8);
    *count += is_new;
}

/* gcc calls these too. Requests seldom hold a float's bits. */
void __sanitizer_cov_trace_cmpf(float first __attribute__((unused)),
                                float second __attribute__((unused)))
{
}

void __sanitizer_cov_trace_cmpd(double first __attribute__((unused)),
                                double second __attribute__((unused)))
{
}

/* clang's sanitizers have these functions of their own, inside the program, where the preload
 * cannot see them. They report each call here. */
#define REPORTED(function, limit, ...)                                                             \
    void __sanitizer_weak_hook_##function(void *site __attribute__((unused)), const char *first,   \
                                          const char *second, ##__VA_ARGS__)                       \
    {                                                                                              \
        if (IS_LOGGING)                                                                            \
            log_operands(attached, COMPARED_BYTES, TEXT(first, limit), TEXT(second, limit));       \
    }

REPORTED(strcmp, SIZE_MAX)
REPORTED(strcasecmp, SIZE_MAX)
REPORTED(strncmp, size, size_t size)
REPORTED(strncasecmp, size, size_t size)

void __sanitizer_weak_hook_memcmp(void *site __attribute__((unused)), const void *first,
                                  const void *second, size_t size)
{
    if (IS_LOGGING)
        log_operands(attached, COMPARED_BYTES, MEMORY(first, size), MEMORY(second, size));
}
