/* SPDX-License-Identifier: MIT */
/* What fence.c and fence.bpf.c tell each other. */
#pragma once

#include <linux/types.h>

enum {
    LSM_MAX_ENTRIES = 1 << 16,
    LSM_MAX_INHERITED = 4,
};

enum entry_kind {
    ENTRY_PMU,    /* the type of a PMU that is fenced */
    ENTRY_OWNER,  /* the token of a process that asked for a hold */
    ENTRY_TARGET, /* the token of a process that a hold is on */
    ENTRY_CGROUP, /* the id of a cgroup that a hold is on */
    ENTRY_CPU,    /* a CPU that a detached hold is on */
};

/* A key of the map `entries`, whose value counts the reasons for it to be there. */
struct entry {
    __u64 kind;
    __u64 id;
};

enum role {
    ROLE_NONE,
    ROLE_BROKER,
    ROLE_SELF_TEST, /* the broker as it starts: its main thread is to be refused any event */
};

/* Kept by the kernel with a process's first thread, and freed with it. A token of 0 is none. */
struct process_tag {
    __u64 role;
    __u64 token;                        /* given by the broker, and never to another process */
    __u64 inherited[LSM_MAX_INHERITED]; /* its nearest ancestors' that were in use at its fork */
};
