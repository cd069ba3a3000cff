/* SPDX-License-Identifier: MIT */
/* The notices that have left the socket and that the caller has yet to ask for. */
#pragma once

#include "client/lib/store.h"

enum {
    INBOX_MAX = 1024
};

struct inbox {
    struct stored *first;
    struct stored *taken; /* the caller still has its strings */
    size_t count;
    int bell_fd;  /* an eventfd, readable while count is not 0; -1 until inbox_fd() */
    int epoll_fd; /* the bell and the socket; likewise */
};

void inbox_init(struct inbox *inbox);

/* Leaves the kernel objects as they are, so a forked child may call it. */
void inbox_destroy(struct inbox *inbox);

/* 0 or -ENOMEM. When full, drops the oldest notice, sparing those that tell of a lease's end. */
int inbox_add(struct inbox *inbox, const struct record *notice);

/* The oldest notice, which lasts until the next call, or NULL. */
const struct pmuc_notice *inbox_take(struct inbox *inbox);

/* A descriptor that is readable while the inbox has a notice or `socket_fd` is readable. */
int inbox_fd(struct inbox *inbox, int socket_fd);
