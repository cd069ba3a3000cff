/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/raw_record.h"

#include <limits.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "proto/sample_type.h"

enum {
    WORD = sizeof(uint64_t),
    SAMPLE_TIME_AT = 4 * WORD, /* after the header, the id, the ip and the pid/tid */
    TRAILER_SIZE = 3 * WORD,   /* the sample_id of other records: pid/tid, time and id */
    MISC_BUILD_ID = 1 << 14,   /* PERF_RECORD_MISC_MMAP_BUILD_ID, from Linux 5.12 */
    BUILD_ID_MAX = 20,
};

struct cursor {
    const struct ring *ring;
    size_t at;
};

/* Headers before Linux 5.12 lack attr.build_id, which is bit 34 of the word after read_format. */
static void attr_ask_for_build_ids(struct perf_event_attr *attr)
{
    ((uint8_t *)attr)[offsetof(struct perf_event_attr, read_format) + WORD + 34 / 8] |= 1 << 34 % 8;
}

static void attr_set_sampling(struct perf_event_attr *attr, const struct sampler_spec *spec,
                              const struct sample_format *format)
{
    attr->freq = format->frequency != 0;
    attr->sample_period = attr->freq ? format->frequency : format->period;
    /* A kernel may demand kernel-mode privilege for kernel frames, even with exclude_kernel. */
    attr->exclude_callchain_kernel = !spec->kernel_chains || attr->exclude_kernel;
    attr->exclude_callchain_user = format->stack_size != 0;
    attr->sample_max_stack = (uint16_t)format->max_stack;
    attr->sample_regs_user = format->stack_size ? USER_REGS_MASK : 0;
    attr->sample_stack_user = format->stack_size;
    attr->sample_type |= PERF_SAMPLE_IP | (spec->needs_cgroup ? PERF_SAMPLE_CGROUP : 0);
    /*
     * With PERF_SAMPLE_PERIOD, a software event that has a fixed period samples every hit. Without
     * it, a tracepoint whose hits have a weight, as sched_stat_runtime's do, samples a hit again
     * and again.
     */
    if (attr->freq || (attr->type == PERF_TYPE_TRACEPOINT && format->period == 1))
        attr->sample_type |= PERF_SAMPLE_PERIOD;
    attr->sample_type |= sample_type_of_fields(format->fields);
    /* The ids tell the group's own events from the others in its pack. */
    if (format->fields & PMUC_SAMPLE_COUNTS)
        attr->read_format |= PERF_FORMAT_GROUP | PERF_FORMAT_ID;
}

void raw_record_set_attr(struct perf_event_attr *attr, const struct sampler_spec *spec,
                         enum encoding_role role, uint32_t tag)
{
    attr->sample_id_all = 1;
    attr->sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    attr->context_switch = role == ROLE_SWITCHES;
    if (role == ROLE_SAMPLED)
        attr_set_sampling(attr, spec, sampler_spec_format(spec, tag));
    if (role != ROLE_SIDEBAND)
        return;
    attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 1;
    attr->cgroup = spec->reports_cgroups;
    if (spec->wants_build_ids)
        attr_ask_for_build_ids(attr);
}

size_t read_format_stride(uint64_t read_format)
{
    return 1 + (size_t)__builtin_popcountll(read_format & (PERF_FORMAT_ID | FORMAT_LOST));
}

uint64_t raw_record_time(const struct ring *ring)
{
    const struct perf_event_header header = ring_header(ring);

    return ring_word(ring,
                     header.type == PERF_RECORD_SAMPLE ? SAMPLE_TIME_AT : header.size - 2U * WORD);
}

uint64_t raw_record_event_id(const struct ring *ring)
{
    const struct perf_event_header header = ring_header(ring);

    return ring_word(ring, header.type == PERF_RECORD_SAMPLE ? WORD : (size_t)header.size - WORD);
}

static uint64_t cursor_word(struct cursor *cursor)
{
    cursor->at += WORD;
    return ring_word(cursor->ring, cursor->at - WORD);
}

static void cursor_pair(struct cursor *cursor, int32_t *first, int32_t *second)
{
    const uint64_t word = cursor_word(cursor);
    int32_t halves[2];

    memcpy(halves, &word, sizeof halves);
    *first = halves[0];
    *second = halves[1];
}

bool raw_record_is_exec(const struct ring *ring, pid_t process)
{
    const struct perf_event_header header = ring_header(ring);
    struct cursor cursor = {ring, WORD};
    pid_t pid, tid;

    cursor_pair(&cursor, &pid, &tid);
    return header.type == PERF_RECORD_COMM && (header.misc & PERF_RECORD_MISC_COMM_EXEC) &&
           pid == process;
}

/* Reads a length and that many items. Returns how many fitted in `out`. */
static uint32_t cursor_array(struct cursor *cursor, void *out, size_t item_size, size_t most)
{
    const size_t n = cursor_word(cursor);

    ring_copy(cursor->ring, cursor->at, out, MIN(n, most) * item_size);
    cursor->at += n * item_size;
    return (uint32_t)MIN(n, most);
}

static const char *cursor_name(const struct cursor *cursor, struct raw_record *raw)
{
    const size_t room = ring_header(cursor->ring).size - cursor->at - TRAILER_SIZE;
    const size_t length = MIN(room, PATH_MAX - 1);
    char *name = (char *)raw->bytes + raw->record.data_size;

    ring_copy(cursor->ring, cursor->at, name, length);
    name[length] = '\0';
    return name;
}

/* Returns whether the record has `size` more bytes. */
static bool cursor_has(const struct cursor *cursor, uint64_t size)
{
    const size_t end = ring_header(cursor->ring).size;

    return cursor->at <= end && size <= end - cursor->at;
}

static uint32_t sample_flags(unsigned misc)
{
    const uint32_t exact = misc & PERF_RECORD_MISC_EXACT_IP ? PMUC_EXACT_IP : 0;

    switch (misc & PERF_RECORD_MISC_CPUMODE_MASK) {
    case PERF_RECORD_MISC_USER:
        return exact;
    case PERF_RECORD_MISC_GUEST_USER:
        return exact | PMUC_IN_GUEST;
    case PERF_RECORD_MISC_GUEST_KERNEL:
        return exact | PMUC_IN_GUEST | PMUC_IN_KERNEL;
    default:
        return exact | PMUC_IN_KERNEL;
    }
}

static bool cursor_counts(struct cursor *cursor, struct raw_record *raw, uint64_t read_format)
{
    const size_t stride = read_format_stride(read_format), n = cursor_word(cursor);

    if (n > PMU_GROUP_MAX)
        return false;
    cursor->at += read_format & FORMAT_TIMES ? 2U * WORD : 0;
    for (size_t e = 0; e < n; e++, cursor->at += stride * WORD)
        raw->counts[e] = (struct pmuc_sample_count){
            .value = ring_word(cursor->ring, cursor->at),
            .event = ring_word(cursor->ring, cursor->at + WORD),
        };
    raw->record.n_counts = (uint32_t)n;
    return true;
}

static bool cursor_tracepoint_fields(struct cursor *cursor, struct raw_record *raw)
{
    const uint32_t size = (uint32_t)ring_word(cursor->ring, cursor->at);

    cursor->at += sizeof size;
    if (!cursor_has(cursor, size))
        return false;
    ring_copy(cursor->ring, cursor->at, raw->bytes, size);
    cursor->at += size;
    raw->record.data_size = size;
    return true;
}

/* The kernel reserves the whole stack size. Past the used part, that holds older records. */
static bool cursor_user_state(struct cursor *cursor, struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;
    uint8_t *stack = raw->bytes + record->data_size;

    record->user_regs_abi = (uint32_t)cursor_word(cursor);
    while (record->user_regs_abi && record->n_user_regs < __builtin_popcountll(USER_REGS_MASK))
        raw->user_regs[record->n_user_regs++] = cursor_word(cursor);

    const uint64_t reserved = cursor_word(cursor);
    if (!cursor_has(cursor, reserved))
        return false;
    const uint64_t used = MIN(reserved, ring_word(cursor->ring, cursor->at + reserved));
    ring_copy(cursor->ring, cursor->at, stack, used);
    cursor->at += reserved ? reserved + WORD : 0;
    record->user_stack = stack;
    record->user_stack_size = (uint32_t)used;
    return true;
}

static struct pmuc_record *raw_record_reset(struct raw_record *raw)
{
    raw->cgroup = 0;
    raw->record = (struct pmuc_record){.callchain = raw->callchain,
                                       .branches = raw->branches,
                                       .counts = raw->counts,
                                       .user_regs = raw->user_regs,
                                       .data = raw->bytes};
    return &raw->record;
}

bool raw_record_read_sample(struct raw_record *raw, const struct ring *ring,
                            const struct sample_layout *layout)
{
    struct pmuc_record *record = raw_record_reset(raw);
    struct cursor cursor = {ring, 2UL * WORD}; /* after the header and the id */
    const uint64_t type = layout->sample_type;

    record->flags = sample_flags(ring_header(ring).misc);
    record->ip = cursor_word(&cursor);
    cursor_pair(&cursor, &record->pid, &record->tid);
    cursor.at += WORD; /* skip the time */
    if (type & PERF_SAMPLE_ADDR)
        record->address = cursor_word(&cursor);
    if (type & PERF_SAMPLE_PERIOD)
        record->period = cursor_word(&cursor);
    if ((type & PERF_SAMPLE_READ) && !cursor_counts(&cursor, raw, layout->read_format))
        return false;
    if ((type & PERF_SAMPLE_READ) && layout->is_inherited)
        record->flags |= PMUC_TASK_COUNTS;
    if (type & PERF_SAMPLE_CALLCHAIN)
        record->n_callchain = cursor_array(&cursor, raw->callchain, WORD, RAW_RECORD_CHAIN_MAX);
    if ((type & PERF_SAMPLE_RAW) && !cursor_tracepoint_fields(&cursor, raw))
        return false;
    if (type & PERF_SAMPLE_BRANCH_STACK)
        record->n_branches = cursor_array(&cursor, raw->branches, sizeof(struct perf_branch_entry),
                                          RAW_RECORD_BRANCHES_MAX);
    if ((type & PERF_SAMPLE_STACK_USER) && !cursor_user_state(&cursor, raw))
        return false;
    if (type & PERF_SAMPLE_WEIGHT)
        record->weight = cursor_word(&cursor);
    if (type & PERF_SAMPLE_DATA_SRC)
        record->data_source = cursor_word(&cursor);
    if (type & PERF_SAMPLE_CGROUP)
        raw->cgroup = cursor_word(&cursor);
    return cursor_has(&cursor, 0);
}

static void cursor_mapping(struct cursor *cursor, struct raw_record *raw, bool has_build_id)
{
    struct pmuc_record *record = &raw->record;
    int32_t high, low;

    record->type = PMUC_RECORD_MAPPING;
    cursor_pair(cursor, &record->pid, &record->tid);
    record->address = cursor_word(cursor);
    record->length = cursor_word(cursor);
    record->offset = cursor_word(cursor);
    if (has_build_id) {
        /* A byte of size and three unused ones come before the id. */
        record->data_size = MIN((uint8_t)ring_word(cursor->ring, cursor->at), BUILD_ID_MAX);
        ring_copy(cursor->ring, cursor->at + 4, raw->bytes, record->data_size);
        cursor->at += 3UL * WORD;
    } else {
        cursor_pair(cursor, &high, &low);
        record->device = makedev((unsigned)high, (unsigned)low);
        record->inode = cursor_word(cursor);
        record->inode_generation = cursor_word(cursor);
    }
    cursor->at += WORD; /* skip prot and flags */
    record->name = cursor_name(cursor, raw);
}

static void cursor_switch(struct cursor *cursor, struct pmuc_record *record)
{
    const struct perf_event_header header = ring_header(cursor->ring);

    record->type = PMUC_RECORD_SWITCH;
    record->flags = (header.misc & PERF_RECORD_MISC_SWITCH_OUT ? PMUC_SWITCH_OUT : 0U) |
                    (header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? PMUC_RUNNABLE : 0U);
    if (header.type == PERF_RECORD_SWITCH_CPU_WIDE)
        cursor_pair(cursor, &record->other_pid, &record->other_tid);
    cursor_pair(cursor, &record->pid, &record->tid);
}

bool raw_record_read_other(struct raw_record *raw, const struct ring *ring,
                           const struct sampler_spec *spec)
{
    const struct perf_event_header header = ring_header(ring);
    struct pmuc_record *record = raw_record_reset(raw);
    struct cursor cursor = {ring, WORD};

    switch (header.type) {
    case PERF_RECORD_MMAP2:
        /* The kernel can leave the flag set by an earlier listener that asked for build ids. */
        cursor_mapping(&cursor, raw, spec->wants_build_ids && (header.misc & MISC_BUILD_ID));
        return true;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        cursor_switch(&cursor, record);
        return true;
    case PERF_RECORD_CGROUP:
        record->type = PMUC_RECORD_CGROUP;
        record->cgroup_id = cursor_word(&cursor);
        record->name = cursor_name(&cursor, raw);
        return true;
    case PERF_RECORD_COMM:
        record->type = PMUC_RECORD_COMMAND;
        record->flags = header.misc & PERF_RECORD_MISC_COMM_EXEC ? PMUC_BY_EXEC : 0;
        cursor_pair(&cursor, &record->pid, &record->tid);
        record->name = cursor_name(&cursor, raw);
        return true;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->type = header.type == PERF_RECORD_FORK ? PMUC_RECORD_FORK : PMUC_RECORD_EXIT;
        cursor_pair(&cursor, &record->pid, &record->parent_pid);
        cursor_pair(&cursor, &record->tid, &record->parent_tid);
        return true;
    case PERF_RECORD_LOST:
        cursor.at += WORD; /* skip the id */
        /* fall through */
    case PERF_RECORD_LOST_SAMPLES:
        record->type = PMUC_RECORD_LOST;
        record->lost = cursor_word(&cursor);
        return true;
    case PERF_RECORD_THROTTLE:
        record->type = PMUC_RECORD_THROTTLED;
        return true;
    default:
        return false;
    }
}
