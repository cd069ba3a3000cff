/* SPDX-License-Identifier: MIT */
#include "daemon/server/history_reply.h"

#include "daemon/base/clock.h"
#include "daemon/history/query.h"
#include "proto/labels.h"

struct page_reply {
    struct history_page page;
    struct reply *reply;
};

static void page_reply_add(struct history_page *page, const struct record *record)
{
    reply_add(CONTAINER_OF(page, struct page_reply, page)->reply, record);
}

int history_reply(struct reply *reply, const struct record_query *query, struct errmsg *errmsg)
{
    struct history *history = reply->peer->context->broker->outcomes.history;
    struct page_reply own = {{query, &reply->peer->client.identity, page_reply_add}, reply};

    if (!history)
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "a private broker keeps no history; install pmubrokerd as a service");
    if (query->flags & ~(uint32_t)PMUC_HISTORY_OF_USER)
        return errmsg_set(errmsg, -EINVAL,
                          "bad request: the query has a flag that this broker does not know");
    if (strlen(query->label) > LABELS_TEXT_MAX)
        return errmsg_set(errmsg, -EINVAL, "bad request: the label to look for may have %d bytes",
                          LABELS_TEXT_MAX);

    const uint64_t cursor = history_fill_page(history, &own.page, clock_read(CLOCK_REALTIME));
    if (cursor)
        reply_add(reply, &(struct record){.kind = RECORD_HANDLE, .handle.id = cursor});
    return 0;
}
