/* Putting back the one file that a server writes in every case, such as a scoreboard.
 * _target/sandbox/file_reset.py says which, and puts back all others. */
#pragma once

#include <stdint.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

struct usual_file {
    int32_t fd, watch; /* -1 for none */
    const char *content;
    int64_t size;
    struct timespec times[2];
    int64_t events_size; /* of those that were read, and are left to the caller */
    _Alignas(struct inotify_event) char events[4096];
};

/* Call when `changes` has events. Returns 0 if they tell of more than writes to this file. */
static inline int restore_usual_file(struct usual_file *file, int changes)
{
    if (file->fd < 0)
        return 0;
    ssize_t size = read(changes, file->events, sizeof file->events);
    file->events_size = size > 0 ? size : 0;
    /* Those of a file's own watch have no name, and so all have one size. */
    for (ssize_t at = 0; at < size; at += (ssize_t)sizeof(struct inotify_event)) {
        const struct inotify_event *event = (const void *)(file->events + at);
        if (event->wd != file->watch || event->mask & ~(uint32_t)(IN_MODIFY | IN_CLOSE_WRITE))
            return 0;
    }
    /* A file that has grown may be a log. A read that took half the room may have left events. */
    struct stat status;
    if (size > (ssize_t)sizeof file->events / 2 || fstat(file->fd, &status) ||
        status.st_size != file->size ||
        pwrite(file->fd, file->content, (size_t)file->size, 0) != file->size ||
        futimens(file->fd, file->times))
        return 0;
    file->events_size = 0;
    return read(changes, file->events, sizeof file->events) > 0;
}
