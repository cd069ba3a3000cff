/* SPDX-License-Identifier: MIT */
/*
 * run/ is `pmuctl run`. It traps a command's perf_event_open calls, and serves each through the
 * broker as an ordinary client.
 *
 * run.c is the process that the user started, and only relays signals and the exit status.
 * supervisor.c is its child: it forks the command (launch.c), and answers trapped calls until the
 * command's last descendant has gone. open.c answers perf_event_open, by proxy (proxy.c) or by a
 * hold (native.c). proxy_calls.c answers the calls on a proxied descriptor.
 *
 * This header has the state that they share, and the requests for leases.
 */
#pragma once

#include "client/cli/common/broker.h"
#include "client/cli/run/attr.h"
#include "client/cli/run/call.h"
#include "client/cli/run/summary.h"

/* A process that has opened events. Its leases end when it exits. */
struct tool {
    pid_t pid;
    int pidfd;
    bool is_gone;
    unsigned references; /* by leases and proxied events */
    struct tool *next;
};

/* Where events count, and how. Events can be in one lease only if their sites are equal. */
struct site {
    struct tool *tool;
    pid_t task;     /* 0 for a CPU or a cgroup */
    int cpu;        /* -1 for every CPU */
    ino_t cgroup;   /* or 0 */
    bool is_opener; /* `task` has opened the events on itself */
    bool inherits, on_exec, pinned;
    uint32_t branch_filter;
    const char *trace_pmu; /* a hold on a trace PMU names the PMU, and no event */
};

struct session {
    struct broker broker;
    struct pmuc_request request; /* what the lease flags ask for */
    bool is_native;              /* --native */
    struct fd_range range;
    struct pmu_names pmus;
    struct summary summary;
    struct tool *tools;
    uint64_t refused_lease; /* the lease that the last request could not grow, or 0 */
};

bool site_equal(const struct site *a, const struct site *b);

/* Reads the machine's PMUs from sysfs, unless that has been done. */
const struct pmu_names *session_pmus(struct session *session);

bool tool_is_gone(struct tool *tool);

/* Returns NULL if the process has gone, or if the supervisor is out of descriptors. */
struct tool *session_find_tool(struct session *session, pid_t pid);

/* Asks for a lease that ends with the site's tool. `call` must be the open, if it names a cgroup.
 */
int session_reserve(struct session *session, const struct call *call, const struct site *site,
                    enum pmuc_mode mode, const char *events, struct pmuc_lease **lease);
int session_set_events(struct session *session, struct pmuc_lease *lease, const char *events);
void session_release(const struct site *site, struct pmuc_lease *lease);

/* Notes the library's last error, and returns the answer to the tool's call. */
int session_refuse(struct session *session, const struct call *call, int error);
