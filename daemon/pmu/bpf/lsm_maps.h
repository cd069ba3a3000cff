/* SPDX-License-Identifier: MIT */
/* The keys and values of the maps that lsm.c shares with lsm.bpf.c. */
#pragma once

#include <linux/types.h>

enum {
    LSM_MAX_ENTRIES = 1 << 16,
    LSM_MAX_INHERITED = 4,
};

enum entry_kind {
    ENTRY_PMU,    /* the type of a protected PMU */
    ENTRY_OWNER,  /* the token of a process that asked for a hold */
    ENTRY_TARGET, /* the token of a process that a hold is on */
    ENTRY_CGROUP, /* the id of a cgroup that a hold is on */
    ENTRY_CPU,    /* a CPU that a detached hold is on */
};

/* A key of the map `entries`. The value is a reference count. */
struct entry {
    __u64 kind;
    __u64 id;
};

enum role {
    ROLE_NONE,
    ROLE_BROKER,
    ROLE_SELF_TEST, /* the starting broker, whose main thread must be refused every event */
};

/* The task storage of a thread-group leader. A token names a process in `entries`; 0 is none. */
struct process_tag {
    __u64 role;
    __u64 token;                        /* assigned by the broker, and never reused */
    __u64 inherited[LSM_MAX_INHERITED]; /* the exempt tokens of the nearest ancestors, at fork */
};
