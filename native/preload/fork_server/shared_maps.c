/* Puts back the memory that a parked server shares with its children, before each fork.
 *
 * All of it lives in the kernel's shared memory, where a page that is not resident holds zeros. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fork_server/restore.h"

#define MAX_MAPS 64
/* Comparing more for each case would cost more than a fork saves. */
#define MAX_SAVED_BYTES (16 << 20)

static struct saved_map {
    uint64_t *live, *saved;
    size_t size;
    unsigned char *was_resident, *is_resident;
} maps[MAX_MAPS];
static int map_count, failure;
static size_t page_size;

/* Not memcmp or memcpy, as a sanitizer's may object to what lies here. */
static void put_page(uint64_t *restrict to, const uint64_t *restrict from)
{
    typedef uint64_t words __attribute__((vector_size(16)));
    words differs = {0};
    for (size_t i = 0; i < page_size / sizeof differs; i += 2)
        differs |= (((words *)to)[i] ^ ((const words *)from)[i]) |
                   (((words *)to)[i + 1] ^ ((const words *)from)[i + 1]);
    if (differs[0] | differs[1])
        for (size_t i = 0; i < page_size / sizeof *to; i++)
            ((volatile uint64_t *)to)[i] = from[i];
}

static int save(struct saved_map *map, size_t *saved_bytes)
{
    size_t pages = map->size / page_size, room = map->size + 2 * pages;
    map->saved = (void *)syscall(SYS_mmap, NULL, room, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (map->saved == MAP_FAILED)
        return errno;
    syscall(SYS_madvise, map->saved, room, MADV_DONTFORK);
    map->was_resident = (unsigned char *)map->saved + map->size;
    map->is_resident = map->was_resident + pages;
    if (syscall(SYS_mincore, map->live, map->size, map->was_resident))
        return errno;
    for (size_t page = 0, at = 0; page < pages; page++, at += page_size / sizeof *map->live) {
        if (!(map->was_resident[page] & 1))
            continue;
        if ((*saved_bytes += page_size) > MAX_SAVED_BYTES)
            return EFBIG;
        put_page(map->saved + at, map->live + at);
    }
    return 0;
}

void record_shared_maps(const struct repair *repairs, int count)
{
    size_t saved_bytes = 0;
    page_size = (size_t)getpagesize();
    map_count = failure = 0;
    for (const struct repair *repair = repairs; repair < repairs + count && !failure; repair++) {
        if (repair->kind != REPAIR_SHARED_MAP)
            continue;
        if (map_count == MAX_MAPS) {
            failure = EFBIG;
        } else {
            maps[map_count] = (struct saved_map){.live = (void *)repair->a, .size = repair->b};
            failure = save(&maps[map_count++], &saved_bytes);
        }
    }
}

int restore_shared_maps(void)
{
    for (struct saved_map *map = maps; map < maps + map_count && !failure; map++) {
        if (syscall(SYS_mincore, map->live, map->size, map->is_resident))
            return errno;
        size_t pages = map->size / page_size;
        for (size_t page = 0, at = 0; page < pages; page++, at += page_size / sizeof *map->live)
            if ((map->was_resident[page] | map->is_resident[page]) & 1)
                put_page(map->live + at, map->saved + at);
    }
    return failure;
}
