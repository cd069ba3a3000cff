/* SPDX-License-Identifier: MIT */
/*
 * The descriptors of proxied events. The tool gets the write end of a pipe, so a read that escapes
 * the filter fails. The read end hangs up at the tool's last close.
 */
#pragma once

#include "client/cli/run/proxy_lease.h"

struct proxies {
    struct proxy_leases leases;
    struct proxy *list;
    void *by_inode;     /* a tree of tsearch(3) */
    int closes;         /* an epoll descriptor that is readable when an event has been closed */
    bool awaits_shrink; /* events have been closed since the last proxies_shrink() */
};

/* Returns the event behind one of the caller's descriptors, or NULL. */
struct proxy *proxies_find(const struct proxies *proxies, const struct call *call, int fd);

/* Returns the new descriptor, or the call's other answer. `leader` may be NULL. */
int proxies_open(struct proxies *proxies, const struct call *call, const struct site *site,
                 const struct attr *attr, struct proxy *leader);

/* Gives the caller another descriptor for the event, not below `least`. */
int proxies_dup(const struct proxies *proxies, const struct call *call, const struct proxy *proxy,
                int least, bool close_on_exec);

/* Frees the events that have been closed. */
void proxies_collect(struct proxies *proxies);

/* Adds to the summary what has been read from the events that are still open. */
void proxies_summarize(const struct proxies *proxies);
