/* SPDX-License-Identifier: MIT */
/*
 * A perf.data file holds, in order: a header, each event's ids, the events' attributes, the
 * records, a table of the features whose bits the header sets, and those features. In a pipe, the
 * attributes and the features are records too, and come first.
 */
#include "client/cli/record/perf_format.h"

#include <linux/perf_event.h>
#include <string.h>
#include <time.h>

#include "client/cli/common/alloc.h"
#include "client/cli/record/tracing_data.h"
#include "proto/sample_type.h"

#define MAGIC "PERFILE2"

enum {
    HEADER_SIZE = 104,
    SECTION_SIZE = 16, /* an offset and a size */
    /* Use an old attr size, since an older perf might refuse the size in this build's headers. */
    ATTR_SIZE = PERF_ATTR_SIZE_VER5,
    TYPE_ATTR = 64,
    TYPE_TRACING_DATA = 66,
    TYPE_FEATURE = 80,
    MISC_BUILD_ID_SIZE = 1 << 15,
};

static uint64_t event_sample_type(const struct pmuc_encoding *event)
{
    return PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
           PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
           (event->branch_filter ? PERF_SAMPLE_BRANCH_STACK : 0U) |
           sample_type_of_fields(event->sample_fields);
}

static struct perf_event_attr attr_describe(const struct perf_format *format,
                                            const struct pmuc_encoding *event)
{
    const struct pmuc_encoding *sampler = event;

    /* perf makes a group member's samples from its leader's, so the leader's fields apply. */
    if (!event->sample_period && !event->sample_frequency)
        while (sampler > format->events && sampler[-1].group == event->group)
            sampler--;

    const bool has_stack = sampler->sample_fields & PMUC_SAMPLE_USER_STACK;
    return (struct perf_event_attr){
        /* perf refuses a tracepoint that has no format, so that is written as a raw event. */
        .type =
            event->type == PERF_TYPE_TRACEPOINT && !*event->format ? PERF_TYPE_RAW : event->type,
        .size = ATTR_SIZE,
        .config = event->config,
        .config1 = event->config1,
        .config2 = event->config2,
        .bp_type = event->bp_type,
        .freq = event->sample_frequency > 0,
        .sample_period = event->sample_frequency ? event->sample_frequency : event->sample_period,
        .sample_type = event_sample_type(sampler),
        .read_format =
            PERF_FORMAT_ID | (format->sample_fields & PMUC_SAMPLE_COUNTS ? PERF_FORMAT_GROUP : 0U),
        .branch_sample_type = sampler->branch_filter,
        .sample_regs_user = has_stack ? sampler->user_regs : 0,
        .sample_stack_user = has_stack ? sampler->stack_size : 0,
        .sample_max_stack = (uint16_t)sampler->max_stack,
        .exclude_callchain_user = has_stack,
        .exclude_user = event->exclude_user != 0,
        .exclude_kernel = event->exclude_kernel != 0,
        .exclude_hv = event->exclude_hv != 0,
        .exclude_idle = event->exclude_idle != 0,
        .exclude_host = event->exclude_host != 0,
        .exclude_guest = event->exclude_guest != 0,
        .precise_ip = event->precise & 3,
        .mmap = 1,
        .mmap2 = 1,
        .comm = 1,
        .comm_exec = 1,
        .task = 1,
        .context_switch = (format->sample_fields & PMUC_SAMPLE_SWITCHES) != 0,
        .cgroup = (format->sample_fields & PMUC_SAMPLE_CGROUP) != 0,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

static void format_add_ids(const struct perf_format *format, size_t event, struct blob *out)
{
    for (size_t lease = 0; lease < format->n_leases; lease++)
        blob_add_64(out, lease * format->n_events + event + 1);
}

static void describe_command(struct blob *line, char *const *words)
{
    uint32_t count = 0;

    while (words[count])
        count++;
    blob_add_32(line, count + 1);
    blob_add_string(line, "pmuctl");
    for (; *words; words++)
        blob_add_string(line, *words);
}

static void describe_events(struct perf_format *format)
{
    const size_t ids_size = format->n_leases * sizeof(uint64_t);
    struct blob *names = features_begin(&format->features, FEATURE_EVENT_NAMES);

    blob_add_32(names, (uint32_t)format->n_events);
    blob_add_32(names, ATTR_SIZE);
    for (size_t i = 0; i < format->n_events; i++) {
        const struct perf_event_attr attr = attr_describe(format, &format->events[i]);

        blob_add(&format->attrs, &attr, ATTR_SIZE);
        blob_add_64(&format->attrs, HEADER_SIZE + i * ids_size);
        blob_add_64(&format->attrs, ids_size);

        blob_add(names, &attr, ATTR_SIZE);
        blob_add_32(names, (uint32_t)format->n_leases);
        blob_add_string(names, format->events[i].name);
        format_add_ids(format, i, names);
        /* Omit this feature for LBR call stacks, since it puts perf report in branch mode. */
        if (attr.branch_sample_type && !(attr.branch_sample_type & PMUC_BRANCH_CALL_STACK))
            features_begin(&format->features, FEATURE_BRANCH_STACK);
    }
}

static void describe_groups(struct perf_format *format)
{
    struct blob groups = {0};
    uint32_t count = 0;

    for (uint32_t first = 0, end = 0; first < format->n_events; first = end) {
        while (end < format->n_events && format->events[end].group == format->events[first].group)
            end++;
        if (end - first == 1)
            continue;
        blob_add_string(&groups, "{anon_group}");
        blob_add_32(&groups, first);
        blob_add_32(&groups, end - first);
        count++;
    }
    if (count) {
        struct blob *feature = features_begin(&format->features, FEATURE_GROUPS);

        blob_add_32(feature, count);
        blob_add(feature, groups.bytes, groups.length);
    }
    blob_clear(&groups);
}

void perf_format_init(struct perf_format *format, char *const *words)
{
    struct features *features = &format->features;

    for (size_t i = 0; i < format->n_events; i++)
        format->sample_fields |= format->events[i].sample_fields;
    describe_events(format);
    describe_groups(format);
    describe_command(features_begin(features, FEATURE_COMMAND_LINE), words);
    features_describe_machine(features);
    blob_add(features_begin(features, FEATURE_SAMPLE_TIME), (uint64_t[2]){0}, sizeof(uint64_t[2]));
    if (format->sample_fields & PMUC_SAMPLE_BUILD_IDS)
        features_begin(features, FEATURE_BUILD_ID);
    tracing_data_add(&features->sections[FEATURE_TRACING_DATA], format->events, format->n_events);
    if (features->sections[FEATURE_TRACING_DATA].length)
        features_begin(features, FEATURE_TRACING_DATA);
}

void perf_format_clear(struct perf_format *format)
{
    blob_clear(&format->attrs);
    for (size_t i = 0; i < FEATURE_END; i++)
        blob_clear(&format->features.sections[i]);
}

void perf_format_add_build_id(struct perf_format *format, const char *name, struct build_id id,
                              bool is_kernel)
{
    struct blob *table = features_begin(&format->features, FEATURE_BUILD_ID);
    const struct {
        struct perf_event_header header;
        int32_t machine;
        struct build_id id;
    } entry = {
        {.misc = MISC_BUILD_ID_SIZE | (is_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER),
         .size = (uint16_t)(sizeof entry + blob_text_size(name))},
        -1, /* the host */
        id,
    };

    blob_add(table, &entry, sizeof entry);
    blob_add_text(table, name);
}

void perf_format_note_sample_time(struct perf_format *format, uint64_t time)
{
    uint8_t *bytes = format->features.sections[FEATURE_SAMPLE_TIME].bytes;
    uint64_t span[2];

    memcpy(span, bytes, sizeof span);
    if (!span[0] || time < span[0])
        span[0] = time;
    if (time > span[1])
        span[1] = time;
    memcpy(bytes, span, sizeof span);
}

void perf_format_head(const struct perf_format *format, uint64_t data_size, struct blob *out)
{
    const uint64_t attrs_at = HEADER_SIZE + format->n_events * format->n_leases * sizeof(uint64_t);
    const struct {
        uint64_t size, attr_size;
        uint64_t attrs[2], data[2], unused[2];
        uint64_t feature_bits[4];
    } header = {
        .size = HEADER_SIZE,
        .attr_size = ATTR_SIZE + SECTION_SIZE,
        .attrs = {attrs_at, format->attrs.length},
        .data = {attrs_at + format->attrs.length, data_size},
        .feature_bits = {format->features.bits},
    };

    _Static_assert(sizeof MAGIC - 1 + sizeof header == HEADER_SIZE, "the header has no padding");
    blob_add(out, MAGIC, strlen(MAGIC));
    blob_add(out, &header, sizeof header);
    for (size_t i = 0; i < format->n_events; i++)
        format_add_ids(format, i, out);
    blob_add(out, format->attrs.bytes, format->attrs.length);
}

void perf_format_tail(const struct perf_format *format, uint64_t offset, struct blob *out)
{
    const struct features *features = &format->features;

    offset += (uint64_t)__builtin_popcountll(features->bits) * SECTION_SIZE;
    for (size_t i = 0; i < FEATURE_END; i++) {
        if (!(features->bits >> i & 1))
            continue;
        blob_add_64(out, offset);
        blob_add_64(out, features->sections[i].length);
        offset += features->sections[i].length;
    }
    for (size_t i = 0; i < FEATURE_END; i++)
        if (features->bits >> i & 1)
            blob_add(out, features->sections[i].bytes, features->sections[i].length);
}

static void pipe_add_header(struct blob *out, uint32_t type, size_t body_size)
{
    const struct perf_event_header header = {.type = type,
                                             .size = (uint16_t)(sizeof header + body_size)};

    blob_add(out, &header, sizeof header);
}

/* A feature that does not fit in a record is left out. */
static void pipe_add_feature(struct blob *out, uint64_t feature, const struct blob *section)
{
    const size_t size = sizeof feature + blob_padded_size(section->length);

    if (sizeof(struct perf_event_header) + size > UINT16_MAX)
        return;
    pipe_add_header(out, TYPE_FEATURE, size);
    blob_add_64(out, feature);
    blob_add_padded(out, section->bytes, section->length);
}

void perf_format_pipe_head(const struct perf_format *format, struct blob *out)
{
    const struct features *features = &format->features;
    const struct blob *tracing = &features->sections[FEATURE_TRACING_DATA];

    blob_add(out, MAGIC, strlen(MAGIC));
    blob_add_64(out, strlen(MAGIC) + sizeof(uint64_t));
    for (size_t i = 0; i < format->n_events; i++) {
        pipe_add_header(out, TYPE_ATTR, ATTR_SIZE + format->n_leases * sizeof(uint64_t));
        blob_add(out, format->attrs.bytes + i * (ATTR_SIZE + SECTION_SIZE), ATTR_SIZE);
        format_add_ids(format, i, out);
    }
    for (size_t i = FEATURE_HOSTNAME; i < FEATURE_END; i++)
        if ((features->bits >> i & 1) && i != FEATURE_SAMPLE_TIME)
            pipe_add_feature(out, i, &features->sections[i]);
    pipe_add_feature(out, FEATURE_END, &(struct blob){0});
    /* The tracing data follows its record, and does not count in the record's size. */
    if (tracing->length) {
        pipe_add_header(out, TYPE_TRACING_DATA, sizeof(uint64_t));
        blob_add_64(out, blob_padded_size(tracing->length));
        blob_add_padded(out, tracing->bytes, tracing->length);
    }
}
