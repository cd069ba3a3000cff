/* SPDX-License-Identifier: MIT */
/* Metrics in stat, list and the exporter, on a simulated machine with steady, known rates. */
#include <math.h>

#include "tests/support/exporter.h"
#include "tests/support/harness.h"

#define METRICS                                                                                    \
    "[metrics]\nipc = instructions / cycles\n"                                                     \
    "share = branches / instructions\nshare.unit = 100%\nshare.groups = mix\n"                     \
    "ghz = cycles / duration_time / 1e9 / #num_cpus\n"                                             \
    "undefined = cycles / (instructions - instructions)\nabsent = cycles / #system_tsc_freq\n"
#define CONFIG                                                                                     \
    "[defaults]\nread_standing = node\nallow = system, kernel, raw\n"                              \
    "[lease node]\nevents = cycles\nmetrics = ipc, share\nmode = pinned\nper_cpu = yes\n" METRICS

static const json_t *metric_in(const json_t *rows, const char *name)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *metric = json_string_value(json_object_get(json_array_get(rows, i), "metric"));

        if (metric && strcmp(metric, name) == 0)
            return json_array_get(rows, i);
    }
    cr_assert_fail("there is no metric %s", name);
    return NULL;
}

static const char *stat_output(const char *arguments)
{
    return process_run(0, text("pmuctl stat %s", arguments)).err;
}

SYSTEM_TEST(metrics, have_values_and_statuses_in_json)
{
    node_start(CONFIG);

    const json_t *rows =
        report_rows(stat_output("-j -a -M ipc,mix -M ghz,undefined,absent sleep 0.05"), 3 + 5);
    assert_near(report_number(metric_in(rows, "ipc"), "metric-value"), 1.5, 0.001);
    cr_assert_str_eq(report_string(metric_in(rows, "ipc"), "status"), "exact");
    cr_assert_eq(report_number(metric_in(rows, "ipc"), "error"), 0);
    assert_near(report_number(metric_in(rows, "share"), "metric-value"), 800 / 45.0, 0.001);
    cr_assert_str_eq(report_string(metric_in(rows, "share"), "metric-unit"), "%  share");
    /* The CPUs count for no longer than the time that elapses. */
    cr_assert_gt(report_number(metric_in(rows, "ghz"), "metric-value"), 0);
    cr_assert_leq(report_number(metric_in(rows, "ghz"), "metric-value"), 3.001);
    cr_assert(json_is_null(json_object_get(metric_in(rows, "undefined"), "metric-value")));
    cr_assert_str_eq(report_string(metric_in(rows, "absent"), "status"), "not-supported");
    assert_contains(report_string(metric_in(rows, "absent"), "note"), "#system_tsc_freq");
    assert_contains(process_run(125, "pmuctl stat --strict -a -M absent true").err,
                    "absent is not-supported");
    assert_contains(process_run(125, "pmuctl stat -M ipx true").err, "did you mean 'ipc'");
}

SYSTEM_TEST(metrics, follow_perfs_layouts)
{
    node_start(CONFIG);
    assert_contains(stat_output("-a -M ipc sleep 0.02"), "#     1.50 ipc\n");
    assert_contains(stat_output("-x, -a -M ipc:u sleep 0.02"), ",,instructions:u,");
    assert_contains(stat_output("-x, -a -e cs -M share sleep 0.02"),
                    "\n,,,,,17.8,%  share,exact,0.0\n");
    assert_contains(stat_output("-x, -a -A -r 2 -M ipc sleep 0.02"),
                    "\nCPU3,,,,,,,1.50,ipc,exact,0.00\n");
    cr_assert_str_eq(stat_output("-x, -C 1 -A --metric-only -M ipc,share sleep 0.02"),
                     "cpu,ipc,%  share,ipc status,ipc error,%  share status,%  share error,\n"
                     "CPU1,1.50,17.8,exact,0.00,exact,0.0,\n");
    assert_contains(
        stat_output("-j -a --metric-only -e cycles,instructions sleep 0.02"),
        "{\"insn per cycle\" : \"1.50\", \"status\" : {\"insn per cycle\" : \"exact\"}");

    const char *intervals = stat_output("-x, -a -I 20 --interval-count 2 --metric-only -M ipc");
    cr_assert_str_eq(report_field(intervals, 0, 0), "time");
    cr_assert_str_eq(report_field(intervals, 1, 1), "1.50");
    cr_assert_str_eq(report_field(intervals, 2, 2), "exact");
}

static struct pmuc_metric_value evaluate(const char *name, const struct pmuc_count *rows, size_t n)
{
    struct pmuc_metric_value value;
    struct pmuc_snapshot *metrics;

    assert_ok(pmuc_get_metrics(client_connect(), name, 0, &metrics));
    assert_refused(pmuc_evaluate(metrics, 0, rows, n + 1, NULL, &value), -EINVAL, "one row for");
    assert_ok(pmuc_evaluate(metrics, 0, rows, n, NULL, &value));
    pmuc_snapshot_free(metrics);
    return value;
}

SYSTEM_TEST(metrics, carry_errors_and_statuses_through_the_formula)
{
    const struct pmuc_count scaled = {
        .value = 1000, .raw = 500, .enabled_ns = 2, .running_ns = 1, .status = PMUC_SCALED};
    struct pmuc_count rows[2] = {scaled, scaled};

    broker_start_with(
        "[metrics]\nsum = cs + faults\ndifference = cs - faults\nratio = cs / faults\n"
        "whole = (cs + faults) / (faults + cs)\nstep = 7 if cs > faults + 10 else 2\n"
        "choice = cs if cs > 0 else faults\nrate = cs / duration_time\n",
        "");
    rows[0].error = 30;
    rows[1].error = 40;
    assert_near(evaluate("sum", rows, 2).error, 70, 1e-9);
    assert_near(evaluate("difference", rows, 2).error, 50, 1e-9);
    assert_near(evaluate("ratio", rows, 2).error, hypot(0.03, 1000 / 960.0 - 1), 1e-9);
    cr_assert_eq(evaluate("whole", rows, 2).error, 0);
    cr_assert_geq(evaluate("step", rows, 2).error, 5);
    cr_assert_eq(evaluate("rate", rows, 1).status, PMUC_NOT_SUPPORTED);
    rows[1].group = 1;
    assert_near(evaluate("difference", rows, 2).error, 70, 1e-9);

    /* A true count is no less than the raw one. */
    rows[0].error = 0;
    rows[1].error = 5000;
    assert_near(evaluate("ratio", rows, 2).error, 1, 1e-9);

    rows[1].status = PMUC_PARTIAL;
    rows[1].reasons = PMUC_GAP_SETUID;
    cr_assert_eq(evaluate("sum", rows, 2).status, PMUC_PARTIAL);
    cr_assert_eq(evaluate("sum", rows, 2).reasons, PMUC_GAP_SETUID);
    rows[1].status = PMUC_NOT_COUNTED;
    cr_assert_eq(evaluate("sum", rows, 2).status, PMUC_NOT_COUNTED);
    cr_assert(isnan(evaluate("sum", rows, 2).value));
    cr_assert_eq(evaluate("choice", rows, 2).status, PMUC_SCALED);
    cr_assert_eq(evaluate("choice", rows, 2).value, 1000);
}

#define IPC "{lease=\"node\",metric=\"ipc\",since=\"%s\",cpu=\"2\"%s"

SYSTEM_TEST(metrics, of_a_standing_lease_are_exported)
{
    node_start(CONFIG);

    const struct exporter exporter = exporter_start("pmuctl export --listen 127.0.0.1:0");
    const char *first = process_run(0, "pmuctl export --once").out;
    assert_contains(first, text("pmubroker_metric_status" IPC, "grant", ",status=\"exact\"} 1\n"));
    assert_lacks(first, "since=\"scrape\"");
    assert_contains(stat_output("--attach node sleep 0.05"), "#     17.8 %  share\n");

    const char *second = exporter_scrape(exporter);
    assert_near(metrics_value(second, text("pmubroker_metric_value" IPC, "grant", "}")), 1.5,
                0.001);
    assert_near(metrics_value(second, text("pmubroker_metric_value" IPC, "scrape", "}")), 1.5,
                0.001);
    cr_assert_eq(metrics_value(second, text("pmubroker_metric_error" IPC, "scrape", "}")), 0);
    exporter_stop(exporter);
}

static double standing_id(void)
{
    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);

    return report_number(json_array_get(json_object_get(status, "leases"), 0), "id");
}

#define STANDING_CS                                                                                \
    "[defaults]\nallow = admin\nread_standing = *\n[lease node]\nmetrics = m\n[metrics]\n"

SYSTEM_TEST(metrics, a_reload_restarts_a_lease_only_if_it_needs_other_events)
{
    node_start(STANDING_CS "m = instructions / cycles\n");

    const double id = standing_id();
    text_to_file("broker.conf", STANDING_CS "m = 2 * instructions / cycles\n");
    process_run(0, "pmuctl reload");
    cr_assert_eq(standing_id(), id);
    assert_contains(stat_output("--attach node sleep 0.02"), " 3.00 m\n");
    text_to_file("broker.conf", STANDING_CS "m = (instructions\n");
    assert_contains(process_run(125, "pmuctl reload").err, "broker.conf:7: metric 'm': bad expr");
    text_to_file("broker.conf", STANDING_CS "m = cycles / branches\n");
    process_run(0, "pmuctl reload");
    cr_assert_neq(standing_id(), id);
    assert_contains(stat_output("--attach node sleep 0.02"), " 3.75 m\n");
}

static void tables_install(void)
{
    process_run(0, "mkdir -p events/x86/made-up");
    text_to_file("events/x86/mapfile.csv",
                 "Family-model,Version,Filename,EventType\nGenuineIntel-6-01,v1,made-up,core\n");
    text_to_file(
        "events/x86/made-up/metrics.json",
        "[{\"MetricName\": \"cpi\", \"MetricExpr\": \"1 / inner\", \"MetricGroup\": \"A;B\","
        "  \"BriefDescription\": \"Cycles for each\", \"ScaleUnit\": \"1e3per_1k\"},"
        " {\"MetricName\": \"inner\", \"MetricExpr\": \"instructions / cycles\"},"
        " {\"MetricName\": \"broken\", \"MetricExpr\": \"1 +\", \"MetricGroup\": \"B\"}]");
}

SYSTEM_TEST(metrics, come_from_the_tables_and_a_standing_lease_waits_for_them)
{
    broker_set_environment("PMUBROKER_EVENTS=events PMUBROKER_CPUID=GenuineIntel-6-01-0");
    node_start("[defaults]\nallow = admin, system, kernel\nread_standing = *\n"
               "[lease node]\nevents = cs\n[lease later]\nmetrics = A\n");
    assert_contains(process_run(125, "pmuctl stat --attach later true").err, "still waiting");
    assert_contains(process_run(125, "pmuctl stat -M cpi true").err, "make events");

    tables_install();
    process_run(0, "pmuctl reload");
    client_await_state(client_connect(), "later", "active");
    assert_contains(stat_output("--attach later sleep 0.02"), " per_1k  cpi\n");

    const json_t *rows = report_rows(stat_output("-j -a -M b sleep 0.02"), 2 + 2);
    assert_near(report_number(metric_in(rows, "cpi"), "metric-value"), 1000 / 1.5, 0.001);
    assert_contains(report_string(metric_in(rows, "broken"), "note"), "made-up/metrics.json");
    assert_contains(process_run(125, "pmuctl stat -M broken true").err, "made-up/metrics.json");
    assert_contains(process_run(0, "pmuctl list metric").out, "Cycles for each");
    assert_contains(process_run(0, "pmuctl list metricgroup").out, "broken, cpi\n");
}
