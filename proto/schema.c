/* SPDX-License-Identifier: MIT */
/* Never renumber or retype a field: add one at the end of its table, and to docs/protocol.md. */
#include "proto/schema.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers go on the wire as they are");

/* The member's own type picks the wire type, so a table cannot disagree with its struct. */
#define TYPE_OF(member)                                                                            \
    _Generic(((struct record *)NULL)->member, uint32_t: FIELD_32, int32_t: FIELD_32, uint64_t: FIELD_64, double: FIELD_DOUBLE, const char *: FIELD_STRING, struct bytes: FIELD_BYTES)

#define FIELD(number, member, must)                                                                \
    [(number)-1] = {number, TYPE_OF(member), must, offsetof(struct record, member)}
#define MAY(number, member) FIELD(number, member, false)
#define MUST(number, member) FIELD(number, member, true)

/* clang-format off */
static const struct field error_fields[] = {
    MAY(1, error.code),
    MAY(2, error.message),
};

static const struct field broker_fields[] = {
    MAY(1, broker.version),
    MAY(2, broker.machine),
    MAY(3, broker.flags),
    MAY(4, broker.max_sample_rate),
};

/* MUST fields change the lease, so a broker that does not know one has to refuse the request. */
static const struct field request_fields[] = {
    MUST(1, request.events),
    MUST(2, request.mode),
    MUST(3, request.scope),
    MUST(4, request.lifetime),
    MUST(5, request.flags),
    MUST(6, request.pid),
    MUST(7, request.priority),
    MUST(8, request.cpus),
    MAY(9, request.label),
    MUST(10, request.time_limit_ns),
    MUST(11, request.wait_ns),
    MUST(12, request.weight),
    MUST(13, request.min_share),
    MUST(14, request.hold_pmu),
    MUST(15, request.hold_counters),
    MUST(16, request.cgroup_pattern),
    MUST(17, request.sample_frequency),
    MUST(18, request.sample_period),
    MUST(19, request.sample_fields),
    MUST(20, request.branch_filter),
    MAY(21, request.buffer_size),
    MUST(22, request.refresh_ns),
    MAY(23, request.ring_size),
    MUST(24, request.stack_size),
    MUST(25, request.max_stack),
    MUST(26, request.filters),
};

static const struct field handle_fields[] = {
    MUST(1, handle.id),
    MUST(2, handle.events),
};

static const struct field count_fields[] = {
    MAY(1, count.name),
    MAY(2, count.unit),
    MAY(3, count.note),
    MAY(4, count.scale),
    MAY(5, count.value),
    MAY(6, count.raw),
    MAY(7, count.enabled_ns),
    MAY(8, count.running_ns),
    MAY(9, count.lost_ns),
    MAY(10, count.gaps),
    MAY(11, count.variance),
    MAY(12, count.error),
    MAY(13, count.status),
    MAY(14, count.cpu),
    MAY(15, count.event),
    MAY(16, count.group),
    MAY(17, count.flags),
    MAY(18, count.cgroup),
    MAY(19, count.cgroup_id),
    MAY(20, count.reasons),
    MAY(21, count.cgroup_labels),
};

static const struct field notice_fields[] = {
    MAY(1, notice.lease),
    MAY(2, notice.type),
    MAY(3, notice.cpus),
    MAY(4, notice.message),
};

static const struct field encoding_fields[] = {
    MAY(1, encoding.name),
    MAY(2, encoding.text),
    MAY(3, encoding.pmu),
    MAY(4, encoding.config),
    MAY(5, encoding.config1),
    MAY(6, encoding.config2),
    MAY(7, encoding.type),
    MAY(8, encoding.event),
    MAY(9, encoding.group),
    MAY(10, encoding.pinned),
    MAY(11, encoding.exclude_user),
    MAY(12, encoding.exclude_kernel),
    MAY(13, encoding.exclude_hv),
    MAY(14, encoding.precise),
    MAY(15, encoding.kind),
    MAY(16, encoding.unit),
    MAY(17, encoding.scale),
    MAY(18, encoding.exclude_idle),
    MAY(19, encoding.exclude_host),
    MAY(20, encoding.exclude_guest),
    MAY(21, encoding.bp_type),
    MAY(22, encoding.sample_period),
    MAY(23, encoding.sample_frequency),
    MAY(24, encoding.sample_fields),
    MAY(25, encoding.branch_filter),
    MAY(26, encoding.stack_size),
    MAY(27, encoding.max_stack),
    MAY(28, encoding.user_regs),
    MAY(29, encoding.tracepoint),
    MAY(30, encoding.format),
    MAY(31, encoding.header_page),
    MAY(32, encoding.header_event),
};

static const struct field pool_fields[] = {
    MAY(1, pool.name),
    MAY(2, pool.kind),
    MAY(3, pool.cpus),
    MAY(4, pool.note),
    MAY(5, pool.counters),
    MAY(6, pool.outside),
    MAY(7, pool.capacity),
    MAY(8, pool.pinned),
    MAY(9, pool.flexible),
    MAY(10, pool.free),
};

static const struct field lease_fields[] = {
    MAY(1, lease.id),
    MAY(2, lease.age_ns),
    MAY(3, lease.command),
    MAY(4, lease.label),
    MAY(5, lease.events),
    MAY(6, lease.cpus),
    MAY(7, lease.pools),
    MAY(8, lease.state),
    MAY(9, lease.uid),
    MAY(10, lease.pid),
    MAY(11, lease.target),
    MAY(12, lease.mode),
    MAY(13, lease.scope),
    MAY(14, lease.lifetime),
    MAY(15, lease.flags),
    MAY(16, lease.priority),
    MAY(17, lease.weight),
    MAY(18, lease.min_share),
    MAY(19, lease.counters),
    MAY(20, lease.share),
    MAY(21, lease.cgroup),
    MAY(22, lease.cgroup_pattern),
    MAY(23, lease.cgroup_method),
    MAY(24, lease.cgroups),
    MAY(25, lease.branch_filter),
    MAY(26, lease.samples),
    MAY(27, lease.samples_lost),
    MAY(28, lease.samples_withheld),
    MAY(29, lease.cgroup_labels),
    MAY(30, lease.owner_labels),
    MAY(31, lease.export_name),
    MAY(32, lease.note),
};

static const struct field stream_fields[] = {
    MAY(1, stream),
};

static const struct field event_fields[] = {
    MAY(1, event.name),
    MAY(2, event.kind),
    MAY(3, event.description),
    MAY(4, event.countable),
    MAY(5, event.long_description),
    MAY(6, event.pmu),
    MAY(7, event.definition),
    MAY(8, event.deprecated),
};

static const struct field total_fields[] = {
    MAY(1, total.name),
    MAY(2, total.kind),
    MAY(3, total.state),
    MAY(4, total.value),
};

static const struct field metric_fields[] = {
    MAY(1, metric.name),
    MAY(2, metric.pmu),
    MAY(3, metric.unit),
    MAY(4, metric.note),
    MAY(5, metric.n_events),
    MAY(6, metric.formula),
};

static const struct field labels_fields[] = {
    MUST(1, labels.cgroup_id),
    MUST(2, labels.text),
};

static const struct field detach_fields[] = {
    MUST(1, detach.id),
    MUST(2, detach.export_name),
    MUST(3, detach.note),
    MUST(4, detach.keep_ns),
    MUST(5, detach.metrics),
};

static const struct field query_fields[] = {
    MUST(1, query.since_ns),
    MUST(2, query.label),
    MUST(3, query.flags),
    MUST(4, query.uid),
    MUST(5, query.cursor),
};

static const struct field history_fields[] = {
    MAY(1, history.start_ns),
    MAY(2, history.end_ns),
    MAY(3, history.count),
    MAY(4, history.outcome),
    MAY(5, history.reason),
    MAY(6, history.owner_cgroup),
    MAY(7, history.n_leases),
    MAY(8, history.n_counts),
    MAY(9, history.counts_left_out),
};

#define SCHEMA(fields, must) {fields, sizeof(fields) / sizeof *(fields), must}
/* clang-format on */

static const struct schema schemas[SCHEMA_KINDS] = {
    [RECORD_ERROR] = SCHEMA(error_fields, true),
    [RECORD_BROKER] = SCHEMA(broker_fields, false),
    [RECORD_REQUEST] = SCHEMA(request_fields, true),
    [RECORD_HANDLE] = SCHEMA(handle_fields, true),
    [RECORD_COUNT] = SCHEMA(count_fields, false),
    [RECORD_NOTICE] = SCHEMA(notice_fields, false),
    [RECORD_ENCODING] = SCHEMA(encoding_fields, false),
    [RECORD_POOL] = SCHEMA(pool_fields, false),
    [RECORD_LEASE] = SCHEMA(lease_fields, false),
    [RECORD_STREAM] = SCHEMA(stream_fields, false),
    [RECORD_EVENT] = SCHEMA(event_fields, false),
    [RECORD_TOTAL] = SCHEMA(total_fields, false),
    [RECORD_METRIC] = SCHEMA(metric_fields, false),
    [RECORD_LABELS] = SCHEMA(labels_fields, true),
    [RECORD_DETACH] = SCHEMA(detach_fields, true),
    [RECORD_QUERY] = SCHEMA(query_fields, true),
    [RECORD_HISTORY] = SCHEMA(history_fields, false),
};

const struct schema *schema_find(unsigned kind)
{
    return kind < SCHEMA_KINDS && schemas[kind].fields ? &schemas[kind] : NULL;
}

const char *field_get_string(const struct field *field, const struct record *record)
{
    const char *value;

    memcpy(&value, (const char *)record + field->offset, sizeof value);
    return value ? value : "";
}

void field_set_string(const struct field *field, struct record *record, const char *value)
{
    memcpy((char *)record + field->offset, &value, sizeof value);
}

static size_t number_size(enum field_type type)
{
    return type == FIELD_32 ? sizeof(uint32_t) : sizeof(uint64_t);
}

struct bytes field_get(const struct field *field, const struct record *record)
{
    const uint8_t *member = (const uint8_t *)record + field->offset;

    if (field->type == FIELD_BYTES)
        return *(const struct bytes *)member;
    if (field->type == FIELD_STRING) {
        const char *text = field_get_string(field, record);

        return (struct bytes){(const uint8_t *)text, *text ? strlen(text) + 1 : 0};
    }

    /* With constant sizes the compiler makes no call, and most fields of a record are 0. */
    uint64_t bits = 0;
    if (field->type == FIELD_32)
        memcpy(&bits, member, sizeof(uint32_t));
    else
        memcpy(&bits, member, sizeof bits);
    return (struct bytes){member, bits ? number_size(field->type) : 0};
}

bool field_set(const struct field *field, struct record *record, struct bytes value)
{
    uint8_t *member = (uint8_t *)record + field->offset;
    const char *text = (const char *)value.start;

    if (field->type == FIELD_BYTES) {
        *(struct bytes *)member = value;
    } else if (field->type == FIELD_STRING) {
        if (strnlen(text, value.size) + 1 != value.size)
            return false;
        field_set_string(field, record, text);
    } else {
        if (value.size != number_size(field->type))
            return false;
        memcpy(member, value.start, value.size);
    }
    return true;
}
