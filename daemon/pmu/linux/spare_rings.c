/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/spare_rings.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"

#define KEPT_FOR (250 * MILLISECOND)

static bool spare_rings_open_timer(struct spare_rings *self)
{
    AUTO(close_fd) int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    struct epoll_event fired = {.events = EPOLLIN, .data.ptr = self};

    if (fd < 0 || epoll_ctl(self->records.tasks->fd, EPOLL_CTL_ADD, fd, &fired) < 0)
        return false;
    self->timer_fd = take_fd(&fd);
    self->has_timer = true;
    return true;
}

void spare_rings_keep(struct spare_rings *self, struct task_records *records)
{
    self->records = *records;
    *records = (struct task_records){.tasks = records->tasks};
    if ((!self->has_timer && !spare_rings_open_timer(self)) ||
        timerfd_settime(self->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = KEPT_FOR},
                        NULL) < 0)
        spare_rings_clear(self);
}

/* The timer runs on, because stopping it would cost each short lease a system call. */
bool spare_rings_take(struct spare_rings *self, struct task_records *records)
{
    *records = self->records;
    self->records = (struct task_records){0};
    return records->n_rings > 0;
}

void spare_rings_clear(struct spare_rings *self)
{
    if (self->has_timer)
        close(self->timer_fd);
    self->has_timer = false;
    task_records_close(&self->records);
}
