/* SPDX-License-Identifier: MIT */
#include "daemon/lease/sampling.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/sample_format.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"
#include "daemon/stream/sample_filter.h"

enum {
    RING_MIN = 64 << 10,
    RING_MAX = 512 << 10,
    RINGS_WANTED = 16 << 20, /* on all CPUs together */
    /* With user stacks, a ring holds this many: an eighth of a second at 4 kHz. */
    RING_STACKS = 512,
    STACK_RINGS_WANTED = 128 << 20,
};

#define RATE_WINDOW (100 * MILLISECOND)

/* Fills in a filter's missing levels as the kernel would, so that equal filters compare equal. */
static uint32_t encoding_branch_filter(const struct encoding *encoding, uint32_t filter)
{
    if (!filter || (filter & (PMUC_BRANCH_USER | PMUC_BRANCH_KERNEL)))
        return filter;
    return filter | (encoding->exclude & EXCLUDE_USER ? 0 : PMUC_BRANCH_USER) |
           (encoding->exclude & EXCLUDE_KERNEL ? 0 : PMUC_BRANCH_KERNEL);
}

/* AMD's driver hands precise cycles and micro-ops to IBS, where they need no core counter. */
static void part_follow_to_ibs(struct event_part *part, const struct catalog *catalog)
{
    enum {
        AMD_CYCLES = 0x76,
        AMD_MICRO_OPS = 0xc1,
        IBS_COUNTS_OPS = 1 << 19
    };
    const struct source *ibs = catalog_find(catalog, "ibs_op");
    struct encoding *encoding = &part->encoding;
    const bool is_raw = encoding->type == PERF_TYPE_RAW;
    const bool is_cycles = is_raw ? encoding->config == AMD_CYCLES
                                  : encoding->type == PERF_TYPE_HARDWARE &&
                                        encoding->config == PERF_COUNT_HW_CPU_CYCLES;

    if (!ibs || !encoding->precise || !(is_cycles || (is_raw && encoding->config == AMD_MICRO_OPS)))
        return;
    part->source = ibs;
    encoding->type = ibs->type;
    encoding->config = is_cycles ? 0 : IBS_COUNTS_OPS;
    encoding->precise = 0;
}

void lease_describe_held_sampling(const struct lease *lease)
{
    for (size_t e = 0; lease->request.mode == PMUC_HOLD && e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];

        for (struct event_part *part = event->parts; part < event->parts + event->n_parts; part++) {
            if (!part->source || part->source->kind != SOURCE_CORE ||
                !(part->encoding.precise || event->wants_precision || lease->request.branch_filter))
                continue;
            part->encoding.role = ROLE_SAMPLED;
            part_follow_to_ibs(part, lease->context->catalog);
            if (part->source->kind == SOURCE_CORE)
                part->encoding.branches =
                    encoding_branch_filter(&part->encoding, lease->request.branch_filter);
        }
    }
}

/* An event's term call-graph=lbr gives the lease the filter for call stacks. */
static int lease_follow_lbr_terms(struct lease *lease, struct errmsg *errmsg)
{
    struct pmuc_request *request = &lease->request;

    for (size_t e = 0; e < lease->events.n_events; e++) {
        if (lease->events.events[e].sampling.call_graph != CALL_GRAPH_LBR ||
            (request->branch_filter & PMUC_BRANCH_CALL_STACK))
            continue;
        if (request->branch_filter || request->scope > PMUC_THREAD ||
            (request->flags & PMUC_PREEMPTIBLE))
            return errmsg_set(errmsg, -EINVAL,
                              "%.200s asks for an LBR call stack, which needs a process or thread, "
                              "no preemption and no other branch filter",
                              lease->events.events[e].name);
        request->branch_filter = PMUC_BRANCH_CALL_STACK | PMUC_BRANCH_USER;
    }
    return 0;
}

/* `filter` is the one that the client asked for. A call-graph term overrides a call stack. */
static uint32_t event_branch_filter(const struct event *event, const struct lease *lease,
                                    uint32_t filter)
{
    if (event->sampling.call_graph == CALL_GRAPH_LBR)
        return lease->request.branch_filter;
    return event->sampling.call_graph && (filter & PMUC_BRANCH_CALL_STACK) ? 0 : filter;
}

static int lease_describe_event(const struct lease *lease, size_t index, uint32_t filter,
                                struct errmsg *errmsg)
{
    const struct event *event = &lease->events.events[index];
    const struct sample_format format = sample_format_of(&lease->request, &lease->events, index);

    for (struct event_part *part = event->parts; part < event->parts + event->n_parts; part++) {
        if (!sample_format_has_rate(&format)) {
            part->encoding.role = ROLE_MEMBER;
            part->encoding.precise = 0;
            continue;
        }
        part->encoding.role = ROLE_SAMPLED;
        part_follow_to_ibs(part, lease->context->catalog);
        if (part->source && part->source->kind == SOURCE_IBS && format.period % 16)
            return errmsg_set(errmsg, -EINVAL,
                              "%.200s is sampled by IBS, which needs a period that is a "
                              "multiple of 16",
                              event->name);
        if (!part->source || part->source->kind == SOURCE_CORE)
            part->encoding.branches =
                encoding_branch_filter(&part->encoding, event_branch_filter(event, lease, filter));
    }
    return 0;
}

/* An event that needs no counter joins a group only on a core PMU that all CPUs have. */
static int lease_check_member(const struct lease *lease, size_t index, struct errmsg *errmsg)
{
    const struct event *member = &lease->events.events[index];
    const struct event *leader =
        &lease->events.events[sample_format_of(&lease->request, &lease->events, index).leader];
    const struct pool *first = pools_find(lease->pools, leader->parts);
    const struct pool *second = pools_find(lease->pools, member->parts);
    const struct pool *pool = first ? first : second;

    if (!first == !second || (pool->kind == POOL_CORE && !pool->is_hybrid) ||
        !leader->parts->source || !member->parts->source)
        return 0;
    return errmsg_set(errmsg, -EOPNOTSUPP,
                      "the samples of %.200s cannot have the count of %.200s, which is opened "
                      "apart from it; take one out of the braces",
                      leader->name, member->name);
}

int lease_describe_sampling(struct lease *lease, struct errmsg *errmsg)
{
    struct pmuc_request *request = &lease->request;
    const uint32_t filter = request->branch_filter;
    bool has_branches = false;

    if (!request_samples(request))
        return 0;
    if (!lease->backend->samplers)
        return errmsg_set(errmsg, -EOPNOTSUPP, "this broker's machine takes no samples");
    int error = sample_formats_check(request, &lease->events, errmsg);
    if (!error)
        error = lease_follow_lbr_terms(lease, errmsg);
    for (size_t e = 0; !error && e < lease->events.n_events; e++) {
        error = lease_describe_event(lease, e, filter, errmsg);
        if (!error)
            error = lease_check_member(lease, e, errmsg);
        has_branches |= lease->events.events[e].parts->encoding.branches != 0;
    }
    if (error)
        return error;
    if (request->branch_filter && !has_branches)
        return errmsg_set(
            errmsg, -EINVAL,
            "branches are recorded by the core PMU; sample one of its events, such as "
            "cycles");
    const size_t stack_size = sample_formats_union(request, &lease->events).stack_size;
    if ((request->ring_size && request->ring_size < RING_STACKS_MIN * stack_size) ||
        lease_queue_size(lease) < RING_STACKS_MIN * stack_size)
        return errmsg_set(
            errmsg, -EINVAL,
            "user stacks of %zu bytes need a ring buffer and a buffer of at least %zu "
            "KiB; give larger ones, or leave their sizes to the broker",
            stack_size, howmany(RING_STACKS_MIN * stack_size, 1024));
    /* Pin the lease, because multiplexing would corrupt an LBR call stack. */
    if (request->branch_filter & PMUC_BRANCH_CALL_STACK) {
        request->mode = PMUC_PINNED;
        request->weight = request->min_share = 0;
    }
    return lease_check_sampling(lease, errmsg);
}

static uint64_t lease_rate_limit(const struct lease *lease)
{
    return (uint64_t)(lease->owner.is_limited ? lease->owner.limits[LIMIT_SAMPLE_RATE] : UNLIMITED);
}

/* Only a frequency, or the period of a clock event, gives a rate that is known in advance. */
static uint64_t lease_known_rate(const struct lease *lease)
{
    uint64_t rate = 0;

    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct encoding *encoding = &lease->events.events[e].parts->encoding;
        const struct sample_format format = sample_format_of(&lease->request, &lease->events, e);

        rate += format.frequency;
        if (format.period && encoding->type == PERF_TYPE_SOFTWARE &&
            encoding->config <= PERF_COUNT_SW_TASK_CLOCK)
            rate += SECOND / format.period;
    }
    return rate;
}

/* A tracepoint's fields cannot be scrubbed. They have kernel addresses, and other tasks' pids. */
static int lease_check_raw_fields(const struct lease *lease, struct errmsg *errmsg)
{
    const bool has_rights = !(~lease->owner.rights & RIGHTS_READ_ANY_TASK);

    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];

        if (!(sample_format_of(&lease->request, &lease->events, e).fields & PMUC_SAMPLE_RAW) ||
            event_traces_system_call(event))
            continue;
        if (!has_rights)
            return errmsg_set(errmsg, -EACCES,
                              "permission denied: uid %u may not see the fields of %.200s, which "
                              "can show the kernel and other tasks; that needs root, or a rule "
                              "that allows 'any-task' and 'kernel'",
                              lease->owner.uid, event->name);
        if (!lease->owner.shares_pids)
            return errmsg_set(errmsg, -EACCES,
                              "permission denied: the fields of %.200s can have pids from outside "
                              "this pid namespace; sample it from the broker's namespace",
                              event->name);
    }
    return 0;
}

static int lease_check_fields(const struct lease *lease, struct errmsg *errmsg)
{
    const uint32_t fields = sample_formats_union(&lease->request, &lease->events).fields;
    int error = lease_check_raw_fields(lease, errmsg);

    if (!error && lease->request.scope == PMUC_SYSTEM && lease_reads_own_tasks_only(lease))
        error = policy_require(&lease->owner, RIGHT_KERNEL,
                               "read the stacks or system calls of everyone's tasks", "", errmsg);
    if (!error && (fields & PMUC_SAMPLE_COUNTS) && lease_sees_own_tasks_only(lease))
        error = policy_require(&lease->owner, RIGHT_ANY_CGROUP,
                               "have a cgroup's counts in its samples (:S), which would include "
                               "other users' tasks",
                               "", errmsg);
    return error;
}

int lease_check_sampling(const struct lease *lease, struct errmsg *errmsg)
{
    if (!request_samples(&lease->request))
        return 0;
    int error = policy_require(&lease->owner, RIGHT_SAMPLING, "take samples", "", errmsg);
    /* CPU-wide samples, unlike counts, show every task's addresses and mappings, so they need the
     * right `any-task`. */
    if (!error && lease->request.scope == PMUC_SYSTEM)
        error =
            policy_require(&lease->owner, RIGHT_ANY_TASK, "sample everyone's tasks", "", errmsg);
    if (!error && (lease->request.branch_filter & PMUC_BRANCH_KERNEL))
        error =
            policy_require(&lease->owner, RIGHT_KERNEL, "see the kernel's branches", "", errmsg);
    if (!error)
        error = lease_check_fields(lease, errmsg);
    if (!error && lease_known_rate(lease) > lease_rate_limit(lease))
        error = errmsg_set(errmsg, -EDQUOT,
                           "over quota: this is %" PRIu64 " samples a second on a CPU, and uid %u "
                           "may take %" PRIu64 " (%s); sample less often",
                           lease_known_rate(lease), lease->owner.uid, lease_rate_limit(lease),
                           limit_key(LIMIT_SAMPLE_RATE));
    return error;
}

static bool lease_samples_only_traceable_tasks(const struct lease *lease)
{
    return lease->cgroup_set && request_samples(&lease->request) &&
           (!(lease->owner.rights & (RIGHT_ANY_TASK | RIGHT_ANY_CGROUP)) ||
            lease_reads_own_tasks_only(lease));
}

struct bpf_counter *lease_bpf_counter_for_moves(const struct lease *lease)
{
    return lease_samples_only_traceable_tasks(lease) ? lease->backend->bpf_counter : NULL;
}

/* The rings are sized so that what they hold at a wakeup fits in the queue. */
static size_t lease_ring_size(const struct lease *lease)
{
    const size_t stack_size = sample_formats_union(&lease->request, &lease->events).stack_size;
    const size_t total =
        MIN(stack_size ? STACK_RINGS_WANTED : RINGS_WANTED, lease_queue_size(lease));
    size_t size = RING_MAX;

    if (lease->request.ring_size)
        return lease->request.ring_size;
    while (size < RING_STACKS * stack_size)
        size *= 2;
    while (size / 2 >= MAX(RING_MIN, RING_STACKS_MIN * stack_size) &&
           size * cpuset_count(lease->cpus) > total)
        size /= 2;
    return size;
}

/* Only a ring size that the client has chosen makes the sideband rings grow. */
static size_t lease_sideband_size(const struct lease *lease)
{
    const size_t size = lease_ring_size(lease);

    return (lease->request.ring_size ? size : MIN(size, RING_MAX)) / SIDEBAND_SHARE;
}

size_t lease_sampling_memory(const struct lease *lease)
{
    if (!request_samples(&lease->request))
        return 0;
    return lease_queue_size(lease) + sample_filter_memory() +
           (lease_ring_size(lease) + lease_sideband_size(lease)) * cpuset_count(lease->cpus);
}

static bool lease_has_unsampled_cpus(const struct lease *lease)
{
    struct cpuset unsampled = lease->backend->online_cpus;

    cpuset_subtract(&unsampled, lease->cpus);
    return !cpuset_is_empty(&unsampled);
}

int lease_make_sample_filter(struct lease *lease)
{
    const struct identity *owner = &lease->owner;
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);
    const struct target_spec tracer = lease_ptrace_spec(lease);

    return sample_filter_new(
        &lease->sample_filter,
        &(struct sample_filter_spec){
            .target = lease->target,
            .cgroup = cgrp ? cgrp->cgroup : NULL,
            .tasks = lease->backend->tasks,
            .cgroups = lease->backend->cgroups,
            .may_see_kernel = owner->rights & RIGHT_KERNEL,
            .may_read_any_task = !lease_reads_own_tasks_only(lease),
            .viewer = owner->shares_pids ? 0 : owner->pid,
            .tracer = lease_samples_only_traceable_tasks(lease) ? &tracer : NULL,
        });
}

int lease_open_sampler(struct lease *lease, struct errmsg *errmsg)
{
    struct samplers *samplers = lease->backend->samplers;
    const struct pmuc_request *request = &lease->request;

    if (!request_samples(request))
        return 0;
    AUTO(free_memory) struct sample_format *formats = NULL;
    if (!ARRAY_NEW(formats, lease->events.n_events) ||
        (!lease->queue.bytes && queue_init(&lease->queue, lease_queue_size(lease)) < 0) ||
        lease_make_sample_filter(lease) < 0)
        return errmsg_no_memory(errmsg);
    for (size_t e = 0; e < lease->events.n_events; e++)
        formats[e] = sample_format_of(request, &lease->events, e);
    const struct sampler_spec spec = {
        .cpus = *lease->cpus,
        .formats = formats,
        .n_formats = lease->events.n_events,
        .wants_build_ids = request->sample_fields & PMUC_SAMPLE_BUILD_IDS,
        /* A cgroup record has a path in the whole hierarchy, and no task to judge it by. */
        .reports_cgroups =
            (request->sample_fields & PMUC_SAMPLE_CGROUP) && request->scope == PMUC_SYSTEM,
        .inherits_counts =
            lease->target && lease->target->inherit &&
            (sample_formats_union(request, &lease->events).fields & PMUC_SAMPLE_COUNTS),
        .kernel_chains = lease->owner.rights & RIGHT_KERNEL,
        .needs_cgroup = lease->cgroup_set,
        .wakes_early = !lease->owner.shares_pids || lease_samples_only_traceable_tasks(lease),
        .ring_size = lease_ring_size(lease),
        .sideband_size = lease_sideband_size(lease),
    };
    const int error = samplers->ops->open(samplers, &spec, &lease->sampler, errmsg);
    if (!error)
        lease->sampler->context = lease;
    return error;
}

void lease_close_sampler(struct lease *lease)
{
    if (lease->sampler)
        lease->backend->samplers->ops->close(TAKE(lease->sampler));
    sample_filter_free(TAKE(lease->sample_filter));
}

/* The limit is doubled here, because the kernel overshoots a sample frequency at times. */
static bool lease_is_over_rate(struct lease *lease, uint64_t time)
{
    const uint64_t limit = lease_rate_limit(lease);

    if (limit == (uint64_t)UNLIMITED)
        return false;
    if (time / RATE_WINDOW != lease->rate.window) {
        lease->rate.window = time / RATE_WINDOW;
        lease->rate.left = (2 * limit * RATE_WINDOW / SECOND + 1) * cpuset_count(lease->cpus);
    }
    if (!lease->rate.left)
        return true;
    lease->rate.left--;
    return false;
}

static bool lease_counts_moves(const struct lease *lease)
{
    return lease->bpf_features >> BPF_FEATURE_MOVES & 1;
}

/* Tells the sample filter that it missed records whenever a task changes cgroup, because a task
 * that has just moved in may have run a setuid program outside the cgroup. */
static void lease_note_moves(struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->backend->bpf_counter;
    const uint64_t before = lease->moves_seen;

    if (lease_counts_moves(lease))
        lease->moves_seen = bpf_counter->ops->moves(bpf_counter);
    if (lease->moves_seen != before)
        sample_filter_note_loss(lease->sample_filter);
}

static void lease_take_raw_record(struct sampler *sampler, struct raw_record *raw_record)
{
    struct lease *lease = sampler->context;
    const struct pmuc_record *record = &raw_record->record;
    bool is_sample = record->type == PMUC_RECORD_SAMPLE;

    if (record_is_frequent(record) && !lease->counting)
        return;
    lease_note_moves(lease);
    if (!sample_filter_accepts(lease->sample_filter, raw_record)) {
        lease->samples_withheld += is_sample;
        return;
    }
    is_sample = record->type == PMUC_RECORD_SAMPLE;
    /* Record a gap, because a throttled event stops counting although its times go on. */
    gaps_add(&lease->gaps, lease->counting,
             record->type == PMUC_RECORD_THROTTLED ? PMUC_GAP_THROTTLED : 0);

    uint64_t lost = record->type == PMUC_RECORD_LOST ? record->lost : 0;
    if (!lost && ((record_is_frequent(record) && lease_is_over_rate(lease, record->time)) ||
                  !queue_put(&lease->queue, record)))
        lost = 1;
    if (lost)
        queue_lose(&lease->queue, record, lost);
    lease->samples_lost += lost;
    lease->samples_taken += is_sample && !lost;
}

void lease_drain(struct lease *lease)
{
    if (lease->queue.bytes)
        lease_note_change(lease);
    lease_drain_trace(lease);
    if (lease->sampler) {
        if (lease_has_unsampled_cpus(lease) ||
            (lease_samples_only_traceable_tasks(lease) && !lease_counts_moves(lease)))
            sample_filter_miss_execs(lease->sample_filter);
        sample_filter_begin(lease->sample_filter, lease->sampler);
        lease->backend->samplers->ops->drain(lease->sampler, lease_take_raw_record);
    }
}
