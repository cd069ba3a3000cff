/* SPDX-License-Identifier: MIT */
/* The expression language, and the event lists that metrics get, on simulated machines. */
#include <criterion/criterion.h>
#include <math.h>

#include "daemon/base/cleanup.h"
#include "daemon/config/check.h"
#include "daemon/config/config.h"
#include "daemon/events/expression.h"
#include "daemon/sim/sim.h"

static struct sim *sim;
static struct settings *settings;
static struct metric_plan plan;
static struct errmsg errmsg;

static void boot(void)
{
    cr_assert_eq(sim_new(&sim, "intel-server", &errmsg), 0, "%s", errmsg.text);
}

static void halt(void)
{
    metric_plan_clear(&plan);
    config_free(TAKE(settings));
    sim_free(TAKE(sim));
}

TestSuite(metrics_plan, .init = boot, .fini = halt);

static int try_plan(const char *keys, struct metric_request request)
{
    AUTO(free_memory) char *text = NULL;

    metric_plan_clear(&plan);
    config_free(TAKE(settings));
    cr_assert_gt(asprintf(&text, "[metrics]\n%s", keys), 0);
    cr_assert_eq(config_load_text(&settings, text, strlen(text), &errmsg), 0, "%s", errmsg.text);

    const struct metric_site site = {sim_catalog(sim), settings->metrics, settings->n_metrics, 8};
    return metric_plan_make(&plan, &site, &request, &errmsg);
}

static void expect_events(const char *keys, struct metric_request request, const char *events)
{
    cr_assert_eq(try_plan(keys, request), 0, "%s", errmsg.text);
    cr_expect_str_eq(plan.events, events, "%s gives %s", request.names, plan.events);
}

#define NAMES(...) ((struct metric_request){__VA_ARGS__})

static void expect_refusal(const char *keys, const char *names, const char *phrase)
{
    cr_expect_lt(try_plan(keys, NAMES(.names = names)), 0, "%s", keys);
    cr_expect(strstr(errmsg.text, phrase), "%s: %s", keys, errmsg.text);
}

Test(metrics_plan, constants_fold_with_perfs_precedence)
{
    static const struct {
        const char *text;
        double value;
    } cases[] = {
        {"1 + 2 * 3", 7},
        {"(1+2)*3", 9},
        {"8 - 3 - 2", 3},
        {"8 / 4 / 2", 1},
        {"-2 * -3 - -1", 7},
        {"7.9 % 3", 1},
        {"1 < 2 + 3", 1},
        {"3 > 2 > 1", 0},
        {"1 | 0 & 0", 1},
        {"1 ^ 1 | 1", 1},
        {"2 ^ 3 & 0", 1},
        {"2 & 4", 1},
        {"1.5e3 + .5 + 25e-2", 1500.75},
        {"min(1, 2) + max(3, 4)", 5},
        {"d_ratio(1, 0) + d_ratio(1, 4)", 0.25},
        {"1 if 0 else 2 if 0 else 3", 3},
        {"1 + 1 if 2 > 1 else 5", 2},
        {"#num_cpus + #SMT_on + #core_wide", 8},
        {"source_count(uncore_imc@clockticks@)", 2},
        {"has_event(cycles) + 2 * has_event(cycles\\-t)", 1},
        {"nonsense if has_event(nonsense) else 4", 4},
        {"0 & cycles", 0},
        {"1 / 0", NAN},
        {"1 % 0.5", NAN},
        {"1e19 % 2", NAN},
        {"max(NaN, 0)", NAN},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char key[128];

        snprintf(key, sizeof key, "a = %s", cases[i].text);
        expect_events(key, NAMES(.names = "a"), "task-clock");

        const struct formula_step *step = plan.metrics->steps;
        cr_assert_eq(plan.metrics->n_steps, 1, "%s", key);
        cr_expect(isnan(cases[i].value) ? isnan(step->number) : step->number == cases[i].value,
                  "%s is %g", key, step->number);
    }
}

Test(metrics_plan, a_mistake_is_named_with_its_place)
{
    expect_refusal("\na = 1 +", "a", "text:3: metric 'a': bad expression at character 4");
    expect_refusal("a = b\nb = (1", "a", "text:3: metric 'b': bad expression at character 3");
    expect_refusal("a = 1 2", "a", "expected an operator");
    expect_refusal("a = 1 if 2", "a", "expected 'else'");
    expect_refusal("a = min(1)", "a", "expected an operator or ','");
    expect_refusal("a = 1e999", "a", "too large");
    expect_refusal("a = 2 * #cpus", "a", "no literal '#cpus'");
    expect_refusal("a = b\nb = a", "a", "defined by itself");
    expect_refusal("a = cs\\,faults", "a", "several events");
    expect_refusal("a = cs\nb.unit = %", "a", "text:3: b.unit describes no metric");
    expect_refusal("ratio = cs", "ration", "did you mean 'ratio'");
    expect_refusal("a = cs", "a,", "expected the name of a metric");
    expect_refusal("a = cs", "a:z", "z");

    const int error = try_plan("a = branch-misses", NAMES(.names = "a"));
    cr_expect(strstr(error ? errmsg.text : plan.metrics->note, "write \\- for a -"));
}

Test(metrics_plan, nesting_has_a_limit)
{
    char key[2 * EXPRESSION_DEPTH_MAX] = "a = ";

    memset(key + 4, '-', EXPRESSION_DEPTH_MAX - 1);
    key[3 + EXPRESSION_DEPTH_MAX] = '1';
    expect_events(key, NAMES(.names = "a"), "task-clock");
    memcpy(key + 3 + EXPRESSION_DEPTH_MAX, "-1", 3);
    expect_refusal(key, "a", "nest too deeply");
}

#define OVERLAPPING "a = r1 / r2\nb = r3 / r2\nc = r4 + r5 + r6 + r2\nd = r2 * r4\n"

Test(metrics_plan, metrics_share_groups)
{
    expect_events(OVERLAPPING, NAMES(.names = "a,b"), "{r1,r2,r3}:W");
    expect_events(OVERLAPPING, NAMES(.names = "d,a,c"), "{r2,r4,r5,r6}:W,{r2,r1}:W");
    expect_events(OVERLAPPING, NAMES("a,b,c,d", .room = 5), "{r1,r2,r3}:W,{r2,r4,r5,r6}:W");
    expect_events(OVERLAPPING, NAMES("a,b,c,d", .room = 6), "{r2,r4,r5,r6,r1,r3}:W");
    expect_events(OVERLAPPING, NAMES("a,b", PMUC_METRIC_NO_MERGE, 0), "{r1,r2}:W,{r2,r3}:W");
    expect_events(OVERLAPPING, NAMES("a,b", PMUC_METRIC_NO_GROUP, 8), "r1,r2,r3");
    expect_events(OVERLAPPING, NAMES("c", .room = 1), "r4,r5,r6,r2");
    expect_events("a = cycles / cpu\\-cycles", NAMES(.names = "a"), "cycles");
    expect_events("a = r1 / r2", NAMES(.names = "a:u,a"), "{r1:u,r2:u}:W,{r1,r2}:W");
}

Test(metrics_plan, each_pmu_has_its_own_group)
{
    expect_events(
        "a = r1 + cs + uncore_imc@event\\=1@ + r2 + uncore_imc@event\\=2@ / duration_time",
        NAMES(.names = "a"), "{r1,r2}:W,cs,{uncore_imc/event=1/,uncore_imc/event=2/}:W");
    expect_events("a = r1 + topdown\\-retiring / slots", NAMES("a", PMUC_METRIC_NO_GROUP, 0),
                  "r1,{topdown-retiring,slots}:W");
}

Test(metrics_plan, topdown_needs_no_tables)
{
    expect_events("", NAMES(.names = "topdownl1"),
                  "{topdown-be-bound,topdown-retiring,topdown-bad-spec,topdown-fe-bound}:W");
    cr_expect_eq(plan.n_metrics, 4);
    expect_refusal("", "TopdownL2", "no metric or metric group 'TopdownL2'");
}

Test(metrics_plan, a_metric_that_the_machine_lacks_has_a_note_and_no_events)
{
    expect_events("a = r1 / #system_tsc_freq\nb = cs\na.groups = x\nb.groups = y, x",
                  NAMES(.names = "x"), "cs");
    cr_assert_eq(plan.n_metrics, 2);
    cr_expect(strstr(plan.metrics[0].note, "#system_tsc_freq"));
    cr_expect_null(plan.metrics[1].note);
}
