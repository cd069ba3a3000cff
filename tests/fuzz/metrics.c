/* SPDX-License-Identifier: MIT */
/*
 * The input's first line selects metrics, and its further lines are the expressions of the metrics
 * a, b, c and so on. An error must have a message. A plan's events must parse, and each step of a
 * formula may use only those events and earlier steps.
 */
#include "daemon/base/cleanup.h"
#include "daemon/events/event_list.h"
#include "daemon/events/metric_plan.h"
#include "daemon/sim/sim.h"
#include "tests/fuzz/fuzz.h"

static const char *const machines[] = {"intel-server", "hybrid"};
static struct sim *sims[COUNT_OF(machines)];

static void formula_check(const struct planned_metric *metric, size_t n_events)
{
    REQUIRE(*metric->name && !metric->note == (metric->n_steps > 0));
    REQUIRE(metric->n_steps <= FORMULA_STEPS_MAX);
    for (size_t s = 0; s < metric->n_steps; s++) {
        struct formula_step *step = &metric->steps[s];

        REQUIRE(step->op < FORMULA_OPS);
        REQUIRE(step->op != FORMULA_EVENT || step->args[0] < n_events);
        for (unsigned a = 0; a < formula_arity(step); a++)
            REQUIRE(step->args[a] < s);
        if (step->op == FORMULA_EVENT || step->op == FORMULA_TIME)
            step->number = step->args[0] * 1e18;
    }
    if (metric->n_steps)
        formula_run(metric->steps, 0, metric->n_steps);
}

static void site_try(const struct metric_site *site, const struct metric_request *request)
{
    AUTO(metric_plan_clear) struct metric_plan plan = {0};
    AUTO(event_list_clear) struct event_list list = {0};
    struct errmsg errmsg = {""};
    const int error = metric_plan_make(&plan, site, request, &errmsg);

    if (error) {
        REQUIRE(error < 0 && error != -ENOMEM && error != -EBADMSG && *errmsg.text);
        return;
    }
    REQUIRE(plan.n_metrics > 0);
    REQUIRE(event_list_parse(&list, plan.events, site->catalog, &errmsg) == 0);
    REQUIRE(list.n_events == plan.n_events);
    for (size_t m = 0; m < plan.n_metrics; m++)
        formula_check(&plan.metrics[m], plan.n_events);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char names[][2] = {"a", "b", "c", "d", "e", "f"};
    AUTO(free_memory) char *text = strndup((const char *)data, size);
    struct event_alias keys[COUNT_OF(names)];
    struct errmsg errmsg;
    size_t n_keys = 0;
    char *rest = text;

    REQUIRE(text);
    const struct metric_request request = {strsep(&rest, "\n"), size % 8, size / 8 % 9};
    for (; rest && n_keys < COUNT_OF(keys); n_keys++)
        keys[n_keys] = (struct event_alias){names[n_keys], strsep(&rest, "\n"), names[n_keys]};
    for (size_t m = 0; m < COUNT_OF(machines); m++) {
        REQUIRE(sims[m] || sim_new(&sims[m], machines[m], &errmsg) == 0);
        site_try(&(struct metric_site){sim_catalog(sims[m]), keys, n_keys, 8}, &request);
    }
    return 0;
}
