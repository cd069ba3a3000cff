/* SPDX-License-Identifier: MIT */
#include "daemon/broker/queue.h"

#include "daemon/base/time.h"
#include "daemon/lease/quota.h"

void broker_set_timer(struct broker *broker, struct lease *lease, uint64_t deadline)
{
    struct list *timers = &broker->timers;

    if (!list_is_empty(&lease->timer_link) && lease->deadline == deadline)
        return;
    list_remove(&lease->timer_link);
    if (deadline == NEVER)
        return;
    lease->deadline = deadline;
    struct list *later = timers;
    while (later->previous != timers &&
           CONTAINER_OF(later->previous, struct lease, timer_link)->deadline > lease->deadline)
        later = later->previous;
    list_append(later, &lease->timer_link);
}

/* `length` runs from the request if queued, and from the grant if granted. 0 means no deadline. */
static void broker_set_deadline(struct broker *broker, struct lease *lease, uint64_t length)
{
    broker_set_timer(broker, lease, length ? time_after(lease->born, length) : NEVER);
}

void broker_start_time_limit(struct broker *broker, struct lease *lease)
{
    broker_set_deadline(broker, lease, lease_time_limit(lease));
}

void lease_dequeue(struct lease *lease)
{
    lease->quota->queued -= !list_is_empty(&lease->queue_link);
    list_remove(&lease->queue_link);
}

int broker_enqueue(struct broker *broker, struct lease *lease, struct errmsg *errmsg)
{
    struct list *later = &broker->queue;

    if (lease->owner.is_limited && lease->quota->queued >= QUEUED_MAX)
        return errmsg_set(errmsg, -EDQUOT, "over quota: %d requests of yours are waiting already",
                          QUEUED_MAX);

    list_each(other, &broker->queue, struct lease, queue_link) {
        if (other->request.priority < lease->request.priority ||
            (other->request.priority == lease->request.priority && other->id > lease->id)) {
            later = &other->queue_link;
            break;
        }
    }
    list_append(later, &lease->queue_link);
    lease->quota->queued++;
    broker_set_deadline(broker, lease, lease->request.wait_ns);
    return 0;
}
