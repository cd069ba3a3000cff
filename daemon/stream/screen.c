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

static void screen_greet(struct screen *screen, struct subject *subject)
{
    screen_look_at(screen, subject, NEVER);
    if (!subject->is_member)
        subject->look_at = 0;
}

/* By the first drain they may have gone, and then nothing could be learnt of them. */
static void screen_greet_residents(struct screen *screen)
{
    struct cgroups *cgroups = screen->spec.cgroups;
    pid_t tasks[TASK_LOOKS_MAX];
    const size_t n = cgroups->ops->residents ? cgroups->ops->residents(cgroups, screen->spec.cgroup,
                                                                       tasks, COUNT_OF(tasks))
                                             : 0;

    for (size_t t = 0; t < n; t++) {
        struct subject *subject = screen_meet(screen, tasks[t], tasks[t]);

        if (subject)
            screen_greet(screen, subject);
    }
}

int screen_new(struct screen **screen, const struct screen_spec *spec)
{
    struct screen *made = calloc(1, sizeof *made);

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
    if (spec->viewer && spec->tasks->ops->find_vantage)
        spec->tasks->ops->find_vantage(spec->tasks, spec->viewer, &made->vantage);
    screen_begin(made, NULL);
    if (spec->cgroup && (spec->viewer || spec->tracer))
        screen_greet_residents(made);
    *screen = made;
    return 0;
}

size_t screen_memory(void)
{
    return sizeof(struct screen) + KNOWN_CGROUPS * sizeof(struct known_cgroup) +
           SUBJECTS_MAX * (sizeof(struct subject) + 2 * sizeof(struct table_entry *));
}

void screen_free(struct screen *screen)
{
    if (!screen)
        return;
    screen_forget_tasks(screen);
    free(screen->cgroups);
    free(screen);
}

int screen_admit(struct screen *screen, const pid_t *tasks, size_t n)
{
    screen_begin(screen, NULL);
    for (size_t t = 0; t < n; t++) {
        struct subject *subject = screen_meet(screen, screen->spec.target->pid, tasks[t]);

        if (!subject)
            return -ENOMEM;
        subject->is_member = true;
        screen_greet(screen, subject);
    }
    return 0;
}

void screen_miss_execs(struct screen *screen)
{
    screen->misses_execs = screen->misses_forks = true;
}

void screen_begin(struct screen *screen, struct sampler *sampler)
{
    screen->sampler = sampler;
    screen->drain++;
    screen->task_looks_left = TASK_LOOKS_MAX;
    screen->cgroup_looks_left = CGROUP_LOOKS_MAX;
}

static enum verdict_on_record screen_judge_cgroup(struct screen *screen,
                                                  const struct capture *capture)
{
    struct cgroups *cgroups = screen->spec.cgroups;
    struct known_cgroup *known = &screen->cgroups[capture->cgroup % KNOWN_CGROUPS];

    if (capture->cgroup == screen->spec.cgroup->id)
        return RECORD_PASSES;
    if (!capture->cgroup || !cgroups->ops->place)
        return RECORD_IS_FOREIGN;
    if (known->id != capture->cgroup) {
        if (!screen->cgroup_looks_left)
            return RECORD_IS_IN_DOUBT;
        screen->cgroup_looks_left--;
        const int place = cgroups->ops->place(cgroups, screen->spec.cgroup, capture->cgroup);
        if (place < 0)
            return RECORD_IS_IN_DOUBT;
        *known = (struct known_cgroup){capture->cgroup, (enum cgroup_place)place};
    }
    if (known->place == PLACE_GONE)
        return capture->record.flags & PMUC_IN_KERNEL ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
    return known->place == PLACE_INSIDE ? RECORD_PASSES : RECORD_IS_FOREIGN;
}

/* With its fork unrecorded, a task can still prove itself by a record that cannot have strayed. */
static enum verdict_on_record screen_judge_kinship(const struct screen *screen,
                                                   struct subject *author,
                                                   const struct pmuc_record *record)
{
    if (author->is_member)
        return RECORD_PASSES;
    if (!screen->misses_forks || !screen->spec.target->inherit)
        return RECORD_IS_FOREIGN;
    if (record->type == PMUC_RECORD_SAMPLE && (record->flags & PMUC_IN_KERNEL))
        return RECORD_IS_IN_DOUBT;
    author->is_member = true;
    return RECORD_PASSES;
}

static void screen_renumber(struct screen *screen, pid_t *process, pid_t *task, uint64_t time)
{
    if (*task <= 0) {
        *process = *task;
        return;
    }
    struct subject *subject = screen_meet(screen, *process, *task);

    if (subject)
        screen_look_at(screen, subject, time);
    *process = subject ? subject->seen_process : -1;
    *task = subject ? subject->seen_task : -1;
}

static enum verdict_on_record screen_judge_task(struct screen *screen, struct pmuc_record *record)
{
    const struct screen_spec *spec = &screen->spec;
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    enum verdict_on_record verdict = RECORD_PASSES;

    /* The idle task, one outside the broker's namespace, or the last moments of a reaped one. */
    if ((is_fork ? record->parent_tid : record->tid) <= 0)
        return spec->target || spec->tracer ? RECORD_IS_FOREIGN : RECORD_PASSES;
    struct subject *author = screen_meet_author(screen, record);
    if (!author)
        return RECORD_IS_IN_DOUBT;
    if (spec->target)
        verdict = screen_judge_kinship(screen, author, record);
    if (spec->tracer) {
        /* A living task is looked at in each drain. One that has gone keeps its last verdict,
         * unless it may have run a setuid program where no record tells of it. */
        if (author->looked_in != screen->drain && author->access == RECORD_PASSES) {
            author->access = screen->misses_execs ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
            author->look_at = 0;
        }
        screen_look_at(screen, author, record->time);
        verdict = author->access;
    }
    if (record->type == PMUC_RECORD_EXIT)
        screen_note_exit(screen, author, record->time);
    if (!is_fork)
        return verdict;
    const struct subject *child = screen_note_fork(screen, record, author);
    if (!child)
        return RECORD_IS_IN_DOUBT;
    return spec->target && !child->is_member ? RECORD_IS_FOREIGN : verdict;
}

static enum verdict_on_record screen_judge(struct screen *screen, struct capture *capture)
{
    const struct screen_spec *spec = &screen->spec;
    struct pmuc_record *record = &capture->record;
    const bool is_sample = record->type == PMUC_RECORD_SAMPLE;
    enum verdict_on_record verdict =
        is_sample && spec->cgroup ? screen_judge_cgroup(screen, capture) : RECORD_PASSES;

    if (verdict == RECORD_PASSES && (spec->target || spec->tracer || spec->viewer))
        verdict = screen_judge_task(screen, record);
    if (verdict != RECORD_PASSES)
        return verdict;
    if (is_sample && !spec->may_see_kernel)
        capture_scrub(capture);
    if (spec->viewer) {
        screen_renumber(screen, &record->pid, &record->tid, record->time);
        screen_renumber(screen, &record->parent_pid, &record->parent_tid, record->time);
    }
    return RECORD_PASSES;
}

bool screen_pass(struct screen *screen, struct capture *capture)
{
    struct pmuc_record *record = &capture->record;

    if (record->type == PMUC_RECORD_LOST) {
        if (!capture->lost_only_samples)
            screen_note_hole(screen);
        return record->lost;
    }
    if (record->type == PMUC_RECORD_THROTTLED || record->type == PMUC_RECORD_TRACE) {
        record->pid = record->tid = 0;
        return true;
    }
    const enum verdict_on_record verdict = screen_judge(screen, capture);
    if (verdict == RECORD_IS_IN_DOUBT)
        *record = (struct pmuc_record){
            .type = PMUC_RECORD_LOST, .time = record->time, .cpu = record->cpu, .lost = 1};
    return verdict != RECORD_IS_FOREIGN;
}
