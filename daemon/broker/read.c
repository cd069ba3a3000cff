/* SPDX-License-Identifier: MIT */
#include "daemon/broker/read.h"

#include "daemon/base/time.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/notify.h"
#include "daemon/lease/control.h"
#include "daemon/lease/rows.h"

enum {
    LOOP_SHARE = 10, /* refreshing one user's pages may take 1/10 of the event loop's time */
};

void broker_read(struct broker *broker, struct lease *lease)
{
    saver_blame(broker->backend->saver, lease->id);
    broker_follow_cpuset_before_read(broker, lease);
    lease_read(lease);
    saver_blame(broker->backend->saver, 0);
    broker_notify_after_read(broker, lease);
}

void broker_set_counting(struct broker *broker, struct lease *lease, bool counting)
{
    lease_set_counting(lease, counting);
    broker_notify_after_read(broker, lease);
}

void broker_schedule_refresh(struct broker *broker, struct lease *lease, uint64_t now)
{
    struct list *all = &broker->refreshes, *later = all;

    lease->refresh_at = time_after(now, lease->request.refresh_ns);
    if (lease->owner.is_limited && lease->refresh_at < lease->quota->refreshing_until)
        lease->refresh_at = lease->quota->refreshing_until;
    list_remove(&lease->refresh_link);
    while (later->previous != all &&
           CONTAINER_OF(later->previous, struct lease, refresh_link)->refresh_at >
               lease->refresh_at)
        later = later->previous;
    list_append(later, &lease->refresh_link);
}

void broker_start_refreshing(struct broker *broker, struct lease *lease, struct page *page, int fd)
{
    lease_unmap_page(lease);
    lease_note_change(lease);
    lease->page = page;
    lease->page_fd = fd;
    if (lease->state == LEASE_ACTIVE) {
        broker_read(broker, lease);
        broker_schedule_refresh(broker, lease, pmu_now(lease->backend->pmu));
    } else {
        lease_write_page(lease);
        lease_unmap_page(lease);
    }
}

uint64_t broker_next_refresh(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->refreshes, const struct lease, refresh_link);

    return lease ? lease->refresh_at : NEVER;
}

void broker_refresh_pages(struct broker *broker)
{
    const uint64_t start = list_is_empty(&broker->refreshes) ? 0 : pmu_now(broker->backend->pmu);

    for (uint64_t before = start; broker_next_refresh(broker) <= start;) {
        struct lease *lease = list_first(&broker->refreshes, struct lease, refresh_link);
        struct user_quota *quota = lease->quota;

        broker_read(broker, lease);
        const uint64_t now = pmu_now(broker->backend->pmu);
        if (quota->refreshing_until < before)
            quota->refreshing_until = before;
        quota->refreshing_until += LOOP_SHARE * (now - before);
        broker_schedule_refresh(broker, lease, now);
        before = now;
    }
}
