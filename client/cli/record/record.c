/* SPDX-License-Identifier: MIT */
#include "client/cli/record/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "client/cli/measure/control.h"
#include "client/cli/record/reserve.h"
#include "client/cli/record/synthesize.h"

/* Signals and notices are checked after this many records, even if more are waiting. */
enum {
    RECORDS_IN_A_TURN = 1 << 16
};

/*
 * A slow stream of records causes no notice, but a binary must be opened while its process lives.
 * So the leases are drained soon after a process has started, and less often while none does.
 */
#define POLL_MIN_NS (10 * NS_PER_MS)
#define POLL_MAX_NS (100 * NS_PER_MS)

struct recording {
    struct record_options *options;
    char **words;
    struct job job;
    struct sampled_events events;
    struct writer writer;
    struct control control;
    bool was_told_to_stop;
    int pipe_fd; /* for -o -, until the file has it; else -1 */
    bool has_kernel;
    uint64_t poll_ns;
};

/* For -o -. As in perf, the command's own output then goes to stderr. */
static int recording_take_stdout(struct recording *recording)
{
    if (strcmp(recording->options->output, "-") != 0)
        return 0;
    recording->pipe_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (recording->pipe_fd < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return fail_with(-EIO, "cannot write to standard output: %s", strerror(errno));
    return 0;
}

static void recording_add_kernel(struct recording *recording)
{
    if (recording->has_kernel)
        return;
    recording->has_kernel = true;
    if (!synthesize_kernel(&recording->writer) && !recording->options->quiet)
        print_error("/proc/kallsyms shows this user no addresses, so the kernel's code will have "
                    "no names; see kernel.kptr_restrict");
}

static void recording_synthesize(struct recording *recording)
{
    const struct record_options *options = recording->options;
    const struct target_options *target = &options->target;
    struct writer *writer = &recording->writer;

    if (target->scope == PMUC_SYSTEM)
        synthesize_all_processes(writer, options->user, options->synth);
    /* At the first kernel-mode sample, this work would show in a CPU-wide profile. */
    for (size_t i = 0; target->scope == PMUC_SYSTEM && i < recording->events.count; i++)
        if (!recording->events.items[i].exclude_kernel)
            recording_add_kernel(recording);
    for (size_t i = 0; i < target->n_pids; i++)
        if (!synthesize_process(writer, target->pids[i], options->synth))
            print_error(
                "cannot read /proc/%d/maps, so the code that it has loaded will have no names",
                target->pids[i]);
    if (target_is_command(target))
        synthesize_command(writer, recording->job.child.pid, target->command[0]);
    if (options->cgroups && (options->synth & SYNTH_CGROUPS))
        synthesize_cgroups(writer);
}

/* Runs after the grant, so that a refusal keeps the old file, and no new mapping is missed. */
static int recording_open_file(struct recording *recording)
{
    const struct record_options *options = recording->options;
    struct writer *writer = &recording->writer;
    struct perf_file *file = &writer->file;

    writer->selects_processes = options->user != ANY_USER;
    writer->drops_user_frames = options->kernel_chains && !options->user_chains;
    writer->drops_kernel_frames = options->user_chains && !options->kernel_chains;
    file->format = (struct perf_format){.events = recording->events.items,
                                        .n_events = recording->events.count,
                                        .n_leases = recording->job.leases.n_entries,
                                        .is_cpu_wide = options->target.scope == PMUC_SYSTEM};
    perf_format_init(&file->format, recording->words);
    /* RLIMIT_FSIZE then acts like a full disk. The command, forked earlier, is unaffected. */
    signal(SIGXFSZ, SIG_IGN);

    int result = recording->pipe_fd < 0 ? perf_file_open(file, options->output)
                                        : perf_file_open_pipe(file, recording->pipe_fd);
    if (result < 0 || (recording->job.broker.info.flags & PMUC_BROKER_SIMULATED))
        return result;
    result = dsos_open(&writer->dsos, file, options->build_ids);
    if (result < 0)
        return result;
    recording_synthesize(recording);
    return perf_file_end_round(file);
}

static void recording_add(struct recording *recording, const struct pmuc_record *record,
                          size_t lease)
{
    if (record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL) && record->ip)
        recording_add_kernel(recording);
    if (record->type == PMUC_RECORD_MAPPING || record->type == PMUC_RECORD_FORK)
        recording->poll_ns = POLL_MIN_NS;
    writer_add(&recording->writer, record, lease);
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
        recording_add(recording, &record, (size_t)(lease - recording->job.leases.entries));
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
    return recording->writer.file.error ? recording->writer.file.error : has_more;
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

static int recording_take_commands(struct recording *recording)
{
    struct lease_set *set = &recording->job.leases;
    int result = 0;

    for (enum control_command command;
         result == 0 && (command = control_next(&recording->control)) != CONTROL_NONE;) {
        if (recording->control.has_argument && command != CONTROL_EVLIST)
            print_error("--control switches all the events together; leave out the event's name");
        else if (command == CONTROL_ENABLE)
            result = lease_set_start(set);
        else if (command == CONTROL_DISABLE)
            result = lease_set_stop(set);
        for (size_t i = 0; command == CONTROL_EVLIST && i < recording->events.count; i++)
            fprintf(stderr, "%s\n", recording->events.items[i].name);
        recording->was_told_to_stop |= command == CONTROL_STOP;
        control_ack(&recording->control);
    }
    return result;
}

static int recording_watch(struct recording *recording)
{
    const uint64_t delay_ns = recording->options->delay_ns;
    uint64_t now = monotonic_ns();
    uint64_t start_at = delay_ns && delay_ns != FLAG_FOREVER ? now + delay_ns : NO_DEADLINE;
    uint64_t drain_at = now + POLL_MIN_NS, write_at = now + NS_PER_SECOND;
    bool has_records = false;
    int result;

    recording->poll_ns = POLL_MIN_NS;
    while ((result = recording_take_notices(recording, &has_records)) == 0 &&
           (result = recording_take_commands(recording)) == 0 && !recording->was_told_to_stop &&
           !job_is_over(&recording->job, false)) {
        now = monotonic_ns();
        if (now >= start_at) {
            start_at = NO_DEADLINE;
            if (lease_set_start(&recording->job.leases) < 0)
                return -EIO;
        }
        if (!has_records && now < drain_at) {
            struct pollfd fds[] = {{.fd = recording->job.notice_fd, .events = POLLIN},
                                   {.fd = control_fd(&recording->control), .events = POLLIN}};

            signals_poll(fds, COUNT_OF(fds), MIN(drain_at, start_at));
            continue;
        }
        recording->poll_ns = MIN(2 * recording->poll_ns, POLL_MAX_NS);
        result = recording_drain(recording, now);
        if (result == 0 && (has_records || now >= write_at)) {
            result = perf_file_end_round(&recording->writer.file);
            write_at = now + NS_PER_SECOND - POLL_MAX_NS;
        }
        if (result < 0)
            break;
        has_records = result > 0;
        drain_at = monotonic_ns() + recording->poll_ns;
    }
    return result;
}

static void recording_summarize(const struct recording *recording)
{
    const struct writer *writer = &recording->writer;
    const struct perf_file *file = &writer->file;
    const struct row_table *table = &recording->job.leases.table;
    const uint32_t broker = recording->job.broker.info.flags;

    bool has_gaps = writer->lost;

    for (size_t r = 0; r < table->n_rows; r++)
        has_gaps |= table->rows[r].reasons != 0;
    if (recording->options->quiet && !has_gaps)
        return;
    print_error("wrote %.3f MB to %s (%" PRIu64 " samples, %" PRIu64 " lost)%s%s",
                (double)(file->head_size + file->data_size + file->tail_size) / (1 << 20),
                file->is_pipe ? "standard output" : recording->options->output, writer->samples,
                writer->lost, broker & PMUC_BROKER_SIMULATED ? ", from a simulated machine" : "",
                broker & PMUC_BROKER_PRIVATE
                    ? ", through a private broker, which arbitrates only its own leases"
                    : "");
    if (writer->lost)
        print_error("to lose none, sample less often, or give a larger --buffer-size or -m");
    if (writer->throttles)
        print_error("the kernel paused sampling %" PRIu64 " times for being too fast",
                    writer->throttles);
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
    dsos_finish(&recording->writer.dsos);
    if (result < 0 || perf_file_end_round(&recording->writer.file) < 0 ||
        perf_file_close(&recording->writer.file) < 0)
        return EXIT_ERROR;
    /* The final read may have made the broker send a notice of lost counters. */
    recording_take_notices(recording, &has_records);
    recording_summarize(recording);
    if (job->leases.broker_is_gone || job->leases.was_revoked)
        return EXIT_ERROR;
    /* As in perf, the control command "stop" ends the command too, and is no failure. */
    if (recording->was_told_to_stop && job->child.pid)
        kill(job->child.pid, SIGTERM);
    return recording->was_told_to_stop ? EXIT_SUCCESS : child_await(&job->child);
}

static int recording_run(struct recording *recording)
{
    struct job *job = &recording->job;

    if (recording->options->control &&
        control_open(&recording->control, recording->options->control) < 0)
        return EXIT_ERROR;
    if (recording_take_stdout(recording) < 0 ||
        broker_open_or_start(&job->broker, job->target->socket) < 0)
        return EXIT_ERROR;
    target_options_narrow(&recording->options->target, &job->broker.info);
    if (job_prepare(job) < 0 ||
        sampled_events_reserve(&recording->events, job, recording->options) < 0 ||
        recording_open_file(recording) < 0)
        return EXIT_ERROR;
    if (!recording->options->delay_ns && !target_is_command(job->target) &&
        lease_set_start(&job->leases) < 0)
        return EXIT_ERROR;
    if (job->target->command && child_release(&job->child) < 0)
        return child_await(&job->child);
    return recording_watch(recording) < 0 ? EXIT_ERROR : recording_finish(recording);
}

int record_main(const char *socket, int argc, char **argv)
{
    struct record_options options;
    struct recording recording = {
        .options = &options, .words = argv, .job.target = &options.target, .pipe_fd = -1};
    const int result = record_options_parse(&options, socket, argc, argv);
    const int status = result > 0 ? recording_run(&recording) : flags_exit_status(result);

    control_close(&recording.control);
    writer_clear(&recording.writer);
    sampled_events_clear(&recording.events);
    job_clear(&recording.job);
    record_options_clear(&options);
    return status;
}
