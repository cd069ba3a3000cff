/* SPDX-License-Identifier: MIT */
/* The daemon's half of the fence: attaches fence.bpf.c, and keeps its maps in step with holds. */
#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/bpf/fence_maps.h"
#include "daemon/pmu/bpf/loader.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/linux/proc.h"

LOADER_EMBED(fence_image);

static const char *const programs[] = {"fence_check", "fence_bequeath"};

/* What one hold has added to the map `entries`. */
struct admission {
    struct list link;
    uint64_t lease;
    struct entry *entries;
    size_t n_entries;
};

struct bpf_fence {
    struct lsm base;
    struct bpf_object *object;
    struct bpf_link *links[COUNT_OF(programs)];
    int entries, badges; /* the object's descriptors */
    uint64_t last_token;
    struct list admissions;
};

static int fence_add_entry(struct bpf_fence *self, const struct entry *entry)
{
    uint64_t uses = 0;
    const int error = bpf_map_lookup_elem(self->entries, entry, &uses);

    uses++;
    return error && error != -ENOENT ? error
                                     : bpf_map_update_elem(self->entries, entry, &uses, BPF_ANY);
}

static void fence_drop_entry(struct bpf_fence *self, const struct entry *entry)
{
    uint64_t uses = 0;

    /* If the count cannot be lowered, shutting too many out is the lesser harm. */
    if (bpf_map_lookup_elem(self->entries, entry, &uses) < 0 || --uses == 0 ||
        bpf_map_update_elem(self->entries, entry, &uses, BPF_EXIST) < 0)
        bpf_map_delete_elem(self->entries, entry);
}

/* The token of the process that `task` is a thread of; it gets one now if it has none. */
static int fence_token_of(struct bpf_fence *self, pid_t task, uint64_t *token)
{
    AUTO(close_fd) int dir = proc_open(task);
    struct proc_status status;
    struct badge badge = {0};
    int error = dir < 0 ? dir : proc_read_status(dir, &status);

    if (error)
        return error;
    AUTO(close_fd) int pidfd = pidfd_of(status.process);
    if (pidfd < 0)
        return pidfd;
    /* If the task is still there, the pid had not gone to another process. */
    error = proc_read_status(dir, &status);
    if (!error)
        error = bpf_map_lookup_elem(self->badges, &pidfd, &badge);
    if (error == -ENOENT || (!error && !badge.token)) {
        badge.token = ++self->last_token;
        error = bpf_map_update_elem(self->badges, &pidfd, &badge, BPF_ANY);
    }
    *token = badge.token;
    return error == -ENOENT ? -ESRCH : error;
}

static int admission_add(struct admission *admission, struct bpf_fence *self, enum entry_kind kind,
                         uint64_t id)
{
    const struct entry entry = {kind, id};

    if (!ARRAY_GROW(admission->entries, admission->n_entries))
        return -ENOMEM;
    const int error = fence_add_entry(self, &entry);
    if (!error)
        admission->entries[admission->n_entries++] = entry;
    return error;
}

/* A process that has gone needs no pass. */
static int admission_add_process(struct admission *admission, struct bpf_fence *self,
                                 enum entry_kind kind, pid_t task)
{
    uint64_t token = 0;
    const int error = task > 0 ? fence_token_of(self, task, &token) : -ESRCH;

    if (error)
        return error == -ESRCH ? 0 : error;
    return admission_add(admission, self, kind, token);
}

static int admission_fill(struct admission *admission, struct bpf_fence *self,
                          const struct lsm_exemption *exemption)
{
    int error = admission_add_process(admission, self, ENTRY_OWNER, exemption->owner);

    if (!error)
        error = admission_add_process(admission, self, ENTRY_TARGET, exemption->target);
    if (!error && exemption->cgroup)
        error = admission_add(admission, self, ENTRY_CGROUP, exemption->cgroup);
    if (exemption->cpus)
        cpuset_each(cpu, exemption->cpus)
            if (!error)
                error = admission_add(admission, self, ENTRY_CPU, (uint64_t)cpu);
    return error;
}

static void admission_free(struct admission *admission, struct bpf_fence *self)
{
    for (size_t e = 0; e < admission->n_entries; e++)
        fence_drop_entry(self, &admission->entries[e]);
    list_remove(&admission->link);
    free(admission->entries);
    free(admission);
}

static int fence_admit(struct lsm *lsm, const struct lsm_exemption *exemption,
                       struct errmsg *errmsg)
{
    struct bpf_fence *self = CONTAINER_OF(lsm, struct bpf_fence, base);
    struct admission *admission = calloc(1, sizeof(*admission));

    if (!admission)
        return errmsg_no_memory(errmsg);
    admission->lease = exemption->lease;
    list_append(&self->admissions, &admission->link);

    const int error = admission_fill(admission, self, exemption);
    if (!error)
        return 0;
    admission_free(admission, self);
    if (error == -E2BIG)
        return errmsg_set(errmsg, -ENOSPC,
                          "the kernel's list of holds is full; try again when one has ended");
    return errmsg_set(errmsg, error,
                      "cannot tell the kernel to let this hold's tool open events: %s; try again",
                      strerror(-error));
}

static void fence_expel(struct lsm *lsm, uint64_t lease)
{
    struct bpf_fence *self = CONTAINER_OF(lsm, struct bpf_fence, base);

    list_each_safe(admission, &self->admissions, struct admission, link)
        if (admission->lease == lease)
            admission_free(admission, self);
}

static void fence_free(struct lsm *lsm)
{
    struct bpf_fence *self = CONTAINER_OF(lsm, struct bpf_fence, base);

    for (size_t p = 0; p < COUNT_OF(programs); p++)
        bpf_link__destroy(self->links[p]);
    list_each_safe(admission, &self->admissions, struct admission, link)
        admission_free(admission, self);
    loader_close(&self->object);
    free(self);
}

static int fence_set_role(struct bpf_fence *self, enum role role, struct errmsg *errmsg)
{
    AUTO(close_fd) int pidfd = pidfd_of(getpid());
    const struct badge badge = {.role = role};
    const int error =
        pidfd < 0 ? pidfd : bpf_map_update_elem(self->badges, &pidfd, &badge, BPF_ANY);

    return error
               ? errmsg_set(errmsg, error, "the broker cannot make itself known to the kernel (%s)",
                            strerror(-error))
               : 0;
}

static int fence_cover(struct lsm *lsm, uint32_t type, bool on)
{
    struct bpf_fence *self = CONTAINER_OF(lsm, struct bpf_fence, base);
    const struct entry entry = {ENTRY_SCARCE, type};

    if (on)
        return fence_add_entry(self, &entry);
    fence_drop_entry(self, &entry);
    return 0;
}

static int fence_list_scarce(struct bpf_fence *self, const uint32_t *types, size_t n,
                             struct errmsg *errmsg)
{
    int error = 0;

    for (size_t t = 0; t < n && !error; t++)
        error = fence_cover(&self->base, types[t], true);
    return error ? errmsg_set(errmsg, error, "the kernel does not take the list of PMUs (%s)",
                              strerror(-error))
                 : 0;
}

static int fence_attach(struct bpf_fence *self, struct errmsg *errmsg)
{
    for (size_t p = 0; p < COUNT_OF(programs); p++) {
        self->links[p] =
            bpf_program__attach(bpf_object__find_program_by_name(self->object, programs[p]));
        if (!self->links[p])
            return errmsg_set(errmsg, -EOPNOTSUPP,
                              "the kernel does not attach BPF programs to LSM hooks (%m)");
    }
    return 0;
}

/* Opens and closes a software event, which every machine has. */
static int try_event(bool backward)
{
    struct perf_event_attr attr = perf_dummy_attr(PMU_DISABLED);

    attr.write_backward = backward;
    AUTO(close_fd) int fd = perf_open(&attr, 0, -1, -1);
    return fd < 0 ? fd : 0;
}

/* Without "bpf" among the active LSMs a program attaches, and is never called. */
static int fence_prove(struct bpf_fence *self, struct errmsg *errmsg)
{
    const int forward = try_event(false), backward = try_event(true);
    int error = fence_set_role(self, ROLE_BROKER, errmsg);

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

static int fence_raise(struct bpf_fence *self, const uint32_t *types, size_t n,
                       struct errmsg *errmsg)
{
    int error = loader_open(&self->object, &fence_image, errmsg);

    if (!error)
        error = loader_load(self->object, errmsg);
    if (error)
        return error;
    self->entries = bpf_object__find_map_fd_by_name(self->object, "entries");
    self->badges = bpf_object__find_map_fd_by_name(self->object, "badges");
    error = fence_list_scarce(self, types, n, errmsg);
    if (!error)
        error = fence_set_role(self, ROLE_ON_TRIAL, errmsg);
    if (!error)
        error = fence_attach(self, errmsg);
    return error ? error : fence_prove(self, errmsg);
}

int bpf_lsm_new(struct lsm **lsm, const uint32_t *types, size_t n, struct errmsg *errmsg)
{
    static const struct lsm_ops ops = {fence_cover, fence_admit, fence_expel, fence_free};
    struct bpf_fence *self = calloc(1, sizeof(*self));
    struct errmsg cause;

    if (!self)
        return errmsg_no_memory(errmsg);
    self->base.ops = &ops;
    list_init(&self->admissions);

    const int error = fence_raise(self, types, n, &cause);
    if (error) {
        fence_free(&self->base);
        return errmsg_set(errmsg, error,
                          "'ownership = enforce' cannot be had: %s; start the broker as root, on a "
                          "kernel with BTF and CONFIG_BPF_LSM (on arm64, Linux 6.4 or later) that "
                          "has 'bpf' in its lsm= list, or remove the setting",
                          cause.text);
    }
    *lsm = &self->base;
    return 0;
}
