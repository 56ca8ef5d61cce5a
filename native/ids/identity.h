/* The library that --fake-ids preloads: the sandbox has one id, and some servers need several. */
#pragma once

#include "hooks/hooks.h"

#include <linux/capability.h>

#define UNCHANGED ((uint32_t)-1)
#define ALL_CAPABILITIES ((1ull << (CAP_LAST_CAP + 1)) - 1)

/* This process's. After changing it, call `keep_identity`. */
extern struct identity identity;

/* Leaves the identity where the next program that this process runs will find it. Returns 0. */
int keep_identity(void);

int is_capable(int capability);
int is_faked_prctl(int option);

/* Sets errno, and returns -1. */
int fail(int error);

int capget(cap_user_header_t header, cap_user_data_t data);
int capset(cap_user_header_t header, const struct __user_cap_data_struct *data);
