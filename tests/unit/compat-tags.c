/* SPDX-License-Identifier: MIT */
/*
 * The released tags, in order from 1. The recorded conversation cannot hold those whose fields were
 * 0 in it, and both ends share one table, so no other test would see two of them swapped.
 */
#include <criterion/criterion.h>

#include "proto/schema.h"

struct released {
    const char *name;
    size_t offset;
    bool must_understand;
};

#define MAY(member)                                                                                \
    {                                                                                              \
#member, offsetof(struct record, member), false                                            \
    }
#define MUST(member)                                                                               \
    {                                                                                              \
#member, offsetof(struct record, member), true                                             \
    }
#define expect_tags(kind, ...) schema_expect(kind, (const struct released[]){__VA_ARGS__, {0}})

static void schema_expect(enum record_kind kind, const struct released *released)
{
    const struct schema *schema = schema_find(kind);

    for (size_t i = 0; released[i].name; i++)
        cr_expect(i < schema->count && schema->fields[i].offset == released[i].offset &&
                      schema->fields[i].must_understand == released[i].must_understand,
                  "tag %zu is no longer %s as it was released", i + 1, released[i].name);
}

Test(compat, each_released_tag_keeps_its_field)
{
    expect_tags(RECORD_ERROR, MAY(error.code), MAY(error.message));
    expect_tags(RECORD_BROKER, MAY(broker.version), MAY(broker.machine), MAY(broker.flags),
                MAY(broker.max_sample_rate));
    expect_tags(RECORD_REQUEST, MUST(request.events), MUST(request.mode), MUST(request.scope),
                MUST(request.lifetime), MUST(request.flags), MUST(request.pid),
                MUST(request.priority), MUST(request.cpus), MAY(request.label),
                MUST(request.time_limit_ns), MUST(request.wait_ns), MUST(request.weight),
                MUST(request.min_share), MUST(request.hold_pmu), MUST(request.hold_counters),
                MUST(request.cgroup_pattern), MUST(request.sample_frequency),
                MUST(request.sample_period), MUST(request.sample_fields),
                MUST(request.branch_filter), MAY(request.buffer_size), MUST(request.refresh_ns));
    expect_tags(RECORD_HANDLE, MUST(handle.id));
    expect_tags(RECORD_COUNT, MAY(count.name), MAY(count.unit), MAY(count.note), MAY(count.scale),
                MAY(count.value), MAY(count.raw), MAY(count.enabled_ns), MAY(count.running_ns),
                MAY(count.lost_ns), MAY(count.gaps), MAY(count.variance), MAY(count.error),
                MAY(count.status), MAY(count.cpu), MAY(count.event), MAY(count.group),
                MAY(count.flags), MAY(count.cgroup), MAY(count.cgroup_id));
    expect_tags(RECORD_NOTICE, MAY(notice.lease), MAY(notice.type), MAY(notice.cpus),
                MAY(notice.message));
    expect_tags(RECORD_ENCODING, MAY(encoding.name), MAY(encoding.text), MAY(encoding.pmu),
                MAY(encoding.config), MAY(encoding.config1), MAY(encoding.config2),
                MAY(encoding.type), MAY(encoding.event), MAY(encoding.group), MAY(encoding.pinned),
                MAY(encoding.exclude_user), MAY(encoding.exclude_kernel), MAY(encoding.exclude_hv),
                MAY(encoding.precise), MAY(encoding.kind), MAY(encoding.unit), MAY(encoding.scale),
                MAY(encoding.exclude_idle), MAY(encoding.exclude_host), MAY(encoding.exclude_guest),
                MAY(encoding.bp_type));
    expect_tags(RECORD_POOL, MAY(pool.name), MAY(pool.kind), MAY(pool.cpus), MAY(pool.note),
                MAY(pool.counters), MAY(pool.outside), MAY(pool.capacity), MAY(pool.pinned),
                MAY(pool.flexible), MAY(pool.free));
    expect_tags(RECORD_LEASE, MAY(lease.id), MAY(lease.age_ns), MAY(lease.command),
                MAY(lease.label), MAY(lease.events), MAY(lease.cpus), MAY(lease.pools),
                MAY(lease.state), MAY(lease.uid), MAY(lease.pid), MAY(lease.target),
                MAY(lease.mode), MAY(lease.scope), MAY(lease.lifetime), MAY(lease.flags),
                MAY(lease.priority), MAY(lease.weight), MAY(lease.min_share), MAY(lease.counters),
                MAY(lease.share), MAY(lease.cgroup), MAY(lease.cgroup_pattern),
                MAY(lease.cgroup_method), MAY(lease.cgroups), MAY(lease.branch_filter),
                MAY(lease.samples), MAY(lease.samples_lost), MAY(lease.samples_withheld));
    expect_tags(RECORD_STREAM, MAY(stream));
    expect_tags(RECORD_EVENT, MAY(event.name), MAY(event.kind), MAY(event.description),
                MAY(event.countable));
    expect_tags(RECORD_TOTAL, MAY(total.name), MAY(total.kind), MAY(total.state), MAY(total.value));
}
