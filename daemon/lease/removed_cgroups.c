/* SPDX-License-Identifier: MIT */
#include "daemon/lease/removed_cgroups.h"

#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/quota.h"
#include "proto/count.h"

#define KEPT_FOR (120 * SECOND)

enum {
    KEPT_MAX = 8192, /* for one standing or detached lease, which nobody may be reading */
};

static struct lease_cgroup *lease_summary_cgroup(struct lease *lease, uint64_t id, const char *name)
{
    struct lease_cgroup *cgrp = lease_find_cgroup(lease, id);

    if (cgrp)
        return cgrp;
    cgrp = lease_cgroup_new(lease, id, name);
    if (cgrp && lease_cgroup_make_rows(lease, cgrp) < 0) {
        lease_cgroup_free(lease, cgrp);
        return NULL;
    }
    for (size_t r = 0; cgrp && r < lease->n_rows; r++)
        cgrp->rows[r].flags |= PMUC_ROW_FINAL;
    return cgrp;
}

static void lease_cgroup_add_to_earlier(struct lease *lease, struct lease_cgroup *cgrp)
{
    struct lease_cgroup *earlier =
        lease_summary_cgroup(lease, PMUC_CGROUPS_REMOVED, "(removed earlier)");

    if (!earlier)
        return;
    earlier->removal = 1; /* so that a reader gets this row only in its first read */
    for (size_t r = 0; r < lease->n_rows; r++)
        count_add(&earlier->rows[r], &cgrp->rows[r]);
    lease_cgroup_free(lease, cgrp);
}

static void lease_drop_removed(struct lease *lease)
{
    const uint64_t now = pmu_now(lease->backend->pmu);
    uint64_t read_by_all = UINT64_MAX;
    bool has_lost = false;

    for (size_t r = 0; r < lease->n_readers; r++)
        read_by_all = MIN(read_by_all, lease->readers[r].removals);
    for (struct lease_cgroup *cgrp;
         (cgrp = list_first(&lease->removed, struct lease_cgroup, removed_link));) {
        const bool is_due =
            !lease->detachment && cgrp->removal <= read_by_all && now - cgrp->removed_at > KEPT_FOR;

        if (!is_due && lease->removals < cgrp->removal + KEPT_MAX)
            break;
        has_lost |= cgrp->removal > read_by_all;
        list_remove(&cgrp->removed_link);
        lease_cgroup_add_to_earlier(lease, cgrp);
    }
    if (has_lost)
        lease_add_missed_row(lease);
}

static void lease_cgroup_mark_removed(struct lease *lease, struct lease_cgroup *cgrp)
{
    lease_note_change(lease);
    cgrp->removal = ++lease->removals + 1;
    cgrp->removed_at = pmu_now(lease->backend->pmu);
    list_remove(&cgrp->removed_link);
    list_append(&lease->removed, &cgrp->removed_link);
}

void lease_cgroup_keep_final_rows(struct lease *lease, struct lease_cgroup *cgrp)
{
    for (size_t r = 0; r < lease->n_rows; r++)
        cgrp->rows[r].flags |= PMUC_ROW_FINAL;
    lease_cgroup_mark_removed(lease, cgrp);
    if (lease->request.lifetime == PMUC_STANDING || lease->detachment)
        lease_drop_removed(lease);
}

void lease_add_missed_row(struct lease *lease)
{
    struct lease_cgroup *cgrp =
        lease->counting ? lease_summary_cgroup(lease, PMUC_CGROUPS_MISSED, "(not counted)") : NULL;

    lease->missed_a_cgroup |= lease->counting && !cgrp; /* so that the next read tries again */
    if (!cgrp)
        return;
    lease->misses++;
    for (size_t r = 0; r < lease->n_rows; r++) {
        cgrp->rows[r].gaps = lease->misses;
        cgrp->rows[r].reasons = PMUC_GAP_CGROUP_MISSED;
        count_update_status(&cgrp->rows[r]);
    }
    /* Readers expect rows to keep their order, and new ones to come last. */
    list_remove(&cgrp->link);
    list_append(&lease->cgroups, &cgrp->link);
    lease_cgroup_mark_removed(lease, cgrp);
}

static struct standing_reader *lease_find_reader(const struct lease *lease,
                                                 const struct client *client)
{
    for (size_t r = 0; r < lease->n_readers; r++)
        if (lease->readers[r].client == client)
            return &lease->readers[r];
    return NULL;
}

uint64_t lease_removals_read(const struct lease *lease, const struct client *client)
{
    const struct standing_reader *reader = lease_find_reader(lease, client);

    return reader ? reader->removals : 0;
}

void lease_note_read(struct lease *lease, const struct client *client)
{
    struct standing_reader *reader = lease_find_reader(lease, client);

    if (lease->state != LEASE_ACTIVE || !lease_has_pattern(lease))
        return;
    if (lease->request.lifetime != PMUC_STANDING) {
        list_each_safe(cgrp, &lease->removed, struct lease_cgroup, removed_link)
            lease_cgroup_free(lease, cgrp);
        lease_set_charge(lease, LIMIT_MEMORY, lease_memory(lease), NULL);
        return;
    }
    /* A reader that a restart forgets is sent the removed cgroups' rows again. */
    if (lease->removals && (!reader || reader->removals != lease->removals + 1))
        lease_note_change(lease);
    if (!reader && ARRAY_GROW(lease->readers, lease->n_readers))
        reader = &lease->readers[lease->n_readers++];
    if (reader)
        *reader = (struct standing_reader){client, lease->removals + 1};
    lease_drop_removed(lease);
}

void lease_forget_reader(struct lease *lease, const struct client *client)
{
    struct standing_reader *reader = lease_find_reader(lease, client);

    if (reader)
        *reader = lease->readers[--lease->n_readers];
}

void lease_note_misses(struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->backend->bpf_counter;
    const uint64_t before = lease->lost_notifications;

    if (lease_follows_cgroups_by_bpf(lease))
        lease->lost_notifications = bpf_counter->ops->lost_notifications(bpf_counter);
    if (lease->missed_a_cgroup || lease->lost_notifications != before)
        lease_add_missed_row(lease);
}
