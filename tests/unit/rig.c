/* SPDX-License-Identifier: MIT */
#include "tests/unit/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "daemon/broker/cpuset_watch.h"
#include "daemon/broker/status.h"
#include "daemon/lease/control.h"
#include "daemon/lease/removed_cgroups.h"
#include "tests/unit/teardown.h"

struct rig rig;

void rig_start(const char *machine)
{
    char path[] = "/tmp/pmubroker-machine.XXXXXX";
    const bool is_text = strchr(machine, '\n');
    struct errmsg errmsg;

    rig = (struct rig){.settings = SETTINGS_DEFAULT};
    if (is_text) {
        const int fd = mkstemp(path);

        cr_assert(fd >= 0 && write(fd, machine, strlen(machine)) == (ssize_t)strlen(machine));
        close(fd);
    }
    const int error = sim_new(&rig.sim, is_text ? path : machine, &errmsg);
    if (is_text)
        unlink(path);
    cr_assert_eq(error, 0, "%s", errmsg.text);
    rig.pmu = sim_pmu(rig.sim);
    rig.backend = (struct backend){.pmu = rig.pmu,
                                   .tasks = sim_tasks(rig.sim),
                                   .cgroups = sim_cgroups(rig.sim),
                                   .bpf_counter = sim_bpf_counter(rig.sim),
                                   .samplers = sim_samplers(rig.sim),
                                   .tracers = sim_tracers(rig.sim)};
    cr_assert_eq(broker_new(&rig.broker, &rig.backend, sim_catalog(rig.sim), &rig.settings), 0);
}

void rig_reconfigure(void)
{
    broker_reconfigure(rig.broker, &rig.settings);
    broker_settle(rig.broker);
}

static void rig_delay(void)
{
    sim_advance(rig.sim, MICROSECOND / 2 + dice_roll(&rig.delays, MICROSECOND));
}

static int slow_enable(struct pmu *pmu, int handle, bool on)
{
    rig_delay();
    return rig.fast_ops->enable(pmu, handle, on);
}

static int slow_read(struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    rig_delay();
    return rig.fast_ops->read(pmu, handle, reading);
}

void rig_slow_calls(void)
{
    rig.fast_ops = rig.pmu->ops;
    rig.slow_ops = *rig.pmu->ops;
    rig.slow_ops.enable = slow_enable;
    rig.slow_ops.read = slow_read;
    rig.pmu->ops = &rig.slow_ops;
}

void rig_stop(void)
{
    if (!rig.sim)
        return;
    broker_free(rig.broker);
    for (size_t u = 0; u < rig.n_users; u++)
        free(rig.users[u]);
    const struct sim_stats stats = sim_stats(rig.sim);
    sim_free(rig.sim);
    rig = (struct rig){0};
    teardown_require(stats.handles == 0, "%zu events were left open", stats.handles);
    teardown_require(stats.targets == 0, "%zu targets were left open", stats.targets);
    teardown_require(stats.cgroup_references == 0, "%zu references to cgroups were left",
                     stats.cgroup_references);
}

static void user_answer(struct client *client, uint32_t tag, struct lease *lease, int error,
                        const struct errmsg *errmsg)
{
    struct user *user = CONTAINER_OF(client, struct user, client);

    (void)tag;
    user->answers++;
    user->lease = lease;
    user->lease_id = lease ? lease->id : 0;
    user->error = error;
    user->errmsg = error ? *errmsg : (struct errmsg){""};
}

static void user_notify(struct client *client, const struct pmuc_notice *notice)
{
    struct user *user = CONTAINER_OF(client, struct user, client);

    user->notices++;
    user->notice = notice->type;
    snprintf(user->notice_cpus, sizeof user->notice_cpus, "%s", notice->cpus);
}

struct user *rig_user(uid_t uid)
{
    struct user *user = calloc(1, sizeof *user);

    cr_assert(user && rig.n_users < sizeof rig.users / sizeof(struct user *));
    user->client = (struct client){
        .identity = {.uid = uid,
                     .gid = uid,
                     .pid = sim_fork(rig.sim, 0, uid),
                     .command = "client",
                     .shares_pids = true,
                     .rights = RIGHTS_ALL,
                     .weight = 1,
                     .max_priority = INT32_MAX},
        .answer = user_answer,
        .notify = user_notify,
    };
    list_init(&user->client.leases);
    return rig.users[rig.n_users++] = user;
}

void rig_limit(struct user *user, unsigned rights)
{
    struct identity *identity = &user->client.identity;

    identity->rights = rights;
    identity->is_limited = true;
    identity->max_priority = 0;
    for (enum limit limit = 0; limit < LIMITS; limit++)
        identity->limits[limit] = UNLIMITED;
}

static void rig_take_turn(struct turn *turn)
{
    (rig.take_turn ? rig.take_turn : turn->serve)(turn);
}

static struct lease *turn_lease(const struct turn *turn)
{
    struct lease *lease = broker_find_lease(rig.broker, turn->lease);

    if (!lease)
        cr_assert_fail("there is no lease %lu", (unsigned long)turn->lease);
    return lease;
}

static void serve_settle(UNUSED struct turn *turn)
{
    broker_settle(rig.broker);
}

void rig_settle(void)
{
    rig_take_turn(&(struct turn){.serve = serve_settle});
}

static void rig_settle_after_answer(void)
{
    rig_take_turn(&(struct turn){.serve = serve_settle, .follows_answer = true});
}

static void serve_leave(struct turn *turn)
{
    broker_abandon_leases(rig.broker, &turn->user->client);
}

void rig_leave(struct user *user)
{
    user->has_left = true;
    rig_take_turn(&(struct turn){.serve = serve_leave, .user = user});
    user->has_left = false;
    rig_poll();
}

static void serve_request(struct turn *turn)
{
    broker_collect(rig.broker);
    broker_settle(rig.broker);
    turn->user->lease = NULL;
    turn->user->error = -EINPROGRESS;
    broker_reserve(rig.broker, &turn->user->client, turn->request, turn->number, 1);
}

struct lease *rig_request_cgroup(struct user *user, const struct pmuc_request *request, int cgroup)
{
    user->error = -EINPROGRESS;
    rig_take_turn(
        &(struct turn){.serve = serve_request, .user = user, .request = request, .number = cgroup});

    const uint64_t id = user->lease ? user->lease_id : 0;
    rig_settle();
    return broker_find_lease(rig.broker, id);
}

struct lease *rig_request(struct user *user, const struct pmuc_request *request)
{
    return rig_request_cgroup(user, request, -1);
}

struct lease *rig_granted(const struct user *user, struct lease *lease)
{
    cr_assert(lease, "refused (%d): %s", user->error, user->errmsg.text);
    return lease;
}

static void serve_set_events(struct turn *turn)
{
    broker_collect(rig.broker);
    broker_settle(rig.broker);
    turn->user->error = -EINPROGRESS;
    broker_set_events(rig.broker, turn_lease(turn), turn->events, 1);
}

int rig_set_events(struct lease **lease, const char *events)
{
    struct user *user = CONTAINER_OF((*lease)->client, struct user, client);
    struct turn turn = {
        .serve = serve_set_events, .user = user, .lease = (*lease)->id, .events = events};

    rig_take_turn(&turn);

    const int error = user->error;
    *lease = turn_lease(&turn);
    rig_settle_after_answer();
    *lease = turn_lease(&turn);
    return error;
}

static void serve_tie(struct turn *turn)
{
    turn->error = broker_tie(rig.broker, turn_lease(turn), turn->number, &(struct errmsg){0});
}

int rig_tie(struct lease *lease, pid_t pid)
{
    struct turn turn = {.serve = serve_tie, .lease = lease->id, .number = pid};

    rig_take_turn(&turn);
    rig_settle();
    return turn.error;
}

static void serve_release(struct turn *turn)
{
    broker_release(rig.broker, turn_lease(turn), RECLAIM_RELEASED, "released");
}

void rig_release(struct lease *lease)
{
    rig_take_turn(&(struct turn){.serve = serve_release, .lease = lease->id});
    rig_settle();
}

static void serve_revoke(struct turn *turn)
{
    broker_end_lease(rig.broker, turn_lease(turn), RECLAIM_REVOKED, "revoked");
}

void rig_revoke(const struct lease *lease)
{
    rig_take_turn(&(struct turn){.serve = serve_revoke, .lease = lease->id});
}

static void serve_reset(struct turn *turn)
{
    lease_reset(turn_lease(turn));
}

void rig_reset(const struct lease *lease)
{
    rig_take_turn(&(struct turn){.serve = serve_reset, .lease = lease->id});
}

static void serve_set_counting(struct turn *turn)
{
    broker_set_counting(rig.broker, turn_lease(turn), turn->number);
}

void rig_set_counting(const struct lease *lease, bool counting)
{
    rig_take_turn(
        &(struct turn){.serve = serve_set_counting, .lease = lease->id, .number = counting});
}

/* One round reads only some of the leases if the backend's calls take time. */
static void serve_cpusets(UNUSED struct turn *turn)
{
    for (int round = 0; round < 2; round++)
        broker_follow_cpusets(rig.broker, true);
    broker_settle(rig.broker);
}

void rig_follow_cpusets(void)
{
    rig_take_turn(&(struct turn){.serve = serve_cpusets});
}

static void serve_wake(struct turn *turn)
{
    broker_advance(rig.broker, turn->number);
}

void rig_poll(void)
{
    rig_take_turn(&(struct turn){.serve = serve_wake, .number = true});
}

void rig_run(uint64_t nanoseconds)
{
    const uint64_t end = pmu_now(rig.pmu) + nanoseconds;

    for (uint64_t deadline; (deadline = broker_deadline(rig.broker)) <= end; rig.wakes++) {
        sim_advance(rig.sim, time_since(pmu_now(rig.pmu), deadline));

        const uint64_t woken_at = pmu_now(rig.pmu);
        rig_take_turn(&(struct turn){.serve = serve_wake, .number = false});
        if (broker_deadline(rig.broker) <= woken_at)
            cr_assert_fail("the broker would spin");
    }
    sim_advance(rig.sim, time_since(pmu_now(rig.pmu), end));
}

static size_t copy_rows(struct pmuc_count *to, size_t n, size_t most, const struct pmuc_count *from,
                        size_t n_from)
{
    for (size_t r = 0; r < n_from && n + r < most; r++)
        to[n + r] = from[r];
    return n + n_from;
}

static void serve_read_all(struct turn *turn)
{
    struct lease *lease = turn_lease(turn);
    const size_t most = (size_t)turn->number;

    turn->n_rows = 0;
    broker_read(rig.broker, lease);
    if (lease_has_pattern(lease)) {
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            turn->n_rows = copy_rows(turn->rows, turn->n_rows, most, cgrp->rows, lease->n_rows);
    } else {
        turn->n_rows = copy_rows(turn->rows, 0, most, lease->rows, lease->n_rows);
    }
    lease_note_read(lease, lease->client);
}

size_t rig_read_all(struct lease *lease, struct pmuc_count *rows, size_t most)
{
    struct turn turn = {
        .serve = serve_read_all, .lease = lease->id, .rows = rows, .number = (int)most};

    rig_take_turn(&turn);
    rig_settle_after_answer();
    return turn.n_rows;
}

static void serve_read(struct turn *turn)
{
    broker_read(rig.broker, turn_lease(turn));
    *turn->rows = turn_lease(turn)->rows[turn->number];
}

struct pmuc_count rig_read(struct lease *lease, size_t row)
{
    struct pmuc_count count;

    cr_assert_lt(row, lease->n_rows);
    rig_take_turn(&(struct turn){
        .serve = serve_read, .lease = lease->id, .rows = &count, .number = (int)row});
    rig_settle_after_answer();
    return count;
}

double rig_coverage(struct lease *lease, size_t row)
{
    const struct pmuc_count count = rig_read(lease, row);

    return (double)count.running_ns / (double)count.enabled_ns;
}

pid_t rig_job(int cpu)
{
    const pid_t pid = sim_fork(rig.sim, 0, 1000);

    sim_run(rig.sim, pid, cpu);
    return pid;
}

struct pool_search {
    struct record_sink sink;
    const char *name;
    int cpu;
    struct pmuc_pool_info found;
};

static void search_pool(struct record_sink *sink, const struct record *record)
{
    const struct pmuc_pool_info *info = &record->pool;
    struct pool_search *search = CONTAINER_OF(sink, struct pool_search, sink);
    static struct cpuset_text text;
    struct cpuset cpus;

    if (record->kind != RECORD_POOL)
        return;
    cr_assert_eq(cpuset_parse(&cpus, info->cpus), 0);
    if ((strcmp(info->name, search->name) && strcmp(info->kind, search->name)) ||
        !cpuset_has(&cpus, search->cpu))
        return;
    search->found = *info;
    search->found.cpus = cpuset_format(&cpus, &text);
}

struct pmuc_pool_info rig_pool(const char *name, int cpu)
{
    struct pool_search search = {.sink = {search_pool}, .name = name, .cpu = cpu};
    struct errmsg errmsg;

    cr_assert_eq(
        broker_report(rig.broker, &(struct identity){.rights = RIGHTS_ALL}, &search.sink, &errmsg),
        0);
    broker_settle(rig.broker);
    cr_assert(search.found.name, "no pool %s on CPU %d", name, cpu);
    return search.found;
}

const char *rig_events(unsigned first, unsigned n)
{
    static char lists[8][4096];
    static unsigned next;
    char *list = lists[next++ % 8];
    size_t used = 0;

    /* The events share a code that no machine constrains, and differ in their umask. */
    for (unsigned i = 0; i < n; i++)
        used += (size_t)snprintf(list + used, sizeof *lists - used, "%sr%x10", i ? "," : "",
                                 first + i + 1);
    return list;
}

int rig_intrude(int cpu)
{
    const struct encoding event = {.type = PERF_TYPE_RAW, .config = 0x10};
    const int handle = rig.pmu->ops->open(
        rig.pmu,
        &(struct pmu_open){
            .encoding = &event, .task = -1, .cpu = cpu, .leader = -1, .flags = PMU_PINNED});

    cr_assert_geq(handle, 0);
    return handle;
}

void rig_withdraw(int handle)
{
    rig.pmu->ops->close(rig.pmu, handle, PERF_TYPE_RAW);
}
