/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/bpf/counter_programs.h"

#include <bpf/bpf.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/pmu/bpf/libbpf_log.h"
#include "daemon/pmu/linux/perf.h"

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

int programs_load(struct counter_programs *self, size_t *capacity, struct errmsg *errmsg)
{
    struct counter_bpf *bpf = self->skeleton = counter_bpf__open_opts(libbpf_log_start());

    if (!bpf)
        return libbpf_log_open_error(errmsg);
    if (!ARRAY_NEW(self->switch_links, self->n_cpus))
        return errmsg_no_memory(errmsg);
    bpf->rodata->constants.n_cpus = self->n_cpus;
    bpf->rodata->constants.has_timed_read = kernel_has_timed_read();
    *capacity = WATCHED_MAX;
    if (kernel_wants_preallocation()) {
        *capacity = PREALLOCATED_BYTES /
                    (cpuset_count(&self->possible) * sizeof(struct bpf_counter_reading));
        bpf_map__set_map_flags(bpf->maps.counter_totals, 0);
    }
    bpf_map__set_max_entries(bpf->maps.counter_totals, (uint32_t)*capacity);
    bpf_map__set_max_entries(bpf->maps.counter_cpus, self->n_cpus);
    bpf_map__set_max_entries(bpf->maps.counter_events, self->n_cpus * BPF_COUNTER_SLOTS);
    bpf_map__set_max_entries(bpf->maps.flush_requests, (uint32_t)getpagesize());

    const int error = counter_bpf__load(bpf);
    return error ? libbpf_log_load_error(error, errmsg) : 0;
}

void programs_detach(struct counter_programs *self)
{
    counter_bpf__detach(self->skeleton);
    bpf_link__destroy(TAKE(self->ipi_link));
    bpf_link__destroy(TAKE(self->switch_in_link));
    for (unsigned cpu = 0; cpu < self->n_cpus; cpu++)
        bpf_link__destroy(TAKE(self->switch_links[cpu]));
}

void programs_unload(struct counter_programs *self)
{
    if (self->switch_links)
        programs_detach(self);
    free(TAKE(self->switch_links));
    counter_bpf__destroy(TAKE(self->skeleton));
}

void programs_attach_to_switches(struct counter_programs *self)
{
    const struct bpf_program *program = self->skeleton->progs.counter_sw_out;
    const struct perf_event_attr attr = {.size = sizeof attr,
                                         .type = PERF_TYPE_SOFTWARE,
                                         .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
                                         .sample_period = 1,
                                         .pinned = 1};

    if (self->skeleton->bss->control.has_switch_in)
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

int programs_attach(struct counter_programs *self)
{
    /* The IPI tracepoints of Linux 6.5 and later, of older x86 kernels, and of arm64. Without any,
     * a move between cgroups is noticed a little late. */
    static const char *const ipis[] = {"csd_function_entry", "call_function_single_entry",
                                       "ipi_entry"};
    struct counter_bpf *bpf = self->skeleton;
    /* One program serves three hooks, because each program takes long to verify. */
    const struct bpf_program *recheck = bpf->progs.counter_recheck;
    int error = counter_bpf__attach(bpf);

    if (!error) {
        bpf->links.counter_recheck =
            bpf_program__attach_raw_tracepoint(recheck, "sched_process_exec");
        error = bpf->links.counter_recheck ? 0 : -errno;
    }
    if (error) {
        programs_detach(self);
        return error;
    }
    for (size_t t = 0; !self->ipi_link && t < COUNT_OF(ipis); t++)
        self->ipi_link = bpf_program__attach_raw_tracepoint(recheck, ipis[t]);
    /* sched_exit_tp came with Linux 6.15. */
    self->switch_in_link = bpf_program__attach_raw_tracepoint(recheck, "sched_exit_tp");
    bpf->bss->control.has_switch_in = self->switch_in_link != NULL;
    programs_attach_to_switches(self);
    return 0;
}
