/* glibc draws the names of temporary files from a source that cannot be hooked. */
#include "determinism/determinism.h"
#include "sandbox/refusals.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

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
