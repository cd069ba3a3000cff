/* SPDX-License-Identifier: MIT */
/*
 * Reads per-cgroup counts from the BPF counter, for a lease whose events are CPU-wide.
 *
 * Each cgroup has one count for each event of each eventset. A count is summed over the CPUs,
 * unless the lease has a row for each CPU.
 */
#pragma once

#include "daemon/counter/eventset.h"

/* The state of one lease that counts cgroups by BPF. */
struct bpf_reader {
    struct backend *backend;
    const struct cpuset *cpus;
    struct list eventsets;
    struct list watched; /* struct cgroup_counts */
    uint64_t epoch;      /* of the last read */
    bool per_cpu, counting;
    bool checks_owner;   /* only the tasks that `uid` may ptrace are counted */
    bool ignores_others; /* the other tasks are outside the scope, so their time is not lost */
    uid_t uid;
};

struct cgroup_count {
    uint64_t time, missed, count, withheld; /* the BPF counter's totals at the last read */
    uint64_t stalls_seen;
    struct estimate estimate;
};

struct cgroup_counts {
    struct list link;
    const struct cgroup *cgroup; /* NULL unless the BPF counter is watching it */
    struct cgroup_count *counts;
    struct gaps gaps;
    bool lacks_baseline;          /* the first read, which later reads subtract, has failed */
    uint64_t time_at_leaving_bpf; /* the cgroup's time on the CPU that last left BPF */
};

/* Says which event and which CPUs a cgroup_count is for. A zeroed cursor precedes the first. */
struct count_cursor {
    const struct eventset *set;
    size_t group, event;
    size_t first_cpu, end_cpu; /* indices into the eventset's `cpus` */
    size_t index;              /* into cgroup_counts.counts */
};

/* Returns false after the last count. */
bool count_cursor_next(struct count_cursor *at, const struct bpf_reader *reader);

/*
 * These read all watched cgroups. The first adds to the estimates. The second only takes a
 * baseline: the totals that the next read subtracts.
 */
void bpf_reader_read(struct bpf_reader *reader, uint64_t epoch);
void bpf_reader_rebase(const struct bpf_reader *reader);

/* These set and clear `checks_owner`. The second is harmless if it is clear. */
int bpf_reader_add_owner(struct bpf_reader *reader, bool ignores_others);
void bpf_reader_remove_owner(struct bpf_reader *reader);

/* Makes the BPF counter watch a cgroup. The caller then reads its starting totals. */
int cgroup_counts_watch(struct cgroup_counts *counts, struct bpf_reader *reader,
                        const struct cgroup *cgroup);

/* Stops watching the cgroup, and keeps its estimates. Harmless if it is not watched. */
void cgroup_counts_unwatch(struct cgroup_counts *counts, const struct bpf_reader *reader);

/*
 * Reads one cgroup. Without `credit`, this only records the totals for the next read to subtract.
 */
void cgroup_counts_read(struct cgroup_counts *counts, const struct bpf_reader *reader, bool credit);

/* Counts from totals of 0, for a cgroup that the BPF counter has watched since its creation. */
void cgroup_counts_start_from_creation(struct cgroup_counts *counts,
                                       const struct bpf_reader *reader);
void cgroup_counts_zero(struct cgroup_counts *counts, const struct bpf_reader *reader);

/* Reads the cgroup, and ignores one CPU from then on. */
void cgroup_counts_leave_cpu(struct cgroup_counts *counts, const struct bpf_reader *reader,
                             int cpu);

/* Adds a gap if the cgroup has run on that CPU since cgroup_counts_leave_cpu(). */
void cgroup_counts_check_left_cpu(struct cgroup_counts *counts, const struct bpf_reader *reader,
                                  int cpu);
