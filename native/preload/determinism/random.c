/* One stream of bytes in place of every source of randomness: the same in each run of a case, and
 * new at each call. */
#include "determinism/determinism.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "sandbox/refusals.h"

struct determinism *fixed_randomness(void)
{
    struct shared *shared = shared_memory();
    return shared && shared->determinism.fix_randomness ? &shared->determinism : NULL;
}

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

/* A real server that was started at another time could have had any other seed. */
static int is_made_of_time(unsigned seed)
{
    unsigned now = (unsigned)time(NULL), pid = (unsigned)NEXT(getpid)();
    unsigned times[] = {seed, seed ^ pid, seed - pid, seed + pid, seed ^ pid << 16};
    for (size_t i = 0; i < COUNT(times); i++)
        if (now - times[i] <= 1)
            return 1;
    return 0;
}

/* Seeds are often made of a process id. One that is given again still repeats its sequence. */
static unsigned long fixed_seed(unsigned long seed)
{
    static unsigned long last_seed;
    static unsigned replacement;
    struct determinism *state = fixed_randomness();
    if (!state)
        return seed;
    if (!replacement || seed != last_seed)
        replacement = arc4random() | 1;
    last_seed = seed;
    return state->own_seeds && !is_made_of_time((unsigned)seed) ? seed : replacement;
}

HOOK void srand(unsigned seed)
{
    NEXT(srand)((unsigned)fixed_seed(seed));
}

HOOK void srandom(unsigned seed)
{
    NEXT(srandom)((unsigned)fixed_seed(seed));
}

HOOK void srand48(long seed)
{
    NEXT(srand48)((long)fixed_seed((unsigned long)seed));
}

/* glibc draws the names of temporary files from a source that cannot be hooked. */

#define BLANKS "XXXXXX"
#define BLANK_COUNT (sizeof BLANKS - 1)

/* NULL if glibc is to do it: randomness is real, or the pattern is one for it to reject. */
static char *blanks_to_fill(char *pattern, int suffix_length)
{
    if (!fixed_randomness() || suffix_length < 0 || strlen(pattern) < BLANK_COUNT + suffix_length)
        return NULL;
    char *blanks = pattern + strlen(pattern) - suffix_length - BLANK_COUNT;
    return strncmp(blanks, BLANKS, BLANK_COUNT) ? NULL : blanks;
}

static void fill(char *blanks)
{
    overwrite_random(blanks, BLANK_COUNT);
    for (size_t i = 0; i < BLANK_COUNT; i++)
        blanks[i] = (char)('a' + (uint8_t)blanks[i] % 26);
}

HOOK int mkostemps(char *pattern, int suffix_length, int flags)
{
    char *blanks = blanks_to_fill(pattern, suffix_length);
    if (!blanks)
        return note_if_refused(NEXT(mkostemps)(pattern, suffix_length, flags), AT_FDCWD, pattern);
    for (;;) {
        fill(blanks);
        int fd = open(pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
}

HOOK char *mkdtemp(char *pattern)
{
    char *blanks = blanks_to_fill(pattern, 0);
    if (!blanks) {
        int result = NEXT(mkdtemp)(pattern) ? 0 : -1;
        return note_if_refused(result, AT_FDCWD, pattern) ? NULL : pattern;
    }
    for (;;) {
        fill(blanks);
        if (mkdir(pattern, 0700) == 0)
            return pattern;
        if (errno != EEXIST)
            return NULL;
    }
}

#define SHORT_FORMS(bits)                                                                          \
    HOOK int mkstemp##bits(char *pattern) { return mkostemps(pattern, 0, 0); }                     \
    HOOK int mkostemp##bits(char *pattern, int flags) { return mkostemps(pattern, 0, flags); }     \
    HOOK int mkstemps##bits(char *pattern, int suffix) { return mkostemps(pattern, suffix, 0); }

SHORT_FORMS()
SHORT_FORMS(64)

HOOK int mkostemps64(char *pattern, int suffix_length, int flags)
{
    return mkostemps(pattern, suffix_length, flags);
}

/* Gives out ports in turn where the kernel would draw one at random, as for a data connection. */

/* Above the sandbox's own range for clients, and below that of the clients that seeds record. */
#define FIRST_PORT 30000
#define PORT_COUNT 2000
#define MAX_TRIES 16

static int bind_next_port(int fd, const struct sockaddr *wanted, socklen_t size)
{
    struct determinism *state = fixed_randomness();
    struct sockaddr_in6 address; /* the port is at the same place in both families */
    if (!state || !state->fix_ports || !wanted || size < sizeof(struct sockaddr_in) ||
        (wanted->sa_family != AF_INET && wanted->sa_family != AF_INET6))
        return -1;
    size = size < sizeof address ? size : sizeof address;
    memcpy(&address, wanted, size);
    if (address.sin6_port)
        return -1;
    int saved_errno = errno, result = -1;
    for (int i = 0; result && i < MAX_TRIES; i++) {
        uint32_t turn = __atomic_fetch_add(&state->ports_given, 1, __ATOMIC_RELAXED);
        address.sin6_port = htons(FIRST_PORT + turn % PORT_COUNT);
        result = NEXT(bind)(fd, (struct sockaddr *)&address, size);
    }
    errno = saved_errno;
    return result;
}

HOOK int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
    if (bind_next_port(fd, address.__sockaddr__, size) == 0)
        return 0;
    int result = NEXT(bind)(fd, address, size);
    if (result < 0 && errno == EROFS) { /* so it is a Unix socket, whose path may lack its zero */
        char path[sizeof(struct sockaddr_un)] = "";
        memcpy(path, address.__sockaddr_un__->sun_path, size - sizeof(sa_family_t));
        note_if_refused(result, AT_FDCWD, path);
    }
    return result;
}
