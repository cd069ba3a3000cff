/* SPDX-License-Identifier: MIT */
#include "daemon/pool/constraints.h"

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/open_error.h"
#include "daemon/base/table.h"

enum {
    CACHE_SIZE = 512,
    MASKS_TRIED_MAX = 1 << 16,
};

/* This bit marks a register value that only the kernel knows. No driver accepts the bit. */
#define HIDDEN_VALUE (UINT64_C(1) << 63)

void trial_add(struct trial *trial, const struct encoding *event, size_t copies)
{
    while (copies-- > 0 && trial->n < PMU_GROUP_MAX)
        trial->events[trial->n++] = *event;
}

struct trial trial_of(const struct encoding *event, size_t copies)
{
    struct trial trial = {.n = 0};

    trial_add(&trial, event, copies);
    return trial;
}

unsigned load_constraint(const struct load *load)
{
    unsigned c = 0;

    while (!load->events[c])
        c++;
    return c;
}

/*
 * Each example event with a register value takes an extra register, so no example is added for a
 * value that `beside` already has.
 */
void trial_add_load(struct trial *trial, const struct constraints *self, const struct load *load,
                    const struct load *beside)
{
    struct load rest = *load;
    unsigned used[REGISTER_SETS_MAX] = {0};

    for (unsigned v = 0; v < load->n_values && v < LOAD_VALUES_MAX; v++) {
        const unsigned set = load->value_sets[v];
        const struct known_event *example = &self->register_examples[set][used[set]];
        struct load both = *beside;

        load_add_value(&both, set, load->values[v]);
        if (both.n_values > beside->n_values && used[set] < self->model.registers[set] &&
            rest.events[load_constraint(&example->load)]) {
            used[set]++;
            rest.events[load_constraint(&example->load)]--;
            trial_add(trial, &example->encoding, 1);
        }
    }
    for (unsigned c = 1; c < self->model.n_constraints; c++)
        trial_add(trial,
                  self->examples[c].load.n_values ? &self->probe_event
                                                  : &self->examples[c].encoding,
                  rest.events[c]);
    trial_add(trial, &self->probe_event, (size_t)rest.events[UNCONSTRAINED] + rest.held);
}

void constraints_init(struct constraints *self, struct pmu *pmu, bool cpu_wide)
{
    *self = (struct constraints){.pmu = pmu, .site.cpu_wide = cpu_wide, .spare_handle = -1};
    counter_model_init(&self->model, 0);
}

void constraints_close_spare(struct constraints *self)
{
    if (self->spare_handle >= 0)
        self->pmu->ops->close(self->pmu, self->spare_handle, self->probe_event.type);
    self->spare_handle = -1;
}

void constraints_clear(struct constraints *self)
{
    constraints_close_spare(self);
    free(self->cache);
}

static void constraints_open_spare(struct constraints *self)
{
    if (self->spare_handle < 0 && self->is_core)
        self->spare_handle = self->pmu->ops->open(self->pmu, &(struct pmu_open){
                                                                 .encoding = &self->probe_event,
                                                                 .cpu = self->site.cpu,
                                                                 .leader = -1,
                                                                 .flags = PMU_DISABLED,
                                                             });
}

size_t constraints_validate(struct constraints *self, const struct trial *trial, int *refusal)
{
    constraints_open_spare(self);
    return self->pmu->ops->validate(self->pmu, trial->events, trial->n, self->site, refusal);
}

int constraints_probe(struct constraints *self, const struct trial *trial, int cpu)
{
    if (!trial->n)
        return 0;
    constraints_open_spare(self);
    return self->pmu->ops->probe(self->pmu, trial->events, trial->n,
                                 (struct pmu_site){cpu, self->site.cpu_wide});
}

/*
 * Returns how many events the kernel accepts as a group. A lack of descriptors or memory says
 * nothing about the PMU, so it ends the learning.
 */
static size_t ask(struct constraints *self, const struct trial *trial)
{
    int refusal = 0;
    const size_t accepted = self->error ? 0 : constraints_validate(self, trial, &refusal);

    if (accepted < trial->n && !self->error && !errno_is_unsupported(refusal) && refusal != -ENOSPC)
        self->error = refusal;
    return accepted;
}

/* Returns how many copies of `event` could join the group `base`. */
static unsigned count_beside(struct constraints *self, struct trial base,
                             const struct encoding *event)
{
    const size_t before = base.n;

    trial_add(&base, event, self->model.counters + 2);
    const size_t accepted = ask(self, &base);
    return accepted > before ? (unsigned)(accepted - before) : 0;
}

static unsigned mask_size(uint64_t mask)
{
    return (unsigned)__builtin_popcountll(mask);
}

/* Returns the fixed counter that `event` can use: a known constraint's, or else a new one. */
static uint64_t find_fixed_counter(struct constraints *self, const struct encoding *event)
{
    const struct counter_model *model = &self->model;
    uint64_t others = 0;

    for (unsigned c = 1; c < model->n_constraints; c++) {
        const uint64_t fixed = model->constraints[c].counters & FIXED_COUNTERS & ~others;
        struct trial full = trial_of(&self->probe_event, model->counters);

        trial_add(&full, &self->examples[c].encoding, 1);
        if (fixed && !count_beside(self, full, event))
            return fixed;
        others |= fixed;
    }
    return UINT64_C(1) << (FIRST_FIXED_COUNTER + mask_size(others));
}

/* Chooses `n` general counters that overlap with each known constraint as those of `event` do. */
static uint64_t find_general_counters(struct constraints *self, const struct encoding *event,
                                      unsigned n, uint64_t fixed)
{
    const struct counter_model *model = &self->model;
    const uint64_t all = model->constraints[UNCONSTRAINED].counters, first = (UINT64_C(1) << n) - 1;
    unsigned outside[CONSTRAINTS_MAX] = {0}, compared = 0;

    for (unsigned c = 1; n && n < model->counters && c < model->n_constraints; c++) {
        const uint64_t theirs = model->constraints[c].counters;

        if (!(theirs & all) || (theirs & all) == all)
            continue;
        outside[c] =
            count_beside(self, trial_of(&self->examples[c].encoding, mask_size(theirs)), event);
        compared |= 1U << c;
    }
    for (uint64_t mask = first, tries = 0; compared && mask <= all && tries < MASKS_TRIED_MAX;
         tries++) {
        bool agrees = true;

        for (unsigned c = 1; agrees && c < model->n_constraints; c++)
            agrees = !(compared >> c & 1) ||
                     mask_size((mask | fixed) & ~model->constraints[c].counters) == outside[c];
        if (agrees)
            return mask;
        /* This step gives the next larger number that has as many bits set. */
        const uint64_t lowest = mask & -mask, carried = mask + lowest;
        mask = carried | ((mask ^ carried) / lowest >> 2);
    }
    return first;
}

/*
 * If the model is full, the event counts as unconstrained. Probing each pin and validating each
 * pack then catches a clash.
 */
static unsigned find_constraint(struct constraints *self, const struct encoding *event)
{
    struct counter_model *model = &self->model;
    struct trial trial = trial_of(event, model->counters);

    trial_add(&trial, &self->probe_event, 1);
    if (ask(self, &trial) == model->counters)
        return UNCONSTRAINED;

    const unsigned copies = count_beside(self, trial_of(event, 0), event);
    const bool has_fixed = count_beside(self, trial_of(&self->probe_event, model->counters), event);
    const unsigned general = copies - (copies && has_fixed);
    const unsigned left = count_beside(self, trial_of(event, copies), &self->probe_event);
    struct constraint constraint = {
        .counters = has_fixed ? find_fixed_counter(self, event) : 0,
        .paired = general && left + 2 * general <= model->counters,
    };

    constraint.counters |= constraint.paired || general >= model->counters
                               ? model->constraints[UNCONSTRAINED].counters
                               : find_general_counters(self, event, general, constraint.counters);
    const int number = self->error || !copies ? -1 : counter_model_add(model, constraint);
    if (number > 0 && !load_size(&self->examples[number].load)) {
        self->examples[number].encoding = *event;
        self->examples[number].load.events[number] = 1;
    }
    return number < 0 ? UNCONSTRAINED : (unsigned)number;
}

/* The driver chooses the offcore response value of the generic LLC and node events itself. */
static bool value_is_hidden(const struct encoding *event)
{
    const uint8_t cache = (uint8_t)event->config;

    return event->type == PERF_TYPE_HW_CACHE &&
           (cache == PERF_COUNT_HW_CACHE_LL || cache == PERF_COUNT_HW_CACHE_NODE);
}

/*
 * Each of the two offcore event codes has a preferred register, and uses the other only if the
 * preferred one holds a different value. Two events are therefore sure to share a register only if
 * their codes are equal too.
 */
static uint64_t event_value(const struct encoding *event)
{
    return value_is_hidden(event) ? HIDDEN_VALUE | event->config
                                  : event->config1 ^ (event->config & 0xffff) << 46;
}

/* Returns whether the kernel refuses the last event although there are counters for all. */
static bool lacks_a_register(struct constraints *self, const struct known_event *const *events,
                             size_t n)
{
    struct trial trial = {.n = 0};
    struct load counters = {0};

    for (size_t e = 0; e < n; e++) {
        trial_add(&trial, &events[e]->encoding, 1);
        counters.events[load_constraint(&events[e]->load)]++;
    }
    return load_fits(&counters, &self->model) && ask(self, &trial) == n - 1;
}

/*
 * Tries the event beside a full set of examples. Each example is left out in turn, because one may
 * have the event's own value.
 */
static bool event_uses_set(struct constraints *self, const struct known_event *event, unsigned set)
{
    const unsigned size = self->model.registers[set];

    for (unsigned omitted = 0; omitted <= size; omitted++) {
        const struct known_event *events[REGISTERS_MAX + 1];
        size_t n = 0;

        for (unsigned e = 0; e <= size; e++)
            if (e != omitted)
                events[n++] = &self->register_examples[set][e];
        events[n++] = event;
        if (lacks_a_register(self, events, n))
            return true;
    }
    return false;
}

/* Finds the size of a new set of registers by varying config1, since equal values share one. */
static int add_register_set(struct constraints *self, const struct known_event *event)
{
    const uint64_t own = event->encoding.config1, lowest = own & -own;
    const uint64_t changes[] = {0, lowest > 4 ? lowest : 8, 1, 2, 4};
    const unsigned set = self->model.n_register_sets;
    const struct known_event *events[REGISTERS_MAX + 1];
    struct known_event variants[REGISTERS_MAX + 1];
    size_t n = 0;

    for (size_t c = 0; set < REGISTER_SETS_MAX && c < COUNT_OF(changes) && n <= REGISTERS_MAX;
         c++) {
        variants[n] = *event;
        variants[n].encoding.config1 ^= changes[c];
        events[n] = &variants[n];
        if (c == 0 || !lacks_a_register(self, events, n + 1)) {
            n++;
            continue;
        }
        /*
         * The changed config1 may be invalid or, as on Arm, change which counters the event needs.
         */
        if (count_beside(self, trial_of(&event->encoding, 0), &variants[n].encoding) !=
                count_beside(self, trial_of(&event->encoding, 0), &event->encoding) ||
            self->error)
            continue;
        for (size_t e = 0; e <= n; e++) {
            load_add_value(&variants[e].load, set, event_value(&variants[e].encoding));
            self->register_examples[set][e] = variants[e];
        }
        self->model.registers[set] = (uint8_t)n;
        return (int)self->model.n_register_sets++;
    }
    return -1;
}

/* Only an offcore event with an explicit value can show how many offcore registers there are. */
static void seek_offcore_registers(struct constraints *self)
{
    static const uint64_t codes[] = {0x01b7, 0x012a};

    for (size_t c = 0; c < COUNT_OF(codes); c++) {
        struct known_event seed = {.encoding = self->probe_event};
        bool is_known = false;

        seed.encoding.config = codes[c];
        seed.encoding.config1 = 1;
        seed.load.events[find_constraint(self, &seed.encoding)] = 1;
        for (unsigned set = 0; !is_known && set < self->model.n_register_sets; set++)
            is_known = event_uses_set(self, &seed, set);
        if (is_known || add_register_set(self, &seed) >= 0)
            break;
    }
    self->has_sought_offcore = !self->error;
}

/*
 * Returns the register value to use for `event`. If the kernel hides a value, this looks for a
 * known event that shares the register.
 */
static uint64_t find_value(struct constraints *self, const struct known_event *event, unsigned set)
{
    const struct encoding *encoding = &event->encoding;
    const bool is_hidden = value_is_hidden(encoding);

    for (const struct known_event *other = self->cache; other < self->cache + CACHE_SIZE; other++) {
        if (!other->load.n_values || other->load.value_sets[0] != set)
            continue;
        if (!is_hidden && !value_is_hidden(&other->encoding)) {
            if (event_value(&other->encoding) == event_value(encoding))
                return other->load.values[0];
            continue;
        }
        /* If the two values differ, one of the examples finds no register beside them. */
        bool differs = false;
        for (unsigned e = 0; !differs && e <= self->model.registers[set]; e++) {
            struct trial trial = trial_of(encoding, 1);

            trial_add(&trial, &other->encoding, 1);
            trial_add(&trial, &self->register_examples[set][e].encoding,
                      self->model.registers[set] - 1U);
            differs = ask(self, &trial) < trial.n;
        }
        if (!differs)
            return other->load.values[0];
    }
    return event_value(encoding);
}

static void find_register(struct constraints *self, struct known_event *event)
{
    const bool is_hidden = value_is_hidden(&event->encoding);
    int found = -1;

    if (!is_hidden &&
        (event->encoding.type == PERF_TYPE_HARDWARE || event->encoding.type == PERF_TYPE_HW_CACHE))
        return;
    if (is_hidden && !self->has_sought_offcore)
        seek_offcore_registers(self);
    for (unsigned set = 0; found < 0 && set < self->model.n_register_sets; set++)
        if (event_uses_set(self, event, set))
            found = (int)set;
    if (found < 0 && !is_hidden)
        found = add_register_set(self, event);
    if (found >= 0)
        load_add_value(&event->load, (unsigned)found, find_value(self, event, (unsigned)found));
}

/*
 * On Intel, two branch filters do not validate together, which would look like a clash of counters.
 * An event is therefore examined without its filter, unless the filter constrains it, as on Zen 3.
 */
static struct encoding without_filter(struct constraints *self, const struct encoding *event)
{
    struct encoding bare = *event;

    bare.branches = 0;
    return event->branches && count_beside(self, trial_of(event, 0), event) <
                                  count_beside(self, trial_of(event, 0), &bare)
               ? *event
               : bare;
}

static int constraints_examine(struct constraints *self, const struct encoding *event,
                               struct load *load)
{
    const struct trial alone = trial_of(event, 1);
    int refusal = 0;

    *load = (struct load){.events[UNCONSTRAINED] = 1};
    if (!constraints_validate(self, &alone, &refusal))
        return refusal;
    if (!self->validates_groups)
        return 0;

    self->error = 0;
    struct known_event learnt = {.encoding = without_filter(self, event)};
    const unsigned constraint = find_constraint(self, &learnt.encoding);
    learnt.load.events[constraint] = 1;
    find_register(self, &learnt);
    if (self->error)
        return self->error;

    /*
     * Prefer an example that needs no extra register, so that it tests only the counter constraint.
     */
    struct known_event *example = &self->examples[constraint];
    if (!load_size(&example->load) || example->load.n_values ||
        encoding_equal(&example->encoding, &learnt.encoding))
        *example = learnt;
    *load = learnt.load;
    return 0;
}

int constraints_learn(struct constraints *self, const struct encoding *event, struct load *load)
{
    if (!self->cache && !ARRAY_NEW(self->cache, CACHE_SIZE))
        return -ENOMEM;

    struct known_event *entry = &self->cache[(table_key(event, sizeof *event) >> 16) % CACHE_SIZE];
    if (!load_size(&entry->load) || !encoding_equal(&entry->encoding, event)) {
        const int error = constraints_examine(self, event, load);

        if (error)
            return error;
        *entry = (struct known_event){*event, *load};
    }
    *load = entry->load;
    return 0;
}
