/* SPDX-License-Identifier: MIT */
#include "client/slurm/job_leases.h"

#include <stdio.h>
#include <string.h>

struct job_label job_leases_label(const struct job_leases *leases, const char *name)
{
    struct job_label label;

    snprintf(label.text, sizeof label.text, "slurm-%u-%s", leases->job, name);
    return label;
}

static bool info_has_label(const struct pmuc_lease_info *info, const struct job_label *start)
{
    return strncmp(info->label, start->text, strlen(start->text)) == 0;
}

/* The broker gives a cgroup's path without the mount point. */
static bool info_is_on(const struct pmuc_lease_info *info, const char *directory)
{
    const size_t all = strlen(directory), path = strlen(info->cgroup);

    return path > 0 && path <= all && strcmp(directory + all - path, info->cgroup) == 0;
}

static bool info_is_live(const struct pmuc_lease_info *info)
{
    return strcmp(info->state, "ended") != 0 && strcmp(info->state, "revoked") != 0;
}

int job_leases_find(const struct job_leases *leases, uid_t uid, const char *cgroup,
                    const char *prefix, struct job_lease *found, struct reason *reason)
{
    const struct job_label start = job_leases_label(leases, prefix);
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;
    const int error = pmuc_get_status(leases->conn, &status);

    *found = (struct job_lease){.name = found->label.text + strlen(start.text) - strlen(prefix)};
    if (error)
        return reason_set(reason, error, "%s", pmuc_last_error());
    for (size_t l = 0; pmuc_snapshot_lease(status, l, &info) > 0; l++) {
        if (info.uid != uid || info.id < found->id || !info_has_label(&info, &start) ||
            !info_is_on(&info, cgroup))
            continue;
        found->id = info.id;
        found->is_live = info_is_live(&info);
        snprintf(found->label.text, sizeof found->label.text, "%s", info.label);
    }
    pmuc_snapshot_free(status);
    return 0;
}

/* The exporter still serves the final count of a site's lease that has been released. */
void job_leases_end(const struct job_leases *leases)
{
    const struct job_label start = job_leases_label(leases, "");
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;

    if (pmuc_get_status(leases->conn, &status) < 0)
        return;
    for (size_t l = 0; pmuc_snapshot_lease(status, l, &info) > 0; l++) {
        if ((info.uid != leases->uid && info.uid != 0) || !info_has_label(&info, &start))
            continue;
        if (info.lifetime == PMUC_DETACHED)
            pmuc_release_detached(leases->conn, info.id);
        else
            pmuc_revoke(leases->conn, info.id);
    }
    pmuc_snapshot_free(status);
}
