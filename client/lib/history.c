/* SPDX-License-Identifier: MIT */
/* pmuc_get_history() joins the broker's pages into one snapshot. */
#include <errno.h>
#include <stdlib.h>

#include "client/lib/sized.h"
#include "client/lib/snapshot.h"

struct page_call {
    struct call call; /* must be first: the visitor casts the call to this struct */
    struct store *store;
    uint64_t cursor;
    bool ran_out;
};

static void page_call_visit(struct call *call, const struct record *record)
{
    struct page_call *page = (struct page_call *)call;
    struct record own = *record;

    if (record->kind == RECORD_HISTORY) {
        own.history.first_lease = (uint32_t)store_count(page->store, RECORD_LEASE);
        own.history.first_count = (uint32_t)store_count(page->store, RECORD_COUNT);
    }
    if (record->kind == RECORD_HANDLE)
        page->cursor = record->handle.id;
    else if (!page->ran_out)
        page->ran_out = store_add(page->store, &own) < 0;
}

static int query_copy(struct record_query *ours, const struct pmuc_history_query *theirs)
{
    struct pmuc_history_query known;

    if (theirs->size < offsetof(struct pmuc_history_query, since_ns))
        return error_set(-EINVAL, "the query's size is %zu; set it to sizeof the struct",
                         theirs->size);
    if (sized_import(&known, sizeof known, theirs, theirs->size, "query") < 0)
        return -E2BIG;
    *ours = (struct record_query){known.since_ns, known.label, known.flags, known.uid, 0};
    return 0;
}

static int store_fetch_history(struct store *store, struct pmuc_conn *conn, struct record *request)
{
    for (;;) {
        struct page_call page = {
            .call = {.type = WIRE_HISTORY, .request = request, .visit = page_call_visit},
            .store = store};
        const int result = call_run(conn, &page.call);

        if (result == 0 && page.ran_out)
            return error_set(-ENOMEM, "out of memory for the history; ask for less of it");
        /* Cursors only rise, so no broker can keep the caller here forever with one page. */
        if (result < 0 || page.cursor <= request->query.cursor)
            return result;
        request->query.cursor = page.cursor;
    }
}

int pmuc_get_history(struct pmuc_conn *conn, const struct pmuc_history_query *query,
                     struct pmuc_snapshot **snapshot)
{
    struct record request = {.kind = RECORD_QUERY, .query = {0}};

    if (!snapshot)
        return error_null("the place for the snapshot");
    *snapshot = NULL;

    int result = query ? query_copy(&request.query, query) : 0;
    if (result < 0)
        return result;

    struct pmuc_snapshot *made = calloc(1, sizeof *made);
    if (!made)
        return error_set(-ENOMEM, "out of memory for a snapshot");
    result = store_fetch_history(&made->store, conn, &request);
    if (result < 0)
        pmuc_snapshot_free(made);
    else
        *snapshot = made;
    return result;
}
