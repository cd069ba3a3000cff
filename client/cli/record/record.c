/* SPDX-License-Identifier: MIT */
#include "client/cli/record/record.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdlib.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"
#include "client/cli/common/signals.h"
#include "client/cli/measure/job.h"
#include "client/cli/record/options.h"
#include "client/cli/record/synthesize.h"

enum {
    DEFAULT_FREQUENCY = 4000,
    /* Signals and notices are checked after this many records, even if more are waiting. */
    RECORDS_IN_A_TURN = 1 << 16,
};

struct recording {
    struct record_options *options;
    char **words;
    struct job job;
    struct pmuc_request request;
    struct parsed_events events;
    struct perf_file file;
    bool has_kernel;
    uint64_t samples, lost, throttles;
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
    print_error("sampling at %" PRIu32 " Hz instead of %" PRIu32 ", the most that %s allows", most,
                request->sample_frequency, why);
    request->sample_frequency = most;
}

static void recording_choose_rate(struct recording *recording)
{
    const struct pmuc_broker_info *broker = &recording->job.broker.info;
    struct pmuc_request *request = &recording->request;
    size_t n_traps = 0;

    for (size_t i = 0; i < recording->events.count; i++)
        n_traps += recording->events.items[i].type == PERF_TYPE_TRACEPOINT ||
                   recording->events.items[i].type == PERF_TYPE_BREAKPOINT;
    /* As in perf, each hit of a tracepoint or a breakpoint is a sample. */
    if (!request->sample_frequency && !request->sample_period) {
        if (n_traps == recording->events.count) {
            request->sample_period = 1;
            return;
        }
        request->sample_frequency = DEFAULT_FREQUENCY;
        request_cap_frequency(request,
                              (uint32_t)(broker->max_sample_rate / recording->events.count),
                              "the broker's max_sample_rate");
    }
    if (!(broker->flags & PMUC_BROKER_SIMULATED))
        request_cap_frequency(request, kernel_max_frequency(), "kernel.perf_event_max_sample_rate");
}

/* Returns how many of the events this machine supports, which only a grant shows for sure. */
static int recording_reserve_events(struct recording *recording, const char *events)
{
    const struct row_table *table = &recording->job.leases.table;
    int supported = 0;

    recording->request.events = events;
    parsed_events_clear(&recording->events);
    if (parsed_events_fetch(&recording->events, recording->job.broker.conn, events) < 0)
        return -EINVAL;
    recording_choose_rate(recording);
    if (job_reserve(&recording->job, recording->request) < 0 ||
        lease_set_read(&recording->job.leases) < 0)
        return -EINVAL;
    for (size_t i = 0; i < table->n_rows; i++)
        supported += table->rows[i].status != PMUC_NOT_SUPPORTED;
    return supported;
}

static int recording_reserve(struct recording *recording)
{
    const struct row_table *table = &recording->job.leases.table;
    const char *events = recording->options->target.events;

    recording->request = record_options_request(recording->options);

    int supported = recording_reserve_events(recording, events ? events : "cycles/name=cycles/P");
    if (supported == 0 && !events && !recording->request.branch_filter) {
        if (!recording->options->quiet)
            print_error("this machine cannot sample cycles; sampling cpu-clock instead");
        lease_set_release(&recording->job.leases);
        supported = recording_reserve_events(recording, "cpu-clock");
    }
    if (supported < 0)
        return supported;
    for (size_t i = 0; i < table->n_rows; i++)
        if (table->rows[i].status == PMUC_NOT_SUPPORTED)
            print_error("%s cannot be sampled: %s", table->rows[i].name, table->rows[i].note);
        else if (*table->rows[i].note)
            print_error("%s is not sampled everywhere: %s", table->rows[i].name,
                        table->rows[i].note);
    return supported > 0 ? 0 : -EOPNOTSUPP;
}

/* Runs after the grant, so that a refusal keeps the old file, and no new mapping is missed. */
static int recording_open_file(struct recording *recording)
{
    const struct row_table *table = &recording->job.leases.table;
    const struct target_options *target = recording->job.target;
    struct perf_file *file = &recording->file;

    /* Use the grant's names, which have ":u" where policy has limited an event to user mode. */
    for (size_t i = 0; i < table->n_rows; i++)
        if (table->rows[i].event < recording->events.count)
            recording->events.items[table->rows[i].event].name = table->rows[i].name;
    perf_format_init(&file->format, &recording->request, recording->events.items,
                     recording->events.count, recording->words);
    /* RLIMIT_FSIZE then acts like a full disk. The command, forked earlier, is unaffected. */
    signal(SIGXFSZ, SIG_IGN);

    const int result = perf_file_open(file, recording->options->output);
    if (result < 0 || (recording->job.broker.info.flags & PMUC_BROKER_SIMULATED))
        return result;
    if (target->scope == PMUC_SYSTEM)
        synthesize_all_processes(file);
    for (size_t i = 0; i < target->n_pids; i++)
        if (!synthesize_process(file, target->pids[i]))
            print_error(
                "cannot read /proc/%d/maps, so the code that it has loaded will have no names",
                target->pids[i]);
    return perf_file_end_round(file);
}

static void recording_add(struct recording *recording, const struct pmuc_record *record)
{
    const bool is_sample = record->type == PMUC_RECORD_SAMPLE;

    if (is_sample && (record->flags & PMUC_IN_KERNEL) && record->ip && !recording->has_kernel) {
        recording->has_kernel = true;
        if (!synthesize_kernel(&recording->file) && !recording->options->quiet)
            print_error(
                "/proc/kallsyms shows this user no addresses, so the kernel's code will have "
                "no names; see kernel.kptr_restrict");
    }
    recording->samples += is_sample;
    recording->lost += record->lost;
    recording->throttles += record->type == PMUC_RECORD_THROTTLED;
    perf_file_add(&recording->file, record);
}

/*
 * Returns 1 if records from before `until` remain, else 0 or an error. Reading until none is left
 * would chase a busy target, with a round trip for each sample.
 */
static int recording_drain_lease(struct recording *recording, const struct lease_set_entry *lease,
                                 uint64_t until)
{
    struct pmuc_record record;

    for (int taken = 0; taken < RECORDS_IN_A_TURN; taken++) {
        const int result = lease_set_check(&recording->job.leases,
                                           pmuc_next_record(lease->reader.handle, &record));

        if (result <= 0)
            return result;
        record.event = split_position(lease->part, record.event);
        recording_add(recording, &record);
        /* A future time is on another clock: the simulator's, or one outside our time namespace. */
        if (record.time > until && record.time <= monotonic_ns())
            return 0;
    }
    return 1;
}

/* Drains every lease, and returns as recording_drain_lease() does. */
static int recording_drain(struct recording *recording, uint64_t until)
{
    const struct lease_set *set = &recording->job.leases;
    bool has_more = false;

    for (size_t i = 0; i < set->n_entries; i++) {
        const int result = recording_drain_lease(recording, &set->entries[i], until);

        if (result < 0)
            return result;
        has_more |= result > 0;
    }
    if (has_more && !recording->file.error)
        return 1;
    return perf_file_end_round(&recording->file);
}

static int recording_take_notices(struct recording *recording, bool *has_records)
{
    struct pmuc_notice notice;
    int result;

    while ((result = job_next_notice(&recording->job, &notice)) > 0) {
        *has_records |= notice.type == PMUC_RECORDS;
        if (notice.type != PMUC_RECORDS && notice.type != PMUC_ENDED)
            print_error("lease %" PRIu64 "%s%s: %s", notice.lease, *notice.cpus ? " on CPU " : "",
                        notice.cpus, notice.message);
    }
    return result;
}

static int recording_watch(struct recording *recording)
{
    /* A slow stream of records causes no notice, so the leases are also drained once a second. */
    uint64_t due = monotonic_ns() + NS_PER_SECOND;
    bool has_records = false;
    int result;

    while ((result = recording_take_notices(recording, &has_records)) == 0 &&
           !job_is_over(&recording->job, false)) {
        const uint64_t now = monotonic_ns();

        if (!has_records && now < due) {
            signals_sleep(recording->job.notice_fd, due);
            continue;
        }
        result = recording_drain(recording, now);
        if (result < 0)
            break;
        has_records = result > 0;
        due = now + NS_PER_SECOND;
    }
    return result;
}

static void recording_summarize(const struct recording *recording)
{
    const struct perf_file *file = &recording->file;
    const struct row_table *table = &recording->job.leases.table;
    const uint32_t broker = recording->job.broker.info.flags;

    bool has_gaps = recording->lost;

    for (size_t r = 0; r < table->n_rows; r++)
        has_gaps |= table->rows[r].reasons != 0;
    if (recording->options->quiet && !has_gaps)
        return;
    print_error("wrote %.3f MB to %s (%" PRIu64 " samples, %" PRIu64 " lost)%s%s",
                (double)(file->head_size + file->data_size + file->tail_size) / (1 << 20),
                recording->options->output, recording->samples, recording->lost,
                broker & PMUC_BROKER_SIMULATED ? ", from a simulated machine" : "",
                broker & PMUC_BROKER_PRIVATE
                    ? ", through a private broker, which arbitrates only its own leases"
                    : "");
    if (recording->lost)
        print_error("to lose none, sample less often, or give a larger --buffer-size");
    if (recording->throttles)
        print_error("the kernel paused sampling %" PRIu64 " times for being too fast",
                    recording->throttles);
    for (const struct pmuc_count *row = table->rows; row < table->rows + table->n_rows; row++) {
        if (row->status == PMUC_NOT_SUPPORTED ||
            (row->running_ns >= row->enabled_ns && !row->reasons))
            continue;
        if (row->running_ns < row->enabled_ns)
            print_error("%s was sampled for %.2f%% of the time (%s)", row->name,
                        100 * (double)row->running_ns / (double)row->enabled_ns,
                        pmuc_status_name(row->status));
        else
            print_error("%s has gaps of unknown length (%s)", row->name,
                        pmuc_status_name(row->status));
        for (uint64_t left = row->reasons; left; left &= left - 1)
            print_error("%s: %s", row->name, pmuc_gap_text((enum pmuc_gap)(left & -left)));
    }
}

static int recording_finish(struct recording *recording)
{
    struct job *job = &recording->job;
    bool has_records = false;
    int result;

    if (lease_set_stop(&job->leases) < 0 || lease_set_read(&job->leases) < 0)
        return EXIT_ERROR;
    do
        result = recording_drain(recording, NO_DEADLINE);
    while (result > 0);
    if (result < 0 || perf_file_close(&recording->file) < 0)
        return EXIT_ERROR;
    /* The final read may have made the broker send a notice of lost counters. */
    recording_take_notices(recording, &has_records);
    recording_summarize(recording);
    return job->leases.broker_is_gone || job->leases.was_revoked ? EXIT_ERROR
                                                                 : child_await(&job->child);
}

static int recording_run(struct recording *recording)
{
    struct job *job = &recording->job;

    if (broker_open_or_start(&job->broker, job->target->socket) < 0)
        return EXIT_ERROR;
    target_options_narrow(&recording->options->target, &job->broker.info);
    if (job_prepare(job) < 0 || recording_reserve(recording) < 0 ||
        recording_open_file(recording) < 0)
        return EXIT_ERROR;
    if (job->target->command && child_release(&job->child) < 0)
        return child_await(&job->child);
    return recording_watch(recording) < 0 ? EXIT_ERROR : recording_finish(recording);
}

int record_main(const char *socket, int argc, char **argv)
{
    struct record_options options;
    struct recording recording = {
        .options = &options, .words = argv, .job.target = &options.target};
    const int result = record_options_parse(&options, socket, argc, argv);
    const int status = result > 0 ? recording_run(&recording) : flags_exit_status(result);

    perf_file_close(&recording.file);
    parsed_events_clear(&recording.events);
    job_clear(&recording.job);
    record_options_clear(&options);
    return status;
}
