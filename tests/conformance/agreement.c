/* SPDX-License-Identifier: MIT */
/* Tries the same random groups and schedules on an x86 guest's driver and on the simulator. */
#include <fcntl.h>
#include <limits.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/events/event_list.h"
#include "daemon/events/source.h"
#include "daemon/sim/sim.h"
#include "tests/conformance/events.h"

enum {
    ROUNDS = 300,
    STEPS = 16, /* in one round of compare_schedule() */
    GROUP_MAX = 12,
    CHOICES_MAX = 64,
    PAUSE_SECONDS = 60,
};

enum side {
    KERNEL,
    SIMULATOR,
    SIDES,
};

struct group {
    size_t n;
    int handles[SIDES][GROUP_MAX];
    unsigned flags;
};

static struct sim *sim;
static struct pmu *pmus[SIDES];
static unsigned short seed[3];
static char history[4096]; /* this round's actions, for the message of a failure */
static struct choice {
    const char *name;
    struct encoding encodings[SIDES];
} choices[CHOICES_MAX];
static size_t n_choices;

#define LOG(...) snprintf(history + strlen(history), sizeof history - strlen(history), __VA_ARGS__)

static size_t pick(size_t n)
{
    return (size_t)nrand48(seed) * n >> 31;
}

/*
 * Sets the kernel's rotation interval. The two sides share no clock, so tests must avoid rotation.
 */
static void rotation_set(const struct source *core, uint64_t milliseconds)
{
    char path[128];

    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/perf_event_mux_interval_ms",
             core->name);
    AUTO(close_fd) int fd = open(path, O_WRONLY | O_CLOEXEC);
    cr_assert_gt(dprintf(fd, "%lu", milliseconds), 0);
}

/* Takes the events to choose from out of the machine file, which has one for each constraint. */
static void choices_load(const struct source *simulated)
{
    const uint32_t types[SIDES] = {catalog_find(rig.catalog, simulated->name)->type,
                                   simulated->type};

    cr_assert_leq(simulated->names.n_aliases, CHOICES_MAX);
    for (n_choices = 0; n_choices < simulated->names.n_aliases; n_choices++) {
        const struct alias *alias = &simulated->names.aliases[n_choices];

        choices[n_choices].name = alias->name;
        for (enum side side = KERNEL; side < SIDES; side++) {
            choices[n_choices].encodings[side] = source_encode_alias(simulated, alias);
            choices[n_choices].encodings[side].type = types[side];
        }
    }
}

static void events_pick(struct encoding events[SIDES][GROUP_MAX], size_t n)
{
    LOG("{");
    for (size_t e = 0; e < n; e++) {
        const struct choice *choice = &choices[pick(n_choices)];

        LOG("%s%s", choice->name, e + 1 < n ? "," : "}");
        for (enum side side = KERNEL; side < SIDES; side++)
            events[side][e] = choice->encodings[side];
    }
}

static void compare_validation(int cpu)
{
    struct encoding events[SIDES][GROUP_MAX];
    size_t accepted[SIDES];
    int refusal;

    events_pick(events, GROUP_MAX);
    for (enum side side = KERNEL; side < SIDES; side++)
        accepted[side] =
            pmus[side]->ops->validate(pmus[side], events[side], GROUP_MAX,
                                      (struct pmu_site){.cpu = cpu, .cpu_wide = true}, &refusal);
    cr_assert_eq(accepted[KERNEL], accepted[SIMULATOR],
                 "%s: the kernel takes %zu, the simulator %zu", history, accepted[KERNEL],
                 accepted[SIMULATOR]);
}

static void group_enable(const struct group *group, bool on)
{
    for (enum side side = KERNEL; side < SIDES && group->n; side++)
        cr_assert_eq(pmus[side]->ops->enable(pmus[side], group->handles[side][0], on), 0);
}

/* Opens a random group on both sides. The group stops short of the first event that they refuse. */
static void group_open(struct group *group, int cpu)
{
    struct encoding events[SIDES][GROUP_MAX];
    const size_t wanted = 1 + pick(3);

    *group = (struct group){.flags = pick(2) ? PMU_PINNED : 0};
    events_pick(events, wanted);
    LOG("%s ", group->flags ? ":D" : "");
    for (size_t e = 0; e < wanted && e == group->n; e++) {
        for (enum side side = KERNEL; side < SIDES; side++)
            group->handles[side][e] = pmus[side]->ops->open(
                pmus[side], &(struct pmu_open){.encoding = &events[side][e],
                                               .task = CPU_WIDE,
                                               .cpu = cpu,
                                               .leader = e ? group->handles[side][0] : -1,
                                               .flags = e ? 0 : group->flags | PMU_DISABLED});
        cr_assert_eq(group->handles[KERNEL][e] < 0, group->handles[SIMULATOR][e] < 0,
                     "%s: open %zu gives %d in the kernel", history, e, group->handles[KERNEL][e]);
        group->n += group->handles[KERNEL][e] >= 0;
    }
    group_enable(group, true);
}

static void group_close(struct group *group)
{
    group_enable(group, false);
    for (; group->n; group->n--)
        for (enum side side = KERNEL; side < SIDES; side++)
            pmus[side]->ops->close(pmus[side], group->handles[side][group->n - 1],
                                   choices->encodings[side].type);
}

static const char *group_state(const struct group *group, enum side side)
{
    struct pmu_reading before, after;

    if (pmus[side]->ops->read(pmus[side], group->handles[side][0], &before) < 0)
        return "lost";
    sim_advance(sim, 1);
    cr_assert_eq(pmus[side]->ops->read(pmus[side], group->handles[side][0], &after), 0);
    return after.running > before.running ? "running" : "waiting";
}

static void compare_schedule(int cpu)
{
    struct group groups[STEPS];
    size_t n = 0;

    for (size_t step = 0; step < STEPS; step++) {
        const size_t action = n ? pick(8) : 3, target = n ? pick(n) : 0;

        if (action == 0) {
            LOG("close(%zu) ", target);
            group_close(&groups[target]);
        } else if (action < 3) {
            LOG("%s(%zu) ", action == 1 ? "enable" : "disable", target);
            group_enable(&groups[target], action == 1);
        } else {
            LOG("%zu=", n);
            group_open(&groups[n++], cpu);
        }
        for (size_t g = 0; g < n; g++) {
            if (!groups[g].n)
                continue;
            const char *real = group_state(&groups[g], KERNEL);

            cr_assert_str_eq(group_state(&groups[g], SIMULATOR), real,
                             "%s: in the kernel %zu is %s", history, g, real);
        }
    }
    while (n > 0)
        group_close(&groups[--n]);
}

static void agreement_end(void)
{
    for (size_t s = 0; sim && s < catalog_size(rig.catalog); s++)
        if (catalog_at(rig.catalog, s)->kind == SOURCE_CORE)
            rotation_set(catalog_at(rig.catalog, s),
                         catalog_at(rig.catalog, s)->rotation / MILLISECOND);
    /*
     * A running rotation timer keeps its long expiry, so wait for it. Sleeping costs no real time
     * in the guest.
     */
    if (sim)
        sleep(PAUSE_SECONDS);
    sim_free(sim);
    rig_end();
}

static void on_each_core_type(void (*compare)(int cpu))
{
    const char *model = getenv("PMUBROKER_TEST_GUEST");
    char path[PATH_MAX];
    struct errmsg errmsg;

    if (rig.is_arm)
        skip_test("needs an x86 guest");
    snprintf(path, sizeof path, "tests/machines/%.*s.ini", (int)strcspn(model, "0123456789"),
             model);
    cr_assert_eq(sim_new(&sim, path, &errmsg), 0, "%s", errmsg.text);
    pmus[KERNEL] = rig.pmu;
    pmus[SIMULATOR] = sim_pmu(sim);
    sim_set_watchdog(sim, false);
    for (size_t s = 0; s < catalog_size(sim_catalog(sim)); s++) {
        const struct source *core = catalog_at(sim_catalog(sim), s);
        const int cpu = core->has_cpus ? cpuset_next(&core->cpus, -1) : 0;

        if (core->kind != SOURCE_CORE || !cpuset_has(&rig.pmu->possible_cpus, cpu))
            continue;
        choices_load(core);
        rotation_set(core, PAUSE_SECONDS * 1000UL);
        for (unsigned round = 0; round < ROUNDS; round++) {
            seed[0] = seed[1] = seed[2] = round;
            snprintf(history, sizeof history, "%s, round %u: ", core->name, round);
            compare(cpu);
        }
    }
    cr_assert_gt(n_choices, 0);
}

Test(x86_agreement, random_groups_are_validated_alike, .init = conformance_begin,
     .fini = agreement_end)
{
    on_each_core_type(compare_validation);
}

Test(x86_agreement, random_schedules_run_the_same_groups, .init = conformance_begin,
     .fini = agreement_end)
{
    on_each_core_type(compare_schedule);
}
