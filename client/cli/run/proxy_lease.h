/* SPDX-License-Identifier: MIT */
/*
 * Keeps proxied events in leases, and keeps each event's own total.
 *
 * A lease counts from its grant, or from the exec, and is never stopped. An event's total is the
 * sum of the spans for which the tool had it enabled.
 *
 * A lease grows and shrinks by having all its events reopened. That is done only when nothing is
 * lost by it: while the counted thread waits for our answer, or while no event is counting.
 * Otherwise a new event gets a lease of its own.
 */
#pragma once

#include "client/cli/run/session.h"

struct proxy_lease;

/* An event that a tool has opened by proxy. */
struct proxy {
    char text[EVENT_TEXT_MAX];
    struct site site;
    struct attr attr;
    struct proxy *leader;       /* the event itself, unless it is a sibling */
    struct proxy *next_sibling; /* the leader heads this list */
    pid_t opener;
    int pipe;    /* the end that reports the tool's last close */
    ino_t inode; /* the pipe's, which is also the event's id */

    bool is_enabled;           /* by the tool, or at the exec for which its lease waits */
    bool waits;                /* the event is disabled, and has enable_on_exec */
    bool is_counting;          /* the event and its leader are enabled */
    struct proxy_lease *lease; /* NULL if the event has lost its lease */
    size_t row;
    struct pmuc_count base;  /* the row when the present span began */
    struct pmuc_count total; /* the earlier spans */

    uint64_t given; /* the count in the last read */
    /* These are the total and the reader's two times at the last read or reset. */
    uint64_t taken_value, taken_enabled, taken_running;
    bool was_read;
    struct pmuc_count last_read;
    struct proxy *previous, *next; /* in all proxies */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here. */
#define group_each(member, first)                                                                  \
    for (struct proxy *member = (first); member; member = member->next_sibling)
/* NOLINTEND(bugprone-macro-parentheses) */

struct proxy_lease {
    struct site site;
    struct pmuc_lease *handle;
    struct proxy **events; /* by row; NULL for an event that has left */
    struct pmuc_count *rows;
    size_t n_rows, n_left;
    bool is_fresh; /* `rows` have been read during the present call */
    bool is_stale; /* the broker refused the last reopening as too late */
    struct proxy_lease *next;
};

struct proxy_leases {
    struct session *session;
    struct proxy_lease *list; /* newest first */
};

/* Finds the event a place in a lease of its site. Returns the library's error. */
int proxy_leases_add(struct proxy_leases *leases, const struct call *call, struct proxy *proxy);

/* A lease is released when its last event leaves. Otherwise proxy_leases_shrink() must follow. */
void proxy_leases_remove(struct proxy_leases *leases, struct proxy *proxy);

/* Gives back the counters of events that have left. `caller` is a thread in a call, or 0. */
void proxy_leases_shrink(struct proxy_leases *leases, pid_t caller);

/* Makes the next use of the event's lease read it again. */
void proxy_forget_read(const struct proxy *proxy);

/* Returns the event's total up to now. */
struct pmuc_count proxy_total(struct session *session, const struct proxy *proxy);

/* Starts or ends a span, if the event or its leader has been enabled or disabled. */
void proxy_update(struct session *session, struct proxy *proxy);

/* Takes the event out of its lease, and keeps its total. */
void proxy_leases_unplace(struct proxy_leases *leases, struct proxy *proxy);

/* Moves each event of the group to a lease that waits for an exec if the event or its leader does.
 */
int proxy_leases_follow_waits(struct proxy_leases *leases, const struct call *call,
                              struct proxy *leader);

/* Returns whether an exec could still enable the event. */
bool proxy_awaits_exec(struct session *session, const struct proxy *proxy);
