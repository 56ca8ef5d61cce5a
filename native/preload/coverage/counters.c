/* Finds the counters of a coverage build through its symbol table, and takes them over. */
#include "hooks/hooks.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "coverage/counters.h"
#include "coverage/traps.h"

#ifdef __x86_64__
static const unsigned char RETURN_ZERO[] = {0x31, 0xc0, 0xc3};
#else
static const uint32_t RETURN_ZERO[] = {0x52800000, 0xd65f03c0};
#endif

/* The runtime must neither write into the build tree, nor zero counters at a fork or an exec. */
static const char *const SILENCED[] = {
    "__gcov_exit",          "__gcov_dump_one",           "__gcov_flush",
    "__gcov_reset_int",     "__llvm_gcov_writeout",      "__llvm_gcov_reset",
    "__llvm_profile_write_file", "__llvm_profile_initialize", "__llvm_profile_initialize_file",
    "__llvm_profile_reset_counters",
};
static const char *const WRITERS[] = {"__gcov_exit", "llvm_writeout_files",
                                      "__llvm_profile_write_file"};

struct image {
    char *header;   /* where it is loaded */
    uintptr_t bias; /* to add to the addresses in its file */
    char *file;
    size_t file_size, symbol_count;
    const ElfW(Sym) *symbols;
    const char *names;
    const ElfW(Shdr) *source_counters;
};

static struct loaded {
    const struct counted_module *module;
    char *header;
} loaded[MAX_COUNTED_MODULES];
static size_t loaded_count;

struct tally *active_tally(void)
{
    /* No job wants both the places of edges and a tally, so they share their room. */
    struct shared *shared = shared_memory();
    _Static_assert(sizeof(struct tally) + 8 <= sizeof shared->places, "the tally must fit");
    if (!shared || shared->records_places)
        return NULL;
    struct tally *tally = (struct tally *)(((uintptr_t)shared->places + 7) & ~(uintptr_t)7);
    return tally->mode ? tally : NULL;
}

/* False if the file has no symbol table. Otherwise it stays mapped. */
static int read_image(struct image *image, const char *path, const struct link_map *map)
{
    Dl_info loading;
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    char *file = fstat(fd, &status) ? MAP_FAILED
                                    : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file == MAP_FAILED)
        return 0;
    dladdr(map->l_ld, &loading);
    *image = (struct image){.header = loading.dli_fbase, .bias = map->l_addr, .file = file,
                            .file_size = (size_t)status.st_size};
    const ElfW(Ehdr) *header = (void *)file;
    const ElfW(Shdr) *sections = (void *)(file + header->e_shoff);
    for (const ElfW(Shdr) *each = sections; each < sections + header->e_shnum; each++) {
        if (each->sh_type == SHT_SYMTAB) {
            image->symbols = (void *)(file + each->sh_offset);
            image->symbol_count = each->sh_size / sizeof *image->symbols;
            image->names = file + sections[each->sh_link].sh_offset;
        }
        if (!strcmp(file + sections[header->e_shstrndx].sh_offset + each->sh_name, "__llvm_prf_cnts"))
            image->source_counters = each->sh_size ? each : NULL;
    }
    if (!image->symbols)
        munmap(file, image->file_size);
    return image->symbols != NULL;
}

/* Gives the next array of counters, and its kind, as byte offsets from the module's header. */
static enum counter_kind next_counters(const struct image *image, size_t *cursor, size_t *start,
                                       size_t *end)
{
    uintptr_t origin = (uintptr_t)image->header - image->bias;
    if (image->source_counters) {
        *start = image->source_counters->sh_addr - origin;
        *end = *start + image->source_counters->sh_size;
        return (*cursor)++ ? COUNTERS_NONE : COUNTERS_CLANG_SOURCE;
    }
    while (*cursor < image->symbol_count) {
        const ElfW(Sym) *symbol = &image->symbols[(*cursor)++];
        const char *name = image->names + symbol->st_name;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT || !symbol->st_size)
            continue;
        *start = symbol->st_value - origin;
        *end = *start + symbol->st_size;
        if (!strncmp(name, "__gcov0.", strlen("__gcov0.")))
            return COUNTERS_GCC;
        if (!strncmp(name, "__llvm_gcov_ctr", strlen("__llvm_gcov_ctr")))
            return COUNTERS_CLANG_GCOV;
    }
    return COUNTERS_NONE;
}

static void *next_function(const struct image *image, size_t *cursor, const char *const *names,
                           size_t name_count)
{
    while (*cursor < image->symbol_count) {
        const ElfW(Sym) *symbol = &image->symbols[(*cursor)++];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size >= sizeof RETURN_ZERO)
            for (size_t i = 0; i < name_count; i++)
                if (!strcmp(image->names + symbol->st_name, names[i]))
                    return (void *)(image->bias + symbol->st_value);
    }
    return NULL;
}

static void silence_runtime(const struct image *image)
{
    char *code;
    for (size_t cursor = 0; (code = next_function(image, &cursor, SILENCED, COUNT(SILENCED)));) {
        char *page = code - (uintptr_t)code % (uintptr_t)getpagesize();
        size_t size = (size_t)(code - page) + sizeof RETURN_ZERO;
        if (mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC) == 0) {
            memcpy(code, RETURN_ZERO, sizeof RETURN_ZERO);
            __builtin___clear_cache(code, code + sizeof RETURN_ZERO);
            mprotect(page, size, PROT_READ | PROT_EXEC);
        }
    }
}

static const struct counted_module *find_module(const struct tally *tally, const char *path)
{
    for (size_t i = 0; i < tally->module_count && i < MAX_COUNTED_MODULES; i++)
        if (tally->modules[i].kind && !strcmp(tally->modules[i].path, path))
            return &tally->modules[i];
    return NULL;
}

/* Takes no lock, as its holder could be killed. If two processes race, the first entry counts. */
static void add_module(struct tally *tally, const struct image *image, const char *path)
{
    size_t start, end, limit = 0;
    enum counter_kind kind = COUNTERS_NONE, each;
    for (size_t cursor = 0; (each = next_counters(image, &cursor, &start, &end)); kind = each)
        limit = end > limit ? end : limit;
    if (!kind)
        return;
    size_t span = limit / PAGE_BYTES + 1;
    char *holds_counters = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint32_t count = 0;
    for (size_t cursor = 0; next_counters(image, &cursor, &start, &end);)
        for (size_t page = start / PAGE_BYTES; page * PAGE_BYTES < end; holds_counters[page++] = 1)
            count += !holds_counters[page];

    uint32_t first = __atomic_fetch_add(&tally->page_count, count, __ATOMIC_SEQ_CST);
    uint32_t number = __atomic_fetch_add(&tally->module_count, 1, __ATOMIC_SEQ_CST);
    struct counted_module *module = &tally->modules[number % MAX_COUNTED_MODULES];
    if (first + count > MAX_COUNTER_PAGES || number >= MAX_COUNTED_MODULES ||
        strlen(path) >= sizeof module->path) {
        tally->has_overflowed = 1;
    } else {
        module->first_page = first;
        for (size_t page = 0; page < span; page++)
            if (holds_counters[page])
                tally->page_offsets[first + module->page_count++] = page * PAGE_BYTES;
        strcpy(module->path, path);
        if (readlink("/proc/self/exe", module->program, sizeof module->program - 1) < 0)
            module->program[0] = 0;
        __atomic_store_n(&module->kind, kind, __ATOMIC_SEQ_CST);
    }
    munmap(holds_counters, span);
}

/* The signals that end a process, except those of faults, which faults/crash.c handles. */
static const int ENDING_SIGNALS[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGPIPE, SIGALRM,
                                     SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};

static void flush_and_die(int number)
{
    flush_counters();
    NEXT(raise)(number);
}

/* Has each of these signals flush the counters before it ends the process. */
static void flush_before_signals(void)
{
    struct sigaction existing, ours = {.sa_handler = flush_and_die,
                                       .sa_flags = (int)(SA_RESETHAND | SA_NODEFER)};
    for (size_t i = 0; i < COUNT(ENDING_SIGNALS); i++)
        if (__sigaction(ENDING_SIGNALS[i], NULL, &existing) == 0 && existing.sa_handler == SIG_DFL)
            __sigaction(ENDING_SIGNALS[i], &ours, NULL);
}

static void adopt(struct tally *tally, const struct link_map *map)
{
    struct image image;
    char path[PATH_MAX];
    if (!realpath(*map->l_name ? map->l_name : "/proc/self/exe", path) || !read_image(&image, path, map))
        return;
    if (!find_module(tally, path))
        add_module(tally, &image, path);
    const struct counted_module *module = find_module(tally, path);
    if (module && loaded_count < COUNT(loaded)) {
        silence_runtime(&image);
        loaded[loaded_count] = (struct loaded){module, image.header};
        if (++loaded_count == 1)
            flush_before_signals();
    }
    munmap(image.file, image.file_size);
}

/* Sets each counter to its own index in the sums, and has the runtime write its files. */
static void write_marks(const struct tally *tally, const struct counted_module *module, void *handle)
{
    struct link_map *map;
    struct image image;
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &map) || !read_image(&image, module->path, map))
        return;
    size_t start, end, cursor = 0;
    for (uint64_t page = module->first_page; next_counters(&image, &cursor, &start, &end);) {
        for (; start < end; start += sizeof(uint64_t)) {
            while (tally->page_offsets[page] != start - start % PAGE_BYTES)
                page = module->first_page + (page - module->first_page + 1) % module->page_count;
            uint64_t index = page * PAGE_WORDS + start % PAGE_BYTES / sizeof(uint64_t);
            *(uint64_t *)(image.header + start) = COUNTER_MARK | index;
        }
    }
    cursor = 0;
    void (*write_files)(void) = next_function(&image, &cursor, WRITERS, COUNT(WRITERS));
    if (write_files)
        write_files();
}

/* The runtime learns of each source file from a constructor. The program's main is never run. */
static void run_constructors(const struct link_map *program)
{
    void (**constructors)(int, char **, char **) = NULL;
    size_t count = 0;
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_INIT_ARRAY)
            constructors = (void *)(program->l_addr + entry->d_un.d_ptr);
        if (entry->d_tag == DT_INIT_ARRAYSZ)
            count = entry->d_un.d_val / sizeof *constructors;
    }
    for (size_t i = 0; i < count; i++)
        constructors[i](1, (char *[]){program_invocation_name, NULL}, environ);
}

static void write_all_marks(const struct tally *tally, const struct link_map *map)
{
    static void *handles[MAX_COUNTED_MODULES];
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        _exit(1);
    run_constructors(map);
    /* All are loaded first, since one's constructors may run another's code. */
    for (size_t i = 0; i < tally->module_count; i++) {
        const struct counted_module *module = &tally->modules[i];
        if (module == find_module(tally, module->path) && !strcmp(module->program, program))
            handles[i] = dlopen(strcmp(module->path, program) ? module->path : NULL,
                                RTLD_LAZY | RTLD_GLOBAL);
    }
    for (size_t i = 0; i < tally->module_count; i++)
        write_marks(tally, &tally->modules[i], handles[i]);
    _exit(0);
}

/* For the module that holds `code`, before its constructors run. */
static void take_over_counters(void *code)
{
    int saved_errno = errno;
    struct tally *tally = active_tally();
    Dl_info caller;
    struct link_map *map;
    if (tally && dladdr1(code, &caller, (void **)&map, RTLD_DL_LINKMAP)) {
        if (tally->mode == TALLY_SUM)
            adopt(tally, map);
        else if (!*map->l_name)
            write_all_marks(tally, map);
    }
    errno = saved_errno;
}

static void forget_unloaded_modules(void)
{
    Dl_info found;
    for (size_t i = loaded_count; i--;)
        if (!dladdr(loaded[i].header, &found))
            loaded[i] = loaded[--loaded_count];
}

static int read_from(pid_t process, void *address, void *copy, size_t size)
{
    return process_vm_readv(process, &(struct iovec){copy, size}, 1, &(struct iovec){address, size},
                            1, 0) == (ssize_t)size;
}

static void add_to_tally(const struct loaded *each, pid_t other_process)
{
    static uint64_t copy[PAGE_WORDS]; /* a signal's stack may be small */
    struct tally *tally = active_tally();
    for (uint32_t i = 0, page = each->module->first_page; i < each->module->page_count; i++, page++) {
        uint64_t *words = (uint64_t *)(each->header + tally->page_offsets[page]);
        if (other_process) {
            if (!read_from(other_process, words, copy, sizeof copy))
                return;
            words = copy;
        }
        for (size_t word = 0; word < PAGE_WORDS; word++)
            if (words[word])
                __atomic_fetch_add(&tally->sums[page][word], words[word], __ATOMIC_RELAXED);
    }
}

void flush_counters(void)
{
    for (size_t i = 0; i < loaded_count; i++)
        add_to_tally(&loaded[i], 0);
}

/* For another process, if it is a fork of this one or of its parent. */
static void flush_counters_of(pid_t process)
{
    int saved_errno = errno;
    struct loaded theirs;
    for (size_t i = 0; i < loaded_count; i++)
        if (read_from(process, &loaded[i], &theirs, sizeof theirs) &&
            theirs.module == loaded[i].module && theirs.header == loaded[i].header)
            add_to_tally(&theirs, process);
    errno = saved_errno;
}

/* A server that calls __AFL_INIT() sets this, although no fork server starts. AFL++'s runtime then
 * aborts at an instrumented plug-in, as its map could no longer grow. Ours has room. */
extern uint32_t __afl_already_initialized_forkserver __attribute__((weak, visibility("default")));

/* Meant for gprof. Every program and library calls it before its constructors, plug-ins too. A hook
 * on dlopen would not do, as it changes where plug-ins are searched for. */
HOOK void __gmon_start__(void)
{
    if (&__afl_already_initialized_forkserver)
        __afl_already_initialized_forkserver = 0;
    take_over_counters(__builtin_return_address(0));
    add_traps_at(__builtin_return_address(0));
}

/* The hooks below flush the counters wherever a process would lose them. The worker reads those of
 * the processes that outlive a case. In a build without counters the hooks only pass calls on. */

__attribute__((destructor)) static void flush_at_exit(void)
{
    flush_counters();
}

/* A handler often ends by putting the default action back, and raising its signal again. */
HOOK int raise(int number)
{
    flush_counters();
    return NEXT(raise)(number);
}

HOOK int kill(pid_t process, int number)
{
    if (number && (process <= 0 || (active_tally() && process == getpid())))
        flush_counters();
    else if (number == SIGKILL || number == SIGTERM)
        flush_counters_of(process);
    return NEXT(kill)(process, number);
}

HOOK int dlclose(void *handle)
{
    flush_counters();
    int result = NEXT(dlclose)(handle);
    forget_unloaded_modules();
    forget_unloaded_traps();
    return result;
}
