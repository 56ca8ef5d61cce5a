/* Finds the shared memory, and the functions that ours hide. */
#include "hooks/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>

extern struct next_function __start_next_functions[] __attribute__((weak, visibility("hidden")));
extern struct next_function __stop_next_functions[] __attribute__((weak, visibility("hidden")));

struct shared *shared_memory(void)
{
    static struct shared *shared;
    static int has_looked;
    /* Sanitizers and IFUNC resolvers run before libc has its environment. */
    if (!has_looked && is_relocated() && environ) {
        shared = attach_shared();
        has_looked = 1;
    }
    return shared;
}

/* What `errno` stands for. With a copy of our own, a hook can use it before we are relocated. */
__attribute__((visibility("hidden"))) int *__errno_location(void)
{
    return NEXT(__errno_location)();
}

__attribute__((constructor)) static void find_all(void)
{
    for (struct next_function *each = __start_next_functions; each < __stop_next_functions; each++)
        if (!each->address)
            each->address = find_next(each->name);
}

/* The function that one of ours hides is looked up in the libraries after ours.
 *
 * dlsym would do the same, but it takes a lock, frees memory and resets dlerror. A hook may be
 * called where none of that is safe: in a signal handler, in a sanitizer's allocator, in dlsym
 * itself, or by an IFUNC resolver before our library is relocated. So this file calls no library. */

#define HIDDEN_VERSION 0x8000

extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));
#pragma weak _r_debug

int is_relocated(void)
{
    struct r_debug *volatile address = &_r_debug;
    return address != NULL;
}

static const void *table(const struct link_map *module, long tag)
{
    for (const ElfW(Dyn) *entry = module->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) /* the loader has added the base, unless the section is read-only */
            return (void *)(entry->d_un.d_ptr +
                            (entry->d_un.d_ptr < module->l_addr ? module->l_addr : 0));
    return NULL;
}

/* The symbol at `index`, if it is the default version of `name`. */
static const ElfW(Sym) *matching(const struct link_map *module, uint32_t index, const char *name)
{
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)table(module, DT_SYMTAB) + index;
    const char *rest = after_prefix((const char *)table(module, DT_STRTAB) + symbol->st_name, name);
    if (!rest || *rest || symbol->st_shndx == SHN_UNDEF)
        return NULL;
    const ElfW(Half) *versions = table(module, DT_VERSYM);
    return versions && versions[index] & HIDDEN_VERSION ? NULL : symbol;
}

static const ElfW(Sym) *find_symbol(const struct link_map *module, const char *name)
{
    const ElfW(Sym) *found = NULL;
    const struct {
        uint32_t bucket_count, first_symbol, filter_words, filter_shift;
        ElfW(Addr) filter[];
    } *hashes = table(module, DT_GNU_HASH);
    if (!hashes) {
        const uint32_t *old_hashes = table(module, DT_HASH); /* its second word counts the symbols */
        for (uint32_t index = 0; old_hashes && !found && index < old_hashes[1]; index++)
            found = matching(module, index, name);
        return found;
    }
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    const uint32_t *buckets = (const uint32_t *)(hashes->filter + hashes->filter_words);
    const uint32_t *chains = buckets + hashes->bucket_count;
    for (uint32_t index = buckets[hash % hashes->bucket_count]; index && !found;) {
        uint32_t link = chains[index - hashes->first_symbol]; /* a hash; its low bit ends the chain */
        if ((link | 1) == (hash | 1))
            found = matching(module, index, name);
        index = link & 1 ? 0 : index + 1;
    }
    return found;
}

static uintptr_t auxiliary_value(uintptr_t type)
{
    uintptr_t entry[2] = {AT_NULL, 0};
    long fd = raw_syscall(SYS_openat, AT_FDCWD, (long)"/proc/self/auxv", O_RDONLY, 0);
    while (entry[0] != type && raw_syscall(SYS_read, fd, (long)entry, sizeof entry, 0) > 0)
        continue;
    raw_syscall(SYS_close, fd, 0, 0, 0);
    return entry[0] == type ? entry[1] : 0;
}

/* Until we are relocated, only the kernel can say where the loader and its list of modules are. */
static const struct r_debug *loader_state(void)
{
    if (is_relocated())
        return &_r_debug;
    struct link_map loader = {.l_addr = auxiliary_value(AT_BASE)};
    if (!loader.l_addr) /* it was run as the program */
        loader.l_addr = auxiliary_value(AT_PHDR) - sizeof(ElfW(Ehdr));
    const ElfW(Phdr) *segment = (void *)(loader.l_addr + ((ElfW(Ehdr) *)loader.l_addr)->e_phoff);
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    loader.l_ld = (void *)(loader.l_addr + segment->p_vaddr);
    return (void *)(loader.l_addr + find_symbol(&loader, "_r_debug")->st_value);
}

const struct link_map *own_module(void)
{
    const struct link_map *module = loader_state()->r_map;
    while (module->l_ld != _DYNAMIC)
        module = module->l_next;
    return module;
}

static void *run_resolver(void *(*resolver)(uintptr_t))
{
#ifdef __aarch64__
    return resolver(is_relocated() ? getauxval(AT_HWCAP) : auxiliary_value(AT_HWCAP));
#else
    return resolver(0);
#endif
}

void *find_next(const char *name)
{
    for (const struct link_map *module = own_module()->l_next; module; module = module->l_next) {
        const ElfW(Sym) *symbol = find_symbol(module, name);
        if (symbol) {
            void *address = (void *)(module->l_addr + symbol->st_value);
            return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? run_resolver(address) : address;
        }
    }
    return NULL;
}
