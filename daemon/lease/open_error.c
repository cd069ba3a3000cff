/* SPDX-License-Identifier: MIT */
#include "daemon/lease/open_error.h"

#include "daemon/base/open_error.h"
#include "daemon/lease/trace.h"

int lease_explain_open(const struct lease *lease, int error, struct errmsg *errmsg)
{
    size_t needed = 0;

    if (lease_traces(lease)) {
        error = lease_explain_trace(lease, error, errmsg);
        return error == -EBUSY ? -EBUSY_FOR_NOW : error;
    }
    if (error == -ENOSPC)
        return errmsg_set(
            errmsg, -EBUSY_FOR_NOW,
            "not enough debug registers: a debugger holds some, or a lease on a "
            "process that the target was orphaned from; ask for fewer, or make the lease flexible");
    if (lease->cgroup_set && (error == -ENOENT || error == -EBADF))
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "the kernel cannot open events on that cgroup: its perf_event controller "
                          "is mounted on a v1 hierarchy, or not yet in use; unmount it, or enable "
                          "any controller in the root's cgroup.subtree_control");
    error = errmsg_explain_open(error, errmsg);
    for (size_t e = 0; (error == -EMFILE || error == -EDQUOT) && e < lease->n_entries; e++)
        for (size_t g = 0; g < lease->entries[e]->set.n_groups; g++)
            needed += lease->entries[e]->set.groups[g].n_events * lease->entries[e]->set.n_cpus;
    if (needed)
        errmsg_append(errmsg, " (this lease needs %zu%s)", needed,
                      lease->target ? " for each thread" : "");
    if (error == -EMFILE && lease->context->counters.descriptors->limit < SIZE_MAX)
        errmsg_append(errmsg, "; all leases together may have %zu",
                      lease->context->counters.descriptors->limit);
    return error;
}
