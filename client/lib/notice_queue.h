/* SPDX-License-Identifier: MIT */
/* The notices that have left the socket and that the caller has yet to ask for. */
#pragma once

#include "client/lib/store.h"

enum {
    NOTICE_QUEUE_MAX = 1024
};

struct notice_queue {
    struct stored *first;
    struct stored *taken; /* the caller still has its strings */
    size_t count;
    int event_fd; /* an eventfd, readable while count is not 0; -1 until inbox_fd() */
    int epoll_fd; /* the bell and the socket; likewise */
};

void notice_queue_init(struct notice_queue *queue);

/* Leaves the kernel objects as they are, so a forked child may call it. */
void notice_queue_destroy(struct notice_queue *queue);

/* 0 or -ENOMEM. When full, drops the oldest notice, sparing those that tell of a lease's end. */
int notice_queue_add(struct notice_queue *queue, const struct record *notice);

/* The oldest notice, which lasts until the next call, or NULL. */
const struct pmuc_notice *notice_queue_take(struct notice_queue *queue);

/* A descriptor that is readable while the inbox has a notice or `socket_fd` is readable. */
int notice_queue_fd(struct notice_queue *queue, int socket_fd);
