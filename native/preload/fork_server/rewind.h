/* Rewinding: after a case, a child of the fork server puts itself back as it began, and runs the
 * next case too.
 *
 * That saves the fork, the page faults after it and the exit, which cost more than most requests.
 * A child that has done anything that cannot be undone ends, and its parent forks another. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* What the worker sends for each case. */
struct order {
    uint16_t client_port; /* 0 for none */
    uint16_t may_rewind;
};

/* backtalk's own descriptors in the fork server. Those that it lacks are -1. */
struct link {
    int channel, listener;
    int proc;          /* the sandbox's /proc, which a chroot may have hidden */
    int parent_memory; /* opened by the parent, as a child may not be allowed to */
};

void close_link(const struct link *link);

/* In a new child, whose server has no descriptor above `highest_fd`. If it can be rewound, this
 * returns 1 with the link moved out of the server's way, and then again with each later order. */
int set_rewind_point(struct link *link, int highest_fd, struct order *order);

/* Ends the case. A process that cannot be rewound returns from this, or exits with `status`. */
void try_to_rewind(int status);

/* The case has changed the process in a way that cannot be undone. */
void forbid_rewinding(void);

/* Below, each step that returns an int gives 0 if the process cannot be rewound. */

/* rewind_mappings.c */
extern struct mapping {
    uintptr_t start, end, inode;
    int protection;
    int is_servers_own; /* neither shared nor spare */
    int is_tracked;     /* by rewind_tracking.c */
} mappings[];
extern int mapping_count;
int record_mappings(int maps);
int restore_mappings(void);
/* Memory that is never rewound. */
void *spare_memory(size_t bytes);
/* Reads one number, and the character after it. */
unsigned long take_number(const char **text, unsigned base);

/* rewind_pages.c */
int prepare_pages(int pagemap, int statm, int parent_memory);
int record_pages(void);
int restore_pages(void);

/* rewind_tracking.c. The first two give 0 if the kernel does not allow it. */
int prepare_tracking(int pagemap);
int track(const struct mapping *mapping);
/* At the rewind point: `on_run` is given each run of pages that exist. */
int record_tracked(int (*on_run)(uintptr_t start, uintptr_t end));
/* `on_change` is given each page that has changed since, perhaps more than once. */
int find_tracked_changes(int (*on_change)(uintptr_t page, int was_inherited));

/* rewind_process.c */
int begin_hiding(int highest_fd);
/* A copy out of the server's way, or -1. */
int hide_descriptor(int fd);
int open_hidden(int folder, const char *name, int flags);
void close_hidden(void);
int record_process(int highest_fd, int threads_folder);
/* A quick rewind trusts hooks/changes.h. Any other also finds what a raw system call changed. */
int process_is_restorable(int is_quick);
int restore_process(int is_quick);
