/* SPDX-License-Identifier: MIT */
#include "tests/unit/keeper.h"

#include <setjmp.h>

#include "daemon/restart/restore.h"
#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/cgroup_sets.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/target.h"
#include "tests/unit/heap.h"
#include "tests/unit/sim-facts.h"
#include "tests/unit/teardown.h"

enum {
    JOURNAL_SIZE = 16 << 20,
    HANDLES_MAX = 1 << 14,
    USERS_MAX = 16,
};

static uint8_t journal_bytes[2][JOURNAL_SIZE];

static struct keeper {
    struct store store;
    _Atomic uint64_t ends[2];
    _Atomic uint32_t current;
    uint64_t lease_at_work, progress;

    void (*on_load)(const struct crash *crash);
    jmp_buf jump;
    bool is_armed, has_crashed;
    unsigned points_left;
    bool is_serving; /* so a backend call is the broker's, and not the test's */
    bool must_restore;
    struct crash crash;
    struct user users[USERS_MAX]; /* as of the last commit */

    /* What the serving process has from the machine. */
    bool has_handle[HANDLES_MAX];
    int cgroup_fds;

    /* The simulator's operations, and the copies that have crash points. */
    const struct pmu_ops *pmu;
    const struct tasks_ops *tasks;
    const struct cgroups_ops *cgroups;
    const struct bpf_counter_ops *bpf;
    struct pmu_ops crashing_pmu;
    struct tasks_ops crashing_tasks;
    struct cgroups_ops crashing_cgroups;
    struct bpf_counter_ops crashing_bpf;
} keeper;

static void crash_point(void)
{
    if (!keeper.is_serving || !keeper.is_armed || keeper.points_left-- > 0)
        return;
    keeper.is_armed = false;
    keeper.has_crashed = keeper.must_restore = true;
    longjmp(keeper.jump, 1);
}

static int crashing_open(struct pmu *pmu, const struct pmu_open *open)
{
    crash_point();

    const int handle = keeper.pmu->open(pmu, open);
    if (handle >= HANDLES_MAX)
        cr_assert_fail("raise HANDLES_MAX");
    if (handle >= 0)
        keeper.has_handle[handle] = keeper.is_serving;
    crash_point();
    return handle;
}

static void crashing_close(struct pmu *pmu, int handle, uint32_t type)
{
    crash_point();
    keeper.pmu->close(pmu, handle, type);
    keeper.has_handle[handle] = false;
    crash_point();
}

static int crashing_enable(struct pmu *pmu, int handle, bool on)
{
    crash_point();

    const int error = keeper.pmu->enable(pmu, handle, on);
    crash_point();
    return error;
}

static int crashing_read(struct pmu *pmu, int handle, struct pmu_reading *reading)
{
    crash_point();
    return keeper.pmu->read(pmu, handle, reading);
}

static void crashing_close_target(struct tasks *tasks, struct target *target)
{
    keeper.tasks->close(tasks, target);
    crash_point();
}

static struct target *crashing_next_gone(struct tasks *tasks)
{
    struct target *target = keeper.tasks->next_gone(tasks);

    if (target)
        crash_point();
    return target;
}

static bool crashing_next_change(struct cgroups *cgroups, struct cgroup_change *change)
{
    const bool has_change = keeper.cgroups->next_change(cgroups, change);

    if (has_change)
        crash_point();
    return has_change;
}

static int counting_open_fd(struct cgroups *cgroups, const struct cgroup *cgroup)
{
    const int fd = keeper.cgroups->open_fd(cgroups, cgroup);

    keeper.cgroup_fds += fd >= 0;
    return fd;
}

static void counting_close_fd(struct cgroups *cgroups, int fd)
{
    keeper.cgroup_fds--;
    keeper.cgroups->close_fd(cgroups, fd);
}

static void crashing_unwatch(struct bpf_counter *bpf, const struct cgroup *cgroup)
{
    keeper.bpf->unwatch(bpf, cgroup);
    crash_point();
}

static int crashing_attach(struct bpf_counter *bpf, unsigned slot, int cpu, int handle)
{
    const int error = keeper.bpf->attach(bpf, slot, cpu, handle);

    crash_point();
    return error;
}

static void crashing_detach(struct bpf_counter *bpf, unsigned slot, int cpu)
{
    keeper.bpf->detach(bpf, slot, cpu);
    crash_point();
}

static void crashing_flush(struct bpf_counter *bpf, int cpu, uint32_t on, uint32_t off)
{
    keeper.bpf->flush(bpf, cpu, on, off);
    crash_point();
}

static const struct bpf_new_cgroup *crashing_next_created(struct bpf_counter *bpf)
{
    const struct bpf_new_cgroup *created = keeper.bpf->next_created(bpf);

    keeper.crash.has_lost_notices |= created != NULL;
    if (created)
        crash_point();
    return created;
}

static void keeper_add_crash_points(void)
{
    struct backend *backend = &rig.backend;

    keeper.crashing_pmu = *(keeper.pmu = backend->pmu->ops);
    keeper.crashing_pmu.open = crashing_open;
    keeper.crashing_pmu.close = crashing_close;
    keeper.crashing_pmu.enable = crashing_enable;
    keeper.crashing_pmu.read = crashing_read;
    backend->pmu->ops = &keeper.crashing_pmu;

    keeper.crashing_tasks = *(keeper.tasks = backend->tasks->ops);
    keeper.crashing_tasks.close = crashing_close_target;
    keeper.crashing_tasks.next_gone = crashing_next_gone;
    backend->tasks->ops = &keeper.crashing_tasks;

    keeper.crashing_cgroups = *(keeper.cgroups = backend->cgroups->ops);
    keeper.crashing_cgroups.next_change = crashing_next_change;
    keeper.crashing_cgroups.open_fd = counting_open_fd;
    keeper.crashing_cgroups.close_fd = counting_close_fd;
    backend->cgroups->ops = &keeper.crashing_cgroups;

    keeper.crashing_bpf = *(keeper.bpf = backend->bpf_counter->ops);
    keeper.crashing_bpf.unwatch = crashing_unwatch;
    keeper.crashing_bpf.attach = crashing_attach;
    keeper.crashing_bpf.detach = crashing_detach;
    keeper.crashing_bpf.flush = crashing_flush;
    keeper.crashing_bpf.next_created = crashing_next_created;
    backend->bpf_counter->ops = &keeper.crashing_bpf;
}

static void keeper_open_store(void)
{
    keeper.store = (struct store){
        .saver = {.lease_at_work = &keeper.lease_at_work, .progress = &keeper.progress},
        .current = &keeper.current,
        .broker = rig.broker,
        .machine = &sim_facts,
    };
    for (size_t j = 0; j < 2; j++)
        keeper.store.journals[j] = (struct journal){
            .bytes = journal_bytes[j], .capacity = JOURNAL_SIZE, .end = &keeper.ends[j]};
    store_init(&keeper.store);
}

static void keeper_note_commit(void)
{
    if (rig.n_users > USERS_MAX)
        cr_assert_fail("raise USERS_MAX");
    for (size_t u = 0; u < rig.n_users; u++) {
        rig.users[u]->client.saved.key = saved_key(SAVED_PEER, u + 1);
        keeper.users[u] = *rig.users[u];
    }
    keeper.crash.has_lost_notices = false;
}

/* Frees what the kernel frees when a serving process dies, and forgets its unsent packets. */
static void keeper_end_process(void)
{
    heap_abandon();
    rig.pmu->ops->run_on_cpu(rig.pmu, -1);
    while (keeper.cgroup_fds)
        counting_close_fd(rig.backend.cgroups, -1);
    sim_tracers_end(rig.sim);
    sim_cgroup_sets_close(rig.sim);
    sim_targets_disown(rig.sim);
    sim_samplers_disown(rig.sim);
    sim_bpf_disown(rig.sim, keeper.crash.has_lost_notices);
    rig.backend.saver = NULL;
    rig.backend.bpf_counter->saved = (struct saved){0};
    rig.backend.online_cpus = rig.backend.usable_cpus = rig.backend.onlined_cpus =
        (struct cpuset){0};
    for (size_t u = 0; u < rig.n_users; u++) {
        *rig.users[u] = keeper.users[u];
        list_init(&rig.users[u]->client.leases);
    }
}

/* A user's record is empty, because the user outlives the crash. */
static void keeper_read_index(struct journal_index *index)
{
    struct journal *journal = &keeper.store.journals[keeper.current];
    struct errmsg errmsg;

    for (size_t u = 0; u < rig.n_users; u++)
        journal_append(journal, rig.users[u]->client.saved.key, 0);
    journal_commit(journal);
    if (journal_index_read(index, journal->bytes, *journal->end, &errmsg) < 0)
        cr_assert_fail("%s", errmsg.text);
    for (size_t u = 0; u < rig.n_users; u++)
        if (!rig.users[u]->has_left)
            journal_index_find(index, rig.users[u]->client.saved.key)->client =
                &rig.users[u]->client;
}

static void keeper_close_unclaimed(struct descriptors *events)
{
    for (int handle = (int)events->n; handle-- > 0;)
        if (descriptors_claim(events, handle))
            crashing_close(rig.pmu, handle, PERF_TYPE_RAW);
    sim_targets_close_disowned(rig.sim);
    sim_samplers_close_disowned(rig.sim);
}

static void keeper_restore(void)
{
    static struct recovery recovery;
    struct descriptors events = {0}, files = {0};
    struct errmsg errmsg;

    keeper.is_serving = false;
    keeper_end_process();
    recovery = (struct recovery){.events = &events,
                                 .files = &files,
                                 .was_in_turn = keeper.crash.was_in_turn,
                                 .old_inotify = -1};
    for (int handle = 0; handle < HANDLES_MAX; handle++)
        if (keeper.has_handle[handle])
            descriptors_add(&events, handle);
    descriptors_add_open(&files);
    if (broker_new(&rig.broker, &rig.backend, sim_catalog(rig.sim), &rig.settings) < 0)
        cr_assert_fail("no broker");
    keeper_open_store();
    keeper_read_index(&recovery.index);

    keeper.crash.recovery = &recovery;

    const struct crash crash = keeper.crash;
    keeper.is_serving = keeper.crash.was_restoring = keeper.crash.was_in_turn = true;
    if (restore_load(&recovery, &keeper.store, &errmsg) < 0)
        cr_assert_fail("%s", errmsg.text);
    keeper.is_serving = false;
    for (size_t u = 0; u < rig.n_users; u++)
        if (rig.users[u]->lease)
            rig.users[u]->lease = broker_find_lease(rig.broker, rig.users[u]->lease_id);
    if (keeper.on_load)
        keeper.on_load(&crash);

    keeper.is_serving = true;
    keeper_close_unclaimed(&events);
    restore_take_over(&recovery, &keeper.store);
    keeper_note_commit();
    journal_index_clear(&recovery.index);
    descriptors_clear(&events);
    descriptors_clear(&files);
    restore_resume(&recovery, rig.broker);
    keeper.crash.was_restoring = false;
}

static void keeper_take_turn(struct turn *turn)
{
    struct saver *saver = &keeper.store.saver;

    keeper_note_commit();
    keeper.crash = (struct crash){.turn = turn};
    keeper.is_serving = true;
    setjmp(keeper.jump);
    if (keeper.must_restore)
        keeper_restore();
    crash_point();
    keeper.crash.was_in_turn = true;
    turn->serve(turn);
    if (keeper.must_restore)
        restore_announce(rig.broker);
    crash_point();
    keeper.must_restore = keeper.is_serving = false;
    saver->ops->commit(saver, 0);
    saver->ops->end_commit(saver, true);
}

void keeper_start_rig(const char *machine)
{
    heap_track();
    rig_start(machine);
}

void keeper_start(void (*on_load)(const struct crash *crash))
{
    memset(&keeper, 0, sizeof keeper);
    keeper.on_load = on_load;
    keeper_add_crash_points();
    keeper_open_store();
    rig.backend.saver = &keeper.store.saver;
    rig.take_turn = keeper_take_turn;
    store_save_all(&keeper.store);
}

void keeper_stop(void)
{
    store_clear(&keeper.store);
    rig.backend.saver = NULL;
    rig_stop();

    const size_t leaked = heap_sweep();
    teardown_require(leaked == 0, "the restored broker leaked %zu blocks", leaked);
}

void keeper_crash_after(unsigned points)
{
    keeper.is_armed = true;
    keeper.has_crashed = false;
    keeper.points_left = points;
}

bool keeper_stop_crashing(void)
{
    keeper.is_armed = false;
    return keeper.has_crashed;
}

void keeper_restart(uint64_t downtime)
{
    sim_advance(rig.sim, downtime);
    keeper_crash_after(0);
    rig_settle();
}

struct store *keeper_store(void)
{
    return &keeper.store;
}
