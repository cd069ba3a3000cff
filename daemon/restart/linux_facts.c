/* SPDX-License-Identifier: MIT */
#include "daemon/restart/linux_facts.h"

#include <sys/ioctl.h>

#include "daemon/base/array.h"
#include "daemon/pmu/linux/cgroup_tree.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/uevent.h"
#include "daemon/restart/sampler_facts.h"
#include "daemon/restart/target_facts.h"

/* This process listens on descriptors of its own. The old ones say what happened before that. */
static void backend_facts(struct facts *facts)
{
    struct backend *backend = facts->broker->backend;
    struct recovery *recovery = facts->recovery;
    int uevents = linux_pmu_uevents(backend->pmu);
    int inotify = linux_cgroups_inotify(backend->cgroups);

    FACT(facts, uevents);
    FACT(facts, inotify);
    if (!facts_are_loaded(facts))
        return;
    if (descriptors_has(recovery->files, uevents))
        recovery->cpus_have_changed |=
            (uevent_drain(uevents, &backend->onlined_cpus) & PMU_CPUS_CHANGED) != 0;
    recovery->old_inotify = descriptors_has(recovery->files, inotify) ? inotify : -1;
}

static void cgroup_set_facts(struct facts *facts, const struct cgroup_set_spec *spec,
                             struct cgroup_set **cgroup_set)
{
    const struct tree *old =
        *cgroup_set ? CONTAINER_OF(*cgroup_set, struct tree, cgroup_set) : NULL;
    const char *path = facts_borrow(facts, old ? old->cgroup_set.path : NULL);
    const uint64_t id = facts_value(facts, old && old->base ? old->base->cgroup.id : UINT64_MAX);
    int unread = 0;

    if (!facts_are_loaded(facts) || !facts_require(facts, path && *path == '/') ||
        !facts_require(facts, linux_cgroups_reopen(facts->broker->backend->cgroups, spec, path, id,
                                                   cgroup_set) == 0))
        return;

    /* A cgroup may have come and gone before the new watches were in place. */
    struct tree *tree = CONTAINER_OF(*cgroup_set, struct tree, cgroup_set);
    ioctl(facts->recovery->old_inotify, FIONREAD, &unread);
    if (tree->base && (unread || facts->recovery->was_in_turn))
        tree_post(tree, &tree->missed);
}

static void cgroup_facts(struct facts *facts, struct cgroup_set *cgroup_set, struct cgroup **cgroup)
{
    struct cgroup known = *cgroup ? **cgroup : (struct cgroup){0};

    known.name = facts_borrow(facts, known.name);
    FACTS(facts, &known, id, depth);
    if (!facts_require(facts, known.name && known.depth <= CGROUP_DEPTH_MAX))
        return;
    for (unsigned depth = 0; depth <= known.depth; depth++)
        FACT(facts, known.ancestors[depth]);
    if (facts_are_loaded(facts))
        facts_require(facts, (*cgroup = linux_cgroups_find_again(cgroup_set, &known)));
}

static void exemptions_facts(struct facts *facts, uint64_t lease)
{
    struct lsm *base = facts->broker->backend->lsm;
    struct bpf_lsm *lsm = base ? CONTAINER_OF(base, struct bpf_lsm, base) : NULL;

    for (size_t h = 0; lsm && !facts_are_loaded(facts) && h < lsm->n_held; h++)
        if (lsm->held[h].lease == lease && facts_if(facts, true))
            FACTS(facts, &lsm->held[h], kind, id);
    while (facts_if(facts, false) &&
           facts_require(facts, lsm && ARRAY_GROW(lsm->held, lsm->n_held))) {
        struct lsm_reference *reference = &lsm->held[lsm->n_held++];

        *reference = (struct lsm_reference){.lease = lease};
        FACTS(facts, reference, kind, id);
    }
}

/* Programs that no lease uses are not kept, so an upgraded broker then loads its own. */
static void bpf_counter_facts(struct facts *facts, struct bpf_counter *bpf_counter)
{
    struct counter_programs *programs = bpf_counter_programs(bpf_counter);

    if (!facts_if(facts, !bpf_counter->is_cold && programs->objects[MAP_CONTROL] >= 0))
        return;

    bool has_lost = facts_if(facts, bpf_counter_has_notices(bpf_counter));
    FACT(facts, bpf_counter->capacity);
    FACT(facts, programs->has_switch_in);
    for (size_t o = 0; o < COUNTER_OBJECTS; o++)
        facts_require(facts, facts_fd(facts, &programs->objects[o]));
    facts_require(facts, facts_value(facts, programs->n_links) == programs->n_links);
    /* The first link's mark stands for all of them. */
    for (size_t l = 0; l < programs->n_links; l++)
        if (!facts_fd(facts, &programs->links[l]) && l == 0)
            break;
    if (!facts_are_loaded(facts) || facts->has_failed)
        return;
    has_lost |= facts_has_mark(facts, MARK_SWITCHED, programs->objects[MAP_NOTICES]);
    facts_require(facts, bpf_counter_resume(bpf_counter, has_lost) == 0);
}

static void linux_save(struct facts *facts, struct saved *saved)
{
    if (saved_key_kind(saved->key) == SAVED_BPF)
        bpf_counter_facts(facts, CONTAINER_OF(saved, struct bpf_counter, saved));
    else
        tracker_record_save(facts, saved);
}

static bool linux_watch_again(struct facts *facts, const struct cgroup *cgroup)
{
    return bpf_counter_watch_again(facts->broker->backend->bpf_counter, cgroup);
}

static void linux_begin_restore(struct facts *facts)
{
    struct bpf_counter *bpf_counter = facts->broker->backend->bpf_counter;
    struct journal_entry *record = journal_index_next(&facts->recovery->index, SAVED_BPF, NULL);

    if (!record || !bpf_counter)
        return;

    struct facts inner = facts_of_record(facts, record);
    bpf_counter_facts(&inner, bpf_counter);
    facts_return(facts, &inner);
}

static void linux_end_restore(struct facts *facts)
{
    const struct backend *backend = facts->broker->backend;

    tracked_tasks_load(facts);
    if (backend->bpf_counter)
        bpf_counter_end_resume(backend->bpf_counter, &facts->recovery->bpf_users);
    if (backend->lsm)
        bpf_lsm_resume(backend->lsm);
}

const struct machine_facts linux_facts = {
    .backend = backend_facts,
    .target = linux_target_facts,
    .sampler = linux_sampler_facts,
    .cgroup_set = cgroup_set_facts,
    .cgroup = cgroup_facts,
    .exemptions = exemptions_facts,
    .save = linux_save,
    .watch_again = linux_watch_again,
    .begin_restore = linux_begin_restore,
    .end_restore = linux_end_restore,
};
