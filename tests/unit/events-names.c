/* SPDX-License-Identifier: MIT */
/* Each kind of name, and the names that people are known to type. */
#include <criterion/criterion.h>
#include <criterion/parameterized.h>
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <perfmon/pfmlib.h>
#include <sys/stat.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/events-machine.h"

TestSuite(event_names, .fini = mock_destroy);

/* libpfm4 reads its environment only once, which works because each test is its own process. */
static void force_model(const char *model)
{
#ifndef __x86_64__
    cr_skip_test("libpfm4 has its x86 models only on x86");
#endif
    if (strcmp(model, "x86") != 0)
        setenv("LIBPFM_FORCE_PMU", model, 1);
}

struct model {
    char name[32];
};

ParameterizedTestParameters(event_names, match_the_reference_tools)
{
    static struct model models[] = {
        {"-"},
        {"x86"},
        {"skx"},
        {"icl"},
        {"hsw_ep"},
        {"core"},
        {"snb_ep"},
        {"ix86arch"},
        {"amd64_fam15h_interlagos"},
        {"amd64_fam16h"},
        {"amd64_fam19h_zen3"},
    };

    return cr_make_param_array(struct model, models, COUNT_OF(models));
}

ParameterizedTest(struct model *model, event_names, match_the_reference_tools)
{
    char line[512];
    char booted[512] = "";
    unsigned n_rows = 0;

    if (strcmp(model->name, "-") != 0)
        force_model(model->name);
    AUTO(close_file) FILE *table = fopen("tests/unit/data/event-names.tsv", "r");
    cr_assert_not_null(table, "run the tests from the top of the tree");
    while (fgets(line, sizeof line, table)) {
        char *rest = line;
        const char *machine = strsep(&rest, "\t");

        if (line[0] == '#' || strcmp(strsep(&rest, "\t"), model->name) != 0)
            continue;
        const char *text = strsep(&rest, "\t");
        const char *expected = strsep(&rest, "\n");
        if (strcmp(booted, machine) != 0)
            mock_boot(machine);
        snprintf(booted, sizeof booted, "%s", machine);
        if (strcmp(expected, "error") == 0)
            cr_expect_lt(mock_try(text), 0, "%s", text);
        else
            mock_expect(text, expected);
        n_rows++;
    }
    cr_expect_gt(n_rows, 0);
}

Test(event_names, generic_spellings)
{
    mock_boot("skx");
    mock_expect("LLC-misses,L1-dcache-misses-load,l1i",
                "3:0x10002:0x0:uk 3:0x10000:0x0:uk 3:0x1:0x0:uk");
    mock_expect("branch-misses,branch-load-misses", "0:0x5:0x0:uk 3:0x10005:0x0:uk");
    mock_expect("dTLB-speculative-read-miss,node-stores", "3:0x10203:0x0:uk 3:0x106:0x0:uk");
    mock_expect("rffffffffffffffff", "4:0xffffffffffffffff:0x0:uk");
    mock_refuses("r1ffffffffffffffff", -ERANGE, "16 hex digits");
    mock_refuses("L1-icache-stores", -ENOENT, "no event has this name");
    mock_refuses("LLC-loads-stores", -ENOENT, "no event has this name");
}

Test(event_names, clocks_are_in_milliseconds)
{
    mock_boot("vm");
    const struct event *events = mock_parse("task-clock,cpu-clock,software/config=1/,faults");
    for (int i = 0; i < 4; i++) {
        cr_expect_str_eq(events[i].unit, i < 3 ? "msec" : "");
        cr_expect_eq(events[i].scale, i < 3 ? 1e-6 : 1);
        cr_expect_eq(events[i].parts[0].source->kind, SOURCE_SOFTWARE);
    }
}

Test(event_names, a_machine_with_no_core_pmu_still_encodes)
{
    mock_boot("vm");
    const struct event *events = mock_parse("cycles,LLC-loads,r1a8,cpu/r1a8/,cpu/instructions/");
    cr_expect_str_eq(mock_describe(),
                     "0:0x0:0x0:uk 3:0x2:0x0:uk 4:0x1a8:0x0:uk 4:0x1a8:0x0:uk 0:0x1:0x0:uk");
    for (int i = 0; i < 5; i++)
        cr_expect_null(events[i].parts[0].source);
    mock_refuses("cpu/event=0x3c/", -ENODEV, "no hardware PMU");
    mock_refuses("no_such.thing", -ENOENT, "no hardware PMU");
}

Test(event_names, breakpoints)
{
    static const struct {
        const char *text;
        uint64_t length;
        uint8_t access;
        uint16_t exclude;
    } cases[] = {
        {"mem:0x1000", 4, HW_BREAKPOINT_RW, 0},
        {"mem:4096/1:r", 1, HW_BREAKPOINT_R, 0},
        {"mem:0x1000/2:wr", 2, HW_BREAKPOINT_RW, 0},
        {"mem:0x1000:x", sizeof(long), HW_BREAKPOINT_X, 0},
        {"mem:0x1000:u", 4, HW_BREAKPOINT_RW, EXCLUDE_KERNEL | EXCLUDE_HV},
        {"mem:0x1000/8:w:u", 8, HW_BREAKPOINT_W, EXCLUDE_KERNEL | EXCLUDE_HV},
    };

    mock_boot("vm");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct event_part *part = mock_parse(cases[i].text)->parts;
        const struct encoding expected = {.type = 5,
                                          .config1 = 0x1000,
                                          .config2 = cases[i].length,
                                          .bp_type = cases[i].access,
                                          .exclude = cases[i].exclude};

        cr_expect(encoding_equal(&part->encoding, &expected), "%s", cases[i].text);
        cr_expect_eq(part->source->kind, SOURCE_BREAKPOINT);
    }
    mock_expect("mem:0x10/8,mem:0x20/8", "5:0x0:0x10:uk 5:0x0:0x20:uk");
    mock_refuses("mem:counter", -EINVAL, "the address must be a number");
    mock_refuses("mem:0x10000000000000000", -EINVAL, "at most 64 bits");
    mock_refuses("mem:0x10/0", -EINVAL, "1, 2, 4 or 8");
    mock_refuses("mem:0x10/3", -EINVAL, "1, 2, 4 or 8");
    mock_refuses("mem:0x10/16", -EINVAL, "1, 2, 4 or 8");
    mock_refuses("mem:0x10:wx", -EINVAL, "r, w, rw or x");
    mock_refuses("mem:0x10:ww", -EINVAL, "r, w, rw or x");
    mock_refuses("mem:0x10:wu", -EINVAL, "unexpected 'u'");
    mock_refuses("breakpoint/config1=0x10/", -EINVAL, "mem:ADDR");
}

Test(event_names, tracepoints)
{
    mock_boot("vm");
    mock_refuses("sched:sched_switch", -ENOENT, "tracefs is not mounted");
    mock_write("kernel/debug/tracing/events/sched/sched_switch/id", "300");
    mock_expect("sched:sched_switch", "2:0x12c:0x0:uk");
    mock_write("kernel/tracing/events/sched/sched_switch/id", "316");
    mock_expect("sched:sched_switch:k", "2:0x13c:0x0:k");
    cr_expect_eq(mock.list.events->parts->source->kind, SOURCE_TRACEPOINT);
    mock_refuses("sched:sched_switch:z", -EINVAL, "'z' is not a modifier");
    mock_refuses("sched:sched_swich", -ENOENT, "did you mean 'sched:sched_switch'?");
    mock_refuses("shed:sched_switch", -ENOENT, "did you mean 'sched:sched_switch'?");
    mock_expect("SCHED:Sched_Switch", "2:0x13c:0x0:uk");
}

Test(event_names, a_tracepoint_stays_inside_tracefs)
{
    mock_boot("vm");
    mock_write("kernel/tracing/events/sched/id", "1");
    mock_write("kernel/tracing/outside/id", "2");
    mock_refuses("..:outside", -ENOENT, "no event has this name");
    mock_refuses("sched:.", -ENOENT, "no event has this name");
}

Test(event_names, an_unreadable_tracefs_is_named)
{
    char path[128];
    const bool root = geteuid() == 0;

    mock_boot("vm");
    mock_write("kernel/tracing/events/sched/sched_switch/id", "316");
    snprintf(path, sizeof path, "%s/kernel/tracing", mock.root);
    if (root && seteuid(65534) != 0)
        cr_skip_test("root reads everything, and there is no other user to become");
    cr_assert(root || chmod(path, 0) == 0);
    const int err = mock_try("sched:sched_switch");
    cr_assert_eq(root ? seteuid(0) : chmod(path, 0700), 0);
    cr_expect_eq(err, -EACCES);
    cr_expect(strstr(mock.errmsg.text, "cannot read tracefs"), "%s", mock.errmsg.text);
}

Test(event_names, unknown_names_get_suggestions)
{
    mock_boot("skx");
    mock_refuses("cs,cylces:u", -ENOENT,
                 "event 'cylces:u': no event has this name; did you mean 'cycles'?");
    mock_refuses("cache_misses", -ENOENT, "'cache-misses'");
    mock_refuses("LLC-load-mises", -ENOENT, "'LLC-load-misses'");
    mock_refuses("energy", -ENOENT, "'energy-pkg'");
    mock_refuses("PAPI_TOT_INS", -ENOENT, "the nearest event is instructions");
    mock_refuses("rapl:::PACKAGE_ENERGY:PACKAGE0", -ENOENT, "power/energy-pkg/");
    mock_refuses("powr/energy-pkg/", -ENOENT, "no PMU 'powr'; did you mean 'power'?");
    mock_refuses("nothing/event=1/", -ENOENT, "power, uncore_imc, uncore_imc_free_running");
}

Test(event_names, libpfm_starts_only_when_needed)
{
    mock_boot("skx");
    mock_write("kernel/tracing/events/sched/sched_switch/id", "316");
    mock_parse("cycles:u,CYCLES,r1a8,slots,cpu/event=1/,mem:8,sched:sched_switch");
    cr_expect_eq(pfm_find_event("PERF_COUNT_HW_INSTRUCTIONS"), PFM_ERR_NOINIT);
    mock_expect("PERF_COUNT_HW_INSTRUCTIONS", "0:0x1:0x0:uk");
    cr_expect_eq(mock.list.events->parts->encoding.exclude, 0);
    cr_expect_geq(pfm_find_event("PERF_COUNT_HW_INSTRUCTIONS"), 0);
}

Test(event_names, the_rest_works_when_libpfm_knows_nothing)
{
    setenv("LIBPFM_FORCE_PMU", "no_such_model", 1);
    mock_boot("skx");
    mock_refuses("UNHALTED_CORE_CYCLES", -ENOENT, "give its code as rNNN");
    mock_expect("cycles,r3c,slots", "0:0x0:0x0:uk 4:0x3c:0x0:uk 4:0x400:0x0:uk");
}

Test(event_names, libpfm_attributes_mix_with_modifiers)
{
    force_model("skx");
    mock_boot("skx");
    cr_expect_eq(mock_parse("INST_RETIRED:ANY_P")->parts->encoding.exclude, 0);
    mock_expect("INST_RETIRED:ANY_P:c=1:i:uD", "4:0x18000c0:0x0:u");
    cr_expect(mock.list.events->pinned);
    mock_expect("INST_RETIRED:u:ANY_P", "4:0xc0:0x0:u");
    cr_expect(mock.list.events->has_levels);
    mock_expect("{INST_RETIRED:ANY_P:k=1}:u", "4:0xc0:0x0:uk");
    mock_refuses("INST_RETIRED:NONE", -EINVAL, "its unit masks are ANY_P");
    mock_refuses("INST_RETIRD:ANY_P", -ENOENT, "did you mean 'INST_RETIRED'?");
}

Test(event_names, a_unit_mask_wins_over_a_modifier)
{
    force_model("snb");
    mock_boot("skx");
    mock_expect("L2_LINES_IN:S,L2_LINES_IN:I:u", "4:0x2f1:0x0:uk 4:0x1f1:0x0:u");
    mock_expect("{L2_LINES_IN:S}:u", "4:0x2f1:0x0:u");
}

Test(event_names, a_models_code_goes_to_one_core_type)
{
    force_model("skx");
    mock_boot("adl");
    mock_expect("INST_RETIRED:ANY_P", "4:0xc0:0x0:uk");
    cr_expect_str_eq(mock.list.events->parts->source->name, "cpu_core");
    mock_boot("biglittle");
    mock_refuses("INST_RETIRED:ANY_P", -EINVAL, "which core type");
}
