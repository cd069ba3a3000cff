/* SPDX-License-Identifier: MIT */
/* Names from made-up tables in the form of perf's pmu-events. */
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/cpuid.h"
#include "tests/unit/events-machine.h"

TestSuite(event_tables, .fini = mock_destroy);

/* The tests' JSON has single quotes, to be readable. */
static void write_json(const char *path, const char *json)
{
    char *copy = strdupa(json);

    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    mock_write(path, copy);
}

/* With no `cpuid`, the model comes from the mock's sysfs. */
static void use_tables(const char *cpuid)
{
    static struct table_search search;
    static char admins[128], packaged[128];

    snprintf(admins, sizeof admins, "%s/etc", mock.root);
    snprintf(packaged, sizeof packaged, "%s/share", mock.root);
    search = (struct table_search){{admins, packaged}, cpuid, cpuid ? NULL : mock.root};
    catalog_set_table_search(mock.catalog, &search);
}

static void boot_x86(const char *machine, const char *cpuid)
{
    mock_boot(machine);
    mock_write("share/x86/mapfile.csv", "Family-model,Version,Filename,EventType\n"
                                        "GenuineIntel-6-F1-[0-3],v1,server,core\n"
                                        "GenuineIntel-6-(F1|F2),v1,hybrid,core\n"
                                        "AuthenticAMD-99-[[:xdigit:]]+,v1,zen,core");
    write_json(
        "share/x86/server/core.json",
        "[{'EventName': 'A.PLAIN', 'EventCode': '0x51', 'UMask': '0x1',"
        "  'SampleAfterValue': '1003', 'MSRIndex': '0x00', 'MSRValue': '0x00'},"
        " {'EventName': 'A.MASKED', 'EventCode': '0xb0', 'UMask': '0x8', 'CounterMask': '16',"
        "  'Invert': '1', 'EdgeDetect': '0'},"
        " {'EventName': 'A.OFFCORE', 'EventCode': '0x2A,0x2B', 'UMask': '0x1',"
        "  'MSRIndex': '0x1a6,0x1a7', 'MSRValue': '0x104000001'},"
        " {'EventName': 'A.NEW_MSR', 'EventCode': '0x1', 'MSRIndex': '0x9', 'MSRValue': '1'},"
        " {'EventName': 'INST_RETIRED.ANY', 'UMask': '0x1'},"
        " {'MetricName': 'ratio', 'MetricExpr': 'A.PLAIN / 2', 'ScaleUnit': '100%'}]");
    write_json(
        "share/x86/server/uncore-memory.json",
        "[{'EventName': 'UNC_M.READS', 'EventCode': '0x4', 'UMask': '0x3', 'Unit': 'iMC',"
        "  'ScaleUnit': '64Bytes'},"
        " {'EventName': 'UNC_C.SOME', 'EventCode': '0x5', 'UMask': '0x2', 'Unit': 'CHA'},"
        " {'EventName': 'UNC_C.WIDE', 'EventCode': '0x5', 'UMask': '0xc802', 'Unit': 'CHA'}]");
    write_json("share/x86/hybrid/core.json",
               "[{'EventName': 'B.BOTH', 'EventCode': '0x11', 'Unit': 'cpu_core'},"
               " {'EventName': 'B.BOTH', 'EventCode': '0x22', 'Unit': 'cpu_atom'},"
               " {'EventName': 'B.BIG', 'EventCode': '0x33', 'Unit': 'cpu_core'}]");
    write_json("share/x86/zen/core.json",
               "[{'EventName': 'op_hits', 'EventCode': '0x28f', 'UMask': '0x3'},"
               " {'EventName': 'l3_reads', 'EventCode': '0x4', 'UMask': '0x1', 'Unit': 'L3PMC'}]");
    use_tables(cpuid);
}

#define SERVER "GenuineIntel-6-F1-2"

Test(event_tables, a_name_gets_the_fields_of_its_entry)
{
    boot_x86("skx", SERVER);
    mock_expect("a.plain,A.Masked:u,a.offcore,inst_retired.any",
                "4:0x151:0x0:uk 4:0x108008b0:0x0:u 4:0x12a:0x104000001:uk 4:0xc0:0x0:uk");
    cr_expect(!mock.list.events->raw);
    mock_refuses("a.new_msr", -EINVAL, "unknown_msr");
    mock_refuses("a.plane", -ENOENT, "did you mean 'a.plain'?");
    mock_refuses("a.plain:z", -EINVAL, "'z' is not a modifier");
    boot_x86("zen", "AuthenticAMD-99-1F-1");
    mock_expect("op_hits,l3_reads", "4:0x20000038f:0x0:uk 111:0x104:0x0:uk");
}

Test(event_tables, a_name_takes_a_pmu_and_terms)
{
    boot_x86("skx", SERVER);
    mock_expect("cpu/a.plain/,cpu/cmask=1,a.plain/k,a.masked/cmask=2/,cpu/event=a.plain/",
                "4:0x151:0x0:uk 4:0x1000151:0x0:k 4:0x28008b0:0x0:uk 4:0x151:0x0:uk");
    cr_expect(!mock.list.events[0].raw && mock.list.events[1].raw && mock.list.events[2].raw);
    cr_expect_str_eq(mock_parse("a.plain/name=x,period=7/")->name, "x");
    cr_expect_eq(mock.list.events->sampling.period, 7);
    mock_refuses("a.plain/cmsk=1/", -EINVAL, "did you mean 'cmask'?");
    mock_refuses("power/a.plain/", -EINVAL, "no event or term 'a.plain'");
}

Test(event_tables, an_uncore_name_sums_its_boxes)
{
    boot_x86("skx", SERVER);
    mock_expect("unc_m.reads", "113:0x304:0x0:uk 114:0x304:0x0:uk");
    cr_expect(mock.list.events->scale == 64 && strcmp(mock.list.events->unit, "Bytes") == 0);
    mock_expect("imc_1/unc_m.reads/", "114:0x304:0x0:uk");
    mock_expect("unc_c.some,cha/unc_c.wide/", "4294967295:0x205:0x0:uk 4294967295:0x0:0x0:uk");
    cr_expect_null(mock.list.events->parts->source);
}

Test(event_tables, each_core_type_has_its_own_code)
{
    boot_x86("adl", "GenuineIntel-6-F1-4");
    mock_expect("b.both", "108:0x22:0x0:uk 4:0x11:0x0:uk");
    mock_expect("cpu_core/b.both/,cpu_atom/b.both/", "4:0x11:0x0:uk 108:0x22:0x0:uk");
    cr_expect(mock.list.events->names_pmu);
    mock_expect("b.big", "4:0x33:0x0:uk");
    cr_expect(!mock.list.events->names_pmu);
    mock_refuses("cpu_atom/b.big/", -EINVAL, "no event or term 'b.big'");
    boot_x86("skx", "GenuineIntel-6-F1-4");
    mock_expect("b.both,cpu_core/b.both/", "4:0x11:0x0:uk 4:0x11:0x0:uk");
    cr_expect(mock.list.events[0].parts->source && mock.list.events[1].parts->source);
}

Test(event_tables, a_machine_with_no_pmu_encodes_for_another_model)
{
    boot_x86("vm", SERVER);
    mock_expect("a.offcore,cpu/a.plain,cmask=1/,cpu/event=0x3c,edge/",
                "4:0x12a:0x104000001:uk 4:0x1000151:0x0:uk 4:0x4003c:0x0:uk");
    use_tables("GenuineIntel-6-F2");
    mock_expect("cpu_atom/b.both/", "4:0x22:0x0:uk");
}

static void boot_arm(void)
{
    mock_boot("biglittle");
    mock_write("devices/system/cpu/cpu0/regs/identification/midr_el1", "0x00000000412f0013");
    mock_write("devices/system/cpu/cpu4/regs/identification/midr_el1", "0x00000000410f0020");
    mock_write("bus/event_source/devices/arm_dsu_0/identifier", "43c01");
    mock_write("share/arm64/mapfile.csv", "# MIDR,Version,Path,Type\n"
                                          "0x00000000410f0010,v1,arm/little,core\n"
                                          "0x00000000410f0020,v1,arm/big,core");
    write_json("share/arm64/common.json", "[{'EventName': 'LD_SPEC', 'EventCode': '0x70'},"
                                          " {'EventName': 'ST_SPEC', 'EventCode': '0x71'}]");
    write_json("share/arm64/arm/little/core.json", "[{'ArchStdEvent': 'LD_SPEC'}]");
    write_json("share/arm64/arm/big/core.json",
               "[{'ArchStdEvent': 'ld_spec'}, {'EventName': 'OWN_ONE', 'EventCode': '0xe0'}]");
    write_json("share/arm64/arm/dsu/sys/dsu.json",
               "[{'EventName': 'dsu_a', 'ConfigCode': '0x9', 'Unit': 'arm_dsu', 'Compat': '43c.*'},"
               " {'EventName': 'dsu_b', 'ConfigCode': '0x9', 'Unit': 'arm_dsu', 'Compat': '43c'}]");
    use_tables(NULL);
}

Test(event_tables, each_arm_core_type_has_its_own_table)
{
    boot_arm();
    mock_expect("ld_spec", "8:0x70:0x0:uk 9:0x70:0x0:uk");
    mock_expect("own_one,dsu_a", "9:0xe0:0x0:uk 10:0x9:0x0:uk");
    mock_refuses("st_spec", -ENOENT, "no event has this name");
    mock_refuses("dsu_b", -ENOENT, "no event has this name");
}

Test(event_tables, another_models_code_is_never_counted)
{
    boot_arm();

    char directory[128];
    const struct table_search search = {{directory}, "0x410f0020", mock.root};
    snprintf(directory, sizeof directory, "%s/share", mock.root);
    catalog_set_table_search(mock.catalog, &search);
    mock_expect("own_one", "4:0xe0:0x0:uk");
    cr_expect_null(mock.list.events->parts->source);
}

Test(event_tables, cpuids_match_as_in_perf)
{
    cr_expect(cpuid_matches("GenuineIntel-6-8F", "GenuineIntel-6-8f-8"));
    cr_expect(!cpuid_matches("GenuineIntel-6-8", "GenuineIntel-6-8F-8"));
    cr_expect(!cpuid_matches("GenuineIntel-6-55-[0-4]", "GenuineIntel-6-55"));
    cr_expect(cpuid_matches("0x410fd493", "0x00000000411fd490"));
    cr_expect(!cpuid_matches("0x410fd493", "0x410fd492"));
    cr_expect(!cpuid_matches("0x410fd490", "0x410fd4f0"));
}

Test(event_tables, they_are_read_only_for_a_name_that_needs_them)
{
    boot_x86("skx", SERVER);
    mock_write("kernel/tracing/events/sched/sched_switch/id", "316");
    mock_parse("cycles/percore/,r1a8,slots,cpu/event=1,edge/,cpu/mem-loads/,mem:8,1:1,"
               "sched:sched_switch,sched:*,perf::CYCLES");
    cr_expect_null(catalog_peek_tables(mock.catalog));
    mock_parse("a.plain");
    cr_assert_eq(catalog_peek_tables(mock.catalog)->n_metrics, 1);
    cr_expect_str_eq(catalog_peek_tables(mock.catalog)->metrics->scale_unit, "100%");
}

Test(event_tables, the_admins_directory_wins_for_the_cpus_that_it_knows)
{
    boot_x86("skx", SERVER);
    mock_write("etc/x86/mapfile.csv", "GenuineIntel-6-F1,v2,newer,core");
    write_json("etc/x86/newer/core.json", "[{'EventName': 'A.PLAIN', 'EventCode': '0x52'}]");
    mock_expect("a.plain", "4:0x52:0x0:uk");
    use_tables("GenuineIntel-6-F2-0");
    mock_parse("b.big");
}

Test(event_tables, damage_is_named_and_spares_the_other_files)
{
    static const char *const cases[][2] = {
        {"[\n{'EventName': 'X.Y',", "line 3"},
        {"{}", "it is not an array"},
        {"[7]", "it is not an array of objects"},
        {"[[]]", "an entry is not an object"},
        {"[{},]", "line 1"},
        {"[{}] {}", "line 1"},
        {"[{'EventName': 'X.Y', 'EventCode': '0x5z'}]", "'X.Y' has a bad EventCode"},
        {"[{'EventName': 'X.Y', 'UMask': 1}]", "'X.Y' has a bad UMask"},
        {"[{'EventName': 'X Y'}]", "'X Y' has a bad EventName"},
        {"[{'MetricName': 'm'}]", "'m' has a bad MetricExpr"},
        {"[{'ArchStdEvent': 'X.Y'}]", "the architecture has no event 'X.Y'"},
    };

    boot_x86("skx", SERVER);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_json("share/x86/server/bad.json", cases[i][0]);
        use_tables(SERVER);
        mock_expect("a.plain", "4:0x151:0x0:uk");
        mock_refuses("x.y", -ENOENT, "share/x86/server/bad.json is damaged");
        mock_refuses("cpu/x.y/", -ENOENT, cases[i][1]);
    }
    write_json("share/x86/server/bad.json", "[ ]");
    use_tables(SERVER);
    mock_parse("a.plain");
    cr_expect(!catalog_peek_tables(mock.catalog)->is_damaged);
    mock_write("share/x86/mapfile.csv", "nonsense");
    use_tables(SERVER);
    mock_refuses("a.plain", -ENOENT, "share/x86/mapfile.csv is damaged");
}

#ifdef __x86_64__
Test(event_tables, a_dot_is_perfs_meaning_and_a_colon_libpfms)
{
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    boot_x86("skx", SERVER);
    write_json("share/x86/server/more.json",
               "[{'EventName': 'UOPS_RETIRED.STALL_CYCLES', 'EventCode': '0x77'}]");
    mock_expect("UOPS_RETIRED.STALL_CYCLES:u,UOPS_RETIRED:STALL_CYCLES",
                "4:0x77:0x0:u 4:0x18001c2:0x0:uk");
}
#endif

Test(event_tables, without_them_a_vendor_name_waits_and_is_not_guessed)
{
    setenv("LIBPFM_FORCE_PMU", "skx", 1);
    mock_boot("skx");
    use_tables(SERVER);
    mock_refuses("uops_retired.stall_cycles", -ENOENT, "install the package pmubroker-events");
    cr_expect(mock.list.awaits_pmu);
    mock_refuses("ex_ret_instr/cmask=1/", -ENOENT, "install the package pmubroker-events");
    mock_refuses("cylces", -ENOENT, "did you mean 'cycles'?");
    cr_expect(!mock.list.awaits_pmu);
    boot_x86("skx", "GenuineIntel-6-F7-0");
    mock_refuses("a.plain", -ENOENT, "do not know the CPU 'GenuineIntel-6-F7-0'");
}

Test(event_tables, the_other_forms_of_perfs_parser_tests)
{
    mock_boot("skx");
    mock_expect("group1{cycles,1:3}:u,4:0x6530160/name=n/",
                "0:0x0:0x0:u 1:0x3:0x0:u 4:0x6530160:0x0:uk");
    cr_expect_eq(mock.list.n_groups, 2);
    mock_expect("mem:8/name=a/,mem:8/2:w/name=b/u,mem:8/1,cs",
                "5:0x0:0x8:uk 5:0x0:0x8:u 5:0x0:0x8:uk 1:0x3:0x0:uk");
    cr_expect_str_eq(mock.list.events[1].name, "b");
    mock_expect("mem-loads/ldlat=30/,cycles/period=9,config1/", "4:0x1cd:0x1e:uk 0:0x0:0x1:uk");
    mock_refuses("mem:8/event=1/", -EINVAL, "takes no term 'event'");
    mock_refuses("0:0x900000000", -EINVAL, "to pick a core type");
    mock_refuses("5:0", -EINVAL, "mem:ADDR");

    const struct event *event = mock_parse("{cs/call-graph=dwarf,stack-size=64,time=0,freq=9/}:W");
    cr_expect(event->is_weak);
    cr_expect(event->sampling.call_graph == CALL_GRAPH_DWARF && event->sampling.stack_size == 64 &&
              event->sampling.frequency == 9);
    mock_refuses("cs/call-graph=up/", -EINVAL, "fp, dwarf, lbr or no");
    mock_refuses("cs/time=2/", -EINVAL, "up to 1");
    mock_boot("vm");
    mock_refuses("6:0", -EINVAL, "the kprobe PMU is not offered");
}
