/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/findings.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/status_view.h"

/* Returns the new finding, so that the caller can set its advice. */
#define findings_add(findings, topic, level, ...)                                                  \
    findings_add_owned(findings, topic, level, xasprintf(__VA_ARGS__))
static struct finding *findings_add_owned(struct findings *findings, const char *topic,
                                          enum level level, char *summary)
{
    if (level > findings->worst)
        findings->worst = level;
    ARRAY_APPEND(findings->items, findings->count, (struct finding){topic, level, .advice = ""});

    struct finding *finding = &findings->items[findings->count - 1];
    finding->summary = summary;
    return finding;
}

static void findings_add_pmu(struct findings *findings, const struct selftest *test, bool is_guest)
{
    const char *how = strcmp(test->route, "broker") == 0 ? "through the broker" : "directly";
    const char *colon = *test->refusal ? "; the broker says: " : "";
    struct finding *finding;

    switch (test->verdict) {
    case VERDICT_WORKING:
    case VERDICT_IMPLAUSIBLE:
        finding = findings_add(
            findings, "pmu", test->verdict == VERDICT_WORKING ? LEVEL_OK : LEVEL_FAULT,
            "%s: a loop of %" PRIu64 " instructions counted as %" PRIu64 ", %s",
            verdict_name(test->verdict), test->trial.expected, test->trial.counted, how);
        if (test->verdict == VERDICT_IMPLAUSIBLE)
            finding->advice =
                is_guest ? "Trust no hardware count here. The host may have no counter left for "
                           "this guest: free some there, or set 'headroom' in its broker."
                         : "Trust no hardware count here. Stop any tool that programs the PMU's "
                           "registers itself, and look in the kernel's log for firmware that does.";
        break;
    case VERDICT_BUSY:
        finding = findings_add(findings, "pmu", LEVEL_WARNING,
                               "busy: no counter was free for the test, which is no sign of a "
                               "fault%s%s",
                               colon, test->refusal);
        finding->advice = "See who has them in 'pmuctl status' and under 'process' below, and try "
                          "again when one is free.";
        break;
    case VERDICT_ABSENT:
        finding = findings_add(findings, "pmu", LEVEL_FAULT, "absent: no hardware PMU%s",
                               is_guest ? ", and this looks like a VM" : "");
        finding->advice =
            is_guest ? "Have the hypervisor expose one (QEMU: -cpu host,pmu=on), or choose an "
                       "instance type that does. Software events such as task-clock need none."
                     : "Look for the PMU's driver in the kernel's log, and at the firmware's "
                       "settings. Software events such as task-clock need none.";
        break;
    case VERDICT_UNKNOWN:
        finding = findings_add(findings, "pmu", LEVEL_WARNING,
                               "unknown: the kernel refuses this process a counter (%s)%s%s",
                               strerror(-test->direct_error), colon, test->refusal);
        finding->advice = "Run doctor as root, or with a broker that lets you count.";
        break;
    }
}

static const char *broker_probe_advice(const struct broker_probe *broker)
{
    switch (-broker->error) {
    case ENOENT:
    case ECONNREFUSED:
        return "Start pmubrokerd as root. Until then nothing arbitrates the counters.";
    case EACCES:
        return "Have an admin check the modes of the socket and of its directory.";
    case ETIMEDOUT:
        return "See whether pmubrokerd is stopped or frozen, and restart it if need be.";
    default:
        return "Check the socket's path, and read the broker's log.";
    }
}

static void findings_add_rotation(struct findings *findings, const struct pmuc_snapshot *status)
{
    const int code = (int)status_view_total(status, "rotation_errno");

    if (!code)
        return;
    findings_add(findings, "rotation", LEVEL_WARNING,
                 "the broker cannot set perf_event_mux_interval_ms (%s), so estimates of "
                 "multiplexed events are less accurate",
                 code == EBUSY ? "another broker owns it" : strerror(code))
        ->advice = "Run one broker, under the shipped systemd unit or as root with /sys and "
                   "/run writable. To do without, set 'rotation_interval = kernel'.";
}

static void findings_add_broker(struct findings *findings, const struct broker_probe *broker)
{
    struct pmuc_pool_info pool;

    if (broker->error < 0) {
        findings_add(findings, "broker", LEVEL_WARNING, "%s", broker->errmsg)->advice =
            broker_probe_advice(broker);
        return;
    }
    if (broker->info.flags & PMUC_BROKER_SIMULATED) {
        findings_add(findings, "broker", LEVEL_WARNING, "the one at %s simulates the machine '%s'",
                     broker->path, broker->info.machine)
            ->advice = "For real counts, start it without --simulate.";
        return;
    }
    findings_add(findings, "broker", LEVEL_OK, "version %s answers at %s", broker->info.version,
                 broker->path);
    findings_add_rotation(findings, broker->status);
    for (size_t i = 0; pmuc_snapshot_pool(broker->status, i, &pool) > 0; i++)
        if (pool.outside)
            findings_add(findings, "pool", pool.capacity ? LEVEL_NOTE : LEVEL_WARNING,
                         "%s lacks %" PRIu32 " of its %" PRIu32 " counters on CPUs %s: %s",
                         pool.name, pool.outside, pool.counters, pool.cpus, pool.note)
                ->advice = "The broker grants only the rest. If neither the watchdog nor a process "
                           "below has them, look for KVM guests and BPF programs.";
}

static void findings_add_paranoid(struct findings *findings, const struct host *host)
{
    if (!host->has_paranoid) {
        findings_add(findings, "paranoid", LEVEL_WARNING,
                     "kernel.perf_event_paranoid cannot be read")
            ->advice = "Mount /proc, or use a kernel that is built with CONFIG_PERF_EVENTS.";
        return;
    }
    if (host->paranoid < 3) {
        findings_add(findings, "paranoid", LEVEL_NOTE,
                     "level %d: any user can take counters without the broker, for %s",
                     host->paranoid, host->paranoid < 1 ? "whole CPUs" : "their own processes")
            ->advice = "To stop that, set 'ownership = enforce' in the broker's configuration, or "
                       "kernel.perf_event_paranoid=3 on Debian and Ubuntu.";
        return;
    }
    findings_add(findings, "paranoid", LEVEL_OK,
                 "level %d: the broker's built-in rights go only to the group pmu", host->paranoid);
    if (!host->has_pmu_group)
        findings_add(findings, "group", geteuid() ? LEVEL_WARNING : LEVEL_NOTE,
                     "there is no group pmu, so only root and those whom a rule allows may count")
            ->advice = "As root: groupadd --system pmu; usermod -aG pmu USER; pmuctl reload";
    else if (!host->in_pmu_group && geteuid())
        findings_add(findings, "group", LEVEL_WARNING,
                     "you are not in the group pmu, so you may count only if a rule allows it")
            ->advice = "Have root run 'usermod -aG pmu USER', then log in again.";
    else
        findings_add(findings, "group", LEVEL_OK, "%s",
                     host->in_pmu_group ? "you are in the group pmu" : "the group pmu exists");
}

static void findings_add_host(struct findings *findings, const struct host *host)
{
    findings_add_paranoid(findings, host);
    if (host->watchdog)
        findings_add(findings, "watchdog", LEVEL_NOTE,
                     "the NMI watchdog is on, and usually takes a counter on each CPU")
            ->advice = "'sysctl kernel.nmi_watchdog=0' frees it, but hard lockups then go unseen.";
    else
        findings_add(findings, "watchdog", LEVEL_OK, "the NMI watchdog is off");
    if (*host->hypervisor)
        findings_add(findings, "hypervisor", LEVEL_NOTE, "%s", host->hypervisor)->advice =
            "The host decides which counters this guest gets, and can take them unseen. Run "
            "doctor again if counts look too low.";
    else
        findings_add(findings, "hypervisor", LEVEL_OK, "none detected");
    if (host->cgroup2)
        findings_add(findings, "cgroup", LEVEL_OK, "cgroup v2 is mounted");
    else
        findings_add(findings, "cgroup", LEVEL_NOTE, "cgroup v2 is not mounted")->advice =
            "To count cgroups, mount it: mount -t cgroup2 none DIRECTORY";
}

static void findings_add_perf_users(struct findings *findings, const struct perf_users *perf_users)
{
    if (perf_users->error < 0) {
        findings_add(findings, "process", LEVEL_NOTE, "/proc cannot be listed: %s",
                     strerror(-perf_users->error))
            ->advice = "Mount /proc to see who has perf events open.";
        return;
    }
    for (size_t i = 0; i < perf_users->count; i++) {
        const struct perf_user *user = &perf_users->items[i];
        char standing[48] = "outside the broker";

        if (user->hold)
            snprintf(standing, sizeof standing, "under hold %" PRIu64, user->hold);

        struct finding *finding = findings_add(
            findings, "process", user->hold ? LEVEL_OK : LEVEL_WARNING,
            "%s (pid %d, uid %u) has %u perf event%s open, %s", user->command, user->pid, user->uid,
            user->events, user->events == 1 ? "" : "s", standing);
        if (!user->hold)
            finding->advice = "If they are hardware events, start it with 'pmuctl run --', "
                              "or count with 'pmuctl stat'.";
    }
    if (!perf_users->count)
        findings_add(findings, "process", LEVEL_OK,
                     "none that you can see has perf events open outside the broker");
    if (perf_users->n_unseen)
        findings_add(findings, "process", LEVEL_NOTE,
                     "%zu could not be inspected, and may have perf events open",
                     perf_users->n_unseen)
            ->advice = geteuid() ? "Run doctor as root to see them all."
                                 : "Run doctor with CAP_SYS_PTRACE, outside any container.";
}

void findings_derive(struct findings *findings, const struct observations *observations)
{
    *findings = (struct findings){0};
    findings_add_pmu(findings, &observations->test, *observations->host.hypervisor);
    findings_add_broker(findings, &observations->broker);
    findings_add_host(findings, &observations->host);
    findings_add_perf_users(findings, &observations->perf_users);
}

void findings_clear(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        free(findings->items[i].summary);
    free(findings->items);
    *findings = (struct findings){0};
}
