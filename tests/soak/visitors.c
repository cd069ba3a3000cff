/* SPDX-License-Identifier: MIT */
#include "tests/soak/visitors.h"

#include <sched.h>
#include <sys/stat.h>

#include "tests/support/harness.h"
#include "tests/support/run.h"
#include "tests/unit/dice.h"

enum {
    HITS = 7,
    PAGE_FAULTS = 100,
    MIGRATION_FAULTS = 5, /* a task also faults on a page that the kernel is moving */
    LOOP = 10000000,
    METRIC_EVENTS = 2,
};

#define NAMED "yard/c-named" /* the standing lease "watch" counts this cgroup */

static struct pmuc_conn *conn;
static struct cgroup_task metric_task, detached_task;
static unsigned long serial;

/* Returns NULL if the random clients have left no room. */
#define try_reserve(...) try_reserve_request(&PMUC_REQUEST(__VA_ARGS__))
static struct pmuc_lease *try_reserve_request(const struct pmuc_request *request)
{
    struct pmuc_lease *lease;
    const int result = pmuc_reserve(conn, request, &lease);

    if (result == -EBUSY)
        return NULL;
    assert_ok(result);
    return lease;
}

static void assert_faults(double counted)
{
    cr_assert(counted >= PAGE_FAULTS && counted <= PAGE_FAULTS + MIGRATION_FAULTS, "%.0f faults",
              counted);
}

/* ---- A tool under pmuctl run ---- */

static struct process tool;
static pid_t gatekeeper;

/* The random clients are forks of this process, so it cannot keep the FIFO open itself. */
static void run_begin(void)
{
    unlink("gate");
    fifo_make("gate");
    tool = process_start("pmuctl run --pinned opener watch hit=5 wait=gate hit=7 read");

    const int gate = fifo_await("gate");

    gatekeeper = process_fork();
    while (!gatekeeper)
        pause();
    close(gate);
}

static bool run_end(void)
{
    process_kill(gatekeeper);

    const struct outcome outcome = process_finish(tool);

    if (strcmp(outcome.out, "EBUSY\n") == 0)
        return false;
    cr_assert(outcome.status == 0 && strcmp(outcome.out, "12\n") == 0 && !*outcome.err, "%d: %s%s",
              outcome.status, outcome.out, outcome.err);
    return true;
}

/* ---- A metric ---- */

static struct pmuc_snapshot *metrics;
static struct pmuc_lease *metric_lease;

static void metric_begin(void)
{
    struct pmuc_metric metric;

    assert_ok(pmuc_get_metrics(conn, "soak_faults", 0, &metrics));
    assert_returns(pmuc_snapshot_metric(metrics, 0, &metric), 1);
    metric_lease = client_reserve(conn, .events = metric.events, .pid = metric_task.pid);
}

static bool metric_end(void)
{
    struct pmuc_count rows[METRIC_EVENTS];
    struct pmuc_metric_value value;

    cgroup_task_do(metric_task, .faults = PAGE_FAULTS);
    assert_ok(pmuc_read(metric_lease, rows, METRIC_EVENTS));
    assert_ok(pmuc_evaluate(metrics, 0, rows, METRIC_EVENTS, NULL, &value));
    cr_assert_eq(value.status, PMUC_EXACT, "reasons %#" PRIx64, value.reasons);
    assert_faults(value.value / 2);
    assert_ok(pmuc_release(metric_lease));
    pmuc_snapshot_free(metrics);
    return true;
}

/* ---- A detached lease ---- */

static uint64_t detached_id;

static void detached_begin(void)
{
    const char *command = text("pmuctl stat --detach -e " FAULTS " -p %d", detached_task.pid);

    detached_id = strtoull(process_run(0, command).out, NULL, 10);
    cgroup_task_do(detached_task, .faults = PAGE_FAULTS / 2);
}

static bool detached_end(void)
{
    cgroup_task_do(detached_task, .faults = PAGE_FAULTS / 2);

    const char *totals = process_run(0, text("pmuctl stat -j --collect %" PRIu64, detached_id)).err;
    const json_t *row = json_array_get(report_rows(totals, 1), 0);

    cr_assert_str_eq(report_string(row, "status"), "exact", "%s", totals);
    assert_faults(report_number(row, "counter-value"));
    return true;
}

/* ---- An entry of the history ---- */

static struct pmuc_history_query query = {.size = sizeof query};

/* The history sums up no entry that has totals, however many there are. */
static void history_begin(void)
{
    query.since_ns = 1000000 * (uint64_t)clock_ms(CLOCK_REALTIME);
    query.label = text("visit %lu.", ++serial);

    struct pmuc_lease *lease =
        client_reserve(conn, .events = FAULTS, .pid = metric_task.pid, .label = query.label);
    const uint64_t id = pmuc_lease_id(lease);

    assert_ok(pmuc_detach(lease, NULL));
    assert_ok(pmuc_release_detached(conn, id));
}

static bool history_end(void)
{
    struct pmuc_snapshot *history;
    struct pmuc_history_entry entry;
    unsigned entries = 0, totals = 0;

    assert_ok(pmuc_get_history(conn, &query, &history));
    for (size_t e = 0; pmuc_snapshot_history(history, e, &entry) > 0; e++) {
        entries += strcmp(entry.outcome, "note") != 0;
        totals += entry.n_counts;
    }
    pmuc_snapshot_free(history);
    cr_assert(entries == 1 && totals == 1, "%u entries and %u totals for '%s'", entries, totals,
              query.label);
    return true;
}

/* ---- A cgroup's label, as the exporter shows it ---- */

static const char *name;

static void label_begin(void)
{
    struct stat directory;

    name = text("container-%lu", ++serial);
    cgroup_make(NAMED);
    cr_assert_eq(stat(cgroup_directory(NAMED), &directory), 0);
    assert_ok(pmuc_label_cgroup(conn, directory.st_ino, text("name=%s", name)));
}

static bool label_end(void)
{
    WAIT_UNTIL(strstr(process_run(0, "pmuctl export --once").out, text("name=\"%s\"", name)),
               "no series has the label %s", name);
    cgroup_remove(NAMED);
    return true;
}

/* ---- A pin on a job whose cpuset changes ---- */

static struct puppet confined;
static struct pmuc_lease *confined_pin;
static int confined_cpu;

static bool has_two_cpus(void)
{
    cpu_set_t allowed;

    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_ISSET(0, &allowed) &&
           CPU_ISSET(1, &allowed);
}

static bool is_budgeted_on_its_cpu(void)
{
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;
    bool is_there = false;

    assert_ok(pmuc_get_status(conn, &status));
    for (size_t l = 0; pmuc_snapshot_lease(status, l, &info) > 0; l++)
        is_there |= info.id == pmuc_lease_id(confined_pin) &&
                    strcmp(info.cpus, confined_cpu ? "1" : "0") == 0;
    pmuc_snapshot_free(status);
    return is_there;
}

static void cpuset_begin(void)
{
    const char *directory = cpuset_write("job", confined_cpu ? "1" : "0");

    if (!confined.pid) {
        confined = puppet_start();
        text_to_file(text("%s/cgroup.procs", directory), text("%d", confined.pid));
    }
    confined_pin = try_reserve(.events = text("%s%s", watchpoints(0, 1),
                                              machine_is_guest() ? ",instructions:u" : ""),
                               .mode = PMUC_PINNED, .pid = confined.pid);
    cr_assert(!confined_pin || is_budgeted_on_its_cpu());
}

static bool cpuset_end(void)
{
    const char *order = text("hit 0 %d", HITS);

    if (!confined_pin)
        return false;
    puppet_do(confined, order);
    assert_exact(confined_pin, 0, HITS);
    assert_status(client_read(confined_pin, pmuc_lease_rows(confined_pin) - 1), PMUC_EXACT);

    confined_cpu = !confined_cpu;
    cpuset_write("job", confined_cpu ? "1" : "0");
    puppet_do(confined, order);
    WAIT_UNTIL(is_budgeted_on_its_cpu(), "the lease does not follow its cpuset");

    const struct pmuc_count count = client_read(confined_pin, 0);

    cr_assert(count.status == PMUC_EXACT ? count.value == 2UL * HITS
                                         : count.reasons & PMUC_GAP_CPUSET,
              "%" PRIu64 " is %s, for %#" PRIx64, count.value, pmuc_status_name(count.status),
              count.reasons);
    assert_ok(pmuc_release(confined_pin));
    return true;
}

/* ---- A job and a monitor that each want more than every core counter ---- */

static struct puppet rival;
static struct pmuc_lease *job_lease, *monitor_lease;

static void rivals_begin(void)
{
    if (!rival.pid)
        rival = puppet_start();
    monitor_lease = try_reserve(.events = distinct_events(20, 2 * COUNTERS), .scope = PMUC_SYSTEM);
    job_lease = try_reserve(.events = text(GENERAL_INSTRUCTIONS ",%s",
                                           distinct_events(50, 2 * COUNTERS - 1)),
                            .pid = rival.pid);
}

/* The random clients' pins may leave the rivals nothing, and such a visit does not count. */
static bool rivals_end(void)
{
    bool both_ran = false;

    if (job_lease && monitor_lease) {
        puppet_do(rival, text("loop %d", LOOP));

        const struct pmuc_count job = client_read(job_lease, 0);

        cr_assert_leq(job.raw, 1.01 * LOOP);
        if (job.status == PMUC_EXACT)
            assert_near(job.value, LOOP, 0.01);
        both_ran =
            job.raw > 0 && job.running_ns < job.enabled_ns && client_read(monitor_lease, 0).raw > 0;
    }
    if (job_lease)
        assert_ok(pmuc_release(job_lease));
    if (monitor_lease)
        assert_ok(pmuc_release(monitor_lease));
    return both_ran;
}

static struct visitor {
    const char *name;
    void (*begin)(void);
    bool (*end)(void);         /* returns false if there was no room for the visit */
    bool (*is_possible)(void); /* NULL if it always is */
    bool is_visiting;
    unsigned long served;
} visitors[] = {
    {.name = "run", .begin = run_begin, .end = run_end},
    {.name = "metrics", .begin = metric_begin, .end = metric_end},
    {.name = "detached", .begin = detached_begin, .end = detached_end},
    {.name = "history", .begin = history_begin, .end = history_end},
    {.name = "labels", .begin = label_begin, .end = label_end},
    {.name = "cpusets", .begin = cpuset_begin, .end = cpuset_end, .is_possible = has_two_cpus},
    {.name = "rivals", .begin = rivals_begin, .end = rivals_end, .is_possible = machine_is_guest},
};

#define VISITORS (sizeof visitors / sizeof *visitors)

static bool visitor_is_possible(const struct visitor *visitor)
{
    return !visitor->is_possible || visitor->is_possible();
}

static void visitor_step(struct visitor *visitor)
{
    if (!visitor_is_possible(visitor))
        return;
    if (visitor->is_visiting)
        visitor->served += visitor->end();
    else
        visitor->begin();
    visitor->is_visiting = !visitor->is_visiting;
}

void visitors_start(struct pmuc_conn *connection)
{
    need_run();
    /* An idle PMU shows how many counters there are. */
    if (machine_is_guest())
        need_guest();
    conn = connection;
    cgroup_make("visitors");
    metric_task = cgroup_task_start("visitors");
    detached_task = cgroup_task_start("visitors");
}

void visitors_step(void)
{
    static struct dice dice = {3};

    visitor_step(&visitors[dice_roll(&dice, VISITORS)]);
}

void visitors_end_all(void)
{
    for (struct visitor *visitor = visitors; visitor < visitors + VISITORS; visitor++)
        if (visitor->is_visiting)
            visitor_step(visitor);
}

void visitors_report(void)
{
    for (const struct visitor *visitor = visitors; visitor < visitors + VISITORS; visitor++) {
        if (visitor_is_possible(visitor))
            cr_log_info("%s: %lu visits", visitor->name, visitor->served);
        else
            cr_log_info("%s: not on this machine; `make soak-guest` has them", visitor->name);
        cr_expect(visitor->served || !visitor_is_possible(visitor), "%s: no visit was served",
                  visitor->name);
    }
}
