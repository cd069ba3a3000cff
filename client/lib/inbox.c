/* SPDX-License-Identifier: MIT */
#include "client/lib/inbox.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/lib/error.h"

void inbox_init(struct inbox *inbox)
{
    *inbox = (struct inbox){.bell_fd = -1, .epoll_fd = -1};
}

static void inbox_close_fds(struct inbox *inbox)
{
    if (inbox->epoll_fd >= 0)
        close(inbox->epoll_fd);
    if (inbox->bell_fd >= 0)
        close(inbox->bell_fd);
    inbox->epoll_fd = inbox->bell_fd = -1;
}

static struct stored *inbox_unlink(struct inbox *inbox, struct stored **link)
{
    struct stored *stored = *link;

    *link = stored->next;
    inbox->count--;
    return stored;
}

void inbox_destroy(struct inbox *inbox)
{
    while (inbox->first)
        free(inbox_unlink(inbox, &inbox->first));
    free(inbox->taken);
    inbox_close_fds(inbox);
}

static bool notice_is_final(const struct pmuc_notice *notice)
{
    return notice->type == PMUC_ENDED || notice->type == PMUC_REVOKED;
}

/* Each fetch lets the broker say it again, also to a reader that never looks at notices. */
static bool notice_repeats(const struct pmuc_notice *notice, const struct pmuc_notice *earlier)
{
    return notice->type == PMUC_RECORDS && earlier->type == PMUC_RECORDS &&
           notice->lease == earlier->lease;
}

int inbox_add(struct inbox *inbox, const struct record *notice)
{
    struct stored **link = &inbox->first;

    for (; *link; link = &(*link)->next)
        if (notice_repeats(&notice->notice, &(*link)->record.notice))
            return 0;
    *link = stored_new(notice);
    if (!*link)
        return -ENOMEM;
    if (++inbox->count == 1 && inbox->bell_fd >= 0)
        eventfd_write(inbox->bell_fd, 1);

    if (inbox->count > INBOX_MAX) {
        link = &inbox->first;
        while (*link && notice_is_final(&(*link)->record.notice))
            link = &(*link)->next;
        free(inbox_unlink(inbox, *link ? link : &inbox->first));
    }
    return 0;
}

const struct pmuc_notice *inbox_take(struct inbox *inbox)
{
    struct stored *previous = inbox->taken;
    eventfd_t rings;

    inbox->taken = inbox->first ? inbox_unlink(inbox, &inbox->first) : NULL;
    free(previous);
    if (!inbox->taken)
        return NULL;
    if (inbox->count == 0 && inbox->bell_fd >= 0)
        eventfd_read(inbox->bell_fd, &rings);
    return &inbox->taken->record.notice;
}

int inbox_fd(struct inbox *inbox, int socket_fd)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (inbox->epoll_fd >= 0)
        return inbox->epoll_fd;
    inbox->bell_fd = eventfd(inbox->count > 0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (inbox->bell_fd >= 0)
        inbox->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (inbox->epoll_fd < 0 ||
        epoll_ctl(inbox->epoll_fd, EPOLL_CTL_ADD, inbox->bell_fd, &readable) < 0 ||
        epoll_ctl(inbox->epoll_fd, EPOLL_CTL_ADD, socket_fd, &readable) < 0) {
        int result = error_from_errno("make a descriptor for notices");

        inbox_close_fds(inbox);
        return result;
    }
    return inbox->epoll_fd;
}
