/* SPDX-License-Identifier: MIT */
#include "daemon/lease/refresh.h"

#include <sys/mman.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "proto/page.h"

enum {
    LOOP_SHARE = 10, /* one user's pages may take one part in so many of the event loop's time */
};

const char *request_find_refresh_flaw(const struct pmuc_request *request)
{
    if (!request->refresh_ns)
        return NULL;
    if (request->refresh_ns < MILLISECOND)
        return "a page is refreshed at most once a millisecond";
    if (request->mode == PMUC_HOLD || (request->cgroup_pattern && *request->cgroup_pattern))
        return "a hold or a cgroup pattern has no fixed rows to put in a page";
    return NULL;
}

static void lease_schedule_refresh(struct lease *lease, uint64_t now)
{
    struct list *all = &lease->broker->refreshes, *later = all;

    lease->refresh_at = time_after(now, lease->request.refresh_ns);
    if (lease->owner.is_limited && lease->refresh_at < lease->ledger->refreshing_until)
        lease->refresh_at = lease->ledger->refreshing_until;
    list_remove(&lease->refresh_link);
    while (later->previous != all &&
           CONTAINER_OF(later->previous, struct lease, refresh_link)->refresh_at >
               lease->refresh_at)
        later = later->previous;
    list_append(later, &lease->refresh_link);
}

void lease_write_page(struct lease *lease)
{
    if (lease->page)
        page_write(lease->page, ++lease->page_generation, lease->rows, lease->n_rows,
                   lease->state == LEASE_ENDED ? 0 : pmu_now(lease->broker->pmu));
}

void lease_start_refreshing(struct lease *lease, struct page *page)
{
    lease_stop_refreshing(lease);
    lease->page = page;
    if (lease->state == LEASE_ACTIVE) {
        lease_read(lease);
        lease_schedule_refresh(lease, pmu_now(lease->broker->pmu));
    } else {
        lease_write_page(lease);
        lease_stop_refreshing(lease);
    }
}

void lease_stop_refreshing(struct lease *lease)
{
    if (lease->page)
        munmap(TAKE(lease->page), page_size(lease->n_rows));
    list_remove(&lease->refresh_link);
}

uint64_t broker_next_refresh(const struct broker *broker)
{
    const struct lease *lease = list_first(&broker->refreshes, const struct lease, refresh_link);

    return lease ? lease->refresh_at : NEVER;
}

void broker_refresh_pages(struct broker *broker)
{
    const uint64_t start = list_is_empty(&broker->refreshes) ? 0 : pmu_now(broker->pmu);

    for (uint64_t before = start; broker_next_refresh(broker) <= start;) {
        struct lease *lease = list_first(&broker->refreshes, struct lease, refresh_link);
        struct ledger *ledger = lease->ledger;

        lease_read(lease);
        const uint64_t now = pmu_now(broker->pmu);
        if (ledger->refreshing_until < before)
            ledger->refreshing_until = before;
        ledger->refreshing_until += LOOP_SHARE * (now - before);
        lease_schedule_refresh(lease, now);
        before = now;
    }
}
