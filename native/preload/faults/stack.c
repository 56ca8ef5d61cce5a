/* The stack of a task that crashes, and samples of one that hangs.
 * _target/server/limits.py asks for the samples. */
#include "hooks/hooks.h"
#include "faults/faults.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

/* As si_errno of a queued SIGTRAP. */
enum { SAMPLE = 0x6274, SAMPLE_AFTER_RETURNS };
/* As the record's signal. */
#define SAMPLED (-1)

struct walk {
    struct crash *record;
    int past_handler;
    uintptr_t address;
    uintptr_t *return_slot; /* where x86-64 keeps the interrupted function's return address */
};

static char program_path[sizeof((struct frame *)0)->module];

void note_program_path(void)
{
    if (readlink("/proc/self/exe", program_path, sizeof program_path - 1) < 0)
        strcpy(program_path, "server");
}

/* Not strcpy: a sanitizer's version must not run while it is reporting. */
static void append(struct frame *frame, size_t *length, const char *text)
{
    volatile char *copy = frame->module;
    while (*text && *length < sizeof frame->module - 1)
        copy[(*length)++] = *text++;
    copy[*length] = 0;
}

/* For a module that was loaded by a relative path: its folder as the loader saw it then. */
static const char *folder_of(const struct dl_phdr_info *module)
{
    static char folder[2 * PATH_MAX];
    if (*module->dlpi_name == '/' || module->dlpi_addr == getauxval(AT_SYSINFO_EHDR))
        return NULL;
    for (struct link_map *each = _r_debug.r_map; each; each = each->l_next)
        if (each->l_name == module->dlpi_name)
            return dlinfo(each, RTLD_DI_ORIGIN, folder) == 0 ? folder : NULL;
    return NULL;
}

static void name_module(struct frame *frame, const struct dl_phdr_info *module)
{
    const char *path = *module->dlpi_name ? module->dlpi_name : program_path;
    const char *folder = *module->dlpi_name ? folder_of(module) : NULL;
    size_t length = 0;
    if (folder) {
        append(frame, &length, folder);
        append(frame, &length, "/");
        for (const volatile char *each = path; *each; each++)
            if (*each == '/')
                path = (const char *)each + 1;
    }
    append(frame, &length, path);
}

static int record_if_inside(struct dl_phdr_info *module, size_t size, void *state)
{
    (void)size;
    struct walk *walk = state;
    uintptr_t offset = walk->address - module->dlpi_addr;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            offset - segment->p_vaddr < segment->p_memsz) {
            struct frame *frame = &walk->record->frames[walk->record->frame_count];
            name_module(frame, module);
            frame->offset = offset;
            walk->record->frame_count++;
            return 1;
        }
    }
    return 0;
}

static _Unwind_Reason_Code record_frame(struct _Unwind_Context *context, void *state)
{
    struct walk *walk = state;
    int interrupted_here;
    uintptr_t address = _Unwind_GetIPInfo(context, &interrupted_here);
    walk->past_handler |= interrupted_here;
    if (!walk->past_handler)
        return _URC_NO_REASON;
    if (walk->record->frame_count == 1 && !interrupted_here)
        walk->return_slot = (uintptr_t *)_Unwind_GetCFA(context) - 1;
    /* A return address belongs to the line after the call. */
    walk->address = address - !interrupted_here;
    int found = dl_iterate_phdr(record_if_inside, walk);
    return found && walk->record->frame_count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static uintptr_t *walk_stack(struct crash *record)
{
    struct walk walk = {.record = record};
    record->frame_count = 0;
    _Unwind_Backtrace(record_frame, &walk);
    return walk.return_slot;
}

#if defined(__x86_64__)
#define PROGRAM_COUNTER gregs[REG_RIP]

static void undo_call(mcontext_t *registers)
{
    registers->PROGRAM_COUNTER = *(greg_t *)registers->gregs[REG_RSP] - 1;
    registers->gregs[REG_RSP] += sizeof(greg_t);
}
#else
#define PROGRAM_COUNTER pc

static void undo_call(mcontext_t *registers)
{
    registers->PROGRAM_COUNTER = registers->regs[30] - 4;
}
#endif

void record_stack(struct crash *record, const siginfo_t *info, void *context)
{
    mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext, at_fault = *registers;
    /* A call through a bad pointer has landed where there is no code, and so no way to unwind. */
    if (info->si_signo == SIGSEGV && info->si_code > 0 &&
        info->si_addr == (void *)registers->PROGRAM_COUNTER) {
        record->frame_count = 0;
        undo_call(registers);
        struct walk caller = {.record = record, .address = (uintptr_t)registers->PROGRAM_COUNTER};
        if (dl_iterate_phdr(record_if_inside, &caller))
            walk_stack(record);
    } else {
        walk_stack(record);
    }
    *registers = at_fault;
}

static void record_exit(int status, void *record)
{
    if (status & 0xff) {
        struct walk walk = {.record = record, .past_handler = 1};
        walk.record->frame_count = 0;
        _Unwind_Backtrace(record_frame, &walk);
        walk.record->signal = (int32_t)syscall(SYS_getpid);
    }
}

/* It must run before the handler in fork_server/rewind.c, which may not return. */
__attribute__((constructor)) static void watch_for_exits(void)
{
    struct shared *shared = shared_memory();
    if (shared)
        on_exit(record_exit, &shared->last_exit);
}

/* A loop may spend nearly all its time in a function that it calls, and so in every sample. To find
 * the function that never returns, each return is caught, and the sample is taken anew there. */
#if defined(__x86_64__)
__asm__(".pushsection .text\nreturn_trap: int3\n.popsection");
extern const char return_trap[] __attribute__((visibility("hidden")));
static uintptr_t true_return;

static void catch_return(uintptr_t *slot)
{
    true_return = *slot;
    *slot = (uintptr_t)return_trap;
}

static int finish_caught_return(ucontext_t *context)
{
    greg_t *program_counter = &context->uc_mcontext.gregs[REG_RIP];
    if (*program_counter != (greg_t)return_trap + 1)
        return 0;
    *program_counter = (greg_t)true_return;
    return 1;
}
#else
#define catch_return(slot) (void)(slot)
#define finish_caught_return(context) ((void)(context), 0)
#endif

int take_sample(struct crash *record, const siginfo_t *info, void *context)
{
    int order = info->si_code == SI_QUEUE ? info->si_errno : 0;
    if (finish_caught_return(context))
        order = SAMPLE_AFTER_RETURNS;
    if (order != SAMPLE && order != SAMPLE_AFTER_RETURNS)
        return 0;
    __atomic_store_n(&record->signal, 0, __ATOMIC_SEQ_CST);
    uintptr_t *return_slot = walk_stack(record);
    if (return_slot && order == SAMPLE_AFTER_RETURNS)
        catch_return(return_slot);
    __atomic_store_n(&record->signal, SAMPLED, __ATOMIC_SEQ_CST);
    return 1;
}
