/* SPDX-License-Identifier: MIT */
#include "client/cli/export/exposition.h"

#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "client/cli/common/text.h"

#define PREFIX "pmubroker_"
#define COUNTER(name, help)                                                                        \
    {                                                                                              \
        PREFIX name "_total", "counter", help                                                      \
    }
#define GAUGE(name, help)                                                                          \
    {                                                                                              \
        PREFIX name, "gauge", help                                                                 \
    }

/* Never rename a metric: people's queries and alerts depend on the names. */
static const struct {
    const char *name, *type, *help;
} families[FAMILIES] = {
    [FAMILY_UP] = GAUGE("up", "Whether the broker answered."),
    [FAMILY_BUILD] = GAUGE("build_info", "The broker's version, and its machine if simulated."),
    [FAMILY_START_TIME] = GAUGE("start_time_seconds", "When the broker started, since 1970."),
    [FAMILY_LONGEST_TURN] = GAUGE("longest_turn_seconds", "The longest turn of the event loop."),
    [FAMILY_GRANTS] = COUNTER("grants", "Leases granted."),
    [FAMILY_REFUSALS] = COUNTER("refusals", "Requests for a lease that were not granted."),
    [FAMILY_RECLAIMS] = COUNTER("reclaims", "Leases that have ended."),
    [FAMILY_PREEMPTIONS] = COUNTER("preemptions", "Times that a lease yielded to another."),
    [FAMILY_LOSSES] = COUNTER("losses", "Times that a lease lost counters, as to an outsider."),
    [FAMILY_STARVATIONS] = COUNTER("starvations", "Times that pins left a flexible group no room."),
    [FAMILY_LEASES] = GAUGE("leases", "Live leases and queued requests, of all users."),
    [FAMILY_POOL_SIZE] = GAUGE("pool_size_counters", "Counters that the kernel knows."),
    [FAMILY_POOL_OUTSIDE] = GAUGE("pool_outside_counters", "Counters taken outside the broker."),
    [FAMILY_POOL_CAPACITY] = GAUGE("pool_capacity_counters", "Counters that the broker can grant."),
    [FAMILY_POOL_PINNED] =
        GAUGE("pool_pinned_counters", "The most that pins and holds use at once."),
    [FAMILY_POOL_FLEXIBLE] =
        GAUGE("pool_flexible_counters", "The most that flexible leases want at once."),
    [FAMILY_POOL_FREE] = GAUGE("pool_free_counters", "What a new CPU-wide pin could have."),
    [FAMILY_STANDING_LEASES] =
        GAUGE("standing_leases", "Standing leases that the exporter may read."),
    [FAMILY_STANDING_STATE] =
        GAUGE("standing_state", "1, with the standing lease's present state."),
    [FAMILY_STANDING_SHARE] =
        GAUGE("standing_share_ratio", "The least share of time that one of its groups is due."),
    [FAMILY_LEASE_EVENTS] =
        COUNTER("standing_events", "The sum of all rows, removed cgroups' too."),
    [FAMILY_EVENTS] = COUNTER("events", "The event's count or its estimate, in the label's unit."),
    [FAMILY_OBSERVED] = COUNTER("event_observed", "What the counter saw, in the same unit."),
    [FAMILY_ENABLED] = COUNTER("event_enabled_seconds", "How long the target ran."),
    [FAMILY_RUNNING] = COUNTER("event_running_seconds", "The part of that time that was counted."),
    [FAMILY_LOST] =
        COUNTER("event_lost_seconds", "The part that is neither counted nor estimated."),
    [FAMILY_GAPS] = COUNTER("event_gaps", "Losses of unknown length."),
    [FAMILY_VARIANCE] = COUNTER("event_variance", "The estimate's variance, in its unit squared."),
    [FAMILY_ERROR] = GAUGE("event_error", "Half the width of the estimate's 95% interval."),
    [FAMILY_STATUS] = GAUGE("event_status", "1, with the status of the count since the grant."),
    [FAMILY_REASON] = GAUGE("event_gap_reason", "1, with a reason for which the count has a gap."),
};

char *label_clean(const char *value)
{
    struct memstream clean;

    memstream_open(&clean);
    text_print(clean.file, value, 0);
    return memstream_close(&clean);
}

char *labels_render(const struct label *labels)
{
    struct memstream out;
    const char *separator = "";

    memstream_open(&out);
    for (const struct label *label = labels; label->name; label++) {
        if (!*label->value)
            continue;
        char *clean = label_clean(label->value);

        fprintf(out.file, "%s%s=\"", separator, label->name);
        for (const char *c = clean; *c; c++) {
            if (*c == '"' || *c == '\\')
                fputc('\\', out.file);
            fputc(*c, out.file);
        }
        fputc('"', out.file);
        free(clean);
        separator = ",";
    }
    return memstream_close(&out);
}

static void exposition_add(struct exposition *exposition, enum family family, const char *labels,
                           const char *value)
{
    struct memstream *memstream = &exposition->families[family];
    const char *name = families[family].name;

    if (!memstream->file) {
        memstream_open(memstream);
        fprintf(memstream->file, "# HELP %s %s\n# TYPE %s %s\n", name, families[family].help, name,
                families[family].type);
    }
    if (*labels)
        fprintf(memstream->file, "%s{%s} %s\n", name, labels, value);
    else
        fprintf(memstream->file, "%s %s\n", name, value);
}

void exposition_add_count(struct exposition *exposition, enum family family, const char *labels,
                          uint64_t value)
{
    char text[32];

    snprintf(text, sizeof text, "%" PRIu64, value);
    exposition_add(exposition, family, labels, text);
}

/* export runs in the C locale, so printf's decimal separator is the point that the format needs. */
void exposition_add_real(struct exposition *exposition, enum family family, const char *labels,
                         double value)
{
    char text[32];

    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof text, "%.17g", value);
    if (!isfinite(value))
        snprintf(text, sizeof text, "%s", isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf");
    exposition_add(exposition, family, labels, text);
}

static void exposition_drain(struct exposition *exposition, FILE *out)
{
    for (size_t f = 0; f < FAMILIES; f++) {
        if (!exposition->families[f].file)
            continue;
        char *text = memstream_close(&exposition->families[f]);

        if (out)
            fputs(text, out);
        free(text);
    }
    *exposition = (struct exposition){0};
}

void exposition_clear(struct exposition *exposition)
{
    exposition_drain(exposition, NULL);
}

char *exposition_finish(struct exposition *exposition)
{
    struct memstream whole;

    memstream_open(&whole);
    exposition_drain(exposition, whole.file);
    return memstream_close(&whole);
}
