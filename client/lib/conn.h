/* SPDX-License-Identifier: MIT */
/*
 * client/lib is libpmuclient, which implements pmuclient.h with libc alone. It owns the client's
 * end of the socket and the handles on leases. connect.c, reserve.c, lease.c, read.c and records.c
 * hold most public calls, and all of them reach the broker through call.c.
 *
 * This header has the state behind the two handles, and the rules for locking and for fork().
 */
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
    struct store grant; /* the broker's grant: a count record for each row, with its strings */
    struct batch batch;
    struct pmuc_count *last;    /* the rows as last read, returned if the broker dies */
    struct store final;         /* the counts that a stopping broker sent */
    struct batch final_records; /* the samples and trace that a stopping broker sent */
    bool has_final;             /* all the final counts have arrived */
    const struct page *page;
    struct direct *direct;
    const char *why_indirect;
};

struct pmuc_conn {
    int fd;
    pid_t owner;
    uint64_t timeout_ns;   /* how long a call waits for a silent broker; 0 is no limit */
    bool *unforked;        /* points to `true` in a page that the kernel zeroes in a child */
    bool is_wiped_on_fork; /* MADV_WIPEONFORK succeeded on that page */
    struct store hello;

    pthread_mutex_t lock; /* guards everything below, and the socket */
    int cancel_state;     /* the lock holder's cancellation state, restored at unlock */
    uint32_t last_id;
    struct call *calls; /* sent and unanswered */
    /* The list is singly linked, so that a child forked during a change sees a valid list. */
    struct pmuc_lease *leases;
    struct notice_queue notices;
    uint64_t finishing; /* the lease whose final counts are coming in */
    bool broken;
    char why_broken[ERROR_MAX];
    uint8_t packet[WIRE_PACKET_MAX];
};

/* Returns false in a forked child, where the lock may belong to a thread that does not exist. */
bool conn_is_mine(const struct pmuc_conn *conn);

/* Like conn_is_mine() without a system call. A child that shares our memory goes undetected. */
static inline bool conn_is_unforked(const struct pmuc_conn *conn)
{
    return conn->is_wiped_on_fork ? *conn->unforked : conn_is_mine(conn);
}

/* Returns 0, or -EINVAL for NULL, or -EPERM in a forked child. */
int conn_check(const struct pmuc_conn *conn);

/* Call conn_check() first. The thread cannot be cancelled while it holds the lock. */
void conn_lock(struct pmuc_conn *conn);
void conn_unlock(struct pmuc_conn *conn);
