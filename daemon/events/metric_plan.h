/* SPDX-License-Identifier: MIT */
/* Turns the names of metrics and their groups into one event list, and a formula for each metric.
 */
#pragma once

#include "daemon/events/metric_index.h"
#include "proto/formula.h"

enum {
    METRIC_PLAN_MAX = 1024, /* metrics in one plan */
};

struct planned_metric {
    char *name; /* with the modifiers that were asked for */
    const char *core_type;
    char unit[64];
    char *note; /* why this machine cannot compute the metric, which then has no steps; or NULL */
    struct formula_step *steps;
    size_t n_steps;
};

/* A plan borrows strings from the tables and the settings, until the event loop's turn ends. */
struct metric_plan {
    struct planned_metric *metrics;
    size_t n_metrics;
    char *events; /* never empty */
    size_t n_events;
    bool awaits_tables; /* the plan failed on a name that missing tables may have */
};

struct metric_request {
    const char *names; /* [CORE_TYPE/]NAME[:MODIFIERS], with commas between them */
    uint32_t flags;    /* enum pmuc_metric_flag */
    unsigned room;     /* the core PMU's free counters, or 0 if they are not known */
};

/* Call metric_plan_clear() in every case. */
int metric_plan_make(struct metric_plan *plan, const struct metric_site *site,
                     const struct metric_request *request, struct errmsg *errmsg);
void metric_plan_clear(struct metric_plan *plan);
