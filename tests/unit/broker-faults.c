/* SPDX-License-Identifier: MIT */
/*
 * Each test takes one request from its grant to its release, many times, each on a fresh broker.
 * The first trial fails the first backend call, the next trial the second call, and so on. Then
 * each allocation fails in the same way. The simulator's own allocations fail too, which the broker
 * sees as backend calls that ran out of memory.
 */
#include <stdio.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/heap.h"
#include "tests/unit/rig.h"

#define WATCH(slot) "mem:0x" #slot "000:w"

enum {
    /* The events of a cgroup lease whose counts are checked. Other leases have one checked. */
    CHECKED_EVENTS = 3,
};

/* With the scope PMUC_CGROUP and no pattern, `request` is for /job and `rival` for /other. */
struct scenario {
    const char *machine; /* NULL stands for intel-server */
    struct pmuc_request request;
    /* If `rival` has events, it is granted first. It is released if `request` waits for it. */
    struct pmuc_request rival;
    bool with_watchpoint;  /* another lease holds a debug register */
    bool without_bpf;      /* the configuration has cgroup_method = kernel */
    bool ends_without_bpf; /* the broker should choose the kernel's cgroup events by itself */
    bool changes_cgroups;  /* /new is created, gets the job's process, and is removed again */
};

static const struct failure {
    const char *name;
    int error;    /* the errno of a backend call, or 0 to fail an allocation */
    bool lasting; /* all later allocations fail too */
} failures[] = {
    {"EMFILE from backend call", EMFILE, false}, {"ENOMEM from backend call", ENOMEM, false},
    {"EIO from backend call", EIO, false},       {"no memory for allocation", 0, false},
    {"no memory from allocation", 0, true},
};

/* A lease that was granted before the trial, and that the failure must not harm. */
struct other_lease {
    const char *name;
    struct lease *lease;
    uint64_t truth_at_grant;
};

struct fault_trial {
    const struct scenario *scenario;
    char name[96];
    bool fails_a_call; /* the failure is of a backend call, not of an allocation */
    pid_t other_job, job, thread;
    int job_cgroup, other_cgroup;
    struct user *user;
    struct user_quota *quota; /* the user's quota, referenced as a connection would reference it */
    struct other_lease others[5];
    size_t n_others;
    struct other_lease *rival;
};

#define trial_assert(trial, condition, format, ...)                                                \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s: " format, (trial)->name, ##__VA_ARGS__);                           \
    } while (0)

static uint64_t trial_truth(const struct fault_trial *trial, const struct lease *lease, int cgroup,
                            size_t e)
{
    const struct event *event = &lease->events.events[e];
    const struct pmuc_request *request = &lease->request;
    uint64_t total = 0;

    for (const struct event_part *part = event->parts; part < event->parts + event->n_parts;
         part++) {
        struct cpuset cpus = *lease->cpus;

        if (request->pid) {
            total += sim_task_truth(rig.sim, request->pid, &part->encoding);
            if (request->scope == PMUC_PROCESS && request->pid == trial->job)
                total += sim_task_truth(rig.sim, trial->thread, &part->encoding);
            continue;
        }
        if (part->source->has_cpus)
            cpuset_intersect(&cpus, &part->source->cpus);
        cpuset_each(cpu, &cpus)
            total += request->scope == PMUC_CGROUP
                         ? sim_cgroup_truth(rig.sim, cgroup, cpu, &part->encoding)
                         : sim_cpu_truth(rig.sim, cpu, &part->encoding);
    }
    return total;
}

static struct pmuc_request trial_fill_target(const struct fault_trial *trial,
                                             struct pmuc_request request)
{
    request.size = sizeof request;
    if (request.scope != PMUC_SYSTEM && request.scope != PMUC_CGROUP && !request.pid)
        request.pid = request.scope == PMUC_THREAD ? trial->thread : trial->job;
    else if (!request.pid && !request.cpus)
        request.cpus = "0-1";
    return request;
}

static struct lease *request_on(struct user *user, const struct pmuc_request *request, int cgroup)
{
    if (request->scope != PMUC_CGROUP)
        return rig_request(user, request);
    return rig_request_cgroup(user, request, request->cgroup_pattern ? SIM_ROOT_CGROUP : cgroup);
}

static struct other_lease *trial_add_other(struct fault_trial *trial, const char *name,
                                           struct pmuc_request request)
{
    struct other_lease *other = &trial->others[trial->n_others++];
    struct user *user = rig_user((uid_t)(2000 + trial->n_others));

    request = trial_fill_target(trial, request);
    *other = (struct other_lease){
        name, rig_granted(user, request_on(user, &request, trial->other_cgroup)), 0};
    other->truth_at_grant = trial_truth(trial, other->lease, trial->other_cgroup, 0);
    return other;
}

static void trial_start(struct fault_trial *trial)
{
    const struct scenario *scenario = trial->scenario;

    rig_start(scenario->machine ? scenario->machine : "intel-server");
    trial->other_job = rig_job(0);
    trial->job = rig_job(1);
    trial->thread = sim_start_thread(rig.sim, trial->job);
    sim_run(rig.sim, trial->thread, scenario->machine && *scenario->machine == 'h' ? 4 : 2);
    trial->job_cgroup = sim_cgroup_create(rig.sim, "/job", 0);
    trial->other_cgroup = sim_cgroup_create(rig.sim, "/other", 0);
    sim_cgroup_move(rig.sim, trial->job_cgroup, trial->job);
    sim_cgroup_move(rig.sim, trial->other_cgroup, trial->other_job);
    if (scenario->without_bpf) {
        rig.settings.cgroup_method = CGROUPS_KERNEL;
        rig_reconfigure();
    }
    trial->user = rig_user(1000);
    trial->quota = user_quotas_take(&rig.broker->quotas, &trial->user->client.identity);

    trial_add_other(trial, "the CPU-wide pin",
                    PMUC_REQUEST(.events = "r110", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM));
    trial_add_other(trial, "the task pin",
                    PMUC_REQUEST(.events = "r210", .mode = PMUC_PINNED, .pid = trial->other_job));
    trial_add_other(trial, "the flexible lease",
                    PMUC_REQUEST(.events = "r310", .scope = PMUC_SYSTEM));
    if (scenario->with_watchpoint)
        trial_add_other(
            trial, "the pinned watchpoint",
            PMUC_REQUEST(.events = WATCH(f), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM));
    if (scenario->rival.events)
        trial->rival = trial_add_other(trial, "the rival", scenario->rival);
    rig_run(5 * MILLISECOND);
}

/* Results are saved here and checked later, because an assertion may allocate memory. */
struct outcome {
    bool queued, granted, uses_bpf;
    bool heap_failed;
    bool admits_omission; /* a row stands for cgroups that were not counted */
    /* By cgroup (the lease's target or /job, then /new), and by event. */
    struct checked_row {
        bool is_reported;
        struct pmuc_count count;
        uint64_t truth;
    } rows[2][CHECKED_EVENTS];
};

/* Runs the job in a new cgroup for a while. Returns that cgroup's id, or 0 if mkdir failed. */
static int trial_visit_new_cgroup(const struct fault_trial *trial)
{
    const int cgroup = sim_cgroup_create(rig.sim, "/new", 0);

    if (cgroup < 0)
        return 0;
    rig_poll();
    sim_cgroup_move(rig.sim, cgroup, trial->job);
    rig_run(3 * MILLISECOND);
    sim_cgroup_move(rig.sim, trial->job_cgroup, trial->job);
    sim_cgroup_remove(rig.sim, cgroup);
    rig_poll();
    return cgroup;
}

static size_t lease_checked_events(const struct lease *lease)
{
    return lease->request.scope == PMUC_CGROUP ? MIN(lease->events.n_events, CHECKED_EVENTS) : 1;
}

static void outcome_read(struct outcome *outcome, struct lease *lease, int job_cgroup,
                         int new_cgroup)
{
    struct pmuc_count rows[64];
    const size_t n = rig_read_all(lease, rows, COUNT_OF(rows));

    for (const struct pmuc_count *row = rows; row < rows + MIN(n, COUNT_OF(rows)); row++) {
        const bool is_new = new_cgroup && row->cgroup_id == (uint64_t)new_cgroup;
        const bool is_job = !row->cgroup_id || row->cgroup_id == (uint64_t)job_cgroup;
        struct checked_row *checked =
            row->event < lease_checked_events(lease) ? &outcome->rows[is_new][row->event] : NULL;

        outcome->admits_omission |= row->cgroup_id == PMUC_CGROUPS_MISSED;
        if (!checked || checked->is_reported || (!is_new && !is_job))
            continue;
        checked->is_reported = true;
        checked->count = *row;
    }
}

static void trial_count(const struct fault_trial *trial, struct lease *lease,
                        struct outcome *outcome)
{
    for (size_t e = 0; e < lease_checked_events(lease); e++)
        outcome->rows[0][e].truth = -trial_truth(trial, lease, trial->job_cgroup, e);
    const int new_cgroup = trial->scenario->changes_cgroups ? trial_visit_new_cgroup(trial) : 0;

    rig_run(12 * MILLISECOND);
    for (size_t e = 0; e < lease_checked_events(lease); e++) {
        outcome->rows[0][e].truth += trial_truth(trial, lease, trial->job_cgroup, e);
        outcome->rows[1][e].truth = new_cgroup ? trial_truth(trial, lease, new_cgroup, e) : 0;
    }
    outcome_read(outcome, lease, trial->job_cgroup, new_cgroup);
    /*
     * The row that admits an omitted cgroup needs memory itself, so it may wait for a later read.
     */
    if (new_cgroup && !outcome->rows[1][0].is_reported && !outcome->admits_omission) {
        outcome->heap_failed = heap_stop_failing();
        outcome_read(outcome, lease, trial->job_cgroup, new_cgroup);
    }
}

static struct outcome trial_grant_and_release(struct fault_trial *trial)
{
    const struct pmuc_request request = trial_fill_target(trial, trial->scenario->request);
    struct outcome outcome = {0};

    trial->user->answers = 0;
    request_on(trial->user, &request, trial->job_cgroup);
    outcome.queued = trial->user->error == -EINPROGRESS;
    if ((request.flags & PMUC_WAIT) && trial->rival->lease)
        rig_release(TAKE(trial->rival->lease));
    /* The broker can mistake a failure for a lack of room, and then retries at housekeeping. */
    for (int step = 0; trial->user->error == -EINPROGRESS && step < 32; step++)
        rig_run(MIN(time_since(pmu_now(rig.pmu), broker_deadline(rig.broker)), SECOND));

    struct lease *lease = trial->user->lease;
    if (!lease)
        return outcome;
    outcome.granted = true;
    outcome.uses_bpf = lease->uses_bpf;
    if (request.mode == PMUC_HOLD)
        rig_run(12 * MILLISECOND);
    else
        trial_count(trial, lease, &outcome);
    rig_release(lease);
    return outcome;
}

static void trial_check_outcome(const struct fault_trial *trial, const struct outcome *outcome)
{
    const struct user *user = trial->user;

    trial_assert(trial, user->answers == 1, "%u answers", user->answers);
    trial_assert(trial, outcome->granted || (user->error < 0 && strchr(user->errmsg.text, ' ')),
                 "refused with %d and '%s'", user->error, user->errmsg.text);
    trial_assert(trial, user->error != -EBUSY || !strstr(user->errmsg.text, "to be had"),
                 "a failed call was taken for a lack of counters: %s", user->errmsg.text);
    trial_assert(trial, list_is_empty(&user->client.leases), "a lease is left");
    for (size_t c = 0; c < COUNT_OF(outcome->rows); c++) {
        for (size_t e = 0; e < CHECKED_EVENTS; e++) {
            const struct checked_row *row = &outcome->rows[c][e];

            trial_assert(trial, row->is_reported || !row->truth || outcome->admits_omission,
                         "event %zu has no row", e);
            trial_assert(trial,
                         !row->is_reported || row->count.status != PMUC_EXACT ||
                             row->count.value == row->truth,
                         "event %zu has an exact %lu, for a true %lu", e, row->count.value,
                         row->truth);
        }
    }
}

static void trial_check_other(const struct fault_trial *trial, const struct other_lease *other)
{
    struct lease *lease = other->lease;
    const struct pmuc_count before = rig_read(lease, 0);

    rig_run(100 * MILLISECOND);

    const struct pmuc_count count = rig_read(lease, 0);
    const uint64_t truth =
        trial_truth(trial, lease, trial->other_cgroup, 0) - other->truth_at_grant;

    trial_assert(trial, lease->state == LEASE_ACTIVE && count.raw > before.raw,
                 "%s has stopped counting", other->name);
    trial_assert(trial, count.status != PMUC_EXACT || count.value == truth,
                 "%s has an exact %lu, for a true %lu", other->name, count.value, truth);
    /* A rival that leaves BPF needs new baselines, and has a gap if one of those reads fails. */
    if (other == trial->rival && trial->scenario->ends_without_bpf && trial->fails_a_call)
        return;
    if (lease->request.mode == PMUC_PINNED && !(lease->request.flags & PMUC_PREEMPTIBLE))
        trial_assert(trial, count.status == PMUC_EXACT,
                     "%s has status %d and reasons %#x, with %lu of %lu", other->name, count.status,
                     count.reasons, count.value, truth);
}

/* The resources that are in use at the end of a trial in which nothing fails. */
struct leftovers {
    size_t handles, targets;
    size_t descriptors; /* charged to all users */
};

static void trial_check_leftovers(const struct fault_trial *trial, struct leftovers *leftovers,
                                  bool is_first)
{
    const struct sim_stats stats = sim_stats(rig.sim);
    const size_t descriptors = rig.broker->quotas.descriptors.used;

    if (is_first)
        *leftovers = (struct leftovers){stats.handles, stats.targets, descriptors};
    trial_assert(trial, stats.handles == leftovers->handles && stats.targets == leftovers->targets,
                 "%zu events and %zu targets are open, not %zu and %zu", stats.handles,
                 stats.targets, leftovers->handles, leftovers->targets);
    trial_assert(trial, descriptors == leftovers->descriptors,
                 "%zu descriptors are charged, not %zu", descriptors, leftovers->descriptors);
    trial_assert(trial, trial->quota->references == 1 && !trial->quota->queued,
                 "the quota still counts a lease");
    for (enum limit limit = 0; limit < LIMITS; limit++)
        trial_assert(trial, !trial->quota->budgets[limit].used, "%zu of %s is still charged",
                     trial->quota->budgets[limit].used, limit_key(limit));
}

/*
 * Returns false once `n` is past the last call or allocation. A trial with no `failure` fills in
 * `leftovers`, and the others are compared with that.
 */
static bool scenario_try(const struct scenario *scenario, const struct failure *failure, unsigned n,
                         struct leftovers *leftovers)
{
    struct fault_trial trial = {.scenario = scenario, .fails_a_call = failure && failure->error};
    const long blocks = heap_blocks();

    snprintf(trial.name, sizeof trial.name, "%s %u", failure ? failure->name : "no failure", n);
    trial_start(&trial);
    if (failure && failure->error)
        sim_fail_after(rig.sim, n, failure->error);
    else if (failure)
        heap_fail_after(n, failure->lasting);
    struct outcome outcome = trial_grant_and_release(&trial);
    const bool heap_failed = heap_stop_failing() || outcome.heap_failed,
               sim_failed = sim_stop_failing(rig.sim);

    trial_check_outcome(&trial, &outcome);
    if (!failure) {
        const bool expects_bpf = scenario->request.scope == PMUC_CGROUP &&
                                 scenario->request.mode != PMUC_HOLD && !scenario->without_bpf &&
                                 !scenario->ends_without_bpf;

        trial_assert(&trial, outcome.queued == !!(scenario->request.flags & PMUC_WAIT),
                     "only a request that waits is to be queued");
        trial_assert(&trial, outcome.uses_bpf == expects_bpf, "the broker chose the other method");
    }

    /* The broker repairs some damage only at its next housekeeping. */
    rig_run(1100 * MILLISECOND);
    for (size_t w = 0; w < trial.n_others; w++)
        if (trial.others[w].lease)
            trial_check_other(&trial, &trial.others[w]);

    outcome = trial_grant_and_release(&trial);
    trial_assert(&trial, outcome.granted, "asked again: %s", trial.user->errmsg.text);
    trial_check_outcome(&trial, &outcome);
    if (scenario->request.mode == PMUC_PINNED)
        trial_assert(&trial, outcome.rows[0][0].count.status == PMUC_EXACT,
                     "asked again: status %d", outcome.rows[0][0].count.status);

    trial_check_leftovers(&trial, leftovers, !failure);
    user_quotas_release(&rig.broker->quotas, trial.quota);
    rig_stop();
    trial_assert(&trial, heap_blocks() == blocks, "%ld blocks leaked", heap_blocks() - blocks);
    return heap_failed || sim_failed;
}

static void scenario_sweep(const struct scenario *scenario)
{
    struct leftovers leftovers;

    scenario_try(scenario, NULL, 0, &leftovers);
    for (const struct failure *failure = failures; failure < failures + COUNT_OF(failures);
         failure++) {
        unsigned n = 0;

        while (scenario_try(scenario, failure, n, &leftovers))
            n++;
        cr_assert_gt(n, 0, "%s never happened", failure->name);
        cr_log_info("%s: %u places", failure->name, n);
    }
}

#define SWEEP(name, ...)                                                                           \
    Test(faults, name)                                                                             \
    {                                                                                              \
        scenario_sweep(&(const struct scenario){__VA_ARGS__});                                     \
    }

#define PIN .mode = PMUC_PINNED
#define HOLD .mode = PMUC_HOLD, .hold_counters = 2
#define SYSTEM .scope = PMUC_SYSTEM
#define CGROUP .scope = PMUC_CGROUP
#define PATTERN CGROUP, .cgroup_pattern = "*"
#define THREAD .scope = PMUC_THREAD
#define THREE "r1110,{r1210,r1310}"
#define FIVE "r2110,r2210,r2310,r2410,r2510"
#define TEN FIVE ",r2610,r2710,r2810,r2910,r2a10"

/* clang-format off */
SWEEP(pinned_system, .request = {.events = THREE, PIN, SYSTEM})
SWEEP(pinned_process, .request = {.events = THREE, PIN})
SWEEP(pinned_thread, .request = {.events = THREE, PIN, THREAD})
SWEEP(flexible_system, .request = {.events = THREE, SYSTEM, .label = "monitor"})
SWEEP(flexible_process, .request = {.events = THREE, .lifetime = PMUC_FAMILY})
SWEEP(flexible_thread, .request = {.events = THREE, THREAD, .time_limit_ns = SECOND})
SWEEP(hold_system, .request = {HOLD, SYSTEM})
SWEEP(hold_process, .request = {HOLD})
SWEEP(hold_thread, .request = {HOLD, THREAD})

SWEEP(per_cpu, .request = {.events = THREE, PIN, .cpus = "2-3", .flags = PMUC_PER_CPU, THREAD})
SWEEP(names, .request = {.events = "{cycles,cpu/event=0xc4,name=b/}:u,cs,L1-icache-loads", SYSTEM})
SWEEP(constrained, .request = {.events = "LLC-loads,LLC-stores", PIN, SYSTEM, .cpus = "7"})
SWEEP(software, .request = {.events = "task-clock,faults", PIN})

SWEEP(shares_a_pin, .request = {.events = "r110", PIN, SYSTEM})
SWEEP(rides_a_pin, .request = {.events = "r110", SYSTEM})
SWEEP(shares_a_flexible, .request = {.events = "r310", SYSTEM})
SWEEP(pins_what_is_flexible, .request = {.events = "r310", PIN, SYSTEM})

SWEEP(preempts_system, .request = {.events = THREE, PIN, SYSTEM},
      .rival = {.events = FIVE, PIN, SYSTEM, .flags = PMUC_PREEMPTIBLE})
SWEEP(preempts_process, .request = {.events = THREE, PIN},
      .rival = {.events = FIVE, PIN, .flags = PMUC_PREEMPTIBLE})
SWEEP(queued_system, .request = {.events = THREE, PIN, SYSTEM, .flags = PMUC_WAIT},
      .rival = {.events = FIVE, PIN, SYSTEM})
SWEEP(queued_process, .request = {.events = THREE, PIN, .flags = PMUC_WAIT},
      .rival = {.events = FIVE, PIN})

SWEEP(contended_system, .request = {.events = TEN, SYSTEM})
SWEEP(contended_process, .request = {.events = TEN}, .rival = {.events = THREE, .weight = 3})
SWEEP(minimum_share, .request = {.events = FIVE, SYSTEM, .min_share = 40},
      .rival = {.events = THREE, SYSTEM})
SWEEP(pin_squeezes_flexible, .request = {.events = THREE, PIN, SYSTEM},
      .rival = {.events = FIVE, SYSTEM})

SWEEP(hybrid_system, "hybrid", .request = {.events = "branches,cycles", PIN, SYSTEM, .cpus = "1,4"})
SWEEP(hybrid_process, "hybrid", .request = {.events = "{branches,instructions}"})
SWEEP(arm_pinned, "arm-server", .request = {.events = "cycles,instructions", PIN})
SWEEP(uncore, .request = {.events = "uncore_imc/cas_count_read/", PIN, SYSTEM, .cpus = "0,4"},
      .rival = {.events = "uncore_imc/clockticks/", PIN, SYSTEM, .cpus = "0,4"})

SWEEP(debug_pinned_system, .request = {.events = WATCH(1), PIN, SYSTEM}, .with_watchpoint = true)
SWEEP(debug_pinned_process, .request = {.events = WATCH(1) "," WATCH(2), PIN}, .with_watchpoint = true)
SWEEP(debug_sliced, .with_watchpoint = true,
      .request = {.events = WATCH(1) "," WATCH(2) "," WATCH(3) "," WATCH(4) "," WATCH(5)})
SWEEP(debug_preempts, .request = {.events = WATCH(1) "," WATCH(2), PIN}, .with_watchpoint = true,
      .rival = {.events = WATCH(3) "," WATCH(4), PIN, .flags = PMUC_PREEMPTIBLE})
SWEEP(debug_split, "arm-server", .request = {.events = "mem:0x1000:x," WATCH(2), PIN})

SWEEP(cgroup_pinned_by_bpf, .request = {.events = THREE, PIN, CGROUP})
SWEEP(cgroup_pinned_by_kernel, .request = {.events = THREE, PIN, CGROUP}, .without_bpf = true)
SWEEP(cgroup_contended_by_bpf, .request = {.events = TEN, CGROUP})
SWEEP(cgroup_contended_by_kernel, .request = {.events = TEN, CGROUP}, .without_bpf = true)
SWEEP(cgroup_shares_slots, .request = {.events = THREE, PIN, CGROUP},
      .rival = {.events = THREE, CGROUP})
SWEEP(cgroup_queued, .request = {.events = THREE, PIN, CGROUP, .flags = PMUC_WAIT},
      .rival = {.events = FIVE, PIN, SYSTEM})
SWEEP(cgroup_hold, .request = {HOLD, CGROUP})
SWEEP(cgroup_watchpoint, .request = {.events = WATCH(1), PIN, CGROUP}, .ends_without_bpf = true)
SWEEP(cgroup_migrates_a_pin, .request = {.events = THREE, PIN, CGROUP},
      .rival = {.events = FIVE, PIN, CGROUP}, .ends_without_bpf = true)
SWEEP(cgroup_migrates_a_flexible, .request = {.events = FIVE, CGROUP},
      .rival = {.events = THREE ",r1410", CGROUP}, .ends_without_bpf = true)
SWEEP(pattern_by_bpf, .request = {.events = THREE, PIN, PATTERN}, .changes_cgroups = true)
SWEEP(pattern_by_kernel, .request = {.events = THREE, PIN, PATTERN}, .changes_cgroups = true,
      .without_bpf = true)
/* clang-format on */
