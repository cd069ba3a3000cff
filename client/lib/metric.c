/* SPDX-License-Identifier: MIT */
/* Fetches metrics, and computes each one's value, status and error from a lease's rows. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "client/lib/sized.h"
#include "client/lib/snapshot.h"
#include "proto/formula.h"

int pmuc_get_metrics(struct pmuc_conn *conn, const char *names, uint32_t flags,
                     struct pmuc_snapshot **snapshot)
{
    const struct record request = {.kind = RECORD_REQUEST,
                                   .request = {.events = names, .flags = flags}};

    return snapshot_fetch(conn, WIRE_METRICS, &request, snapshot);
}

int pmuc_snapshot_metric_sized(const struct pmuc_snapshot *snapshot, size_t index,
                               struct pmuc_metric *info, size_t size)
{
    if (!snapshot || !info)
        return error_null("the snapshot and the place for its entry");

    const struct record *list = store_get(&snapshot->store, RECORD_REQUEST, 0);
    const struct record *record = store_get(&snapshot->store, RECORD_METRIC, index);
    if (!list || !record)
        return 0;

    const struct record_metric *metric = &record->metric;
    const struct pmuc_metric ours = {metric->name, metric->pmu,          metric->unit,
                                     metric->note, list->request.events, metric->n_events};
    sized_copy(info, size, &ours, sizeof ours);
    return 1;
}

/* What one step of the formula contributes to the result. */
struct term {
    bool is_used;          /* the step is in no branch that an `if` leaves out */
    struct pmuc_count row; /* for FORMULA_EVENT */
    double effect; /* how far the row's error moves the result, with the sign of its slope */
};

struct evaluation {
    struct formula_step *steps;
    struct term *terms;
    size_t n_steps;
};

static bool step_is_valid(const struct formula_step *step, size_t index, size_t n_rows)
{
    for (unsigned a = 0; a < formula_arity(step); a++)
        if (step->args[a] >= index)
            return false;
    return step->op < FORMULA_OPS && (step->op != FORMULA_EVENT || step->args[0] < n_rows) &&
           (step->op != FORMULA_TIME || step->args[0] < PMUC_TIMES);
}

static int status_severity(enum pmuc_status status)
{
    return status == PMUC_PARTIAL ? 2 : status == PMUC_NOT_COUNTED ? 3 : (int)status;
}

static double row_coverage(const struct pmuc_count *row)
{
    return row->enabled_ns ? (double)row->running_ns / (double)row->enabled_ns : 1;
}

static bool row_is_worse(const struct pmuc_count *row, const struct pmuc_count *other)
{
    return row->status != other->status
               ? status_severity(row->status) > status_severity(other->status)
               : row_coverage(row) < row_coverage(other);
}

/* Walks back from the result, and gives it the worst status of the rows that it depends on. */
static void evaluation_find_status(const struct evaluation *evaluation,
                                   struct pmuc_metric_value *result)
{
    const struct formula_step *steps = evaluation->steps;
    struct term *terms = evaluation->terms;
    const struct pmuc_count *worst = NULL;
    bool lacks_time = false;

    terms[evaluation->n_steps - 1].is_used = true;
    for (size_t s = evaluation->n_steps; s-- > 0;) {
        const struct formula_step *step = &steps[s];
        const unsigned left_out = step->op != FORMULA_IF             ? 3
                                  : steps[step->args[1]].number == 0 ? 0
                                                                     : 2;

        if (!terms[s].is_used)
            continue;
        for (unsigned a = 0; a < formula_arity(step); a++)
            terms[step->args[a]].is_used |= a != left_out;
        lacks_time |= step->op == FORMULA_TIME && isnan(step->number);
        if (step->op != FORMULA_EVENT)
            continue;
        result->reasons |= terms[s].row.reasons;
        if (!worst || row_is_worse(&terms[s].row, worst)) {
            worst = &terms[s].row;
            result->event = step->args[0];
        }
    }
    result->status = lacks_time ? PMUC_NOT_SUPPORTED : worst ? worst->status : PMUC_EXACT;
}

/* Returns the result if the step at `index` had another value. */
static double evaluation_try(const struct evaluation *evaluation, size_t index, double number)
{
    const double kept = evaluation->steps[index].number;

    evaluation->steps[index].number = number;
    formula_run(evaluation->steps, 0, evaluation->n_steps);
    evaluation->steps[index].number = kept;
    return evaluation->steps[evaluation->n_steps - 1].number;
}

/*
 * Moves one count to both ends of its interval. Unlike a derivative, that also measures a divisor
 * with a large error, and an `if` or `max` that changes sides.
 */
static double evaluation_find_effect(const struct evaluation *evaluation, size_t index,
                                     double value)
{
    const struct pmuc_count *row = &evaluation->terms[index].row;
    const double lowest = (double)row->value - row->error, seen = (double)row->raw;
    const double up = evaluation_try(evaluation, index, (double)row->value + row->error) - value;
    const double down = evaluation_try(evaluation, index, lowest > seen ? lowest : seen) - value;
    const double size = __builtin_fabs(__builtin_fabs(up) > __builtin_fabs(down) ? up : down);

    return isnan(up) || isnan(down) ? INFINITY : up < down ? -size : size;
}

/* The running times differ if the broker has broken up a weak group. */
static bool rows_ran_together(const struct pmuc_count *a, const struct pmuc_count *b)
{
    return a->group == b->group && a->running_ns == b->running_ns;
}

/*
 * Events of one group miss the same moments, so their errors have a correlation between 0 and 1,
 * which no row tells. This takes the worst case: effects of one sign add up, and those of opposite
 * signs are independent. Groups take turns, so one can be high because another is low. Their errors
 * therefore add up in full.
 */
static double evaluation_find_error(const struct evaluation *evaluation, double value)
{
    struct term *const end = evaluation->terms + evaluation->n_steps;
    double error = 0;

    for (size_t s = 0; s < evaluation->n_steps; s++)
        if (evaluation->terms[s].is_used && evaluation->terms[s].row.error > 0)
            evaluation->terms[s].effect = evaluation_find_effect(evaluation, s, value);
    for (struct term *first = evaluation->terms; first < end; first++) {
        double raising = 0, lowering = 0;

        if (first->effect == 0)
            continue;
        for (struct term *term = first; term < end; term++) {
            if (!rows_ran_together(&term->row, &first->row))
                continue;
            *(term->effect > 0 ? &raising : &lowering) += term->effect;
            term->effect = 0;
        }
        error += __builtin_sqrt(raising * raising + lowering * lowering);
    }
    return error;
}

/* Gives the steps that are events and times their values. Returns false if a step is invalid. */
static bool evaluation_fill(const struct evaluation *evaluation, const char *rows, size_t n_rows,
                            size_t row_size, const double *seconds)
{
    for (size_t s = 0; s < evaluation->n_steps; s++) {
        struct formula_step *step = &evaluation->steps[s];
        struct pmuc_count *row = &evaluation->terms[s].row;

        if (!step_is_valid(step, s, n_rows))
            return false;
        if (step->op == FORMULA_TIME)
            step->number = seconds ? seconds[step->args[0]] : NAN;
        if (step->op != FORMULA_EVENT)
            continue;
        sized_copy(row, sizeof *row, rows + step->args[0] * row_size, row_size);
        step->number = row->status == PMUC_NOT_COUNTED || row->status == PMUC_NOT_SUPPORTED
                           ? NAN
                           : (double)row->value;
    }
    return true;
}

int pmuc_evaluate_sized(const struct pmuc_snapshot *snapshot, size_t index,
                        const struct pmuc_count *rows, size_t n_rows, const double *seconds,
                        struct pmuc_metric_value *out, size_t row_size, size_t size)
{
    if (!snapshot || !rows || !out)
        return error_null("the snapshot, the rows and the place for the value");

    const struct record *record = store_get(&snapshot->store, RECORD_METRIC, index);
    if (!record)
        return error_set(-EINVAL, "the snapshot has no metric %zu", index);
    if (n_rows != record->metric.n_events)
        return error_set(-EINVAL, "give one row for each of the metrics' %u events, not %zu",
                         record->metric.n_events, n_rows);

    struct pmuc_metric_value result = {.value = NAN, .status = PMUC_NOT_SUPPORTED, .event = -1};
    const size_t n = record->metric.formula.size / sizeof(struct formula_step);
    const struct evaluation evaluation = {calloc(n + 1, sizeof *evaluation.steps),
                                          calloc(n + 1, sizeof *evaluation.terms), n};
    int error =
        evaluation.steps && evaluation.terms ? 0 : error_set(-ENOMEM, "out of memory for a metric");

    if (!error && n > 0) {
        memcpy(evaluation.steps, record->metric.formula.start, n * sizeof *evaluation.steps);
        if (!evaluation_fill(&evaluation, (const char *)rows, n_rows, row_size, seconds))
            error = error_set(-EOPNOTSUPP, "the metric's formula needs a newer libpmuclient");
    }
    if (!error && n > 0) {
        formula_run(evaluation.steps, 0, n);
        evaluation_find_status(&evaluation, &result);
        if (result.status != PMUC_NOT_COUNTED && result.status != PMUC_NOT_SUPPORTED &&
            isfinite(evaluation.steps[n - 1].number)) {
            result.value = evaluation.steps[n - 1].number;
            result.error = evaluation_find_error(&evaluation, result.value);
        }
    }
    free(evaluation.steps);
    free(evaluation.terms);
    if (!error)
        sized_copy(out, size, &result, sizeof result);
    return error;
}
