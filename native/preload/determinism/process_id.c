/* Gives a stand-in for the process id to the libraries that would notice our forks by it.
 *
 * The server itself gets the real id, as it signals and waits by it. */
#include "determinism/determinism.h"

#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static struct library {
    const char *name;
    int is_generator;
    uintptr_t start, size;
} libraries[] = {
    /* These stir the id into their random generators, and start afresh when it changes. */
    {.name = "/libcrypto.so", .is_generator = 1},
    {.name = "/libgcrypt.so", .is_generator = 1},
    /* Up to Python 3.11, it forgets its running event loop when the id changes. */
    {.name = "/_asyncio.cpython-"},
};

extern __attribute__((weak)) int Py_IsInitialized(void);

static pid_t fake_pid = 2;
static unsigned long long modules_seen;

static int note_code(struct dl_phdr_info *module, size_t size, void *module_count)
{
    (void)size;
    if ((*(unsigned long long *)module_count = module->dlpi_adds) == modules_seen)
        return 1;
    for (struct library *each = libraries; each < libraries + COUNT(libraries); each++) {
        if (!NEXT(strstr)(module->dlpi_name, each->name) ||
            (each->is_generator && !fixed_randomness()))
            continue;
        for (int i = 0; i < module->dlpi_phnum; i++)
            if (module->dlpi_phdr[i].p_type == PT_LOAD && module->dlpi_phdr[i].p_flags & PF_X) {
                each->start = module->dlpi_addr + module->dlpi_phdr[i].p_vaddr;
                each->size = module->dlpi_phdr[i].p_memsz;
            }
    }
    return 0;
}

static void find_libraries(void)
{
    unsigned long long module_count = 0;
    dl_iterate_phdr(note_code, &module_count);
    modules_seen = module_count;
}

static int is_in_library(uintptr_t address)
{
    for (struct library *each = libraries; each < libraries + COUNT(libraries); each++)
        if (address - each->start < each->size)
            return 1;
    return 0;
}

HOOK pid_t getpid(void)
{
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);
    /* Python loads its modules as it goes. */
    if (modules_seen && Py_IsInitialized && !is_in_library(caller))
        find_libraries();
    return is_in_library(caller) ? fake_pid : NEXT(getpid)();
}

/* The server's own forks run this, and ours do not. */
static void change_fake_pid(void)
{
    fake_pid++;
}

__attribute__((constructor)) static void hide_process_id(void)
{
    if (shared_memory()) {
        find_libraries();
        pthread_atfork(NULL, NULL, change_fake_pid);
    }
}
