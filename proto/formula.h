/* SPDX-License-Identifier: MIT */
/*
 * A formula is a metric's expression as a list of steps. Each step uses only earlier ones, and the
 * last step is the result. The broker compiles formulas, and the library runs them on rows.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* These numbers are on the wire. */
enum formula_op {
    FORMULA_NUMBER,
    FORMULA_EVENT, /* args[0] is the event's index in the metrics' list */
    FORMULA_TIME,  /* args[0] is an enum pmuc_time */
    FORMULA_IF,    /* args[0] if args[1], else args[2] */
    FORMULA_ADD,
    FORMULA_SUBTRACT,
    FORMULA_MULTIPLY,
    FORMULA_DIVIDE,
    FORMULA_REMAINDER,
    FORMULA_RATIO, /* perf's d_ratio: a division that gives 0 if the divisor is 0 */
    FORMULA_MIN,
    FORMULA_MAX,
    FORMULA_LESS,
    FORMULA_GREATER,
    FORMULA_AND,
    FORMULA_OR,
    FORMULA_XOR,
    FORMULA_OPS,
};

/* This struct has no padding, and goes on the wire as it is. */
struct formula_step {
    uint16_t op;      /* enum formula_op */
    uint16_t args[3]; /* the indexes of earlier steps */
    double number;    /* the step's value; in a compiled formula, only for FORMULA_NUMBER */
};

enum {
    FORMULA_STEPS_MAX = 3500, /* so that a metric fits in a packet */
};

/* Returns how many of a step's `args` are earlier steps. */
static inline unsigned formula_arity(const struct formula_step *step)
{
    return step->op < FORMULA_IF ? 0 : step->op == FORMULA_IF ? 3 : 2;
}

/*
 * Sets `number` in the steps from `first` up to `end` that have arguments. NaN stands for a value
 * that is undefined, and spreads to each step whose value depends on it.
 */
void formula_run(struct formula_step *steps, size_t first, size_t end);
