/* SPDX-License-Identifier: MIT */
#include "client/cli/record/reserve.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <string.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"

enum {
    DEFAULT_FREQUENCY = 4000
};

/* Returns 0 if the limit cannot be read. */
static uint32_t kernel_max_frequency(void)
{
    char text[32];

    file_read(text, sizeof text, "/proc/sys/kernel/perf_event_max_sample_rate");
    return (uint32_t)strtoul(text, NULL, 10);
}

static void request_cap_frequency(struct pmuc_request *request, uint32_t most, const char *why)
{
    if (most == 0 || request->sample_frequency <= most)
        return;
    if (request->sample_frequency != FREQUENCY_MAX)
        print_error("sampling at %" PRIu32 " Hz instead of %" PRIu32 ", the most that %s allows",
                    most, request->sample_frequency, why);
    request->sample_frequency = most;
}

static void request_choose_rate(struct pmuc_request *request, const struct parsed_events *events,
                                const struct pmuc_broker_info *broker, bool is_strict)
{
    const bool is_ours = !request->sample_frequency || request->sample_frequency == FREQUENCY_MAX;
    uint32_t n_rated = 0;

    if (request->sample_period)
        return;
    /* Without -F, each hit of a tracepoint or a breakpoint is a sample. */
    for (size_t i = 0; i < events->count; i++)
        n_rated += request->sample_frequency || (events->items[i].type != PERF_TYPE_TRACEPOINT &&
                                                 events->items[i].type != PERF_TYPE_BREAKPOINT);
    if (n_rated == 0) {
        request->sample_period = 1;
        return;
    }
    if (!request->sample_frequency)
        request->sample_frequency = DEFAULT_FREQUENCY;
    if (is_ours)
        request_cap_frequency(request, broker->max_sample_rate / n_rated,
                              "the broker's max_sample_rate");
    if (!(broker->flags & PMUC_BROKER_SIMULATED) && (is_ours || !is_strict))
        request_cap_frequency(request, kernel_max_frequency(), "kernel.perf_event_max_sample_rate");
}

/* After a refusal, gives up what perf too would do without. Returns false if that cannot help. */
static bool request_ask_less(struct pmuc_request *request, const struct record_options *options,
                             int refusal)
{
    const char *why = pmuc_last_error();

    if (refusal == -EACCES && strstr(why, "the fields of") && !options->raw &&
        (request->sample_fields & PMUC_SAMPLE_RAW)) {
        print_error("recording the tracepoints without their fields");
        request->sample_fields &= ~(uint32_t)PMUC_SAMPLE_RAW;
        return true;
    }

    const uint32_t alone = request->scope == PMUC_PROCESS
                               ? request->flags | PMUC_NO_INHERIT
                               : request->flags & ~(uint32_t)PMUC_INHERIT;
    if (refusal == -EOPNOTSUPP && strstr(why, "an inherited event") && alone != request->flags) {
        print_error("leaving out new threads and children, as perf does");
        request->flags = alone;
        return true;
    }
    return false;
}

/* Returns how many of the events this machine supports, which only a grant shows for sure. */
static int job_reserve_events(struct job *job, const struct record_options *options,
                              const char *events)
{
    const struct row_table *table = &job->leases.table;
    struct pmuc_request request = record_options_request(options);
    struct parsed_events parsed = {0};
    int result = parsed_events_fetch(&parsed, job->broker.conn, events);

    request.events = events;
    if (result == 0) {
        request_choose_rate(&request, &parsed, &job->broker.info, options->strict_frequency);
        result = job_reserve(job, request);
    }
    parsed_events_clear(&parsed);
    while (result < 0 && request_ask_less(&request, options, result)) {
        lease_set_release(&job->leases);
        result = job_reserve(job, request);
    }
    if (result < 0 || lease_set_read(&job->leases) < 0)
        return -EINVAL;
    for (size_t i = 0; i < table->n_rows; i++)
        result += table->rows[i].status != PMUC_NOT_SUPPORTED;
    return result;
}

/* Of an event's encodings, one for each type of core, the first is kept. */
static int sampled_events_fetch(struct sampled_events *events, const struct lease_set_entry *lease)
{
    struct pmuc_snapshot *snapshot;
    struct pmuc_encoding encoding;
    const int result = print_if_failed(pmuc_get_sampling(lease->reader.handle, &snapshot));

    if (result < 0)
        return result;
    ARRAY_APPEND(events->snapshots, events->n_snapshots, snapshot);
    for (size_t i = 0; pmuc_snapshot_encoding(snapshot, i, &encoding) > 0; i++) {
        const uint32_t position = split_position(lease->part, encoding.event);

        while (events->count <= position)
            ARRAY_APPEND(events->items, events->count, (struct pmuc_encoding){0});
        /* Each lease numbers its groups from 0. */
        encoding.group += (uint32_t)events->n_snapshots << 16;
        if (!events->items[position].name)
            events->items[position] = encoding;
    }
    return 0;
}

int sampled_events_reserve(struct sampled_events *events, struct job *job,
                           const struct record_options *options)
{
    const struct lease_set *set = &job->leases;
    const char *list = options->target.events;
    int supported = job_reserve_events(job, options, list ? list : "cycles/name=cycles/P");

    if (supported == 0 && !list && !options->branch_filter) {
        if (!options->quiet)
            print_error("this machine cannot sample cycles; sampling cpu-clock instead");
        lease_set_release(&job->leases);
        supported = job_reserve_events(job, options, "cpu-clock");
    }
    if (supported < 0)
        return supported;
    for (size_t i = 0; supported && i < set->n_entries; i++)
        if ((i == 0 || set->entries[i].part != set->entries[i - 1].part) &&
            sampled_events_fetch(events, &set->entries[i]) < 0)
            return -EIO;
    for (size_t i = 0; i < set->table.n_rows; i++) {
        const struct pmuc_count *row = &set->table.rows[i];

        /* A row's name has ":u" where policy has limited the event to user mode. */
        if (row->event < events->count)
            events->items[row->event].name = row->name;
        if (row->status == PMUC_NOT_SUPPORTED)
            print_error("%s cannot be sampled: %s", row->name, row->note);
        else if (*row->note)
            print_error("%s is not sampled everywhere: %s", row->name, row->note);
    }
    if (options->thread_counts && !options->quiet)
        print_error("-s adds no counts to the file; 'pmuctl stat --per-thread' gives them");
    return supported > 0 ? 0 : -EOPNOTSUPP;
}

void sampled_events_clear(struct sampled_events *events)
{
    for (size_t i = 0; i < events->n_snapshots; i++)
        pmuc_snapshot_free(events->snapshots[i]);
    free(events->snapshots);
    free(events->items);
}
