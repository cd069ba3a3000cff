/* SPDX-License-Identifier: MIT */
/* What the records of one restore share: the journal, and the descriptors that it names. */
#pragma once

#include "daemon/broker/state.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/restart/descriptors.h"
#include "daemon/restart/facts.h"

struct recovery {
    struct journal_index index;
    /* The backend's handles for events, and real descriptors. On Linux these are the same. */
    struct descriptors *events, *files;
    bool was_in_turn; /* the last process may have taken in something that it had not yet saved */

    struct client absent; /* owns the leases whose peers had been dropped */
    bool cpus_have_changed;
    int old_inotify; /* the last process's descriptor for changes to cgroups, or -1 */
    struct bpf_counter_users bpf_users;

    /* These references keep the shared counters until every lease has been restored. */
    struct restored_counter {
        struct shared_group *shared;
        struct group_counter *counter;
    } * shared;
    size_t n_shared;

    /* The groups that perf_group_recover() must take over. */
    struct perf_group **unsettled;
    size_t n_unsettled;
};

/* The facts of the backend's own objects. Each function saves or loads. */
struct machine_facts {
    /* These facts are part of the broker's record. */
    void (*backend)(struct facts *facts);
    /* A target that is not `is_followed` is restored as it was before follow(). */
    void (*target)(struct facts *facts, struct target **target, bool is_followed);
    /* Returns whether records have been lost. */
    bool (*sampler)(struct facts *facts, struct sampler **sampler);
    void (*cgroup_set)(struct facts *facts, const struct cgroup_set_spec *spec,
                       struct cgroup_set **cgroup_set);
    void (*cgroup)(struct facts *facts, struct cgroup_set *cgroup_set, struct cgroup **cgroup);
    /* Serves the LSM's exemptions for a hold. */
    void (*exemptions)(struct facts *facts, uint64_t lease);
    /* Saves a record of a kind that only the backend knows. */
    void (*save)(struct facts *facts, struct saved *saved);

    /* Returns false if the BPF counter no longer has the cgroup's totals. */
    bool (*watch_again)(struct facts *facts, const struct cgroup *cgroup);
    /* These come before the first lease is loaded, and after the last. */
    void (*begin_restore)(struct facts *facts);
    void (*end_restore)(struct facts *facts);
};

/* Returns a cursor on another record of the restore. facts_return() passes its failure back. */
static inline struct facts facts_of_record(const struct facts *from, struct journal_entry *record)
{
    struct facts facts = *from;

    facts.in = record->content;
    facts.left = record->size;
    facts.record = record;
    return facts;
}

static inline bool facts_return(struct facts *facts, const struct facts *inner)
{
    return facts_require(facts, !inner->has_failed);
}

/* Saves a reference to another record, or returns that record. The key 0 refers to none. */
static inline struct journal_entry *facts_refer(struct facts *facts, struct saved *saved,
                                                enum saved_kind kind)
{
    if (saved && facts->saves_everything && kind != SAVED_PEER)
        saver_note_change(facts->broker->backend->saver, saved, kind);

    const uint64_t number = facts_value(facts, saved ? saved_key_number(saved->key) : 0);
    return facts_are_loaded(facts) && number
               ? journal_index_find(&facts->recovery->index,
                                    saved_key(kind, saved_key_number(number)))
               : NULL;
}

static inline bool facts_has_mark(const struct facts *facts, enum saved_kind kind, int fd)
{
    return journal_index_has_mark(&facts->recovery->index, facts->record, kind, (uint32_t)fd);
}

/* Saves a descriptor, or claims it. One that has been closed since is loaded as -1. */
static inline bool facts_fd(struct facts *facts, int *fd)
{
    FACT(facts, *fd);
    if (facts_are_loaded(facts) && (facts->has_failed || facts_has_mark(facts, MARK_CLOSED, *fd) ||
                                    !descriptors_claim(facts->recovery->files, *fd)))
        *fd = -1;
    return *fd >= 0;
}
