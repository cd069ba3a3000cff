/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/lineage.h"

#include <errno.h>
#include <signal.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/base/time.h"
#include "daemon/pmu/linux/task_records.h"
#include "pmuclient.h"

#define CLOCK_TICK (10 * MILLISECOND) /* of a start time in /proc */

enum {
    SWEEP_MIN = 256,
};

/* A task's mark of one family. It outlasts the family, so that leaving need not visit each task. */
struct badge {
    struct family *family;
    size_t references;
};

struct kin {
    struct table_entry by_task;
    struct table_entry by_process; /* unless it is a process's first thread */
    struct list link;              /* among the living, or the exited */
    pid_t process;
    unsigned exits; /* records so far; only a first thread is kept after one */
    uint64_t exited_at;
    bool lacks_code; /* it has begun an exec, and mapped nothing since */
    bool was_looked_for, seems_gone;
    struct membership {
        struct badge *badge;
        bool has_escaped;
    } * families;
    size_t n_families;
};

struct lineage {
    struct task_records records;
    int epoll_fd;
    struct table by_task, by_process;
    struct list living, exited;
    size_t n_exited, sweep_at;
    size_t n_families;
    uint64_t holes;  /* times that records were missed */
    uint64_t strays; /* setuid execs since the first hole, by tasks of any family or none */
};

static pid_t kin_task(const struct kin *kin)
{
    return (pid_t)kin->by_task.key;
}

static struct kin *lineage_find(struct lineage *lineage, pid_t task)
{
    struct table_entry *entry = table_find(&lineage->by_task, (uint64_t)task);

    return entry ? CONTAINER_OF(entry, struct kin, by_task) : NULL;
}

static struct kin *lineage_find_later_thread(struct lineage *lineage, pid_t process)
{
    struct table_entry *entry = table_find(&lineage->by_process, (uint64_t)process);

    return entry ? CONTAINER_OF(entry, struct kin, by_process) : NULL;
}

static struct kin *kin_new(struct lineage *lineage, pid_t process, pid_t task)
{
    struct kin *kin = calloc(1, sizeof *kin);

    lineage->holes += !kin;
    if (!kin)
        return NULL;
    kin->process = process;
    list_append(&lineage->living, &kin->link);
    table_add(&lineage->by_task, &kin->by_task, (uint64_t)task);
    if (task != process)
        table_add(&lineage->by_process, &kin->by_process, (uint64_t)process);
    return kin;
}

static bool kin_enrol(struct kin *kin, struct membership membership)
{
    if (!ARRAY_GROW(kin->families, kin->n_families))
        return false;
    kin->families[kin->n_families++] = membership;
    membership.badge->references++;
    membership.badge->family->at_large += membership.has_escaped;
    return true;
}

static void badge_release(struct badge *badge)
{
    if (!--badge->references)
        free(badge);
}

/* Takes it out of one family, or all if that is NULL, and out of those that have ended. */
static void kin_withdraw(struct kin *kin, const struct family *from)
{
    size_t kept = 0;

    for (size_t f = 0; f < kin->n_families; f++) {
        const struct membership membership = kin->families[f];
        struct family *family = membership.badge->family;

        if (family && from && family != from) {
            kin->families[kept++] = membership;
            continue;
        }
        if (family && membership.has_escaped) {
            family->at_large--;
            family->has_escaped = true;
        }
        badge_release(membership.badge);
    }
    kin->n_families = kept;
}

static void kin_free(struct lineage *lineage, struct kin *kin)
{
    if (!kin)
        return;
    kin_withdraw(kin, NULL);
    lineage->n_exited -= kin->exits > 0;
    table_remove(&lineage->by_task, &kin->by_task);
    if (kin_task(kin) != kin->process)
        table_remove(&lineage->by_process, &kin->by_process);
    list_remove(&kin->link);
    free(kin->families);
    free(kin);
}

static void kin_revive(struct lineage *lineage, struct kin *kin, bool has_escaped)
{
    lineage->n_exited -= kin->exits > 0;
    lineage->strays += has_escaped && lineage->holes;
    kin->exits = 0;
    list_remove(&kin->link);
    list_append(&lineage->living, &kin->link);
    for (size_t f = 0; has_escaped && f < kin->n_families; f++) {
        struct membership *membership = &kin->families[f];

        if (membership->badge->family)
            membership->badge->family->at_large += !membership->has_escaped;
        membership->has_escaped = true;
    }
}

static void lineage_note_fork(struct lineage *lineage, const struct task_record *fork)
{
    struct kin *parent = lineage_find(lineage, fork->parent_task);
    struct kin *child = lineage_find(lineage, fork->task);

    if (parent && parent->exits)
        kin_revive(lineage, parent, true);
    /* An attach can add a thread before the record of its birth has been read. */
    if (child && !child->exits && child->process == fork->process && fork->task != fork->process)
        return;
    kin_free(lineage, TAKE(child));
    for (size_t f = 0; parent && f < parent->n_families; f++) {
        struct family *family = parent->families[f].badge->family;

        if (!family || !family->inherit)
            continue;
        child = child ? child : kin_new(lineage, fork->process, fork->task);
        lineage->holes += !child || !kin_enrol(child, parent->families[f]);
        family->births++;
        if (family->on_fork)
            family->on_fork(family, fork->parent_task, fork->task, fork->time);
    }
}

static void lineage_note_exit(struct lineage *lineage, const struct task_record *exit)
{
    struct kin *kin = lineage_find(lineage, exit->task);

    if (exit->task != exit->process) {
        kin_free(lineage, kin);
        return;
    }
    /* After a hole, any task may be a member whose birth was missed. */
    if (!kin && (lineage->holes || lineage_find_later_thread(lineage, exit->process)))
        kin = kin_new(lineage, exit->process, exit->task);
    if (!kin)
        return;
    if (lineage->records.whole_cpus ? kin->exits > 0 : kin->lacks_code)
        kin_revive(lineage, kin, true);
    for (size_t f = 0; f < kin->n_families; f++) {
        struct family *family = kin->families[f].badge->family;

        if (family && kin->families[f].has_escaped) {
            kin->families[f].has_escaped = false;
            family->at_large--;
            family->has_escaped = true;
        }
    }
    lineage->n_exited += kin->exits++ == 0;
    kin->exited_at = exit->time;
    kin->was_looked_for = kin->seems_gone = false;
    list_remove(&kin->link);
    list_append(&lineage->exited, &kin->link);
}

/* A later thread that runs exec takes over the pid, after the first thread's own exit record. */
static void lineage_note_exec(struct lineage *lineage, pid_t process)
{
    struct kin *first = lineage_find(lineage, process);
    struct kin *successor = lineage_find_later_thread(lineage, process);

    if (!first || !first->exits)
        return;
    if (successor) {
        kin_withdraw(first, NULL);
        for (size_t f = 0; f < successor->n_families; f++)
            if (successor->families[f].badge->family)
                lineage->holes += !kin_enrol(first, successor->families[f]);
        kin_free(lineage, successor);
    }
    kin_revive(lineage, first, first->exits > (successor ? 1U : 0U));
}

/* A setuid program may run for days and cause no record. */
static void lineage_look_in_proc(struct lineage *lineage, struct kin *kin)
{
    const uint64_t age = clock_read(CLOCK_MONOTONIC) - kin->exited_at;
    AUTO(close_fd) int dir = proc_open(kin->process);
    struct proc_stat stat;

    kin->was_looked_for = true;
    if (dir >= 0 && !proc_read_stat(dir, &stat) && !stat.exiting &&
        stat.born <= clock_read(CLOCK_BOOTTIME) - age + CLOCK_TICK)
        lineage_note_exec(lineage, kin->process);
}

static void lineage_note_code(struct lineage *lineage, const struct task_record *record)
{
    if (record->type == PERF_RECORD_COMM)
        lineage_note_exec(lineage, record->process);

    struct kin *kin = lineage_find(lineage, record->task);
    if (kin)
        kin->lacks_code = record->type == PERF_RECORD_COMM;
}

/* A process that had gone before these records were read can have none still to come. */
static void lineage_sweep(struct lineage *lineage)
{
    if (lineage->n_exited < lineage->sweep_at)
        return;
    list_each_safe(kin, &lineage->exited, struct kin, link) {
        if (kin->seems_gone)
            kin_free(lineage, kin);
        else
            kin->seems_gone = kill(kin->process, 0) < 0 && errno == ESRCH;
    }
    lineage->sweep_at = lineage->n_exited + SWEEP_MIN;
}

static void lineage_read_records(struct lineage *lineage)
{
    AUTO(free_memory) struct task_record *records = NULL;
    size_t n;

    lineage->holes += !task_records_read(&lineage->records, &records, &n);
    for (const struct task_record *record = records; n && record < records + n; record++) {
        if (record->type == PERF_RECORD_FORK)
            lineage_note_fork(lineage, record);
        else if (record->type == PERF_RECORD_EXIT)
            lineage_note_exit(lineage, record);
        else
            lineage_note_code(lineage, record);
    }
}

void lineage_drain(struct lineage *lineage)
{
    bool has_looked = false;

    lineage_read_records(lineage);
    list_each_safe(kin, &lineage->exited, struct kin, link) {
        has_looked |= !kin->was_looked_for;
        if (!kin->was_looked_for)
            lineage_look_in_proc(lineage, kin);
    }
    /* A setuid program that ended just before the look has left its second exit record. */
    if (has_looked)
        lineage_read_records(lineage);
    lineage_sweep(lineage);
}

void lineage_tend(struct lineage *lineage)
{
    if (lineage && task_records_are_due(&lineage->records))
        lineage_drain(lineage);
}

int lineage_new(struct lineage **lineage, const struct cpuset *cpus, bool whole_cpus, int epoll_fd)
{
    AUTO(free_memory) struct lineage *made = calloc(1, sizeof *made);
    const int error =
        made ? task_records_open(&made->records, cpus, whole_cpus, epoll_fd) : -ENOMEM;

    if (error)
        return error;
    made->epoll_fd = epoll_fd;
    list_init(&made->living);
    list_init(&made->exited);
    *lineage = TAKE(made);
    return 0;
}

void lineage_note_hole(struct lineage *lineage)
{
    lineage->holes++;
}

void lineage_move(struct lineage *lineage, const struct cpuset *cpus)
{
    struct task_records fresh;

    if (task_records_open(&fresh, cpus, true, lineage->epoll_fd) < 0) {
        lineage->holes++;
        return;
    }
    lineage_drain(lineage);
    /* Both sets of rings have the latest records, and a repeated exit would pass for setuid. */
    fresh.starts_after = lineage->records.read_until;
    task_records_close(&lineage->records);
    lineage->records = fresh;
}

void lineage_free(struct lineage *lineage)
{
    if (!lineage)
        return;
    list_each_safe(kin, &lineage->living, struct kin, link)
        kin_free(lineage, kin);
    list_each_safe(kin, &lineage->exited, struct kin, link)
        kin_free(lineage, kin);
    task_records_close(&lineage->records);
    free(lineage);
}

bool lineage_is_unused(const struct lineage *lineage)
{
    return lineage->n_families == 0;
}

struct family *lineage_family_of(struct lineage *lineage, pid_t task, size_t index)
{
    struct kin *kin = lineage_find(lineage, task);

    if (kin && index == 0)
        kin_withdraw(kin, &(struct family){0});
    return kin && index < kin->n_families ? kin->families[index].badge->family : NULL;
}

int family_join(struct family *family, struct lineage *lineage, bool inherit)
{
    struct badge *badge = malloc(sizeof *badge);

    if (!badge)
        return -ENOMEM;
    lineage_drain(lineage); /* earlier children are not the family's */
    *badge = (struct badge){family, 1};
    *family = (struct family){.lineage = lineage,
                              .badge = badge,
                              .inherit = inherit,
                              .holes_at_start = lineage->holes,
                              .holes_seen = lineage->holes,
                              .strays_seen = lineage->strays};
    lineage->n_families++;
    return 0;
}

void family_leave(struct family *family)
{
    if (!family->lineage)
        return;
    family->badge->family = NULL;
    badge_release(family->badge);
    TAKE(family->lineage)->n_families--;
}

int family_add(struct family *family, pid_t process, pid_t task)
{
    struct lineage *lineage = family->lineage;
    struct kin *kin = lineage_find(lineage, task);

    if (!kin && !(kin = kin_new(lineage, process, task)))
        return -ENOMEM;
    kin_withdraw(kin, family);
    if (!kin_enrol(kin, (struct membership){.badge = family->badge}))
        return -ENOMEM;
    return task_records_add(&lineage->records, task);
}

void family_drop(struct family *family, pid_t task)
{
    struct kin *kin = lineage_find(family->lineage, task);

    if (kin)
        kin_withdraw(kin, family);
}

int family_list(const struct family *family, struct pid_list *list)
{
    list_each(kin, &family->lineage->living, const struct kin, link)
        for (size_t f = 0; f < kin->n_families; f++)
            if (kin->families[f].badge == family->badge && !kin->families[f].has_escaped &&
                pid_list_add(list, kin_task(kin)) < 0)
                return -ENOMEM;
    return 0;
}

uint32_t family_doubts(struct family *family)
{
    const struct lineage *lineage = family->lineage;

    lineage_drain(family->lineage);

    const bool may_have_strangers = family->inherit && lineage->holes != family->holes_at_start;
    const bool is_untracked = lineage->holes != family->holes_seen ||
                              (may_have_strangers && lineage->strays != family->strays_seen);

    const bool has_escaped = family->has_escaped || family->at_large;

    family->has_escaped = false;
    family->holes_seen = lineage->holes;
    family->strays_seen = lineage->strays;
    return (has_escaped ? PMUC_GAP_SETUID : 0U) | (is_untracked ? PMUC_GAP_UNTRACKED : 0U);
}
