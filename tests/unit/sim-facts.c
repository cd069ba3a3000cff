/* SPDX-License-Identifier: MIT */
#include "tests/unit/sim-facts.h"

#include "daemon/sim/bpf_counter.h"
#include "daemon/sim/cgroup_sets.h"
#include "daemon/sim/samples.h"
#include "daemon/sim/target.h"

static struct sim *facts_sim(const struct facts *facts)
{
    return CONTAINER_OF(facts->broker->backend->pmu, struct sim, pmu);
}

static bool facts_stand_in(const struct facts *facts)
{
    return facts->machine == &sim_stand_in_facts;
}

static void no_facts(UNUSED struct facts *facts)
{
}

static void no_exemptions(UNUSED struct facts *facts, UNUSED uint64_t lease)
{
}

static struct target *target_stand_in(struct tasks *tasks, const struct target *known, bool is_tie,
                                      bool is_followed)
{
    const struct target_spec spec = {.pidfd = is_tie ? known->pid : -1,
                                     .pid = known->pid,
                                     .task = known->task,
                                     .inherit = known->inherit,
                                     .watch_end = true,
                                     .is_tie = is_tie,
                                     .live_tasks = true};
    struct target *target;
    struct errmsg errmsg;

    return tasks->ops->open(tasks, &spec, &target, &errmsg) < 0 ||
                   (is_followed && tasks->ops->follow(tasks, target, &errmsg) < 0)
               ? NULL
               : target;
}

static void target_facts(struct facts *facts, struct target **target, bool is_followed)
{
    struct target known = facts_are_loaded(facts) ? (struct target){0} : **target;

    FACTS(facts, &known, opened, pid, task, inherit);
    if (!facts_are_loaded(facts) || facts->has_failed)
        return;
    *target = facts_stand_in(facts)
                  ? target_stand_in(facts->broker->backend->tasks, &known,
                                    saved_key_kind(facts->record->key) == SAVED_TIE, is_followed)
                  : sim_targets_claim(facts_sim(facts), known.opened, is_followed);
    facts_require(facts, *target);
}

/* A simulated ring cannot be rewound, so what an unfinished turn has drained is lost. */
static bool sampler_facts(struct facts *facts, struct sampler **sampler)
{
    struct samplers *samplers = facts->broker->backend->samplers;
    const uint64_t number = facts_value(facts, *sampler ? sim_sampler_number(*sampler) : 0);

    if (!facts_are_loaded(facts))
        return false;
    if (facts_stand_in(facts))
        samplers->ops->open(
            samplers,
            &(struct sampler_spec){.formats = &(struct sample_format){.period = 100000},
                                   .n_formats = 1,
                                   .ring_size = 4096},
            sampler, &(struct errmsg){0});
    else
        *sampler = sim_samplers_claim(facts_sim(facts), number);
    return facts_require(facts, *sampler) && facts->recovery->was_in_turn;
}

static void cgroup_set_facts(struct facts *facts, const struct cgroup_set_spec *spec,
                             struct cgroup_set **cgroup_set)
{
    struct sim_cgroup_scan scan =
        *cgroup_set ? sim_cgroup_set_scan(*cgroup_set) : (struct sim_cgroup_scan){0};

    FACTS(facts, &scan, base, last_seen);
    if (facts_are_loaded(facts))
        facts_require(facts, (*cgroup_set = sim_cgroup_set_reopen(facts_sim(facts), spec, scan)));
}

static void cgroup_facts(struct facts *facts, struct cgroup_set *cgroup_set, struct cgroup **cgroup)
{
    const uint64_t id = facts_value(facts, *cgroup ? (*cgroup)->id : 0);

    if (facts_are_loaded(facts))
        facts_require(facts,
                      (*cgroup = sim_cgroup_set_find_again(facts_sim(facts), cgroup_set, id)));
}

/* The BPF counter is the only object of the backend that has a record, and that is empty. */
static void save_nothing(UNUSED struct facts *facts, UNUSED struct saved *saved)
{
}

static bool watch_again(struct facts *facts, const struct cgroup *cgroup)
{
    struct bpf_counter *bpf_counter = facts->broker->backend->bpf_counter;

    return facts_stand_in(facts) ? bpf_counter->ops->watch(bpf_counter, cgroup) == 0
                                 : sim_bpf_watch_again(facts_sim(facts), cgroup->id);
}

static void prepare_bpf(struct facts *facts)
{
    struct bpf_counter *bpf_counter = facts->broker->backend->bpf_counter;

    facts_require(facts, bpf_counter->ops->prepare(bpf_counter, &(struct errmsg){0}) == 0);
}

static void end_restore(struct facts *facts)
{
    const struct bpf_counter_users *users = &facts->recovery->bpf_users;

    sim_bpf_end_resume(facts_sim(facts), users->slots, users->attached, users->subscribers);
}

#define COMMON_FACTS                                                                               \
    .backend = no_facts, .target = target_facts, .sampler = sampler_facts,                         \
    .cgroup_set = cgroup_set_facts, .cgroup = cgroup_facts, .exemptions = no_exemptions,           \
    .save = save_nothing, .watch_again = watch_again, .end_restore = end_restore

const struct machine_facts sim_facts = {COMMON_FACTS, .begin_restore = no_facts};
const struct machine_facts sim_stand_in_facts = {COMMON_FACTS, .begin_restore = prepare_bpf};
