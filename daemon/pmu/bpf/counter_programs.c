/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/bpf/counter_programs.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/counter_maps.h"
#include "daemon/pmu/bpf/libbpf_log.h"
#include "daemon/pmu/linux/perf.h"

/* The skeleton uses the types of counter_maps.h. */
#include <counter.skel.h>

_Static_assert(sizeof(struct counter_bpf__bss) == sizeof(struct counter_control), "MAP_CONTROL");

enum {
    WATCHED_MAX = 32768,
    PREALLOCATED_BYTES = 16 << 20,
};

/*
 * An older kernel warns, and taints itself, if a tracing program's hash map is not preallocated.
 * Linux 6.1 and its backports lifted that rule. They also added the user ring buffer, so that map
 * type is the test.
 */
static bool kernel_wants_preallocation(void)
{
    AUTO(close_fd)
    int fd = bpf_map_create(BPF_MAP_TYPE_USER_RINGBUF, NULL, 0, 0, (uint32_t)getpagesize(), NULL);

    return fd < 0;
}

/* The verifier rejects this call either way, but with -EACCES only if the helper exists. */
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

int programs_init(struct counter_programs *self, const struct cpuset *possible)
{
    *self = (struct counter_programs){.possible = *possible};
    memset(self->objects, -1, sizeof self->objects);
    cpuset_each(cpu, possible)
        self->n_cpus = (unsigned)cpu + 1;
    if (!ARRAY_NEW(self->links, COUNTER_TRACEPOINT_LINKS + self->n_cpus))
        return -ENOMEM;
    while (self->n_links < COUNTER_TRACEPOINT_LINKS + self->n_cpus)
        self->links[self->n_links++] = -1;
    return 0;
}

static int programs_keep(struct counter_programs *self, const struct counter_bpf *bpf)
{
    const int fds[COUNTER_OBJECTS] = {
        [MAP_CONTROL] = bpf_map__fd(bpf->maps.bss),
        [MAP_CPUS] = bpf_map__fd(bpf->maps.counter_cpus),
        [MAP_EVENTS] = bpf_map__fd(bpf->maps.counter_events),
        [MAP_TOTALS] = bpf_map__fd(bpf->maps.counter_totals),
        [MAP_OWNER_TOTALS] = bpf_map__fd(bpf->maps.owner_totals),
        [MAP_FLUSH_REQUESTS] = bpf_map__fd(bpf->maps.flush_requests),
        [MAP_NOTICES] = bpf_map__fd(bpf->maps.cgroup_notices),
        [PROGRAM_SWITCH] = bpf_program__fd(bpf->progs.counter_switch),
        [PROGRAM_MKDIR] = bpf_program__fd(bpf->progs.counter_mkdir),
        [PROGRAM_RMDIR] = bpf_program__fd(bpf->progs.counter_rmdir),
        [PROGRAM_MOVE] = bpf_program__fd(bpf->progs.counter_move),
        [PROGRAM_RECHECK] = bpf_program__fd(bpf->progs.counter_recheck),
        [PROGRAM_SWITCH_OUT] = bpf_program__fd(bpf->progs.counter_sw_out),
        [PROGRAM_FLUSH] = bpf_program__fd(bpf->progs.counter_flush),
    };

    for (size_t o = 0; o < COUNTER_OBJECTS; o++)
        if ((self->objects[o] = fcntl(fds[o], F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    return 0;
}

static void skeleton_destroy(struct counter_bpf **bpf)
{
    counter_bpf__destroy(*bpf);
}

int programs_load(struct counter_programs *self, size_t *capacity, struct errmsg *errmsg)
{
    AUTO(skeleton_destroy) struct counter_bpf *bpf = counter_bpf__open_opts(libbpf_log_start());

    if (!bpf)
        return libbpf_log_open_error(errmsg);
    bpf->rodata->constants.n_cpus = self->n_cpus;
    bpf->rodata->constants.has_timed_read = kernel_has_timed_read();
    *capacity = WATCHED_MAX;
    if (kernel_wants_preallocation()) {
        *capacity = PREALLOCATED_BYTES /
                    (cpuset_count(&self->possible) * sizeof(struct bpf_counter_reading));
        bpf_map__set_map_flags(bpf->maps.counter_totals, 0);
        bpf_map__set_map_flags(bpf->maps.owner_totals, 0);
    }
    bpf_map__set_max_entries(bpf->maps.counter_totals, (uint32_t)*capacity);
    bpf_map__set_max_entries(bpf->maps.owner_totals, (uint32_t)*capacity);
    bpf_map__set_max_entries(bpf->maps.counter_cpus, self->n_cpus);
    bpf_map__set_max_entries(bpf->maps.counter_events, self->n_cpus * BPF_COUNTER_SLOTS);
    bpf_map__set_max_entries(bpf->maps.flush_requests, (uint32_t)getpagesize());

    int error = counter_bpf__load(bpf);
    if (!error)
        error = programs_keep(self, bpf);
    return error ? libbpf_log_load_error(error, errmsg) : 0;
}

void programs_detach(struct counter_programs *self)
{
    for (size_t l = 0; l < self->n_links; l++)
        close_fd(&self->links[l]);
}

void programs_unload(struct counter_programs *self)
{
    programs_detach(self);
    for (size_t o = 0; o < COUNTER_OBJECTS; o++)
        close_fd(&self->objects[o]);
}

void programs_attach_to_switches(struct counter_programs *self)
{
    const struct perf_event_attr attr = {.size = sizeof attr,
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
                                         .sample_period = 1,
                                         .pinned = 1};

    if (self->has_switch_in)
        return;
    cpuset_each(cpu, &self->possible) {
        int *link = &self->links[COUNTER_TRACEPOINT_LINKS + cpu];
        int fd = perf_open(&attr, -1, cpu, -1);

        if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, self->objects[PROGRAM_SWITCH_OUT]) < 0)
            close_fd(&fd);
        close_fd(link);
        *link = fd < 0 ? -1 : fd;
    }
}

/* `name` is NULL for a program that was loaded for one tracepoint. */
static int programs_hook(const struct counter_programs *self, enum counter_object program,
                         const char *name, int *link)
{
    const int fd = bpf_raw_tracepoint_open(name, self->objects[program]);

    *link = fd < 0 ? -1 : fd;
    return fd < 0 ? fd : 0;
}

int programs_attach(struct counter_programs *self)
{
    /* The IPI tracepoints of Linux 6.5 and later, of older x86 kernels, and of arm64. Without any,
     * a move between cgroups is noticed a little late. */
    static const char *const ipis[] = {"csd_function_entry", "call_function_single_entry",
                                       "ipi_entry"};
    int *link = self->links, error = 0;

    /* One program serves three hooks, because each program takes long to verify. */
    for (enum counter_object program = PROGRAM_SWITCH; !error && program <= PROGRAM_RECHECK;
         program++)
        error = programs_hook(self, program,
                              program == PROGRAM_RECHECK ? "sched_process_exec" : NULL, link++);
    if (error) {
        programs_detach(self);
        return error;
    }
    for (size_t t = 0; *link < 0 && t < COUNT_OF(ipis); t++)
        programs_hook(self, PROGRAM_RECHECK, ipis[t], link);
    /* sched_exit_tp came with Linux 6.15. */
    self->has_switch_in = programs_hook(self, PROGRAM_RECHECK, "sched_exit_tp", link + 1) == 0;
    programs_attach_to_switches(self);
    return 0;
}
