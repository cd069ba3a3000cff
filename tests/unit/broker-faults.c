/* SPDX-License-Identifier: MIT */
/*
 * Each test takes one request from its grant to its release, again and again on a fresh broker,
 * and fails the first backend call, then the second, and so on; then each allocation likewise. The
 * simulator's own allocations fail too, and show as backend calls that ran out of memory.
 */
#include <stdio.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/heap.h"
#include "tests/unit/rig.h"

#define WATCH(slot) "mem:0x" #slot "000:w"

struct scenario {
    const char *machine; /* NULL: intel-server */
    struct pmuc_request request;
    struct pmuc_request
        rival;    /* granted beforehand, if it has events; leaves if it is waited for */
    bool watched; /* a witness has a debug register too */
};

static const struct failure {
    const char *name;
    int error; /* of a backend call; 0 for an allocation */
    bool lasting;
} failures[] = {
    {"EMFILE from backend call", EMFILE, false}, {"ENOMEM from backend call", ENOMEM, false},
    {"EIO from backend call", EIO, false},       {"no memory for allocation", 0, false},
    {"no memory from allocation", 0, true},
};

/* A lease, and what a perfect counter of its first event showed at its grant. */
struct bystander {
    const char *name;
    struct lease *lease;
    uint64_t origin;
};

struct attempt {
    const struct scenario *scenario;
    char name[96];
    pid_t bystander, job, thread;
    struct user *user;
    struct user_quota *quota; /* the user's, held as a connection would hold it */
    struct bystander witnesses[5];
    size_t n_witnesses;
    struct bystander *rival;
};

#define trial_assert(trial, condition, format, ...)                                                \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s: " format, (trial)->name, ##__VA_ARGS__);                           \
    } while (0)

static uint64_t trial_truth(const struct attempt *trial, const struct lease *lease)
{
    const struct event *event = lease->events.events;
    const struct pmuc_request *request = &lease->request;
    uint64_t total = 0;

    for (const struct event_part *part = event->parts; part < event->parts + event->n_parts;
         part++) {
        struct cpuset cpus = lease->cpus;

        if (request->scope != PMUC_SYSTEM) {
            total += sim_task_truth(rig.sim, request->pid, &part->encoding);
            if (request->scope == PMUC_PROCESS && request->pid == trial->job)
                total += sim_task_truth(rig.sim, trial->thread, &part->encoding);
            continue;
        }
        if (part->source->has_cpus)
            cpuset_intersect(&cpus, &part->source->cpus);
        cpuset_each(cpu, &cpus)
            total += sim_cpu_truth(rig.sim, cpu, &part->encoding);
    }
    return total;
}

static struct pmuc_request trial_aim(const struct attempt *trial, struct pmuc_request request)
{
    request.size = sizeof request;
    if (request.scope != PMUC_SYSTEM && !request.pid)
        request.pid = request.scope == PMUC_THREAD ? trial->thread : trial->job;
    else if (request.scope == PMUC_SYSTEM && !request.cpus)
        request.cpus = "0-1";
    return request;
}

static struct bystander *trial_add_witness(struct attempt *trial, const char *name,
                                           struct pmuc_request request)
{
    struct bystander *bystander = &trial->witnesses[trial->n_witnesses++];
    struct user *user = rig_user((uid_t)(2000 + trial->n_witnesses));

    request = trial_aim(trial, request);
    *bystander = (struct bystander){name, rig_granted(user, rig_request(user, &request)), 0};
    bystander->origin = trial_truth(trial, bystander->lease);
    return bystander;
}

static void trial_start(struct attempt *trial)
{
    const struct scenario *scenario = trial->scenario;

    rig_start(scenario->machine ? scenario->machine : "intel-server");
    trial->bystander = rig_job(0);
    trial->job = rig_job(1);
    trial->thread = sim_start_thread(rig.sim, trial->job);
    sim_run(rig.sim, trial->thread, scenario->machine && *scenario->machine == 'h' ? 4 : 2);
    trial->user = rig_user(1000);
    trial->quota = user_quotas_take(&rig.broker->quotas, &trial->user->client.identity);

    trial_add_witness(trial, "the CPU-wide pin",
                      PMUC_REQUEST(.events = "r110", .mode = PMUC_PINNED, .scope = PMUC_SYSTEM));
    trial_add_witness(trial, "the task pin",
                      PMUC_REQUEST(.events = "r210", .mode = PMUC_PINNED, .pid = trial->bystander));
    trial_add_witness(trial, "the flexible lease",
                      PMUC_REQUEST(.events = "r310", .scope = PMUC_SYSTEM));
    if (scenario->watched)
        trial_add_witness(
            trial, "the pinned watchpoint",
            PMUC_REQUEST(.events = WATCH(f), .mode = PMUC_PINNED, .scope = PMUC_SYSTEM));
    if (scenario->rival.events)
        trial->rival = trial_add_witness(trial, "the rival", scenario->rival);
    rig_run(5 * MILLISECOND);
}

/* What is seen while a failure is armed, since an assertion may itself allocate. */
struct outcome {
    bool queued, granted;
    struct pmuc_count count;
    uint64_t truth;
};

static struct outcome trial_grant_and_release(struct attempt *trial)
{
    const struct pmuc_request request = trial_aim(trial, trial->scenario->request);
    struct outcome outcome = {0};

    trial->user->answers = 0;
    rig_request(trial->user, &request);
    outcome.queued = trial->user->error == -EINPROGRESS;
    if ((request.flags & PMUC_WAIT) && trial->rival->lease)
        rig_release(TAKE(trial->rival->lease));
    /* A failure can pass for a lack of room, and then it waits for the next round. */
    for (int step = 0; trial->user->error == -EINPROGRESS && step < 32; step++)
        rig_run(MIN(time_since(pmu_now(rig.pmu), broker_deadline(rig.broker)), SECOND));

    struct lease *lease = trial->user->lease;
    if (!lease)
        return outcome;
    outcome.granted = true;
    if (request.mode != PMUC_HOLD)
        outcome.truth = -trial_truth(trial, lease);
    rig_run(12 * MILLISECOND);
    if (request.mode != PMUC_HOLD) {
        outcome.truth += trial_truth(trial, lease);
        broker_read(rig.broker, lease);
        outcome.count = lease->rows[0];
    }
    rig_release(lease);
    return outcome;
}

static void trial_check_outcome(const struct attempt *trial, const struct outcome *outcome)
{
    const struct user *user = trial->user;

    trial_assert(trial, user->answers == 1, "%u answers", user->answers);
    trial_assert(trial, outcome->granted || (user->error < 0 && strchr(user->errmsg.text, ' ')),
                 "refused with %d and '%s'", user->error, user->errmsg.text);
    trial_assert(trial, user->error != -EBUSY || !strstr(user->errmsg.text, "to be had"),
                 "a failed call was taken for a lack of counters: %s", user->errmsg.text);
    trial_assert(trial, list_is_empty(&user->client.leases), "a lease is left");
    trial_assert(trial,
                 outcome->count.status != PMUC_EXACT || outcome->count.value == outcome->truth,
                 "an exact %lu, for a true %lu", outcome->count.value, outcome->truth);
}

static void trial_check_witness(const struct attempt *trial, const struct bystander *bystander)
{
    struct lease *lease = bystander->lease;
    const struct pmuc_count before = rig_read(lease, 0);

    rig_run(100 * MILLISECOND);

    const struct pmuc_count count = rig_read(lease, 0);
    const uint64_t truth = trial_truth(trial, lease) - bystander->origin;

    trial_assert(trial, lease->state == LEASE_ACTIVE && count.raw > before.raw,
                 "%s has stopped counting", bystander->name);
    trial_assert(trial, count.status != PMUC_EXACT || count.value == truth,
                 "%s has an exact %lu, for a true %lu", bystander->name, count.value, truth);
    if (lease->request.mode == PMUC_PINNED && !(lease->request.flags & PMUC_PREEMPTIBLE))
        trial_assert(trial, count.status == PMUC_EXACT, "%s has status %d, with %lu of %lu",
                     bystander->name, count.status, count.value, truth);
}

/* What the same history leaves behind when nothing fails. */
struct remains {
    size_t handles, targets;
    size_t descriptors; /* charged to all users */
};

static void trial_check_remains(const struct attempt *trial, struct remains *remains, bool is_first)
{
    const struct sim_stats stats = sim_stats(rig.sim);
    const size_t descriptors = rig.broker->quotas.descriptors.used;

    if (is_first)
        *remains = (struct remains){stats.handles, stats.targets, descriptors};
    trial_assert(trial, stats.handles == remains->handles && stats.targets == remains->targets,
                 "%zu events and %zu targets are open, not %zu and %zu", stats.handles,
                 stats.targets, remains->handles, remains->targets);
    trial_assert(trial, descriptors == remains->descriptors, "%zu descriptors are charged, not %zu",
                 descriptors, remains->descriptors);
    trial_assert(trial, trial->quota->references == 1 && !trial->quota->queued,
                 "the ledger still counts a lease");
    for (enum limit limit = 0; limit < LIMITS; limit++)
        trial_assert(trial, !trial->quota->budgets[limit].used, "%zu of %s is still charged",
                     trial->quota->budgets[limit].used, limit_key(limit));
}

/* False once `n` is past the last call or allocation. With no `failure`, it fills `remains`. */
static bool scenario_try(const struct scenario *scenario, const struct failure *failure, unsigned n,
                         struct remains *remains)
{
    struct attempt trial = {.scenario = scenario};
    const long blocks = heap_blocks();

    snprintf(trial.name, sizeof trial.name, "%s %u", failure ? failure->name : "no failure", n);
    trial_start(&trial);
    if (failure && failure->error)
        sim_fail_after(rig.sim, n, failure->error);
    else if (failure)
        heap_fail_after(n, failure->lasting);
    struct outcome outcome = trial_grant_and_release(&trial);
    const bool heap_failed = heap_stop_failing(), sim_failed = sim_stop_failing(rig.sim);

    trial_check_outcome(&trial, &outcome);
    if (!failure)
        trial_assert(&trial, outcome.queued == !!(scenario->request.flags & PMUC_WAIT),
                     "only a request that waits is to be queued");

    /* What could not be put right at once is tried again at the next round of housekeeping. */
    rig_run(1100 * MILLISECOND);
    for (size_t w = 0; w < trial.n_witnesses; w++)
        if (trial.witnesses[w].lease)
            trial_check_witness(&trial, &trial.witnesses[w]);

    outcome = trial_grant_and_release(&trial);
    trial_assert(&trial, outcome.granted, "asked again: %s", trial.user->errmsg.text);
    trial_check_outcome(&trial, &outcome);
    if (scenario->request.mode == PMUC_PINNED)
        trial_assert(&trial, outcome.count.status == PMUC_EXACT, "asked again: status %d",
                     outcome.count.status);

    trial_check_remains(&trial, remains, !failure);
    user_quotas_release(&rig.broker->quotas, trial.quota);
    rig_stop();
    trial_assert(&trial, heap_blocks() == blocks, "%ld blocks leaked", heap_blocks() - blocks);
    return heap_failed || sim_failed;
}

static void scenario_sweep(const struct scenario *scenario)
{
    struct remains remains;

    scenario_try(scenario, NULL, 0, &remains);
    for (const struct failure *failure = failures; failure < failures + COUNT_OF(failures);
         failure++) {
        unsigned n = 0;

        while (scenario_try(scenario, failure, n, &remains))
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

SWEEP(debug_pinned_system, .request = {.events = WATCH(1), PIN, SYSTEM}, .watched = true)
SWEEP(debug_pinned_process, .request = {.events = WATCH(1) "," WATCH(2), PIN}, .watched = true)
SWEEP(debug_sliced, .watched = true,
      .request = {.events = WATCH(1) "," WATCH(2) "," WATCH(3) "," WATCH(4) "," WATCH(5)})
SWEEP(debug_preempts, .request = {.events = WATCH(1) "," WATCH(2), PIN}, .watched = true,
      .rival = {.events = WATCH(3) "," WATCH(4), PIN, .flags = PMUC_PREEMPTIBLE})
SWEEP(debug_split, "arm-server", .request = {.events = "mem:0x1000:x," WATCH(2), PIN})
/* clang-format on */
