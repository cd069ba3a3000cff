/* SPDX-License-Identifier: MIT */
#include "client/lib/notice_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/error.h"

void notice_queue_init(struct notice_queue *queue)
{
    *queue = (struct notice_queue){.event_fd = -1, .epoll_fd = -1};
}

static void notice_queue_close_fds(struct notice_queue *queue)
{
    if (queue->epoll_fd >= 0)
        close(queue->epoll_fd);
    if (queue->event_fd >= 0)
        close(queue->event_fd);
    queue->epoll_fd = queue->event_fd = -1;
}

static struct stored *notice_queue_unlink(struct notice_queue *queue, struct stored **link)
{
    struct stored *stored = *link;

    *link = stored->next;
    queue->count--;
    return stored;
}

void notice_queue_destroy(struct notice_queue *queue)
{
    while (queue->first)
        free(notice_queue_unlink(queue, &queue->first));
    free(queue->taken);
    notice_queue_close_fds(queue);
}

static bool notice_is_final(const struct pmuc_notice *notice)
{
    return notice->type == PMUC_ENDED || notice->type == PMUC_REVOKED;
}

/* The broker may repeat PMUC_RECORDS after each fetch, even if the caller never reads notices. */
static bool notice_repeats(const struct pmuc_notice *notice, const struct pmuc_notice *earlier)
{
    return notice->type == PMUC_RECORDS && earlier->type == PMUC_RECORDS &&
           notice->lease == earlier->lease;
}

int notice_queue_add(struct notice_queue *queue, const struct record *notice)
{
    struct stored **link = &queue->first;

    for (; *link; link = &(*link)->next)
        if (notice_repeats(&notice->notice, &(*link)->record.notice))
            return 0;
    *link = stored_new(notice);
    if (!*link)
        return -ENOMEM;
    if (++queue->count == 1 && queue->event_fd >= 0)
        eventfd_write(queue->event_fd, 1);

    if (queue->count > NOTICE_QUEUE_MAX) {
        link = &queue->first;
        while (*link && notice_is_final(&(*link)->record.notice))
            link = &(*link)->next;
        free(notice_queue_unlink(queue, *link ? link : &queue->first));
    }
    return 0;
}

const struct pmuc_notice *notice_queue_take(struct notice_queue *queue)
{
    struct stored *previous = queue->taken;
    eventfd_t count;

    queue->taken = queue->first ? notice_queue_unlink(queue, &queue->first) : NULL;
    free(previous);
    if (!queue->taken)
        return NULL;
    if (queue->count == 0 && queue->event_fd >= 0)
        eventfd_read(queue->event_fd, &count);
    return &queue->taken->record.notice;
}

int notice_queue_fd(struct notice_queue *queue, int socket_fd)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (queue->epoll_fd >= 0)
        return queue->epoll_fd;
    queue->event_fd = eventfd(queue->count > 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (queue->event_fd >= 0)
        queue->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (queue->epoll_fd < 0 ||
        epoll_ctl(queue->epoll_fd, EPOLL_CTL_ADD, queue->event_fd, &readable) < 0 ||
        epoll_ctl(queue->epoll_fd, EPOLL_CTL_ADD, socket_fd, &readable) < 0) {
        int result = error_from_errno("make a descriptor for notices");

        notice_queue_close_fds(queue);
        return result;
    }
    return queue->epoll_fd;
}
