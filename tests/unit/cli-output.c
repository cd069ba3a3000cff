/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "client/cli/common/text.h"
#include "client/cli/stat/metric.h"
#include "client/cli/stat/report.h"

static char output[4096];
static struct pmuc_broker_info broker = {.machine = ""};

static FILE *output_open(void)
{
    return fmemopen(output, sizeof output, "w");
}

static const char *printed(struct report report, const struct pmuc_count *rows, size_t n_rows)
{
    struct report_table table = {rows, n_rows, 2500000000, 1000000000, NULL};

    report.out = output_open();
    report.broker = &broker;
    report_head(&report, "'job'", 1);
    report_rows(&report, &table);
    report_foot(&report, &table, NULL);
    fclose(report.out);
    return output;
}

static struct pmuc_count row_of(const char *name, enum pmuc_status status, uint64_t value,
                                uint64_t running_ns)
{
    return (struct pmuc_count){.name = name,
                               .unit = "",
                               .note = "no PMU",
                               .cgroup = "",
                               .scale = 1,
                               .value = value,
                               .raw = value / 2,
                               .enabled_ns = 1000000,
                               .running_ns = running_ns,
                               .error = 12.5,
                               .status = status,
                               .cpu = 3};
}

static const struct report csv = {.format = REPORT_CSV, .separator = ","};

Test(cli_output, csv_has_perfs_fields_and_100_percent_only_when_exact)
{
    const struct pmuc_count rows[] = {
        row_of("a", PMUC_EXACT, UINT64_MAX, 1000000),
        row_of("b", PMUC_SCALED, 8, 999999),
        row_of("c", PMUC_PARTIAL, 8, 1000000),
        row_of("d", PMUC_NOT_COUNTED, 0, 0),
        row_of("cpu/e=1,u=2/", PMUC_NOT_SUPPORTED, 0, 0),
    };

    cr_assert_str_eq(printed(csv, rows, 5), "18446744073709551615,,a,1000000,100.00,,\n"
                                            "8,,b,999999,99.99,,\n"
                                            "8,,c,1000000,99.99,,\n"
                                            "<not counted>,,d,0,0.00,,\n"
                                            "<not supported>,,\"cpu/e=1,u=2/\",0,0.00,,\n");
}

Test(cli_output, csv_leads_with_the_time_and_cpu_and_ends_with_the_metric)
{
    struct report report = {
        .format = REPORT_CSV, .separator = ";", .intervals = true, .per_cpu = true};
    struct pmuc_count rows[] = {
        row_of("task-clock", PMUC_EXACT, 500000000, 1),
        row_of("cycles:u", PMUC_EXACT, 1000000000, 1),
        row_of("instructions:u", PMUC_EXACT, 1500000000, 1),
        row_of("instructions:k", PMUC_EXACT, 1000, 1),
    };

    rows[0].unit = "msec";
    rows[0].scale = 1e-6;
    cr_assert_str_eq(
        printed(report, rows, 4),
        "     2.500000000;CPU3;500.00;msec;task-clock;1;100.00;0.500;CPUs utilized\n"
        "     2.500000000;CPU3;1000000000;;cycles:u;1;100.00;2.000;GHz\n"
        "     2.500000000;CPU3;1500000000;;instructions:u;1;100.00;1.50;insn per cycle\n"
        "     2.500000000;CPU3;1000;;instructions:k;1;100.00;2.000;K/sec\n");
}

Test(cli_output, miss_rates_are_percentages_with_perfs_decimals)
{
    static const char *const cases[][3] = {
        {"branches", "branch-misses", "33.33,of all branches"},
        {"branch-instructions:u", "branch-misses:u", "33.33,of all branches"},
        {"cache-references", "cache-misses", "33.333,of all cache refs"},
        {"L1-dcache-loads", "L1-dcache-load-misses", "33.33,of all L1-dcache accesses"},
        {"L1-icache-loads", "L1-icache-load-misses", "33.33,of all L1-icache accesses"},
        {"LLC-loads", "LLC-load-misses", "33.33,of all LL-cache accesses"},
        {"dTLB-loads", "dTLB-load-misses", "33.33,of all dTLB cache accesses"},
        {"iTLB-loads", "iTLB-load-misses", "33.33,of all iTLB cache accesses"},
        {"cycles", "stalled-cycles-frontend", "33.33,frontend cycles idle"},
        {"cycles", "stalled-cycles-backend", "33.33,backend cycles idle"},
        {"branches:k", "branch-misses:u", ","},
        {"LLC-loads", "dTLB-load-misses", ","},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const struct pmuc_count rows[] = {row_of(cases[i][0], PMUC_EXACT, 300, 7),
                                          row_of(cases[i][1], PMUC_EXACT, 100, 7)};
        char expected[256];

        snprintf(expected, sizeof expected, "300,,%s,7,100.00,,\n100,,%s,7,100.00,%s\n",
                 cases[i][0], cases[i][1], cases[i][2]);
        cr_assert_str_eq(printed(csv, rows, 2), expected);
    }
}

Test(cli_output, a_miss_rate_needs_a_whole_base_above_zero)
{
    struct pmuc_count rows[] = {row_of("branches", PMUC_SCALED, 400, 7),
                                row_of("branch-misses", PMUC_EXACT, 100, 7)};

    cr_assert(strstr(printed((struct report){0}, rows, 2), " 25.00% of all branches\n"), "%s",
              output);
    rows[0].status = PMUC_PARTIAL;
    cr_assert_null(strstr(printed(csv, rows, 2), "of all"));
    rows[0] = row_of("branches", PMUC_EXACT, 0, 7);
    cr_assert_null(strstr(printed(csv, rows, 2), "of all"));
}

Test(cli_output, json_gives_the_error_in_the_values_unit)
{
    struct pmuc_count row = row_of("a", PMUC_SCALED, 8, 500000);

    row.scale = 0.5;
    broker.flags = PMUC_BROKER_PRIVATE | PMUC_BROKER_SIMULATED;
    cr_assert_str_eq(
        printed((struct report){.format = REPORT_JSON}, &row, 1),
        "{\"counter-value\" : \"4.000000\", \"unit\" : \"\", \"event\" : \"a\", "
        "\"event-runtime\" : 500000, \"pcnt-running\" : 50.00, \"metric-value\" : 0.000000, "
        "\"metric-unit\" : \"\", \"status\" : \"scaled\", \"raw\" : 4, \"error\" : 6.250000, "
        "\"broker\" : \"private\", \"simulated\" : true}\n");
}

Test(cli_output, people_see_error_bars_reasons_and_what_kind_of_broker)
{
    struct pmuc_count rows[] = {row_of("a", PMUC_SCALED, 800, 250000),
                                row_of("b", PMUC_NOT_SUPPORTED, 0, 0),
                                row_of("c", PMUC_NOT_SUPPORTED, 0, 0)};
    const char *const expected[] = {"800      a  ",
                                    "  (25.00%)  ± 13\n",
                                    "\n# Why a count is missing: no PMU\n",
                                    "\n# Counted by a private broker",
                                    "simulated",
                                    "2.500000000 seconds time elapsed"};

    rows[2].event = 2;
    broker.flags = PMUC_BROKER_PRIVATE | PMUC_BROKER_SIMULATED;
    printed((struct report){.format = REPORT_HUMAN}, rows, 3);
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        cr_assert(strstr(output, expected[i]), "no '%s' in:\n%s", expected[i], output);
}

Test(cli_output, text_from_others_cannot_drive_a_terminal_or_break_json)
{
    static const char *const cases[][3] = {
        {"é€😀", "é€😀", "\"é€😀\""},
        {"\"\\", "\"\\", "\"\\\"\\\\\""},
        {"\033[2J\n\177", "\\x1b[2J\\x0a\\x7f", "\"\\u001b[2J\\u000a\\u007f\""},
        {"\302\233", "\\xc2\\x9b", "\"\\u009b\""},
        {"\300\200", "\\xc0\\x80", "\"\\ufffd\\ufffd\""},
        {"\355\240\200", "\\xed\\xa0\\x80", "\"\\ufffd\\ufffd\\ufffd\""},
        {"a\342\202", "a\\xe2\\x82", "\"a\\ufffd\\ufffd\""},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        FILE *out = output_open();

        text_print(out, cases[i][0], 0);
        fclose(out);
        cr_assert_str_eq(output, cases[i][1]);
        out = output_open();
        text_print_json(out, cases[i][0]);
        fclose(out);
        cr_assert_str_eq(output, cases[i][2]);
    }
}

Test(cli_output, a_cgroup_follows_its_event_and_has_metrics_of_its_own)
{
    struct pmuc_count rows[] = {row_of("cycles", PMUC_EXACT, 100, 7),
                                row_of("cycles", PMUC_EXACT, 10, 7),
                                row_of("instructions", PMUC_EXACT, 20, 7)};

    rows[1].cgroup = rows[2].cgroup = "a/b";
    rows[2].flags = PMUC_ROW_FINAL;
    cr_assert_str_eq(
        printed((struct report){.format = REPORT_CSV, .separator = ",", .cgroups = true}, rows, 3),
        "100,,cycles,,7,100.00,,\n"
        "10,,cycles,a/b,7,100.00,,\n"
        "20,,instructions,a/b,7,100.00,2.00,insn per cycle\n");
    printed((struct report){.format = REPORT_JSON, .cgroups = true}, rows, 3);
    cr_assert(strstr(output, "\"event\" : \"cycles\", \"cgroup\" : \"\", \"event-runtime\""));
    cr_assert(strstr(output, "\"raw\" : 10, \"removed\" : true}"));
    printed((struct report){.cgroups = true}, rows, 3);
    cr_assert(strstr(output, "cycles                           a/b\n"), "%s", output);
    cr_assert(strstr(output, "insn per cycle  (removed)\n"), "%s", output);
    cr_assert(strstr(printed((struct report){.cgroups = true}, rows, 0), "No cgroup matched"));
}

Test(cli_output, a_mean_is_no_better_than_its_worst_run)
{
    struct pmuc_count runs[2][2] = {
        {row_of("a", PMUC_EXACT, 90, 1000000), row_of("b", PMUC_EXACT, 8, 1000000)},
        {row_of("a", PMUC_SCALED, 110, 500000), row_of("b", PMUC_NOT_COUNTED, 0, 0)}};
    struct repeat_stats repeat_stats = {0};

    runs[0][0].error = 0;
    runs[0][1].event = runs[1][1].event = 1;
    cr_assert_eq(repeat_stats_add(&repeat_stats, runs[0], 2, 1), 0);
    cr_assert_eq(repeat_stats_add(&repeat_stats, runs[1], 2, 1), 0);
    repeat_stats_average(&repeat_stats);
    cr_assert_eq(repeat_stats.rows[0].value, 100);
    cr_assert_eq(repeat_stats.rows[0].status, PMUC_SCALED);
    cr_assert_float_eq(repeat_stats.rows[0].error, 6.25, 1e-6);
    cr_assert_float_eq(running_mean_percent(&repeat_stats.values[0]), 10, 1e-6);
    cr_assert_eq(repeat_stats.rows[1].status, PMUC_PARTIAL);
    repeat_stats_clear(&repeat_stats);
}
