/* SPDX-License-Identifier: MIT */
/*
 * The kernel's own scoping is only nearly right. An interrupt names whichever task is current when
 * it arrives, and the next cgroup's events are started while the last task still is. Both faults
 * give samples in kernel mode; other records come from their task's own system calls.
 */
#include "daemon/stream/screen_private.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

enum {
    /* Each takes system calls, so these bound a drain. */
    TASK_LOOKS_MAX = 1024,
    CGROUP_LOOKS_MAX = 64,
};

static void sample_filter_greet(struct sample_filter *sample_filter, struct subject *subject)
{
    sample_filter_look_at(sample_filter, subject, NEVER);
    if (!subject->is_member)
        subject->look_at = 0;
}

/* By the first drain they may have gone, and then nothing could be learnt of them. */
static void sample_filter_greet_residents(struct sample_filter *sample_filter)
{
    struct cgroups *cgroups = sample_filter->spec.cgroups;
    pid_t tasks[TASK_LOOKS_MAX];
    const size_t n =
        cgroups->ops->threads
            ? cgroups->ops->threads(cgroups, sample_filter->spec.cgroup, tasks, COUNT_OF(tasks))
            : 0;

    for (size_t t = 0; t < n; t++) {
        struct subject *subject = sample_filter_meet(sample_filter, tasks[t], tasks[t]);

        if (subject)
            sample_filter_greet(sample_filter, subject);
    }
}

int sample_filter_new(struct sample_filter **sample_filter, const struct sample_filter_spec *spec)
{
    struct sample_filter *made = calloc(1, sizeof *made);

    if (!made || (spec->cgroup && !ARRAY_NEW(made->cgroups, KNOWN_CGROUPS))) {
        free(made);
        return -ENOMEM;
    }
    made->spec = *spec;
    made->spec.tracer = NULL;
    if (spec->cgroup && spec->tracer) {
        made->tracer = *spec->tracer;
        made->spec.tracer = &made->tracer;
    }
    list_init(&made->living);
    list_init(&made->exited);
    if (spec->viewer && spec->tasks->ops->find_pidns)
        spec->tasks->ops->find_pidns(spec->tasks, spec->viewer, &made->pidns);
    sample_filter_begin(made, NULL);
    if (spec->cgroup && (spec->viewer || spec->tracer))
        sample_filter_greet_residents(made);
    *sample_filter = made;
    return 0;
}

size_t sample_filter_memory(void)
{
    return sizeof(struct sample_filter) + KNOWN_CGROUPS * sizeof(struct known_cgroup) +
           SUBJECTS_MAX * (sizeof(struct subject) + 2 * sizeof(struct table_entry *));
}

void sample_filter_free(struct sample_filter *sample_filter)
{
    if (!sample_filter)
        return;
    sample_filter_forget_tasks(sample_filter);
    free(sample_filter->cgroups);
    free(sample_filter);
}

int sample_filter_add_tasks(struct sample_filter *sample_filter, const pid_t *tasks, size_t n)
{
    sample_filter_begin(sample_filter, NULL);
    for (size_t t = 0; t < n; t++) {
        struct subject *subject =
            sample_filter_meet(sample_filter, sample_filter->spec.target->pid, tasks[t]);

        if (!subject)
            return -ENOMEM;
        subject->is_member = true;
        sample_filter_greet(sample_filter, subject);
    }
    return 0;
}

void sample_filter_miss_execs(struct sample_filter *sample_filter)
{
    sample_filter->misses_execs = sample_filter->misses_forks = true;
}

void sample_filter_begin(struct sample_filter *sample_filter, struct sampler *sampler)
{
    sample_filter->sampler = sampler;
    sample_filter->drain++;
    sample_filter->task_looks_left = TASK_LOOKS_MAX;
    sample_filter->cgroup_looks_left = CGROUP_LOOKS_MAX;
}

static enum verdict_on_record sample_filter_judge_cgroup(struct sample_filter *sample_filter,
                                                         const struct raw_record *raw_record)
{
    struct cgroups *cgroups = sample_filter->spec.cgroups;
    struct known_cgroup *known = &sample_filter->cgroups[raw_record->cgroup % KNOWN_CGROUPS];

    if (raw_record->cgroup == sample_filter->spec.cgroup->id)
        return RECORD_PASSES;
    if (!raw_record->cgroup || !cgroups->ops->locate)
        return RECORD_IS_FOREIGN;
    if (known->id != raw_record->cgroup) {
        if (!sample_filter->cgroup_looks_left)
            return RECORD_IS_IN_DOUBT;
        sample_filter->cgroup_looks_left--;
        const int place =
            cgroups->ops->locate(cgroups, sample_filter->spec.cgroup, raw_record->cgroup);
        if (place < 0)
            return RECORD_IS_IN_DOUBT;
        *known = (struct known_cgroup){raw_record->cgroup, (enum cgroup_location)place};
    }
    if (known->place == LOCATION_GONE)
        return raw_record->record.flags & PMUC_IN_KERNEL ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
    return known->place == LOCATION_INSIDE ? RECORD_PASSES : RECORD_IS_FOREIGN;
}

/* With its fork unrecorded, a task can still prove itself by a record that cannot have strayed. */
static enum verdict_on_record sample_filter_judge_kinship(const struct sample_filter *sample_filter,
                                                          struct subject *author,
                                                          const struct pmuc_record *record)
{
    if (author->is_member)
        return RECORD_PASSES;
    if (!sample_filter->misses_forks || !sample_filter->spec.target->inherit)
        return RECORD_IS_FOREIGN;
    if (record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL))
        return RECORD_IS_IN_DOUBT;
    author->is_member = true;
    return RECORD_PASSES;
}

static void sample_filter_renumber(struct sample_filter *sample_filter, pid_t *process, pid_t *task,
                                   uint64_t time)
{
    if (*task <= 0) {
        *process = *task;
        return;
    }
    struct subject *subject = sample_filter_meet(sample_filter, *process, *task);

    if (subject)
        sample_filter_look_at(sample_filter, subject, time);
    *process = subject ? subject->seen_process : -1;
    *task = subject ? subject->seen_task : -1;
}

static enum verdict_on_record sample_filter_judge_task(struct sample_filter *sample_filter,
                                                       struct pmuc_record *record)
{
    const struct sample_filter_spec *spec = &sample_filter->spec;
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    enum verdict_on_record verdict = RECORD_PASSES;

    /* The idle task, one outside the broker's namespace, or the last moments of a reaped one. */
    if ((is_fork ? record->parent_tid : record->tid) <= 0)
        return spec->target || spec->tracer ? RECORD_IS_FOREIGN : RECORD_PASSES;
    struct subject *author = sample_filter_meet_author(sample_filter, record);
    if (!author)
        return RECORD_IS_IN_DOUBT;
    if (spec->target)
        verdict = sample_filter_judge_kinship(sample_filter, author, record);
    if (spec->tracer) {
        /* A living task is looked at in each drain. One that has gone keeps its last verdict,
         * unless it may have run a setuid program where no record tells of it. */
        if (author->looked_in != sample_filter->drain && author->access == RECORD_PASSES) {
            author->access = sample_filter->misses_execs ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
            author->look_at = 0;
        }
        sample_filter_look_at(sample_filter, author, record->time);
        verdict = author->access;
    }
    if (record->type == PMUC_RECORD_EXIT)
        sample_filter_note_exit(sample_filter, author, record->time);
    if (!is_fork)
        return verdict;
    const struct subject *child = sample_filter_note_fork(sample_filter, record, author);
    if (!child)
        return RECORD_IS_IN_DOUBT;
    return spec->target && !child->is_member ? RECORD_IS_FOREIGN : verdict;
}

static enum verdict_on_record sample_filter_judge(struct sample_filter *sample_filter,
                                                  struct raw_record *raw_record)
{
    const struct sample_filter_spec *spec = &sample_filter->spec;
    struct pmuc_record *record = &raw_record->record;
    const bool is_sample = record->type == PMUC_RECORD_SAMPLE;
    enum verdict_on_record verdict = is_sample && spec->cgroup
                                         ? sample_filter_judge_cgroup(sample_filter, raw_record)
                                         : RECORD_PASSES;

    if (verdict == RECORD_PASSES && (spec->target || spec->tracer || spec->viewer))
        verdict = sample_filter_judge_task(sample_filter, record);
    if (verdict != RECORD_PASSES)
        return verdict;
    if (is_sample && !spec->may_see_kernel)
        raw_record_scrub(raw_record);
    if (spec->viewer) {
        sample_filter_renumber(sample_filter, &record->pid, &record->tid, record->time);
        sample_filter_renumber(sample_filter, &record->parent_pid, &record->parent_tid,
                               record->time);
    }
    return RECORD_PASSES;
}

bool sample_filter_accepts(struct sample_filter *sample_filter, struct raw_record *raw_record)
{
    struct pmuc_record *record = &raw_record->record;

    if (record->type == PMUC_RECORD_LOST) {
        if (!raw_record->lost_only_samples)
            sample_filter_note_loss(sample_filter);
        return record->lost;
    }
    if (record->type == PMUC_RECORD_THROTTLED || record->type == PMUC_RECORD_TRACE) {
        record->pid = record->tid = 0;
        return true;
    }
    const enum verdict_on_record verdict = sample_filter_judge(sample_filter, raw_record);
    if (verdict == RECORD_IS_IN_DOUBT)
        *record = (struct pmuc_record){
            .type = PMUC_RECORD_LOST, .time = record->time, .cpu = record->cpu, .lost = 1};
    return verdict != RECORD_IS_FOREIGN;
}
