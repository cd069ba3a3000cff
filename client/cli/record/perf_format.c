/* SPDX-License-Identifier: MIT */
/*
 * A perf.data file holds, in order: a header, each event's id, the events' attributes, the records,
 * a table of the features whose bits the header sets, and those features. Ids count from 1.
 */
#include "client/cli/record/perf_format.h"

#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum {
    HEADER_SIZE = 104,
    SECTION_SIZE = 16, /* an offset and a size */
    /* Use an old attr size, since an older perf might refuse the size in this build's headers. */
    ATTR_SIZE = PERF_ATTR_SIZE_VER5,
    TYPE_FINISHED_ROUND = 68,
};

enum feature {
    FEATURE_HOSTNAME = 3,
    FEATURE_OS_RELEASE,
    FEATURE_VERSION,
    FEATURE_ARCH,
    FEATURE_CPU_COUNTS,
    FEATURE_MEMORY = 10,
    FEATURE_COMMAND_LINE,
    FEATURE_EVENT_NAMES,
    FEATURE_BRANCH_STACK = 15,
};

static struct perf_event_attr attr_describe(const struct pmuc_request *request,
                                            const struct pmuc_encoding *event)
{
    return (struct perf_event_attr){
        /* Write a tracepoint as raw: perf would need its format, which the broker withholds. */
        .type = event->type == PERF_TYPE_TRACEPOINT ? PERF_TYPE_RAW : event->type,
        .size = ATTR_SIZE,
        .config = event->config,
        .config1 = event->config1,
        .config2 = event->config2,
        .freq = request->sample_frequency > 0,
        .sample_period =
            request->sample_frequency ? request->sample_frequency : request->sample_period,
        .sample_type =
            PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
            PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
            (request->sample_fields & PMUC_SAMPLE_ADDRESS ? PERF_SAMPLE_ADDR : 0U) |
            (request->sample_fields & PMUC_SAMPLE_CALLCHAIN ? PERF_SAMPLE_CALLCHAIN : 0U) |
            (request->branch_filter ? PERF_SAMPLE_BRANCH_STACK : 0U),
        .branch_sample_type = request->branch_filter,
        .exclude_user = event->exclude_user != 0,
        .exclude_kernel = event->exclude_kernel != 0,
        .exclude_hv = event->exclude_hv != 0,
        .precise_ip = event->precise & 3,
        .mmap = 1,
        .mmap2 = 1,
        .comm = 1,
        .comm_exec = 1,
        .task = 1,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

static struct blob *feature_begin(struct perf_format *format, enum feature feature)
{
    format->feature_bits |= UINT64_C(1) << feature;
    return &format->features[feature];
}

static void feature_add_text(struct blob *feature, const char *text)
{
    blob_add_32(feature, (uint32_t)blob_text_size(text));
    blob_add_text(feature, text);
}

static void features_describe_machine(struct perf_format *format)
{
    struct blob *cpus = feature_begin(format, FEATURE_CPU_COUNTS);
    struct utsname system = {0};

    uname(&system);
    feature_add_text(feature_begin(format, FEATURE_HOSTNAME), system.nodename);
    feature_add_text(feature_begin(format, FEATURE_OS_RELEASE), system.release);
    feature_add_text(feature_begin(format, FEATURE_VERSION), "pmuctl " PMUBROKER_VERSION);
    feature_add_text(feature_begin(format, FEATURE_ARCH), system.machine);
    blob_add_32(cpus, (uint32_t)sysconf(_SC_NPROCESSORS_CONF));
    blob_add_32(cpus, (uint32_t)sysconf(_SC_NPROCESSORS_ONLN));
    blob_add_64(feature_begin(format, FEATURE_MEMORY),
                (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 1024);
}

static void features_describe_command(struct perf_format *format, char *const *words)
{
    struct blob *line = feature_begin(format, FEATURE_COMMAND_LINE);
    uint32_t count = 0;

    while (words[count])
        count++;
    blob_add_32(line, count + 1);
    feature_add_text(line, "pmuctl");
    for (; *words; words++)
        feature_add_text(line, *words);
}

void perf_format_init(struct perf_format *format, const struct pmuc_request *request,
                      const struct pmuc_encoding *events, size_t n_events, char *const *words)
{
    *format = (struct perf_format){.sample_fields = request->sample_fields,
                                   .branch_filter = request->branch_filter,
                                   .n_events = n_events};

    struct blob *names = feature_begin(format, FEATURE_EVENT_NAMES);
    blob_add_32(names, (uint32_t)n_events);
    blob_add_32(names, ATTR_SIZE);
    for (size_t i = 0; i < n_events; i++) {
        const struct perf_event_attr attr = attr_describe(request, &events[i]);

        blob_add(&format->attrs, &attr, ATTR_SIZE);
        blob_add_64(&format->attrs, HEADER_SIZE + i * sizeof(uint64_t));
        blob_add_64(&format->attrs, sizeof(uint64_t));

        blob_add(names, &attr, ATTR_SIZE);
        blob_add_32(names, 1);
        feature_add_text(names, events[i].name);
        blob_add_64(names, i + 1);
    }
    features_describe_machine(format);
    features_describe_command(format, words);
    /* Omit this feature for LBR call stacks, since it puts perf report in branch mode. */
    if (request->branch_filter && !(request->branch_filter & PMUC_BRANCH_CALL_STACK))
        feature_begin(format, FEATURE_BRANCH_STACK);
}

void perf_format_clear(struct perf_format *format)
{
    blob_clear(&format->attrs);
    for (size_t i = 0; i < PERF_FEATURES; i++)
        blob_clear(&format->features[i]);
}

void perf_format_head(const struct perf_format *format, uint64_t data_size, struct blob *out)
{
    const uint64_t attrs_at = HEADER_SIZE + format->n_events * sizeof(uint64_t);
    const struct {
        char magic[8];
        uint64_t size, attr_size;
        uint64_t attrs[2], data[2], unused[2];
        uint64_t feature_bits[4];
    } header = {
        .magic = {'P', 'E', 'R', 'F', 'I', 'L', 'E', '2'},
        .size = HEADER_SIZE,
        .attr_size = ATTR_SIZE + SECTION_SIZE,
        .attrs = {attrs_at, format->attrs.length},
        .data = {attrs_at + format->attrs.length, data_size},
        .feature_bits = {format->feature_bits},
    };

    _Static_assert(sizeof header == HEADER_SIZE, "the header has no padding");
    blob_add(out, &header, sizeof header);
    for (size_t i = 0; i < format->n_events; i++)
        blob_add_64(out, i + 1);
    blob_add(out, format->attrs.bytes, format->attrs.length);
}

void perf_format_tail(const struct perf_format *format, uint64_t offset, struct blob *out)
{
    offset += (uint64_t)__builtin_popcountll(format->feature_bits) * SECTION_SIZE;
    for (size_t i = 0; i < PERF_FEATURES; i++) {
        if (!(format->feature_bits >> i & 1))
            continue;
        blob_add_64(out, offset);
        blob_add_64(out, format->features[i].length);
        offset += format->features[i].length;
    }
    for (size_t i = 0; i < PERF_FEATURES; i++)
        if (format->feature_bits >> i & 1)
            blob_add(out, format->features[i].bytes, format->features[i].length);
}

/* Packs two consecutive 32-bit fields. proto/stream.c asserts that the machine is little-endian. */
static uint64_t pair(int32_t first, int32_t second)
{
    return (uint32_t)first | (uint64_t)(uint32_t)second << 32;
}

#define ADD_WORDS(out, ...)                                                                        \
    blob_add(out, (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

static struct perf_event_header sample_add(const struct perf_format *format,
                                           const struct pmuc_record *sample, struct blob *out)
{
    static const uint16_t modes[2][2] = {
        {PERF_RECORD_MISC_USER, PERF_RECORD_MISC_KERNEL},
        {PERF_RECORD_MISC_GUEST_USER, PERF_RECORD_MISC_GUEST_KERNEL},
    };
    uint16_t misc = modes[!!(sample->flags & PMUC_IN_GUEST)][!!(sample->flags & PMUC_IN_KERNEL)];

    ADD_WORDS(out, sample->event + 1U, sample->ip, pair(sample->pid, sample->tid), sample->time);
    if (format->sample_fields & PMUC_SAMPLE_ADDRESS)
        blob_add_64(out, sample->address);
    ADD_WORDS(out, pair(sample->cpu, 0), sample->period);
    if (format->sample_fields & PMUC_SAMPLE_CALLCHAIN) {
        blob_add_64(out, sample->n_callchain);
        blob_add(out, sample->callchain, sample->n_callchain * sizeof *sample->callchain);
    }
    if (format->branch_filter) {
        blob_add_64(out, sample->n_branches);
        blob_add(out, sample->branches, sample->n_branches * sizeof *sample->branches);
    }
    if (sample->flags & PMUC_EXACT_IP)
        misc |= PERF_RECORD_MISC_EXACT_IP;
    return (struct perf_event_header){.type = PERF_RECORD_SAMPLE, .misc = misc};
}

static struct perf_event_header mapping_add(const struct pmuc_record *mapping, struct blob *out)
{
    ADD_WORDS(out, pair(mapping->pid, mapping->tid), mapping->address, mapping->length,
              mapping->offset,
              pair((int32_t)major(mapping->device), (int32_t)minor(mapping->device)),
              mapping->inode, 0, pair(PROT_READ | PROT_EXEC, MAP_PRIVATE));
    blob_add_text(out, mapping->name);
    return (struct perf_event_header){
        .type = PERF_RECORD_MMAP2,
        .misc = mapping->flags & PMUC_IN_KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER};
}

/* Appends the record's body, and returns its header without a size. Type 0 means no record. */
static struct perf_event_header body_add(const struct perf_format *format,
                                         const struct pmuc_record *record, struct blob *out)
{
    switch (record->type) {
    case PMUC_RECORD_SAMPLE:
        return sample_add(format, record, out);
    case PMUC_RECORD_MAPPING:
        return mapping_add(record, out);
    case PMUC_RECORD_COMMAND:
        blob_add_64(out, pair(record->pid, record->tid));
        blob_add_text(out, record->name);
        return (struct perf_event_header){
            .type = PERF_RECORD_COMM,
            .misc = record->flags & PMUC_BY_EXEC ? PERF_RECORD_MISC_COMM_EXEC : 0};
    case PMUC_RECORD_FORK:
    case PMUC_RECORD_EXIT:
        ADD_WORDS(out, pair(record->pid, record->parent_pid), pair(record->tid, record->parent_tid),
                  record->time);
        return (struct perf_event_header){
            .type = record->type == PMUC_RECORD_FORK ? PERF_RECORD_FORK : PERF_RECORD_EXIT};
    case PMUC_RECORD_LOST:
        ADD_WORDS(out, record->event + 1U, record->lost);
        return (struct perf_event_header){.type = PERF_RECORD_LOST};
    case PMUC_RECORD_THROTTLED:
        ADD_WORDS(out, record->time, record->event + 1U, record->event + 1U);
        return (struct perf_event_header){.type = PERF_RECORD_THROTTLE};
    default:
        return (struct perf_event_header){0};
    }
}

void perf_format_record(const struct perf_format *format, const struct pmuc_record *record,
                        struct blob *out)
{
    const size_t start = out->length;

    blob_add_64(out, 0);

    struct perf_event_header header = body_add(format, record, out);
    if (header.type == 0) {
        out->length = start;
        return;
    }
    /* perf rejects an unknown id, so a task record that belongs to no event gets the first id. */
    if (header.type != PERF_RECORD_SAMPLE)
        ADD_WORDS(out, pair(record->pid, record->tid), record->time, pair(record->cpu, 0),
                  record->event < format->n_events ? record->event + 1U : 1);
    header.size = (uint16_t)(out->length - start);
    memcpy(out->bytes + start, &header, sizeof header);
}

void perf_format_round(struct blob *out)
{
    const struct perf_event_header header = {.type = TYPE_FINISHED_ROUND, .size = sizeof header};

    blob_add(out, &header, sizeof header);
}

size_t perf_format_record_size(const uint8_t *bytes)
{
    struct perf_event_header header;

    memcpy(&header, bytes, sizeof header);
    return header.size;
}
