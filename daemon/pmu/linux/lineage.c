/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/lineage.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/table.h"
#include "daemon/pmu/linux/perf.h"

enum {
    RING_BYTES = 65536,
    GRAVES = 256,
};

struct ring {
    struct perf_event_mmap_page *page;
    const uint8_t *data;
};

/* A fork, exec or exit. */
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
};

/* A process that lost a task lately: by its end, or by a setuid exec. */
struct grave {
    struct family *family;
    pid_t process;
};

struct lineage {
    bool whole_cpus;
    size_t page_size, ring_bytes;
    struct ring *rings;
    size_t n_rings;
    int *fds;
    size_t n_fds;

    struct table kin;
    size_t n_families;
    struct family *only_family; /* unless it watches whole CPUs */
    struct grave graves[GRAVES];
    size_t next_grave;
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

static int family_add(struct family *family, pid_t process, pid_t task)
{
    if (family_find(family, task))
        return 0;
    struct kin *kin = malloc(sizeof *kin);
    if (!kin)
        return -ENOMEM;
    *kin = (struct kin){.family = family, .process = process};
    list_append(&family->members, &kin->link);
    table_add(&family->lineage->kin, &kin->entry, (uint64_t)task);
    return 0;
}

static void kin_free(struct kin *kin)
{
    table_remove(&kin->family->lineage->kin, &kin->entry);
    list_remove(&kin->link);
    free(kin);
}

static void lineage_note_fork(struct lineage *lineage, const struct happening *fork)
{
    for (size_t g = 0; fork->task == fork->process && g < GRAVES; g++)
        if (lineage->graves[g].process == fork->process)
            lineage->graves[g] = (struct grave){0};
    /* Adding can rebuild the table, so each round starts again from the top. */
    for (struct kin *parent = kin_of(table_find(&lineage->kin, (uint64_t)fork->parent_task));
         parent;) {
        struct family *family = parent->family;

        if (!family->inherit || family_find(family, fork->task)) {
            parent = kin_of(table_find_next(&parent->entry));
            continue;
        }
        family->births++;
        if (family_add(family, fork->process, fork->task) < 0) {
            family->escapes += !lineage->whole_cpus;
            return;
        }
        parent = kin_of(table_find(&lineage->kin, (uint64_t)fork->parent_task));
    }
}

static void lineage_note_exit(struct lineage *lineage, const struct happening *exit)
{
    for (struct kin *kin; (kin = kin_of(table_find(&lineage->kin, (uint64_t)exit->task)));) {
        if (exit->task == exit->process)
            lineage->graves[lineage->next_grave++ % GRAVES] =
                (struct grave){kin->family, kin->process};
        kin_free(kin);
    }
}

/*
 * A process whose first thread has exited can only exec if another thread does it and takes over
 * the pid, or if the "exit" was the kernel dropping its events.
 */
static void lineage_note_exec(struct lineage *lineage, const struct happening *exec)
{
    for (size_t g = 0; g < GRAVES; g++) {
        struct family *family = lineage->graves[g].family;
        bool survives = false;

        if (!family || lineage->graves[g].process != exec->process)
            continue;
        lineage->graves[g] = (struct grave){0};
        list_each_safe(kin, &family->members, struct kin, link) {
            if (kin->process == exec->process) {
                survives = true;
                kin_free(kin);
            }
        }
        if (!survives || family_add(family, exec->process, exec->task) < 0)
            family->escapes++;
    }
}

static void ring_copy(const struct ring *ring, size_t ring_bytes, uint64_t at, uint8_t *out,
                      size_t length)
{
    for (size_t i = 0; i < length; i++)
        out[i] = ring->data[(at + i) & (ring_bytes - 1)];
}

struct history {
    struct happening *happenings;
    size_t n;
    bool has_holes;
};

static void ring_drain(struct ring *ring, size_t ring_bytes, uint64_t until,
                       struct history *history)
{
    const uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
    uint64_t tail = ring->page->data_tail;

    /* The kernel reports a loss only with the next record that fits. */
    history->has_holes |= head - tail > ring_bytes - 128;
    while (tail < head) {
        struct {
            struct perf_event_header header;
            uint32_t ids[4];
        } record;
        struct happening happening;

        ring_copy(ring, ring_bytes, tail, (uint8_t *)&record, sizeof record);
        ring_copy(ring, ring_bytes, tail + record.header.size - sizeof happening.time,
                  (uint8_t *)&happening.time, sizeof happening.time);
        if (happening.time > until)
            break;
        tail += record.header.size;
        happening.type = record.header.type;
        happening.process = (pid_t)record.ids[0];
        happening.task = (pid_t)record.ids[happening.type == PERF_RECORD_COMM ? 1 : 2];
        happening.parent_task = (pid_t)record.ids[3];
        if (happening.type == PERF_RECORD_COMM &&
            !(record.header.misc & PERF_RECORD_MISC_COMM_EXEC))
            continue;
        if (happening.type != PERF_RECORD_LOST && ARRAY_GROW(history->happenings, history->n))
            history->happenings[history->n++] = happening;
        else
            history->has_holes = true;
    }
    __atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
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
        ring_drain(&lineage->rings[r], lineage->ring_bytes, now, &history);
    if (history.n)
        qsort(history.happenings, history.n, sizeof *history.happenings, compare_times);
    for (size_t i = 0; i < history.n; i++) {
        const struct happening *happening = &history.happenings[i];

        if (happening->type == PERF_RECORD_FORK)
            lineage_note_fork(lineage, happening);
        else if (happening->type == PERF_RECORD_EXIT)
            lineage_note_exit(lineage, happening);
        else if (happening->type == PERF_RECORD_COMM)
            lineage_note_exec(lineage, happening);
    }
    free(history.happenings);
    if (history.has_holes) {
        /* A missed fork could make a reused pid look like an escape. */
        memset(lineage->graves, 0, sizeof lineage->graves);
        if (lineage->only_family)
            lineage->only_family->escapes++;
    }
}

static int lineage_open(struct lineage *lineage, pid_t task, int cpu, bool records)
{
    struct perf_event_attr attr = perf_dummy_attr(records && task > 0 ? PMU_INHERIT : 0);

    attr.task = attr.comm = attr.comm_exec = records;
    attr.sample_id_all = attr.use_clockid = attr.watermark = 1;
    attr.sample_type = PERF_SAMPLE_TIME;
    attr.clockid = CLOCK_MONOTONIC;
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

static int lineage_watch_cpu(struct lineage *lineage, int cpu, const struct pid_list *tasks,
                             int epoll_fd, void *tag)
{
    struct epoll_event readable = {.events = EPOLLIN, .data.ptr = tag};
    /* A ring that belonged to one of the tasks would poll as hung up once that task had gone. */
    const int owner = lineage_open(lineage, tasks ? 0 : -1, cpu, !tasks);

    if (owner < 0)
        return owner == -ENODEV ? 0 : owner;
    struct perf_event_mmap_page *page = mmap(NULL, lineage->page_size + lineage->ring_bytes,
                                             PROT_READ | PROT_WRITE, MAP_SHARED, owner, 0);
    if (page == MAP_FAILED)
        return -errno;
    lineage->rings[lineage->n_rings++] =
        (struct ring){page, (const uint8_t *)page + lineage->page_size};
    for (size_t t = 0; tasks && t < tasks->n; t++) {
        const int fd = lineage_open(lineage, tasks->pids[t], cpu, true);

        if (fd < 0 && fd != -ESRCH)
            return fd;
        if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, owner) < 0)
            return -errno;
    }
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, owner, &readable) < 0 ? -errno : 0;
}

int lineage_new(struct lineage **lineage, const struct cpuset *cpus, const struct pid_list *tasks,
                int epoll_fd, void *tag)
{
    struct lineage *made = calloc(1, sizeof *made);
    int error = made && ARRAY_NEW(made->rings, cpuset_count(cpus)) ? 0 : -ENOMEM;

    if (!error) {
        made->whole_cpus = !tasks;
        made->page_size = (size_t)sysconf(_SC_PAGESIZE);
        made->ring_bytes = made->page_size > RING_BYTES ? made->page_size : RING_BYTES;
    }
    cpuset_each(cpu, cpus)
        if (!error)
            error = lineage_watch_cpu(made, cpu, tasks, epoll_fd, tag);
    if (error)
        lineage_free(made);
    else
        *lineage = made;
    return error;
}

void lineage_free(struct lineage *lineage)
{
    if (!lineage)
        return;
    for (size_t r = 0; r < lineage->n_rings; r++)
        munmap(lineage->rings[r].page, lineage->page_size + lineage->ring_bytes);
    for (size_t f = 0; f < lineage->n_fds; f++)
        close(lineage->fds[f]);
    free(lineage->rings);
    free(lineage->fds);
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
        if (family_add(family, process, threads->pids[t]) < 0)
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
        if (pid_list_add(list, (pid_t)kin->entry.key) < 0)
            return -ENOMEM;
    return 0;
}

void family_drop(struct family *family, pid_t task)
{
    struct kin *kin = family_find(family, task);

    if (kin)
        kin_free(kin);
}
