/* SPDX-License-Identifier: MIT */
#include "daemon/events/metric_plan.h"

#include <ctype.h>
#include <math.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/text.h"
#include "daemon/events/literal.h"
#include "daemon/events/metric_compiler.h"
#include "daemon/events/metric_groups.h"
#include "daemon/events/modifiers.h"
#include "daemon/events/suggestions.h"
#include "proto/request.h"

struct planner {
    struct metric_plan *plan;
    struct metric_compiler compiler;
    struct metric_grouping grouping;
    uint32_t flags;
    size_t n_selected; /* with repeats, which cost time too */
    struct errmsg *errmsg;
};

/* One item of a request's names. */
struct selector {
    const char *core_type, *name;
    const char *modifiers; /* with their colon, or "" */
};

static void planner_clear(struct planner *planner)
{
    metric_compiler_clear(&planner->compiler);
    free(planner->grouping.uses);
}

/* Copies the steps that `root` depends on, and numbers them afresh. */
static int planner_copy_steps(const struct planner *planner, struct planned_metric *planned,
                              size_t root)
{
    const struct formula_step *steps = planner->compiler.expression.steps;
    AUTO(free_memory) uint16_t *places = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(places, root + 1))
        return errmsg_no_memory(planner->errmsg);
    places[root] = 1;
    for (size_t s = root + 1; s-- > 0;) {
        n += places[s];
        for (unsigned a = 0; places[s] && a < formula_arity(&steps[s]); a++)
            places[steps[s].args[a]] = 1;
    }
    if (n > FORMULA_STEPS_MAX)
        return errmsg_set(planner->errmsg, -E2BIG,
                          "the metric '%s' has more than %d operands and operators; split it",
                          planned->name, FORMULA_STEPS_MAX);
    if (!ARRAY_NEW(planned->steps, n))
        return errmsg_no_memory(planner->errmsg);
    for (size_t s = 0; s <= root; s++) {
        if (!places[s])
            continue;
        struct formula_step *copy = &planned->steps[planned->n_steps];

        *copy = steps[s];
        for (unsigned a = 0; a < formula_arity(copy); a++)
            copy->args[a] = places[copy->args[a]];
        places[s] = (uint16_t)planned->n_steps++;
    }
    return 0;
}

/* A ScaleUnit is a factor and then a unit, as in "100%". The factor becomes part of the formula. */
static int planner_compile(struct planner *planner, struct planned_metric *planned,
                           const struct table_metric *metric)
{
    struct expression *expression = &planner->compiler.expression;
    char *unit = (char *)metric->scale_unit;
    const double scale = isdigit((unsigned char)*unit) || *unit == '.' ? strtod(unit, &unit) : 1;

    snprintf(planned->unit, sizeof planned->unit, "%s", unit + strspn(unit, " "));

    const int value = metric_compile(&planner->compiler, metric, planner->errmsg);
    const int factor =
        value < 0 ? value : expression_add_number(expression, scale, planner->errmsg);
    const struct formula_step product = {.op = FORMULA_MULTIPLY,
                                         .args = {(uint16_t)value, (uint16_t)factor}};
    const int root = factor < 0 ? factor : expression_add(expression, product, planner->errmsg);
    return root < 0 ? root : planner_copy_steps(planner, planned, (size_t)root);
}

/* The group is weak, so the broker finds out itself whether it fits beside the NMI watchdog. */
static bool planner_may_group(const struct planner *planner, const struct table_metric *metric)
{
    double smt = 0;

    if (strcmp(metric->constraint, "NO_GROUP_EVENTS_SMT") == 0)
        literal_find("#smt_on", planner->compiler.index.catalog, 1, &smt, planner->errmsg);
    return !(planner->flags & PMUC_METRIC_NO_GROUP) && smt == 0 &&
           strcmp(metric->constraint, "NO_GROUP_EVENTS") != 0;
}

/*
 * Adds a use for each of a formula's events, and points the event's step at it. -ENXIO: this
 * machine lacks something that the formula needs. -ENOENT: a name means nothing.
 */
static int planner_add_uses(struct planner *planner, const struct planned_metric *planned,
                            bool is_ungrouped, const char *modifiers)
{
    struct metric_compiler *compiler = &planner->compiler;
    struct metric_grouping *grouping = &planner->grouping;

    for (size_t s = 0; s < planned->n_steps; s++) {
        struct formula_step *step = &planned->steps[s];
        int index = step->args[0];

        if (step->op != FORMULA_EVENT)
            continue;
        if (*modifiers && !compiler->operands[index].problem) {
            char text[EVENT_NAME_MAX + EVENT_NAME_MAX + sizeof "{}"];

            snprintf(text, sizeof text, "{%s}%s", compiler->operands[index].name, modifiers);
            index = metric_compiler_find_event(compiler, text, planner->errmsg);
        }
        if (index < 0)
            return index;

        const struct operand *operand = &compiler->operands[index];
        if (operand->problem)
            return errmsg_set(planner->errmsg, operand->is_absent ? -ENXIO : -ENOENT, "%s",
                              operand->problem);
        if (grouping->n_uses == UINT16_MAX)
            return errmsg_set(planner->errmsg, -E2BIG, "the metrics have too many events");
        if (!ARRAY_GROW(grouping->uses, grouping->n_uses))
            return errmsg_no_memory(planner->errmsg);
        step->args[0] = (uint16_t)grouping->n_uses;
        grouping->uses[grouping->n_uses++] = (struct event_use){
            operand->list.events, planner->plan->n_metrics, .is_ungrouped = is_ungrouped};
    }
    return 0;
}

/* Returns whether an expression has a bare - between two letters, as in page-faults. */
static bool expression_has_hyphen(const char *text)
{
    for (const char *at = text; (at = strchr(at, '-')); at++)
        if (at > text && isalnum((unsigned char)at[-1]) && isalpha((unsigned char)at[1]))
            return true;
    return false;
}

/*
 * The site's metric must be right, and so must the syntax of one that is asked for by name. Any
 * other metric that fails is not supported, since the vendor's assume drivers that may be absent.
 */
static int planner_excuse(struct planner *planner, struct planned_metric *planned,
                          const struct table_metric *metric, bool is_named, int error)
{
    const struct metric_index *index = &planner->compiler.index;
    const bool is_own = metric_index_find_own(index, metric->name) == metric;
    struct errmsg *errmsg = planner->errmsg;

    if (is_own && (error == -ENOENT || error == -ENXIO) &&
        expression_has_hyphen(metric->expression))
        errmsg_write(errmsg, "write \\- for a - in a name, as in page\\-faults; %s", errmsg->text);
    if (error == -ENOENT && is_own)
        return errmsg_set(errmsg, error, "%s: metric '%s': %s", metric->file, metric->name,
                          errmsg->text);
    if (error != -ENOENT && error != -ENXIO && (error != -EINVAL || is_named || is_own))
        return error;
    planned->n_steps = 0;
    planned->note = strdup(errmsg->text);
    return planned->note ? 0 : errmsg_no_memory(errmsg);
}

static int planner_add(struct planner *planner, const struct table_metric *metric,
                       const struct selector *selector)
{
    struct metric_plan *plan = planner->plan;
    const size_t n_uses = planner->grouping.n_uses;
    AUTO(free_memory) char *name = NULL;

    if (plan->n_metrics == METRIC_PLAN_MAX || ++planner->n_selected > (size_t)2 * METRIC_PLAN_MAX)
        return errmsg_set(planner->errmsg, -E2BIG, "that is more than %d metrics; ask for fewer",
                          METRIC_PLAN_MAX);
    if (asprintf(&name, "%.200s%s", metric->name, selector->modifiers) < 0) {
        name = NULL;
        return errmsg_no_memory(planner->errmsg);
    }
    for (size_t m = 0; m < plan->n_metrics; m++)
        if (strcmp(plan->metrics[m].name, name) == 0 &&
            strcmp(plan->metrics[m].core_type, metric_core_type(metric)) == 0)
            return 0;
    if (!ARRAY_GROW(plan->metrics, plan->n_metrics))
        return errmsg_no_memory(planner->errmsg);

    struct planned_metric *planned = &plan->metrics[plan->n_metrics++];
    *planned = (struct planned_metric){.name = TAKE(name), .core_type = metric_core_type(metric)};
    int error = planner_compile(planner, planned, metric);
    if (!error)
        error = planner_add_uses(planner, planned, !planner_may_group(planner, metric),
                                 selector->modifiers);
    if (!error)
        return 0;
    planner->grouping.n_uses = n_uses;
    return planner_excuse(planner, planned, metric, strcasecmp(metric->name, selector->name) == 0,
                          error);
}

static int planner_explain_unknown(struct planner *planner, const char *name)
{
    const struct metric_index *index = &planner->compiler.index;
    struct suggestions suggestions = {.typed = name};
    const struct table_metric *metric;

    errmsg_write(planner->errmsg, "this CPU has no metric or metric group '%.96s'", name);
    for (size_t i = 0; (metric = metric_index_at(index, i)); i++)
        suggestions_offer(&suggestions, metric->name);
    suggestions_append(&suggestions, planner->errmsg);
    planner->plan->awaits_tables = index->tables->is_missing || index->tables->is_damaged;
    errmsg_append(planner->errmsg, "; %s",
                  *index->tables->problem.text
                      ? index->tables->problem.text
                      : "see 'pmuctl list metric' and 'pmuctl list metricgroup'");
    return -ENOENT;
}

static int planner_select(struct planner *planner, const struct selector *selector)
{
    struct metric_index *index = &planner->compiler.index;
    const struct table_metric *metric = metric_index_find_own(index, selector->name);
    bool is_found = false;

    if (metric)
        return planner_add(planner, metric, selector);

    int error = metric_index_load(index, planner->errmsg);
    for (size_t i = 0; !error && (metric = metric_index_at(index, i)); i++) {
        if ((strcasecmp(metric->name, selector->name) != 0 && strcmp(selector->name, "all") != 0 &&
             !metric_is_in_group(metric, selector->name)) ||
            (i >= index->n_own && metric_index_find_own(index, metric->name)) ||
            (*selector->core_type && *metric_core_type(metric) &&
             strcmp(metric->pmu, selector->core_type) != 0))
            continue;
        is_found = true;
        error = planner_add(planner, metric, selector);
    }
    return error || is_found ? error : planner_explain_unknown(planner, selector->name);
}

static int planner_select_all(struct planner *planner, const char *names)
{
    int error = 0;

    for (size_t n = 0; !error; n++) {
        const size_t length = strcspn(names, ",");
        char item[EVENT_NAME_MAX];

        if (length >= sizeof item || n == METRIC_PLAN_MAX / 4)
            return errmsg_set(planner->errmsg, -E2BIG,
                              "give at most %d metrics and groups, each of under %d bytes",
                              METRIC_PLAN_MAX / 4, EVENT_NAME_MAX);
        snprintf(item, sizeof item, "%.*s", (int)length, names);

        char *start = text_trim(item), *slash = strchr(start, '/');
        char *name = slash ? slash + 1 : start, modifiers[EVENT_NAME_MAX];
        strcpy(modifiers, strchrnul(name, ':')); /* NOLINT: it is a part of `item` */
        *strchrnul(name, ':') = '\0';
        if (slash)
            *slash = '\0';
        if (!*name)
            return errmsg_set(planner->errmsg, -EINVAL,
                              "expected the name of a metric; see 'pmuctl list metric'");
        error = modifiers_check(modifiers, planner->errmsg);
        if (!error)
            error =
                planner_select(planner, &(struct selector){slash ? start : "", name, modifiers});
        if (!names[length])
            break;
        names += length + 1;
    }
    return error;
}

/* A lease needs an event, so metrics that need none get a clock. */
static int planner_list_events(const struct planner *planner)
{
    struct metric_plan *plan = planner->plan;
    int n_events = 1;

    if (planner->grouping.n_uses)
        n_events = metric_groups_form(&planner->grouping, &plan->events);
    else
        plan->events = strdup("task-clock");
    if (!plan->events)
        return errmsg_no_memory(planner->errmsg);
    if (n_events > EVENT_LIST_MAX || strlen(plan->events) > REQUEST_EVENTS_TEXT_MAX)
        return errmsg_set(planner->errmsg, -E2BIG,
                          "these metrics need %d events, which is too long a list for one lease; "
                          "ask for fewer, or use --metric-no-group",
                          n_events);
    plan->n_events = (size_t)n_events;
    for (const struct planned_metric *m = plan->metrics; m < plan->metrics + plan->n_metrics; m++)
        for (struct formula_step *step = m->steps; step && step < m->steps + m->n_steps; step++)
            if (step->op == FORMULA_EVENT && planner->grouping.uses)
                step->args[0] = (uint16_t)planner->grouping.uses[step->args[0]].position;
    return 0;
}

int metric_plan_make(struct metric_plan *plan, const struct metric_site *site,
                     const struct metric_request *request, struct errmsg *errmsg)
{
    AUTO(planner_clear)
    struct planner planner = {
        .plan = plan,
        .grouping = {.room = request->room, .shares = !(request->flags & PMUC_METRIC_NO_MERGE)},
        .flags = request->flags,
        .errmsg = errmsg,
    };

    *plan = (struct metric_plan){0};
    int error = metric_compiler_init(&planner.compiler, site,
                                     request->flags & PMUC_METRIC_WHOLE_CORES, errmsg);
    if (!error)
        error = planner_select_all(&planner, request->names);
    return error ? error : planner_list_events(&planner);
}

void metric_plan_clear(struct metric_plan *plan)
{
    for (size_t m = 0; m < plan->n_metrics; m++) {
        free(plan->metrics[m].name);
        free(plan->metrics[m].note);
        free(plan->metrics[m].steps);
    }
    free(plan->metrics);
    free(plan->events);
    *plan = (struct metric_plan){0};
}
