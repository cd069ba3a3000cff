/* SPDX-License-Identifier: MIT */
/*
 * Loads and attaches the programs of meter.bpf.c; meter_ops.c uses them.
 *
 * Loading takes a tenth of a second. Attaching takes half that if any tracepoint has just lost its
 * last user, as ours have after each lease. So prepare() does both, usually on the worker thread.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/timerfd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/pmu/bpf/counter_programs.h"
#include "daemon/pmu/bpf/libbpf_log.h"
#include "daemon/pmu/linux/perf.h"

LOADER_EMBED(counter_image);

#define UNUSED_FOR (200 * MILLISECOND)

const bool bpf_is_built = true;

enum {
    WATCHED_MAX = 32768,
    PREALLOCATED_BYTES = 16 << 20,
};

static const char *const hook_names[HOOK_EXEC] = {"meter_switch", "meter_attach", "meter_mkdir",
                                                  "meter_rmdir"};

/* libbpf fixes the types. NOLINTNEXTLINE(readability-non-const-parameter) */
static int alarm_answer(void *context, void *cpu, size_t size)
{
    struct bpf_counter *base = context;

    (void)size;
    base->ops->flush(base, *(const int *)cpu, 0, 0);
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int news_take(void *context, void *notice, size_t size)
{
    (void)size;
    counter_on_notice(context, notice);
    return 0;
}

static struct bpf_map *counter_map(const struct counter *self, const char *name)
{
    return bpf_object__find_map_by_name(self->object, name);
}

static struct bpf_program *counter_program(const struct counter *self, const char *name)
{
    return bpf_object__find_program_by_name(self->object, name);
}

/*
 * An older kernel taints itself with a warning if a tracing program's table is not preallocated.
 * The allocator that ended this came with the user ring buffer, in Linux 6.1 and in its backports.
 */
static bool kernel_wants_preallocation(void)
{
    AUTO(close_fd)
    int fd = bpf_map_create(BPF_MAP_TYPE_USER_RINGBUF, NULL, 0, 0, (uint32_t)getpagesize(), NULL);

    return fd < 0;
}

/* A call without arguments is refused either way; only a helper that exists has them checked. */
static bool kernel_has_timed_read(void)
{
    const struct bpf_insn call[] = {
        {.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_perf_event_read_value},
        {.code = BPF_JMP | BPF_EXIT},
    };
    AUTO(close_fd)
    int fd = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "Dual MIT/GPL", call, COUNT_OF(call),
                           NULL);

    return fd == -EACCES;
}

static void counter_size_maps(struct counter *self)
{
    const struct counter_constants constants = {.n_cpus = self->n_cpus,
                                                .has_timed_read = kernel_has_timed_read()};
    struct bpf_map *totals = counter_map(self, "meter_totals");
    size_t capacity = WATCHED_MAX;

    if (kernel_wants_preallocation()) {
        capacity = PREALLOCATED_BYTES / (cpuset_count(&self->possible) * sizeof *self->readings);
        bpf_map__set_map_flags(totals, 0);
    }
    self->base.capacity = capacity;
    bpf_map__set_max_entries(totals, (uint32_t)capacity);
    bpf_map__set_max_entries(counter_map(self, "meter_cpus"), self->n_cpus);
    bpf_map__set_max_entries(counter_map(self, "meter_events"), self->n_cpus * BPF_COUNTER_SLOTS);
    bpf_map__set_max_entries(counter_map(self, "meter_alarms"), (uint32_t)getpagesize());
    bpf_map__set_initial_value(counter_map(self, ".rodata"), &constants, sizeof constants);
}

static void *map_share(const struct bpf_map *map, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static int counter_connect(struct counter *self, struct errmsg *errmsg)
{
    const int alarms_fd = bpf_map__fd(counter_map(self, "meter_alarms"));
    const int news_fd = bpf_map__fd(counter_map(self, "meter_news"));
    struct epoll_event readable = {.events = EPOLLIN};

    self->events_fd = bpf_map__fd(counter_map(self, "meter_events"));
    self->totals_fd = bpf_map__fd(counter_map(self, "meter_totals"));
    self->flush_fd = bpf_program__fd(counter_program(self, "meter_flush"));
    self->control = map_share(counter_map(self, ".bss"), sizeof *self->control);
    self->cpus = map_share(counter_map(self, "meter_cpus"), self->n_cpus * sizeof *self->cpus);
    self->ring_buffers = ring_buffer__new(alarms_fd, alarm_answer, &self->base, NULL);
    self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (!self->control || !self->cpus || !self->ring_buffers ||
        !ARRAY_NEW(self->switch_links, self->n_cpus) ||
        ring_buffer__add(self->ring_buffers, news_fd, news_take, self) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, news_fd, &readable) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, self->timer_fd, &readable) < 0 ||
        epoll_ctl(self->base.fd, EPOLL_CTL_ADD, alarms_fd, &readable) < 0)
        return errmsg_set(errmsg, -ENOMEM, "cannot connect to the broker's BPF program (%m)");
    return 0;
}

static void programs_detach(struct counter *self)
{
    for (unsigned hook = 0; hook < N_HOOKS; hook++)
        bpf_link__destroy(TAKE(self->links[hook]));
    for (unsigned cpu = 0; self->switch_links && cpu < self->n_cpus; cpu++)
        bpf_link__destroy(TAKE(self->switch_links[cpu]));
}

/* An event ends when its CPU goes offline. A CPU without one has its skipped switches noticed. */
static void counter_attach_to_switches(struct counter *self)
{
    const struct bpf_program *program = counter_program(self, "meter_switch_out");
    const struct perf_event_attr attr = {.size = sizeof attr,
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
                                         .sample_period = 1,
                                         .pinned = 1};

    if (self->control->has_switch_in)
        return;
    cpuset_each(cpu, &self->possible) {
        AUTO(close_fd) int fd = perf_open(&attr, -1, cpu, -1);
        struct bpf_link *link = fd < 0 ? NULL : bpf_program__attach_perf_event(program, fd);

        if (link)
            take_fd(&fd);
        bpf_link__destroy(self->switch_links[cpu]);
        self->switch_links[cpu] = link;
    }
}

void counter_follow_cpus(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);

    if (!self->is_loaded || base->is_cold)
        return;
    pthread_mutex_lock(&self->lock);
    counter_attach_to_switches(self);
    pthread_mutex_unlock(&self->lock);
}

/* Since Linux 6.5; on x86 before that; on arm64. Without any, a move is settled a little late. */
static const char *const interrupts[] = {"csd_function_entry", "call_function_single_entry",
                                         "ipi_entry"};
static const char *const switch_ins[] = {"sched_exit_tp"}; /* since Linux 6.15 */

static struct bpf_link *program_attach_to_first(const struct bpf_program *program,
                                                const char *const *tracepoints, size_t n)
{
    const libbpf_print_fn_t print = libbpf_set_print(NULL);
    struct bpf_link *link = NULL;

    for (size_t t = 0; !link && t < n; t++)
        link = bpf_program__attach_raw_tracepoint(program, tracepoints[t]);
    libbpf_set_print(print);
    return link;
}

static int programs_attach(struct counter *self)
{
    const struct bpf_program *look = counter_program(self, "meter_look");

    for (unsigned hook = 0; hook <= HOOK_EXEC; hook++) {
        self->links[hook] = hook == HOOK_EXEC
                                ? bpf_program__attach_raw_tracepoint(look, "sched_process_exec")
                                : bpf_program__attach(counter_program(self, hook_names[hook]));
        if (!self->links[hook]) {
            const int error = -errno;

            programs_detach(self);
            return error;
        }
    }
    self->links[HOOK_MOVED] = program_attach_to_first(look, interrupts, COUNT_OF(interrupts));
    self->links[HOOK_SWITCH_IN] = program_attach_to_first(look, switch_ins, COUNT_OF(switch_ins));
    self->control->has_switch_in = self->links[HOOK_SWITCH_IN] != NULL;
    counter_attach_to_switches(self);
    return 0;
}

void counter_unload(struct counter *self)
{
    programs_detach(self);
    free(TAKE(self->switch_links));
    close_fd(&self->timer_fd);
    ring_buffer__free(TAKE(self->ring_buffers));
    if (self->control)
        munmap(TAKE(self->control), sizeof *self->control);
    if (self->cpus)
        munmap(TAKE(self->cpus), self->n_cpus * sizeof *self->cpus);
    loader_close(&self->object);
}

static int counter_load(struct counter *self, struct errmsg *errmsg)
{
    int error = loader_open(&self->object, &counter_image, errmsg);

    if (error)
        return error;
    counter_size_maps(self);
    error = loader_load(self->object, errmsg);
    if (!error)
        error = counter_connect(self, errmsg);
    if (error)
        counter_unload(self);
    return error;
}

static void counter_load_once(struct counter *self)
{
    self->error = counter_load(self, &self->errmsg);
    if (self->error)
        errmsg_append(&self->errmsg, "; it needs CAP_BPF, and a kernel with BTF");
    malloc_trim(0); /* libbpf has read megabytes of the kernel's types */
    self->is_loaded = !self->error;
}

/* 0 stops the timer. */
void counter_set_timer(struct counter *self, long delay)
{
    timerfd_settime(self->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = delay}, NULL);
}

int counter_prepare(struct bpf_counter *base, struct errmsg *errmsg)
{
    struct counter *self = counter_of(base);

    pthread_mutex_lock(&self->lock);
    if (!self->is_loaded && !self->error)
        counter_load_once(self);

    int error = self->error;

    if (error) {
        *errmsg = self->errmsg;
    } else if (base->is_cold) {
        error = programs_attach(self);
        if (error)
            errmsg_write(errmsg, "the kernel does not attach the broker's BPF program (%s)",
                         strerror(-error));
        counter_set_timer(self, UNUSED_FOR);
    }
    base->is_cold = error && !self->error; /* attaching may work another time */
    pthread_mutex_unlock(&self->lock);
    return error;
}

/* While a slot is in use, cgroups may come and go faster than attaching could follow. */
void counter_detach_if_unused(struct counter *self)
{
    if (self->watched.n_entries || self->control->used ||
        self->control->subscribers[BPF_FEATURE_NEW_CGROUPS] ||
        self->control->subscribers[BPF_FEATURE_MOVES])
        return;
    pthread_mutex_lock(&self->lock);
    programs_detach(self);
    self->base.is_cold = true;
    pthread_mutex_unlock(&self->lock);
}

void counter_dispatch(struct bpf_counter *base)
{
    struct counter *self = counter_of(base);
    uint64_t ticks;

    if (!self->is_loaded)
        return;
    ring_buffer__consume(self->ring_buffers);
    if (read(self->timer_fd, &ticks, sizeof ticks) > 0)
        counter_detach_if_unused(self);
}
