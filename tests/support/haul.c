/* SPDX-License-Identifier: MIT */
#include "tests/support/haul.h"

#include <linux/perf_event.h>
#include <stdio.h>

#include "tests/support/harness.h"

static bool is_kernel_address(uint64_t address)
{
    return address >> 63 && address < PERF_CONTEXT_MAX;
}

static void haul_add_sample(struct haul *haul, const struct pmuc_record *sample)
{
    size_t p = 0;

    haul->samples++;
    haul->periods += sample->period;
    haul->by_event[sample->event < 8 ? sample->event : 7]++;
    haul->in_kernel += !!(sample->flags & PMUC_IN_KERNEL);
    haul->kernel_addresses += is_kernel_address(sample->ip) || is_kernel_address(sample->address);
    for (uint32_t f = 0; f < sample->n_callchain; f++)
        haul->kernel_addresses += is_kernel_address(sample->callchain[f]);
    while (p < haul->n_processes && haul->processes[p].pid != sample->pid)
        p++;
    if (p == sizeof haul->processes / sizeof *haul->processes)
        return;
    haul->n_processes += p == haul->n_processes;
    haul->processes[p].pid = sample->pid;
    haul->processes[p].samples++;
}

void haul_add(struct haul *haul, const struct pmuc_record *record)
{
    haul->records[record->type]++;
    haul->lost += record->lost;
    if (record->type == PMUC_RECORD_SAMPLE) {
        haul_add_sample(haul, record);
    } else if (*record->name) {
        const size_t used = strlen(haul->names);

        snprintf(haul->names + used, sizeof haul->names - used, "%s\n", record->name);
    }
}

void haul_gather(struct haul *haul, struct pmuc_lease *lease)
{
    struct pmuc_record record;
    int result;

    while ((result = pmuc_next_record(lease, &record)) == 1)
        haul_add(haul, &record);
    assert_ok(result);
}

uint64_t haul_samples_of(const struct haul *haul, pid_t pid)
{
    for (size_t p = 0; p < haul->n_processes; p++)
        if (haul->processes[p].pid == pid)
            return haul->processes[p].samples;
    return 0;
}
