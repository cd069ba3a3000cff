/* SPDX-License-Identifier: MIT */
/* A connection's state, and the rule for who may touch it. */
#pragma once

#include <pthread.h>

#include "client/lib/error.h"
#include "client/lib/notice_queue.h"

struct call;
struct direct;
struct page;

struct pmuc_lease {
    struct pmuc_lease *next;
    struct pmuc_conn *conn;
    uint64_t id;
    struct store grant; /* a count for each row, with its strings */
    struct batch batch;
    struct pmuc_count *last;    /* the rows as last read, for when the broker has gone */
    struct store final;         /* the counts that a stopping broker sent */
    struct batch final_records; /* and the records */
    bool has_final;             /* all of them */
    const struct page *page;
    struct direct *direct;
    const char *why_indirect;
};

struct pmuc_conn {
    int fd;
    pid_t owner;
    uint64_t timeout_ns;   /* how long a call bears silence; 0 is for ever */
    bool *unforked;        /* true, in a page that the kernel zeroes in a child */
    bool is_wiped_on_fork; /* if it really does */
    struct store hello;

    pthread_mutex_t lock; /* guards everything below, and the socket */
    int cancel_state;     /* the lock holder's, to restore */
    uint32_t last_id;
    struct call *calls; /* sent and unanswered */
    /* Singly linked, so that a fork in the middle of a change still finds a whole list. */
    struct pmuc_lease *leases;
    struct notice_queue notices;
    uint64_t finishing; /* the lease whose final counts are coming in */
    bool broken;
    char why_broken[ERROR_MAX];
    uint8_t packet[WIRE_PACKET_MAX];
};

/* False in a forked child, where the lock may be held by a thread that did not come along. */
bool conn_is_mine(const struct pmuc_conn *conn);

/* With no system call, for a call that only reads. It takes a child that shares memory for us. */
static inline bool conn_is_unforked(const struct pmuc_conn *conn)
{
    return conn->is_wiped_on_fork ? *conn->unforked : conn_is_mine(conn);
}

/* 0, or -EINVAL for NULL, or -EPERM in a forked child. */
int conn_check(const struct pmuc_conn *conn);

/* Only after conn_check(). The thread cannot be cancelled while it has the lock. */
void conn_lock(struct pmuc_conn *conn);
void conn_unlock(struct pmuc_conn *conn);
