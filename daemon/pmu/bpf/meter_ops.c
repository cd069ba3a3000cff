/* SPDX-License-Identifier: MIT */
/* meter_ops on the maps of meter.bpf.c. */
#include <bpf/bpf.h>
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

static bool bpf_meter_has_cpu(const struct bpf_meter *self, int cpu)
{
    return self->is_loaded && cpu >= 0 && (unsigned)cpu < self->n_cpus;
}

static void bpf_meter_flush(struct meter *meter, int cpu, uint32_t on, uint32_t off)
{
    struct bpf_meter *self = bpf_meter_of(meter);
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

static int bpf_meter_watch(struct meter *meter, const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    struct watched *known = bpf_meter_find(self, cgroup);

    if (known) {
        known->references++;
        return 0;
    }
    if (!self->is_loaded)
        return -EOPNOTSUPP;

    AUTO(free_memory) struct watched *watched = calloc(1, sizeof *watched);
    int error = watched ? bpf_meter_insert(self, cgroup->id) : -ENOMEM;

    if (!error && meter->is_cold)
        error = bpf_meter_prepare(meter, &(struct fault){0});
    if (error) {
        bpf_map_delete_elem(self->totals_fd, &cgroup->id);
        return error;
    }
    meter->n_watched++;
    self->watched_at[cgroup->depth]++;
    self->orders->levels |= UINT64_C(1) << cgroup->depth;
    watched->references = 1;
    list_append(&self->all_watched, &watched->link);
    table_add(&self->watched, &TAKE(watched)->entry, cgroup->id);
    return 0;
}

static void bpf_meter_forget(struct bpf_meter *self, struct watched *watched)
{
    self->meter.n_watched--;
    list_remove(&watched->link);
    table_remove(&self->watched, &watched->entry);
    free(watched);
}

static void bpf_meter_unwatch(struct meter *meter, const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    struct watched *watched = bpf_meter_find(self, cgroup);

    if (!watched || --watched->references)
        return;
    bpf_meter_forget(self, watched);
    bpf_map_delete_elem(self->totals_fd, &cgroup->id);
    if (!--self->watched_at[cgroup->depth])
        self->orders->levels &= ~(UINT64_C(1) << cgroup->depth);
    bpf_meter_detach_if_unused(self);
}

static int bpf_meter_take_slot(struct meter *meter, bool timed)
{
    struct bpf_meter *self = bpf_meter_of(meter);

    if (!self->is_loaded || self->orders->used == UINT32_MAX)
        return -ENOSPC;

    const int slot = __builtin_ctz(~self->orders->used);

    if (!self->orders->used)
        bpf_meter_set_timer(self, 0);
    self->orders->timed = (self->orders->timed & ~(1U << slot)) | (uint32_t)timed << slot;
    self->orders->used |= 1U << slot;
    return slot;
}

static void bpf_meter_release_slot(struct meter *meter, unsigned slot)
{
    struct bpf_meter *self = bpf_meter_of(meter);

    self->orders->used &= ~(1U << slot);
    for (unsigned cpu = 0; cpu < self->n_cpus; cpu++)
        self->cpus[cpu].on &= ~(1U << slot);
    bpf_meter_detach_if_unused(self);
}

static int bpf_meter_plug(struct meter *meter, unsigned slot, int cpu, int handle)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    const uint32_t index = (uint32_t)cpu * METER_SLOTS + slot;

    if (!bpf_meter_has_cpu(self, cpu))
        return -EINVAL;
    return bpf_map_update_elem(self->events_fd, &index, &handle, BPF_ANY);
}

static void bpf_meter_unplug(struct meter *meter, unsigned slot, int cpu)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    const uint32_t index = (uint32_t)cpu * METER_SLOTS + slot;

    if (bpf_meter_has_cpu(self, cpu)) {
        self->cpus[cpu].on &= ~(1U << slot);
        bpf_map_delete_elem(self->events_fd, &index);
    }
}

static const struct meter_reading *bpf_meter_read(struct meter *meter, const struct cgroup *cgroup)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    unsigned rank = cpuset_count(&self->possible);

    if (!self->is_loaded || bpf_map_lookup_elem(self->totals_fd, &cgroup->id, self->readings) < 0)
        return NULL;

    /* The kernel leaves no gap for a CPU number that is not possible. */
    for (unsigned end = self->n_cpus; end > rank; end--)
        self->readings[end - 1] = cpuset_has(&self->possible, (int)end - 1)
                                      ? self->readings[--rank]
                                      : (struct meter_reading){0};
    return self->readings;
}

static void bpf_meter_free(struct meter *meter)
{
    struct bpf_meter *self = bpf_meter_of(meter);

    list_each_safe(watched, &self->all_watched, struct watched, link)
        bpf_meter_forget(self, watched);
    bpf_meter_unload(self);
    close_fd(&meter->fd);
    free(self->readings);
    free(self);
}

static const struct meter_ops bpf_meter_ops = {
    .prepare = bpf_meter_prepare,
    .watch = bpf_meter_watch,
    .unwatch = bpf_meter_unwatch,
    .take_slot = bpf_meter_take_slot,
    .release_slot = bpf_meter_release_slot,
    .plug = bpf_meter_plug,
    .unplug = bpf_meter_unplug,
    .flush = bpf_meter_flush,
    .read = bpf_meter_read,
    .dispatch = bpf_meter_dispatch,
    .free = bpf_meter_free,
};

int bpf_meter_new(struct meter **meter, const struct cpuset *possible_cpus, struct fault *fault)
{
    struct bpf_meter *self = malloc(sizeof *self);
    int error = 0;

    if (!self)
        return fault_no_memory(fault);
    *self = (struct bpf_meter){
        .meter = {.ops = &bpf_meter_ops, .fd = epoll_create1(EPOLL_CLOEXEC), .is_cold = true},
        .possible = *possible_cpus,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_fd = -1,
    };
    list_init(&self->all_watched);
    cpuset_each(cpu, possible_cpus)
        self->n_cpus = (unsigned)cpu + 1;
    if (self->meter.fd < 0)
        error = fault_set(fault, -EMFILE, "cannot make the broker's descriptors: %m");
    else if (!ARRAY_NEW(self->readings, self->n_cpus))
        error = fault_no_memory(fault);
    if (error)
        bpf_meter_free(&self->meter);
    else
        *meter = &self->meter;
    return error;
}
