/* SPDX-License-Identifier: MIT */
/* Metrics with known values, from the event rates in docs/internals/guests.md. */
#include "tests/support/x86.h"

/* Runs one metric in user mode, and returns its value, which must be exact. */
static double metric_value(const char *name)
{
    const char *output = process_run(0, text("pmuctl stat -j -M %s:u known 2", name)).err;
    const char *line = strstr(output, "{\"metric-value\"");

    cr_assert(line, "%s", output);

    const json_t *row = json_array_get(report_rows(line, 1), 0);
    cr_assert_str_eq(report_string(row, "status"), "exact", "%s", output);
    return report_number(row, "metric-value");
}

SYSTEM_TEST(x86_metrics, topdown_needs_no_tables)
{
    need_x86(X86_TOPDOWN);
    if (x86_has(X86_HYBRID))
        harness_skip("a hybrid's top-down metrics come from the tables");
    broker_set_environment("PMUBROKER_EVENTS=absent");
    broker_start();

    const char *output = process_run(0, "pmuctl stat -x, --topdown --all-user known 2").err;
    assert_contains(output, "%  tma_backend_bound,%  tma_bad_speculation,%  tma_frontend_bound,");
    assert_contains(output, "\n33.3,6.67,20.0,40.0,exact,");
}

SYSTEM_TEST(x86_metrics, a_sites_metric_is_exact)
{
    need_x86(0);
    broker_start_with("[metrics]\ncpi = cycles / instructions\n", "");
    assert_near(metric_value("cpi"), 8, 1e-5);
}

/* The count, for each instruction, of an event with no special rate. */
#define RATE(event, umask) ((1 + ((event) + 7 * (umask)) % 251) / 256.0)

SYSTEM_TEST(x86_metrics, the_vendors_metrics_have_their_known_values)
{
    static const struct {
        const char *model, *name;
        double value;
    } known[] = {
        {"sapphirerapids", "tma_retiring", 100 * 102 / 255.0},
        {"sapphirerapids", "tma_frontend_bound", 100 * (51 / 255.0 - RATE(0xad, 0x10) / 48)},
        {"sapphirerapids", "tma_core_bound", 100 * (85 - 60) / 255.0},
        {"sapphirerapids", "tma_info_memory_l1mpki", 1e3 * RATE(0xd1, 0x08)},
        {"icelake", "tma_info_thread_cpi", 8},
        {"icelake", "tma_info_inst_mix_ipbranch", 1 / RATE(0xc4, 0)},
        {"zen3", "branch_misprediction_ratio", 100 * RATE(0xc3, 0) / RATE(0xc2, 0)},
        {"zen4", "retiring", 100 * RATE(0xc1, 0) / 48},
        {"zen4", "frontend_bound", 100 * RATE(0x1a0, 0x01) / 48},
    };

    need_x86(0);
    if (access("/usr/local/share/pmubroker/events", F_OK) != 0)
        harness_skip("the guest has no event tables; run 'make events'");
    broker_start();
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (x86_is(known[i].model))
            assert_near(metric_value(known[i].name), known[i].value, 1e-4);
}
