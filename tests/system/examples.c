/* SPDX-License-Identifier: MIT */
/* The programs in client/examples, and the header as C++. */
#include "tests/support/harness.h"

SYSTEM_TEST(examples, region_counts_its_work)
{
    need_counting();
    broker_start();

    const char *output = process_run(0, "region page-faults:u").out;
    const long pages = (1 << 20) / sysconf(_SC_PAGESIZE);
    const long faults = strtol(output + strlen("page-faults:u "), NULL, 10);

    /* AddressSanitizer touches a shadow page for each eight. */
    cr_assert(faults >= pages - 1 && faults < pages + 16 + (machine_is_sanitized() ? pages / 8 : 0),
              "%s", output);
    assert_contains(output, " exact\n");
    assert_contains(process_run(1, "region page-fault").err, "page-faults");
}

SYSTEM_TEST(examples, monitor_prints_each_cpu_in_each_interval)
{
    need_cpu_scope();
    broker_start();

    long rows = 0;

    for (const char *at = process_run(0, "monitor cpu-clock 1").out;
         (at = strstr(at, " +- 0 exact\n")); at++)
        rows++;
    cr_assert_eq(rows, 3 * sysconf(_SC_NPROCESSORS_ONLN));
}

SYSTEM_TEST(examples, preemption_pauses_and_resumes)
{
    need_cpu_scope();
    need_watchpoints();
    broker_start();
    fifo_make("input");

    struct process agent = process_start(text("sh -c 'preemption %s <input'", watchpoints(0, 4)));
    const int input = fifo_await("input");

    WAIT_UNTIL(strstr(text_of_file(agent.out_path), "counting\n"), "it has no lease");
    assert_ok(client_ask(client_connect(), .events = watchpoints(4, 1), .mode = PMUC_PINNED,
                         .scope = PMUC_SYSTEM, .cpus = "0"));
    WAIT_UNTIL(strstr(text_of_file(agent.out_path), "counting\npaused on CPUs 0\ncounting\n"), "%s",
               text_of_file(agent.out_path));
    close(input);

    const struct outcome outcome = process_finish(agent);
    cr_assert_eq(outcome.status, 0, "%s", outcome.err);
    assert_contains(outcome.out, " is partial\n");
}

SYSTEM_TEST(examples, header_works_from_cplusplus)
{
    need_counting();
    if (process_finish(process_start("sh -c 'command -v cplusplus'")).status != 0)
        harness_skip("there was no C++ compiler for this machine");
    broker_start();
    process_run(0, "cplusplus");
}
