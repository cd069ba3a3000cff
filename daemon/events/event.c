/* SPDX-License-Identifier: MIT */
#include "daemon/events/event.h"

#include "daemon/base/array.h"
#include "daemon/events/core_type.h"

void event_clear(struct event *event)
{
    free(event->name);
    free(event->text);
    free(event->unit);
    free(event->parts);
    *event = (struct event){0};
}

int event_add_part(struct event *event, const struct source *source, struct encoding encoding,
                   struct errmsg *errmsg)
{
    /*
     * Kprobes and uprobes are refused, because their config is a pointer into the broker's memory.
     * Every event syntax reaches this check.
     */
    if (source && source->kind == SOURCE_PROBE)
        return errmsg_set(errmsg, -EINVAL,
                          "the %s PMU is not offered; define the probe with 'perf probe' and name "
                          "its tracepoint",
                          source->name);
    if (!ARRAY_GROW(event->parts, event->n_parts))
        return errmsg_no_memory(errmsg);
    event->parts[event->n_parts++] = (struct event_part){.encoding = encoding, .source = source};
    return 0;
}

int event_add_generic(struct event *event, const struct catalog *catalog, struct encoding encoding,
                      struct errmsg *errmsg)
{
    int err = 0;

    if (encoding.type == PERF_TYPE_SOFTWARE)
        return event_add_part(event, catalog_find_kind(catalog, SOURCE_SOFTWARE), encoding, errmsg);
    if (!catalog_find_kind(catalog, SOURCE_CORE))
        return event_add_part(event, NULL, encoding, errmsg);
    for (size_t i = 0; !err && i < catalog_size(catalog); i++) {
        const struct source *source = catalog_at(catalog, i);

        if (source->kind == SOURCE_CORE)
            err = event_add_part(event, source, core_type_bind(catalog, source, encoding), errmsg);
    }
    return err;
}

int event_set_unit(struct event *event, const char *unit, double scale, struct errmsg *errmsg)
{
    if (event->unit) {
        if (strcmp(event->unit, unit) == 0 && event->scale == scale)
            return 0;
        return errmsg_set(
            errmsg, -EINVAL,
            "its PMUs differ in unit or scale and cannot be summed; name one of them");
    }
    event->unit = strdup(unit);
    event->scale = scale;
    return event->unit ? 0 : errmsg_no_memory(errmsg);
}
