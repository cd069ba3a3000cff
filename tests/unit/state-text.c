/* SPDX-License-Identifier: MIT */
#include "tests/unit/state-text.h"

#include "daemon/pmu/linux/sampler_rings.h"
#include "daemon/pmu/linux/target.h"
#include "tests/unit/config-probe.h"

static FILE *out;

/* A zero or an empty text is left out. */
static void show_number(const char *name, long long value)
{
    if (value)
        fprintf(out, " %s=%lld", name, value);
}

static void show_real(const char *name, double value)
{
    if (value != 0)
        fprintf(out, " %s=%.9g", name, value);
}

static void show_text(const char *name, const char *text)
{
    if (text && *text)
        fprintf(out, " %s=<%s>", name, text);
}

static void show_cpus(const char *name, struct cpuset cpus)
{
    show_text(name, cpuset_format(&cpus, &(struct cpuset_text){0}));
}

static void show_cpus_at(const char *name, const struct cpuset *cpus)
{
    if (cpus)
        show_cpus(name, *cpus);
}

static void show_encoding(const char *name, struct encoding event)
{
    fprintf(out, " %s=%u:%llx:%llx:%llx:%x:%u:%u:%u:%x", name, event.type,
            (unsigned long long)event.config, (unsigned long long)event.config1,
            (unsigned long long)event.config2, event.exclude, event.bp_type, event.precise,
            event.role, event.branches);
}

/* SHOW("title", object, member...) starts a line. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SHOW(title, ...)                                                                           \
    (fputs("\n" title, out), FACTS_RESCAN(FACTS_RESCAN(FACTS_RESCAN(SHOW_EACH(__VA_ARGS__)))))
#define SHOW_EACH(object, member, ...)                                                             \
    _Generic((object)->member,                                                                     \
        double: show_real,                                                                         \
        char *: show_text,                                                                         \
        const char *: show_text,                                                                   \
        struct cpuset: show_cpus,                                                                  \
        struct cpuset *: show_cpus_at, \
        const struct cpuset *: show_cpus_at, \
        struct encoding: show_encoding,                                                            \
        default: show_number)(#member, (object)->member)                                           \
        __VA_OPT__(, SHOW_AGAIN FACTS_CALL(object, __VA_ARGS__))
#define SHOW_AGAIN() SHOW_EACH
/* NOLINTEND(bugprone-macro-parentheses) */

static void show_identity(const struct identity *identity)
{
    SHOW("  identity", identity, uid, gid, pid, command, capabilities, shares_pids, is_root,
         account, rights, weight, max_priority, is_limited, limits[LIMIT_LEASES],
         limits[LIMIT_MEMORY]);
    if (identity->membership)
        SHOW("  membership", identity->membership, cgroup, n_groups);
}

static void show_rows(const struct pmuc_count *rows, size_t n)
{
    for (size_t r = 0; rows && r < n; r++)
        SHOW("  row", &rows[r], name, cpu, value, raw, enabled_ns, running_ns, lost_ns, gaps,
             variance, error, status, flags, reasons, cgroup_id);
}

static void show_estimate(const struct estimate *estimate)
{
    SHOW("      estimate", estimate, total.count, total.running, total.missed, lost, reasons,
         filled, gap, slice.count, slice.running, last.count, last.running, cycle, longest_gap,
         variance, model.n_samples, model.last.rate, model.peak, model.counts, model.rates,
         model.noise);
}

static void show_reader(const struct group_reader *reader)
{
    const struct group_counter *counter = reader->counter;

    SHOW("    reader", reader, enabled, running, stops, losses, clock, was_wanted, counter->wanted,
         counter->on, counter->enabled, counter->running, counter->stops, counter->is_attached,
         events->baseline, counter->events->total, counter->events->encoding);
    SHOW("      group", counter->perf_group, spec.pinned, spec.by_open, width, is_open, leader_on,
         read_at, n_fds);
    if (counter->perf_group->n_fds)
        SHOW("      fds", counter->perf_group->fds, task, enabled, running, events->handle,
             events->value);
    show_estimate(&reader->events->estimate);
}

/* The first CPU stands for the others. */
static void show_entry(const struct pool_entry *entry)
{
    const struct eventset *set = &entry->set;

    SHOW("  entry", set, spec.cpus, demand.cpus, demand.needs_slices, demand.groups->load.held,
         is_open, rotated, share, opened_at, allocation.denied, allocation.contended,
         allocation.groups->share, n_groups, n_cpus);
    show_text("pool", entry->pool ? entry->pool->name : NULL);
    show_number("inside", set->demand.hold ? (long long)set->demand.hold->lease : 0);
    for (size_t g = 0; set->n_cpus && g < set->n_groups; g++)
        show_reader(&set->cpus->readers[g]);
}

static void show_lease(const struct broker *broker, const struct lease *lease)
{
    SHOW("lease", lease, id, tag, born, cpus, counting, health, was_revoked, end_cause, gaps.count,
         gaps.reasons, removals, samples_taken, samples_lost, queue.capacity, queue.length,
         uses_bpf, charges[LIMIT_LEASES], charges[LIMIT_MEMORY]);
    show_text("state", lease->state == LEASE_ENDED    ? "ended"
                       : lease->state == LEASE_ACTIVE ? "granted"
                                                      : "waiting");
    show_text("client", !lease->client                             ? "none"
                        : lease->client == &broker->standing_owner ? "standing"
                                                                   : "peer");
    show_number("target", lease->target ? lease->target->pid : 0);
    show_number("tie", lease->tie ? lease->tie->target->pid : 0);
    show_number("page", lease->page != NULL);
    if (lease->client != &broker->standing_owner)
        show_identity(&lease->owner);
    SHOW("  request", &lease->request, events, cpus, label, hold_pmu, cgroup_pattern, mode, scope,
         lifetime, flags, pid, priority, time_limit_ns, wait_ns, weight, min_share, hold_counters,
         sample_frequency, sample_period, sample_fields, branch_filter, buffer_size, refresh_ns);
    for (size_t e = 0; e < lease->events.n_events; e++)
        SHOW("  event", &lease->events.events[e], name, text, unit, scale, group, bare_length,
             parts->encoding, parts->is_counted);
    if (lease->state < LEASE_ACTIVE)
        return;
    show_rows(lease->rows, lease->n_rows);
    list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link) {
        SHOW("  cgroup", cgrp, id, name, gaps.count, removal, removed_at);
        show_rows(lease_has_pattern(lease) ? cgrp->rows : NULL, lease->n_rows);
        if (!cgrp->bpf.counts)
            continue;
        SHOW("    bpf", cgrp->bpf.counts, time, missed, count);
        show_estimate(&cgrp->bpf.counts->estimate);
    }
    for (size_t e = 0; e < lease->n_entries; e++)
        show_entry(lease->entries[e]);
}

char *state_text(struct broker *broker, const struct settings *settings)
{
    char *text;
    size_t length;

    out = open_memstream(&text, &length);
    settings_print(settings, out);
    SHOW("broker", broker, last_id, totals.grants[PMUC_FLEXIBLE], totals.grants[PMUC_PINNED],
         totals.grants[PMUC_HOLD], totals.refusals[REFUSAL_BUSY], totals.reclaims[RECLAIM_REVOKED],
         totals.health_changes[PMUC_PREEMPTED]);
    list_each(lease, &broker->leases, const struct lease, link)
        show_lease(broker, lease);
    fputc('\n', out);
    fclose(out);
    return text;
}

static void show_target(struct target *target)
{
    const struct linux_target *self = linux_target_of(target);
    const struct task_tracker *tracker = self->family.tracker;

    SHOW("target", self, spec.pid, spec.task, spec.viewer, spec.inherit, spec.on_exec,
         spec.watch_end, spec.is_tie, spec.may_nest, spec.live_tasks, spec.checked, target.pid,
         target.task, target.opened, target.n_ancestors, pidfd, n_exit_events, family.inherit,
         family.forks);
    if (!tracker)
        return;
    SHOW("  tracker", tracker, losses, records.starts_after, records.whole_cpus, records.n_rings,
         records.n_fds);
    list_each(tracked, &tracker->living, const struct tracked_task, link)
        SHOW("    task", tracked, by_task.key, process, n_families);
}

static void show_sampler(const struct linux_sampler *self)
{
    SHOW("sampler", self, spec.cpus, spec.wants_build_ids, spec.reports_cgroups, spec.kernel_chains,
         spec.ring_size, counts_losses);
    for (size_t f = 0; f < self->spec.n_formats; f++)
        SHOW("  format", &self->spec.formats[f], period, frequency, fields, stack_size, max_stack,
             leader);
    for (size_t r = 0; r < self->n_rings; r++) {
        SHOW("  ring", &self->rings[r], fd, cpu, is_sideband, watermark, ring.size);
        list_each(event, &self->rings[r].events, const struct ring_event, link)
            SHOW("    event", event, by_id.key, by_handle.key, encoding, tag, layout.sample_type,
                 layout.read_format, layout.is_inherited);
    }
}

char *state_text_of_linux(struct broker *broker, const struct server *server,
                          const struct host *host)
{
    char *text;
    size_t length;

    out = open_memstream(&text, &length);
    SHOW("host", host, start_time, listener.is_bound, listener.address.sun_path, listener.lock_path,
         listener.fd, listener.lock_fd, boot_file, rotation_files.lock_fd);
    list_each(peer, &server->peers, const struct peer, link) {
        SHOW("peer", peer, fd, pidfd, greeted, has_attached, descriptors);
        show_identity(&peer->client.identity);
    }
    list_each(lease, &broker->leases, const struct lease, link) {
        if (lease->target)
            show_target(lease->target);
        if (lease->sampler)
            show_sampler(linux_sampler_of(lease->sampler));
    }
    fputc('\n', out);
    fclose(out);
    return text;
}
