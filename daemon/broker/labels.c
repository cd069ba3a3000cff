/* SPDX-License-Identifier: MIT */
#include "daemon/broker/labels.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "proto/labels.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"

static struct labelled_cgroup *broker_find_labelled(struct broker *broker, uint64_t id)
{
    return TABLE_FIND(&broker->labels.by_id, id, struct labelled_cgroup, entry);
}

static void labelled_cgroup_free(struct broker *broker, struct labelled_cgroup *labelled)
{
    table_remove(&broker->labels.by_id, &labelled->entry);
    list_remove(&labelled->link);
    saver_forget(broker->backend->saver, &labelled->saved);
    free(labelled);
}

static int labels_check(uint64_t id, const char *text, struct errmsg *errmsg)
{
    struct cgroup_label label;
    const char *rest = text;

    if (!id || id != saved_key_number(id))
        return errmsg_set(errmsg, -EINVAL,
                          "bad request: %" PRIu64
                          " is no cgroup's id; give the inode number of its directory",
                          id);
    if (strlen(text) > LABELS_TEXT_MAX)
        return errmsg_set(errmsg, -EINVAL, "bad request: a cgroup's labels may have %d bytes",
                          LABELS_TEXT_MAX);
    for (unsigned n = 1; labels_next(&rest, &label); n++) {
        char key[LABEL_KEY_MAX + 1];

        if (n > LABELS_MAX)
            return errmsg_set(errmsg, -EINVAL, "bad request: a cgroup may have %d labels",
                              LABELS_MAX);
        if (!strspn(label.key, LETTERS) || label.key_length > LABEL_KEY_MAX ||
            label.key[strspn(label.key, LETTERS "0123456789_")] != '=')
            return errmsg_set(errmsg, -EINVAL,
                              "bad request: label %u is not KEY=VALUE, with a KEY of at most %d "
                              "characters from a-z, 0-9 and _ that starts with a letter",
                              n, LABEL_KEY_MAX);
        snprintf(key, sizeof key, "%.*s", label.key_length, label.key);
        if (labels_find(text, key).key != label.key)
            return errmsg_set(errmsg, -EINVAL, "bad request: the label '%s' is given twice", key);
    }
    return 0;
}

static void broker_keep_labels(struct broker *broker, uint64_t id)
{
    struct labelled_cgroup *labelled = broker_find_labelled(broker, id);

    if (labelled)
        labelled->is_in_use = true;
}

/* If the hierarchy cannot be listed in full, the labels of unlisted cgroups go only to make room.
 */
static void broker_sweep_labels(struct broker *broker, bool is_full)
{
    struct cgroups *cgroups = broker->backend->cgroups;
    AUTO(free_memory) uint64_t *ids = NULL;
    size_t n_ids = 0;
    const bool is_listed = cgroups->ops->list_ids(cgroups, &ids, &n_ids) == 0;

    for (size_t i = 0; i < n_ids; i++)
        broker_keep_labels(broker, ids[i]);
    list_each(lease, &broker->leases, const struct lease, link)
        list_each(cgrp, &lease->cgroups, const struct lease_cgroup, link)
            broker_keep_labels(broker, cgrp->id);
    list_each_safe(labelled, &broker->labels.all, struct labelled_cgroup, link) {
        if (labelled->is_in_use || !(is_listed || is_full))
            labelled->is_in_use = false;
        else
            labelled_cgroup_free(broker, labelled);
    }
    broker->labels.n_kept = broker->labels.by_id.n_entries;
    broker->labels.next_full_sweep = is_full ? pmu_now(broker->backend->pmu) + SECOND : 0;
}

static int broker_make_room_for_labels(struct broker *broker, struct errmsg *errmsg)
{
    const struct cgroup_labels *labels = &broker->labels;
    const bool is_full = labels->by_id.n_entries >= LABELLED_CGROUPS_MAX;
    const bool is_due =
        is_full ? pmu_now(broker->backend->pmu) >= labels->next_full_sweep
                : labels->by_id.n_entries >=
                      labels->n_kept + MAX(labels->n_kept, (size_t)LABELLED_CGROUPS_SLACK);

    /* While the broker is behind, a cgroup that is gone may be about to get its rows. */
    if (is_due && !broker->cgroups_are_behind)
        broker_sweep_labels(broker, is_full);
    if (labels->by_id.n_entries < LABELLED_CGROUPS_MAX)
        return 0;
    return errmsg_set(errmsg, -ENOSPC,
                      "the broker keeps labels for %d cgroups already; try again when some have "
                      "been removed",
                      LABELLED_CGROUPS_MAX);
}

static int broker_store_labels(struct broker *broker, uint64_t id, const char *text,
                               struct errmsg *errmsg)
{
    struct labelled_cgroup *old = broker_find_labelled(broker, id);
    const size_t size = strlen(text) + 1;
    struct labelled_cgroup *labelled = *text ? malloc(sizeof *labelled + size) : NULL;

    if (*text && !labelled)
        return errmsg_no_memory(errmsg);
    if (old)
        labelled_cgroup_free(broker, old);
    if (!labelled)
        return 0;
    *labelled = (struct labelled_cgroup){.saved.key = saved_key(SAVED_LABELS, id)};
    memcpy(labelled->text, text, size);
    table_add(&broker->labels.by_id, &labelled->entry, id);
    list_append(&broker->labels.all, &labelled->link);
    saver_note_change(broker->backend->saver, &labelled->saved, SAVED_LABELS);
    return 0;
}

int broker_label_cgroup(struct broker *broker, uint64_t id, const char *text, struct errmsg *errmsg)
{
    int error = labels_check(id, text, errmsg);

    if (!error && !broker->backend->cgroups)
        error = errmsg_set(errmsg, -EOPNOTSUPP, "a simulated machine has no cgroups to label");
    if (error || strcmp(text, broker_cgroup_labels(broker, id)) == 0)
        return error;
    if (!broker_find_labelled(broker, id))
        error = broker_make_room_for_labels(broker, errmsg);
    return error ? error : broker_store_labels(broker, id, text, errmsg);
}

int broker_restore_labels(struct broker *broker, uint64_t id, const char *text,
                          struct errmsg *errmsg)
{
    const int error = labels_check(id, text, errmsg);

    return error ? error : broker_store_labels(broker, id, text, errmsg);
}

void broker_clear_labels(struct broker *broker)
{
    list_each_safe(labelled, &broker->labels.all, struct labelled_cgroup, link)
        labelled_cgroup_free(broker, labelled);
}

const char *broker_cgroup_labels(struct broker *broker, uint64_t id)
{
    const struct labelled_cgroup *labelled = broker_find_labelled(broker, id);

    return labelled ? labelled->text : "";
}

const char *broker_lease_labels(struct broker *broker, const struct lease *lease)
{
    const struct lease_cgroup *cgrp = lease_first_cgroup(lease);

    return cgrp && !lease_has_pattern(lease) ? broker_cgroup_labels(broker, cgrp->id) : "";
}

const char *broker_client_labels(struct broker *broker, const struct identity *client)
{
    struct cgroups *cgroups = broker->backend->cgroups;

    if (!cgroups || !broker->labels.by_id.n_entries)
        return "";

    AUTO(free_memory) char *path = strdup(identity_cgroup(client));
    for (char *slash; path && (slash = strrchr(path, '/')); *slash = '\0') {
        const char *text = broker_cgroup_labels(broker, cgroups->ops->find_id(cgroups, path));

        if (*text)
            return text;
    }
    return "";
}
