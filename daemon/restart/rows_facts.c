/* SPDX-License-Identifier: MIT */
#include "daemon/restart/rows_facts.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/array.h"
#include "daemon/base/log.h"
#include "daemon/lease/cgroups.h"
#include "daemon/lease/rows.h"
#include "proto/page.h"
#include "proto/request.h"

static void row_facts(struct facts *facts, struct pmuc_count *row)
{
    FACTS(facts, row, value, raw, enabled_ns, running_ns, lost_ns, gaps, variance, error, status,
          flags, reasons, cgroup_id);
}

static void lease_rows_facts(struct facts *facts, struct lease *lease)
{
    lease->n_rows = facts_count(facts, lease->n_rows, SIZE_MAX);
    if (facts_are_loaded(facts) && !facts_require(facts, lease_allocate_rows(lease, lease->n_rows)))
        return;
    for (struct pmuc_count *row = lease->rows; row < lease->rows + lease->n_rows; row++) {
        FACTS(facts, row, cpu, event);
        row_facts(facts, row);
        if (!facts_require(facts, row->event < lease->events.n_events))
            return;
        if (!facts_are_loaded(facts))
            continue;

        const struct event *event = &lease->events.events[row->event];
        row->name = event->name;
        row->unit = event->unit;
        row->note = lease->notes[row->event] ? lease->notes[row->event] : "";
        row->scale = event->scale;
        row->group = event->group;
        row->cgroup = lease->request.cgroup_pattern;
    }
}

static void lease_cgroup_facts(struct facts *facts, struct lease *lease, struct lease_cgroup *cgrp)
{
    const uint64_t id = facts_value(facts, cgrp ? cgrp->id : 0);
    const char *name = facts_borrow(facts, cgrp ? cgrp->name : NULL);

    if (!cgrp && facts_require(facts, name && !lease_find_cgroup(lease, id)))
        cgrp = lease_cgroup_new(lease, id, name);
    if (!facts_require(facts, cgrp))
        return;
    FACTS(facts, cgrp, gaps.count, gaps.reasons, gaps_before, removal, removed_at);
    if (!facts_if(facts, cgrp->rows))
        return;
    if (facts_are_loaded(facts) &&
        !facts_require(facts, lease->rows && lease_cgroup_make_rows(lease, cgrp) == 0))
        return;
    for (size_t r = 0; lease_has_pattern(lease) && r < lease->n_rows; r++)
        row_facts(facts, &cgrp->rows[r]);
}

void last_rows_facts(struct facts *facts, struct lease *lease)
{
    for (size_t r = 0; r < lease->n_rows; r++)
        row_facts(facts, &lease->rows[r]);
}

static void lease_load_last_rows(struct facts *facts, struct lease *lease)
{
    struct journal_entry *mark =
        journal_index_find(&facts->recovery->index, saved_key(MARK_LAST_ROWS, lease->id));

    if (!mark || mark->content < facts->record->content || facts->has_failed)
        return;

    struct facts inner = facts_of_record(facts, mark);
    last_rows_facts(&inner, lease);
    facts_return(facts, &inner);
}

void final_rows_save(struct facts *facts, struct saved_rows *rows)
{
    facts_value(facts, rows->lease->id);
    facts_value(facts, rows->cgrp->id);
    for (size_t r = 0; r < rows->lease->n_rows; r++)
        row_facts(facts, &rows->cgrp->rows[r]);
}

void final_rows_load(struct facts *facts)
{
    struct lease *lease = broker_find_lease(facts->broker, facts_value(facts, 0));
    struct lease_cgroup *cgrp = lease ? lease_find_cgroup(lease, facts_value(facts, 0)) : NULL;

    if (!cgrp || !cgrp->rows ||
        journal_index_find(&facts->recovery->index, lease->saved.key)->content >
            facts->record->content)
        return;
    for (size_t r = 0; r < lease->n_rows; r++) {
        row_facts(facts, &cgrp->rows[r]);
        cgrp->rows[r].flags |= PMUC_ROW_FINAL;
    }
}

static void lease_removed_facts(struct facts *facts, struct lease *lease)
{
    list_each(cgrp, &lease->removed, const struct lease_cgroup, removed_link)
        if (facts_if(facts, true))
            facts_value(facts, cgrp->id);
    while (facts_if(facts, false)) {
        struct lease_cgroup *cgrp = lease_find_cgroup(lease, facts_value(facts, 0));

        if (facts_require(facts, cgrp && cgrp->rows && list_is_empty(&cgrp->removed_link)))
            list_append(&lease->removed, &cgrp->removed_link);
    }
}

/* A reader whose peer has gone is left out. */
static void lease_readers_facts(struct facts *facts, struct lease *lease)
{
    size_t kept = 0;

    FACTS_ARRAY(facts, lease->readers, lease->n_readers, SIZE_MAX);
    for (size_t r = 0; r < lease->n_readers; r++) {
        struct standing_reader reader = lease->readers[r];
        struct saved saved = {.key = reader.client ? reader.client->saved.key : 0};
        const struct journal_entry *peer = facts_refer(facts, &saved, SAVED_PEER);

        FACT(facts, reader.removals);
        if (peer)
            reader.client = peer->client;
        if (reader.client)
            lease->readers[kept++] = reader;
    }
    lease->n_readers = kept;
}

static bool fd_has_size(int fd, size_t size)
{
    struct stat status;

    return fstat(fd, &status) == 0 && (size_t)status.st_size >= size;
}

static void queue_facts(struct facts *facts, struct queue *queue)
{
    struct queue saved = *queue;

    if (!facts_if(facts, queue->bytes))
        return;
    FACTS(facts, &saved, capacity, start, length, loss.lost, loss.time, loss.cpu);
    if (!facts_fd(facts, &saved.fd) || !facts_are_loaded(facts))
        return;
    if (!facts_require(facts, saved.capacity >= REQUEST_BUFFER_MIN &&
                                  saved.start < saved.capacity && saved.length <= saved.capacity &&
                                  fd_has_size(saved.fd, saved.capacity) &&
                                  queue_map(queue, saved.fd, saved.capacity) == 0))
        return;
    saved.bytes = queue->bytes;
    *queue = saved;
}

static void lease_page_facts(struct facts *facts, struct lease *lease)
{
    const size_t size = page_size(lease->n_rows);

    if (!facts_if(facts, lease->page) || !facts_fd(facts, &lease->page_fd) ||
        !facts_are_loaded(facts) || !facts_require(facts, fd_has_size(lease->page_fd, size)))
        return;

    struct page *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, lease->page_fd, 0);
    /* The client may have sealed the memfd against writes. Its page then only grows older. */
    if (page == MAP_FAILED) {
        log_warning("the page of lease %" PRIu64 " is no longer refreshed: %m", lease->id);
        saver_mark(lease->backend->saver, MARK_CLOSED, (uint64_t)lease->page_fd);
        close_fd(&lease->page_fd);
        return;
    }
    lease->page = page;
    lease->page_generation = page->generation;
    budget_force(&lease->quota->budgets[LIMIT_DESCRIPTORS], 1);
}

void lease_results_facts(struct facts *facts, struct lease *lease)
{
    FACTS(facts, lease, gaps.count, gaps.reasons, was_revoked, removals, misses, samples_taken,
          samples_lost, samples_withheld, bytes_traced, trace_offset);
    if (lease->state >= LEASE_ACTIVE)
        lease_rows_facts(facts, lease);

    const size_t n = facts_count(facts, lease->n_cgroups, SIZE_MAX);
    list_each(cgrp, &lease->cgroups, struct lease_cgroup, link)
        lease_cgroup_facts(facts, lease, cgrp);
    while (lease->n_cgroups < n && !facts->has_failed)
        lease_cgroup_facts(facts, lease, NULL);
    if (facts_are_loaded(facts))
        lease_load_last_rows(facts, lease);
    lease_removed_facts(facts, lease);
    lease_readers_facts(facts, lease);
    queue_facts(facts, &lease->queue);
    lease_page_facts(facts, lease);
}
