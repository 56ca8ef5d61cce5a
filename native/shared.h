/* The memory that a worker shares with its server: the coverage map, then a control block.
 * _target/server/shared_memory.py mirrors this layout. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "raw_syscall.h"

#define MAP_BYTES (16u << 20) /* pages that are never touched cost nothing */
#define MAX_FRAMES 32
#define MAX_MODULES 1024
#define MAX_REFUSALS 8
#define MAX_IDENTITIES 256
#define MAX_GROUPS 63
#define MAX_COMPARISONS 8192
#define OPERAND_BYTES 32
#define MAX_PROBES 128
#define PROBE_RECORDS 16
#define MAX_PERIODS 1024
#define MAX_CHOSEN_TIMES 4096
#define LISTED_PATH_BYTES 500
#define LIST_VARIABLE ':'

struct frame {
    uint64_t offset; /* from the module's load address */
    char module[504];
};

struct crash {
    int32_t signal; /* zero until some process of the server claims the record */
    uint32_t frame_count;
    struct frame frames[MAX_FRAMES];
};

/* A module keeps its range of the map over restarts, in any load order. See ranges.h. */
struct module {
    uint64_t key;
    uint32_t offset, size;
    uint64_t header_address; /* where its file's first byte is, in the file's own addresses */
    char path[488];
};

/* Servers that an earlier backtalk-cc built leave their notes zero. */
enum source { SOURCE_COMPILED, SOURCE_TRAPS, SOURCE_PYTHON };

struct module_notes {
    uint32_t source, total;
};

/* All the server's processes share one random stream and one clock, which so survive an exec. */
struct determinism {
    uint16_t fix_randomness;
    uint16_t own_seeds; /* srand and its kin keep the server's seed all the same */
    uint32_t fix_clock, fix_ports;
    uint32_t ports_given;
    uint64_t random_position;
    int64_t wall_origin_ns, elapsed_ns;
    int64_t real_origin_ns; /* on the real monotonic clock: when `elapsed_ns` should have been 0 */
    int64_t max_lag_ns;
};

/* preload/determinism/file_times.c explains these. A stamp is a time that the kernel gave a file. */
struct period {
    int64_t first_stamp_ns, elapsed_ns;
};

struct file_times {
    int64_t first_stamp_ns; /* earlier ones are from before backtalk began */
    uint32_t period_count;
    uint32_t periods_seen; /* the most that there have been when the server read a new stamp */
    uint32_t trial_waits;  /* left to make for a tick, although it has not read any */
    struct period periods[MAX_PERIODS];
    int64_t chosen_ns[MAX_CHOSEN_TIMES]; /* set by utime and its kin; placed by a hash */
};

/* What the sandbox did not let the server do. A slot is free while it is zero. */
struct refusals {
    uint32_t users[MAX_REFUSALS], groups[MAX_REFUSALS]; /* each id plus one */
    uint32_t path_hashes[MAX_REFUSALS];
    char paths[MAX_REFUSALS][1023];
};

struct id_set {
    uint32_t real, effective, saved;
};

struct capabilities {
    uint64_t effective, permitted, inheritable;
};

/* Who a process believes it is, under --fake-ids. */
struct identity {
    struct capabilities capabilities;
    struct id_set user, group;
    uint32_t group_count, groups[MAX_GROUPS];
};

enum comparison_kind {
    COMPARED_BYTES,
    SEARCHED_BYTES,    /* the second operand is looked for in the first */
    COMPARED_NUMBERS,  /* little-endian */
    COMPARED_CONSTANT, /* likewise, and the second is fixed in the code */
};

struct comparison {
    uint8_t kind, sizes[2];
    uint8_t operands[2][OPERAND_BYTES];
};

/* Each distinct comparison since the map was reset, while `logs_comparisons` is set. */
struct comparisons {
    uint32_t count;
    uint8_t seen[1 << 15];         /* a bit for each hash of a record */
    uint8_t site_counts[1 << 14];  /* records of numbers, by a hash of the code's address */
    struct comparison records[MAX_COMPARISONS];
};

/* What the agent in a Python server keeps over restarts. See preload/coverage/python.c. */
struct python_store {
    uint64_t count, used;
    struct {
        uint64_t key;
        uint32_t offset, size; /* the size is 0 until the value is complete */
    } entries[4 * MAX_MODULES];
    uint8_t bytes[8 << 20];
};

/* A module that some process has loaded. The worker fills in the numbers if it is to have traps. */
struct listed_module {
    uint64_t code_address; /* in the file's own addresses */
    uint32_t code_bytes, block_count, first_edge;
    uint32_t segment; /* the id of the shared memory with the code's copy, plus one */
    char path[LISTED_PATH_BYTES], program[LISTED_PATH_BYTES];
};

struct traps {
    uint32_t is_on;
    uint32_t needs_worker; /* a trap has been hit, or a module listed */
    uint32_t count;
    uint64_t keys[MAX_MODULES]; /* each is set once its module is listed */
    struct listed_module modules[MAX_MODULES];
};

enum probe_kind { PROBE_VALUE, PROBE_MEMORY, PROBE_TEXT };

/* base + index * scale + displacement, or what is at that address. A register is given by its
 * place in a signal's context, and -1 stands for none. */
struct probe_operand {
    int64_t displacement;
    int8_t base, index;
    uint8_t scale, size, kind;
};

/* See preload/coverage/probes.c. */
struct probe {
    struct probe_operand operands[2];
    uint32_t first_edge, offsets[2], count;
    uint8_t first_bytes[2];
    int8_t limit; /* the register that holds the size of both operands */
    struct comparison records[PROBE_RECORDS];
};

struct probes {
    uint32_t count;
    struct probe probes[MAX_PROBES];
};

struct shared {
    uint8_t map[MAP_BYTES];
    struct determinism determinism; /* on the page that the worker reads after every case */
    int32_t resting;                /* a rewound child's case is over: 1 | its exit status << 8 */
    uint32_t logs_comparisons;
    struct crash crash;
    struct refusals refusals;
    uint32_t records_places;
    uint32_t module_lock, module_count, map_allocated;
    struct module modules[MAX_MODULES];
    uint32_t places[MAP_BYTES]; /* each edge's code, from its module's first byte */
    uint32_t identity_count;
    struct identity identities[MAX_IDENTITIES];
    struct comparisons comparisons;
    struct file_times file_times;
    /* For each program that the server runs: strings of NAME=VALUE, until an empty one. Each has
     * one letter in front, which is LIST_VARIABLE if the program's own value can be joined to it. */
    char variables[1 << 16];
    struct crash last_exit; /* the stack of the last exit with a status; `signal` is the process's id */
    struct module_notes module_notes[MAX_MODULES];
    struct traps traps;
    struct python_store python_store;
    struct probes probes;
    int64_t least_stamp_ns; /* the kernel gives no file an earlier time from now on */
};

_Static_assert(offsetof(struct shared, records_places) == MAP_BYTES + 24736,
               "servers that an earlier backtalk-cc built look for their modules here");

/* What follows `prefix` in `text`, or NULL if `text` does not begin with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return NULL;
    return text;
}

/* NULL when the program is not run by backtalk. It calls nothing in libc: a sanitizer watches
 * getenv and atoi, and may be the one that has called us. */
static inline struct shared *attach_shared(void)
{
    const char *digit = NULL;
    for (char **variable = environ; variable && *variable && !digit; variable++)
        digit = after_prefix(*variable, "BACKTALK_SHM_ID=");
    if (!digit || !*digit)
        return NULL;
    unsigned id = 0;
    for (; *digit; digit++)
        id = id * 10 + (unsigned)(*digit - '0');
    long address = raw_syscall(SYS_shmat, id, 0, 0, 0);
    return address < 0 ? NULL : (struct shared *)address;
}
