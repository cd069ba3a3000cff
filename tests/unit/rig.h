/* SPDX-License-Identifier: MIT */
/*
 * The test fixture: a broker on a simulated machine, without a socket. Only one exists at a time.
 */
#pragma once

#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/end.h"
#include "daemon/broker/read.h"
#include "daemon/broker/reload.h"
#include "daemon/broker/replace.h"
#include "daemon/broker/reserve.h"
#include "daemon/broker/tie.h"
#include "daemon/sim/sim.h"
#include "daemon/sim/tracer.h"
#include "tests/unit/dice.h"

struct user {
    struct client client;
    bool has_left; /* during rig_leave() */

    /* The broker's last answer to this user. */
    unsigned answers;
    struct lease *lease;
    uint64_t lease_id;
    int error;
    struct errmsg errmsg;

    /* The last notice that this user was sent. */
    unsigned notices;
    enum pmuc_notice_type notice;
    char notice_cpus[128];
};

/* One turn of the broker's event loop. After a crash, `serve` is called again on the new broker. */
struct turn {
    void (*serve)(struct turn *turn);
    bool follows_answer; /* the caller has yet to look at the answer of the turn before */

    /* The arguments and the result, as `serve` needs them. */
    struct user *user;
    uint64_t lease;
    const struct pmuc_request *request;
    const char *events;
    struct pmuc_count *rows;
    size_t n_rows;
    int number, error;
};

extern struct rig {
    struct sim *sim;
    struct pmu *pmu;
    struct backend backend;
    struct broker *broker;
    struct settings settings; /* a test may change these, and then calls rig_reconfigure() */
    struct user *users[256];
    size_t n_users;
    unsigned wakes;
    void (*take_turn)(struct turn *turn); /* set while keeper.h saves the broker's state */

    /* The state of rig_slow_calls(). */
    const struct pmu_ops *fast_ops;
    struct pmu_ops slow_ops;
    struct dice delays;
} rig;

/* `machine` is a built-in machine's name, or the text of a machine file. */
void rig_start(const char *machine);
void rig_reconfigure(void);

/*
 * Makes each later read and enable take about 1 µs, during which tasks run, as on a real machine.
 */
void rig_slow_calls(void);

/* Frees the broker and the machine, and fails the test if the broker has left anything open. */
void rig_stop(void);

/* Adds a client that has every right, and a simulated process of its own. */
struct user *rig_user(uid_t uid);

/* Gives a user only `rights`. Its quotas, in `client.identity.limits`, start out unlimited. */
void rig_limit(struct user *user, unsigned rights);

/* Does what the server does when a client's process dies. */
void rig_leave(struct user *user);

/*
 * Returns the lease, or NULL if it was refused or queued. A queued user's `error` is -EINPROGRESS.
 */
#define rig_ask(user, ...) rig_request(user, &PMUC_REQUEST(__VA_ARGS__))
struct lease *rig_request(struct user *user, const struct pmuc_request *request);

/*
 * Like rig_request(), for a request with the scope PMUC_CGROUP. `cgroup` is a simulated cgroup's
 * id.
 */
struct lease *rig_request_cgroup(struct user *user, const struct pmuc_request *request, int cgroup);

/* Like rig_ask(), but fails the test unless the lease is granted. */
#define rig_reserve(user, ...) rig_granted(user, rig_ask(user, __VA_ARGS__))
struct lease *rig_granted(const struct user *user, struct lease *lease);

/* Returns the broker's errno. On success `*lease` is the lease with its new events. */
int rig_set_events(struct lease **lease, const char *events);

/* Ties a lease to a simulated process, and returns the broker's errno. */
int rig_tie(struct lease *lease, pid_t pid);

void rig_release(struct lease *lease);

/* These do not settle the broker, so call rig_settle() next. */
void rig_revoke(const struct lease *lease);
void rig_reset(const struct lease *lease);
void rig_set_counting(const struct lease *lease, bool counting);
void rig_settle(void);

/* Has the broker read every lease's cpuset now. */
void rig_follow_cpusets(void);

/* Lets the broker see what has happened to the machine. */
void rig_poll(void);

/* Lets time pass, and wakes the broker at each of its deadlines. */
void rig_run(uint64_t nanoseconds);

/* Reads a lease as a client does, copies up to `most` of its rows, and returns how many it has. */
size_t rig_read_all(struct lease *lease, struct pmuc_count *rows, size_t most);

/* Reads a lease without a pattern, and returns one of its rows. */
struct pmuc_count rig_read(struct lease *lease, size_t row);

/* Returns the fraction of its enabled time in which a row was running. */
double rig_coverage(struct lease *lease, size_t row);

/* Starts a process of uid 1000 on `cpu`, or asleep if `cpu` is -1. */
pid_t rig_job(int cpu);

/* Returns the status of a pool on one CPU. The strings are valid until the next call. */
struct pmuc_pool_info rig_pool(const char *name, int cpu);

/* Returns a list of `n` distinct events that fit on any counter. The list is valid for 8 calls. */
const char *rig_events(unsigned first, unsigned n);

/* Pins an event on a CPU as an outsider, and returns the handle for rig_withdraw(). */
int rig_intrude(int cpu);
void rig_withdraw(int handle);

#define assert_mentions(text, part) cr_assert(strstr(text, part), "'%s' lacks '%s'", text, part)
