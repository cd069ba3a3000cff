/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/lineage.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/ring.h"

enum {
    RING_BYTES = 65536,
    GRAVES = 256,
};

/* A fork or an exit. */
struct happening {
    uint64_t time;
    uint32_t type;
    pid_t process, task, parent_task;
};

struct kin {
    struct table_entry entry; /* by task */
    struct list link;
    struct family *family;
    pid_t process;
    bool escaped;
};

/* A process whose first thread lately had an exit record: for its end, or for a setuid exec. */
struct grave {
    struct family *family;
    pid_t process;
    bool checked;
};

struct lineage {
    bool whole_cpus;
    size_t ring_bytes;
    struct ring *rings;
    size_t n_rings;
    int *fds;
    size_t n_fds;

    struct table kin;
    size_t n_families;
    struct family *only_family; /* unless it watches whole CPUs */
    struct grave graves[GRAVES];
    size_t next_grave;
    size_t unchecked_graves;
    int epoll_fd;
};

static struct kin *kin_of(struct table_entry *entry)
{
    return entry ? CONTAINER_OF(entry, struct kin, entry) : NULL;
}

static struct kin *family_find(const struct family *family, pid_t task)
{
    struct kin *kin = kin_of(table_find(&family->lineage->kin, (uint64_t)task));

    while (kin && kin->family != family)
        kin = kin_of(table_find_next(&kin->entry));
    return kin;
}

static int family_add(struct family *family, pid_t process, pid_t task, bool escaped)
{
    if (family_find(family, task))
        return 0;
    struct kin *kin = malloc(sizeof *kin);
    if (!kin)
        return -ENOMEM;
    *kin = (struct kin){.family = family, .process = process, .escaped = escaped};
    family->at_large += escaped;
    list_append(&family->members, &kin->link);
    table_add(&family->lineage->kin, &kin->entry, (uint64_t)task);
    return 0;
}

static void kin_free(struct kin *kin)
{
    kin->family->at_large -= kin->escaped;
    kin->family->escapes += kin->escaped;
    table_remove(&kin->family->lineage->kin, &kin->entry);
    list_remove(&kin->link);
    free(kin);
}

/*
 * A pid shows life after its exit record. Either another thread has run exec and taken the pid
 * over, or the "exit" was the kernel dropping the events at a setuid exec.
 */
static void grave_open(struct grave *grave)
{
    struct family *family = TAKE(grave->family);
    bool escaped = true;

    list_each_safe(kin, &family->members, struct kin, link) {
        if (kin->process == grave->process) {
            escaped = false;
            kin_free(kin);
        }
    }
    family->escapes += escaped;
    if (family_add(family, grave->process, grave->process, escaped) < 0)
        family->escapes++;
}

static void lineage_note_life(struct lineage *lineage, const struct happening *happening)
{
    const bool is_fork = happening->type == PERF_RECORD_FORK;

    for (struct grave *grave = lineage->graves; grave < lineage->graves + GRAVES; grave++) {
        if (grave->family && is_fork && grave->process == happening->task)
            grave->family = NULL; /* the pid has a new owner */
        if (grave->family && grave->process == (is_fork ? happening->parent_task : happening->task))
            grave_open(grave);
    }
}

/* A setuid program may run for days and never fork, so do not wait for its next record. */
static void lineage_check_graves(struct lineage *lineage)
{
    for (size_t g = 0; lineage->unchecked_graves && g < GRAVES; g++) {
        struct grave *grave = &lineage->graves[g];
        struct proc_stat stat;

        if (!grave->family || grave->checked)
            continue;
        grave->checked = true;
        AUTO(close_fd) int dir = proc_open(grave->process);
        if (dir >= 0 && proc_read_stat(dir, &stat) == 0 && !stat.exiting)
            grave_open(grave);
    }
    lineage->unchecked_graves = 0;
}

static void lineage_note_fork(struct lineage *lineage, const struct happening *fork)
{
    const uint64_t parent_key = (uint64_t)fork->parent_task;

    for (struct kin *parent = kin_of(table_find(&lineage->kin, parent_key)); parent;) {
        struct family *family = parent->family;

        if (!family->inherit || family_find(family, fork->task)) {
            parent = kin_of(table_find_next(&parent->entry));
            continue;
        }
        family->births++;
        if (family_add(family, fork->process, fork->task, parent->escaped) < 0) {
            family->escapes += !lineage->whole_cpus;
            return;
        }
        /* Adding can rebuild the table, so start again from the top. */
        parent = kin_of(table_find(&lineage->kin, parent_key));
    }
}

static void lineage_note_exit(struct lineage *lineage, const struct happening *exit)
{
    for (struct kin *kin; (kin = kin_of(table_find(&lineage->kin, (uint64_t)exit->task)));) {
        if (exit->task == exit->process && !kin->escaped) {
            lineage->graves[lineage->next_grave++ % GRAVES] =
                (struct grave){.family = kin->family, .process = kin->process};
            lineage->unchecked_graves++;
        }
        kin_free(kin);
    }
}

struct history {
    struct happening *happenings;
    size_t n;
    bool has_holes;
};

static void history_read(struct history *history, struct ring *ring, uint64_t until)
{
    ring_begin(ring);
    while (ring->tail < ring->head) {
        struct {
            struct perf_event_header header;
            uint32_t process, parent_process, task, parent_task;
            uint64_t time;
        } record;

        ring_copy(ring, 0, &record, sizeof record);
        const bool is_loss = record.header.type == PERF_RECORD_LOST;
        if (!is_loss && record.time > until)
            break;
        ring->tail += record.header.size;
        if (!is_loss && ARRAY_GROW(history->happenings, history->n))
            history->happenings[history->n++] =
                (struct happening){record.time, record.header.type, (pid_t)record.process,
                                   (pid_t)record.task, (pid_t)record.parent_task};
        else
            history->has_holes = true;
    }
    /* The kernel reports a loss only with the next record that fits. */
    history->has_holes |= ring_end(ring) > ring->size - 128;
}

static int compare_times(const void *a, const void *b)
{
    return ORDER_OF(((const struct happening *)a)->time, ((const struct happening *)b)->time);
}

void lineage_drain(struct lineage *lineage)
{
    /* Whatever led to a record from before now is in some ring by now. */
    const uint64_t now = clock_read(CLOCK_MONOTONIC);
    struct history history = {0};

    for (size_t r = 0; r < lineage->n_rings; r++)
        history_read(&history, &lineage->rings[r], now);
    if (history.n)
        qsort(history.happenings, history.n, sizeof *history.happenings, compare_times);
    for (size_t i = 0; i < history.n; i++) {
        const struct happening *happening = &history.happenings[i];

        /* After a missed fork, a reused pid would look like an escape. */
        if (!history.has_holes)
            lineage_note_life(lineage, happening);
        if (happening->type == PERF_RECORD_FORK)
            lineage_note_fork(lineage, happening);
        else if (happening->type == PERF_RECORD_EXIT)
            lineage_note_exit(lineage, happening);
    }
    free(history.happenings);
    if (history.has_holes)
        memset(lineage->graves, 0, sizeof lineage->graves);
    if (history.has_holes && lineage->only_family)
        lineage->only_family->escapes++;
    lineage_check_graves(lineage);
}

void lineage_tend(struct lineage *lineage)
{
    for (size_t r = 0; lineage && r < lineage->n_rings; r++)
        if (ring_fill(&lineage->rings[r]) > lineage->ring_bytes / 8)
            lineage_drain(lineage);
}

static int lineage_open(struct lineage *lineage, pid_t task, int cpu, bool records)
{
    struct perf_event_attr attr = perf_dummy_attr(records && task > 0 ? PMU_INHERIT : 0);

    attr.task = records;
    attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)lineage->ring_bytes / 4;
    /* Pinned, it stays out of the queue that the kernel rotates. */
    attr.pinned = task < 0;
    if (!ARRAY_GROW(lineage->fds, lineage->n_fds))
        return -ENOMEM;
    const int fd = perf_open(&attr, task, cpu, -1);
    if (fd >= 0)
        lineage->fds[lineage->n_fds++] = fd;
    return fd;
}

static int lineage_watch_cpu(struct lineage *lineage, int cpu, const struct pid_list *tasks)
{
    struct epoll_event readable = {.events = EPOLLIN};
    /* A ring that belonged to one of the tasks would poll as hung up once that task had gone. */
    const int owner = lineage_open(lineage, tasks ? 0 : -1, cpu, !tasks);

    if (owner < 0)
        return owner == -ENODEV ? 0 : owner;
    const int error = ring_map(&lineage->rings[lineage->n_rings], owner, lineage->ring_bytes);
    if (error)
        return error;
    lineage->n_rings++;
    for (size_t t = 0; tasks && t < tasks->n; t++) {
        const int fd = lineage_open(lineage, tasks->pids[t], cpu, true);

        if (fd < 0 && fd != -ESRCH)
            return fd;
        if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, owner) < 0)
            return -errno;
    }
    return epoll_ctl(lineage->epoll_fd, EPOLL_CTL_ADD, owner, &readable) < 0 ? -errno : 0;
}

static int lineage_watch(struct lineage *lineage, const struct cpuset *cpus,
                         const struct pid_list *tasks)
{
    int error = ARRAY_NEW(lineage->rings, cpuset_count(cpus)) ? 0 : -ENOMEM;

    cpuset_each(cpu, cpus)
        if (!error)
            error = lineage_watch_cpu(lineage, cpu, tasks);
    return error;
}

static void lineage_unwatch(struct lineage *lineage)
{
    while (lineage->n_rings)
        ring_unmap(&lineage->rings[--lineage->n_rings]);
    while (lineage->n_fds)
        close(lineage->fds[--lineage->n_fds]);
    free(TAKE(lineage->rings));
    free(TAKE(lineage->fds));
}

int lineage_new(struct lineage **lineage, const struct cpuset *cpus, const struct pid_list *tasks,
                int epoll_fd)
{
    struct lineage *made = calloc(1, sizeof *made);

    if (!made)
        return -ENOMEM;
    made->whole_cpus = !tasks;
    made->ring_bytes = MAX((size_t)sysconf(_SC_PAGESIZE), RING_BYTES);
    made->epoll_fd = epoll_fd;

    const int error = lineage_watch(made, cpus, tasks);
    if (error)
        lineage_free(made);
    else
        *lineage = made;
    return error;
}

void lineage_move(struct lineage *lineage, const struct cpuset *cpus)
{
    lineage_drain(lineage);
    lineage_unwatch(lineage);
    memset(lineage->graves, 0, sizeof lineage->graves);
    lineage_watch(lineage, cpus, NULL);
}

void lineage_free(struct lineage *lineage)
{
    if (lineage)
        lineage_unwatch(lineage);
    free(lineage);
}

bool lineage_is_unused(const struct lineage *lineage)
{
    return lineage->n_families == 0;
}

int family_join(struct family *family, struct lineage *lineage, pid_t process,
                const struct pid_list *threads, bool inherit)
{
    *family = (struct family){.lineage = lineage, .inherit = inherit};
    list_init(&family->members);
    lineage->n_families++;
    if (lineage->whole_cpus)
        lineage_drain(lineage); /* earlier children are not the family's */
    else
        lineage->only_family = family;
    for (size_t t = 0; t < threads->n; t++)
        if (family_add(family, process, threads->pids[t], false) < 0)
            return -ENOMEM;
    return 0;
}

void family_leave(struct family *family)
{
    struct lineage *lineage = family->lineage;

    if (!lineage)
        return;
    list_each_safe(kin, &family->members, struct kin, link)
        kin_free(kin);
    for (size_t g = 0; g < GRAVES; g++)
        if (lineage->graves[g].family == family)
            lineage->graves[g] = (struct grave){0};
    lineage->only_family = NULL;
    lineage->n_families--;
    family->lineage = NULL;
}

int family_list(const struct family *family, struct pid_list *list)
{
    list_each(kin, &family->members, const struct kin, link)
        if (!kin->escaped && pid_list_add(list, (pid_t)kin->entry.key) < 0)
            return -ENOMEM;
    return 0;
}

void family_drop(struct family *family, pid_t task)
{
    struct kin *kin = family_find(family, task);

    if (kin)
        kin_free(kin);
}

uint64_t family_escapes(struct family *family)
{
    if (family->lineage)
        lineage_drain(family->lineage);
    family->escapes += family->at_large > 0;
    return family->escapes;
}
