/* The coverage map's hot loops. A feature is (edge << 3 | bucket), with AFL's eight hit buckets:
 * 1, 2, 3, 4-7, 8-15, 16-31, 32-127 and 128 or more. */
#include "map.h"

#define EXPORT __attribute__((visibility("default")))

static const uint8_t BUCKET[256] = {
    [2] = 1, [3] = 2, [4 ... 7] = 3, [8 ... 15] = 4, [16 ... 31] = 5, [32 ... 127] = 6,
    [128 ... 255] = 7,
};

/* Lists the features of a map in order. `size` is a multiple of 8; `out` has room for `size`. */
EXPORT size_t collect_features(const uint64_t *map, size_t size, uint32_t *out)
{
    size_t count = 0;
    for (size_t word = 0; word < size / 8; word++) {
        /* One load, as a server's thread may still be counting. */
        uint64_t counts = __atomic_load_n(&map[word], __ATOMIC_RELAXED);
        while (counts) {
            unsigned shift = (unsigned)__builtin_ctzll(counts) & ~7u;
            out[count++] = (uint32_t)(word * 64 + shift) | BUCKET[(counts >> shift) & 0xff];
            counts &= ~(0xffull << shift);
        }
    }
    return count;
}

/* Each edge that `earlier` has a count for gets that count back. */
EXPORT void put_back_counts(uint8_t *restrict map, const uint8_t *restrict earlier, size_t size)
{
    for (size_t edge = 0; edge < size; edge++)
        map[edge] = earlier[edge] ? earlier[edge] : map[edge];
}

EXPORT void add_counts(uint8_t *restrict map, const uint8_t *restrict more, size_t size)
{
    for (size_t edge = 0; edge < size; edge++) {
        uint8_t room = (uint8_t)~map[edge];
        map[edge] += more[edge] < room ? more[edge] : room;
    }
}

/* `seen` holds one byte for each edge, and one bit in it for each bucket. */
EXPORT int has_unseen_feature(const uint32_t *features, size_t count, const uint8_t *seen,
                              size_t seen_size)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t edge = features[i] >> 3;
        if (edge >= seen_size || !(seen[edge] >> (features[i] & 7) & 1))
            return 1;
    }
    return 0;
}
