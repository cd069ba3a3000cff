/* SPDX-License-Identifier: MIT */
/* The metrics of -M and --topdown, or of the standing lease that --attach names. */
#pragma once

#include <sys/resource.h>

#include "client/cli/measure/target_options.h"

enum {
    METRIC_FLAG_COUNT = 8
};

struct metric_set {
    char *names;
    int64_t topdown_level;
    bool topdown, only, not_only, no_group, no_merge, ignored;
    struct flag table[METRIC_FLAG_COUNT + 1]; /* for flags_parse(); points at the fields above */

    struct pmuc_snapshot *snapshot; /* NULL if there are no metrics */
    struct pmuc_metric *items;
    size_t count;
    double user_seconds, system_seconds; /* the command's, summed over `runs` */
    unsigned runs;
};

void metric_set_init(struct metric_set *set);
void metric_set_clear(struct metric_set *set);

/* Checks the flags, and turns --topdown into `names`. Returns 0 or -EINVAL. */
int metric_set_resolve(struct metric_set *set, const struct target_options *target,
                       const char *standing);

/* Asks the broker for the metrics. Appends their events to `*events`, unless they are standing. */
int metric_set_fetch(struct metric_set *set, struct pmuc_conn *conn,
                     const struct target_options *target, const char *standing, char **events);

/* Takes over a snapshot, which may have metrics. */
void metric_set_take(struct metric_set *set, struct pmuc_snapshot *snapshot);

/* Adds one run's times, for user_time and system_time. `usage` may be NULL. */
void metric_set_add_usage(struct metric_set *set, const struct rusage *usage);

/* Returns the first metric that this machine cannot compute, or NULL. */
const char *metric_set_find_unsupported(const struct metric_set *set);
