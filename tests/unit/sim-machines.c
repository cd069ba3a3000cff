/* SPDX-License-Identifier: MIT */
/* Tests of machine files: each built-in machine's constraints, and the errors for bad files. */
#include <criterion/criterion.h>
#include <errno.h>
#include <sys/mman.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/event_list.h"
#include "daemon/sim/hw_events.h"
#include "daemon/sim/sim.h"

static struct sim *sim;
static struct errmsg errmsg;
static int refusal;

static void finish(void)
{
    sim_free(TAKE(sim));
}

TestSuite(sim_machines, .fini = finish);

static void start(const char *machine)
{
    cr_assert_eq(sim_new(&sim, machine, &errmsg), 0, "%s", errmsg.text);
}

static int start_from_text(const char *text)
{
    AUTO(close_fd) int fd = memfd_create("machine", MFD_CLOEXEC);
    char path[64];

    cr_assert_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return sim_new(&sim, path, &errmsg);
}

/* Encodes the first part of each event in `names`, and repeats the last event `copies` times. */
static size_t encode(const char *names, size_t copies, struct encoding *events)
{
    struct event_list list;
    size_t n = 0;

    cr_assert_eq(event_list_parse(&list, names, sim_catalog(sim), &errmsg), 0, "%s", errmsg.text);
    for (; n < list.n_events + copies - 1; n++)
        events[n] = list.events[n < list.n_events ? n : list.n_events - 1].parts[0].encoding;
    event_list_clear(&list);
    return n;
}

static struct pmu_site site_for(const struct encoding *event, int cpu)
{
    struct pmu_site site = {.cpu = cpu};

    for (size_t s = 0; s < catalog_size(sim_catalog(sim)); s++) {
        const struct source *source = catalog_at(sim_catalog(sim), s);

        site.cpu_wide |= source->type == event->type && source->kind == SOURCE_UNCORE;
    }
    return site;
}

static size_t accepted(const char *names, size_t copies, int cpu)
{
    struct encoding events[PMU_GROUP_MAX];
    events[0] = (struct encoding){0};
    const size_t n = encode(names, copies, events);

    return sim_pmu(sim)->ops->validate(sim_pmu(sim), events, n, site_for(events, cpu), &refusal);
}

static int running(const char *names, size_t copies, int cpu)
{
    struct encoding events[PMU_GROUP_MAX];
    events[0] = (struct encoding){0};
    const size_t n = encode(names, copies, events);

    return sim_pmu(sim)->ops->probe(sim_pmu(sim), events, n, site_for(events, cpu));
}

Test(sim_machines, intel_has_fixed_and_constrained_counters)
{
    start("intel-server");
    cr_expect_eq(accepted("branches", 32, 0), 8);
    cr_expect_eq(accepted("cycles", 32, 0), 9);
    cr_expect_eq(running("cycles", 32, 0), 8, "the watchdog has one");
    cr_expect_eq(running("branches", 32, 0), 8, "and it is the fixed one");
    cr_expect_eq(accepted("ref-cycles", 2, 0), 1);
    cr_expect_eq(accepted("l1d-pending,stalls-l1d-pending", 1, 0), 1);
    cr_expect_eq(refusal, -EINVAL);
    cr_expect_eq(accepted("branches,branches,branches,l1d-pending,L1-dcache-loads", 8, 0), 7,
                 "earlier events move aside");
}

Test(sim_machines, intel_shares_offcore_registers_by_value)
{
#define OFFCORE(value) "cpu/event=0xb7,umask=1,offcore_rsp=" #value "/"
    start("intel-server");
    cr_expect_eq(accepted(OFFCORE(1) "," OFFCORE(2) "," OFFCORE(1) "," OFFCORE(2), 1, 0), 4);
    cr_expect_eq(accepted(OFFCORE(1) "," OFFCORE(2) "," OFFCORE(3), 1, 0), 2);
}

Test(sim_machines, topdown_constraints_its_leader_and_no_counter)
{
    start("intel-server");
    cr_expect_eq(accepted("topdown-retiring", 1, 0), 0);
    cr_expect_eq(refusal, -EINVAL);
    cr_expect_eq(accepted("cycles,slots,topdown-retiring", 1, 0), 2);
    cr_expect_eq(accepted("slots,topdown-retiring,topdown-be-bound,branches", 32, 0), 3 + 8);
}

Test(sim_machines, uncore_and_free_running_pmus)
{
    start("intel-server");
    cr_expect_eq(accepted("uncore_imc_0/cas_count_read/", 32, 4), 4);
    cr_expect_eq(accepted("uncore_imc_0/clockticks/,uncore_imc_1/clockticks/", 1, 0), 1);
    cr_expect_eq(running("power/energy-pkg/", 32, 0), 32);
    cr_expect_eq(running("power/event=0xc5/", 1, 0), -EINVAL);
    cr_expect_eq(running("msr/tsc/", 32, 0), 32);
    cr_expect_eq(running("msr/tsc/u", 1, 0), -EINVAL);
}

Test(sim_machines, zen_pairs_and_gives_the_watchdog_a_general_counter)
{
    start("amd-zen");
    cr_expect_eq(accepted("cycles", 32, 0), 6);
    cr_expect_eq(accepted("cpu/event=3,umask=1/", 32, 0), 3);
    cr_expect_eq(accepted("cycles,retired-flops,cycles,retired-flops,cycles", 1, 0), 4);
    cr_expect_eq(accepted("amd_l3/l3-misses/", 32, 0), 32, "this driver checks no group");
    cr_expect_eq(running("amd_l3/l3-misses/", 32, 0), 6);
    sim_set_watchdog(sim, true);
    cr_expect_eq(running("branches", 32, 3), 5);
    sim_set_watchdog(sim, false);
    sim_break_counters(sim, 2);
    cr_expect_eq(accepted("branches", 32, 3), 6);
    cr_expect_eq(running("branches", 32, 3), 4);
}

Test(sim_machines, hybrid_pmus_refuse_each_others_cpus)
{
    start("hybrid");
    cr_expect_eq(accepted("cpu_big/event=0xc5/", 32, 0), 8);
    cr_expect_eq(accepted("cpu_little/event=0xc5/", 32, 4), 6);
    cr_expect_eq(accepted("cpu_little/event=0xc5/", 1, 0), 0);
    cr_expect_eq(refusal, -ENOENT);
    cr_expect_eq(accepted("cpu_big/event=0xc5/,cpu_little/event=0xc5/", 1, -1), 1);
    cr_expect_eq(refusal, -EINVAL);
}

Test(sim_machines, a_file_can_have_no_pmu_and_thousands_of_cpus)
{
    cr_assert_eq(start_from_text("[machine]\ncpus = 2560\n"), 0, "%s", errmsg.text);
    cr_expect_eq(cpuset_count(&sim_pmu(sim)->possible_cpus), 2560);
    cr_expect_eq(accepted("cycles", 1, 2559), 0);
    cr_expect_eq(refusal, -ENOENT);
    cr_expect_eq(running("task-clock", 32, 2559), 32);
}

Test(sim_machines, a_bad_file_gets_its_line_and_cause)
{
#define CPU "[machine]\ncpus = 2\n[pmu cpu]\ncounters = 4\nformat.event = config:0-7\n"
#define TEN(text) text text text text text text text text text text
    static const char *const cases[][2] = {
        {"[machine]\nwatchdog = on\n", ":2: the file ends with no 'cpus'"},
        {"[machine]\ncpus = 4097\n", ":2: '4097' is not a number from 1 to 4096"},
        {"[machine]\ncpus\ncores = 2\n", ":2: expected [section] or key = value"},
        {"[machine]\ncores = 2\ncpus\n", ":2: [machine] has no key 'cores'"},
        {"cpus = 2\n", ":1: 'cpus' is not in [machine] or [pmu NAME]"},
        {"[machine]\nwatchdog = yes\n", ":2: 'yes' is not one of off|on"},
        {"[machine]\nphase = 3s at 1\n", ":2: '3s at 1' is not like"},
        {"[machine]\n#" TEN(TEN(TEN("x"))) "\n", ":2: the line is not text of under"},
        {CPU "event.a = umask=1\n", ":6: no format.umask"},
        {CPU "event.a = event=256\n", ":6: '256' is not a number that fits in event"},
        {CPU "event.a = event=1 counters=4\n",
         ":6: '4' is not 'none' or a list of counters below 4"},
        {CPU "event.a = event=1 fixed=0\n", ":6: '0' is not 'none' or a list of counters below 0"},
        {CPU "event.a = event=1 leader=b\n", ":6: no event.b"},
        {CPU "event.a = event=1 generic=b\n", ":6: 'b' is not a generic hardware event"},
        {CPU "event.a = event=1 wide\n", ":6: 'wide' is not one of"},
        {CPU "event.a = event=1\nevent.a = event=2\n", ":7: this PMU already has an event 'a'"},
        {CPU "cpus = 0-2\n", ":4: [pmu cpu] lists a CPU that the machine does not have"},
        {CPU "[pmu b]\ncpus = 1\ncounters = 2\n", ":7: [pmu b] shares a CPU"},
        {CPU "[pmu b]\ntype = 4\n", ":7: [pmu b] has the type of an earlier PMU"},
        {CPU "[pmu b]\ncounters = 2\n", ":7: [pmu b] has counters, and needs"},
        {CPU "[pmu software]\ntype = 9\n", ":7: the PMU name 'software' is"},
    };

    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        cr_assert_eq(start_from_text(cases[c][0]), -EINVAL, "%s", cases[c][0]);
        cr_expect(strstr(errmsg.text, "/proc/self/fd/") && strstr(errmsg.text, cases[c][1]),
                  "expected \"%s\" in: %s", cases[c][1], errmsg.text);
    }
    cr_assert_eq(sim_new(&sim, "/", &errmsg), -EIO);
    cr_assert_eq(sim_new(&sim, "no-such-machine", &errmsg), -ENOENT);
    cr_assert(strstr(errmsg.text, "intel-server"), "%s", errmsg.text);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool fits_by_brute_force(const struct event_constraint *constraints, size_t n,
                                uint64_t vacant)
{
    for (unsigned counter = 0; n && counter < 6; counter += constraints->pair ? 2 : 1) {
        const uint64_t taken = (constraints->pair ? UINT64_C(3) : 1) << counter;

        if ((taken & constraints->counters & vacant) == taken &&
            fits_by_brute_force(constraints + 1, n - 1, vacant & ~taken))
            return true;
    }
    return !n;
}

Test(sim_machines, matching_agrees_with_brute_force)
{
    const struct pmu_model pmu = {.counters = 6};
    unsigned seed = 1;

    for (int round = 0; round < 5000; round++) {
        struct hw_events hw_events = {.pmu = &pmu};
        struct event_constraint constraints[7];

        for (int tries = 0; tries < 10; tries++) {
            const bool pair = rand_r(&seed) % 5 == 0;
            const int mask = rand_r(&seed), other = rand_r(&seed);

            constraints[hw_events.n] = (struct event_constraint){
                .pair = pair, .counters = pair ? 63 : 1 + (mask & other & 63) % 63};
            const bool fits = fits_by_brute_force(constraints, hw_events.n + 1, 63);
            if (hw_events_add(&hw_events, &constraints[hw_events.n]) != fits)
                cr_assert_fail("round %d, try %d", round, tries);
        }
    }
}
