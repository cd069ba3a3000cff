/* SPDX-License-Identifier: MIT */
#include "daemon/lease/control.h"

#include "daemon/base/cleanup.h"
#include "daemon/counter/eventset_read.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/detachment.h"
#include "daemon/lease/entries.h"
#include "daemon/lease/filters.h"
#include "daemon/lease/gaps.h"
#include "daemon/lease/quota.h"
#include "daemon/lease/request.h"
#include "daemon/lease/rows.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/trace.h"
#include "daemon/pool/entry.h"

static int lease_exempt_from_lsm(const struct lease *lease, struct errmsg *errmsg)
{
    struct lsm *lsm = lease->backend->lsm;
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);
    const bool is_detached_from_cpus =
        lease->request.scope == PMUC_SYSTEM && lease->request.lifetime != PMUC_OWNER;
    const struct lsm_exemption exemption = {
        .lease = lease->id,
        .owner = lease->request.lifetime == PMUC_STANDING ? 0 : lease->owner.pid,
        .target = lease->target ? lease->target->pid : 0,
        .cgroup = cgrp ? cgrp->id : 0,
        .cpus = is_detached_from_cpus ? lease->cpus : NULL,
    };

    return lsm && lease->request.mode == PMUC_HOLD ? lsm->ops->allow(lsm, &exemption, errmsg) : 0;
}

int lease_start(struct lease *lease, struct errmsg *errmsg)
{
    int error = lease_start_cgroups(lease, errmsg);

    if (!error)
        error = lease_exempt_from_lsm(lease, errmsg);
    lease_update_gaps(lease); /* discards signs of gaps from before the grant */
    lease->counting = !error && !(lease->request.flags & PMUC_STOPPED);
    lease_sync_entries(lease);
    lease_set_tracing(lease, lease->counting);
    return error;
}

void lease_set_counting(struct lease *lease, bool counting)
{
    if (lease->state != LEASE_ACTIVE || lease->counting == counting)
        return;
    lease_set_tracing(lease, counting);
    if (counting) {
        lease_drain(lease);
        lease_update_gaps(lease);
        for (size_t e = 0; e < lease->n_entries; e++)
            eventset_rebase(&lease->entries[e]->set);
        if (lease->uses_bpf)
            bpf_reader_rebase(&lease->bpf);
    } else {
        lease_read(lease);
        for (size_t e = 0; e < lease->n_entries; e++)
            eventset_write_off(&lease->entries[e]->set);
    }
    lease->counting = counting;
    lease_sync_entries(lease);
}

void lease_reset(struct lease *lease)
{
    lease_note_change(lease);
    lease_zero_rows(lease);
    for (size_t e = 0; e < lease->n_entries; e++) {
        eventset_zero(&lease->entries[e]->set);
        eventset_rebase(&lease->entries[e]->set);
    }
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
        cgroup_counts_zero(&cgrp->bpf, &lease->bpf);
    if (lease->uses_bpf)
        bpf_reader_rebase(&lease->bpf);
    lease_write_page(lease);
}

void lease_withdraw(struct lease *lease, size_t first)
{
    for (size_t e = first; e < lease->n_entries; e++)
        pool_entry_withdraw(lease->entries[e]);
    lease_close_sampler(lease);
    lease_close_trace(lease);
    if (lease->target && !lease->predecessor) {
        lease->backend->tasks->ops->unfollow(lease->backend->tasks, lease->target);
        lease_charge_target(lease, 0, NULL);
    }
}

void lease_cancel_warm_up(struct lease *lease)
{
    if (lease->warmup)
        lease->backend->pmu->ops->cancel_warm_up(lease->backend->pmu, lease->warmup);
    free(TAKE(lease->warmup));
}

static void lease_untie(struct lease *lease)
{
    struct tie *tie = TAKE(lease->tie);

    list_remove(&lease->tie_link);
    if (!tie || !list_is_empty(&tie->leases))
        return;
    lease->backend->tasks->ops->close(lease->backend->tasks, tie->target);
    user_quota_refund(tie->quota, LIMIT_DESCRIPTORS, TIE_DESCRIPTORS);
    saver_forget(lease->backend->saver, &tie->saved);
    list_remove(&tie->link);
    free(tie);
}

void lease_close(struct lease *lease)
{
    lease_cancel_warm_up(lease);
    lease_untie(lease);
    if (lease->backend->lsm && lease->request.mode == PMUC_HOLD)
        lease->backend->lsm->ops->remove(lease->backend->lsm, lease->id);
    lease_close_trace(lease);
    lease_free_entries(lease, NULL);
    lease_close_sampler(lease);
    lease_close_cgroup_set(lease);
    if (lease->target)
        lease->backend->tasks->ops->close(lease->backend->tasks, TAKE(lease->target));

    lease->quota->shared_descriptors -= lease->shared_descriptors;
    lease->shared_descriptors = 0;
    lease_set_charge(lease, LIMIT_DESCRIPTORS, lease->queue.bytes != NULL, NULL);

    lease->state = LEASE_ENDED;
}

void lease_free(struct lease *lease)
{
    lease_unmap_page(lease);
    list_each_safe(cgrp, &lease->cgroups, struct lease_cgroup, link)
        lease_cgroup_free(lease, cgrp);
    for (size_t e = 0; lease->notes && e < lease->events.n_events; e++)
        free(lease->notes[e]);
    free(lease->notes);
    event_list_clear(&lease->events);
    lease_set_charge(lease, LIMIT_DESCRIPTORS, 0, NULL);
    lease_set_charge(lease, LIMIT_LEASES, 0, NULL);
    lease_set_charge(lease, LIMIT_MEMORY, 0, NULL);

    membership_release(lease->owner.membership);
    lease_unregister_filters(lease);
    request_clear(&lease->request);
    stored_cpus_free(lease->cpus, lease->backend->pmu);
    stored_cpus_free(lease->cpuset, lease->backend->pmu);
    free(lease->rows);
    free(lease->sums);
    free(lease->readers);
    detachment_free(lease->detachment);
    free(lease->end_reason);
    if (lease->queue.bytes)
        saver_mark(lease->backend->saver, MARK_CLOSED, (uint64_t)lease->queue.fd);
    queue_clear(&lease->queue);
    saver_forget(lease->backend->saver, &lease->saved);
    free(lease);
}
