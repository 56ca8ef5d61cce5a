/* The shape of a child's address space: noted at the rewind point, and cut back to that. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/rewind.h"

#define MAX_MAPPINGS 2048
#define MAX_CHANGES 256 /* a sanitizer's allocator maps two ranges for each size of block */

/* These are set before the rewind point, and so are the same in every case. */
struct mapping mappings[MAX_MAPPINGS];
int mapping_count;
static int maps_fd;
static size_t mapped_bytes;

struct changes {
    size_t intact_bytes;
    int count;
    struct {
        uintptr_t start, end;
        int was_reserved;
    } ranges[MAX_CHANGES];
};

unsigned long take_number(const char **text, unsigned base)
{
    for (unsigned long number = 0;;) {
        char c = *(*text)++;
        unsigned digit = c >= 'a' ? c - 'a' + 10u : c <= '9' ? c - (unsigned)'0' : base;
        if (digit >= base)
            return number;
        number = number * base + digit;
    }
}

/* A line of /proc/self/maps: "start-end rwxp offset major:minor inode name". */
static struct mapping parse(const char *line)
{
    struct mapping mapping = {.start = take_number(&line, 16)};
    mapping.end = take_number(&line, 16);
    mapping.protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                         (line[2] == 'x' ? PROT_EXEC : 0);
    mapping.is_servers_own = line[3] == 'p';
    line += sizeof "rwxp";
    for (int skipped = 0; skipped < 3; skipped++)
        take_number(&line, 16);
    mapping.inode = take_number(&line, 10);
    return mapping;
}

static int for_each_mapping(int (*visit)(struct mapping, struct changes *), struct changes *changes)
{
    char text[4096], line[96] = "";
    size_t length = 0;
    long size;
    syscall(SYS_lseek, maps_fd, 0, SEEK_SET);
    while ((size = syscall(SYS_read, maps_fd, text, sizeof text)) > 0)
        for (long i = 0; i < size; i++) {
            if (length < sizeof line - 1)
                line[length++] = text[i];
            if (text[i] != '\n')
                continue;
            if (!visit(parse(line), changes))
                return 0;
            length = 0;
        }
    return size == 0;
}

static int add(struct mapping mapping, struct changes *unused)
{
    (void)unused;
    if (mapping_count == MAX_MAPPINGS)
        return 0;
    int at = mapping_count++;
    for (; at && mappings[at - 1].start > mapping.start; at--)
        mappings[at] = mappings[at - 1];
    mappings[at] = mapping;
    mapped_bytes += mapping.end - mapping.start;
    return 1;
}

int record_mappings(int maps)
{
    maps_fd = maps;
    return for_each_mapping(add, NULL);
}

void *spare_memory(size_t bytes)
{
    size_t page_size = (size_t)getpagesize();
    bytes = (bytes + page_size - 1) / page_size * page_size;
    long start = syscall(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct mapping mapping = {start, start + bytes, .protection = PROT_READ | PROT_WRITE};
    if (start == -1 || !add(mapping, NULL))
        return NULL;
    syscall(SYS_madvise, start, bytes, MADV_NOHUGEPAGE); /* clearing one costs a fork's time */
    return (void *)start;
}

static int note(struct changes *changes, uintptr_t start, uintptr_t end, int was_reserved)
{
    if (start >= end)
        return 1;
    if (changes->count == MAX_CHANGES)
        return 0;
    changes->ranges[changes->count].start = start;
    changes->ranges[changes->count].end = end;
    changes->ranges[changes->count++].was_reserved = was_reserved;
    return 1;
}

/* The kernel joins and splits mappings, so they are compared by the ranges that they share. */
static int compare(struct mapping now, struct changes *changes)
{
    uintptr_t done = now.start;
    for (struct mapping *old = mappings; old < mappings + mapping_count; old++) {
        if (old->end <= done)
            continue;
        if (old->start >= now.end)
            break;
        uintptr_t start = old->start > done ? old->start : done;
        uintptr_t end = old->end < now.end ? old->end : now.end;
        int is_same = old->inode == now.inode && old->protection == now.protection;
        /* A thread's heap grows into addresses that were reserved for it. */
        if (!is_same && (old->inode || old->protection || !note(changes, start, end, 1)))
            return 0;
        if (!note(changes, done, start, 0))
            return 0;
        changes->intact_bytes += end - start;
        done = end;
    }
    return note(changes, done, now.end, 0);
}

int restore_mappings(void)
{
    struct changes changes = {0};
    if (!for_each_mapping(compare, &changes) || changes.intact_bytes != mapped_bytes)
        return 0;
    for (int i = 0; i < changes.count; i++) {
        uintptr_t start = changes.ranges[i].start, size = changes.ranges[i].end - start;
        if (changes.ranges[i].was_reserved)
            syscall(SYS_mmap, start, size, PROT_NONE,
                    MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        else
            syscall(SYS_munmap, start, size);
    }
    return 1;
}
