/* SPDX-License-Identifier: MIT */
#include "client/cli/record/writer.h"

#include <linux/perf_event.h>

static bool *writer_selection(struct writer *writer, pid_t pid)
{
    return map_get(&writer->selected, MAP_KEY((uint64_t)pid), sizeof(bool));
}

void writer_select(struct writer *writer, pid_t pid)
{
    *writer_selection(writer, pid) = true;
}

static bool writer_wants(struct writer *writer, const struct pmuc_record *record)
{
    if (!writer->selects_processes || record->type == PMUC_RECORD_LOST ||
        record->type == PMUC_RECORD_THROTTLED || record->type == PMUC_RECORD_CGROUP ||
        (record->type == PMUC_RECORD_MAPPING && (record->flags & PMUC_IN_KERNEL)))
        return true;
    if (record->type == PMUC_RECORD_FORK) {
        const bool is_selected = *writer_selection(writer, record->parent_pid);

        *writer_selection(writer, record->pid) = is_selected;
    }
    return *writer_selection(writer, record->pid);
}

/*
 * perf subtracts the last count that had the same id. The broker has a counter for each thread and
 * CPU, and the file has one id for each lease, so the counters' increases are summed by id. A
 * sample without counts stands for its period.
 */
static void writer_sum_counts(struct writer *writer, struct pmuc_record *sample, size_t lease)
{
    const uint64_t task = sample->flags & PMUC_TASK_COUNTS ? (uint64_t)sample->tid : 0;
    bool is_new_task = false;

    writer->counts.length = 0;
    for (uint32_t i = 0; i == 0 || i < sample->n_counts; i++) {
        /* A group's events are consecutive, in the lease's list as in the user's. */
        const uint64_t event =
            sample->event +
            (sample->n_counts ? sample->counts[i].event - sample->counts->event : 0);
        const uint64_t id = lease * writer->file.format.n_events + event;
        uint64_t *total = map_get(&writer->totals, MAP_KEY(id), sizeof *total);

        if (sample->n_counts) {
            uint64_t *last =
                map_get(&writer->last, MAP_KEY(id, sample->counter_id, task), sizeof *last);

            is_new_task |= sample->counts[i].value < *last;
            *total += sample->counts[i].value - (is_new_task ? 0 : *last);
            *last = sample->counts[i].value;
        } else {
            *total += sample->period;
        }
        blob_add(&writer->counts, &(struct pmuc_sample_count){id, *total}, sizeof *sample->counts);
    }
    sample->counts = (const void *)writer->counts.bytes;
    sample->n_counts = (uint32_t)(writer->counts.length / sizeof *sample->counts);
}

static void writer_trim_chain(const struct writer *writer, struct pmuc_record *sample)
{
    uint32_t n_kernel = 0;

    while (n_kernel < sample->n_callchain &&
           sample->callchain[n_kernel] != (uint64_t)PERF_CONTEXT_USER)
        n_kernel++;
    if (writer->drops_user_frames)
        sample->n_callchain = n_kernel;
    if (writer->drops_kernel_frames && n_kernel) {
        sample->callchain += n_kernel;
        sample->n_callchain -= n_kernel;
    }
}

static void writer_add_sample(struct writer *writer, struct pmuc_record sample, size_t lease)
{
    struct perf_format *format = &writer->file.format;

    if (sample.event >= format->n_events)
        return;
    if (format->events[sample.event].sample_fields & PMUC_SAMPLE_COUNTS)
        writer_sum_counts(writer, &sample, lease);
    writer_trim_chain(writer, &sample);
    dsos_note_sample(&writer->dsos, &sample);
    perf_format_note_sample_time(format, sample.time);
    perf_file_add(&writer->file, &sample);
    writer->samples++;
}

void writer_add(struct writer *writer, const struct pmuc_record *record, size_t lease)
{
    if (writer->file.error || !writer_wants(writer, record))
        return;
    writer->lost += record->lost;
    writer->throttles += record->type == PMUC_RECORD_THROTTLED;
    if (record->type == PMUC_RECORD_FORK)
        dsos_note_fork(&writer->dsos, record);
    if (record->type == PMUC_RECORD_SAMPLE)
        writer_add_sample(writer, *record, lease);
    else if (record->type == PMUC_RECORD_MAPPING && writer->dsos.file)
        dsos_add_mapping(&writer->dsos, *record);
    else
        perf_file_add(&writer->file, record);
}

void writer_clear(struct writer *writer)
{
    perf_file_close(&writer->file);
    dsos_clear(&writer->dsos);
    map_clear(&writer->selected);
    map_clear(&writer->last);
    map_clear(&writer->totals);
    blob_clear(&writer->counts);
}
