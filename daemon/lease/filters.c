/* SPDX-License-Identifier: MIT */
#include "daemon/lease/filters.h"

#include "daemon/base/open_error.h"
#include "daemon/counter/group_fds.h"
#include "proto/request.h"

int lease_describe_filters(struct lease *lease, struct errmsg *errmsg)
{
    const char *line = lease->request.filters;

    for (size_t e = 0; *line; e++, line = filters_skip(line, 1)) {
        if (e == lease->events.n_events)
            return errmsg_set(errmsg, -EINVAL, "bad request: it has more filters than events");
        if (*line == '\n')
            continue;

        const struct event *event = &lease->events.events[e];
        if (event->parts->encoding.type != PERF_TYPE_TRACEPOINT)
            return errmsg_set(errmsg, -EINVAL,
                              "%.200s is not a tracepoint, so it takes no filter; put --filter "
                              "after an -e that has only tracepoints",
                              event->name);
        if (filter_length(line) > REQUEST_FILTER_MAX)
            return errmsg_set(errmsg, -EINVAL, "the filter of %.200s is longer than %d bytes",
                              event->name, REQUEST_FILTER_MAX);
        event->parts->encoding.filter = lease->id * FILTERS_PER_LEASE + e;
    }
    return 0;
}

void lease_register_filters(struct lease *lease)
{
    if (!*lease->request.filters)
        return;
    lease->filters.text = lease->request.filters;
    table_add(&lease->backend->filters, &lease->filters.entry, lease->id);
}

void lease_unregister_filters(struct lease *lease)
{
    if (lease->filters.text)
        table_remove(&lease->backend->filters, &lease->filters.entry);
}

int lease_try_filters(const struct lease *lease, struct errmsg *errmsg)
{
    struct pmu *pmu = lease->backend->pmu;

    _Static_assert((int)EVENT_LIST_MAX <= (int)FILTERS_PER_LEASE, "a key holds an event's index");
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        struct encoding encoding = event->parts->encoding;

        if (!encoding.filter)
            continue;
        encoding.role = ROLE_COUNTED;

        const int handle = pmu->ops->open(
            pmu, &(struct pmu_open){
                     .encoding = &encoding, .cpu = -1, .leader = -1, .flags = PMU_DISABLED});
        if (handle < 0)
            return errmsg_explain_open(handle, errmsg);
        const int error = backend_set_filter(lease->backend, handle, encoding.filter);
        pmu->ops->close(pmu, handle, encoding.type);

        const char *line = filters_skip(lease->request.filters, e);
        if (error)
            return errmsg_set(errmsg, -EINVAL,
                              "the kernel refuses the filter '%.200s' of %.200s: %s; the "
                              "tracepoint's file 'format' in tracefs names its fields",
                              strndupa(line, filter_length(line)), event->name, strerror(-error));
    }
    return 0;
}
