/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/raw_record.h"

#include <sys/param.h>
#include <sys/sysmacros.h>

enum {
    WORD = sizeof(uint64_t),
    SAMPLE_TIME_AT = 4 * WORD, /* after the header, the id, the ip and the pid/tid */
    TRAILER_SIZE = 3 * WORD,   /* the sample_id of other records: pid/tid, time and id */
};

struct cursor {
    const struct ring *ring;
    size_t at;
};

void raw_record_set_attr(struct perf_event_attr *attr, const struct sampler_spec *spec,
                         bool sideband)
{
    attr->sample_id_all = 1;
    attr->sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    if (sideband) {
        attr->mmap = attr->mmap2 = attr->comm = attr->comm_exec = attr->task = 1;
        return;
    }
    attr->freq = spec->frequency != 0;
    attr->sample_period = attr->freq ? spec->frequency : spec->period;
    /* A kernel may demand kernel-mode privilege for kernel frames, even with exclude_kernel. */
    attr->exclude_callchain_kernel = !spec->kernel_chains || attr->exclude_kernel;
    /*
     * PERF_SAMPLE_PERIOD is set only in frequency mode. With it, a software event that has a fixed
     * period would sample every occurrence.
     */
    attr->sample_type |= PERF_SAMPLE_IP | (attr->freq ? PERF_SAMPLE_PERIOD : 0) |
                         (spec->fields & PMUC_SAMPLE_ADDRESS ? PERF_SAMPLE_ADDR : 0) |
                         (spec->fields & PMUC_SAMPLE_CALLCHAIN ? PERF_SAMPLE_CALLCHAIN : 0) |
                         (spec->needs_cgroup ? PERF_SAMPLE_CGROUP : 0);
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

static const char *cursor_name(const struct cursor *cursor, char name[PATH_MAX])
{
    const size_t room = ring_header(cursor->ring).size - cursor->at - TRAILER_SIZE;
    const size_t length = MIN(room, PATH_MAX - 1);

    ring_copy(cursor->ring, cursor->at, name, length);
    name[length] = '\0';
    return name;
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

static void raw_record_read_sample(struct raw_record *raw, struct cursor *cursor,
                                   const struct sampler_spec *spec, bool has_branches)
{
    struct pmuc_record *record = &raw->record;

    record->type = PMUC_RECORD_SAMPLE;
    cursor->at += WORD; /* skip the id */
    record->ip = cursor_word(cursor);
    cursor_pair(cursor, &record->pid, &record->tid);
    cursor->at += WORD; /* skip the time */
    if (spec->fields & PMUC_SAMPLE_ADDRESS)
        record->address = cursor_word(cursor);
    record->period = spec->frequency ? cursor_word(cursor) : spec->period;
    if (spec->fields & PMUC_SAMPLE_CALLCHAIN)
        record->n_callchain = cursor_array(cursor, raw->callchain, WORD, RAW_RECORD_CHAIN_MAX);
    if (has_branches)
        record->n_branches = cursor_array(cursor, raw->branches, sizeof(struct perf_branch_entry),
                                          RAW_RECORD_BRANCHES_MAX);
    if (spec->needs_cgroup)
        raw->cgroup = cursor_word(cursor);
}

static void record_read_mapping(struct pmuc_record *record, struct cursor *cursor,
                                char name[PATH_MAX])
{
    int32_t high, low;

    record->type = PMUC_RECORD_MAPPING;
    cursor_pair(cursor, &record->pid, &record->tid);
    record->address = cursor_word(cursor);
    record->length = cursor_word(cursor);
    record->offset = cursor_word(cursor);
    cursor_pair(cursor, &high, &low);
    record->inode = cursor_word(cursor);
    record->device = makedev((unsigned)high, (unsigned)low);
    cursor->at += 2UL * WORD; /* skip ino_generation, prot and flags */
    record->name = cursor_name(cursor, name);
}

bool raw_record_read(struct raw_record *raw, const struct ring *ring,
                     const struct sampler_spec *spec, bool has_branches, char name[PATH_MAX])
{
    const struct perf_event_header header = ring_header(ring);
    struct pmuc_record *record = &raw->record;
    struct cursor cursor = {ring, WORD};

    *record = (struct pmuc_record){.callchain = raw->callchain, .branches = raw->branches};
    raw->cgroup = 0;
    switch (header.type) {
    case PERF_RECORD_SAMPLE:
        record->flags = sample_flags(header.misc);
        raw_record_read_sample(raw, &cursor, spec, has_branches);
        return true;
    case PERF_RECORD_MMAP2:
        record_read_mapping(record, &cursor, name);
        return true;
    case PERF_RECORD_COMM:
        record->type = PMUC_RECORD_COMMAND;
        record->flags = header.misc & PERF_RECORD_MISC_COMM_EXEC ? PMUC_BY_EXEC : 0;
        cursor_pair(&cursor, &record->pid, &record->tid);
        record->name = cursor_name(&cursor, name);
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
