/* SPDX-License-Identifier: MIT */
/* pmuctl export and the shipped files, judged by Prometheus itself. */
#include <libgen.h>
#include <limits.h>

#include "tests/support/exporter.h"
#include "tests/support/harness.h"

/* Also copies the shipped files, which make has put beside the tests, into the scratch directory.
 */
static void need_prometheus(void)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    char self[PATH_MAX];

    /* Where packaging/install-deps unpacks it. */
    if (!cache || !*cache)
        cache = text("%s/.cache", home ? home : "");
    setenv("PATH", text("%s:%s/pmubroker-monitor", getenv("PATH"), cache), 1);
    if (process_finish(process_start("sh -c 'command -v prometheus && command -v promtool'"))
            .status)
        harness_skip("needs Prometheus; run packaging/install-deps monitor");
    cr_assert(realpath("/proc/self/exe", self));
    process_run(0, text("cp '%s'/prometheus/*.yml .", dirname(self)));
}

/* Waits for the query to have an answer. */
static double prometheus_ask(int port, const char *query)
{
    const char *command = text("promtool query instant http://127.0.0.1:%d \"$QUERY\"", port);
    const char *answer;

    setenv("QUERY", query, 1);
    WAIT_UNTIL((answer = strstr(process_finish(process_start(command)).out, " => ")),
               "%s has no answer", query);
    return strtod(answer + strlen(" => "), NULL);
}

/* The shipped configuration, but quicker, and with only this exporter for a target. */
static struct process prometheus_start(struct exporter exporter)
{
    const char *config =
        process_run(0, text("sed 's/30s/200ms/; s/:9786/:%d/' prometheus.yml", exporter.port)).out;

    assert_contains(config, text("[\"127.0.0.1:%d\"]", exporter.port));
    text_to_file("quick.yml", config);
    return process_start(
        "prometheus --config.file=quick.yml --storage.tsdb.path=data "
        "--web.listen-address=127.0.0.1:0 --scrape.discovery-reload-interval=50ms");
}

SYSTEM_TEST(export_prometheus, the_shipped_files_are_sound)
{
    need_prometheus();
    process_run(0, "promtool check config prometheus.yml slurm.yml");
    process_run(0, "promtool check rules pmubroker.rules.yml workloads.rules.yml");
    process_run(0, "promtool test rules export_rules.yml export_workloads.yml");
}

SYSTEM_TEST(export_prometheus, answers_with_the_simulators_rates)
{
    need_prometheus();
    node_start(NODE_CONFIG);
    text_to_file("metrics", process_run(0, "pmuctl export --once").out);
    process_run(0, "promtool check metrics <metrics");

    const struct exporter exporter = exporter_start("pmuctl export --listen 0");
    const struct process prometheus = prometheus_start(exporter);
    const int port = process_await_port(prometheus, "\"Listening on\" address=127.0.0.1:");

    /* Both are ratios of one scrape's figures, so a late scrape changes neither. */
    assert_near(prometheus_ask(port, "1000 * lease:pmubroker_instructions_per_cycle:ratio_rate5m"),
                1500, 0.01);
    assert_near(prometheus_ask(port, "irate(pmubroker_events_total{event='cycles',cpu='2'}[1m]) / "
                                     "irate(pmubroker_event_enabled_seconds_total[1m])"),
                3e9, 0.01);
    broker_stop();
    cr_assert_eq(prometheus_ask(port, "up == 1 and pmubroker_up == 0"), 1);
    process_kill(prometheus.pid);
    exporter_stop(exporter);
}

SYSTEM_TEST(export_prometheus, a_cgroups_name_stays_a_label_value)
{
    static const char name[] = "a\"} 1 \\n,b=\"\xff\xc3\xa9";
    static const char quoted[] = "a\\\"} 1 \\\\n,b=\\\"\\\\xff\xc3\xa9";

    need_prometheus();
    need_cgroups();
    cgroup_make(name);
    cgroup_start_broker(
        "kernel", text("[lease jobs]\nevents = " FAULTS "\ncgroups = %s\n", cgroup_path("*")));
    client_await_state(client_connect(), "jobs", "active");
    cgroup_task_run_once(name, 25);

    const char *label = text("cgroup=\"/%s\"", cgroup_path(quoted));
    const struct exporter exporter = exporter_start("pmuctl export --listen 0");
    const struct process prometheus = prometheus_start(exporter);
    const int port = process_await_port(prometheus, "\"Listening on\" address=127.0.0.1:");

    text_to_file("metrics", process_run(0, "pmuctl export --once").out);
    process_run(0, "promtool check metrics <metrics");
    cr_assert_eq(prometheus_ask(port, text("pmubroker_events_total{%s}", label)), 25);

    /* A cgroup that is made again must be a new series, and not a counter that has decreased. */
    cgroup_remove(name);
    cgroup_make(name);
    cr_assert_eq(
        prometheus_ask(port,
                       text("count(last_over_time(pmubroker_events_total{%s}[5m])) > 1", label)),
        2);
    process_kill(prometheus.pid);
    exporter_stop(exporter);
}
