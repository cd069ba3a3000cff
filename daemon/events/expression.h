/* SPDX-License-Identifier: MIT */
/*
 * Compiles perf's expression language to the steps of proto/formula.h. Constants are folded, so a
 * branch that this machine never takes needs no events.
 */
#pragma once

#include "daemon/base/errmsg.h"
#include "proto/formula.h"

enum {
    EXPRESSION_DEPTH_MAX = 128, /* nested brackets and signs, in a metric and those that it names */
};

/* Where a name stands in an expression. */
enum name_use {
    USE_VALUE,   /* an event, a time or another metric */
    USE_LITERAL, /* the name starts with # */
    USE_SOURCE_COUNT,
    USE_HAS_EVENT,
    USE_CPUID,
};

/* Several expressions may share one list of steps. The caller sets `resolve` and frees `steps`. */
struct expression {
    /* Returns the step that a name stands for, or a negative errno. It may call the functions
     * below. */
    int (*resolve)(struct expression *expression, enum name_use use, const char *name,
                   struct errmsg *errmsg);
    struct formula_step *steps;
    size_t n_steps;
    unsigned depth;
};

/* These return the index of the step that has the result, or a negative errno. */
int expression_parse(struct expression *expression, const char *text, struct errmsg *errmsg);
int expression_add(struct expression *expression, struct formula_step step, struct errmsg *errmsg);

static inline int expression_add_number(struct expression *expression, double number,
                                        struct errmsg *errmsg)
{
    return expression_add(expression, (struct formula_step){.number = number}, errmsg);
}
