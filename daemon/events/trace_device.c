/* SPDX-License-Identifier: MIT */
#include "daemon/events/trace_device.h"

#include "daemon/base/cleanup.h"

#define TERMS(...) ((const char *const[]){__VA_ARGS__ __VA_OPT__(, ) NULL})

static const struct trace_device devices[] = {
    {
        .name = "cs_etm",
        .period = 1,
        .may_share_sink = true,
        .plain_terms = TERMS("cycacc", "timestamp", "retstack", "branch_broadcast"),
        .kernel_terms =
            TERMS("contextid", "contextid1", "contextid2", "sinkid", "configid", "preset"),
    },
    {
        .name = "intel_pt",
        .conflicts_with = "intel_bts",
        .period = 1,
        .plain_terms = TERMS("pt", "branch", "tsc", "mtc", "mtc_period", "cyc", "cyc_thresh",
                             "psb_period", "noretcomp", "notnt", "ptw", "fup_on_ptw"),
        .kernel_terms = TERMS("pwr_evt", "event"),
    },
    {
        .name = "intel_bts",
        .conflicts_with = "intel_pt",
        .period = 1,
        .shows_kernel = true,
        .plain_terms = TERMS(),
        .kernel_terms = TERMS(),
    },
    {
        .name = "arm_spe",
        .period = 4096, /* operations between records */
        .shows_pids = true,
        .plain_terms = TERMS("ts_enable", "jitter", "branch_filter", "load_filter", "store_filter",
                             "event_filter", "min_latency"),
        .kernel_terms = TERMS("pa_enable", "pct_enable"),
    },
};

const struct trace_device *trace_device_find(const char *name)
{
    for (const struct trace_device *device = devices; device < devices + COUNT_OF(devices);
         device++) {
        if (strncmp(name, device->name, strlen(device->name)) != 0)
            continue;
        const char *rest = name + strlen(device->name);
        if (!*rest || (*rest == '_' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]))
            return device;
    }
    return NULL;
}

bool trace_source_excludes(const struct source *source, const struct source *other)
{
    const struct trace_device *device = trace_device_find(source->name);

    return device && (source == other ||
                      (device->conflicts_with && !strcmp(device->conflicts_with, other->name)));
}

const char *trace_source_strip(const struct source *source, const char *const *terms,
                               struct encoding *encoding)
{
    uint64_t *const words[] = {&encoding->config, &encoding->config1, &encoding->config2};
    const char *first = NULL;

    for (; *terms; terms++) {
        const struct format_field *field = source_find_field(source, *terms);

        if (!field || !(*words[field->word] & field->mask))
            continue;
        *words[field->word] &= ~field->mask;
        first = first ? first : *terms;
    }
    return first;
}

bool trace_source_checks_opener(const struct source *source, struct encoding encoding)
{
    const struct trace_device *device = trace_device_find(source->name);

    return (device->shows_kernel && (encoding.exclude & EXCLUDE_KERNEL)) ||
           trace_source_strip(source, TERMS("pa_enable", "pct_enable"), &encoding);
}
