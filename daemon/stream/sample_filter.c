/* SPDX-License-Identifier: MIT */
/*
 * The kernel's own scoping of samples is only nearly right. An interrupt names whichever task is
 * current when it arrives, and the next cgroup's events start while the previous task is still
 * current. Both faults give only kernel-mode samples. Every other record comes from a system call
 * of the task that it names.
 */
#include "daemon/stream/sample_filter.h"

#include <linux/perf_event.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/stream/known_tasks.h"

/*
 * A task is queried again this often, because no record reports a prctl, or an exit outside the
 * lease's scope.
 */
#define QUERY_INTERVAL SECOND

enum {
    KNOWN_CGROUPS = 1021,
    /* Each query takes system calls, so these limits bound the time of one drain. */
    TASK_QUERIES_MAX = 1024,
    CGROUP_QUERIES_MAX = 64,
};

struct known_cgroup {
    uint64_t id;
    enum cgroup_location location;
};

struct sample_filter {
    struct sample_filter_spec spec;
    struct target_spec tracer;
    struct pidns pidns;
    struct sampler *sampler;
    uint64_t drain;                                  /* the number of the current drain */
    unsigned task_queries_left, cgroup_queries_left; /* in the current drain */
    struct known_tasks tasks;
    struct known_cgroup *cgroups; /* a cache, indexed by id modulo KNOWN_CGROUPS */
};

/*
 * Returns whether a query made now also holds for a record from `time`. It does not if the process
 * has run exec since, because it may have been root's before that.
 */
static bool filter_query_holds_since(struct sample_filter *filter, pid_t process, uint64_t time)
{
    const struct samplers_ops *ops = filter->sampler ? filter->sampler->samplers->ops : NULL;

    return !ops || !ops->may_have_execed || !ops->may_have_execed(filter->sampler, process, time);
}

static void filter_query_task(struct sample_filter *filter, struct known_task *known, uint64_t time)
{
    struct tasks *tasks = filter->spec.tasks;
    const struct task_query query = {
        .task = known->task,
        .time = time,
        .tracer = filter->spec.tracer,
        .pidns = filter->spec.viewer ? &filter->pidns : NULL,
        .descends_from_target = known->is_member,
    };
    struct task_info info;

    if (time < known->query_at || known->queried_in == filter->drain ||
        (!query.tracer && !query.pidns) || !filter->task_queries_left || !tasks->ops->query)
        return;
    filter->task_queries_left--;
    known->queried_in = filter->drain;
    if (tasks->ops->query(tasks, &query, &info) < 0)
        return;
    known_tasks_set_process(&filter->tasks, known, info.process);
    known->seen_task = info.seen_task;
    known->seen_process = info.seen_process;
    if (info.access == ACCESS_DENIED)
        known->access = RECORD_IS_FOREIGN;
    if (info.access == ACCESS_GRANTED && known->access != RECORD_PASSES) {
        if (!filter_query_holds_since(filter, known->process, time))
            return;
        known->access = RECORD_PASSES;
    }
    known->query_at = known->is_member ? NEVER : time_after(time, QUERY_INTERVAL);
}

static void filter_query_early(struct sample_filter *filter, struct known_task *known)
{
    filter_query_task(filter, known, NEVER);
    if (!known->is_member)
        known->query_at = 0;
}

/* Queries the cgroup's threads now, because they may have exited by the first drain. */
static void filter_query_cgroup_threads(struct sample_filter *filter)
{
    struct cgroups *cgroups = filter->spec.cgroups;
    pid_t tasks[TASK_QUERIES_MAX];
    const size_t n = cgroups->ops->threads(cgroups, filter->spec.cgroup, tasks, COUNT_OF(tasks));

    for (size_t t = 0; t < n; t++) {
        struct known_task *known = known_tasks_get(&filter->tasks, tasks[t], tasks[t]);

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
    list_init(&made->tasks.living);
    list_init(&made->tasks.exited);
    if (spec->viewer && spec->tasks->ops->find_pidns)
        spec->tasks->ops->find_pidns(spec->tasks, spec->viewer, &made->pidns);
    sample_filter_begin(made, NULL);
    if (spec->cgroup && (spec->viewer || spec->tracer))
        filter_query_cgroup_threads(made);
    *filter = made;
    return 0;
}

struct known_tasks *sample_filter_tasks(struct sample_filter *filter)
{
    return &filter->tasks;
}

struct pidns *sample_filter_pidns(struct sample_filter *filter)
{
    return &filter->pidns;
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
    known_tasks_clear(&filter->tasks);
    free(filter->cgroups);
    free(filter);
}

int sample_filter_add_tasks(struct sample_filter *filter, const pid_t *tasks, size_t n)
{
    sample_filter_begin(filter, NULL);
    for (size_t t = 0; t < n; t++) {
        struct known_task *known =
            known_tasks_get(&filter->tasks, filter->spec.target->pid, tasks[t]);

        if (!known)
            return -ENOMEM;
        known->is_member = true;
        filter_query_early(filter, known);
    }
    return 0;
}

void sample_filter_miss_execs(struct sample_filter *filter)
{
    filter->tasks.misses_execs = filter->tasks.misses_forks = true;
}

void sample_filter_note_loss(struct sample_filter *filter)
{
    known_tasks_note_loss(&filter->tasks);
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
    if (!raw->cgroup)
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

/*
 * Decides whether a record's task belongs to the target. If fork records were lost, an unknown task
 * is accepted on any record except a kernel-mode sample.
 */
static enum record_verdict filter_judge_membership(const struct sample_filter *filter,
                                                   struct known_task *author,
                                                   const struct pmuc_record *record)
{
    if (author->is_member)
        return RECORD_PASSES;
    if (!filter->tasks.misses_forks || !filter->spec.target->inherit)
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
    struct known_task *known = known_tasks_get(&filter->tasks, *process, *task);

    if (known)
        filter_query_task(filter, known, time);
    *process = known ? known->seen_process : -1;
    *task = known ? known->seen_task : -1;
}

static void record_drop_user_state(struct pmuc_record *record)
{
    record->user_regs_abi = record->n_user_regs = record->user_stack_size = 0;
}

static enum record_verdict filter_judge_task(struct sample_filter *filter,
                                             struct pmuc_record *record)
{
    const struct sample_filter_spec *spec = &filter->spec;
    const bool is_fork = record->type == PMUC_RECORD_FORK;
    enum record_verdict verdict = RECORD_PASSES;

    /* This is the idle task, a task outside the broker's pid namespace, or one already reaped. */
    if ((is_fork ? record->parent_tid : record->tid) <= 0)
        return spec->target || spec->tracer ? RECORD_IS_FOREIGN : RECORD_PASSES;
    struct known_task *author = known_tasks_get_author(&filter->tasks, record);
    if (!author)
        return RECORD_IS_IN_DOUBT;
    if (spec->target)
        verdict = filter_judge_membership(filter, author, record);
    if (spec->tracer) {
        /* A living task is queried in each drain. An exited task keeps its last verdict, unless it
         * may have run a setuid program without a record. */
        if (author->queried_in != filter->drain && author->access == RECORD_PASSES) {
            author->access = filter->tasks.misses_execs ? RECORD_IS_IN_DOUBT : RECORD_PASSES;
            author->query_at = 0;
        }
        filter_query_task(filter, author, record->time);
        verdict = author->access;
    }
    /* A task that seems to be exiting may instead have become a setuid program. */
    if (author->has_exited && !spec->may_read_any_task && record->type == PMUC_RECORD_SAMPLE) {
        record_drop_user_state(record);
        if (record->data_size)
            return RECORD_IS_FOREIGN;
    }
    if (record->type == PMUC_RECORD_EXIT)
        known_tasks_note_exit(&filter->tasks, author, record->time);
    if (!is_fork)
        return verdict;
    const bool inherit = spec->target && spec->target->inherit;
    struct known_task *child = known_tasks_note_fork(&filter->tasks, record, author, inherit);
    if (!child)
        return RECORD_IS_IN_DOUBT;
    if (!spec->viewer && child->access != RECORD_IS_IN_DOUBT)
        child->query_at = time_after(record->time, QUERY_INTERVAL);
    return spec->target && !child->is_member ? RECORD_IS_FOREIGN : verdict;
}

static bool address_is_kernel(uint64_t address)
{
#ifdef __aarch64__
    /* The top byte can be a tag or a pointer signature; bit 55 selects the kernel's page tables. */
    if (address >> 55 & 1)
        return true;
#endif
    return address >> 63;
}

static void raw_record_scrub_chain(struct raw_record *raw, bool in_user)
{
    struct pmuc_record *record = &raw->record;
    uint32_t kept = 0;

    for (uint32_t f = 0; f < record->n_callchain; f++) {
        const uint64_t frame = record->callchain[f];
        const bool is_mark = frame >= (uint64_t)PERF_CONTEXT_MAX;

        if (is_mark)
            in_user = frame == (uint64_t)PERF_CONTEXT_USER;
        if (in_user && (is_mark || !address_is_kernel(frame)))
            raw->callchain[kept++] = frame;
    }
    record->callchain = raw->callchain;
    record->n_callchain = kept;
}

static void raw_record_scrub_branches(struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;
    uint32_t kept = 0;

    for (uint32_t b = 0; !(record->flags & PMUC_IN_GUEST) && b < record->n_branches; b++)
        if (!address_is_kernel(record->branches[b].from) &&
            !address_is_kernel(record->branches[b].to))
            raw->branches[kept++] = record->branches[b];
    record->branches = raw->branches;
    record->n_branches = kept;
}

/* Removes kernel and guest addresses. exclude_kernel is not enough, because the interrupt can skid
 * into the kernel. */
static void raw_record_scrub(struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;
    const bool in_user = !(record->flags & (PMUC_IN_KERNEL | PMUC_IN_GUEST));

    if (!in_user || address_is_kernel(record->ip))
        record->ip = 0;
    if ((record->flags & PMUC_IN_GUEST) || address_is_kernel(record->address))
        record->address = 0;
    /* A precise sample can have user mode's flags with the registers of the later interrupt. */
    if ((record->flags & PMUC_IN_GUEST) ||
        (record->n_user_regs && (address_is_kernel(record->user_regs[USER_REGS_SP]) ||
                                 address_is_kernel(record->user_regs[USER_REGS_IP]))))
        record_drop_user_state(record);
    if (!in_user)
        record->weight = record->data_source = 0;
    raw_record_scrub_chain(raw, in_user);
    raw_record_scrub_branches(raw);
}

/*
 * The kernel does not clear the gap between a system call's number and its arguments, so that gap
 * can have part of another task's record. raw_syscalls has the number's upper half there.
 */
static void raw_record_scrub_system_call(struct raw_record *raw)
{
    enum {
        NUMBER_AT = 8
    };
    int32_t number;

    memcpy(&number, raw->bytes + NUMBER_AT, sizeof number);
    memcpy(raw->bytes + NUMBER_AT, &(int64_t){number}, sizeof(int64_t));
}

static void filter_translate_record(struct sample_filter *filter, struct raw_record *raw)
{
    enum {
        COMMON_PID_AT = 4 /* in the fields of every tracepoint */
    };
    struct pmuc_record *record = &raw->record;

    filter_translate_ids(filter, &record->pid, &record->tid, record->time);
    filter_translate_ids(filter, &record->parent_pid, &record->parent_tid, record->time);
    filter_translate_ids(filter, &record->other_pid, &record->other_tid, record->time);
    if (record->type == PMUC_RECORD_SAMPLE && record->data_size)
        memcpy(raw->bytes + COMMON_PID_AT, &record->tid, sizeof record->tid);
    /* Without its id, one thread's totals would be subtracted from another's. */
    if ((record->flags & PMUC_TASK_COUNTS) && record->tid <= 0)
        record->n_counts = 0;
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
    if (is_sample && record->data_size && !spec->may_read_any_task)
        raw_record_scrub_system_call(raw);
    if (record->type == PMUC_RECORD_SWITCH && (spec->target || spec->cgroup))
        record->other_pid = record->other_tid = -1;
    if (spec->viewer)
        filter_translate_record(filter, raw);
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
    if (record->type == PMUC_RECORD_THROTTLED || record->type == PMUC_RECORD_TRACE ||
        record->type == PMUC_RECORD_CGROUP) {
        record->pid = record->tid = 0;
        return true;
    }
    const enum record_verdict verdict = filter_judge(filter, raw);
    if (verdict == RECORD_IS_IN_DOUBT)
        *record = (struct pmuc_record){
            .type = PMUC_RECORD_LOST, .time = record->time, .cpu = record->cpu, .lost = 1};
    return verdict != RECORD_IS_FOREIGN;
}
