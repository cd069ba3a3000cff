/* SPDX-License-Identifier: MIT */
/*
 * meter_ops on the programs of meter.bpf.c.
 *
 * Loading takes a tenth of a second. Attaching takes half that if any tracepoint has just lost its
 * last user, as ours have after each lease. So prepare() does both, usually on the worker thread.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/base/time.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/loader.h"
#include "daemon/pmu/bpf/meter_state.h"

LOADER_EMBED(meter_image);

#define UNUSED_FOR (200 * MILLISECOND)

const bool bpf_is_built = true;

_Static_assert(METER_LEVELS == CGROUP_DEPTH_MAX + 1, "every cgroup that has a name has a level");

enum {
    WATCHED_MAX = 32768,
    PREALLOCATED_BYTES = 16 << 20,
    INSERT_TRIES = 100,
};

enum hook {
    HOOK_SWITCH,
    HOOK_ATTACH,
    HOOK_MOVED, /* optional, and so the last */
    N_HOOKS,
};

static const char *const hook_names[N_HOOKS] = {"meter_switch", "meter_attach", "meter_moved"};

struct watched {
    struct list link;
    struct table_entry entry;
    size_t references;
};

struct bpf_meter {
    struct meter meter;
    struct cpuset possible;
    unsigned n_cpus; /* one more than the highest number */
    struct meter_reading *readings;

    pthread_mutex_t lock; /* over loading, and `links` */
    _Atomic bool is_loaded;
    int error; /* why it never will be */
    struct fault fault;

    struct bpf_object *object;
    struct ring_buffer *alarms;
    int events_fd, totals_fd, flush_fd;
    struct meter_orders *orders;
    struct meter_cpu *cpus;

    unsigned n_hooks;
    struct bpf_link *links[N_HOOKS];
    int timer_fd; /* for programs that were attached ahead of a lease that never came */
    struct list all_watched;
    struct table watched;
    size_t watched_at[METER_LEVELS];
};

static struct bpf_meter *bpf_meter_of(struct meter *meter)
{
    return CONTAINER_OF(meter, struct bpf_meter, meter);
}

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

/* libbpf fixes the types. NOLINTNEXTLINE(readability-non-const-parameter) */
static int alarm_answer(void *meter, void *cpu, size_t size)
{
    (void)size;
    bpf_meter_flush(meter, *(const int *)cpu, 0, 0);
    return 0;
}

static struct bpf_map *bpf_meter_map(const struct bpf_meter *self, const char *name)
{
    return bpf_object__find_map_by_name(self->object, name);
}

static struct bpf_program *bpf_meter_program(const struct bpf_meter *self, const char *name)
{
    return bpf_object__find_program_by_name(self->object, name);
}

/* An older kernel taints itself with a warning if a tracing program's table is not preallocated. */
static bool kernel_wants_preallocation(void)
{
    struct utsname system;

    return uname(&system) < 0 || strverscmp(system.release, "6.1") < 0;
}

static void bpf_meter_size_maps(struct bpf_meter *self)
{
    struct bpf_map *totals = bpf_meter_map(self, "meter_totals");
    size_t capacity = WATCHED_MAX;

    if (kernel_wants_preallocation()) {
        capacity = PREALLOCATED_BYTES / (cpuset_count(&self->possible) * sizeof *self->readings);
        bpf_map__set_map_flags(totals, 0);
    }
    bpf_map__set_max_entries(totals, (uint32_t)capacity);
    bpf_map__set_max_entries(bpf_meter_map(self, "meter_cpus"), self->n_cpus);
    bpf_map__set_max_entries(bpf_meter_map(self, "meter_events"), self->n_cpus * METER_SLOTS);
    bpf_map__set_max_entries(bpf_meter_map(self, "meter_alarms"), (uint32_t)getpagesize());
    bpf_map__set_initial_value(bpf_meter_map(self, ".rodata"), &self->n_cpus, sizeof self->n_cpus);
}

static void *map_share(const struct bpf_map *map, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static int bpf_meter_connect(struct bpf_meter *self, struct fault *fault)
{
    const int alarms_fd = bpf_map__fd(bpf_meter_map(self, "meter_alarms"));
    struct epoll_event readable = {.events = EPOLLIN};

    self->events_fd = bpf_map__fd(bpf_meter_map(self, "meter_events"));
    self->totals_fd = bpf_map__fd(bpf_meter_map(self, "meter_totals"));
    self->flush_fd = bpf_program__fd(bpf_meter_program(self, "meter_flush"));
    self->orders = map_share(bpf_meter_map(self, ".bss"), sizeof *self->orders);
    self->cpus = map_share(bpf_meter_map(self, "meter_cpus"), self->n_cpus * sizeof *self->cpus);
    self->alarms = ring_buffer__new(alarms_fd, alarm_answer, &self->meter, NULL);
    self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!self->orders || !self->cpus || !self->alarms ||
        epoll_ctl(self->meter.fd, EPOLL_CTL_ADD, self->timer_fd, &readable) < 0 ||
        epoll_ctl(self->meter.fd, EPOLL_CTL_ADD, alarms_fd, &readable) < 0)
        return fault_set(fault, -ENOMEM, "cannot connect to the broker's BPF program (%m)");
    return 0;
}

static void bpf_meter_detach(struct bpf_meter *self)
{
    for (unsigned hook = 0; hook < N_HOOKS; hook++)
        bpf_link__destroy(TAKE(self->links[hook]));
}

static int bpf_meter_attach(struct bpf_meter *self)
{
    for (unsigned hook = 0; hook < self->n_hooks; hook++) {
        self->links[hook] = bpf_program__attach(bpf_meter_program(self, hook_names[hook]));
        if (!self->links[hook] && hook != HOOK_MOVED) {
            const int error = -errno;

            bpf_meter_detach(self);
            return error;
        }
    }
    return 0;
}

static void bpf_meter_unload(struct bpf_meter *self)
{
    bpf_meter_detach(self);
    close_fd(&self->timer_fd);
    ring_buffer__free(TAKE(self->alarms));
    if (self->orders)
        munmap(TAKE(self->orders), sizeof *self->orders);
    if (self->cpus)
        munmap(TAKE(self->cpus), self->n_cpus * sizeof *self->cpus);
    loader_close(&self->object);
}

static int bpf_meter_load(struct bpf_meter *self, unsigned n_hooks, struct fault *fault)
{
    int error = loader_open(&self->object, &meter_image, fault);

    if (error)
        return error;
    self->n_hooks = n_hooks;
    bpf_program__set_autoload(bpf_meter_program(self, hook_names[HOOK_MOVED]),
                              n_hooks > HOOK_MOVED);
    bpf_meter_size_maps(self);
    /* Many kernels refuse the optional program, which is not worth a word in the log. */
    error = n_hooks == N_HOOKS ? bpf_object__load(self->object) : loader_load(self->object, fault);
    if (!error)
        error = bpf_meter_connect(self, fault);
    if (error)
        bpf_meter_unload(self);
    return error;
}

static void bpf_meter_load_what_loads(struct bpf_meter *self)
{
    if (bpf_meter_load(self, N_HOOKS, &self->fault) < 0)
        self->error = bpf_meter_load(self, HOOK_MOVED, &self->fault);
    if (self->error)
        fault_append(&self->fault, "; it needs CAP_BPF, and a kernel with BTF");
    malloc_trim(0); /* libbpf has read megabytes of the kernel's types */
    self->is_loaded = !self->error;
}

/* 0 stops the timer. */
static void bpf_meter_set_timer(struct bpf_meter *self, long delay)
{
    timerfd_settime(self->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

static int bpf_meter_prepare(struct meter *meter, struct fault *fault)
{
    struct bpf_meter *self = bpf_meter_of(meter);

    pthread_mutex_lock(&self->lock);
    if (!self->is_loaded && !self->error)
        bpf_meter_load_what_loads(self);

    int error = self->error;

    if (error) {
        *fault = self->fault;
    } else if (meter->is_cold) {
        error = bpf_meter_attach(self);
        if (error)
            fault_write(fault, "the kernel does not attach the broker's BPF program (%s)",
                        strerror(-error));
        bpf_meter_set_timer(self, UNUSED_FOR);
    }
    meter->is_cold = error && !self->error; /* attaching may work another time */
    pthread_mutex_unlock(&self->lock);
    return error;
}

/* While a slot is in use, cgroups may come and go faster than attaching could follow. */
static void bpf_meter_detach_if_unused(struct bpf_meter *self)
{
    if (self->watched.n_entries || self->orders->used)
        return;
    pthread_mutex_lock(&self->lock);
    bpf_meter_detach(self);
    self->meter.is_cold = true;
    pthread_mutex_unlock(&self->lock);
}

static void bpf_meter_dispatch(struct meter *meter)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    uint64_t ticks;

    if (!self->is_loaded)
        return;
    ring_buffer__consume(self->alarms);
    if (read(self->timer_fd, &ticks, sizeof ticks) > 0)
        bpf_meter_detach_if_unused(self);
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
    self->watched_at[cgroup->depth]++;
    self->orders->levels |= UINT64_C(1) << cgroup->depth;
    watched->references = 1;
    list_append(&self->all_watched, &watched->link);
    table_add(&self->watched, &TAKE(watched)->entry, cgroup->id);
    return 0;
}

static void bpf_meter_forget(struct bpf_meter *self, struct watched *watched)
{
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

static void bpf_meter_unplug(struct meter *meter, unsigned slot, int cpu, int handle)
{
    struct bpf_meter *self = bpf_meter_of(meter);
    const uint32_t index = (uint32_t)cpu * METER_SLOTS + slot;

    if (bpf_meter_has_cpu(self, cpu)) {
        self->cpus[cpu].on &= ~(1U << slot);
        bpf_map_delete_elem(self->events_fd, &index);
    }
    ioctl(handle, PERF_EVENT_IOC_DISABLE, 0);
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
