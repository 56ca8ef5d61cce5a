/* Hides process ids from the libraries that stir them into their random generators.
 *
 * They also start afresh when the id changes, which our forks must not make them do. The server
 * itself gets the real id, as it signals and waits by it. */
#include "determinism/determinism.h"

#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static const char *const GENERATORS[] = {"/libcrypto.so", "/libgcrypt.so"};
#define GENERATOR_COUNT (sizeof GENERATORS / sizeof *GENERATORS)

static struct {
    uintptr_t start, size;
} code[GENERATOR_COUNT];
static pid_t stand_in = 2;

HOOK pid_t getpid(void)
{
    for (size_t i = 0; i < GENERATOR_COUNT; i++)
        if ((uintptr_t)__builtin_return_address(0) - code[i].start < code[i].size)
            return stand_in;
    return NEXT(getpid)();
}

static int note_code(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < GENERATOR_COUNT; i++)
        for (int j = 0; strstr(module->dlpi_name, GENERATORS[i]) && j < module->dlpi_phnum; j++)
            if (module->dlpi_phdr[j].p_type == PT_LOAD && module->dlpi_phdr[j].p_flags & PF_X) {
                code[i].start = module->dlpi_addr + module->dlpi_phdr[j].p_vaddr;
                code[i].size = module->dlpi_phdr[j].p_memsz;
            }
    return 0;
}

/* The server's own forks run this, and ours do not. */
static void change_stand_in(void)
{
    stand_in++;
}

__attribute__((constructor)) static void find_generators(void)
{
    if (fixed_randomness()) {
        dl_iterate_phdr(note_code, NULL);
        pthread_atfork(NULL, NULL, change_stand_in);
    }
}
