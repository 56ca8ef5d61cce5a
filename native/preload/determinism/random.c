/* One stream of bytes in place of every source of randomness: the same in each run of a case, and
 * new at each call. */
#include "determinism/determinism.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

/* SplitMix64's output function (Steele, Lea and Flood, 2014). */
static uint64_t word_at(uint64_t position)
{
    uint64_t word = (position + 1) * 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
}

void overwrite_random(void *buffer, size_t size)
{
    struct determinism *state = fixed_randomness();
    if (!state)
        return;
    uint64_t first = __atomic_fetch_add(&state->random_position, (size + 7) / 8, __ATOMIC_RELAXED);
    uint64_t word = 0;
    for (size_t i = 0; i < size; i++) {
        word = i % 8 ? word >> 8 : word_at(first + i / 8);
        ((uint8_t *)buffer)[i] = (uint8_t)word;
    }
}

/* The real call comes first, so that errors and a sanitizer's checks stay as they are. */
HOOK ssize_t getrandom(void *buffer, size_t size, unsigned flags)
{
    ssize_t count = NEXT(getrandom)(buffer, size, flags);
    if (count > 0)
        overwrite_random(buffer, (size_t)count);
    return count;
}

HOOK int getentropy(void *buffer, size_t size)
{
    int result = NEXT(getentropy)(buffer, size);
    if (result == 0)
        overwrite_random(buffer, size);
    return result;
}

/* These have no `NEXT`, as the library that has them may be loaded later, or out of our sight. */
HOOK void arc4random_buf(void *buffer, size_t size)
{
    for (size_t done = 0; !fixed_randomness() && done < size;) {
        ssize_t count = NEXT(getrandom)((char *)buffer + done, size - done, 0);
        if (count < 0 && errno != EINTR)
            abort();
        done += count > 0 ? (size_t)count : 0;
    }
    overwrite_random(buffer, size);
}

HOOK uint32_t arc4random(void)
{
    uint32_t number;
    arc4random_buf(&number, sizeof number);
    return number;
}

HOOK uint32_t arc4random_uniform(uint32_t bound)
{
    uint64_t number;
    arc4random_buf(&number, sizeof number);
    return bound ? (uint32_t)(number % bound) : 0;
}

/* libstdc++'s std::random_device, which would ask the processor. */
HOOK uint32_t _ZNSt13random_device9_M_getvalEv(void *device)
{
    (void)device;
    return arc4random();
}

static int replaces_seeds(void)
{
    struct determinism *state = fixed_randomness();
    return state && !state->own_seeds;
}

/* Seeds are often made of a process id. One that is given again still repeats its sequence. */
static unsigned fixed_seed(unsigned long seed)
{
    static unsigned long last_seed;
    static unsigned stand_in;
    if (!stand_in || seed != last_seed)
        stand_in = arc4random() | 1;
    last_seed = seed;
    return stand_in;
}

HOOK void srand(unsigned seed)
{
    NEXT(srand)(replaces_seeds() ? fixed_seed(seed) : seed);
}

HOOK void srandom(unsigned seed)
{
    NEXT(srandom)(replaces_seeds() ? fixed_seed(seed) : seed);
}

HOOK void srand48(long seed)
{
    NEXT(srand48)(replaces_seeds() ? (long)fixed_seed((unsigned long)seed) : seed);
}
