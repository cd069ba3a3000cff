/* SPDX-License-Identifier: MIT */
/*
 * Keeps the labels that clients give to cgroups. The broker never interprets them.
 *
 * The broker is not told when a cgroup that no lease counts is removed. So each time that the
 * number of labelled cgroups has doubled, it drops those that neither exist nor have rows.
 */
#pragma once

#include "daemon/broker/state.h"

enum {
    LABELLED_CGROUPS_MAX = 16384,
    LABELLED_CGROUPS_SLACK = 256, /* the least number of new cgroups between two sweeps */
};

struct labelled_cgroup {
    struct table_entry entry; /* the key is the cgroup's id */
    struct list link;
    struct saved saved;
    bool is_in_use; /* valid only during a sweep */
    char text[];
};

/* Replaces a cgroup's labels, or removes them if `text` is "". The caller checks the right. */
int broker_label_cgroup(struct broker *broker, uint64_t id, const char *text,
                        struct errmsg *errmsg);

/* Like broker_label_cgroup(), but never sweeps, and has no limit on the number of cgroups. */
int broker_restore_labels(struct broker *broker, uint64_t id, const char *text,
                          struct errmsg *errmsg);
void broker_clear_labels(struct broker *broker);

/* The three return "" for no labels. The text is valid until the next broker_label_cgroup(). */
const char *broker_cgroup_labels(struct broker *broker, uint64_t id);

/* Returns the labels of a lease's one cgroup, which may be gone. A pattern has none. */
const char *broker_lease_labels(struct broker *broker, const struct lease *lease);

/* Returns the labels of the client's cgroup, or else of the nearest labelled one above that. */
const char *broker_client_labels(struct broker *broker, const struct identity *client);
