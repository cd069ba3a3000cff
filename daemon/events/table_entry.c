/* SPDX-License-Identifier: MIT */
#include "daemon/events/table_entry.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/number.h"
#include "daemon/events/syntax.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

enum {
    NAME_MAX_LENGTH = 256,
    /* Intel puts an IIO event's PortMask and FCMask into its UMask again, at these bits. */
    IIO_PORT_SHIFT = 12,
    IIO_FC_SHIFT = 24,
};

struct pair {
    const char *from, *to;
};

/* Any other Unit is the PMU "uncore_UNIT", unless it is in lower case and has a vendor's prefix. */
static const struct pair units[] = {
    {"CBO", "uncore_cbox"},   {"SBO", "uncore_sbox"},   {"QPI LL", "uncore_qpi"},
    {"UPI LL", "uncore_upi"}, {"iMPH-U", "uncore_arb"}, {"L3PMC", "amd_l3"},
    {"DFPMC", "amd_df"},      {"UMCPMC", "amd_umc"},
};

/* The JSON keys that are terms of the PMU's format. */
static const struct pair fields[] = {
    {"CounterMask", "cmask"},     {"EdgeDetect", "edge"},         {"Invert", "inv"},
    {"AnyThread", "any"},         {"PortMask", "ch_mask"},        {"FCMask", "fc_mask"},
    {"NodeType", "type"},         {"RdWrMask", "rdwrmask"},       {"SliceId", "sliceid"},
    {"EnAllCores", "enallcores"}, {"EnAllSlices", "enallslices"}, {"ThreadMask", "threadmask"},
};

/* Intel lists these with the pseudo-codes of fixed counters. perf opens the architectural codes. */
static const struct pair fixed_counters[] = {
    {"inst_retired.any", "event=0xc0"},
    {"inst_retired.any_p", "event=0xc0"},
    {"cpu_clk_unhalted.thread", "event=0x3c"},
    {"cpu_clk_unhalted.core", "event=0x3c"},
    {"cpu_clk_unhalted.thread_any", "event=0x3c,any=0x1"},
    {"cpu_clk_unhalted.ref", "event=0x0,umask=0x3"},
};

static const char *pairs_find(const struct pair *pairs, size_t n, const char *from)
{
    for (size_t i = 0; i < n; i++)
        if (strcasecmp(pairs[i].from, from) == 0)
            return pairs[i].to;
    return NULL;
}

const char *table_entry_text(const json_t *entry, const char *key)
{
    const char *text = json_string_value(json_object_get(entry, key));

    return text ? text : "";
}

const char *table_entry_pmu(const json_t *entry, char *buffer, size_t size)
{
    static const char *const prefixes[] = {"cpu", "arm_", "ali_", "hisi_", "imx"};
    const char *unit = table_entry_text(entry, "Unit");
    const char *known = *unit ? pairs_find(units, COUNT_OF(units), unit) : "";

    if (known)
        return known;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(unit, prefixes[i], strlen(prefixes[i])) == 0)
            return unit;
    snprintf(buffer, size, "uncore_%s", unit);
    return text_lower(buffer);
}

struct entry_reader {
    struct tables *tables;
    const json_t *entry;
    const char *bad_key;
    bool lacks_memory;
};

static const char *reader_keep(struct entry_reader *reader, const char *text)
{
    const char *kept = tables_keep(reader->tables, text);

    reader->lacks_memory |= !kept;
    return kept;
}

static const char *reader_text(struct entry_reader *reader, const char *key)
{
    return reader_keep(reader, table_entry_text(reader->entry, key));
}

/* An absent key is 0. Of a list such as "0xB7, 0xBB" the first applies, and the kernel picks. */
static uint64_t reader_number(struct entry_reader *reader, const char *key)
{
    const json_t *value = json_object_get(reader->entry, key);
    const char *text = json_string_value(value);
    uint64_t number = 0;

    if (value && (!text || number_scan(&text, 10, &number) || (*text && *text != ',')))
        reader->bad_key = key;
    return number;
}

static const char *reader_name(struct entry_reader *reader, const char *key)
{
    const char *name = table_entry_text(reader->entry, key);

    if (!*name || name[strspn(name, NAME_LETTERS)] || strlen(name) > NAME_MAX_LENGTH)
        reader->bad_key = key;
    return reader->bad_key ? "" : name;
}

static void terms_add(struct errmsg *terms, const char *key, uint64_t value)
{
    errmsg_append(terms, "%s%s=0x%" PRIx64, *terms->text ? "," : "", key, value);
}

/* An unknown register gets a term that no PMU has, so that its event is refused. */
static const char *msr_term(uint64_t index)
{
    return index == 0x1a6 || index == 0x1a7 ? "offcore_rsp"
           : index == 0x3f6                 ? "ldlat"
           : index == 0x3f7                 ? "frontend"
                                            : "unknown_msr";
}

static void reader_write_terms(struct entry_reader *reader, struct errmsg *terms)
{
    const char *filter = table_entry_text(reader->entry, "Filter");
    const uint64_t msr = reader_number(reader, "MSRIndex");
    const uint64_t repeated = reader_number(reader, "PortMask") << IIO_PORT_SHIFT |
                              reader_number(reader, "FCMask") << IIO_FC_SHIFT;
    const uint64_t umask = reader_number(reader, "UMask") & ~repeated;

    terms->text[0] = '\0';
    if (json_object_get(reader->entry, "ConfigCode"))
        terms_add(terms, "config", reader_number(reader, "ConfigCode"));
    else if (json_object_get(reader->entry, "EventidCode"))
        terms_add(terms, "eventid", reader_number(reader, "EventidCode"));
    else
        terms_add(terms, "event",
                  reader_number(reader, "EventCode") | reader_number(reader, "ExtSel") << 8);
    if (umask)
        terms_add(terms, "umask", umask);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const uint64_t value = reader_number(reader, fields[i].from);

        /* A Filter may set a field again, to a wider mask. */
        if (value && !text_after(filter, fields[i].to))
            terms_add(terms, fields[i].to, value);
    }
    if (*filter)
        errmsg_append(terms, ",%s", filter);
    if (msr)
        terms_add(terms, msr_term(msr), reader_number(reader, "MSRValue"));
    if (strlen(terms->text) > EVENT_NAME_MAX)
        reader->bad_key = "Filter";
}

static void reader_add_event(struct entry_reader *reader, const char *pmu)
{
    struct tables *tables = reader->tables;
    const char *name = text_lower(strdupa(reader_name(reader, "EventName")));
    const char *fixed = pairs_find(fixed_counters, COUNT_OF(fixed_counters), name);
    const char *scale_unit = table_entry_text(reader->entry, "ScaleUnit");
    char *unit;
    const double scale = strtod(scale_unit, &unit);
    struct errmsg terms;

    reader_write_terms(reader, &terms);
    if (*scale_unit && !(isfinite(scale) && scale > 0))
        reader->bad_key = "ScaleUnit";

    const struct table_event event = {
        .name = reader_keep(reader, name),
        .pmu = pmu,
        .terms = fixed ? fixed : reader_keep(reader, terms.text),
        .description = reader_text(reader, "BriefDescription"),
        .long_description = reader_text(reader, "PublicDescription"),
        .unit = reader_keep(reader, unit),
        .scale = *scale_unit ? scale : 1,
        .is_deprecated = reader_number(reader, "Deprecated"),
    };
    reader->lacks_memory |= !ARRAY_GROW(tables->events, tables->n_events);
    if (!reader->bad_key && !reader->lacks_memory)
        tables->events[tables->n_events++] = event;
}

static void reader_add_metric(struct entry_reader *reader, const char *pmu, const char *file)
{
    struct tables *tables = reader->tables;
    const struct table_metric metric = {
        .name = reader_text(reader, "MetricName"),
        .pmu = pmu,
        .expression = reader_text(reader, "MetricExpr"),
        .groups = reader_text(reader, "MetricGroup"),
        .description = reader_text(reader, "BriefDescription"),
        .long_description = reader_text(reader, "PublicDescription"),
        .scale_unit = reader_text(reader, "ScaleUnit"),
        .constraint = reader_text(reader, "MetricConstraint"),
        .file = file,
    };

    if (!*table_entry_text(reader->entry, "MetricExpr"))
        reader->bad_key = "MetricExpr";
    reader->lacks_memory |= !ARRAY_GROW(tables->metrics, tables->n_metrics);
    if (!reader->bad_key && !reader->lacks_memory)
        tables->metrics[tables->n_metrics++] = metric;
}

int tables_add_entry(struct tables *tables, const json_t *entry, const char *core, const char *file,
                     struct errmsg *errmsg)
{
    struct entry_reader reader = {.tables = tables, .entry = entry};
    const char *metric = table_entry_text(entry, "MetricName");
    char buffer[64];
    const char *unit = table_entry_pmu(entry, buffer, sizeof buffer);
    const char *pmu = *unit && strcmp(unit, "cpu") != 0 ? reader_keep(&reader, unit) : core;

    if (!json_is_object(entry))
        return errmsg_set(errmsg, -EINVAL, "an entry is not an object");
    if (json_object_get(entry, "EventName"))
        reader_add_event(&reader, pmu);
    if (*metric)
        reader_add_metric(&reader, pmu, file);
    if (reader.lacks_memory)
        return errmsg_no_memory(errmsg);
    if (reader.bad_key)
        return errmsg_set(errmsg, -EINVAL, "'%.100s' has a bad %s",
                          *metric ? metric : table_entry_text(entry, "EventName"), reader.bad_key);
    return 0;
}
