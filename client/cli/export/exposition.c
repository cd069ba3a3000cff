/* SPDX-License-Identifier: MIT */
#include "client/cli/export/exposition.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/text.h"
#include "proto/labels.h"

#define PREFIX "pmubroker_"

/* Never rename a metric: people's queries and alerts depend on the names. */
static const struct {
    const char *name; /* ends in _total for a counter; any other metric is a gauge */
    const char *help;
} families[FAMILIES] = {
    [FAMILY_UP] = {"up", "Whether the broker answered."},
    [FAMILY_BUILD] = {"build_info", "The broker's version, and its machine if simulated."},
    [FAMILY_START_TIME] = {"start_time_seconds", "When the broker started, since 1970."},
    [FAMILY_RESTARTS] = {"restarts_total", "Restarts on request, which keep the leases."},
    [FAMILY_CRASHES] = {"crashes_total", "Crashes and hangs of the serving process."},
    [FAMILY_LONGEST_TURN] = {"longest_turn_seconds", "The longest turn of the event loop."},
    [FAMILY_GRANTS] = {"grants_total", "Leases granted."},
    [FAMILY_REFUSALS] = {"refusals_total", "Requests for a lease that were not granted."},
    [FAMILY_RECLAIMS] = {"reclaims_total", "Leases that have ended."},
    [FAMILY_PREEMPTIONS] = {"preemptions_total", "Times that a lease yielded to another."},
    [FAMILY_LOSSES] = {"losses_total", "Times that a lease lost counters, as to an outsider."},
    [FAMILY_STARVATIONS] = {"starvations_total", "Times that pins left a flexible group no room."},
    [FAMILY_LEASES] = {"leases", "Live leases and queued requests, of all users."},
    [FAMILY_POOL_SIZE] = {"pool_size_counters", "Counters that the kernel knows."},
    [FAMILY_POOL_OUTSIDE] = {"pool_outside_counters", "Counters taken outside the broker."},
    [FAMILY_POOL_CAPACITY] = {"pool_capacity_counters", "Counters that the broker can grant."},
    [FAMILY_POOL_PINNED] = {"pool_pinned_counters", "The most that pins and holds use at once."},
    [FAMILY_POOL_FLEXIBLE] = {"pool_flexible_counters",
                              "The most that flexible leases want at once."},
    [FAMILY_POOL_FREE] = {"pool_free_counters", "What a new CPU-wide pin could have."},
    [FAMILY_STANDING_LEASES] = {"standing_leases", "Standing leases that the exporter may read."},
    [FAMILY_STANDING_STATE] = {"standing_state", "1, with the standing lease's present state."},
    [FAMILY_STANDING_SHARE] = {"standing_share_ratio",
                               "The least share of time that one of its groups is due."},
    [FAMILY_LEASE_EVENTS] = {"standing_events_total", "The sum of all rows, removed cgroups' too."},
    [FAMILY_EVENTS] = {"events_total", "The event's count or its estimate, in the label's unit."},
    [FAMILY_OBSERVED] = {"event_observed_total", "What the counter saw, in the same unit."},
    [FAMILY_ENABLED] = {"event_enabled_seconds_total", "How long the target ran."},
    [FAMILY_RUNNING] = {"event_running_seconds_total", "The part of that time that was counted."},
    [FAMILY_LOST] = {"event_lost_seconds_total", "The part that is neither counted nor estimated."},
    [FAMILY_GAPS] = {"event_gaps_total", "Losses of unknown length."},
    [FAMILY_VARIANCE] = {"event_variance_total", "The estimate's variance, in its unit squared."},
    [FAMILY_ERROR] = {"event_error", "Half the width of the estimate's 95% interval."},
    [FAMILY_STATUS] = {"event_status", "1, with the status of the count since the grant."},
    [FAMILY_REASON] = {"event_gap_reason", "1, with a reason for which the count has a gap."},
    [FAMILY_METRIC] = {"metric_value", "A metric, since the grant or since the last scrape."},
    [FAMILY_METRIC_ERROR] = {"metric_error", "Half the width of the metric's 95% interval."},
    [FAMILY_METRIC_STATUS] = {"metric_status", "1, with the worst status of the metric's events."},
};

char *label_clean(const char *value)
{
    struct memstream clean;

    memstream_open(&clean);
    text_print(clean.file, value, 0);
    return memstream_close(&clean);
}

static bool value_needs_escapes(const char *value)
{
    while (*value >= ' ' && *value <= '~' && *value != '"' && *value != '\\')
        value++;
    return *value;
}

static void label_print(FILE *out, const char *name, const char *value)
{
    if (!*value)
        return;
    fprintf(out, "%s%s=\"", ftell(out) > 0 ? "," : "", name);
    if (value_needs_escapes(value)) {
        char *clean = label_clean(value);

        text_print_json_escaped(out, clean, "\"\\");
        free(clean);
    } else {
        fputs(value, out);
    }
    fputc('"', out);
}

char *labels_render(const struct label *labels)
{
    struct memstream out;

    memstream_open(&out);
    for (const struct label *label = labels; label->name; label++)
        label_print(out.file, label->name, label->value);
    return memstream_close(&out);
}

/* A repeated name would make Prometheus refuse the whole scrape. */
static void cgroup_label_print(FILE *out, const struct cgroup_label *label)
{
    static const char *const taken[] = {"lease",     "event", "unit",   "cpu",     "cgroup",
                                        "cgroup_id", "id",    "status", "reason",  "metric",
                                        "pmu",       "since", "job",    "instance"};
    char *name = xasprintf("label_%.*s", label->key_length, label->key);
    char *value = xasprintf("%.*s", label->value_length, label->value);
    const char *key = name + strlen("label_");
    bool is_taken = strncmp(key, "label_", strlen("label_")) == 0;

    for (size_t t = 0; t < COUNT_OF(taken); t++)
        is_taken |= strcmp(key, taken[t]) == 0;
    label_print(out, is_taken ? name : key, value);
    free(value);
    free(name);
}

char *labels_add_place(char *labels, const struct pmuc_count *row)
{
    char *path = xasprintf("/%s", row->cgroup + (*row->cgroup == '/'));
    const char *rest = row->cgroup_labels;
    struct memstream out;

    memstream_open(&out);
    fputs(labels, out.file);
    if (row->cpu >= 0)
        fprintf(out.file, ",cpu=\"%" PRId32 "\"", row->cpu);
    if (row->cgroup_id) {
        label_print(out.file, "cgroup", path);
        fprintf(out.file, ",cgroup_id=\"%" PRIu64 "\"", row->cgroup_id);
    }
    if (*rest)
        label_print(out.file, "id", path);
    for (struct cgroup_label label; labels_next(&rest, &label);)
        cgroup_label_print(out.file, &label);
    free(path);
    free(labels);
    return memstream_close(&out);
}

/* A scrape of many cgroups has megabytes, which a memstream would clear and copy as it grew. */
static void family_append(struct family_text *family, const char *const *parts)
{
    for (; *parts; parts++) {
        const size_t length = strlen(*parts);

        if (family->length + length >= family->capacity) {
            family->capacity = 2 * (family->length + length + 1);
            family->text = exit_if_null(realloc(family->text, family->capacity));
        }
        memcpy(family->text + family->length, *parts, length);
        family->length += length;
    }
}

#define FAMILY_APPEND(family, ...) family_append(family, (const char *const[]){__VA_ARGS__, NULL})

static void exposition_add(struct exposition *exposition, enum family family, const char *labels,
                           const char *value)
{
    struct family_text *text = &exposition->families[family];
    const char *name = families[family].name;

    if (!text->length) {
        FAMILY_APPEND(text, "# HELP ", PREFIX, name, " ", families[family].help, "\n");
        FAMILY_APPEND(text, "# TYPE ", PREFIX, name,
                      strstr(name, "_total") ? " counter\n" : " gauge\n");
    }
    FAMILY_APPEND(text, PREFIX, name, *labels ? "{" : "", labels, *labels ? "} " : " ", value,
                  "\n");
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

char *exposition_finish(struct exposition *exposition)
{
    size_t length = 0;

    for (size_t f = 0; f < FAMILIES; f++)
        length += exposition->families[f].length;

    char *whole = exit_if_null(malloc(length + 1)), *end = whole;
    for (size_t f = 0; f < FAMILIES; f++) {
        struct family_text *family = &exposition->families[f];

        if (family->length)
            end = mempcpy(end, family->text, family->length);
        free(family->text);
        *family = (struct family_text){0};
    }
    *end = '\0';
    return whole;
}
