/* SPDX-License-Identifier: MIT */
/* Notices that have been read from the socket, and wait for pmuc_next_notice(). */
#pragma once

#include "client/lib/store.h"

enum {
    NOTICE_QUEUE_MAX = 1024
};

struct notice_queue {
    struct stored *first;
    struct stored *taken; /* the last notice returned, whose strings are still in use */
    size_t count;
    int event_fd; /* readable while `count` is not 0; -1 until notice_queue_fd() */
    int epoll_fd; /* watches event_fd and the socket; also -1 until then */
};

void notice_queue_init(struct notice_queue *queue);

/* Only closes descriptors and frees memory, so a forked child may call it. */
void notice_queue_destroy(struct notice_queue *queue);

/* Returns 0 or -ENOMEM. A full queue drops its oldest notice that is not a lease's end. */
int notice_queue_add(struct notice_queue *queue, const struct record *notice);

/* Returns the oldest notice, which is valid until the next call, or NULL. */
const struct pmuc_notice *notice_queue_take(struct notice_queue *queue);

/* Returns a descriptor that is readable while a notice is queued or `socket_fd` is readable. */
int notice_queue_fd(struct notice_queue *queue, int socket_fd);
