/* SPDX-License-Identifier: MIT */
#include "daemon/lease/cgroups.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/lease/entries.h"
#include "daemon/lease/sampling.h"

/* These limits apply to a user who has quotas. */
enum {
    PATTERNS_MAX = 16,
    WATCHES_MAX = 1024, /* for one lease */
    CGROUPS_MAX = 1024, /* for one lease, unless the user has the right `any-cgroup` */
};

struct lease_cgroup *lease_cgroup_new(struct lease *lease, uint64_t id, const char *name)
{
    const size_t name_size = strlen(name) + 1;
    struct lease_cgroup *cgrp = malloc(sizeof *cgrp + name_size);

    if (!cgrp)
        return NULL;
    *cgrp = (struct lease_cgroup){.id = id, .gaps_before = lease->gaps.count};
    memcpy(cgrp->name, name, name_size);
    list_init(&cgrp->entries);
    list_init(&cgrp->removed_link);
    list_append(&lease->cgroups, &cgrp->link);
    table_add(&lease->cgroups_by_id, &cgrp->entry, id);
    lease->n_cgroups++;
    lease_note_change(lease);
    return cgrp;
}

struct lease_cgroup *lease_add_cgroup(struct lease *lease, struct cgroup *cgroup)
{
    struct lease_cgroup *cgrp = lease_cgroup_new(lease, cgroup->id, cgroup->name);

    if (cgrp) {
        cgrp->cgroup = cgroup;
        cgroup->context = cgrp;
    }
    return cgrp;
}

struct lease_cgroup *lease_find_cgroup(struct lease *lease, uint64_t id)
{
    return TABLE_FIND(&lease->cgroups_by_id, id, struct lease_cgroup, entry);
}

void lease_cgroup_set_pending(struct lease *lease, struct lease_cgroup *cgrp, bool is_pending)
{
    const size_t change = (size_t)is_pending - cgrp->is_pending;

    lease_note_change(lease);
    lease->n_pending += change;
    lease->context->n_pending_cgroups += change;
    cgrp->is_pending = is_pending;
}

void lease_cgroup_close(struct lease *lease, struct lease_cgroup *cgrp)
{
    if (!list_is_empty(&cgrp->entries))
        lease_free_entries(lease, cgrp);
    lease_close_sampler(lease); /* the sample filter points to the cgroup */
    cgroup_counts_unwatch(&cgrp->bpf, &lease->bpf);
    free(TAKE(cgrp->bpf.counts));
    lease_cgroup_set_pending(lease, cgrp, false);
    lease->context->changed |= lease->context->n_pending_cgroups > 0;
    if (cgrp->cgroup)
        TAKE(cgrp->cgroup)->context = NULL;
    free(TAKE(cgrp->from_bpf));
}

void lease_cgroup_free(struct lease *lease, struct lease_cgroup *cgrp)
{
    lease_cgroup_close(lease, cgrp);
    list_remove(&cgrp->link);
    list_remove(&cgrp->removed_link);
    table_remove(&lease->cgroups_by_id, &cgrp->entry);
    lease->n_cgroups--;
    if (cgrp->rows != lease->rows)
        free(cgrp->rows);
    free(cgrp);
}

/* Root in a container has the uid that owns the host's cgroups, so it is confined to its own. */
struct cgroup_set_spec lease_cgroup_set_spec(const struct lease *lease, int fd)
{
    const struct identity *owner = &lease->owner;

    return (struct cgroup_set_spec){
        .fd = fd,
        .pattern = lease->request.cgroup_pattern,
        .may_be_absent = lease->request.lifetime == PMUC_STANDING,
        .max_watches = owner->is_limited ? WATCHES_MAX : SIZE_MAX,
        .checked = !(owner->rights & RIGHT_ANY_CGROUP) || lease_reads_own_tasks_only(lease),
        .admits_job = lease->request.mode != PMUC_HOLD && !request_samples(&lease->request) &&
                      !lease_traces(lease) && !lease_has_pattern(lease),
        .uid = owner->uid,
        .confined_to = identity_is_contained(owner) ? identity_cgroup(owner) : NULL,
    };
}

int lease_check_cgroup_count(const struct lease *lease, struct errmsg *errmsg)
{
    return lease->n_cgroups <= CGROUPS_MAX || (lease->owner.rights & RIGHT_ANY_CGROUP)
               ? 0
               : errmsg_set(errmsg, -EDQUOT,
                            "over quota: a pattern may match %d cgroups without the right "
                            "'any-cgroup'; narrow it",
                            CGROUPS_MAX);
}

int lease_open_cgroup_set(struct lease *lease, int fd, unsigned n_patterns, struct errmsg *errmsg)
{
    struct cgroups *cgroups = lease->backend->cgroups;
    const struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, fd);
    struct cgroup *const *list;

    if (!cgroups)
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "a simulated machine has no cgroups; count processes or whole CPUs");
    if (fd < 0 && lease->request.lifetime != PMUC_STANDING)
        return errmsg_set(errmsg, -EINVAL,
                          "bad request: the cgroup scope needs a descriptor of the cgroup");
    /* Root in a container is identified only by its cgroup, so refuse it if that is "/". */
    if (spec.checked && spec.confined_to && spec.uid == 0 && strlen(spec.confined_to) <= 1)
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: this container has no cgroup of its own; that needs "
                          "a rule that allows 'any-cgroup'");
    if (lease->owner.is_limited && lease_has_pattern(lease) && n_patterns >= PATTERNS_MAX)
        return errmsg_set(
            errmsg, -EDQUOT,
            "over quota: %d leases of yours follow cgroup patterns already; put the paths in fewer",
            PATTERNS_MAX);
    const int error = cgroups->ops->open(cgroups, &spec, &lease->cgroup_set, errmsg);
    if (error)
        return error;
    lease->cgroup_set->context = lease;
    for (size_t c = 0, n = cgroups->ops->list(cgroups, lease->cgroup_set, &list); c < n; c++)
        if (!lease_add_cgroup(lease, list[c]))
            return errmsg_no_memory(errmsg);
    if (spec.may_be_absent && !lease->cgroup_set->sees_root && !lease->n_cgroups)
        return errmsg_set(errmsg, -ENOENT,
                          "no cgroup matches, and the broker is in a cgroup namespace, where it "
                          "cannot see the host's; start it in the host's (--cgroupns=host)");
    return lease_check_cgroup_count(lease, errmsg);
}

int lease_recheck_cgroup_set(const struct lease *lease, struct errmsg *errmsg)
{
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    /* A lease that began by counting every task cannot be narrowed to its owner's, so it ends. */
    if (!lease_has_pattern(lease) && cgrp->cgroup &&
        (!lease_sees_own_tasks_only(lease) || lease_asks_for_own_tasks(lease)) &&
        lease_may_count_cgroup(lease, cgrp->cgroup))
        return 0;
    return errmsg_set(errmsg, -EACCES, "uid %u now needs the right 'any-cgroup' for it",
                      lease->owner.uid);
}

bool lease_owns_cgroup(const struct lease *lease, const struct cgroup *cgroup)
{
    struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, -1);

    spec.checked = true;
    spec.admits_job = false;
    return lease->backend->cgroups->ops->allows(lease->backend->cgroups, cgroup, &spec);
}

bool lease_may_count_cgroup(const struct lease *lease, const struct cgroup *cgroup)
{
    const struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, -1);

    return lease->backend->cgroups->ops->allows(lease->backend->cgroups, cgroup, &spec);
}

int lease_cgroup_make_rows(struct lease *lease, struct lease_cgroup *cgrp)
{
    if (!lease_has_pattern(lease))
        cgrp->rows = lease->rows;
    else if (!ARRAY_NEW(cgrp->rows, lease->n_rows))
        return -ENOMEM;
    for (size_t r = 0; r < lease->n_rows; r++) {
        cgrp->rows[r] = lease->rows[r];
        cgrp->rows[r].cgroup = lease_has_pattern(lease) ? cgrp->name : "";
        cgrp->rows[r].cgroup_id = cgrp->id;
    }
    return 0;
}

int lease_cgroup_watch(struct lease *lease, struct lease_cgroup *cgrp, struct errmsg *errmsg)
{
    const int error = cgroup_counts_watch(&cgrp->bpf, &lease->bpf, cgrp->cgroup);

    if (error)
        return errmsg_set(errmsg, error, "cannot have BPF count the cgroup '%.200s': %s",
                          cgrp->name, strerror(-error));
    /* At the grant, one baseline is taken for all cgroups together. */
    if (lease->state == LEASE_ACTIVE)
        cgroup_counts_read(&cgrp->bpf, &lease->bpf, false);
    return 0;
}

/* `change` is 1 to subscribe to the lease's BPF features, and -1 to unsubscribe. */
static void lease_subscribe(const struct lease *lease, int change)
{
    struct bpf_counter *bpf_counter = lease->backend->bpf_counter;

    for (enum bpf_feature feature = BPF_FEATURE_OWNERS; feature < BPF_FEATURES; feature++)
        if (lease->bpf_features >> feature & 1)
            bpf_counter->ops->subscribe(bpf_counter, feature, change);
}

bool lease_follows_cgroups_by_bpf(const struct lease *lease)
{
    return lease->bpf_features >> BPF_FEATURE_NEW_CGROUPS & 1;
}

int lease_start_cgroups(struct lease *lease, struct errmsg *errmsg)
{
    struct bpf_counter *bpf_counter = lease_bpf_counter_for_moves(lease);

    if (bpf_counter && bpf_counter->ops->prepare(bpf_counter, errmsg) == 0) {
        lease->bpf_features = 1U << BPF_FEATURE_MOVES;
        lease_subscribe(lease, 1);
        lease->moves_seen = bpf_counter->ops->moves(bpf_counter);
    }
    if (lease->uses_bpf && lease_sees_own_tasks_only(lease)) {
        const int error = bpf_reader_add_owner(&lease->bpf, lease_asks_for_own_tasks(lease));

        if (error)
            return errmsg_set(errmsg, error, "cannot have BPF count the tasks of uid %u: %s",
                              lease->bpf.uid, strerror(-error));
    }
    if (lease->uses_bpf) {
        lease->bpf_features = (unsigned)lease_sees_own_tasks_only(lease) << BPF_FEATURE_OWNERS |
                              (unsigned)lease_has_pattern(lease) << BPF_FEATURE_NEW_CGROUPS;
        lease_subscribe(lease, 1);
        lease->lost_notifications =
            lease->backend->bpf_counter->ops->lost_notifications(lease->backend->bpf_counter);
    }
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link) {
        if (lease_cgroup_make_rows(lease, cgrp) < 0)
            return errmsg_no_memory(errmsg);
        const int error = lease->uses_bpf ? lease_cgroup_watch(lease, cgrp, errmsg) : 0;
        if (error)
            return error;
    }
    if (lease->uses_bpf)
        bpf_reader_rebase(&lease->bpf);
    return 0;
}

void lease_close_cgroup_set(struct lease *lease)
{
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
        lease_cgroup_close(lease, cgrp);
    bpf_reader_remove_owner(&lease->bpf);
    lease_subscribe(lease, -1);
    lease->bpf_features = 0;
    lease->uses_bpf = false;
    if (lease->cgroup_set)
        lease->backend->cgroups->ops->close(lease->backend->cgroups, TAKE(lease->cgroup_set));
}
