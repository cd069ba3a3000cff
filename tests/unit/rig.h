/* SPDX-License-Identifier: MIT */
/* A broker on a simulated machine, driven without a socket. One exists at a time. */
#pragma once

#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/time.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/end.h"
#include "daemon/broker/read.h"
#include "daemon/broker/reload.h"
#include "daemon/broker/reserve.h"
#include "daemon/sim/sim.h"
#include "daemon/sim/tracer.h"
#include "tests/unit/dice.h"

struct user {
    struct client client;

    /* The last answer. */
    unsigned answers;
    struct lease *lease;
    int error;
    struct errmsg errmsg;

    /* The last notice. */
    unsigned notices;
    enum pmuc_notice_type notice;
    char notice_cpus[128];
};

extern struct rig {
    struct sim *sim;
    struct pmu *pmu;
    struct backend backend;
    struct broker *broker;
    struct settings settings; /* may be changed before rig_reconfigure() */
    struct user *users[256];
    size_t n_users;
    unsigned wakes;

    /* For rig_slow_calls(). */
    const struct pmu_ops *prompt_ops;
    struct pmu_ops slow_ops;
    struct dice delays;
} rig;

/* `machine` is a name, or the text of a machine file. */
void rig_start(const char *machine);
void rig_reconfigure(void);

/* From now on tasks run for about 1 µs during each read and enable, as on a real machine. */
void rig_slow_calls(void);

/* Fails the test if anything is left open. */
void rig_stop(void);

/* A client with every right, in a process of its own. */
struct user *rig_user(uid_t uid);

/* Its process is killed. */
void rig_leave(struct user *user);

/* The lease; or NULL if it was refused, or is queued (with `error` at -EINPROGRESS). */
#define rig_ask(user, ...) rig_request(user, &PMUC_REQUEST(__VA_ARGS__))
struct lease *rig_request(struct user *user, const struct pmuc_request *request);

/* The same, and it must be granted. */
#define rig_reserve(user, ...) rig_granted(user, rig_ask(user, __VA_ARGS__))
struct lease *rig_granted(const struct user *user, struct lease *lease);

void rig_release(struct lease *lease);

/* Lets the broker see what has happened to the machine. */
void rig_poll(void);

/* Lets time pass, waking the broker when it asks. */
void rig_run(uint64_t nanoseconds);

struct pmuc_count rig_read(struct lease *lease, size_t row);
double rig_coverage(struct lease *lease, size_t row);

/* A new process, running on a CPU. */
pid_t rig_job(int cpu);

/* The status of a pool on one CPU. Its strings last until the next call. */
struct pmuc_pool_info rig_pool(const char *name, int cpu);

/* A list of `n` distinct plain events, which lasts for the next few calls. */
const char *rig_events(unsigned first, unsigned n);

/* Pins a plain event on a CPU behind the broker's back, and returns its handle. */
int rig_intrude(int cpu);
void rig_withdraw(int handle);

#define assert_mentions(text, part) cr_assert(strstr(text, part), "'%s' lacks '%s'", text, part)
