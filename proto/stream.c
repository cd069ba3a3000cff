/* SPDX-License-Identifier: MIT */
#include "proto/stream.h"

#include <errno.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "records are copied as they are");

enum {
    WORDS = 9,
    MEMBERS = 12,
};

struct head {
    uint32_t size;
    uint16_t type;
    uint16_t head_size;
    uint32_t flags, event;
    int32_t pid, tid, cpu;
    uint16_t n_callchain, n_branches;
    uint32_t name_size, data_size;
    uint64_t time;
    uint8_t words[WORDS * 8]; /* the members that the type's layout lists */
};

/* For each record type, the members of struct pmuc_record that follow the common head. */
#define AT(member)                                                                                 \
    {                                                                                              \
        offsetof(struct pmuc_record, member), sizeof((struct pmuc_record){0}.member)               \
    }
static const struct layout {
    size_t n_always; /* any later words are left out from where all the rest are 0 */
    struct member {
        size_t offset, size;
    } members[MEMBERS]; /* a size of 0 ends the list */
} layouts[] = {
    [PMUC_RECORD_SAMPLE] = {3,
                            {AT(ip), AT(period), AT(address), AT(cgroup_id), AT(weight),
                             AT(data_source), AT(counter_id), AT(n_counts), AT(user_regs_abi),
                             AT(n_user_regs), AT(user_stack_size)}},
    [PMUC_RECORD_MAPPING] = {5,
                             {AT(address), AT(length), AT(offset), AT(inode), AT(device),
                              AT(inode_generation)}},
    [PMUC_RECORD_FORK] = {1, {AT(parent_pid), AT(parent_tid)}},
    [PMUC_RECORD_EXIT] = {1, {AT(parent_pid), AT(parent_tid)}},
    [PMUC_RECORD_LOST] = {1, {AT(lost)}},
    [PMUC_RECORD_TRACE] = {1, {AT(offset)}},
    [PMUC_RECORD_SWITCH] = {1, {AT(other_pid), AT(other_tid)}},
    [PMUC_RECORD_CGROUP] = {1, {AT(cgroup_id)}},
};

static const struct layout *layout_of(unsigned type)
{
    return &layouts[type < sizeof layouts / sizeof *layouts ? type : PMUC_RECORD_COMMAND];
}

/* A member has 4 or 8 bytes, and a copy of a constant size needs no call. */
static void member_copy(const struct member *member, uint8_t *to, const uint8_t *from)
{
    if (member->size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else
        memcpy(to, from, sizeof(uint32_t));
}

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static uint8_t *put_padded(uint8_t *at, const uint8_t *bytes, size_t size)
{
    if (!size)
        return at;
    memset(at + padded(size) - 8, 0, 8);
    memcpy(at, bytes, size);
    return at + padded(size);
}

size_t stream_pack(const struct pmuc_record *record, uint8_t out[STREAM_RECORD_MAX])
{
    const struct layout *layout = layout_of(record->type);
    const size_t counts_size = record->n_counts * sizeof *record->counts;
    const size_t regs_size = record->n_user_regs * sizeof *record->user_regs;
    const size_t chain_size = record->n_callchain * sizeof *record->callchain;
    const size_t branch_size = record->n_branches * sizeof *record->branches;
    const size_t name_size = record->name && *record->name ? strlen(record->name) + 1 : 0;
    struct head head = {
        .type = (uint16_t)record->type,
        .head_size = offsetof(struct head, words),
        .flags = record->flags,
        .event = record->event,
        .pid = record->pid,
        .tid = record->tid,
        .cpu = record->cpu,
        .n_callchain = (uint16_t)record->n_callchain,
        .n_branches = (uint16_t)record->n_branches,
        .name_size = (uint32_t)name_size,
        .data_size = record->data_size,
        .time = record->time,
    };
    size_t used = 0;

    for (const struct member *member = layout->members; member->size; used += member++->size)
        member_copy(member, head.words + used, (const uint8_t *)record + member->offset);
    while (used > 8 * layout->n_always && memcmp(head.words + used - 8, &(uint64_t){0}, 8) == 0)
        used -= 8;
    head.head_size += (uint16_t)used;
    const size_t size = head.head_size + chain_size + branch_size + padded(name_size) +
                        padded(record->data_size) + counts_size + regs_size +
                        padded(record->user_stack_size);
    if (size > STREAM_RECORD_MAX)
        return 0;
    head.size = (uint32_t)size;
    out = put_padded(out, (const uint8_t *)&head, head.head_size);
    out = put_padded(out, (const uint8_t *)record->callchain, chain_size);
    out = put_padded(out, (const uint8_t *)record->branches, branch_size);
    out = put_padded(out, (const uint8_t *)record->name, name_size);
    out = put_padded(out, record->data, record->data_size);
    out = put_padded(out, (const uint8_t *)record->counts, counts_size);
    out = put_padded(out, (const uint8_t *)record->user_regs, regs_size);
    put_padded(out, record->user_stack, record->user_stack_size);
    return size;
}

size_t stream_size(const uint8_t head[STREAM_SIZE_WITHIN])
{
    uint32_t size;

    memcpy(&size, head, sizeof size);
    return size;
}

int stream_unpack(const uint8_t *bytes, size_t length, struct pmuc_record *record)
{
    struct head head = {0};

    if (length < offsetof(struct head, words))
        return -EBADMSG;
    memcpy(&head, bytes, offsetof(struct head, words));

    const size_t chain_at = head.head_size;
    const size_t branches_at = chain_at + head.n_callchain * sizeof *record->callchain;
    const size_t name_at = branches_at + head.n_branches * sizeof *record->branches;
    const size_t data_at = name_at + padded(head.name_size);
    if (head.size > length || head.size > STREAM_RECORD_MAX || (head.size | chain_at) % 8 ||
        chain_at < offsetof(struct head, words) || data_at + head.data_size > head.size ||
        (head.name_size && bytes[name_at + head.name_size - 1]))
        return -EBADMSG;
    memcpy(&head, bytes, chain_at < sizeof head ? chain_at : sizeof head);
    *record = (struct pmuc_record){
        .type = head.type,
        .flags = head.flags,
        .time = head.time,
        .pid = head.pid,
        .tid = head.tid,
        .cpu = head.cpu,
        .event = head.event,
        .callchain = (const uint64_t *)(bytes + chain_at),
        .branches = (const struct pmuc_branch *)(bytes + branches_at),
        .n_callchain = head.n_callchain,
        .n_branches = head.n_branches,
        .name = head.name_size ? (const char *)bytes + name_at : "",
        .data = bytes + data_at,
        .data_size = head.data_size,
    };
    size_t used = 0;
    for (const struct member *member = layout_of(head.type)->members; member->size;
         used += member++->size)
        member_copy(member, (uint8_t *)record + member->offset, head.words + used);

    const size_t counts_at = data_at + padded(head.data_size);
    const size_t regs_at = counts_at + record->n_counts * sizeof *record->counts;
    const size_t stack_at = regs_at + record->n_user_regs * sizeof *record->user_regs;
    if (stack_at + record->user_stack_size > head.size)
        return -EBADMSG;
    record->counts = (const struct pmuc_sample_count *)(bytes + counts_at);
    record->user_regs = (const uint64_t *)(bytes + regs_at);
    record->user_stack = bytes + stack_at;
    return (int)head.size;
}
