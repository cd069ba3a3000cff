/* SPDX-License-Identifier: MIT */
/* Names that stand for several events or PMUs, and other spellings of one. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>

#include "tests/unit/events-machine.h"

TestSuite(event_patterns, .fini = mock_destroy);

static void boot_with_tracepoints(void)
{
    mock_boot("vm");
    mock_write("kernel/tracing/events/enable", "0");
    mock_write("kernel/tracing/events/sched/enable", "0");
    mock_write("kernel/tracing/events/sched/sched_wakeup/id", "2");
    mock_write("kernel/tracing/events/sched/sched_switch/id", "1");
    mock_write("kernel/tracing/events/irq/softirq_entry/id", "3");
    mock_write("kernel/tracing/events/ftrace/bprint/format", "");
}

Test(event_patterns, each_tracepoint_is_an_event)
{
    boot_with_tracepoints();
    mock_expect("sched:*:k,cs", "2:0x1:0x0:k 2:0x2:0x0:k 1:0x3:0x0:uk");
    cr_expect_str_eq(mock.list.events[1].name, "sched:sched_wakeup:k");
    cr_expect_eq(mock.list.n_groups, 3);
    mock_expect("{*:*}:u,cs", "2:0x3:0x0:u 2:0x1:0x0:u 2:0x2:0x0:u 1:0x3:0x0:uk");
    cr_expect(mock.list.n_groups == 2 && mock.list.events[2].group == 0);
    mock_expect("SCHED:sched_[!s]akeu?", "2:0x2:0x0:uk");
    mock_refuses("sched:x*", -ENOENT, "event 'sched:x*': no tracepoint matches");
    mock_refuses("cyc*", -ENOENT, "pmuctl list PATTERN");
}

Test(event_patterns, expansion_is_bounded)
{
    struct errmsg list = {"cs"};

    boot_with_tracepoints();
    for (int i = 0; i < EVENT_GROUP_MAX; i++) {
        char path[64];

        snprintf(path, sizeof path, "kernel/tracing/events/many/e%d/id", i);
        mock_write(path, "9");
    }
    mock_parse("cs,{many:*}");
    mock_refuses("{cs,many:*}", -E2BIG, "a group has at most 32");
    for (int i = 0; i < EVENT_PATTERNS_MAX; i++)
        errmsg_append(&list, ",irq:*");
    cr_expect_eq(mock_try(list.text), 0);
    errmsg_append(&list, ",irq:*");
    mock_refuses(list.text, -E2BIG, "at most 32 patterns");
    errmsg_write(&list, "cs");
    for (int i = 0; i < EVENT_PATTERNS_MAX; i++)
        errmsg_append(&list, ",many:*");
    mock_refuses(list.text, -E2BIG, "at most 1024 events");
}

Test(event_patterns, pmus)
{
    mock_boot("skx");
    mock_expect("uncore_imc_[1-3]/cas_count_read/", "114:0x304:0x0:uk");
    mock_expect("imc_?/event=1/", "113:0x1:0x0:uk 114:0x1:0x0:uk");
    mock_refuses("cstate_*/c6-residency/", -EINVAL, "unlike PMUs, cstate_core and cstate_pkg");
    mock_boot("adl");
    mock_expect("cpu_*/event=1/", "108:0x1:0x0:uk 4:0x1:0x0:uk");
}

Test(event_patterns, any_letter_case)
{
    mock_boot("skx");
    mock_expect("CPU/EVENT=0X3C,Umask=1,NAME=Busy/u,R1A8,CPU/R1A8/",
                "4:0x13c:0x0:u 4:0x1a8:0x0:uk 4:0x1a8:0x0:uk");
    cr_expect_str_eq(mock.list.events->name, "Busy");
    mock_expect("POWER/ENERGY-PKG/,IMC_0/EVENT=1/,MEM:0x10:w",
                "120:0x2:0x0:uk 113:0x1:0x0:uk 5:0x0:0x10:uk");
    mock_refuses("cpu/event=1,EVENT=2/", -EINVAL, "given twice");
}

#ifdef __x86_64__
Test(event_patterns, another_models_event_encodes_but_has_no_pmu)
{
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    mock_boot("skx");
    mock_expect("snb::SIMD_FP_256:PACKED_DOUBLE:u,skx::INST_RETIRED:ANY_P",
                "4:0x211:0x0:u 4:0xc0:0x0:uk");
    cr_expect_null(mock.list.events[0].parts->source);
    cr_expect_not_null(mock.list.events[1].parts->source);
    mock_refuses("ex_ret_instr", -ENOENT, "no event has this name");
}
#endif
