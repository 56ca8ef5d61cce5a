/* Lists the modules of the server, and maps the worker's copy of a module's code over its own.
 * _target/coverage/traps.py is the other end. Strings are handled without libc, whose functions
 * for them have hooks. */
#include "hooks/hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <ucontext.h>

#include "coverage/probes.h"
#include "coverage/traps.h"

#define INT3 0xcc
#define TRAP_BIT (1ull << (SIGTRAP - 1))
#define MAX_TRAPPED 256

static struct trapped {
    uint8_t *code; /* where it runs; NULL for a free slot */
    uint8_t *copy; /* the same memory, writable, and followed by the two arrays */
    const uint32_t *offsets;
    const uint8_t *first_bytes;
    uint8_t *hits;
    uint32_t code_bytes, block_count;
} trapped[MAX_TRAPPED];
static size_t trapped_count;
static struct shared *shared; /* NULL unless traps are on */
static char program[LISTED_PATH_BYTES];

int expects_traps(void)
{
    return shared_memory()->traps.is_on;
}

static uint64_t mix(uint64_t hash, const char *text)
{
    do
        hash = (hash ^ (uint8_t)*text) * 0x100000001b3;
    while (*text++);
    return hash;
}

static size_t append(volatile char *path, size_t length, const char *text)
{
    while (*text && length < LISTED_PATH_BYTES - 1)
        path[length++] = *text++;
    path[length] = 0;
    return length;
}

/* Takes no lock, as its holder could be killed. If two processes race, both entries are served. */
static struct listed_module *find_or_list(const char *name)
{
    struct traps *traps = &shared->traps;
    uint64_t key = mix(mix(0xcbf29ce484222325, program), name) | 1;
    for (uint32_t i = 0; i < traps->count && i < MAX_MODULES; i++)
        if (traps->keys[i] == key)
            return &traps->modules[i];
    uint32_t index = __atomic_fetch_add(&traps->count, traps->count < MAX_MODULES, __ATOMIC_SEQ_CST);
    if (index >= MAX_MODULES)
        return NULL;
    struct listed_module *module = &traps->modules[index];
    long length = *name == '/' ? 0 : raw_syscall(SYS_getcwd, (long)module->path, LISTED_PATH_BYTES, 0, 0);
    append(module->path, length > 0 ? append(module->path, (size_t)length - 1, "/") : 0, name);
    append(module->program, 0, program);
    __atomic_store_n(&traps->keys[index], key, __ATOMIC_SEQ_CST);
    traps->needs_worker = 1;
    return NULL;
}

/* False if the worker has read another file than was loaded, or the code has been patched since. */
static int is_same_code(const struct trapped *module)
{
    uint8_t difference = 0;
    for (size_t i = 0, size = module->code_bytes; i < size; i++)
        difference |= module->copy[i] == INT3 ? 0 : module->copy[i] ^ module->code[i];
    for (size_t i = 0; i < module->block_count; i++)
        difference |= module->first_bytes[i] ^ module->code[module->offsets[i]];
    return !difference;
}

static int holds_code(const struct dl_phdr_info *loaded, const struct listed_module *listed)
{
    uint64_t page_mask = (uint64_t)getpagesize() - 1;
    for (const ElfW(Phdr) *each = loaded->dlpi_phdr; each < loaded->dlpi_phdr + loaded->dlpi_phnum; each++)
        if (each->p_type == PT_LOAD && each->p_flags == (PF_R | PF_X) &&
            listed->code_address >= (each->p_vaddr & ~page_mask) &&
            listed->code_address + listed->code_bytes <= ((each->p_vaddr + each->p_filesz + page_mask) & ~page_mask))
            return 1;
    return 0;
}

static void map_copy(const struct listed_module *listed, uint8_t *code)
{
    struct trapped *slot = trapped;
    while (slot < trapped + trapped_count && slot->code)
        slot++;
    long segment = listed->segment - 1;
    long copy = slot < trapped + MAX_TRAPPED ? raw_syscall(SYS_shmat, segment, 0, 0, 0) : -1;
    if (copy < 0)
        return;
    const uint32_t *offsets = (const uint32_t *)(copy + listed->code_bytes);
    struct trapped module = {code, (uint8_t *)copy, offsets,
                             (const uint8_t *)(offsets + listed->block_count),
                             shared->map + listed->first_edge, listed->code_bytes,
                             listed->block_count};
    long runnable =
        is_same_code(&module) ? raw_syscall(SYS_shmat, segment, 0, SHM_RDONLY | SHM_EXEC, 0) : -1;
    if (runnable < 0) {
        raw_syscall(SYS_shmdt, copy, 0, 0, 0);
        return;
    }
    *slot = module;
    trapped_count += slot == trapped + trapped_count;
    /* In one step, as other threads may be running this code. The arrays are cut off. */
    NEXT(syscall)(SYS_mremap, runnable, (size_t)module.code_bytes + 5ul * module.block_count,
                  (size_t)module.code_bytes, (long)(MREMAP_MAYMOVE | MREMAP_FIXED), code);
}

static int add_traps(struct dl_phdr_info *loaded, size_t size, void *wanted)
{
    (void)size;
    if (wanted && loaded->dlpi_name != ((struct link_map *)wanted)->l_name)
        return 0;
    const struct listed_module *listed = find_or_list(*loaded->dlpi_name ? loaded->dlpi_name : program);
    if (!listed || !listed->segment || !holds_code(loaded, listed))
        return 0;
    uint8_t *code = (uint8_t *)(loaded->dlpi_addr + listed->code_address);
    for (size_t i = 0; i < trapped_count; i++)
        if (trapped[i].code == code)
            return 0;
    map_copy(listed, code);
    return 0;
}

void start_traps(void)
{
    if (!expects_traps() ||
        raw_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program, LISTED_PATH_BYTES - 1) < 0)
        return;
    shared = shared_memory();
    dl_iterate_phdr(add_traps, NULL);
    if (trapped_count) /* a mask is inherited */
        raw_syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&(uint64_t){TRAP_BIT}, 0, sizeof(uint64_t));
}

void add_traps_at(void *code)
{
    int saved_errno = errno;
    Dl_info unused;
    struct link_map *map;
    if (shared && dladdr1(code, &unused, (void **)&map, RTLD_DL_LINKMAP))
        dl_iterate_phdr(add_traps, map);
    errno = saved_errno;
}

void forget_unloaded_traps(void)
{
    Dl_info unused;
    for (struct trapped *each = trapped; each < trapped + trapped_count; each++)
        if (each->code && !dladdr(each->code, &unused)) {
            each->code = NULL;
            raw_syscall(SYS_shmdt, (long)each->copy, 0, 0, 0);
        }
}

static int take_trap_in(const struct trapped *module, uintptr_t address, const long long *registers)
{
    uintptr_t offset = address - (uintptr_t)module->code;
    if (!module->code || offset >= module->code_bytes)
        return 0;
    int is_probe = take_probe(&shared->probes, (uint32_t)(module->hits - shared->map), module->copy,
                              offset, registers);
    uint32_t block = 0;
    for (uint32_t left = module->block_count; left > 1; left -= left / 2)
        block += module->offsets[block + left / 2] <= offset ? left / 2 : 0;
    if (module->offsets[block] != offset)
        return is_probe;
    /* In this order, since the process may be killed at any point. */
    __atomic_store_n(&shared->traps.needs_worker, 1, __ATOMIC_RELEASE);
    __atomic_store_n(&module->hits[block], 1, __ATOMIC_RELEASE);
    __atomic_store_n(&module->copy[offset], module->first_bytes[block], __ATOMIC_RELEASE);
    return 1;
}

int take_trap(const siginfo_t *info, void *context)
{
#ifdef __x86_64__
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    greg_t *program_counter = &registers[REG_RIP];
    for (size_t i = 0; i < trapped_count && info->si_code == SI_KERNEL; i++)
        if (take_trap_in(&trapped[i], (uintptr_t)*program_counter - 1, registers)) {
            --*program_counter;
            return 1;
        }
#else
    (void)info, (void)context, (void)take_trap_in;
#endif
    return 0;
}

const sigset_t *allowing_traps(const sigset_t *mask, sigset_t *room)
{
    if (!mask || !trapped_count)
        return mask;
    *(uint64_t *)room = *(const uint64_t *)mask & ~TRAP_BIT;
    return room;
}

/* The worker also ends a sleep with a signal, whose handler must return. */
static int may_be_woken;

__attribute__((constructor)) static void note_wake_ups(void)
{
    may_be_woken = getenv("BACKTALK_PARK_SOCKET") != NULL;
}

long allowing_returns(long filter)
{
    enum { ADDED = 4 };
    static struct sock_filter steps[BPF_MAXINSNS];
    static struct sock_fprog amended;
    const struct sock_fprog *given = (const struct sock_fprog *)filter;
    if (!trapped_count && !may_be_woken)
        return filter;
    if (!given || !given->filter || !given->len || given->len > BPF_MAXINSNS - ADDED)
        return filter;
    const struct sock_filter first[ADDED] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_IMM, 0),
    };
    amended = (struct sock_fprog){(unsigned short)(given->len + ADDED), steps};
    for (size_t i = 0; i < amended.len; i++)
        steps[i] = i < ADDED ? first[i] : given->filter[i - ADDED];
    return (long)&amended;
}

HOOK int sigsuspend(const sigset_t *mask)
{
    return NEXT(sigsuspend)(ALLOWING_TRAPS(mask));
}
