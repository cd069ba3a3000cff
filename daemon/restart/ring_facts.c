/* SPDX-License-Identifier: MIT */
#include "daemon/restart/ring_facts.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

/*
 * Rewinds a ring to where it was saved. The space after that point may have been given back, so
 * the records there are trusted only if the kernel is still far from writing over them.
 */
static enum ring_fate ring_rewind(struct ring *ring, uint64_t tail)
{
    const uint64_t freed = ring->page->data_tail;

    if (tail < freed && freed - tail <= ring->size / 2) {
        __atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_SEQ_CST);
        ring->tail = tail;
        if (ring_fill(ring) <= ring->size / 2)
            return RING_IS_WHOLE;
    }
    ring->tail = freed;
    __atomic_store_n(&ring->page->data_tail, freed, __ATOMIC_SEQ_CST);
    return tail == freed ? RING_IS_WHOLE : RING_HAS_HOLE;
}

enum ring_fate ring_facts(struct facts *facts, struct ring *ring, int *fd)
{
    const size_t size = facts_value(facts, ring->size);
    const uint64_t tail = facts_value(facts, ring->tail);

    if (!facts_require(facts, facts_fd(facts, fd)) ||
        (facts_are_loaded(facts) && !facts_require(facts, ring_map(ring, *fd, size) == 0)))
        return RING_IS_WHOLE;

    /* These rings have no AUX area, so the kernel leaves this word alone. It is 0 in a new ring. */
    const bool is_new = !ring->page->aux_tail;
    if (!facts_are_loaded(facts)) {
        ring->page->aux_tail = 1;
        return RING_IS_WHOLE;
    }
    return is_new ? RING_IS_NEW : ring_rewind(ring, tail);
}

void ring_poll(struct facts *facts, int epoll_fd, int fd)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (facts_are_loaded(facts) && !facts->has_failed)
        facts_require(facts, epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &readable) == 0);
}

void ring_redirect(struct facts *facts, int writer, int ring_fd)
{
    facts_require(facts, ioctl(writer, PERF_EVENT_IOC_SET_OUTPUT, ring_fd) == 0);
}
