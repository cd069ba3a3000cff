/* SPDX-License-Identifier: MIT */
/*
 * The kernel's own scoping is only nearly right. An interrupt names whichever task is current when
 * it arrives, and the next cgroup's events are started while the last task still is. Both faults
 * give samples in kernel mode; other records come from their task's own system calls.
 */
#include "daemon/stream/known_tasks.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

enum {
    /* Each takes system calls, so these bound a drain. */
    TASK_QUERIES_MAX = 1024,
    CGROUP_QUERIES_MAX = 64,
};

static void filter_query_early(struct sample_filter *filter, struct known_task *known)
{
    filter_query_task(filter, known, NEVER);
    if (!known->is_member)
        known->query_at = 0;
}

/* By the first drain they may have gone, and then nothing could be learnt of them. */
static void filter_query_cgroup_threads(struct sample_filter *filter)
{
    struct cgroups *cgroups = filter->spec.cgroups;
    pid_t tasks[TASK_QUERIES_MAX];
    const size_t n = cgroups->ops->threads ? cgroups->ops->threads(cgroups, filter->spec.cgroup,
                                                                   tasks, COUNT_OF(tasks))
                                           : 0;

    for (size_t t = 0; t < n; t++) {
        struct known_task *known = known_tasks_get(filter, tasks[t], tasks[t]);

        if (known)
            filter_query_early(filter, known);
    }
}

int sample_filter_new(struct sample_filter **filter, const struct sample_filter_spec *spec)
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
        filter_query_cgroup_threads(made);
    *filter = made;
    return 0;
}

size_t sample_filter_memory(void)
{
    return sizeof(struct sample_filter) + KNOWN_CGROUPS * sizeof(struct known_cgroup) +
           KNOWN_TASKS_MAX * (sizeof(struct known_task) + 2 * sizeof(struct table_entry *));
}

void sample_filter_free(struct sample_filter *filter)
{
    if (!filter)
        return;
    known_tasks_clear(filter);
    free(filter->cgroups);
    free(filter);
}

int sample_filter_add_tasks(struct sample_filter *filter, const pid_t *tasks, size_t n)
{
    sample_filter_begin(filter, NULL);
    for (size_t t = 0; t < n; t++) {
        struct known_task *known = known_tasks_get(filter, filter->spec.target->pid, tasks[t]);

        if (!known)
            return -ENOMEM;
        known->is_member = true;
        filter_query_early(filter, known);
    }
    return 0;
}

void sample_filter_miss_execs(struct sample_filter *filter)
{
    filter->misses_execs = filter->misses_forks = true;
}

void sample_filter_begin(struct sample_filter *filter, struct sampler *sampler)
{
    filter->sampler = sampler;
    filter->drain++;
    filter->task_queries_left = TASK_QUERIES_MAX;
    filter->cgroup_queries_left = CGROUP_QUERIES_MAX;
}

static enum record_verdict filter_judge_cgroup(struct sample_filter *filter,
                                               const struct raw_record *raw)
{
    struct cgroups *cgroups = filter->spec.cgroups;
    struct known_cgroup *known = &filter->cgroups[raw->cgroup % KNOWN_CGROUPS];

    if (raw->cgroup == filter->spec.cgroup->id)
        return RECORD_PASSES;
    if (!raw->cgroup || !cgroups->ops->locate)
        return RECORD_IS_FOREIGN;
    if (known->id != raw->cgroup) {
        if (!filter->cgroup_queries_left)
            return RECORD_IS_IN_DOUBT;
        filter->cgroup_queries_left--;
        const int location = cgroups->ops->locate(cgroups, filter->spec.cgroup, raw->cgroup);
        if (location < 0)
            return RECORD_IS_IN_DOUBT;
        *known = (struct known_cgroup){raw->cgroup, (enum cgroup_location)location};
    }
    if (known->location == LOCATION_GONE)
        return raw->record.flags & PMUC_IN_KERNEL ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
    return known->location == LOCATION_INSIDE ? RECORD_PASSES : RECORD_IS_FOREIGN;
}

/* With its fork unrecorded, a task can still prove itself by a record that cannot have strayed. */
static enum record_verdict filter_judge_membership(const struct sample_filter *filter,
                                                   struct known_task *author,
                                                   const struct pmuc_record *record)
{
    if (author->is_member)
        return RECORD_PASSES;
    if (!filter->misses_forks || !filter->spec.target->inherit)
        return RECORD_IS_FOREIGN;
    if (record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL))
        return RECORD_IS_IN_DOUBT;
    author->is_member = true;
    return RECORD_PASSES;
}

static void filter_translate_ids(struct sample_filter *filter, pid_t *process, pid_t *task,
                                 uint64_t time)
{
    if (*task <= 0) {
        *process = *task;
        return;
    }
    struct known_task *known = known_tasks_get(filter, *process, *task);

    if (known)
        filter_query_task(filter, known, time);
    *process = known ? known->seen_process : -1;
    *task = known ? known->seen_task : -1;
}

static enum record_verdict filter_judge_task(struct sample_filter *filter,
                                             struct pmuc_record *record)
{
    const struct sample_filter_spec *spec = &filter->spec;
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    enum record_verdict verdict = RECORD_PASSES;

    /* The idle task, one outside the broker's namespace, or the last moments of a reaped one. */
    if ((is_fork ? record->parent_tid : record->tid) <= 0)
        return spec->target || spec->tracer ? RECORD_IS_FOREIGN : RECORD_PASSES;
    struct known_task *author = known_tasks_get_author(filter, record);
    if (!author)
        return RECORD_IS_IN_DOUBT;
    if (spec->target)
        verdict = filter_judge_membership(filter, author, record);
    if (spec->tracer) {
        /* A living task is looked at in each drain. One that has gone keeps its last verdict,
         * unless it may have run a setuid program where no record tells of it. */
        if (author->queried_in != filter->drain && author->access == RECORD_PASSES) {
            author->access = filter->misses_execs ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
            author->query_at = 0;
        }
        filter_query_task(filter, author, record->time);
        verdict = author->access;
    }
    if (record->type == PMUC_RECORD_EXIT)
        known_tasks_note_exit(filter, author, record->time);
    if (!is_fork)
        return verdict;
    const struct known_task *child = known_tasks_note_fork(filter, record, author);
    if (!child)
        return RECORD_IS_IN_DOUBT;
    return spec->target && !child->is_member ? RECORD_IS_FOREIGN : verdict;
}

static enum record_verdict filter_judge(struct sample_filter *filter, struct raw_record *raw)
{
    const struct sample_filter_spec *spec = &filter->spec;
    struct pmuc_record *record = &raw->record;
    const bool is_sample = record->type == PMUC_RECORD_SAMPLE;
    enum record_verdict verdict =
        is_sample && spec->cgroup ? filter_judge_cgroup(filter, raw) : RECORD_PASSES;

    if (verdict == RECORD_PASSES && (spec->target || spec->tracer || spec->viewer))
        verdict = filter_judge_task(filter, record);
    if (verdict != RECORD_PASSES)
        return verdict;
    if (is_sample && !spec->may_see_kernel)
        raw_record_scrub(raw);
    if (spec->viewer) {
        filter_translate_ids(filter, &record->pid, &record->tid, record->time);
        filter_translate_ids(filter, &record->parent_pid, &record->parent_tid, record->time);
    }
    return RECORD_PASSES;
}

bool sample_filter_accepts(struct sample_filter *filter, struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;

    if (record->type == PMUC_RECORD_LOST) {
        if (!raw->lost_only_samples)
            sample_filter_note_loss(filter);
        return record->lost;
    }
    if (record->type == PMUC_RECORD_THROTTLED || record->type == PMUC_RECORD_TRACE) {
        record->pid = record->tid = 0;
        return true;
    }
    const enum record_verdict verdict = filter_judge(filter, raw);
    if (verdict == RECORD_IS_IN_DOUBT)
        *record = (struct pmuc_record){
            .type = PMUC_RECORD_LOST, .time = record->time, .cpu = record->cpu, .lost = 1};
    return verdict != RECORD_IS_FOREIGN;
}
