/* SPDX-License-Identifier: MIT */
#include "tests/support/record_summary.h"

#include <linux/perf_event.h>
#include <stdio.h>

#include "tests/support/harness.h"

static bool is_kernel_address(uint64_t address)
{
    return address >> 63 && address < PERF_CONTEXT_MAX;
}

static void record_summary_add_sample(struct record_summary *summary,
                                      const struct pmuc_record *sample)
{
    size_t p = 0;

    summary->samples++;
    summary->periods += sample->period;
    summary->by_event[sample->event < 8 ? sample->event : 7]++;
    summary->in_kernel += !!(sample->flags & PMUC_IN_KERNEL);
    summary->kernel_addresses +=
        is_kernel_address(sample->ip) || is_kernel_address(sample->address);
    for (uint32_t f = 0; f < sample->n_callchain; f++)
        summary->kernel_addresses += is_kernel_address(sample->callchain[f]);
    while (p < summary->n_processes && summary->processes[p].pid != sample->pid)
        p++;
    if (p == sizeof summary->processes / sizeof *summary->processes)
        return;
    summary->n_processes += p == summary->n_processes;
    summary->processes[p].pid = sample->pid;
    summary->processes[p].samples++;
}

void record_summary_add(struct record_summary *summary, const struct pmuc_record *record)
{
    summary->records[record->type]++;
    summary->lost += record->lost;
    if (record->type == PMUC_RECORD_SAMPLE) {
        record_summary_add_sample(summary, record);
    } else if (*record->name) {
        const size_t used = strlen(summary->names);

        snprintf(summary->names + used, sizeof summary->names - used, "%s\n", record->name);
    }
}

void record_summary_gather(struct record_summary *summary, struct pmuc_lease *lease)
{
    struct pmuc_record record;
    int result;

    while ((result = pmuc_next_record(lease, &record)) == 1)
        record_summary_add(summary, &record);
    assert_ok(result);
}

uint64_t record_summary_samples_of(const struct record_summary *summary, pid_t pid)
{
    for (size_t p = 0; p < summary->n_processes; p++)
        if (summary->processes[p].pid == pid)
            return summary->processes[p].samples;
    return 0;
}
