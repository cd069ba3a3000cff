/* SPDX-License-Identifier: MIT */
/*
 * Seeded random scenarios, whose workloads know their true counts. SCENARIOS says how many run, and
 * SCENARIO_FIRST the seed of the first.
 */
#include <ctype.h>
#include <linux/perf_event.h>
#include <math.h>
#include <signal.h>
#include <sys/syscall.h>

#include "tests/support/restart.h"

enum {
    STEPS_MAX = 6,
    BURST = 40,
    LONG_BURST = 4000,
    TRAP_STEPS = 150, /* roughly the trap's steps in a grant */
};

struct scenario {
    unsigned number;
    unsigned short seed[3];
    enum pmuc_mode mode;
    bool is_hidden; /* the kernel has hidden some of the work from the broker */
    bool is_paused; /* no process serves */
    uint64_t truth;
};

static struct trap *trap;

static struct {
    unsigned rows, partial, pins, exact_pins, scaled, scaled_right, missed;
} score;

static unsigned roll(struct scenario *scenario, unsigned sides)
{
    return (unsigned)((uint64_t)nrand48(scenario->seed) * sides >> 31);
}

static void scenario_judge(const struct scenario *scenario, const struct pmuc_count *row)
{
    const bool is_open_pin = scenario->mode == PMUC_PINNED && !scenario->is_hidden;

    cr_assert(row->status != PMUC_EXACT || row->value == scenario->truth,
              "scenario %u: %" PRIu64 " is called exact, for %" PRIu64, scenario->number,
              row->value, scenario->truth);
    cr_assert(row->status != PMUC_PARTIAL || row->reasons, "scenario %u: partial for no reason",
              scenario->number);
    if (is_open_pin && row->status != PMUC_EXACT)
        cr_log_info("scenario %u: a pin is %s, for reasons %#" PRIx64, scenario->number,
                    pmuc_status_name(row->status), row->reasons);
    if (row->status == PMUC_SCALED &&
        fabs((double)row->value - (double)scenario->truth) > row->error)
        cr_log_info("scenario %u: %" PRIu64 " +- %.0f for %" PRIu64 ", seen for %" PRIu64
                    " of %" PRIu64 " us",
                    scenario->number, row->value, row->error, scenario->truth,
                    row->running_ns / 1000, row->enabled_ns / 1000);
    score.rows++;
    score.partial += row->status == PMUC_PARTIAL;
    score.pins += is_open_pin;
    score.exact_pins += is_open_pin && row->status == PMUC_EXACT;
    score.scaled += row->status == PMUC_SCALED;
    score.scaled_right += row->status == PMUC_SCALED &&
                          fabs((double)row->value - (double)scenario->truth) <= row->error;
}

/* This may restart the broker, or kill its serving process now or at a later system call. */
static void scenario_interrupt(struct scenario *scenario)
{
    const unsigned choice = roll(scenario, 24);

    if (choice < RESTART_WAYS) {
        trap->countdown = 0;
        restart_by(choice);
    } else if (choice < RESTART_WAYS + 2) {
        trap->countdown = 1 + roll(scenario, TRAP_STEPS);
    }
}

/* Keeps the broker from running until scenario_resume(), by a stop or by a crash. */
static void scenario_pause(struct scenario *scenario)
{
    scenario->is_paused = roll(scenario, 2);
    if (scenario->is_paused)
        restart_pause();
    else
        kill(broker_pid(), SIGSTOP);
}

static void scenario_resume(struct scenario *scenario)
{
    if (scenario->is_paused)
        restart_resume();
    else
        kill(broker_pid(), SIGCONT);
    scenario->is_paused = false;
}

/* This needs a guest with two CPUs. A CPU that comes back has no events until the broker acts. */
static void scenario_replug(struct scenario *scenario)
{
    if (!machine_is_guest() || sysconf(_SC_NPROCESSORS_CONF) < 2)
        return;
    machine_set_online(1, false);
    machine_set_online(1, true);
    scenario->is_hidden = true;
}

static void scenario_hit(struct scenario *scenario, struct puppet job, unsigned most)
{
    const unsigned hits = 1 + roll(scenario, most);
    const bool pauses = roll(scenario, 5) == 0;

    if (pauses)
        scenario_pause(scenario);
    puppet_do(job, text("%s 0 %u", roll(scenario, 2) ? "hit" : "child-hit", hits));
    scenario_resume(scenario);
    scenario->truth += hits;
}

static void scenario_watch(struct scenario *scenario, struct pmuc_conn *conn, enum pmuc_scope scope)
{
    const struct puppet job = puppet_start();
    const pid_t pid = scope == PMUC_PROCESS ? job.pid : 0;
    struct pmuc_lease *lease =
        client_reserve(conn, .events = watchpoints(0, scenario->mode == PMUC_PINNED ? 1 : 4),
                       .scope = scope, .pid = pid, .mode = scenario->mode);
    struct pmuc_lease *rival = NULL;

    for (unsigned steps = 1 + roll(scenario, STEPS_MAX); steps; steps--) {
        const unsigned step = roll(scenario, 12);

        scenario_interrupt(scenario);
        if (step == 0 && !rival) {
            rival = client_reserve(conn, .events = watchpoints(8, 4), .scope = scope, .pid = pid);
        } else if (step == 1 && pid && roll(scenario, 2)) {
            cr_assert_eq(puppet_do(job, "setuid-loop"), 0);
            scenario->is_hidden = true;
            cr_assert(client_read(lease, 0).reasons & PMUC_GAP_SETUID, "scenario %u",
                      scenario->number);
        } else if (step == 2) {
            puppet_do(job, text("cpu %u", roll(scenario, 2)));
        } else if (step == 3 && roll(scenario, 4) == 0) {
            scenario_replug(scenario);
        } else {
            scenario_hit(scenario, job,
                         rival && scenario->mode != PMUC_PINNED ? LONG_BURST : BURST);
        }
    }
    scenario_interrupt(scenario);

    const struct pmuc_count row = client_read(lease, 0);

    scenario_judge(scenario, &row);
    scenario_interrupt(scenario);
    assert_ok(pmuc_release(lease));
    if (rival)
        assert_ok(pmuc_release(rival));
    puppet_finish(job);
}

/*
 * Runs a task in a cgroup, and returns its page faults as the kernel's own event on it counts them.
 * A task also faults on a page that memory compaction is moving, so it cannot know the number.
 */
static uint64_t scenario_visit(const struct scenario *scenario, const char *cgroup, unsigned faults)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .size = sizeof attr,
                                   .config = PERF_COUNT_SW_PAGE_FAULTS,
                                   .exclude_kernel = 1};
    const struct cgroup_task task = cgroup_task_start(cgroup);
    const int fd = (int)syscall(SYS_perf_event_open, &attr, task.pid, -1, -1, 0);
    uint64_t counted;

    cgroup_task_do(task, .faults = faults, .exits = true);
    cr_assert_eq(read(fd, &counted, sizeof counted), (ssize_t)sizeof counted);
    close(fd);
    cr_assert_geq(counted, faults);
    if (counted > faults)
        cr_log_info("scenario %u: the kernel counted %" PRIu64 " faults, for %u that were caused",
                    scenario->number, counted, faults);
    return counted;
}

/* Each cgroup is made, used and removed, often before the broker has run. */
static void scenario_churn(struct scenario *scenario, struct pmuc_conn *conn, bool is_pattern)
{
    struct pmuc_lease *lease =
        client_reserve(conn, .events = FAULTS, .scope = PMUC_CGROUP, .mode = scenario->mode,
                       .cgroup = cgroup_path("jobs"), .cgroup_pattern = is_pattern ? "**" : NULL);
    const unsigned n = 1 + roll(scenario, STEPS_MAX);
    uint64_t truths[STEPS_MAX], total = 0;
    struct pmuc_snapshot *rows;
    struct pmuc_count row;
    const uint64_t crashes = client_total(conn, "crashes", "", "");
    unsigned seen = 0, missed = 0;

    const bool pauses = roll(scenario, 3) == 0;

    if (pauses)
        scenario_pause(scenario);
    for (unsigned i = 0; i < n; i++) {
        const char *name = text("jobs/%u", i);

        if (roll(scenario, 40) == 0)
            scenario_replug(scenario);
        cgroup_make(name);
        if (!pauses)
            scenario_interrupt(scenario);
        total += truths[i] = scenario_visit(scenario, name, roll(scenario, BURST));
        if (roll(scenario, 2))
            cgroup_task_run_once("other", BURST);
        if (!pauses)
            scenario_interrupt(scenario);
        cgroup_remove(name);
    }
    scenario_resume(scenario);
    scenario_interrupt(scenario);
    assert_ok(pmuc_read_all(lease, &rows));
    /* A kill just after the broker has taken a mkdir from BPF loses that news, and a row says so.
     */
    for (unsigned r = 0; pmuc_snapshot_count(rows, r, &row) == 1; r++)
        missed += row.cgroup_id == PMUC_CGROUPS_MISSED && row.status == PMUC_PARTIAL;
    cr_assert(!missed || client_total(conn, "crashes", "", "") > crashes, "scenario %u",
              scenario->number);
    scenario->is_hidden |= missed;
    score.missed += missed;
    for (; pmuc_snapshot_count(rows, seen, &row) == 1; seen++) {
        const unsigned long index = strtoul(row.cgroup, NULL, 10);

        if (missed && row.cgroup_id == PMUC_CGROUPS_MISSED)
            continue;
        cr_assert(index < n && (!is_pattern || isdigit(row.cgroup[0])),
                  "scenario %u: a row for '%s'", scenario->number, row.cgroup);
        scenario->truth = is_pattern ? truths[index] : total;
        scenario_judge(scenario, &row);
    }
    cr_assert(missed || seen == (is_pattern ? n : 1), "scenario %u has %u rows", scenario->number,
              seen);
    pmuc_snapshot_free(rows);
    assert_ok(pmuc_release(lease));
}

static unsigned setting(const char *name, unsigned otherwise)
{
    return getenv(name) ? (unsigned)strtoul(getenv(name), NULL, 10) : otherwise;
}

static void scenarios_run(void)
{
    const unsigned first = setting("SCENARIO_FIRST", 0);
    const unsigned n = setting("SCENARIOS", machine_is_guest() ? 30 : 160);

    need_cpu_scope();
    need_watchpoints();
    setuid_loop_make();
    trap = restart_trap();
    cgroup_start_broker("bpf", "");
    cgroup_make("jobs");
    cgroup_make("other");

    struct pmuc_conn *conn = client_connect();

    for (unsigned number = first; number < first + n; number++) {
        const uint32_t mixed = number * 2654435761U;
        struct scenario scenario = {.number = number,
                                    .seed = {1, (uint16_t)mixed, (uint16_t)(mixed >> 16)}};
        const unsigned kind = roll(&scenario, 5);

        deadline_start();
        scenario.mode = roll(&scenario, 2) ? PMUC_PINNED : PMUC_FLEXIBLE;
        scenario_interrupt(&scenario);
        if (kind < 3)
            scenario_watch(&scenario, conn, kind ? PMUC_PROCESS : PMUC_SYSTEM);
        else
            scenario_churn(&scenario, conn, kind == 3);
    }
    trap->countdown = 0;
    cr_log_info("%" PRIu64 " restarts and %" PRIu64
                " crashes; %u patterns may have missed a cgroup",
                client_total(conn, "restarts", "", ""), client_total(conn, "crashes", "", ""),
                score.missed);
    cr_log_info("%u scenarios, %u rows, %u partial; %u of %u pins exact; %u of %u scaled rows hold "
                "the truth",
                n, score.rows, score.partial, score.exact_pins, score.pins, score.scaled_right,
                score.scaled);
    cr_assert_geq(100 * score.exact_pins, 99 * score.pins);
    /* A short run has too few scenarios to check a rate of 9 in 10. */
    if (score.scaled >= 100)
        cr_assert_geq(10 * score.scaled_right, 9 * score.scaled);
}

SYSTEM_TEST(scenarios, no_wrong_count_is_exact)
{
    scenarios_run();
}

SYSTEM_TEST(two_cpus, no_wrong_count_is_exact_in_scenarios_with_hotplug)
{
    need_two_cpus();
    need_guest();
    scenarios_run();
}
