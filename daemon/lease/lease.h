/* SPDX-License-Identifier: MIT */
/*
 * The lease layer owns one lease at a time: its request, target, cgroups, pool entries, rows and
 * record queue. It makes no decision that involves two leases and sends nothing to a client;
 * daemon/broker/ does both.
 *
 * request.c validates a request, target.c finds what it counts, and events.c splits its events by
 * PMU. rows.c turns estimates into rows, gaps.c finds what makes them partial, and control.c
 * starts, stops and closes the lease.
 */
#pragma once

#include "daemon/policy/check.h"
#include "daemon/policy/quota.h"
#include "daemon/pool/pools.h"
#include "daemon/stream/queue.h"

struct client;
struct detachment;
struct page;
struct sample_filter;
struct trace;

enum lease_state {
    LEASE_WARMING, /* a worker thread is making the slow calls that must precede the opens */
    LEASE_QUEUED,
    LEASE_ATTACHING, /* the lease has room, and is open on some of its target's threads */
    LEASE_ACTIVE,
    LEASE_ENDED, /* only the final rows are left */
};

/* What a client's request for new events is waiting for. */
enum lease_change {
    CHANGE_NONE,
    CHANGE_WARMING,  /* waiting for the worker thread; the lease still has its old events */
    CHANGE_SETTLING, /* the lease has its new events, and its target may be in a fork */
};

/* A process whose exit ends some of one user's leases. */
struct tie {
    struct list link; /* in the broker's ties */
    struct saved saved;
    struct list leases;
    struct user_quota *quota;
    struct target *target; /* its `context` is NULL */
};

enum {
    TIE_DESCRIPTORS = 2, /* a pidfd and a /proc directory */
};

/* One cgroup that a lease counts. A lease has one, or as many as match its pattern. */
struct lease_cgroup {
    struct list link;
    struct cgroup *cgroup; /* NULL once the cgroup has been removed or the lease has ended */
    uint64_t id;
    struct table_entry entry;
    struct cgroup *from_bpf; /* owns `cgroup` while BPF has reported it and inotify has not */

    struct list entries;      /* its own pool entries, if the kernel's cgroup events count it */
    struct cgroup_counts bpf; /* its part of the lease's CPU-wide events, if BPF counts it */
    bool is_pending;          /* it appeared after the grant, and there is no room for it yet */

    struct pmuc_count *rows; /* the lease's own rows, unless the lease has a pattern */
    struct gaps gaps;
    uint64_t gaps_before; /* how many gaps the lease had before this cgroup appeared */
    struct list removed_link;
    uint64_t removal, removed_at; /* 0 until the rows are final; see removed_cgroups.h */
    char name[];
};

/* Rows that are saved apart from their lease: a removed cgroup's or, without `cgrp`, the lease's.
 */
struct saved_rows {
    struct saved saved;
    struct lease *lease;
    struct lease_cgroup *cgrp;
};

struct lease {
    struct backend *backend;
    struct pool_context *context;
    struct pools *pools;
    uint64_t id;
    struct saved saved;

    /* The broker keeps these. */
    struct table_entry entry;
    struct list link;        /* in all leases, oldest first */
    struct list client_link; /* in the client's leases, or else in the orphans */
    struct list queue_link, attach_link, timer_link, refresh_link, cpuset_link;
    struct client *client; /* NULL once a family lease's owner has gone, or if detached */
    uint32_t tag;          /* identifies the request to the client */
    uint64_t born;         /* the time of the request, and later of the grant */
    uint64_t deadline, refresh_at;
    struct pmu_warmup *warmup;
    uint64_t health_key; /* a hash of the CPUs that `health` was reported for */
    bool told_of_records;
    char *end_reason;   /* set until the client has been told of the end */
    unsigned end_cause; /* enum reclaim */
    int refusal;        /* with `end_reason`, the negative errno for a request that was waiting */
    struct tie *tie;
    struct list tie_link;
    struct detachment *detachment; /* NULL unless the lifetime is PMUC_DETACHED */

    /* See broker/replace.h. */
    enum lease_change change;
    char *next_events;         /* set during CHANGE_WARMING */
    struct lease *predecessor; /* the lease that this one is being tried in place of */

    /* After changing one of these four, call lease_sync_entries(). */
    enum lease_state state;
    enum pmuc_notice_type health; /* the last health notice; PMUC_RESUMED if all is well */
    bool counting;
    struct identity owner;

    struct user_quota *quota;
    size_t charges[LIMITS];
    size_t shared_descriptors; /* this lease's part of the quota's shared descriptors */

    struct pmuc_request request; /* owns its strings */
    struct event_list events;
    struct filters filters;
    char **notes; /* by event: why it cannot be counted, on some core types or at all; or NULL */
    const struct cpuset *cpus;   /* see lease_set_cpus() */
    const struct cpuset *cpuset; /* a stored set: where the target can run; see cpuset.h */
    uint64_t cpuset_read_at;     /* 0 until it has been read */
    size_t cpuset_next_task;     /* where the next read of a large target starts */
    bool awaits_pmu; /* a standing lease whose PMU has no driver yet; it has no events */
    bool by_cpu;     /* a target's events are opened on each CPU */
    struct target *target;
    size_t n_threads;   /* on which the events have been opened */
    uint64_t attach_at; /* when the attach should continue */
    struct pool_entry **entries;
    size_t n_entries;

    struct cgroup_set *cgroup_set; /* NULL unless the scope is PMUC_CGROUP */
    struct list cgroups;           /* oldest first */
    struct table cgroups_by_id;
    size_t n_cgroups, n_pending;
    bool missed_a_cgroup; /* a cgroup that may still be running is not being counted */
    bool uses_bpf;
    struct bpf_reader bpf;
    unsigned bpf_features; /* a bit for each enum bpf_feature that the lease has subscribed to */
    /* These are the BPF counter's totals when the lease last looked. */
    uint64_t lost_notifications, unseen_switches, moves_seen;

    /* See removed_cgroups.h. */
    struct list removed; /* oldest first */
    uint64_t removals, misses;
    struct standing_reader {
        const struct client *client;
        uint64_t removals;
    } * readers;
    size_t n_readers;

    struct sampler *sampler; /* set while the lease takes samples */
    struct sample_filter *sample_filter;
    struct queue queue; /* has no bytes if the lease only counts */
    struct {
        uint64_t window, left;
    } rate;
    uint64_t samples_taken, samples_lost, samples_withheld;

    const struct source *trace_source; /* NULL unless this is a trace lease */
    struct trace *trace;
    uint64_t bytes_traced, trace_offset;
    bool missed_a_cpu;

    struct page *page; /* shared with the client */
    int page_fd;       /* the memfd behind `page`, which a restart maps again */
    uint64_t page_generation;

    bool was_revoked;
    struct gaps gaps;
    uint32_t lasting_gaps;   /* enum pmuc_gap: these apply to every later read too */
    struct pmuc_count *rows; /* as last read; with a pattern, a template for each cgroup's rows */
    struct row_sum *sums;    /* scratch, by row; NULL if the rows are few enough for the stack */
    size_t n_rows;
};

static inline void lease_set_id(struct lease *lease, uint64_t id)
{
    lease->id = id;
    lease->saved.key = saved_key(SAVED_LEASE, id);
}

static inline void lease_note_change(struct lease *lease)
{
    saver_note_change(lease->backend->saver, &lease->saved, SAVED_LEASE);
}

static inline bool lease_has_pattern(const struct lease *lease)
{
    return *lease->request.cgroup_pattern;
}

static inline bool lease_traces(const struct lease *lease)
{
    return lease->trace_source;
}

/* Returns the oldest cgroup, which is the only one unless the lease has a pattern; or NULL. */
static inline struct lease_cgroup *lease_first_cgroup(const struct lease *lease)
{
    return list_first(&lease->cgroups, struct lease_cgroup, link);
}

/* Returns whether PMUC_OWN_TASKS narrows the lease's scope. Root may ptrace every task. */
static inline bool lease_asks_for_own_tasks(const struct lease *lease)
{
    return (lease->request.flags & PMUC_OWN_TASKS) && lease->owner.uid != 0;
}

/* Returns whether tasks in the lease's cgroups that its owner cannot ptrace must be hidden. */
bool lease_sees_own_tasks_only(const struct lease *lease);

/* Together these rights give what CAP_PERFMON does, which includes other users' memory. */
#define RIGHTS_READ_ANY_TASK (RIGHT_ANY_TASK | RIGHT_KERNEL)

/*
 * Returns whether the samples have stacks or tracepoint fields, and the owner lacks those rights.
 * The lease is then checked as if its owner had neither `any-task` nor `any-cgroup`.
 */
bool lease_reads_own_tasks_only(const struct lease *lease);

/* Changes `cpus`, which is a stored set; see daemon/pmu/stored_cpus.h. */
int lease_set_cpus(struct lease *lease, const struct cpuset *cpus);

bool lease_uses_debug_registers(const struct lease *lease);
size_t lease_rows_per_event(const struct lease *lease);

/* Returns the size in bytes of the queue for samples or trace. */
size_t lease_queue_size(const struct lease *lease);

/* Copies `state`, `health`, `counting`, `uses_bpf` and the owner's weight to the pool entries. */
void lease_sync_entries(struct lease *lease);

struct event_policy lease_event_policy(const struct lease *lease);

/* Checks the events, and the pools of a hold, against the owner's rights. */
int lease_check_policy(const struct lease *lease, struct errmsg *errmsg);
