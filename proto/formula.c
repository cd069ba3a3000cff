/* SPDX-License-Identifier: MIT */
#include "proto/formula.h"

#include <math.h>

/* As in perf, both operands are cut to integers. */
static double integer_remainder(double a, double b)
{
    if (a <= -0x1p63 || a >= 0x1p63 || b <= -0x1p63 || b >= 0x1p63 || (int64_t)b == 0)
        return NAN;
    return (double)((int64_t)a % (int64_t)b);
}

static double binary_apply(enum formula_op op, double a, double b)
{
    /* In these cases one operand decides the result, even if the other is undefined. */
    if ((op == FORMULA_RATIO && b == 0) || (op == FORMULA_AND && (a == 0 || b == 0)))
        return 0;
    if (op == FORMULA_OR && (islessgreater(a, 0) || islessgreater(b, 0)))
        return 1;
    if (isnan(a) || isnan(b))
        return NAN;
    switch (op) {
    case FORMULA_ADD:
        return a + b;
    case FORMULA_SUBTRACT:
        return a - b;
    case FORMULA_MULTIPLY:
        return a * b;
    case FORMULA_DIVIDE:
    case FORMULA_RATIO:
        return b == 0 ? NAN : a / b;
    case FORMULA_REMAINDER:
        return integer_remainder(a, b);
    case FORMULA_MIN:
        return a < b ? a : b;
    case FORMULA_MAX:
        return a > b ? a : b;
    case FORMULA_LESS:
        return a < b;
    case FORMULA_GREATER:
        return a > b;
    case FORMULA_AND:
        return 1;
    case FORMULA_OR:
        return 0;
    case FORMULA_XOR:
        return (a == 0) != (b == 0);
    default:
        return NAN;
    }
}

void formula_run(struct formula_step *steps, size_t first, size_t end)
{
    for (struct formula_step *step = steps + first; step < steps + end; step++) {
        if (formula_arity(step) == 0)
            continue;
        const double a = steps[step->args[0]].number, b = steps[step->args[1]].number;

        if (step->op == FORMULA_IF)
            step->number = isnan(b) ? NAN : b != 0 ? a : steps[step->args[2]].number;
        else
            step->number = binary_apply((enum formula_op)step->op, a, b);
    }
}
