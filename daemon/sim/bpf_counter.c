/* SPDX-License-Identifier: MIT */
#include "daemon/sim/bpf_counter.h"

#include <assert.h>
#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/sim/sched.h"

enum {
    WATCHED_MAX = 32768, /* a test may lower `capacity` from this */
};

struct bpf_cpu {
    uint64_t since;        /* when the slots were last read */
    uint32_t on;           /* mask of the slots that count */
    uint32_t has_baseline; /* mask of the slots whose last read succeeded */
    uint64_t cgroup;       /* the running task's cgroup and owner, as last seen */
    uint32_t owner;
    struct bpf_slot {
        struct sim_event *event;
        struct event_totals baseline;
    } slots[BPF_COUNTER_SLOTS];
};

/* What happened on one CPU between two reads of its slots. */
struct interval {
    uint64_t length;
    struct bpf_slot_reading gains[BPF_COUNTER_SLOTS];
};

/* The totals of one user's tasks in a cgroup. */
struct owner_totals {
    struct list link;
    uint32_t owner;
    struct bpf_counter_reading readings[]; /* indexed by CPU */
};

struct watched_cgroup {
    struct list link;
    const struct sim_cgroup *cgroup;
    size_t references;
    struct list owners;
    /*
     * The CPUs that the cgroup is running on. A newly watched cgroup gains each at its next switch.
     */
    struct cpuset running_on;
    struct bpf_counter_reading readings[]; /* indexed by CPU */
};

/* A mkdir or an rmdir that the broker is yet to hear of. */
struct notification {
    struct list link;
    struct bpf_new_cgroup what;
};

struct sim_bpf {
    struct bpf_counter bpf_counter;
    struct sim *sim;
    struct bpf_cpu *cpus; /* NULL until prepare() has succeeded */
    uint32_t used, timed; /* masks of slots */
    int subscribers[BPF_FEATURES];
    size_t owner_references;
    struct list watched;
    struct list created, removed;
    struct notification *last_created; /* must stay valid until the next call of next_created() */
    uint64_t lost_notifications, moves;
};

static struct sim_bpf *self_of(struct bpf_counter *bpf_counter)
{
    return CONTAINER_OF(bpf_counter, struct sim_bpf, bpf_counter);
}

/* Like bpf_perf_event_read_value(), fails for a pinned event that is off the PMU. */
static bool slot_read(const struct sim *sim, const struct bpf_slot *slot,
                      struct event_totals *totals)
{
    const struct sim_event *event = slot->event;

    if (!event || (event->flags & PMU_PINNED && event->state != EVENT_ACTIVE))
        return false;
    sim_group_update(sim, event->leader);
    *totals = event->own;
    return true;
}

/*
 * Reads the slots that are on or `starting`. The interval counts as missed for a slot that was not
 * read at both its start and its end.
 */
static void cpu_measure(const struct sim_bpf *self, struct bpf_cpu *cpu, uint32_t starting,
                        struct interval *interval)
{
    const uint32_t comparable = cpu->on & cpu->has_baseline;

    interval->length = self->sim->now - cpu->since;
    cpu->since = self->sim->now;
    cpu->has_baseline = 0;
    for (unsigned s = 0; s < BPF_COUNTER_SLOTS; s++) {
        struct bpf_slot *slot = &cpu->slots[s];
        const struct event_totals old = slot->baseline;
        const uint32_t bit = UINT32_C(1) << s;

        interval->gains[s] = (struct bpf_slot_reading){.missed = interval->length};
        if (!((cpu->on | starting) & bit) || !slot_read(self->sim, slot, &slot->baseline))
            continue;
        cpu->has_baseline |= bit;

        const uint64_t enabled = slot->baseline.enabled - old.enabled;
        const uint64_t off_pmu = enabled - (slot->baseline.running - old.running);
        if (!(comparable & bit) || (self->timed & bit && !enabled))
            continue;
        interval->gains[s].count = slot->baseline.count - old.count;
        interval->gains[s].missed = self->timed & bit ? MIN(interval->length, off_pmu) : 0;
    }
}

static void reading_credit(struct bpf_counter_reading *reading, const struct interval *interval,
                           uint32_t used)
{
    reading->time += interval->length;
    for (unsigned s = 0; s < BPF_COUNTER_SLOTS && used >> s; s++) {
        reading->slots[s].count += interval->gains[s].count;
        reading->slots[s].missed += interval->gains[s].missed;
    }
}

/* Adds the totals if they are missing. Returns NULL when out of memory. */
static struct bpf_counter_reading *watched_readings_of(struct watched_cgroup *watched,
                                                       const struct sim *sim, uint32_t owner)
{
    list_each(totals, &watched->owners, struct owner_totals, link)
        if (totals->owner == owner)
            return totals->readings;

    struct owner_totals *totals =
        calloc(1, sizeof *totals + (size_t)sim->machine.n_cpus * sizeof *totals->readings);
    if (!totals)
        return NULL;
    totals->owner = owner;
    list_append(&watched->owners, &totals->link);
    return totals->readings;
}

static void watched_free(struct watched_cgroup *watched)
{
    list_each_safe(totals, &watched->owners, struct owner_totals, link)
        free(totals);
    list_remove(&watched->link);
    free(watched);
}

static uint32_t task_owner(const struct sim_bpf *self, const struct sim_task *task)
{
    if (!self->subscribers[BPF_FEATURE_OWNERS])
        return 0;
    return BPF_TASK_OWNER(task && !task->process->setuid ? task->process->uid : 0);
}

static const struct cgroup *task_cgroup(const struct sim *sim, const struct sim_task *task)
{
    return &(task ? task->process->cgroup : sim->by_cgroup_id[0])->cgroup;
}

/* Credits the interval to the cgroups that were running, and notes those of `next` as running. */
static void cpu_hand_over(struct sim_bpf *self, int cpu, const struct sim_task *next,
                          uint32_t starting)
{
    const struct cgroup *cgroup = task_cgroup(self->sim, next);
    struct bpf_cpu *state = &self->cpus[cpu];
    struct interval interval;

    cpu_measure(self, state, starting, &interval);
    list_each(watched, &self->watched, struct watched_cgroup, link) {
        if (cpuset_has(&watched->running_on, cpu)) {
            struct bpf_counter_reading *own =
                state->owner > BPF_TASK_OWNER(0)
                    ? watched_readings_of(watched, self->sim, state->owner)
                    : NULL;

            if (own)
                reading_credit(&own[cpu], &interval, self->used);
            reading_credit(&watched->readings[cpu], &interval, self->used);
        }
        cpuset_remove(&watched->running_on, cpu);
        if (cgroup_contains(&watched->cgroup->cgroup, cgroup))
            cpuset_add(&watched->running_on, cpu);
    }
    state->cgroup = cgroup->id;
    state->owner = task_owner(self, next);
}

void sim_bpf_on_switch(struct sim *sim, const struct sched *sched, const struct sim_task *next)
{
    struct sim_bpf *self = self_of(sim->bpf_counter);

    if (self->cpus && (self->cpus[sched->cpu].cgroup != task_cgroup(sim, next)->id ||
                       self->cpus[sched->cpu].owner != task_owner(self, next)))
        cpu_hand_over(self, sched->cpu, next, 0);
}

static void bpf_flush(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off)
{
    struct sim_bpf *self = self_of(bpf_counter);

    self->sim->cpu_time += self->sim->call_cost;
    if (cpuset_has(&self->sim->online, cpu)) {
        cpu_hand_over(self, cpu, self->sim->scheds[cpu].task, on);
        self->cpus[cpu].on |= on;
    }
    self->cpus[cpu].on &= ~off;
}

static int bpf_prepare(struct bpf_counter *bpf_counter, struct errmsg *errmsg)
{
    struct sim_bpf *self = self_of(bpf_counter);
    const int error = sim_begin_call(self->sim);

    if (error)
        return errmsg_set(errmsg, error, "cannot load the BPF program: %s", strerror(-error));
    if (!self->cpus && !ARRAY_NEW(self->cpus, (size_t)self->sim->machine.n_cpus))
        return errmsg_no_memory(errmsg);
    return 0;
}

static struct watched_cgroup *find_watched(const struct sim_bpf *self, uint64_t id)
{
    list_each(watched, &self->watched, struct watched_cgroup, link)
        if (watched->cgroup->cgroup.id == id)
            return watched;
    return NULL;
}

static int add_watch(struct sim_bpf *self, uint64_t id)
{
    struct watched_cgroup *watched = find_watched(self, id);

    if (!watched) {
        if (self->bpf_counter.n_watched >= self->bpf_counter.capacity)
            return -ENOSPC;
        watched = calloc(1, sizeof *watched +
                                (size_t)self->sim->machine.n_cpus * sizeof *watched->readings);
        if (!watched)
            return -ENOMEM;
        watched->cgroup = sim_cgroup_at(self->sim, id);
        list_init(&watched->owners);
        list_append(&self->watched, &watched->link);
        self->bpf_counter.n_watched++;
    }
    watched->references++;
    self->sim->stats.cgroup_references++;
    return 0;
}

static int bpf_watch(struct bpf_counter *bpf_counter, const struct cgroup *cgroup)
{
    const int error = sim_begin_call(self_of(bpf_counter)->sim);

    return error ? error : add_watch(self_of(bpf_counter), cgroup->id);
}

static void bpf_unwatch(struct bpf_counter *bpf_counter, const struct cgroup *cgroup)
{
    struct watched_cgroup *watched = find_watched(self_of(bpf_counter), cgroup->id);

    assert(watched);
    self_of(bpf_counter)->sim->stats.cgroup_references--;
    if (--watched->references)
        return;
    bpf_counter->n_watched--;
    watched_free(watched);
}

static const struct bpf_counter_reading *bpf_read(struct bpf_counter *bpf_counter,
                                                  const struct cgroup *cgroup)
{
    const struct watched_cgroup *watched = find_watched(self_of(bpf_counter), cgroup->id);

    return sim_begin_call(self_of(bpf_counter)->sim) == 0 && watched ? watched->readings : NULL;
}

/* The simulator keeps totals for every user, so it only counts the references. */
static int bpf_add_owner(struct bpf_counter *bpf_counter, UNUSED uid_t uid)
{
    self_of(bpf_counter)->owner_references++;
    self_of(bpf_counter)->sim->stats.cgroup_references++;
    return 0;
}

static void bpf_remove_owner(struct bpf_counter *bpf_counter, UNUSED uid_t uid)
{
    assert(self_of(bpf_counter)->owner_references);
    self_of(bpf_counter)->owner_references--;
    self_of(bpf_counter)->sim->stats.cgroup_references--;
}

static const struct bpf_counter_reading *bpf_read_owner(struct bpf_counter *bpf_counter,
                                                        const struct cgroup *cgroup, uid_t uid)
{
    const struct sim_bpf *self = self_of(bpf_counter);
    const struct bpf_counter_reading *all = bpf_read(bpf_counter, cgroup);
    struct bpf_counter_reading *own =
        all ? watched_readings_of(find_watched(self, cgroup->id), self->sim, BPF_TASK_OWNER(uid))
            : NULL;

    assert(self->owner_references);
    for (int cpu = 0; own && cpu < self->sim->machine.n_cpus; cpu++)
        own[cpu].withheld = all[cpu].time - own[cpu].time;
    return own;
}

static int bpf_take_slot(struct bpf_counter *bpf_counter, bool timed)
{
    struct sim_bpf *self = self_of(bpf_counter);

    if (!self->cpus || self->used == UINT32_MAX)
        return -ENOSPC;
    const int slot = __builtin_ctz(~self->used);

    self->used |= UINT32_C(1) << slot;
    self->timed = (self->timed & ~(UINT32_C(1) << slot)) | (uint32_t)timed << slot;
    self->sim->stats.cgroup_references++;
    return slot;
}

static void bpf_release_slot(struct bpf_counter *bpf_counter, unsigned slot)
{
    struct sim_bpf *self = self_of(bpf_counter);

    self->used &= ~(UINT32_C(1) << slot);
    for (int cpu = 0; cpu < self->sim->machine.n_cpus; cpu++)
        self->cpus[cpu].on &= ~(UINT32_C(1) << slot);
    self->sim->stats.cgroup_references--;
}

static void bpf_detach(struct bpf_counter *bpf_counter, unsigned slot, int cpu)
{
    struct bpf_cpu *state = &self_of(bpf_counter)->cpus[cpu];

    state->on &= ~(UINT32_C(1) << slot);
    if (state->slots[slot].event)
        TAKE(state->slots[slot].event)->bpf_references--;
}

static int bpf_attach(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle)
{
    struct sim_bpf *self = self_of(bpf_counter);
    struct sim_event *event = sim_event_at(self->sim, handle);
    const int error = sim_begin_call(self->sim);

    if (error || !event)
        return error ? error : -EBADF;
    bpf_detach(bpf_counter, slot, cpu);
    self->cpus[cpu].slots[slot].event = event;
    event->bpf_references++;
    return 0;
}

static void bpf_subscribe(struct bpf_counter *bpf_counter, enum bpf_feature feature, int change)
{
    self_of(bpf_counter)->subscribers[feature] += change;
    self_of(bpf_counter)->sim->stats.cgroup_references += (size_t)change;
}

/*
 * Queues a notification. Returns NULL if nobody subscribes, or if there is no memory, which stands
 * for a full ring buffer.
 */
static struct notification *notify(struct sim_bpf *self, struct list *queue,
                                   const struct sim_cgroup *cgroup)
{
    if (!self->subscribers[BPF_FEATURE_NEW_CGROUPS])
        return NULL;
    struct notification *notification = calloc(1, sizeof *notification);

    if (!notification) {
        self->lost_notifications++;
        return NULL;
    }
    notification->what.cgroup = (struct cgroup){
        .id = cgroup->cgroup.id, .name = cgroup->cgroup.name, .depth = cgroup->cgroup.depth};
    list_append(queue, &notification->link);
    return notification;
}

void sim_bpf_on_mkdir(struct sim *sim, const struct sim_cgroup *cgroup)
{
    struct sim_bpf *self = self_of(sim->bpf_counter);
    struct notification *notification = notify(self, &self->created, cgroup);

    if (notification)
        notification->what.is_watched = add_watch(self, cgroup->cgroup.id) == 0;
}

void sim_bpf_on_rmdir(struct sim *sim, const struct sim_cgroup *cgroup)
{
    notify(self_of(sim->bpf_counter), &self_of(sim->bpf_counter)->removed, cgroup);
}

void sim_bpf_on_move(struct sim *sim)
{
    self_of(sim->bpf_counter)->moves++;
}

static const struct bpf_new_cgroup *bpf_next_created(struct bpf_counter *bpf_counter)
{
    struct sim_bpf *self = self_of(bpf_counter);

    if (self->last_created && self->last_created->what.is_watched)
        bpf_unwatch(bpf_counter, &self->last_created->what.cgroup);
    free(self->last_created);
    self->last_created = list_first(&self->created, struct notification, link);
    if (!self->last_created)
        return NULL;
    list_remove(&self->last_created->link);
    return &self->last_created->what;
}

static uint64_t bpf_next_removed(struct bpf_counter *bpf_counter)
{
    struct sim_bpf *self = self_of(bpf_counter);
    struct notification *first = list_first(&self->removed, struct notification, link);

    if (!first || !list_is_empty(&self->created))
        return 0;
    const uint64_t id = first->what.cgroup.id;

    list_remove(&first->link);
    free(first);
    return id;
}

static uint64_t bpf_lost_notifications(struct bpf_counter *bpf_counter)
{
    return self_of(bpf_counter)->lost_notifications;
}

static uint64_t bpf_moves(struct bpf_counter *bpf_counter)
{
    return self_of(bpf_counter)->moves;
}

static uint64_t bpf_unseen_switches(struct bpf_counter *bpf_counter, const struct cpuset *cpus)
{
    (void)bpf_counter;
    (void)cpus;
    return 0;
}

void sim_bpf_disown(struct sim *sim, bool has_lost_notices)
{
    struct sim_bpf *self = self_of(sim->bpf_counter);

    self->lost_notifications += has_lost_notices;
    free(TAKE(self->last_created));
    sim->stats.cgroup_references -= self->owner_references;
    self->owner_references = 0;
    list_each(watched, &self->watched, struct watched_cgroup, link) {
        sim->stats.cgroup_references -= watched->references;
        watched->references = 0;
    }
    list_each(notification, &self->created, const struct notification, link)
        if (notification->what.is_watched)
            add_watch(self, notification->what.cgroup.id);
}

bool sim_bpf_watch_again(struct sim *sim, uint64_t id)
{
    struct sim_bpf *self = self_of(sim->bpf_counter);

    return find_watched(self, id) && add_watch(self, id) == 0;
}

static void bpf_empty_slots(struct sim_bpf *self, int cpu, uint32_t stale)
{
    if (stale)
        bpf_flush(&self->bpf_counter, cpu, 0, stale);
    for (unsigned slot = 0; slot < BPF_COUNTER_SLOTS; slot++)
        if (stale >> slot & 1)
            bpf_detach(&self->bpf_counter, slot, cpu);
}

void sim_bpf_end_resume(struct sim *sim, uint32_t slots, const uint32_t *attached,
                        const uint32_t *subscribers)
{
    struct sim_bpf *self = self_of(sim->bpf_counter);

    for (int cpu = 0; self->cpus && cpu < sim->machine.n_cpus; cpu++)
        bpf_empty_slots(self, cpu, self->used & ~attached[cpu]);
    sim->stats.cgroup_references +=
        (size_t)(__builtin_popcount(slots) - __builtin_popcount(self->used));
    self->used = slots;
    list_each_safe(watched, &self->watched, struct watched_cgroup, link) {
        if (watched->references)
            continue;
        self->bpf_counter.n_watched--;
        watched_free(watched);
    }
    for (enum bpf_feature feature = 0; feature < BPF_FEATURES; feature++)
        bpf_subscribe(&self->bpf_counter, feature,
                      (int)subscribers[feature] - self->subscribers[feature]);
}

static void bpf_do_nothing(struct bpf_counter *bpf_counter)
{
    (void)bpf_counter;
}

int sim_bpf_new(struct sim *sim)
{
    static const struct bpf_counter_ops ops = {
        .prepare = bpf_prepare,
        .watch = bpf_watch,
        .unwatch = bpf_unwatch,
        .take_slot = bpf_take_slot,
        .release_slot = bpf_release_slot,
        .attach = bpf_attach,
        .detach = bpf_detach,
        .flush = bpf_flush,
        .read = bpf_read,
        .add_owner = bpf_add_owner,
        .remove_owner = bpf_remove_owner,
        .read_owner = bpf_read_owner,
        .subscribe = bpf_subscribe,
        .next_created = bpf_next_created,
        .next_removed = bpf_next_removed,
        .lost_notifications = bpf_lost_notifications,
        .moves = bpf_moves,
        .unseen_switches = bpf_unseen_switches,
        .follow_cpus = bpf_do_nothing,
        .dispatch = bpf_do_nothing,
        .free = bpf_do_nothing,
    };
    struct sim_bpf *self = malloc(sizeof *self);

    if (!self)
        return -ENOMEM;
    *self = (struct sim_bpf){.bpf_counter = {.ops = &ops, .fd = -1, .capacity = WATCHED_MAX},
                             .sim = sim};
    list_init(&self->watched);
    list_init(&self->created);
    list_init(&self->removed);
    sim->bpf_counter = &self->bpf_counter;
    return 0;
}

void sim_bpf_free(struct sim *sim)
{
    if (!sim->bpf_counter)
        return;
    struct sim_bpf *self = self_of(sim->bpf_counter);

    list_each_safe(watched, &self->watched, struct watched_cgroup, link)
        watched_free(watched);
    list_each_safe(notification, &self->created, struct notification, link)
        free(notification);
    list_each_safe(notification, &self->removed, struct notification, link)
        free(notification);
    free(self->last_created);
    free(self->cpus);
    free(self);
}
