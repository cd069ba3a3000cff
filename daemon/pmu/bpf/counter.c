/* SPDX-License-Identifier: MIT */
/*
 * Implements bpf_counter_ops on the maps of counter.bpf.c.
 *
 * Loading takes a tenth of a second. Attaching takes half that if any tracepoint has just lost its
 * last user, as ours have after each lease. Both are therefore done in prepare(), which usually
 * runs on the worker thread.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/base/table.h"
#include "daemon/base/time.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/counter.h"
#include "daemon/pmu/bpf/counter_maps.h"
#include "daemon/pmu/bpf/counter_programs.h"

#define UNUSED_FOR (200 * MILLISECOND)

const bool bpf_is_built = true;

_Static_assert(COUNTER_LEVELS == CGROUP_DEPTH_MAX + 1, "every cgroup that has a name has a level");

static void counter_note_change(struct counter *self)
{
    saver_note_change(self->base.saver, &self->base.saved, SAVED_BPF);
}

/* Call this before a link is closed. */
static void counter_note_detach(struct counter *self)
{
    counter_note_change(self);
    if (!self->base.is_cold)
        saver_mark(self->base.saver, MARK_CLOSED, (uint64_t)self->programs.links[0]);
}

static bool counter_has_cpu(const struct counter *self, int cpu)
{
    return self->is_loaded && cpu >= 0 && (unsigned)cpu < self->programs.n_cpus;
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

    if (counter_has_cpu(self, cpu) &&
        bpf_prog_test_run_opts(self->programs.objects[PROGRAM_FLUSH], &run) < 0)
        self->cpus[cpu].on &= ~off;
}

int counter_add_watched(struct counter *self, const struct cgroup *cgroup)
{
    struct watched *watched = calloc(1, sizeof *watched);

    if (!watched) {
        counter_totals_delete_cgroup(&self->totals, cgroup->id);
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

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int counter_on_notice(void *context, void *data, UNUSED size_t size)
{
    struct counter *self = context;
    const struct cgroup_notice *notice = data;
    const size_t length = notice->is_removed ? 0 : strnlen(notice->path, COUNTER_PATH_MAX - 1);
    struct queued_notice *queued = calloc(1, sizeof *queued + length + 1);
    const struct cgroup cgroup = {.id = notice->id,
                                  .depth = notice->is_removed ? 0 : notice->depth};
    const bool is_watched = !notice->is_removed && notice->is_watched;

    counter_note_change(self);
    saver_mark(self->base.saver, MARK_SWITCHED, (uint64_t)self->programs.objects[MAP_NOTICES]);
    if (!queued) {
        self->control->lost_notifications++;
        if (is_watched)
            counter_totals_delete_cgroup(&self->totals, cgroup.id);
        return 0;
    }
    queued->created =
        (struct bpf_new_cgroup){cgroup, is_watched && counter_add_watched(self, &cgroup) == 0};
    queued->created.cgroup.name = memcpy(queued->path, notice->path, length);
    list_append(notice->is_removed ? &self->removed : &self->created, &queued->link);
    return 0;
}

/* libbpf fixes the types. NOLINTNEXTLINE(readability-non-const-parameter) */
static int counter_on_flush_request(void *context, void *cpu, UNUSED size_t size)
{
    counter_flush(context, *(const int *)cpu, 0, 0);
    return 0;
}

int counter_connect(struct counter *self, struct errmsg *errmsg)
{
    const int *objects = self->programs.objects;
    const int requests_fd = objects[MAP_FLUSH_REQUESTS], notices_fd = objects[MAP_NOTICES];
    struct epoll_event readable = {.events = EPOLLIN};
    struct counter_cpu *cpus = mmap(NULL, self->programs.n_cpus * sizeof *cpus,
                                    PROT_READ | PROT_WRITE, MAP_SHARED, objects[MAP_CPUS], 0);
    struct counter_control *control =
        mmap(NULL, sizeof *control, PROT_READ | PROT_WRITE, MAP_SHARED, objects[MAP_CONTROL], 0);

    self->cpus = cpus == MAP_FAILED ? NULL : cpus;
    self->control = control == MAP_FAILED ? NULL : control;
    self->ring_buffers = ring_buffer__new(requests_fd, counter_on_flush_request, &self->base, NULL);
    self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!self->cpus || !self->control || !self->ring_buffers ||
        ring_buffer__add(self->ring_buffers, notices_fd, counter_on_notice, self) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, notices_fd, &readable) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, self->timer_fd, &readable) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, requests_fd, &readable) < 0)
        return errmsg_set(errmsg, -ENOMEM, "cannot connect to the broker's BPF program (%m)");
    return 0;
}

static void counter_unload(struct counter *self)
{
    close_fd(&self->timer_fd);
    ring_buffer__free(TAKE(self->ring_buffers));
    if (self->cpus)
        munmap(TAKE(self->cpus), self->programs.n_cpus * sizeof *self->cpus);
    if (self->control)
        munmap(TAKE(self->control), sizeof *self->control);
    programs_unload(&self->programs);
}

static void counter_load(struct counter *self)
{
    self->error = programs_load(&self->programs, &self->base.capacity, &self->errmsg);
    if (!self->error)
        self->error = counter_connect(self, &self->errmsg);
    if (self->error) {
        counter_unload(self);
        errmsg_append(&self->errmsg, "; it needs CAP_BPF, and a kernel with BTF");
    }
    malloc_trim(0); /* libbpf has read megabytes of the kernel's types */
    self->is_loaded = !self->error;
}

/* A delay of 0 stops the timer. */
static void counter_set_timer(struct counter *self, long delay)
{
    timerfd_settime(self->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

static int counter_prepare(struct bpf_counter *base, struct errmsg *errmsg)
{
    struct counter *self = counter_of(base);

    pthread_mutex_lock(&self->lock);
    if (!self->is_loaded && !self->error)
        counter_load(self);

    int error = self->error;

    if (error) {
        *errmsg = self->errmsg;
    } else if (base->is_cold) {
        error = programs_attach(&self->programs);
        if (error)
            errmsg_write(errmsg, "the kernel does not attach the broker's BPF program (%s)",
                         strerror(-error));
        self->control->has_switch_in = self->programs.has_switch_in;
        counter_set_timer(self, UNUSED_FOR);
    }
    base->is_cold = error && !self->error; /* a failed attach can be tried again */
    pthread_mutex_unlock(&self->lock);
    return error;
}

/*
 * The programs stay attached while a slot is in use, even if no cgroup is watched. Attaching again
 * would take longer than a new cgroup takes to appear.
 */
static void counter_detach_if_unused(struct counter *self)
{
    if (self->watched.n_entries || self->control->used ||
        self->control->subscribers[BPF_FEATURE_NEW_CGROUPS] ||
        self->control->subscribers[BPF_FEATURE_MOVES])
        return;
    pthread_mutex_lock(&self->lock);
    counter_note_detach(self);
    programs_detach(&self->programs);
    self->base.is_cold = true;
    pthread_mutex_unlock(&self->lock);
}

static void counter_dispatch(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);
    uint64_t ticks;

    if (!self->is_loaded)
        return;
    ring_buffer__consume(self->ring_buffers);
    if (read(self->timer_fd, &ticks, sizeof ticks) > 0)
        counter_detach_if_unused(self);
}

static void counter_follow_cpus(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded || base->is_cold)
        return;
    pthread_mutex_lock(&self->lock);
    counter_note_detach(self);
    programs_attach_to_switches(&self->programs);
    pthread_mutex_unlock(&self->lock);
}

static int counter_watch(struct bpf_counter *base, const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded)
        return -EOPNOTSUPP;
    ring_buffer__consume(self->ring_buffers); /* counter_mkdir() may be watching the cgroup */

    struct watched *known = TABLE_FIND(&self->watched, cgroup->id, struct watched, entry);
    if (known) {
        known->references++;
        return 0;
    }
    int error = base->is_cold ? counter_prepare(base, &(struct errmsg){0}) : 0;
    counter_note_change(self);
    if (!error)
        error = counter_totals_add_cgroup(&self->totals, cgroup->id);
    return error ? error : counter_add_watched(self, cgroup);
}

static void counter_unwatch(struct bpf_counter *base, const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);
    struct watched *watched = TABLE_FIND(&self->watched, cgroup->id, struct watched, entry);

    if (!watched || --watched->references)
        return;
    base->n_watched--;
    list_remove(&watched->link);
    table_remove(&self->watched, &watched->entry);
    free(watched);
    counter_totals_delete_cgroup(&self->totals, cgroup->id);
    if (!--self->watched_at[cgroup->depth])
        self->control->levels &= ~(UINT64_C(1) << cgroup->depth);
    counter_detach_if_unused(self);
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
    counter_note_change(self);
    list_remove(&self->last_created->link);
    return &self->last_created->created;
}

static uint64_t counter_next_removed(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);
    AUTO(free_memory)
    struct queued_notice *queued = list_is_empty(&self->created)
                                       ? list_first(&self->removed, struct queued_notice, link)
                                       : NULL;

    if (!queued)
        return 0;
    list_remove(&queued->link);
    return queued->created.cgroup.id;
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

    counter_note_change(self);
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
    counter_note_change(self);
    return slot;
}

static void counter_release_slot(struct bpf_counter *base, unsigned slot)
{
    struct counter *self = counter_of(base);

    self->control->used &= ~(1U << slot);
    for (unsigned cpu = 0; cpu < self->programs.n_cpus; cpu++)
        self->cpus[cpu].on &= ~(1U << slot);
    counter_detach_if_unused(self);
}

static int counter_attach(struct bpf_counter *base, unsigned slot, int cpu, int handle)
{
    struct counter *self = counter_of(base);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (!counter_has_cpu(self, cpu))
        return -EINVAL;
    return bpf_map_update_elem(self->programs.objects[MAP_EVENTS], &index, &handle, BPF_ANY);
}

static void counter_detach(struct bpf_counter *base, unsigned slot, int cpu)
{
    struct counter *self = counter_of(base);
    const uint32_t index = (uint32_t)cpu * BPF_COUNTER_SLOTS + slot;

    if (counter_has_cpu(self, cpu)) {
        self->cpus[cpu].on &= ~(1U << slot);
        bpf_map_delete_elem(self->programs.objects[MAP_EVENTS], &index);
    }
}

static const struct bpf_counter_reading *counter_read(struct bpf_counter *base,
                                                      const struct cgroup *cgroup)
{
    struct counter *self = counter_of(base);

    return self->is_loaded ? counter_totals_read(&self->totals, cgroup->id) : NULL;
}

static int counter_add_owner(struct bpf_counter *base, uid_t uid)
{
    return counter_totals_add_owner(&counter_of(base)->totals, uid);
}

static void counter_remove_owner(struct bpf_counter *base, uid_t uid)
{
    counter_totals_remove_owner(&counter_of(base)->totals, uid);
}

static const struct bpf_counter_reading *counter_read_owner(struct bpf_counter *base,
                                                            const struct cgroup *cgroup, uid_t uid)
{
    return counter_totals_read_owner(&counter_of(base)->totals, cgroup->id, uid);
}

static void counter_free(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);

    list_each_safe(watched, &self->all_watched, struct watched, link)
        free(watched);
    table_clear(&self->watched);
    list_each_safe(queued, &self->created, struct queued_notice, link)
        free(queued);
    list_each_safe(queued, &self->removed, struct queued_notice, link)
        free(queued);
    free(self->last_created);
    counter_unload(self);
    close_fd(&base->fd);
    saved_unlink(&base->saved);
    free(self->programs.links);
    counter_totals_clear(&self->totals);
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
    .add_owner = counter_add_owner,
    .remove_owner = counter_remove_owner,
    .read_owner = counter_read_owner,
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

int bpf_counter_new(struct bpf_counter **bpf_counter, const struct cpuset *possible_cpus,
                    struct errmsg *errmsg)
{
    struct counter *self = malloc(sizeof *self);
    int error = 0;

    if (!self)
        return errmsg_no_memory(errmsg);
    *self = (struct counter){
        .base = {.ops = &counter_ops, .fd = epoll_create1(EPOLL_CLOEXEC), .is_cold = true},
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .timer_fd = -1,
    };
    list_init(&self->created);
    list_init(&self->removed);
    list_init(&self->all_watched);
    const int programs_error = programs_init(&self->programs, possible_cpus);
    if (counter_totals_init(&self->totals, &self->programs) < 0 || programs_error)
        error = errmsg_no_memory(errmsg);
    else if (self->base.fd < 0)
        error = errmsg_set(errmsg, -EMFILE, "cannot make the broker's descriptors: %m");
    if (error)
        counter_free(&self->base);
    else
        *bpf_counter = &self->base;
    return error;
}
