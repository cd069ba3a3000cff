/* SPDX-License-Identifier: MIT */
#include "client/lib/own_event.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/lib/own_page.h"

int own_group_add(struct own_group *group, const struct pmuc_encoding *encoding, bool user_only)
{
    const struct own_event *leader = group->n ? group->events : NULL;
    struct own_event *event = &group->events[group->n];
    const bool has_register = encoding->type != PERF_TYPE_SOFTWARE;
    const struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = encoding->type,
        .config = encoding->config,
        .config1 = encoding->config1 | (has_register ? register_request : 0),
        .config2 = encoding->config2,
        .pinned = !leader,
        .disabled = !leader,
        .exclude_user = !!encoding->exclude_user,
        .exclude_kernel = user_only || encoding->exclude_kernel,
        .exclude_hv = user_only || encoding->exclude_hv,
        .exclude_idle = !!encoding->exclude_idle,
        .exclude_host = !!encoding->exclude_host,
        .exclude_guest = !!encoding->exclude_guest,
        .read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_RUNNING,
    };

    *event = (struct own_event){.fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1,
                                                   leader ? leader->fd : -1, PERF_FLAG_FD_CLOEXEC)};
    if (event->fd < 0)
        return -errno;
    struct perf_event_mmap_page *page =
        has_register ? mmap(NULL, (size_t)getpagesize(), PROT_READ, MAP_SHARED, event->fd, 0)
                     : MAP_FAILED;
    event->page = page == MAP_FAILED ? NULL : page;
    group->n++;
    return 0;
}

/*
 * The leader is closed last, or its siblings would go on counting as single events. Each event is
 * disabled first, since a forked child's descriptor would keep it on its counter.
 */
void own_group_close(struct own_group *group, bool is_ours)
{
    while (group->n > 0) {
        const struct own_event *event = &group->events[--group->n];

        if (is_ours)
            ioctl(event->fd, PERF_EVENT_IOC_DISABLE, 0);
        if (is_ours && event->page)
            munmap(event->page, (size_t)getpagesize());
        close(event->fd);
    }
}

void own_group_start(const struct own_group *group)
{
    ioctl(group->events->fd, PERF_EVENT_IOC_ENABLE, 0);
}

static bool own_group_try_read(struct own_group *group)
{
    uint64_t words[2 + OWN_GROUP_MAX]; /* nr, time_running, then the values */

    if (read(group->events->fd, words, sizeof words) != (ssize_t)((2 + group->n) * sizeof *words))
        return false;
    group->time = words[1];
    for (size_t e = 0; e < group->n; e++)
        group->events[e].value = words[2 + e];
    return true;
}

bool own_group_read(struct own_group *group)
{
    if (own_group_try_read(group))
        return true;
    own_group_start(group);
    own_group_try_read(group);
    return false;
}
