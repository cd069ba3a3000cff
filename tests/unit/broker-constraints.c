/* SPDX-License-Identifier: MIT */
/* Holds, outsiders, shares and packs on counters that are not all alike. */
#include "daemon/base/cleanup.h"
#include "daemon/events/source.h"
#include "daemon/pool/capacity.h"
#include "tests/unit/rig.h"

TestSuite(constraints, .fini = rig_stop);

#define GUEST(name) "tests/guest/machines/" name ".ini"
#define pin_cpus(user, ...) rig_ask(user, .mode = PMUC_PINNED, .scope = PMUC_SYSTEM, __VA_ARGS__)
#define hold_cpus(user, ...) rig_ask(user, .mode = PMUC_HOLD, .scope = PMUC_SYSTEM, __VA_ARGS__)
#define monitor(uid, ...) rig_reserve(rig_user(uid), .scope = PMUC_SYSTEM, __VA_ARGS__)

#define LOW_FOUR "cpu/l1-hit/,cpu/l2-hit/,cpu/l1-hit/u,cpu/l2-hit/u"
#define OFFCORE(value) "cpu/event=0xb7,umask=1,offcore_rsp=" #value "/"

/* Its constraints overlap without nesting, which no CPU at hand shows. */
static const char tangled[] =
    "[machine]\ncpus = 1\n[pmu cpu]\ncounters = 6\nfixed = 2\nformat.event = config:0-7\n"
    "event.a = event=0xa1 counters=0-2\nevent.b = event=0xa2 counters=2-4\n"
    "event.c = event=0xa3 counters=2\nevent.d = event=0xa4 counters=4-5 fixed=1\n"
    "event.e = event=0xa5 fixed=0\nevent.f = event=0xa6 counters=none fixed=1\n"
    "event.g = event=0xa7\n";

static struct encoding encode(const char *name)
{
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg errmsg;

    cr_assert_eq(event_list_parse(&list, name, sim_catalog(rig.sim), &errmsg), 0, "%s",
                 errmsg.text);
    return list.events->parts->encoding;
}

static int intrude_with(const char *name)
{
    const struct encoding event = encode(name);
    const int handle = rig.pmu->ops->open(
        rig.pmu,
        &(struct pmu_open){.encoding = &event, .task = -1, .leader = -1, .flags = PMU_PINNED});

    cr_assert_geq(handle, 0);
    return handle;
}

/* Any event of the first PMU but a top-down metric. A cache event goes by its generic name. */
static struct encoding draw_event(struct dice *dice)
{
    const struct source *source = rig.broker->pools.list[0]->source;
    const struct alias *alias;

    do
        alias = &source->names.aliases[dice_roll(dice, (unsigned)source->names.n_aliases)];
    while (strstr(alias->name, "topdown"));
    return strncmp(alias->name, "llc-", 4) == 0 && dice_one_in(dice, 2)
               ? encode(alias->name)
               : source_encode_alias(source, alias);
}

static void compare_model_with_driver(const char *machine, uint64_t seed, unsigned outcomes[2])
{
    struct dice dice = {seed};
    struct errmsg errmsg;

    rig_start(machine);
    struct constraints *constraints = &rig.broker->pools.list[0]->constraints;
    cr_assert_eq(pool_measure(rig.broker->pools.list[0], &errmsg), 0);
    for (int round = 0; round < 100; round++) {
        struct trial trial = {.n = 1 + dice_roll(&dice, 10)};
        struct load all = {0}, one;
        int refusal;

        for (size_t e = 0; e < trial.n; e++) {
            trial.events[e] = draw_event(&dice);
            if (constraints_learn(constraints, &trial.events[e], &one) < 0)
                cr_assert_fail("%.40s, seed %lu: an event is refused", machine,
                               (unsigned long)seed);
            load_add(&all, &one);
        }
        const bool fits = constraints_validate(constraints, &trial, &refusal) == trial.n;
        if (load_fits(&all, &constraints->model) != fits)
            cr_assert_fail("%.40s, seed %lu, round %d", machine, (unsigned long)seed, round);
        outcomes[fits]++;
    }
    rig_stop();
}

Test(constraints, the_learnt_model_agrees_with_the_driver_in_any_order_of_learning)
{
    static const char *const machines[] = {
        GUEST("haswell"),   GUEST("skylake"), GUEST("icelake"), GUEST("sapphirerapids"),
        GUEST("alderlake"), GUEST("zen"),     "arm-server",     tangled,
    };

    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        unsigned outcomes[2] = {0};

        for (uint64_t seed = 0; seed < 30; seed++)
            compare_model_with_driver(machines[m], seed, outcomes);
        cr_assert(outcomes[0] > 300 && outcomes[1] > 300, "%.40s", machines[m]);
    }
}

Test(constraints, a_hold_keeps_as_many_of_every_sort)
{
    rig_start(GUEST("icelake"));
    struct user *user = rig_user(0);
    struct lease *hold = rig_granted(user, hold_cpus(user, .hold_counters = 1));

    cr_assert_null(pin_cpus(user, .events = LOW_FOUR));
    cr_assert_null(pin_cpus(user, .events = "ref-cycles"));
    cr_assert_null(pin_cpus(user, .events = "topdown-retiring"));
    cr_assert_null(pin_cpus(user, .events = "cpu/offcore-1/,cpu/offcore-2/"));
    rig_release(rig_granted(user, pin_cpus(user, .events = "cpu/l1-hit/,cpu/l2-hit/,cpu/offcore-1/,"
                                                           "instructions,r110,r210,r310,r410")));
    rig_release(hold);
    rig_granted(user, pin_cpus(user, .events = "ref-cycles"));
    cr_assert_null(hold_cpus(user, .hold_counters = 1));
}

Test(constraints, a_hold_on_all_has_the_fixed_counters_too)
{
    rig_start(GUEST("icelake"));
    struct user *user = rig_user(0);
    struct lease *hold = rig_granted(user, hold_cpus(user, .hold_counters = 8));

    rig_release(rig_granted(user, pin_cpus(user, .events = "instructions")));
    rig_release(hold);
    rig_granted(user, hold_cpus(user, .hold_counters = PMUC_HOLD_ALL));
    cr_assert_null(pin_cpus(user, .events = "instructions"));
    assert_mentions(user->errmsg.text, "holds 8 and the fixed ones");
}

Test(constraints, a_hold_for_events_keeps_only_what_they_need)
{
    rig_start(GUEST("icelake"));
    struct user *user = rig_user(0);

    cr_assert_eq(rig_granted(user, hold_cpus(user, .events = "cpu/l1-hit/,instructions"))->n_rows,
                 0);
    cr_assert_eq(sim_usage(rig.sim, "cpu", 0).running, 1, "only the watchdog runs");
    cr_assert_null(pin_cpus(user, .events = LOW_FOUR));
    rig_granted(user, pin_cpus(user, .events = "ref-cycles,topdown-retiring"));
    cr_assert_null(hold_cpus(user, .events = "ref-cycles"));
    cr_assert_null(hold_cpus(user, .events = "bus-cycles"));
    assert_mentions(user->errmsg.text, "no counter can be held for bus-cycles");
}

/* The pins meet only on CPU 2, which is the first CPU of neither. */
Test(constraints, a_weak_group_is_split_if_one_cpu_lacks_room)
{
    rig_start("amd-zen");

    struct user *user = rig_user(0);
    rig_reserve(user, .events = "r11,r12", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM,
                .cpus = "0,2");
    rig_reserve(user, .events = "r13,r14", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM,
                .cpus = "1,2");

    const struct lease *whole =
        rig_reserve(user, .events = "{r1,r2,r3}:W", .scope = PMUC_SYSTEM, .cpus = "0,1");
    cr_assert_eq(whole->entries[0]->set.n_groups, 1);

    struct lease *split =
        rig_reserve(user, .events = "{r4,r5,r6}:W", .scope = PMUC_SYSTEM, .cpus = "0-2");
    cr_assert_eq(split->entries[0]->set.n_groups, 3);
    rig_stop();
}

Test(constraints, headroom_is_for_any_event)
{
    struct headroom headroom = {.cpus.words[0] = 3, .counters = 2};

    rig_start(GUEST("icelake"));
    rig.settings.pools =
        &(struct pool_settings){.name = "core", .headroom = &headroom, .n_headroom = 1};
    rig.settings.n_pools = 1;
    rig_reconfigure();

    struct user *user = rig_user(0);
    cr_assert_null(pin_cpus(user, .events = "cpu/l1-hit/,cpu/l2-hit/,cpu/l1-hit/u"));
    assert_mentions(user->errmsg.text, "keeps 2 free for any event");
    rig_granted(user, pin_cpus(user, .events = "cpu/l1-hit/,cpu/l2-hit/,cycles,instructions"));
    rig_stop();
}

Test(constraints, an_outsider_is_found_on_the_counters_and_registers_that_it_has)
{
    static const struct {
        const char *theirs[4], *refused, *granted;
    } cases[] = {
        {{"ref-cycles"}, "ref-cycles", "instructions,r110,r210,r310,r410," LOW_FOUR},
        {{"cpu/slots/"}, "topdown-retiring", "ref-cycles"},
        {{"instructions"},
         "instructions,r110,r210,r310,r410," LOW_FOUR,
         "r110,r210,r310,r410," LOW_FOUR},
        {{"cpu/l1-hit/", "cpu/l1-hit/", "cpu/l1-hit/"},
         "cpu/l1-hit/,cpu/l2-hit/",
         "cpu/l2-hit/,r110,r210,r310,r410"},
        {{"cpu/offcore-1/"},
         "cpu/offcore-2/,cpu/offcore-3/",
         "cpu/offcore-2/,cpu/l1-hit/,cpu/l2-hit/"},
    };

    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        int handles[4];
        size_t n = 0;

        rig_start(GUEST("icelake"));
        struct user *user = rig_user(0);
        const pid_t job = rig_job(0);

        rig_pool("cpu", 0);
        for (; cases[c].theirs[n]; n++)
            handles[n] = intrude_with(cases[c].theirs[n]);
        cr_assert_null(rig_ask(user, .events = cases[c].refused, .mode = PMUC_PINNED, .pid = job),
                       "case %zu", c);
        assert_mentions(user->errmsg.text, "outside the broker");

        struct lease *pin =
            rig_reserve(user, .events = cases[c].granted, .mode = PMUC_PINNED, .pid = job);
        rig_run(10 * MILLISECOND);
        cr_assert_eq(rig_read(pin, pin->n_rows - 1).status, PMUC_EXACT, "case %zu", c);
        rig_release(pin);
        while (n > 0)
            rig_withdraw(handles[--n]);
        rig_reserve(user, .events = cases[c].refused, .mode = PMUC_PINNED, .pid = job);
        rig_stop();
    }
}

Test(constraints, a_cpu_wide_pin_is_tried_beside_the_constrained_pins_of_tasks)
{
    rig_start(GUEST("icelake"));
    struct user *user = rig_user(0);

    rig_reserve(user, .events = rig_events(0, 3), .mode = PMUC_PINNED, .pid = rig_job(1));
    struct lease *job = rig_reserve(user, .events = "cpu/l1-hit/,cpu/l2-hit/", .mode = PMUC_PINNED,
                                    .pid = rig_job(0));
    const int outsider = intrude_with("cpu/l1-hit/");

    cr_assert_null(pin_cpus(user, .events = "cpu/l1-hit/u,cpu/l2-hit/u"));
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(job, 1).status, PMUC_EXACT);
    rig_withdraw(outsider);
}

Test(constraints, the_watchdog_is_named_only_when_it_is_in_the_way)
{
    rig_start(GUEST("skylake"));
    struct user *user = rig_user(0);

    assert_mentions(rig_pool("cpu", 0).note, "NMI watchdog holds a fixed counter");
    cr_assert_null(pin_cpus(user, .events = "cycles,r110,r210,r310,r410"));
    assert_mentions(user->errmsg.text, "kernel.nmi_watchdog=0");
    cr_assert_null(strstr(user->errmsg.text, "wait"), "%s", user->errmsg.text);
    cr_assert_null(pin_cpus(user, .events = rig_events(0, 5)));
    cr_assert_null(strstr(user->errmsg.text, "watchdog"), "%s", user->errmsg.text);
}

static void assert_share(struct lease *lease, size_t row, double share)
{
    cr_assert_float_eq(rig_coverage(lease, row), share, 0.02, "%s ran for %.3f, not %.3f",
                       lease->rows[row].name, rig_coverage(lease, row), share);
}

Test(constraints, each_scarce_resource_is_divided_by_user)
{
    static const struct {
        const char *alice, *bob;
        double alice_share, bob_share;
    } cases[] = {
        {OFFCORE(1) "," OFFCORE(2) "," OFFCORE(3) "," OFFCORE(4), OFFCORE(9), 0.25, 1},
        {"{slots,topdown-retiring},{slots,topdown-bad-spec},{slots,topdown-retiring}:u",
         "{slots,topdown-bad-spec}:u", 1.0 / 6, 0.5},
        {"ref-cycles,ref-cycles:u,ref-cycles:k,r110,r210,r310,r410,r510,r610,r710,r810,r910",
         "ref-cycles:H", 1.0 / 6, 0.5},
        {LOW_FOUR ",cpu/l1-hit/k,cpu/l2-hit/k", "cpu/l1-hit/H,r110,r210", 0.5, 1},
    };

    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        rig_start(GUEST("icelake"));
        struct lease *alice = monitor(1, .events = cases[c].alice);
        struct lease *bob = monitor(2, .events = cases[c].bob);

        rig_run(2 * SECOND);
        assert_share(alice, 0, cases[c].alice_share);
        assert_share(bob, 0, cases[c].bob_share);
        cr_assert_float_eq(bob->entries[0]->set.allocation.groups[0].share, cases[c].bob_share,
                           0.001);
        rig_stop();
    }
}

Test(constraints, a_minimum_share_of_a_fixed_counter_is_kept)
{
    rig_start(GUEST("icelake"));
    monitor(1, .events = "ref-cycles,ref-cycles:u,ref-cycles:k");
    struct lease *bob = monitor(2, .events = "ref-cycles:H", .min_share = 80);

    rig_run(SECOND / 2);
    cr_assert_geq(rig_coverage(bob, 0), 0.8);
}

Test(constraints, packs_fit_beside_the_watchdog)
{
    rig_start(GUEST("skylake"));
    sim_set_call_cost(rig.sim, 50 * MICROSECOND);
    struct lease *lease = rig_reserve(rig_user(0), .pid = rig_job(0),
                                      .events = "cycles,instructions,r110,r210,r310,r410");
    double coverage = 0;

    rig_run(2 * SECOND);
    for (size_t row = 0; row < lease->n_rows; row++)
        coverage += rig_coverage(lease, row) / 6;
    /* Lone events get 29 turns of 36 from the kernel. */
    cr_assert_geq(coverage, 0.79, "%.3f", coverage);
}

Test(constraints, cache_events_take_offcore_registers)
{
    rig_start(GUEST("skylake"));
    struct user *user = rig_user(0);
    const pid_t job = rig_job(0);

    cr_assert_null(pin_cpus(user, .events = "LLC-loads,LLC-load-misses,LLC-stores"));
    rig_release(
        rig_granted(user, pin_cpus(user, .events = "LLC-loads,LLC-stores," OFFCORE(0x10001))));
    monitor(1, .events = rig_events(0, 4));
    rig_reserve(user, .events = "r510,r610,r710,r810,LLC-loads,LLC-load-misses,LLC-stores",
                .pid = job);
    for (int turn = 0; turn < 50; turn++) {
        rig_run(3 * MILLISECOND);
        cr_assert_gt(sim_fork(rig.sim, job, 1000), 0);
    }
}

Test(constraints, topdown_events_are_grouped_however_they_are_written)
{
    static const char *const spellings[] = {
        "topdown-retiring",
        "topdown-bad-spec,instructions,slots,topdown-retiring",
        "{instructions,topdown-retiring,slots}",
        "slots,{topdown-bad-spec,topdown-retiring}",
        "{cycles,topdown-bad-spec},topdown-retiring",
    };

    rig_start(GUEST("icelake"));
    const pid_t job = rig_job(0);
    for (size_t s = 0; s < COUNT_OF(spellings); s++) {
        struct lease *lease =
            rig_reserve(rig_user(0), .events = spellings[s], .mode = PMUC_PINNED, .pid = job);
        uint64_t before[4] = {0};

        for (size_t e = 0; e < lease->n_rows; e++)
            before[e] = sim_task_truth(rig.sim, job, &lease->events.events[e].parts->encoding);
        rig_run(10 * MILLISECOND);
        for (size_t e = 0; e < lease->n_rows; e++) {
            cr_assert_eq(rig_read(lease, e).status, PMUC_EXACT, "%s", spellings[s]);
            cr_assert_eq(rig_read(lease, e).value,
                         sim_task_truth(rig.sim, job, &lease->events.events[e].parts->encoding) -
                             before[e]);
        }
        rig_release(lease);
    }

    struct user *user = rig_user(0);
    cr_assert_null(rig_ask(user, .events = "{slots,topdown-retiring:u}", .pid = job));
    assert_mentions(user->errmsg.text, "the same modifiers");
}

Test(constraints, time_on_a_core_type_that_lacks_the_event_is_a_gap)
{
    rig_start("hybrid");
    const pid_t job = rig_job(0);
    struct lease *lease =
        rig_reserve(rig_user(0), .events = "L1-dcache-loads,cpu_big/L1-dcache-loads/", .pid = job);
    struct lease *by_cpu = monitor(0, .events = "L1-dcache-loads", .flags = PMUC_PER_CPU);
    struct lease *sum = monitor(0, .events = "L1-dcache-loads");

    rig_run(30 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_EXACT);
    sim_run(rig.sim, job, 7);
    rig_run(10 * MILLISECOND);
    cr_assert_eq(rig_read(lease, 0).status, PMUC_PARTIAL);
    cr_assert_eq(rig_read(lease, 0).lost_ns, 10 * MILLISECOND);
    assert_mentions(rig_read(lease, 0).note, "cpu_little cannot count it");
    cr_assert_eq(rig_read(lease, 1).status, PMUC_EXACT, "that row names its core type");
    cr_assert_eq(rig_read(by_cpu, 3).status, PMUC_EXACT);
    cr_assert_eq(rig_read(by_cpu, 4).status, PMUC_NOT_SUPPORTED);
    cr_assert_eq(rig_read(sum, 0).status, PMUC_PARTIAL);
}
