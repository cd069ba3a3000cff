/* SPDX-License-Identifier: MIT */
#include "client/cli/record/perf_records.h"

#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

enum {
    TYPE_FINISHED_ROUND = 68,
    MISC_MMAP_BUILD_ID = 1 << 14, /* from Linux 5.12 */
};

/* Packs two consecutive 32-bit fields. proto/stream.c asserts that the machine is little-endian. */
static uint64_t pair(int32_t first, int32_t second)
{
    return (uint32_t)first | (uint64_t)(uint32_t)second << 32;
}

#define ADD_WORDS(out, ...)                                                                        \
    blob_add(out, (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}))

/* Only the bytes that the kernel could read are written. `start` is where the record begins. */
static void sample_add_stack(const struct pmuc_record *sample, size_t start, struct blob *out)
{
    enum {
        LATER_WORDS = 5 /* the two sizes, and the three fields that may follow */
    };

    blob_add_64(out, sample->user_regs_abi);
    if (sample->user_regs_abi)
        blob_add(out, sample->user_regs, sample->n_user_regs * sizeof *sample->user_regs);

    const size_t used = out->length - start + LATER_WORDS * sizeof(uint64_t);
    const size_t size = MIN(sample->user_stack_size, UINT16_MAX - MIN(used, UINT16_MAX)) / 8 * 8;
    blob_add_64(out, size);
    if (size) {
        blob_add(out, sample->user_stack, size);
        blob_add_64(out, size);
    }
}

static struct perf_event_header sample_add(const struct pmuc_encoding *event,
                                           const struct pmuc_record *sample, struct blob *out)
{
    static const uint16_t modes[2][2] = {
        {PERF_RECORD_MISC_USER, PERF_RECORD_MISC_KERNEL},
        {PERF_RECORD_MISC_GUEST_USER, PERF_RECORD_MISC_GUEST_KERNEL},
    };
    const uint32_t fields = event->sample_fields;
    const size_t start = out->length - sizeof(struct perf_event_header);
    uint16_t misc = modes[!!(sample->flags & PMUC_IN_GUEST)][!!(sample->flags & PMUC_IN_KERNEL)];

    ADD_WORDS(out, sample->event + 1U, sample->ip, pair(sample->pid, sample->tid), sample->time);
    if (fields & PMUC_SAMPLE_ADDRESS)
        blob_add_64(out, sample->address);
    ADD_WORDS(out, pair(sample->cpu, 0), sample->period);
    if (fields & PMUC_SAMPLE_COUNTS) {
        blob_add_64(out, sample->n_counts);
        for (uint32_t i = 0; i < sample->n_counts; i++)
            ADD_WORDS(out, sample->counts[i].value, sample->counts[i].event + 1);
    }
    if (fields & PMUC_SAMPLE_CALLCHAIN) {
        blob_add_64(out, sample->n_callchain);
        blob_add(out, sample->callchain, sample->n_callchain * sizeof *sample->callchain);
    }
    if (fields & PMUC_SAMPLE_RAW) {
        /* Like the kernel, give a sample that has no fields 4 bytes, which align what follows. */
        blob_add_32(out, sample->data_size ? sample->data_size : 4);
        blob_add(out, sample->data, sample->data_size);
        if (!sample->data_size)
            blob_add_32(out, 0);
    }
    if (event->branch_filter) {
        blob_add_64(out, sample->n_branches);
        blob_add(out, sample->branches, sample->n_branches * sizeof *sample->branches);
    }
    if (fields & PMUC_SAMPLE_USER_STACK)
        sample_add_stack(sample, start, out);
    if (fields & PMUC_SAMPLE_WEIGHT)
        blob_add_64(out, sample->weight);
    if (fields & PMUC_SAMPLE_DATA_SOURCE)
        blob_add_64(out, sample->data_source);
    if (fields & PMUC_SAMPLE_CGROUP)
        blob_add_64(out, sample->cgroup_id);
    if (sample->flags & PMUC_EXACT_IP)
        misc |= PERF_RECORD_MISC_EXACT_IP;
    return (struct perf_event_header){.type = PERF_RECORD_SAMPLE, .misc = misc};
}

static struct perf_event_header mapping_add(const struct pmuc_record *mapping, struct blob *out)
{
    const bool is_data = mapping->flags & MAPPING_OF_DATA;
    const struct build_id id = build_id_of_bytes(mapping->data, mapping->data_size);

    ADD_WORDS(out, pair(mapping->pid, mapping->tid), mapping->address, mapping->length,
              mapping->offset);
    if (id.size) {
        blob_add_32(out, id.size);
        blob_add(out, id.bytes, sizeof id.bytes);
    } else {
        ADD_WORDS(out, pair((int32_t)major(mapping->device), (int32_t)minor(mapping->device)),
                  mapping->inode, mapping->inode_generation);
    }
    blob_add_64(out, pair(is_data ? PROT_READ : PROT_READ | PROT_EXEC, MAP_PRIVATE));
    blob_add_text(out, mapping->name);
    return (struct perf_event_header){
        .type = PERF_RECORD_MMAP2,
        .misc =
            (mapping->flags & PMUC_IN_KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
            (is_data ? PERF_RECORD_MISC_MMAP_DATA : 0) | (id.size ? MISC_MMAP_BUILD_ID : 0)};
}

static struct perf_event_header switch_add(const struct perf_format *format,
                                           const struct pmuc_record *record, struct blob *out)
{
    if (format->is_cpu_wide)
        blob_add_64(out, pair(record->other_pid, record->other_tid));
    return (struct perf_event_header){
        .type = format->is_cpu_wide ? PERF_RECORD_SWITCH_CPU_WIDE : PERF_RECORD_SWITCH,
        .misc = (record->flags & PMUC_SWITCH_OUT ? PERF_RECORD_MISC_SWITCH_OUT : 0) |
                (record->flags & PMUC_RUNNABLE ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0)};
}

/* Appends the record's body, and returns its header without a size. Type 0 means no record. */
static struct perf_event_header body_add(const struct perf_format *format,
                                         const struct pmuc_record *record, struct blob *out)
{
    switch (record->type) {
    case PMUC_RECORD_SAMPLE:
        return sample_add(&format->events[record->event], record, out);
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
    case PMUC_RECORD_SWITCH:
        return switch_add(format, record, out);
    case PMUC_RECORD_CGROUP:
        blob_add_64(out, record->cgroup_id);
        blob_add_text(out, record->name);
        return (struct perf_event_header){.type = PERF_RECORD_CGROUP};
    default:
        return (struct perf_event_header){0};
    }
}

void perf_records_add(const struct perf_format *format, const struct pmuc_record *record,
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

void perf_records_add_round(struct blob *out)
{
    const struct perf_event_header header = {.type = TYPE_FINISHED_ROUND, .size = sizeof header};

    blob_add(out, &header, sizeof header);
}

size_t perf_records_size(const uint8_t *bytes)
{
    struct perf_event_header header;

    memcpy(&header, bytes, sizeof header);
    return header.size;
}
