/* SPDX-License-Identifier: MIT */
/* Stock `perf stat` and `pmuctl stat` on hardware events, where the guest makes them repeatable. */
#include "tests/support/harness.h"

enum {
    LOOP = 20000000,
};

enum line {
    CLOCK,
    CYCLES,
    INSTRUCTIONS,
};

enum field {
    COUNT = 0,
    METRIC = 5,
    METRIC_UNIT = 6,
};

static const char *loop_count(const char *tool)
{
    return process_run(
               0, text("%s stat -x, -e task-clock,cycles:u,instructions:u loop %d", tool, LOOP))
        .err;
}

static double number_at(const char *output, enum line line, enum field field)
{
    return strtod(report_field(output, line, field), NULL);
}

static size_t metric_fraction_length(const char *output, enum line line)
{
    return strlen(strchrnul(report_field(output, line, METRIC), '.'));
}

SYSTEM_TEST(parity_core, instructions_ipc_and_ghz_agree)
{
    need_guest();
    need_perf();
    if (machine_is_hybrid())
        harness_skip("perf prints a row for each core type");
    broker_start();

    const char *perf = loop_count("perf");
    const char *ours = loop_count("pmuctl");

    assert_near(number_at(ours, INSTRUCTIONS, COUNT), LOOP, 0.02);
    assert_near(number_at(ours, INSTRUCTIONS, COUNT), number_at(perf, INSTRUCTIONS, COUNT), 0.001);
    assert_near(number_at(ours, CYCLES, COUNT), number_at(perf, CYCLES, COUNT), 0.001);
    /* The clock includes the kernel's work, which varies. */
    assert_near(number_at(ours, CYCLES, METRIC), number_at(perf, CYCLES, METRIC), 0.05);
    /* The guest's IPC of 0.125 may round either way. */
    cr_assert_float_eq(number_at(ours, INSTRUCTIONS, METRIC), number_at(perf, INSTRUCTIONS, METRIC),
                       0.011, "perf:\n%s\nours:\n%s", perf, ours);
    for (enum line line = CLOCK; line <= INSTRUCTIONS; line++) {
        cr_assert_str_eq(report_field(ours, line, METRIC_UNIT),
                         report_field(perf, line, METRIC_UNIT), "perf:\n%s\nours:\n%s", perf, ours);
        cr_assert_eq(metric_fraction_length(ours, line), metric_fraction_length(perf, line),
                     "perf:\n%s\nours:\n%s", perf, ours);
    }
}
