/* SPDX-License-Identifier: MIT */
#include "daemon/lease/sampling.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/lease/target.h"
#include "daemon/lease/trace.h"
#include "daemon/stream/sample_filter.h"

enum {
    RING_MIN = 64 << 10,
    RING_MAX = 512 << 10,
    RINGS_WANTED = 16 << 20, /* on all CPUs together */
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

int lease_describe_sampling(struct lease *lease, struct errmsg *errmsg)
{
    struct pmuc_request *request = &lease->request;
    bool has_core = false;

    if (!request_samples(request))
        return 0;
    if (!lease->backend->samplers)
        return errmsg_set(errmsg, -EOPNOTSUPP, "this broker's machine takes no samples");
    for (size_t e = 0; e < lease->events.n_events; e++) {
        const struct event *event = &lease->events.events[e];

        for (struct event_part *part = event->parts; part < event->parts + event->n_parts; part++) {
            part->encoding.role = ROLE_SAMPLED;
            part_follow_to_ibs(part, lease->context->catalog);
            if (part->source && part->source->kind == SOURCE_IBS && request->sample_period % 16)
                return errmsg_set(errmsg, -EINVAL,
                                  "%.200s is sampled by IBS, which needs a period that is a "
                                  "multiple of 16",
                                  event->name);
            if (part->source && part->source->kind != SOURCE_CORE)
                continue;
            part->encoding.branches =
                encoding_branch_filter(&part->encoding, request->branch_filter);
            has_core = true;
        }
    }
    if (request->branch_filter && !has_core)
        return errmsg_set(
            errmsg, -EINVAL,
            "branches are recorded by the core PMU; sample one of its events, such as "
            "cycles");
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

        if (lease->request.sample_frequency)
            rate += lease->request.sample_frequency;
        else if (encoding->type == PERF_TYPE_SOFTWARE &&
                 encoding->config <= PERF_COUNT_SW_TASK_CLOCK)
            rate += SECOND / lease->request.sample_period;
    }
    return rate;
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
           !(lease->owner.rights & (RIGHT_ANY_TASK | RIGHT_ANY_CGROUP));
}

struct bpf_counter *lease_bpf_counter_for_moves(const struct lease *lease)
{
    return lease_samples_only_traceable_tasks(lease) ? lease->backend->bpf_counter : NULL;
}

/* The rings are sized so that what they hold at a wakeup fits in the queue. */
static size_t lease_ring_size(const struct lease *lease)
{
    size_t size = RING_MAX;

    while (size > RING_MIN &&
           size * cpuset_count(&lease->cpus) > MIN(RINGS_WANTED, lease_queue_size(lease)))
        size /= 2;
    return size;
}

size_t lease_sampling_memory(const struct lease *lease)
{
    const size_t rings = lease_ring_size(lease) * cpuset_count(&lease->cpus);

    return request_samples(&lease->request)
               ? lease_queue_size(lease) + rings + rings / SIDEBAND_SHARE + sample_filter_memory()
               : 0;
}

static bool lease_has_unsampled_cpus(const struct lease *lease)
{
    struct cpuset unsampled = lease->backend->online_cpus;

    cpuset_subtract(&unsampled, &lease->cpus);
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
    if ((!lease->queue.bytes && queue_init(&lease->queue, lease_queue_size(lease)) < 0) ||
        lease_make_sample_filter(lease) < 0)
        return errmsg_no_memory(errmsg);
    const struct sampler_spec spec = {
        .cpus = lease->cpus,
        .period = request->sample_period,
        .frequency = request->sample_frequency,
        .fields = request->sample_fields,
        .kernel_chains = lease->owner.rights & RIGHT_KERNEL,
        .needs_cgroup = lease->cgroup_set,
        .wakes_early = !lease->owner.shares_pids || lease_samples_only_traceable_tasks(lease),
        .ring_size = lease_ring_size(lease),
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
        lease->rate.left = (2 * limit * RATE_WINDOW / SECOND + 1) * cpuset_count(&lease->cpus);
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

    if (is_sample && !lease->counting)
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
    if (!lost && ((is_sample && lease_is_over_rate(lease, record->time)) ||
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
