/* SPDX-License-Identifier: MIT */
#include "daemon/events/metric_compiler.h"

#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/events/cpuid.h"
#include "daemon/events/literal.h"

/* This stands for -EINVAL from a metric that another one names. */
enum {
    ALREADY_NAMED = -EBADMSG,
};

static const char *const time_names[PMUC_TIMES] = {[PMUC_DURATION_TIME] = "duration_time",
                                                   [PMUC_USER_TIME] = "user_time",
                                                   [PMUC_SYSTEM_TIME] = "system_time"};

static void operand_clear(struct operand *operand)
{
    free(operand->name);
    free(operand->problem);
    event_list_clear(&operand->list);
}

static int compiler_find_operand(const struct metric_compiler *compiler, const char *name)
{
    for (size_t i = 0; i < compiler->n_operands; i++)
        if (strcmp(compiler->operands[i].name, name) == 0)
            return (int)i;
    return -ENOENT;
}

/* Takes over the operand, and gives it a step unless it has one. Returns its index. */
static int compiler_add_operand(struct metric_compiler *compiler, struct operand operand,
                                const char *name, const char *problem, struct errmsg *errmsg)
{
    const size_t index = compiler->n_operands;

    operand.name = strdup(name);
    operand.problem = problem ? strdup(problem) : NULL;
    if (!operand.name || (problem && !operand.problem) || !ARRAY_GROW(compiler->operands, index))
        operand.step = errmsg_no_memory(errmsg);
    else if (operand.step < 0)
        operand.step = expression_add(
            &compiler->expression,
            (struct formula_step){.op = FORMULA_EVENT, .args = {(uint16_t)index}}, errmsg);
    if (operand.step < 0) {
        operand_clear(&operand);
        return operand.step;
    }
    compiler->operands[compiler->n_operands++] = operand;
    return (int)index;
}

static bool events_equal(const struct event *a, const struct event *b)
{
    bool equal = a->n_parts == b->n_parts && a->parts->source;

    for (size_t p = 0; equal && p < a->n_parts; p++)
        equal = a->parts[p].source == b->parts[p].source &&
                encoding_equal(&a->parts[p].encoding, &b->parts[p].encoding);
    return equal;
}

static int compiler_add_event(struct metric_compiler *compiler, const char *text,
                              struct errmsg *errmsg)
{
    struct operand operand = {.step = -1};
    int error = event_list_parse(&operand.list, text, compiler->index.catalog, errmsg);

    if (metric_error_is_passing(error))
        return error;
    operand.is_absent = operand.list.awaits_pmu;
    if (!error && operand.list.n_events > 1) {
        event_list_clear(&operand.list);
        error = errmsg_set(errmsg, -EINVAL, "'%.96s' is several events; name one", text);
    }
    for (size_t i = 0; !error && operand.step < 0 && i < compiler->n_operands; i++)
        if (compiler->operands[i].list.n_events &&
            events_equal(compiler->operands[i].list.events, operand.list.events))
            operand.step = compiler->operands[i].step;
    return compiler_add_operand(compiler, operand, text, error ? errmsg->text : NULL, errmsg);
}

int metric_compiler_find_event(struct metric_compiler *compiler, const char *text,
                               struct errmsg *errmsg)
{
    int index = compiler_find_operand(compiler, text);

    if (index < 0)
        index = compiler_add_event(compiler, text, errmsg);
    return index < 0 ? index : compiler->expression.steps[compiler->operands[index].step].args[0];
}

static int compiler_resolve_literal(struct metric_compiler *compiler, const char *name,
                                    struct errmsg *errmsg)
{
    const bool is_core_wide = strcasecmp(name, "#core_wide") == 0;
    struct operand operand = {.is_absent = true, .step = -1};
    int index = compiler_find_operand(compiler, name);
    double value;

    if (index >= 0)
        return compiler->operands[index].step;
    if (is_core_wide)
        value = compiler->is_core_wide;
    else if (literal_find(name, compiler->index.catalog, compiler->n_cpus, &value, errmsg) < 0)
        return -EINVAL;
    if (isnan(value))
        errmsg_write(errmsg, "this machine does not tell the value of %s", name);
    else if ((operand.step = expression_add_number(&compiler->expression, value, errmsg)) < 0)
        return operand.step;
    index =
        compiler_add_operand(compiler, operand, name, isnan(value) ? errmsg->text : NULL, errmsg);
    return index < 0 ? index : compiler->operands[index].step;
}

static struct compiled_metric *compiler_find_compiled(const struct metric_compiler *compiler,
                                                      const struct table_metric *metric)
{
    for (size_t i = 0; i < compiler->n_compiled; i++)
        if (compiler->compiled[i].metric == metric)
            return &compiler->compiled[i];
    return NULL;
}

static bool compiler_is_within(const struct metric_compiler *compiler,
                               const struct table_metric *metric)
{
    const struct compiled_metric *compiled = compiler_find_compiled(compiler, metric);

    return compiled && compiled->step < 0;
}

/* Returns the step of the vendor's metric that the current one means by `name`, or -ENOENT. */
static int compiler_resolve_vendor_metric(struct metric_compiler *compiler, const char *name,
                                          struct errmsg *errmsg)
{
    const char *core_type = metric_core_type(compiler->current);
    const struct table_metric *metric, *found = NULL;
    const int error = metric_index_load(&compiler->index, errmsg);

    if (error)
        return error;
    for (size_t i = compiler->index.n_own; (metric = metric_index_at(&compiler->index, i)); i++) {
        if (strcasecmp(metric->name, name) != 0 || compiler_is_within(compiler, metric) ||
            (*core_type && *metric_core_type(metric) && strcmp(metric->pmu, core_type) != 0))
            continue;
        if (found && strcmp(metric_core_type(found), metric_core_type(metric)) != 0)
            return errmsg_set(errmsg, -EINVAL,
                              "the metric '%s' differs by core type; write out its expression",
                              name);
        found = found ? found : metric;
    }
    return found ? metric_compile(compiler, found, errmsg) : -ENOENT;
}

/*
 * In the site's metrics a name is first the site's metric, then an event, and then the vendor's
 * metric, so that the tables are read only if need be. The vendor's metrics never see the site's.
 */
static int compiler_resolve_value(struct metric_compiler *compiler, const char *name,
                                  struct errmsg *errmsg)
{
    const struct metric_index *index = &compiler->index;
    const bool in_own = metric_index_find_own(index, compiler->current->name) == compiler->current;
    const struct table_metric *own = in_own ? metric_index_find_own(index, name) : NULL;

    for (size_t t = 0; t < PMUC_TIMES; t++)
        if (strcasecmp(name, time_names[t]) == 0)
            return expression_add(&compiler->expression,
                                  (struct formula_step){.op = FORMULA_TIME, .args = {(uint16_t)t}},
                                  errmsg);
    if (own && !compiler_is_within(compiler, own))
        return metric_compile(compiler, own, errmsg);

    int step = in_own ? -ENOENT : compiler_resolve_vendor_metric(compiler, name, errmsg);
    if (step != -ENOENT)
        return step;
    const int event = metric_compiler_find_event(compiler, name, errmsg);
    if (event < 0)
        return event;
    if (in_own && compiler->operands[event].problem)
        step = compiler_resolve_vendor_metric(compiler, name, errmsg);
    if (step == -ENOENT && own && compiler->operands[event].problem)
        return errmsg_set(errmsg, -EINVAL, "'%s' is defined by itself; end the loop with an event",
                          name);
    return step == -ENOENT ? compiler->operands[event].step : step;
}

static int compiler_resolve(struct expression *expression, enum name_use use, const char *name,
                            struct errmsg *errmsg)
{
    struct metric_compiler *compiler = CONTAINER_OF(expression, struct metric_compiler, expression);

    if (use == USE_VALUE)
        return compiler_resolve_value(compiler, name, errmsg);
    if (use == USE_LITERAL)
        return compiler_resolve_literal(compiler, name, errmsg);

    const int found = use == USE_CPUID ? metric_index_load(&compiler->index, errmsg)
                                       : metric_compiler_find_event(compiler, name, errmsg);
    if (found < 0)
        return found;
    if (use == USE_CPUID)
        return expression_add_number(expression, cpuid_matches(name, compiler->index.tables->cpuid),
                                     errmsg);

    const struct operand *operand = &compiler->operands[found];
    const struct event *event = operand->list.events;
    if (use == USE_HAS_EVENT)
        return expression_add_number(expression, event && event->parts->source, errmsg);
    return event && event->parts->source
               ? expression_add_number(expression, (double)event->n_parts, errmsg)
               : operand->step;
}

int metric_compile(struct metric_compiler *compiler, const struct table_metric *metric,
                   struct errmsg *errmsg)
{
    const struct compiled_metric *known = compiler_find_compiled(compiler, metric);
    const struct table_metric *outer = compiler->current;
    const size_t index = compiler->n_compiled;

    if (known)
        return known->step;
    if (!ARRAY_GROW(compiler->compiled, index))
        return errmsg_no_memory(errmsg);
    compiler->compiled[compiler->n_compiled++] = (struct compiled_metric){metric, -1};
    compiler->current = metric;

    const int step = expression_parse(&compiler->expression, metric->expression, errmsg);
    compiler->current = outer;
    compiler->compiled[index] = (struct compiled_metric){step < 0 ? NULL : metric, step};
    /* Only the innermost metric is named, since that is the one to mend. */
    if (step == -EINVAL)
        errmsg_write(errmsg, "%s: metric '%s': %s", metric->file, metric->name, errmsg->text);
    if (step == -EINVAL || step == ALREADY_NAMED)
        return outer ? ALREADY_NAMED : -EINVAL;
    return step;
}

int metric_compiler_init(struct metric_compiler *compiler, const struct metric_site *site,
                         bool is_core_wide, struct errmsg *errmsg)
{
    *compiler = (struct metric_compiler){.expression.resolve = compiler_resolve,
                                         .n_cpus = site->n_cpus,
                                         .is_core_wide = is_core_wide};
    return metric_index_init(&compiler->index, site, errmsg);
}

void metric_compiler_clear(struct metric_compiler *compiler)
{
    for (size_t i = 0; i < compiler->n_operands; i++)
        operand_clear(&compiler->operands[i]);
    free(compiler->operands);
    free(compiler->compiled);
    free(compiler->expression.steps);
    metric_index_clear(&compiler->index);
}
