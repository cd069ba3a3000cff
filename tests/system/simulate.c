/* SPDX-License-Identifier: MIT */
/* pmubrokerd --simulate, with real clients. */
#include "tests/support/harness.h"

static const json_t *row_of(const char *output, size_t rows, size_t index, const char *status)
{
    const json_t *row = json_array_get(report_rows(output, rows), index);

    cr_assert_str_eq(report_string(row, "status"), status, "%s", output);
    return row;
}

SYSTEM_TEST(simulate, every_machine_counts_a_command_and_its_cpus)
{
    static const char *const machines[] = {"intel-server", "amd-zen", "hybrid", "arm-server",
                                           "cpus-256"};

    for (size_t m = 0; m < sizeof machines / sizeof *machines; m++) {
        broker_start_with("", text("--simulate %s", machines[m]));
        for (int cpu_wide = 0; cpu_wide <= (geteuid() == 0); cpu_wide++) {
            const char *command =
                text("pmuctl stat -j %s -e cycles,instructions -- true", cpu_wide ? "-a" : "");
            const char *output = process_run(0, command).err;

            for (size_t e = 0; e < 2; e++)
                cr_assert_gt(report_number(row_of(output, 2, e, "exact"), "raw"), 0, "%s", output);
        }
        broker_stop();
    }
}

SYSTEM_TEST(simulate, results_are_marked)
{
    broker_start_with("", "--simulate hybrid");
    assert_contains(process_run(0, "pmuctl stat -e cycles -- true").err,
                    "simulated, on the machine 'hybrid'");
    assert_contains(process_run(0, "pmuctl status --json").out, "\"hybrid\"");
}

SYSTEM_TEST(simulate, the_machines_constraints_decide_admission)
{
    broker_start_with("", "--simulate intel-server");
    process_run(0, "pmuctl stat --pinned --strict -e l1d-pending,branches -- true");
    process_run(125, "pmuctl stat --pinned -e l1d-pending,stalls-l1d-pending -- true");
}

SYSTEM_TEST(simulate, a_file_describes_a_machine_with_no_pmu)
{
    FILE *file = fopen("vm.ini", "we");

    cr_assert(file && fputs("[machine]\ncpus = 2560\n", file) >= 0 && fclose(file) == 0);
    broker_start_with("", "--simulate vm.ini");

    const char *output = process_run(0, "pmuctl stat -j -e cycles,task-clock -- true").err;
    row_of(output, 2, 0, "not-supported");
    row_of(output, 2, 1, "exact");
}

SYSTEM_TEST(simulate, a_bad_machine_stops_the_daemon)
{
    FILE *file = fopen("bad.ini", "we");

    cr_assert(file && fputs("[machine]\ncpus = many\n", file) >= 0 && fclose(file) == 0);
    assert_contains(
        process_run(1, "pmubrokerd --socket s --config /dev/null --simulate bad.ini").err,
        "bad.ini:2: 'many' is not a number");
    assert_contains(
        process_run(1, "pmubrokerd --check-config --config /dev/null --simulate pdp-11").err,
        "arm-server");
}
