/* SPDX-License-Identifier: MIT */
/*
 * Resolves the names in metrics' expressions. All the metrics of one request share a list of steps,
 * so each metric and each event is compiled once, however many others name it.
 */
#pragma once

#include "daemon/events/event_list.h"
#include "daemon/events/expression.h"
#include "daemon/events/metric_index.h"

/* An event or a literal. One that is missing matters only if a formula still has it after folding.
 */
struct operand {
    char *name;
    struct event_list list; /* one event, unless `problem` is set or the name is a literal */
    char *problem;
    bool is_absent; /* the problem is that this machine lacks something */
    int step;
};

struct compiled_metric {
    const struct table_metric *metric;
    int step; /* negative while the metric is being compiled */
};

struct metric_compiler {
    struct expression expression; /* the args[0] of a FORMULA_EVENT is an index into `operands` */
    struct metric_index index;
    unsigned n_cpus;
    bool is_core_wide;
    struct operand *operands;
    size_t n_operands;
    struct compiled_metric *compiled;
    size_t n_compiled;
    const struct table_metric *current;
};

/* Call metric_compiler_clear() in every case. */
int metric_compiler_init(struct metric_compiler *compiler, const struct metric_site *site,
                         bool is_core_wide, struct errmsg *errmsg);
void metric_compiler_clear(struct metric_compiler *compiler);

/* Returns the step with the metric's value before its unit's scale, or a negative errno. */
int metric_compile(struct metric_compiler *compiler, const struct table_metric *metric,
                   struct errmsg *errmsg);

/* Returns the index of an event's operand, or a negative errno. Equal events have one operand. */
int metric_compiler_find_event(struct metric_compiler *compiler, const char *text,
                               struct errmsg *errmsg);

/* Returns whether the error says nothing about the metric, so that the whole request must fail. */
static inline bool metric_error_is_passing(int error)
{
    return error == -ENOMEM || error == -EINPROGRESS;
}
