/* SPDX-License-Identifier: MIT */
#include "daemon/arbiter/cpu_list.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "daemon/arbiter/pack.h"
#include "daemon/arbiter/units.h"
#include "daemon/arbiter/usage.h"
#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

/*
 * When the CPU's list is bounded (see cpu_list.h), a lease may get as little as this fraction of
 * its share. In return, its groups are switched more often.
 */
static const double fair_enough = 0.75;

/*
 * A task may get as little as this fraction of its share if the kernel then rotates both the CPU's
 * list and the task's, which improves the task's estimates.
 */
static const double fair_if_both_rotate = 2.0 / 3;

/*
 * Where only CPU-wide leases compete, the kernel rotates them if each keeps this fraction of its
 * share.
 */
static const double nearly_fair = 0.9;

static const double rounding = 1e-3;

/* What the tasks that can run in one CPU class ask of its counters. */
struct task_needs {
    struct usage due;           /* the largest fair share of any chain of nested tasks */
    struct usage largest_group; /* the most that any event group takes */
    struct usage largest_pack;  /* the most that any kernel group takes */
    bool compete;               /* some task's groups do not fit beside the whole CPU list */
    /* Some task's groups must be multiplexed, and the kernel's rotation could do that. */
    bool would_rotate;
    /* Some group is wide, is constrained, or should run all the time. */
    bool need_their_share;
    bool forbid_bound;
};

/* The state of one class's decision. Each array is parallel to the list's members. */
struct arranger {
    struct plan *plan;
    const struct counter_model *model;
    size_t cpu_class;
    struct cpu_list *list;
    struct task_needs tasks;
    bool is_relaxed; /* the tasks are judged by `fair_if_both_rotate` */
    struct load *loads, *packs;
    size_t *pack_of;
};

static void arranger_clear(struct arranger *self)
{
    free(self->loads);
    free(self->packs);
    free(self->pack_of);
}

/*
 * Returns the share to plan for. A group that should run all the time must lose none of it, so its
 * share is inflated to cancel the tolerance `fair_enough`.
 */
static double unit_due(const struct unit *unit)
{
    return unit_is_short(unit) ? unit->share : 1 / fair_enough;
}

static bool is_fair(double part)
{
    return part > fair_enough - rounding;
}

static const struct cpu_class *arranger_class(const struct arranger *self)
{
    return &self->plan->table.classes.list[self->cpu_class];
}

static const struct corun_room *arranger_room(const struct arranger *self)
{
    return &self->plan->rooms[arranger_class(self)->first_set];
}

static void arranger_add_chain(struct arranger *self, size_t set)
{
    const struct plan *plan = self->plan;
    const struct corun_room *room = &plan->rooms[set];
    struct task_needs *tasks = &self->tasks;
    struct usage due = {0};

    tasks->forbid_bound |= room->held || load_size(&room->task_pins);
    for (size_t d = arranger_class(self)->n_wide,
                n = corun_table_list_members(&plan->table, &plan->table.sets[set]);
         d < n; d++) {
        const struct demand *demand = plan->table.members[d];

        /* A cgroup's events join the CPU's list whenever the cgroup runs. */
        tasks->forbid_bound |= demand->in_cgroup && demand_takes_turns(demand);
        for (size_t g = 0; demand->on_task && demand_takes_turns(demand) && g < demand->n_groups;
             g++) {
            const struct unit *unit =
                &plan->units[plan_class_slots(plan, demand, self->cpu_class)[g]];

            tasks->forbid_bound |= unit_has_promise(unit);
            if (unit->starved)
                continue;
            tasks->would_rotate |= unit_is_short(unit) && unit_may_rotate(unit);
            tasks->need_their_share |= !unit_is_short(unit) || load_size(&unit->group->load) > 1 ||
                                       load_is_constrained(&unit->group->load);
            usage_add(&due, &unit->group->load, unit_due(unit), self->model);
            usage_raise_to_load(&tasks->largest_group, &unit->group->load, self->model);
            usage_raise_to_load(&tasks->largest_pack, &unit->group->pack, self->model);
        }
    }
    usage_raise(&tasks->due, &due, self->model);
}

static void arranger_select(struct arranger *self, size_t cpu_class)
{
    self->cpu_class = cpu_class;
    self->list = &self->plan->cpu_lists[cpu_class];
    self->tasks = (struct task_needs){.forbid_bound = arranger_room(self)->held};

    const size_t first = arranger_class(self)->first_set;
    const size_t end = first + (self->list->n_members ? arranger_class(self)->n_sets : 0);
    for (size_t s = first + 1; s < end; s++)
        self->tasks.compete |= self->plan->rooms[s].is_crowded;
    for (size_t s = first + 1; self->tasks.compete && s < end; s++)
        if (self->plan->rooms[s].matters)
            arranger_add_chain(self, s);
    for (size_t m = 0; m < self->list->n_members; m++)
        self->tasks.forbid_bound |= unit_has_promise(self->list->members[m]);
}

/*
 * Returns the fraction of their share that the tasks get beside `bound`, or 0 if `largest` does not
 * fit there.
 */
static double arranger_judge_tasks(const struct arranger *self, const struct load *bound,
                                   const struct usage *largest)
{
    struct load taken = arranger_room(self)->guaranteed;

    load_add(&taken, bound);
    if (!load_fits(&taken, self->model) || usage_part_beside(largest, &taken, self->model) < 1)
        return 0;
    return usage_part_beside(&self->tasks.due, &taken, self->model);
}

static double arranger_judge_beside_packs(const struct arranger *self)
{
    const struct task_needs *tasks = &self->tasks;

    if (!tasks->compete)
        return 1;
    if (!self->is_relaxed)
        return arranger_judge_tasks(self, &self->list->bound, &tasks->largest_group);
    return arranger_judge_tasks(self, &self->list->bound, &tasks->largest_pack) * fair_enough /
           fair_if_both_rotate;
}

/*
 * Returns the smallest fraction of its share that any CPU-wide lease gets, going by the `coverage`
 * of its units.
 */
static double arranger_judge_monitors(const struct arranger *self)
{
    const struct cpu_class *cpu_class = arranger_class(self);
    double least = 1;

    for (size_t d = 0; d < cpu_class->n_wide; d++) {
        const struct demand *demand = cpu_class->demands[d];
        double given = 0, fair = 0;
        bool is_short = false;

        for (size_t g = 0; demand_takes_turns(demand) && g < demand->n_groups; g++) {
            const size_t u = plan_class_slots(self->plan, demand, self->cpu_class)[g];

            if (u == UNIT_ALWAYS || !unit_takes_counters(&self->plan->units[u]))
                continue;
            const struct unit *unit = &self->plan->units[u];
            given += unit->coverage * load_size(&unit->group->load);
            fair += unit->share * load_size(&unit->group->load);
            is_short |= unit_is_short(unit);
        }
        if (fair > 0)
            least = fmin(least, given / fair * (is_short ? 1 : fair_enough));
    }
    return least;
}

/* The groups that take the most general counters come first, and equal loads are adjacent. */
static int compare_loads(const void *left, const void *right)
{
    const struct unit *a = *(struct unit *const *)left, *b = *(struct unit *const *)right;
    const struct load *of_a = &a->group->load, *of_b = &b->group->load;

    if (a->spare_beside != b->spare_beside)
        return ORDER_OF(a->spare_beside, b->spare_beside);
    if (of_a->n_values != of_b->n_values)
        return ORDER_OF(of_b->n_values, of_a->n_values);
    const int order = memcmp(of_a->events, of_b->events, sizeof of_a->events);
    return order ? order : ORDER_OF(a, b);
}

static int compare_packs(const void *left, const void *right)
{
    const struct unit *a = *(struct unit *const *)left, *b = *(struct unit *const *)right;

    return a->pack != b->pack ? ORDER_OF(a->pack, b->pack) : ORDER_OF(a, b);
}

static void arranger_sort(const struct arranger *self,
                          int (*compare)(const void *left, const void *right))
{
    qsort(self->list->members, self->list->n_members, sizeof(struct unit *), compare);
    for (size_t m = 0; m < self->list->n_members; m++)
        self->loads[m] = self->list->members[m]->group->load;
}

/*
 * Distributes the list's groups over `n_packs` packs that run one at a time, and returns how fair
 * that is. If tasks compete too, each pack is padded with events of the constraint `pad`.
 */
static double arranger_deal(const struct arranger *self, size_t n_packs, unsigned pad)
{
    const struct load *guaranteed = &arranger_room(self)->guaranteed;
    struct cpu_list *list = self->list;
    struct usage largest = {0};

    pack_evenly(self->loads, list->n_members, self->packs, n_packs, self->pack_of);
    for (size_t m = 0; m < list->n_members; m++) {
        struct unit *unit = list->members[m];
        struct load pack = self->packs[self->pack_of[m]];

        unit->pack = self->pack_of[m];
        unit->coverage = 1 / (double)n_packs;
        unit->n_pads =
            self->tasks.compete ? pack_count_pads(&pack, pad, guaranteed, self->model) : 0;
        load_add_events(&pack, pad, unit->n_pads);
        if (!load_fits_with(guaranteed, &pack, self->model))
            return 0;
        usage_raise_to_load(&largest, &pack, self->model);
    }
    list->pad_constraint = pad;
    list->bound = usage_to_load(&largest, rounding, self->model);
    return fmin(arranger_judge_monitors(self), arranger_judge_beside_packs(self));
}

/* Chooses the fairest packs that run one at a time, and returns how fair they are. */
static double arranger_deal_best(const struct arranger *self)
{
    const struct cpu_list *list = self->list;
    const unsigned pads =
        1U << UNCONSTRAINED | (self->tasks.compete ? self->plan->table.input->pad_constraints : 0);
    double events = 0, running = 0, best = 0;
    size_t best_n = 0;
    unsigned best_pad = UNCONSTRAINED;

    for (size_t m = 0; m < list->n_members; m++) {
        struct unit *unit = list->members[m];
        struct load load = arranger_room(self)->guaranteed;

        load_add(&load, &unit->group->load);
        unit->spare_beside = load_spare(&load, self->model);
        events += load_size(&unit->group->load);
        running += load_size(&unit->group->load) * unit->share;
    }
    arranger_sort(self, compare_loads);
    const size_t fewest = (size_t)fmax(2, events / running + rounding - 1);
    for (size_t n = fewest; n <= fewest + 2 && n <= list->n_members; n++) {
        for (unsigned pad = 0; pads >> pad; pad++) {
            const double part = pads >> pad & 1 ? arranger_deal(self, n, pad) : 0;

            if (part > best + rounding) {
                best = part;
                best_n = n;
                best_pad = pad;
            }
        }
    }
    return best_n ? arranger_deal(self, best_n, best_pad) : 0;
}

/* Packs the members so that they fill the counters, with as many packs running as fit. */
static int arranger_fill(const struct arranger *self, bool packs)
{
    const struct load *guaranteed = &arranger_room(self)->guaranteed;
    const struct cpu_list *list = self->list;
    AUTO(free_memory) double *coverage = NULL;

    for (size_t m = 0; m < list->n_members; m++) {
        list->members[m]->pack = list->members[m]->n_pads = 0;
        self->packs[m] = (struct load){0};
        self->pack_of[m] = m;
    }
    arranger_sort(self, compare_packs);
    const int n_packs =
        packs ? pack_groups(self->loads, list->n_members, guaranteed, self->model, self->pack_of)
              : (int)list->n_members;
    if (n_packs < 0 || !ARRAY_NEW(coverage, list->n_members))
        return -ENOMEM;
    for (size_t m = 0; m < list->n_members; m++)
        load_add(&self->packs[self->pack_of[m]], &self->loads[m]);
    pack_predict_coverage(self->packs, (size_t)n_packs, guaranteed, self->model, coverage);
    for (size_t m = 0; m < list->n_members; m++) {
        list->members[m]->pack = self->pack_of[m];
        list->members[m]->coverage = coverage[self->pack_of[m]];
    }
    return 0;
}

static bool arranger_try_padding(struct arranger *self)
{
    self->is_relaxed = false;
    if (is_fair(arranger_deal_best(self)))
        return true;
    self->is_relaxed = true;
    return self->tasks.would_rotate && !self->tasks.need_their_share &&
           is_fair(arranger_deal_best(self));
}

/* Returns 1 if the kernel's rotation of the list would be fair, 0 if not, or -ENOMEM. */
static int arranger_try_rotation(struct arranger *self)
{
    const struct cpu_list *list = self->list;
    bool is_lone = !self->tasks.compete, is_packable = true, needs_slices = false;

    for (size_t m = 0; m < list->n_members; m++) {
        const struct unit *unit = list->members[m];

        is_lone &= unit->demand == list->members[0]->demand && !unit->shared;
        is_packable &= unit->demand->is_packable;
        needs_slices |= !unit_may_rotate(unit);
    }
    if (needs_slices || arranger_room(self)->held ||
        (!is_lone && (!is_packable || self->tasks.forbid_bound)))
        return 0;
    if (self->tasks.compete)
        return arranger_try_padding(self);
    if (!is_lone && arranger_deal_best(self) > nearly_fair)
        return 1;
    if (arranger_fill(self, is_packable) < 0)
        return -ENOMEM;
    return is_lone || arranger_judge_monitors(self) > nearly_fair;
}

/* Looks for a bound within which the broker can slice the list while the tasks rotate. */
static bool arranger_try_slices(const struct arranger *self)
{
    struct cpu_list *list = self->list;
    struct usage fair = {0}, due = {0};
    double weight = 1, best = 0;

    for (size_t m = 0; m < list->n_members; m++) {
        usage_add(&fair, &list->members[m]->group->load, list->members[m]->share, self->model);
        weight = fmax(weight, unit_due(list->members[m]));
    }
    for (size_t m = 0; m < list->n_members; m++) {
        usage_add(&due, &list->members[m]->group->load, weight * list->members[m]->share,
                  self->model);
        usage_raise_to_load(&fair, &list->members[m]->group->load, self->model);
    }
    for (int up = 0; up < 2; up++) {
        const struct load bound = usage_to_load(&fair, up ? rounding : 1 - rounding, self->model);
        const double part = fmin(usage_part_within(&due, &bound, self->model),
                                 arranger_judge_tasks(self, &bound, &self->tasks.largest_pack));

        if (part > best) {
            best = part;
            list->bound = bound;
        }
    }
    return is_fair(best);
}

/*
 * If every group of the list should run all the time, nothing is multiplexed, and the bound is the
 * list's whole load.
 */
static bool arranger_try_whole(const struct arranger *self)
{
    struct cpu_list *list = self->list;

    for (size_t m = 0; m < list->n_members; m++)
        load_add(&list->bound, &list->members[m]->group->load);
    return is_fair(arranger_judge_tasks(self, &list->bound, &self->tasks.largest_group));
}

static int arranger_propose(struct arranger *self)
{
    struct cpu_list *list = self->list;

    for (size_t m = 0; m < list->n_members; m++)
        list->is_short |= unit_is_short(list->members[m]);
    list->takes_turns = list->n_members && (arranger_room(self)->is_crowded || self->tasks.compete);
    if (!list->takes_turns)
        return 0;
    if (!list->is_short) {
        list->is_bounded = !self->tasks.forbid_bound && arranger_try_whole(self);
        list->takes_turns = !list->is_bounded;
        return 0;
    }
    const int rotates = arranger_try_rotation(self);
    list->rotates = rotates > 0;
    return rotates < 0 ? rotates : 0;
}

/*
 * The kernel rotates a lease on all its CPUs or on none. Leases that share a CPU's list must agree
 * too.
 */
static void plan_settle_rotation(const struct plan *plan)
{
    const struct cpu_classes *classes = &plan->table.classes;

    for (bool settled = false; !settled;) {
        settled = true;
        for (size_t c = 0; c < classes->n; c++) {
            struct cpu_list *list = &plan->cpu_lists[c];

            for (size_t d = 0; list->takes_turns && d < classes->list[c].n_wide; d++) {
                const struct demand *demand = classes->list[c].demands[d];
                struct allocation *allocation = plan->allocations[demand->index];

                if (!demand_takes_turns(demand) || allocation->rotates == list->rotates)
                    continue;
                allocation->rotates = list->rotates = false;
                settled = false;
            }
        }
    }
}

static void arranger_decide(const struct arranger *self)
{
    struct cpu_list *list = self->list;

    if (list->rotates) {
        list->is_bounded = self->tasks.compete;
        for (size_t m = 0; m < list->n_members; m++)
            list->members[m]->share = list->members[m]->coverage;
        arranger_sort(self, compare_packs);
    } else if (self->tasks.compete && self->tasks.would_rotate && !self->tasks.forbid_bound) {
        list->is_bounded = arranger_try_slices(self);
    }
}

int plan_arrange_cpu_lists(struct plan *plan)
{
    const struct pool_demand *input = plan->table.input;
    AUTO(arranger_clear) struct arranger self = {.plan = plan, .model = input->model};
    size_t longest = 0;
    bool has_bound = false;

    for (size_t c = 0; c < plan->table.classes.n; c++)
        longest = plan->cpu_lists[c].n_members > longest ? plan->cpu_lists[c].n_members : longest;
    if (!longest || input->by_open || input->slices_all)
        return 0;
    if (!ARRAY_NEW(self.loads, longest) || !ARRAY_NEW(self.packs, longest) ||
        !ARRAY_NEW(self.pack_of, longest))
        return -ENOMEM;
    for (size_t d = 0; d < input->n_demands; d++)
        plan->allocations[d]->rotates =
            demand_is_cpu_wide(input->demands[d]) && !plan->allocations[d]->meets_pins;
    for (size_t c = 0; c < plan->table.classes.n; c++) {
        arranger_select(&self, c);
        if (arranger_propose(&self) < 0)
            return -ENOMEM;
    }
    plan_settle_rotation(plan);
    for (size_t c = 0; c < plan->table.classes.n; c++) {
        if (plan->cpu_lists[c].takes_turns) {
            arranger_select(&self, c);
            arranger_decide(&self);
        }
        has_bound |= plan->cpu_lists[c].is_bounded;
    }
    return has_bound;
}
