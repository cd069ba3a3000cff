/* SPDX-License-Identifier: MIT */
/* bpf_counter_ops on the maps of meter.bpf.c. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/meter_private.h"

_Static_assert(METER_LEVELS == CGROUP_DEPTH_MAX + 1, "every cgroup that has a name has a level");

enum {
    INSERT_TRIES = 100,
};

struct watched {
    struct list link;
    struct table_entry entry;
    size_t references;
};

struct tiding {
    struct list link;
    struct bpf_new_cgroup birth;
    char path[];
};

static bool bpf_meter_has_cpu(const struct bpf_meter *self, int cpu)
{
    return self->is_loaded && cpu >= 0 && (unsigned)cpu < self->n_cpus;
}

static void bpf_meter_flush(struct bpf_counter *bpf_counter, int cpu, uint32_t on, uint32_t off)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
    const uint64_t arguments[] = {on, off};
    struct bpf_test_run_opts run = {
        .sz = sizeof run,
        .ctx_in = arguments,
        .ctx_size_in = sizeof arguments,
        .flags = BPF_F_TEST_RUN_ON_CPU,
        .cpu = (uint32_t)cpu,
    };

    if (bpf_meter_has_cpu(self, cpu) && bpf_prog_test_run_opts(self->flush_fd, &run) < 0)
        self->cpus[cpu].on &= ~off;
}

/* The kernel takes a new entry from a small reserve, which it refills in the background. */
static int bpf_meter_insert(struct bpf_meter *self, uint64_t id)
{
    memset(self->readings, 0, self->n_cpus * sizeof *self->readings);
    for (int tries = 1;; tries++) {
        const int error = bpf_map_update_elem(self->totals_fd, &id, self->readings, BPF_ANY);

        if (error != -ENOMEM || tries == INSERT_TRIES)
            return error == -E2BIG ? -ENOSPC : error;
        usleep(50);
    }
}

static struct watched *bpf_meter_find(struct bpf_meter *self, const struct cgroup *cgroup)
{
    struct table_entry *entry = table_find(&self->watched, cgroup->id);

    return entry ? CONTAINER_OF(entry, struct watched, entry) : NULL;
}

/* For a cgroup that has its entry in the kernel's table. */
static int bpf_meter_remember(struct bpf_meter *self, const struct cgroup *cgroup)
{
    struct watched *watched = calloc(1, sizeof *watched);

    if (!watched) {
        bpf_map_delete_elem(self->totals_fd, &cgroup->id);
        return -ENOMEM;
    }
    self->bpf_counter.n_watched++;
    self->watched_at[cgroup->depth]++;
    self->orders->levels |= UINT64_C(1) << cgroup->depth;
    watched->references = 1;
    list_append(&self->all_watched, &watched->link);
    table_add(&self->watched, &watched->entry, cgroup->id);
    return 0;
}

static int bpf_meter_watch(struct bpf_counter *bpf_counter, const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    if (!self->is_loaded)
        return -EOPNOTSUPP;
    ring_buffer__consume(self->alarms); /* the kernel may have begun to watch it */

    struct watched *known = bpf_meter_find(self, cgroup);
    if (known) {
        known->references++;
        return 0;
    }
    int error = bpf_counter->is_cold ? bpf_meter_prepare(bpf_counter, &(struct errmsg){0}) : 0;
    if (!error)
        error = bpf_meter_insert(self, cgroup->id);
    return error ? error : bpf_meter_remember(self, cgroup);
}

static void bpf_meter_forget(struct bpf_meter *self, struct watched *watched)
{
    self->bpf_counter.n_watched--;
    list_remove(&watched->link);
    table_remove(&self->watched, &watched->entry);
    free(watched);
}

static void bpf_meter_unwatch(struct bpf_counter *bpf_counter, const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
    struct watched *watched = bpf_meter_find(self, cgroup);

    if (!watched || --watched->references)
        return;
    bpf_meter_forget(self, watched);
    bpf_map_delete_elem(self->totals_fd, &cgroup->id);
    if (!--self->watched_at[cgroup->depth])
        self->orders->levels &= ~(UINT64_C(1) << cgroup->depth);
    bpf_meter_detach_if_unused(self);
}

void bpf_meter_take_news(struct bpf_meter *self, const struct meter_news *news)
{
    const size_t length = news->is_removed ? 0 : strnlen(news->path, METER_PATH_MAX - 1);
    struct tiding *tiding = calloc(1, sizeof *tiding + length + 1);
    const struct cgroup cgroup = {.id = news->id, .depth = news->is_removed ? 0 : news->depth};
    const bool is_watched = !news->is_removed && news->is_watched;

    if (!tiding) {
        self->orders->lost_notifications++;
        if (is_watched)
            bpf_map_delete_elem(self->totals_fd, &cgroup.id);
        return;
    }
    tiding->birth =
        (struct bpf_new_cgroup){cgroup, is_watched && bpf_meter_remember(self, &cgroup) == 0};
    tiding->birth.cgroup.name = memcpy(tiding->path, news->path, length);
    list_append(news->is_removed ? &self->removals : &self->births, &tiding->link);
}

static const struct bpf_new_cgroup *bpf_meter_next_birth(struct bpf_counter *bpf_counter)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    if (!self->is_loaded)
        return NULL;
    if (self->given && self->given->birth.is_watched)
        bpf_meter_unwatch(bpf_counter, &self->given->birth.cgroup);
    free(self->given);
    if (list_is_empty(&self->births))
        ring_buffer__consume(self->alarms);
    self->given = list_first(&self->births, struct tiding, link);
    if (!self->given)
        return NULL;
    list_remove(&self->given->link);
    return &self->given->birth;
}

static uint64_t bpf_meter_next_removal(struct bpf_counter *bpf_counter)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
    AUTO(free_memory)
    struct tiding *tiding =
        list_is_empty(&self->births) ? list_first(&self->removals, struct tiding, link) : NULL;

    if (!tiding)
        return 0;
    list_remove(&tiding->link);
    return tiding->birth.cgroup.id;
}

static uint64_t bpf_meter_lost_news(struct bpf_counter *bpf_counter)
{
    return bpf_meter_of(bpf_counter)->orders->lost_notifications;
}

static uint64_t bpf_meter_moves(struct bpf_counter *bpf_counter)
{
    return bpf_meter_of(bpf_counter)->orders->moves;
}

static void bpf_meter_subscribe(struct bpf_counter *bpf_counter, enum bpf_feature service,
                                int change)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    self->orders->subscribers[service] += (uint32_t)change;
    if (!self->orders->subscribers[BPF_FEATURE_NEW_CGROUPS])
        self->orders->new_levels = 0;
    bpf_meter_detach_if_unused(self);
}

static uint64_t bpf_meter_unseen_switches(struct bpf_counter *bpf_counter,
                                          const struct cpuset *cpus)
{
    uint64_t sum = 0;

    cpuset_each(cpu, cpus)
        sum += bpf_meter_of(bpf_counter)->cpus[cpu].unseen_switches;
    return sum;
}

static int bpf_meter_take_slot(struct bpf_counter *bpf_counter, bool timed)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    if (!self->is_loaded || self->orders->used == UINT32_MAX)
        return -ENOSPC;

    const int slot = __builtin_ctz(~self->orders->used);

    if (!self->orders->used)
        bpf_meter_set_timer(self, 0);
    self->orders->timed = (self->orders->timed & ~(1U << slot)) | (uint32_t)timed << slot;
    self->orders->used |= 1U << slot;
    return slot;
}

static void bpf_meter_release_slot(struct bpf_counter *bpf_counter, unsigned slot)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    self->orders->used &= ~(1U << slot);
    for (unsigned cpu = 0; cpu < self->n_cpus; cpu++)
        self->cpus[cpu].on &= ~(1U << slot);
    bpf_meter_detach_if_unused(self);
}

static int bpf_meter_plug(struct bpf_counter *bpf_counter, unsigned slot, int cpu, int handle)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (!bpf_meter_has_cpu(self, cpu))
        return -EINVAL;
    return bpf_map_update_elem(self->events_fd, &index, &handle, BPF_ANY);
}

static void bpf_meter_unplug(struct bpf_counter *bpf_counter, unsigned slot, int cpu)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (bpf_meter_has_cpu(self, cpu)) {
        self->cpus[cpu].on &= ~(1U << slot);
        bpf_map_delete_elem(self->events_fd, &index);
    }
}

static const struct bpf_counter_reading *bpf_meter_read(struct bpf_counter *bpf_counter,
                                                        const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);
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

static void bpf_meter_free(struct bpf_counter *bpf_counter)
{
    struct bpf_meter *self = bpf_meter_of(bpf_counter);

    list_each_safe(watched, &self->all_watched, struct watched, link)
        bpf_meter_forget(self, watched);
    list_each_safe(tiding, &self->births, struct tiding, link)
        free(tiding);
    list_each_safe(tiding, &self->removals, struct tiding, link)
        free(tiding);
    free(self->given);
    bpf_meter_unload(self);
    close_fd(&bpf_counter->fd);
    free(self->readings);
    free(self);
}

static const struct bpf_counter_ops bpf_meter_ops = {
    .prepare = bpf_meter_prepare,
    .watch = bpf_meter_watch,
    .unwatch = bpf_meter_unwatch,
    .take_slot = bpf_meter_take_slot,
    .release_slot = bpf_meter_release_slot,
    .attach = bpf_meter_plug,
    .detach = bpf_meter_unplug,
    .flush = bpf_meter_flush,
    .read = bpf_meter_read,
    .subscribe = bpf_meter_subscribe,
    .next_created = bpf_meter_next_birth,
    .next_removed = bpf_meter_next_removal,
    .lost_notifications = bpf_meter_lost_news,
    .moves = bpf_meter_moves,
    .unseen_switches = bpf_meter_unseen_switches,
    .follow_cpus = bpf_meter_follow_cpus,
    .dispatch = bpf_meter_dispatch,
    .free = bpf_meter_free,
};

int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg)
{
    struct bpf_meter *self = malloc(sizeof *self);
    int error = 0;

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct bpf_meter){
        .bpf_counter = {.ops = &bpf_meter_ops, .fd = epoll_create1(EPOLL_CLOEXEC), .is_cold = true},
        .possible = *possible_cpus,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_fd = -1,
    };
    list_init(&self->births);
    list_init(&self->removals);
    list_init(&self->all_watched);
    cpuset_each(cpu, possible_cpus)
        self->n_cpus = (unsigned)cpu + 1;
    if (self->bpf_counter.fd < 0)
        error = errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    else if (!ARRAY_NEW(self->readings, self->n_cpus))
        error = errmsg_no_memory(errmsg);
    if (error)
        bpf_meter_free(&self->bpf_counter);
    else
        *bpf_counter = &self->bpf_counter;
    return error;
}
