/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/task_records.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/pmu/linux/perf.h"

enum {
    RING_MIN = 64 << 10,
    RING_MAX = 256 << 10,
    RINGS_WANTED = 16 << 20, /* bytes on all CPUs together */
};

/* An event that is not a `writer` only owns a ring. */
static int event_open(pid_t task, int cpu, uint32_t watermark, bool is_writer)
{
    const bool follows_task = is_writer && task > 0;
    struct perf_event_attr attr = perf_attr(&encoding_dummy, follows_task ? PMU_INHERIT : 0);

    attr.task = attr.comm = attr.comm_exec = is_writer;
    attr.mmap = follows_task;
    attr.sample_id_all = 1;
    attr.sample_type = PERF_SAMPLE_TIME;
    attr.watermark = 1;
    attr.wakeup_watermark = watermark;
    /* Pinning keeps a CPU-wide dummy out of the list that the kernel rotates. */
    attr.pinned = task < 0;
    return perf_open(&attr, task, cpu, -1);
}

/*
 * The ring gets an event of its own. A tracked task's event would poll as hung up once that task
 * had exited.
 */
static int task_records_add_ring(struct task_records *self, int cpu, size_t size)
{
    const int fd = event_open(self->whole_cpus ? -1 : self->tasks->ring_owner, cpu,
                              (uint32_t)size / 8, self->whole_cpus);

    if (fd < 0)
        return fd == -ENODEV ? 0 : fd;
    struct task_ring *ring = &self->rings[self->n_rings++];
    *ring = (struct task_ring){.cpu = cpu, .fd = fd};
    const int error = ring_map(&ring->ring, fd, size);
    if (error)
        return error;
    return epoll_ctl(self->tasks->fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) <
                   0
               ? -errno
               : 0;
}

int task_records_open(struct task_records *self, const struct cpuset *cpus, bool whole_cpus,
                      const struct tasks *tasks)
{
    size_t size = whole_cpus ? RING_MAX : RING_MIN;

    while (size > RING_MIN && size * cpuset_count(cpus) > RINGS_WANTED)
        size /= 2;
    *self = (struct task_records){.tasks = tasks, .whole_cpus = whole_cpus};

    int error = ARRAY_NEW(self->rings, cpuset_count(cpus)) ? 0 : -ENOMEM;
    cpuset_each(cpu, cpus)
        if (!error)
            error = task_records_add_ring(self, cpu, MAX(size, (size_t)getpagesize()));
    if (error)
        task_records_close(self);
    return error;
}

void task_records_close(struct task_records *self)
{
    if (self->n_rings)
        saver_mark(self->tasks->saver, MARK_CLOSED, (uint64_t)self->rings->fd);
    while (self->n_fds)
        close(self->fds[--self->n_fds]);
    while (self->n_rings) {
        ring_unmap(&self->rings[--self->n_rings].ring);
        close(self->rings[self->n_rings].fd);
    }
    free(TAKE(self->rings));
    free(TAKE(self->fds));
}

int task_records_add(struct task_records *self, pid_t task)
{
    for (size_t r = 0; !self->whole_cpus && r < self->n_rings; r++) {
        if (!ARRAY_GROW(self->fds, self->n_fds))
            return -ENOMEM;
        const int fd = event_open(task, self->rings[r].cpu, 1, true);
        if (fd < 0)
            return fd == -ESRCH ? 0 : fd;
        self->fds[self->n_fds++] = fd;
        if (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, self->rings[r].fd) < 0)
            return -errno;
    }
    return 0;
}

uint64_t task_records_position(const struct task_records *self)
{
    uint64_t sum = 0;

    for (size_t r = 0; r < self->n_rings; r++)
        sum += self->rings[r].ring.tail;
    return sum;
}

bool task_records_are_due(const struct task_records *self)
{
    for (size_t r = 0; r < self->n_rings; r++)
        if (ring_fill(&self->rings[r].ring) > self->rings[r].ring.size / 16)
            return true;
    return false;
}

static bool ring_read_records(struct ring *ring, uint64_t after, uint64_t until,
                              struct task_record **records, size_t *n)
{
    bool is_complete = true;

    for (ring_begin(ring); ring->tail < ring->head; ring->tail += ring_header(ring).size) {
        const struct perf_event_header header = ring_header(ring);
        const uint64_t time = ring_word(ring, header.size - sizeof time);
        const bool is_name = header.type == PERF_RECORD_COMM;
        pid_t ids[4]; /* pid and tid; or, in a fork or an exit, pid, ppid, tid and ptid */

        if (header.type != PERF_RECORD_LOST && time > until)
            break;
        if ((is_name && !(header.misc & PERF_RECORD_MISC_COMM_EXEC)) || time <= after)
            continue;
        ring_copy(ring, sizeof header, ids, sizeof ids);
        if (header.type != PERF_RECORD_LOST && ARRAY_GROW(*records, *n))
            (*records)[(*n)++] = (struct task_record){
                time, header.type, ids[0], ids[is_name || header.type == PERF_RECORD_MMAP ? 1 : 2],
                ids[3]};
        else
            is_complete = false;
    }
    /*
     * The kernel reports a loss only with the next record that fits, so a ring that was nearly full
     * is assumed to have lost records.
     */
    return ring_end(ring) <= ring->size - 128 && is_complete;
}

static int compare_times(const void *a, const void *b)
{
    return ORDER_OF(((const struct task_record *)a)->time, ((const struct task_record *)b)->time);
}

bool task_records_read(struct task_records *self, struct task_record **records, size_t *n)
{
    /* If a record is older than `now`, the records that led to it are already in the rings. */
    const uint64_t now = clock_read(CLOCK_MONOTONIC);
    bool is_complete = true;

    self->read_until = now;
    *records = NULL;
    *n = 0;
    for (size_t r = 0; r < self->n_rings; r++)
        is_complete &= ring_read_records(&self->rings[r].ring, self->starts_after, now, records, n);
    if (*n)
        qsort(*records, *n, sizeof **records, compare_times);
    return is_complete;
}
