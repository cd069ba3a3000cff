/* SPDX-License-Identifier: MIT */
#include "daemon/server/names.h"

#include "daemon/base/cleanup.h"
#include "daemon/events/inventory.h"
#include "daemon/events/tracepoint.h"
#include "daemon/lease/sample_format.h"

static struct pmuc_encoding part_describe(const struct event_part *part, const struct event *event,
                                          size_t index)
{
    const unsigned exclude = part->encoding.exclude;
    const enum source_kind absent =
        part->encoding.type < PERF_TYPE_MAX ? SOURCE_CORE : SOURCE_UNCORE;

    return (struct pmuc_encoding){
        .name = event->name,
        .text = event->text,
        .pmu = part->source ? part->source->name : "",
        .config = part->encoding.config,
        .config1 = part->encoding.config1,
        .config2 = part->encoding.config2,
        .type = part->encoding.type,
        .event = (uint32_t)index,
        .group = event->group,
        .pinned = event->pinned,
        .exclude_user = !!(exclude & EXCLUDE_USER),
        .exclude_kernel = !!(exclude & EXCLUDE_KERNEL),
        .exclude_hv = !!(exclude & EXCLUDE_HV),
        .precise = part->encoding.precise,
        .kind = source_kind_name(part->source ? part->source->kind : absent),
        .unit = event->unit,
        .scale = event->scale,
        .exclude_idle = !!(exclude & EXCLUDE_IDLE),
        .exclude_host = !!(exclude & EXCLUDE_HOST),
        .exclude_guest = !!(exclude & EXCLUDE_GUEST),
        .bp_type = part->encoding.bp_type,
    };
}

int names_encode(struct reply *reply, const struct catalog *catalog, const char *events,
                 struct errmsg *errmsg)
{
    AUTO(event_list_clear) struct event_list list = {0};
    const int error = event_list_parse_long(&list, events, catalog, errmsg);

    for (size_t e = 0; e < list.n_events; e++) {
        const struct event *event = &list.events[e];

        for (size_t p = 0; p < event->n_parts; p++)
            reply_add(reply,
                      &(struct record){.kind = RECORD_ENCODING,
                                       .encoding = part_describe(&event->parts[p], event, e)});
    }
    return error;
}

int names_describe_sampling(struct reply *reply, const struct lease *lease, struct errmsg *errmsg)
{
    if (!request_samples(&lease->request))
        return errmsg_set(errmsg, -EINVAL,
                          "the lease takes no samples; ask for one with a period or frequency");
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];
        const struct sample_format format = sample_format_of(&lease->request, &lease->events, e);
        struct tracepoint_files files;
        const bool has_files = format.fields & PMUC_SAMPLE_RAW;
        const int error =
            has_files ? tracepoint_read_files(&files, event, lease->context->catalog, errmsg) : 0;

        if (error)
            return error;
        for (size_t p = 0; p < event->n_parts; p++) {
            struct pmuc_encoding encoding = part_describe(&event->parts[p], event, e);

            encoding.sample_period = format.period;
            encoding.sample_frequency = format.frequency;
            encoding.sample_fields = format.fields;
            encoding.branch_filter = event->parts[p].encoding.branches;
            encoding.stack_size = format.stack_size;
            encoding.max_stack = format.max_stack;
            encoding.user_regs = format.stack_size ? USER_REGS_MASK : 0;
            if (has_files) {
                encoding.tracepoint = files.name;
                encoding.format = files.format;
                encoding.header_page = files.header_page;
                encoding.header_event = files.header_event;
            }
            reply_add(reply, &(struct record){.kind = RECORD_ENCODING, .encoding = encoding});
        }
    }
    return 0;
}

struct reply_listing {
    struct listing listing;
    struct reply *reply;
};

static void reply_listing_add(struct listing *listing, const struct pmuc_event_info *info)
{
    reply_add(CONTAINER_OF(listing, struct reply_listing, listing)->reply,
              &(struct record){.kind = RECORD_EVENT, .event = *info});
}

int names_list(struct reply *reply, const struct metric_site *site, const char *filter,
               struct errmsg *errmsg)
{
    struct reply_listing sink = {{.add = reply_listing_add}, reply};
    int error = listing_set_filter(&sink.listing, filter, errmsg);

    if (error)
        return error;
    error = policy_require(&reply->peer->client.identity, RIGHT_TRACEPOINTS, "list tracepoints", "",
                           errmsg);
    if (error)
        sink.listing.kinds &= ~(1U << NAME_TRACEPOINT);
    if (sink.listing.kinds)
        error = inventory_list(&sink.listing, site->catalog, errmsg);
    return error ? error : metric_list(&sink.listing, site, errmsg);
}
