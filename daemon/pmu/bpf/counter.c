/* SPDX-License-Identifier: MIT */
/* bpf_counter_ops on the maps of meter.bpf.c. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/counter_programs.h"

_Static_assert(COUNTER_LEVELS == CGROUP_DEPTH_MAX + 1, "every cgroup that has a name has a level");

enum {
    INSERT_TRIES = 100,
};

struct watched {
    struct list link;
    struct table_entry entry;
    size_t references;
};

struct queued_notice {
    struct list link;
    struct bpf_new_cgroup created;
    char path[];
};

static bool counter_has_cpu(const struct counter *self, int cpu)
{
    return self->is_loaded && cpu >= 0 && (unsigned)cpu < self->n_cpus;
}

static void counter_flush(struct bpf_counter *base, int cpu, uint32_t on, uint32_t off)
{
    struct counter *self = counter_of(base);
    const uint64_t arguments[] = {on, off};
    struct bpf_test_run_opts run = {
        .sz = sizeof run,
        .ctx_in = arguments,
        .ctx_size_in = sizeof arguments,
        .flags = BPF_F_TEST_RUN_ON_CPU,
        .cpu = (uint32_t)cpu,
    };

    if (counter_has_cpu(self, cpu) && bpf_prog_test_run_opts(self->flush_fd, &run) < 0)
        self->cpus[cpu].on &= ~off;
}

/* The kernel takes a new entry from a small reserve, which it refills in the background. */
static int counter_insert(struct counter *self, uint64_t id)
{
    memset(self->readings, 0, self->n_cpus * sizeof *self->readings);
    for (int tries = 1;; tries++) {
        const int error = bpf_map_update_elem(self->totals_fd, &id, self->readings, BPF_ANY);

        if (error != -ENOMEM || tries == INSERT_TRIES)
            return error == -E2BIG ? -ENOSPC : error;
        usleep(50);
    }
}

static struct watched *counter_find(struct counter *self, const struct cgroup *cgroup)
{
    struct table_entry *entry = table_find(&self->watched, cgroup->id);

    return entry ? CONTAINER_OF(entry, struct watched, entry) : NULL;
}

/* For a cgroup that has its entry in the kernel's table. */
static int counter_add_watched(struct counter *self, const struct cgroup *cgroup)
{
    struct watched *watched = calloc(1, sizeof *watched);

    if (!watched) {
        bpf_map_delete_elem(self->totals_fd, &cgroup->id);
        return -ENOMEM;
    }
    self->base.n_watched++;
    self->watched_at[cgroup->depth]++;
    self->control->levels |= UINT64_C(1) << cgroup->depth;
    watched->references = 1;
    list_append(&self->all_watched, &watched->link);
    table_add(&self->watched, &watched->entry, cgroup->id);
    return 0;
}

static int counter_watch(struct bpf_counter *base, const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded)
        return -EOPNOTSUPP;
    ring_buffer__consume(self->ring_buffers); /* the kernel may have begun to watch it */

    struct watched *known = counter_find(self, cgroup);
    if (known) {
        known->references++;
        return 0;
    }
    int error = base->is_cold ? counter_prepare(base, &(struct errmsg){0}) : 0;
    if (!error)
        error = counter_insert(self, cgroup->id);
    return error ? error : counter_add_watched(self, cgroup);
}

static void counter_free_watched(struct counter *self, struct watched *watched)
{
    self->base.n_watched--;
    list_remove(&watched->link);
    table_remove(&self->watched, &watched->entry);
    free(watched);
}

static void counter_unwatch(struct bpf_counter *base, const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);
    struct watched *watched = counter_find(self, cgroup);

    if (!watched || --watched->references)
        return;
    counter_free_watched(self, watched);
    bpf_map_delete_elem(self->totals_fd, &cgroup->id);
    if (!--self->watched_at[cgroup->depth])
        self->control->levels &= ~(UINT64_C(1) << cgroup->depth);
    counter_detach_if_unused(self);
}

void counter_on_notice(struct counter *self, const struct cgroup_notice *notice)
{
    const size_t length = notice->is_removed ? 0 : strnlen(notice->path, COUNTER_PATH_MAX - 1);
    struct queued_notice *queued_notice = calloc(1, sizeof *queued_notice + length + 1);
    const struct cgroup cgroup = {.id = notice->id,
                                  .depth = notice->is_removed ? 0 : notice->depth};
    const bool is_watched = !notice->is_removed && notice->is_watched;

    if (!queued_notice) {
        self->control->lost_notifications++;
        if (is_watched)
            bpf_map_delete_elem(self->totals_fd, &cgroup.id);
        return;
    }
    queued_notice->created =
        (struct bpf_new_cgroup){cgroup, is_watched && counter_add_watched(self, &cgroup) == 0};
    queued_notice->created.cgroup.name = memcpy(queued_notice->path, notice->path, length);
    list_append(notice->is_removed ? &self->removed : &self->created, &queued_notice->link);
}

static const struct bpf_new_cgroup *counter_next_created(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded)
        return NULL;
    if (self->last_created && self->last_created->created.is_watched)
        counter_unwatch(base, &self->last_created->created.cgroup);
    free(self->last_created);
    if (list_is_empty(&self->created))
        ring_buffer__consume(self->ring_buffers);
    self->last_created = list_first(&self->created, struct queued_notice, link);
    if (!self->last_created)
        return NULL;
    list_remove(&self->last_created->link);
    return &self->last_created->created;
}

static uint64_t counter_next_removed(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);
    AUTO(free_memory)
    struct queued_notice *queued_notice =
        list_is_empty(&self->created) ? list_first(&self->removed, struct queued_notice, link)
                                      : NULL;

    if (!queued_notice)
        return 0;
    list_remove(&queued_notice->link);
    return queued_notice->created.cgroup.id;
}

static uint64_t counter_lost_notifications(struct bpf_counter *base)
{
    return counter_of(base)->control->lost_notifications;
}

static uint64_t counter_moves(struct bpf_counter *base)
{
    return counter_of(base)->control->moves;
}

static void counter_subscribe(struct bpf_counter *base, enum bpf_feature feature, int change)
{
    struct counter *self = counter_of(base);

    self->control->subscribers[feature] += (uint32_t)change;
    if (!self->control->subscribers[BPF_FEATURE_NEW_CGROUPS])
        self->control->new_levels = 0;
    counter_detach_if_unused(self);
}

static uint64_t counter_unseen_switches(struct bpf_counter *base, const struct cpuset *cpus)
{
    uint64_t sum = 0;

    cpuset_each(cpu, cpus)
        sum += counter_of(base)->cpus[cpu].unseen_switches;
    return sum;
}

static int counter_take_slot(struct bpf_counter *base, bool timed)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded || self->control->used == UINT32_MAX)
        return -ENOSPC;

    const int slot = __builtin_ctz(~self->control->used);

    if (!self->control->used)
        counter_set_timer(self, 0);
    self->control->timed = (self->control->timed & ~(1U << slot)) | (uint32_t)timed << slot;
    self->control->used |= 1U << slot;
    return slot;
}

static void counter_release_slot(struct bpf_counter *base, unsigned slot)
{
    struct counter *self = counter_of(base);

    self->control->used &= ~(1U << slot);
    for (unsigned cpu = 0; cpu < self->n_cpus; cpu++)
        self->cpus[cpu].on &= ~(1U << slot);
    counter_detach_if_unused(self);
}

static int counter_attach(struct bpf_counter *base, unsigned slot, int cpu, int handle)
{
    struct counter *self = counter_of(base);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (!counter_has_cpu(self, cpu))
        return -EINVAL;
    return bpf_map_update_elem(self->events_fd, &index, &handle, BPF_ANY);
}

static void counter_detach(struct bpf_counter *base, unsigned slot, int cpu)
{
    struct counter *self = counter_of(base);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (counter_has_cpu(self, cpu)) {
        self->cpus[cpu].on &= ~(1U << slot);
        bpf_map_delete_elem(self->events_fd, &index);
    }
}

static const struct bpf_counter_reading *counter_read(struct bpf_counter *base,
                                                      const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);
    unsigned rank = cpuset_count(&self->possible);

    if (!self->is_loaded || bpf_map_lookup_elem(self->totals_fd, &cgroup->id, self->readings) < 0)
        return NULL;

    /* The kernel leaves no gap for a CPU number that is not possible. */
    for (unsigned end = self->n_cpus; end > rank; end--)
        self->readings[end - 1] = cpuset_has(&self->possible, (int)end - 1)
                                      ? self->readings[--rank]
                                      : (struct bpf_counter_reading){0};
    return self->readings;
}

static void counter_free(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);

    list_each_safe(watched, &self->all_watched, struct watched, link)
        counter_free_watched(self, watched);
    list_each_safe(queued_notice, &self->created, struct queued_notice, link)
        free(queued_notice);
    list_each_safe(queued_notice, &self->removed, struct queued_notice, link)
        free(queued_notice);
    free(self->last_created);
    counter_unload(self);
    close_fd(&base->fd);
    free(self->readings);
    free(self);
}

static const struct bpf_counter_ops counter_ops = {
    .prepare = counter_prepare,
    .watch = counter_watch,
    .unwatch = counter_unwatch,
    .take_slot = counter_take_slot,
    .release_slot = counter_release_slot,
    .attach = counter_attach,
    .detach = counter_detach,
    .flush = counter_flush,
    .read = counter_read,
    .subscribe = counter_subscribe,
    .next_created = counter_next_created,
    .next_removed = counter_next_removed,
    .lost_notifications = counter_lost_notifications,
    .moves = counter_moves,
    .unseen_switches = counter_unseen_switches,
    .follow_cpus = counter_follow_cpus,
    .dispatch = counter_dispatch,
    .free = counter_free,
};

int bpf_counter_new(struct bpf_counter **base, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg)
{
    struct counter *self = malloc(sizeof *self);
    int error = 0;

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct counter){
        .base = {.ops = &counter_ops, .fd = epoll_create1(EPOLL_CLOEXEC), .is_cold = true},
        .possible = *possible_cpus,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_fd = -1,
    };
    list_init(&self->created);
    list_init(&self->removed);
    list_init(&self->all_watched);
    cpuset_each(cpu, possible_cpus)
        self->n_cpus = (unsigned)cpu + 1;
    if (self->base.fd < 0)
        error = errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    else if (!ARRAY_NEW(self->readings, self->n_cpus))
        error = errmsg_no_memory(errmsg);
    if (error)
        counter_free(&self->base);
    else
        *base = &self->base;
    return error;
}
