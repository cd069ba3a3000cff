/* SPDX-License-Identifier: MIT */
/* The name and the explanation of each reason for a partial row (enum pmuc_gap). */
#include "proto/page.h"

/* The entries are in the order of the enum's bits. */
static const struct {
    const char *name, *text;
} gaps[] = {
    {"setuid", "the kernel stops counting a task that runs a setuid program"},
    {"untracked", "the broker missed some of the target's forks and execs"},
    {"attach", "the target started a task just as it was being attached to"},
    {"cpu-offline", "a CPU went offline"},
    {"cpu-online", "a CPU came online, and ran without the events"},
    {"cgroup-late", "the cgroup ran before its events were open"},
    {"cgroup-missed", "a matching cgroup was not counted, for want of counters, quota or time"},
    {"private-task", "the cgroup ran a task that this user may not count"},
    {"switch", "the kernel did not report a context switch"},
    {"outsider", "something outside the broker took the counter"},
    {"preempted", "another lease preempted this one"},
    {"task-pin", "a task's pin had the counter whenever that task ran"},
    {"no-room", "pins and holds left no counter for the event"},
    {"stall", "the broker was stalled while it was another event's turn"},
    {"core-type", "the target ran on a core type that lacks the event"},
    {"throttled", "the kernel paused the event for sampling too fast"},
    {"trace", "some trace was lost"},
    {"revoked", "the lease was ended while its target went on"},
    {"broker-gone", "the broker died while the target went on"},
    {"part", "a part of the sum was not counted"},
    {"cpuset", "the target's cpuset gained CPUs on which the lease had no counters"},
    {"restart", "the broker crashed or restarted, and could not keep this part of the count"},
    {"thread-late", "the thread ran before its events were open"},
};

_Static_assert(sizeof gaps / sizeof *gaps <= PAGE_REASONS_MAX,
               "every bit of enum pmuc_gap must fit in a row of the shared page");

static size_t gap_index(enum pmuc_gap gap)
{
    return gap ? (size_t)__builtin_ctz(gap) : SIZE_MAX;
}

const char *pmuc_gap_name(enum pmuc_gap gap)
{
    return gap_index(gap) < sizeof gaps / sizeof *gaps ? gaps[gap_index(gap)].name : "unknown";
}

const char *pmuc_gap_text(enum pmuc_gap gap)
{
    return gap_index(gap) < sizeof gaps / sizeof *gaps ? gaps[gap_index(gap)].text
                                                       : "the reason is newer than this library";
}
