/* SPDX-License-Identifier: MIT */
/* Implements lsm_ops: attaches lsm.bpf.c, and keeps its maps in step with the holds. */
#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"
#include "daemon/base/list.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/libbpf_log.h"
#include "daemon/pmu/bpf/lsm_maps.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"

#include <fcntl.h>
#include <lsm.skel.h>
#include <sys/param.h>

static int lsm_add_entry(struct bpf_lsm *self, const struct entry *entry)
{
    uint64_t uses = 0;
    const int error = bpf_map_lookup_elem(self->fds.entries, entry, &uses);

    uses++;
    return error && error != -ENOENT
               ? error
               : bpf_map_update_elem(self->fds.entries, entry, &uses, BPF_ANY);
}

static void lsm_drop_entry(struct bpf_lsm *self, const struct entry *entry)
{
    uint64_t uses = 0;

    /* If the count cannot be lowered, delete the entry: refusing too much is the safer failure. */
    if (bpf_map_lookup_elem(self->fds.entries, entry, &uses) < 0 || --uses == 0 ||
        bpf_map_update_elem(self->fds.entries, entry, &uses, BPF_EXIST) < 0)
        bpf_map_delete_elem(self->fds.entries, entry);
}

/* Gets the token of the process that `task` belongs to, and assigns one if it has none. */
static int lsm_token_of(struct bpf_lsm *self, pid_t task, uint64_t *token)
{
    AUTO(close_fd) int dir = proc_open(task);
    struct proc_status status;
    struct process_tag tag = {0};
    int error = dir < 0 ? dir : proc_read_status(dir, &status);

    if (error)
        return error;
    AUTO(close_fd) int pidfd = pidfd_of(status.process);
    if (pidfd < 0)
        return pidfd;
    /* If the task still exists, its pid was not reused before pidfd_open. */
    error = proc_read_status(dir, &status);
    if (!error)
        error = bpf_map_lookup_elem(self->fds.process_tags, &pidfd, &tag);
    if (error == -ENOENT || (!error && !tag.token)) {
        tag.token = ++self->last_token;
        error = bpf_map_update_elem(self->fds.process_tags, &pidfd, &tag, BPF_ANY);
    }
    *token = tag.token;
    return error == -ENOENT ? -ESRCH : error;
}

static struct entry reference_entry(const struct lsm_reference *reference)
{
    return (struct entry){reference->kind, reference->id};
}

static void lsm_drop_reference(struct bpf_lsm *self, const struct lsm_reference *reference)
{
    const struct entry entry = reference_entry(reference);

    lsm_drop_entry(self, &entry);
}

static int hold_add(struct bpf_lsm *self, uint64_t lease, enum entry_kind kind, uint64_t id)
{
    const struct entry entry = {kind, id};

    if (!ARRAY_GROW(self->held, self->n_held))
        return -ENOMEM;
    const int error = lsm_add_entry(self, &entry);
    if (!error)
        self->held[self->n_held++] = (struct lsm_reference){lease, kind, id};
    return error;
}

/* A process that has exited needs no exemption, so -ESRCH is not an error. */
static int hold_add_process(struct bpf_lsm *self, uint64_t lease, enum entry_kind kind, pid_t task)
{
    uint64_t token = 0;
    const int error = task > 0 ? lsm_token_of(self, task, &token) : -ESRCH;

    if (error)
        return error == -ESRCH ? 0 : error;
    return hold_add(self, lease, kind, token);
}

static int lsm_allow(struct lsm *lsm, const struct lsm_exemption *exemption, struct errmsg *errmsg)
{
    struct bpf_lsm *self = CONTAINER_OF(lsm, struct bpf_lsm, base);
    const size_t n_before = self->n_held;
    int error = hold_add_process(self, exemption->lease, ENTRY_OWNER, exemption->owner);

    if (!error)
        error = hold_add_process(self, exemption->lease, ENTRY_TARGET, exemption->target);
    if (!error && exemption->cgroup)
        error = hold_add(self, exemption->lease, ENTRY_CGROUP, exemption->cgroup);
    if (exemption->cpus)
        cpuset_each(cpu, exemption->cpus)
            if (!error)
                error = hold_add(self, exemption->lease, ENTRY_CPU, (uint64_t)cpu);
    if (!error)
        return 0;
    while (self->n_held > n_before)
        lsm_drop_reference(self, &self->held[--self->n_held]);
    if (error == -E2BIG)
        return errmsg_set(errmsg, -ENOSPC,
                          "the kernel's list of holds is full; try again when one has ended");
    return errmsg_set(errmsg, error,
                      "cannot tell the kernel to let this hold's tool open events: %s; try again",
                      strerror(-error));
}

static void lsm_remove(struct lsm *lsm, uint64_t lease)
{
    struct bpf_lsm *self = CONTAINER_OF(lsm, struct bpf_lsm, base);
    size_t kept = 0;

    for (size_t h = 0; h < self->n_held; h++) {
        if (self->held[h].lease == lease)
            lsm_drop_reference(self, &self->held[h]);
        else
            self->held[kept++] = self->held[h];
    }
    self->n_held = kept;
}

/* The links are closed first, so that the programs never run without their maps' entries. */
static void lsm_close(struct bpf_lsm *self)
{
    close_fd(&self->fds.event_link);
    close_fd(&self->fds.task_link);
    close_fd(&self->fds.entries);
    close_fd(&self->fds.process_tags);
}

static void lsm_free(struct lsm *lsm)
{
    struct bpf_lsm *self = CONTAINER_OF(lsm, struct bpf_lsm, base);

    lsm_close(self);
    free(self->held);
    free(self);
}

static int lsm_set_role(struct bpf_lsm *self, enum role role, struct errmsg *errmsg)
{
    AUTO(close_fd) int pidfd = pidfd_of(getpid());
    const struct process_tag tag = {.role = role};
    const int error =
        pidfd < 0 ? pidfd : bpf_map_update_elem(self->fds.process_tags, &pidfd, &tag, BPF_ANY);

    return error
               ? errmsg_set(errmsg, error, "the broker cannot make itself known to the kernel (%s)",
                            strerror(-error))
               : 0;
}

static int lsm_protect(struct lsm *lsm, uint32_t type, bool on)
{
    struct bpf_lsm *self = CONTAINER_OF(lsm, struct bpf_lsm, base);
    const struct entry entry = {ENTRY_PMU, type};

    if (on)
        return lsm_add_entry(self, &entry);
    lsm_drop_entry(self, &entry);
    return 0;
}

/* Opens and closes a software event, which every machine has. */
static int try_event(bool backward)
{
    struct perf_event_attr attr = perf_attr(&encoding_dummy, PMU_DISABLED);

    attr.write_backward = backward;
    AUTO(close_fd) int fd = perf_open(&attr, 0, -1, -1);
    return fd < 0 ? fd : 0;
}

/* Unless "bpf" is among the active LSMs, a program attaches but is never called. */
static int lsm_self_test(struct bpf_lsm *self, struct errmsg *errmsg)
{
    const int forward = try_event(false), backward = try_event(true);
    int error = lsm_set_role(self, ROLE_BROKER, errmsg);

    if (error)
        return error;
    error = try_event(false);
    if (error)
        return errmsg_set(errmsg, error, "the broker itself cannot open events (%s)",
                          strerror(-error));
    if (forward != -EPERM || backward != -EPERM)
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "the kernel attached the BPF program, but does not obey it");
    return 0;
}

static void skeleton_destroy(struct lsm_bpf **bpf)
{
    lsm_bpf__destroy(*bpf);
}

static int lsm_start(struct bpf_lsm *self, const uint32_t *types, size_t n, struct errmsg *errmsg)
{
    AUTO(skeleton_destroy) struct lsm_bpf *bpf = lsm_bpf__open_opts(libbpf_log_start());

    if (!bpf)
        return libbpf_log_open_error(errmsg);

    int error = lsm_bpf__load(bpf);
    if (error)
        return libbpf_log_load_error(error, errmsg);
    self->fds.entries = fcntl(bpf_map__fd(bpf->maps.entries), F_DUPFD_CLOEXEC, 0);
    self->fds.process_tags = fcntl(bpf_map__fd(bpf->maps.process_tags), F_DUPFD_CLOEXEC, 0);
    for (size_t t = 0; t < n && !error; t++)
        error = lsm_protect(&self->base, types[t], true);
    if (error)
        return errmsg_set(errmsg, error, "the kernel does not take the list of PMUs (%s)",
                          strerror(-error));
    error = lsm_set_role(self, ROLE_SELF_TEST, errmsg);
    if (error)
        return error;
    self->fds.event_link =
        bpf_raw_tracepoint_open(NULL, bpf_program__fd(bpf->progs.lsm_event_alloc));
    self->fds.task_link = bpf_raw_tracepoint_open(NULL, bpf_program__fd(bpf->progs.lsm_task_alloc));
    error = MIN(self->fds.event_link, self->fds.task_link);
    if (error < 0)
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "the kernel does not attach BPF programs to LSM hooks (%s)",
                          strerror(-error));
    return lsm_self_test(self, errmsg);
}

int bpf_lsm_load(struct lsm_descriptors *fds, const uint32_t *types, size_t n,
                 struct errmsg *errmsg)
{
    struct bpf_lsm self = {.fds = {-1, -1, -1, -1}};
    const int error = lsm_start(&self, types, n, errmsg);

    if (error) {
        lsm_close(&self);
        return errmsg_set(errmsg, error,
                          "'ownership = enforce' cannot be had: %s; start the broker as root, on a "
                          "kernel with BTF and CONFIG_BPF_LSM (on arm64, Linux 6.4 or later) that "
                          "has 'bpf' in its lsm= list, or remove the setting",
                          errmsg->text);
    }
    *fds = self.fds;
    return 0;
}

int bpf_lsm_new(struct lsm **lsm, const struct lsm_descriptors *fds, struct errmsg *errmsg)
{
    static const struct lsm_ops ops = {lsm_protect, lsm_allow, lsm_remove, lsm_free};
    struct bpf_lsm *self = malloc(sizeof *self);

    if (!self)
        return errmsg_no_memory(errmsg);
    /* The clock is past every token that an earlier process can have assigned. */
    *self = (struct bpf_lsm){{&ops}, *fds, .last_token = clock_read(CLOCK_MONOTONIC)};
    *lsm = &self->base;
    return lsm_set_role(self, ROLE_BROKER, errmsg);
}

static int compare_entries(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct entry));
}

/* Each entry is written in place, so that no hold is without its exemption for a moment. */
void bpf_lsm_resume(struct lsm *lsm)
{
    const struct bpf_lsm *self = CONTAINER_OF(lsm, struct bpf_lsm, base);
    AUTO(free_memory) struct entry *held = NULL;
    struct entry entry, next;

    if (!ARRAY_NEW(held, self->n_held))
        return;
    for (size_t h = 0; h < self->n_held; h++)
        held[h] = reference_entry(&self->held[h]);
    qsort(held, self->n_held, sizeof *held, compare_entries);
    for (uint64_t h = 0, uses = 1; h < self->n_held; h++, uses++) {
        if (h + 1 < self->n_held && compare_entries(&held[h], &held[h + 1]) == 0)
            continue;
        bpf_map_update_elem(self->fds.entries, &held[h], &uses, BPF_ANY);
        uses = 0;
    }
    for (int end = bpf_map_get_next_key(self->fds.entries, NULL, &next); !end;) {
        entry = next;
        end = bpf_map_get_next_key(self->fds.entries, &entry, &next);
        if (entry.kind != ENTRY_PMU &&
            !bsearch(&entry, held, self->n_held, sizeof *held, compare_entries))
            bpf_map_delete_elem(self->fds.entries, &entry);
    }
}
