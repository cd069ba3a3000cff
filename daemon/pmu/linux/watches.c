/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/watches.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/inotify.h>

#include "daemon/base/cleanup.h"

struct watch {
    struct table_entry entry; /* keyed by inotify's watch descriptor */
    struct list users;
};

int watches_init(struct watches *watches)
{
    *watches = (struct watches){.fd = epoll_create1(EPOLL_CLOEXEC), .inotify = -1};
    return watches->fd < 0 ? -errno : 0;
}

void watches_clear(struct watches *watches)
{
    close_fd(&watches->fd);
    close_fd(&watches->inotify);
}

/*
 * The inotify descriptor is in the epoll set only while it has watches. Removing the last watch
 * leaves unread events, which would keep waking the broker.
 */
static struct watch *watch_new(struct watches *watches, int number)
{
    struct epoll_event event = {.events = EPOLLIN};
    AUTO(free_memory) struct watch *watch = calloc(1, sizeof *watch);

    if (!watch || (watches->by_number.n_entries == 0 &&
                   epoll_ctl(watches->fd, EPOLL_CTL_ADD, watches->inotify, &event) < 0)) {
        inotify_rm_watch(watches->inotify, number);
        return NULL;
    }
    list_init(&watch->users);
    table_add(&watches->by_number, &watch->entry, (uint64_t)number);
    return TAKE(watch);
}

int watch_start(struct watch_user *user, struct watches *watches, int dir)
{
    char path[32];

    if (watches->inotify < 0 && (watches->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0)
        return -errno;

    /* Go through the descriptor, because the real path may by now lead to another directory. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", dir);
    const int number = inotify_add_watch(watches->inotify, path, IN_CREATE | IN_DELETE | IN_ATTRIB);
    if (number < 0)
        return -errno;

    struct watch *watch = TABLE_FIND(&watches->by_number, number, struct watch, entry);
    user->watch = watch ? watch : watch_new(watches, number);
    if (!user->watch)
        return -ENOMEM;
    list_append(&user->watch->users, &user->link);
    return 0;
}

void watch_stop(struct watch_user *user, struct watches *watches)
{
    struct watch *watch = TAKE(user->watch);

    if (!watch)
        return;
    list_remove(&user->link);
    if (!list_is_empty(&watch->users))
        return;

    /* Not every kernel drops the watch on a removed cgroup by itself. */
    inotify_rm_watch(watches->inotify, (int)watch->entry.key);
    table_remove(&watches->by_number, &watch->entry);
    free(watch);
    if (watches->by_number.n_entries == 0)
        epoll_ctl(watches->fd, EPOLL_CTL_DEL, watches->inotify, NULL);
}

bool watches_dispatch(struct watches *watches, bool *lost)
{
    _Alignas(struct inotify_event) char buffer[4096];
    const ssize_t length =
        watches->by_number.n_entries ? read(watches->inotify, buffer, sizeof buffer) : 0;

    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const struct inotify_event *)(buffer + at);
        struct watch *watch = TABLE_FIND(&watches->by_number, event->wd, struct watch, entry);

        at += (ssize_t)(sizeof *event + event->len);
        if (event->mask & IN_Q_OVERFLOW)
            *lost = true;
        if (!watch || !(event->mask & IN_ISDIR) || event->len == 0)
            continue;
        list_each(user, &watch->users, struct watch_user, link)
            user->notify(user, event->name, event->mask & IN_DELETE);
    }
    return length > 0;
}
