/* SPDX-License-Identifier: MIT */
/* PMUs from sysfs or simulated, and the events that are written in their terms. */
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/events/source.h"
#include "tests/unit/events-machine.h"

#define DEVICES "bus/event_source/devices/"

TestSuite(event_catalog, .fini = mock_destroy);

Test(event_catalog, classifies_pmus_and_follows_hotplug)
{
    struct cpuset_text text;

    mock_boot("vm");
    cr_expect_eq(catalog_size(mock.catalog), 6);
    cr_expect_eq(catalog_find(mock.catalog, "msr")->kind, SOURCE_OTHER);
    cr_expect_eq(catalog_find(mock.catalog, "uprobe")->kind, SOURCE_PROBE);
    cr_expect_null(catalog_find(mock.catalog, "cpu"));

    mock_boot("biglittle");
    const struct source *big = catalog_find(mock.catalog, "armv8_cortex_a72");
    const struct source *dsu = catalog_find(mock.catalog, "arm_dsu_0");
    cr_expect(big->kind == SOURCE_CORE && big->type == 9 && dsu->kind == SOURCE_UNCORE);
    cr_expect_str_eq(cpuset_format(&big->cpus, &text), "4-5");
    mock_write(DEVICES "armv8_cortex_a72/cpus", "");
    mock_write(DEVICES "arm_dsu_0/cpumask", "2");
    catalog_refresh(mock.catalog);
    cr_expect(big->has_cpus && cpuset_is_empty(&big->cpus));
    cr_expect_str_eq(cpuset_format(&dsu->cpus, &text), "2");
}

Test(event_catalog, a_trace_pmu_with_a_cpumask_is_not_uncore)
{
    struct catalog *catalog;
    struct cpuset_text text;
    struct errmsg errmsg;

    mock_boot("vm");
    mock_write(DEVICES "arm_spe_0/type", "40");
    mock_write(DEVICES "arm_spe_0/cpumask", "0-3");
    mock_write(DEVICES "intel_pt/type", "41");
    mock_write(DEVICES "intel_ptx/type", "42");
    cr_assert_eq(catalog_load(&catalog, catalog_sysfs(mock.catalog), &errmsg), 0);
    cr_expect_eq(catalog_find(catalog, "arm_spe_0")->kind, SOURCE_TRACE);
    cr_expect_str_eq(cpuset_format(&catalog_find(catalog, "arm_spe_0")->cpus, &text), "0-3");
    cr_expect_eq(catalog_find(catalog, "intel_pt")->kind, SOURCE_TRACE);
    cr_expect_eq(catalog_find(catalog, "intel_ptx")->kind, SOURCE_OTHER);
    catalog_free(catalog);
}

Test(event_catalog, a_missing_sysfs_is_explained)
{
    cr_expect_eq(catalog_load(&mock.catalog, "/proc/self/none", &mock.errmsg), -ENOENT);
    cr_expect_null(mock.catalog);
    cr_expect(strstr(mock.errmsg.text, "mount sysfs"));
}

Test(event_catalog, a_bad_file_costs_only_itself)
{
    mock_boot("skx");
    mock_write(DEVICES "broken/type", "many");
    mock_write(DEVICES "cpu/format/filter", "config3:0-63");
    mock_write(DEVICES "cpu/events/mem-loads.scale", "1,5");
    mock_reload();
    cr_expect_null(catalog_find(mock.catalog, "broken"));
    mock_refuses("cpu/filter=1/", -EINVAL, "no term 'filter'");
    mock_refuses("cpu/mem-loads/", -EINVAL, "no event or term 'mem-loads'");
    mock_expect("slots", "4:0x400:0x0:uk");
}

Test(event_catalog, a_simulated_machine)
{
    static const char *const bad[] = {"",           "config",      "config:",   "config:64",
                                      "config:7-0", "config:0-7,", "config3:0", "config:0-7x"};
    struct source *core;
    struct source *debug;

    cr_assert_eq(catalog_new(&mock.catalog), 0);
    cr_assert_eq(catalog_add_source(mock.catalog, "cpu", 4, SOURCE_CORE, NULL, &core), 0);
    cr_expect_eq(catalog_add_source(mock.catalog, "cpu", 5, SOURCE_CORE, NULL, &debug), -EEXIST);
    cr_assert_eq(catalog_add_source(mock.catalog, "breakpoint", 5, SOURCE_BREAKPOINT, NULL, &debug),
                 0);
    cr_expect_eq(mock_parse("mem:8")->parts->source, debug);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_eq(source_add_term(core, "event", bad[i]), -EINVAL, "%s", bad[i]);
    cr_expect_eq(source_add_event(core, "hits", "event=some", 1, ""), -EINVAL);
    cr_expect_eq(source_add_event(core, "hits", "event=1", 0, ""), -EINVAL);

    cr_assert_eq(source_add_term(core, "event", "config:0-7"), 0);
    cr_assert_eq(source_add_term(core, "bank", "config1:60-63"), 0);
    cr_assert_eq(source_add_event(core, "hits", "event=7,bank=?", 1, ""), 0);
    mock_expect("cpu/hits,bank=15/", "4:0x7:0xf000000000000000:uk");
    mock_refuses("hits", -EINVAL, "write cpu/hits,bank=N/");
    mock_expect("perf::CYCLES", "0:0x0:0x0:uk");
    mock_refuses("sched:sched_switch", -ENOENT, "no tracepoints");
}

Test(event_catalog, terms_fill_split_ranges_and_are_checked)
{
    mock_boot("zen");
    mock_expect("cpu/event=0x28f,umask=0x3/", "4:0x20000038f:0x0:uk");
    mock_expect("cpu/event=0xfff/", "4:0xf000000ff:0x0:uk");
    mock_refuses("cpu/event=0x1000/", -ERANGE, "its maximum is 0xfff");
    mock_boot("skx");
    mock_refuses("cpu/event=0x28f,umask=0x3/", -ERANGE, "its maximum is 0xff");
    mock_refuses("cpu/config=18446744073709551616/", -ERANGE, "too big");
    mock_refuses("cpu/event=-1/", -EINVAL, "decimal or 0x number");
    mock_refuses("cpu/event=/", -EINVAL, "needs a value");
    mock_refuses("cpu/event=1,/", -EINVAL, "a term is missing");
    mock_refuses("cpu/event=1,event=2/", -EINVAL, "given twice");
    mock_refuses("cpu/event=1,umsak=2/", -EINVAL, "did you mean 'umask'?");
    mock_refuses("cpu/event=1,overwrite/", -EINVAL, "not offered for one event");
    mock_refuses("cpu/slots,mem-loads/", -EINVAL, "a second event");
    mock_refuses("cpu/cycles,config=0x900000000/", -EINVAL, "a generic event takes no term");
    mock_expect("cpu/event=010, edge/", "4:0x4000a:0x0:uk");
    mock_expect("cpu/ldlat=4,mem-loads/,cpu/event=slots/", "4:0x1cd:0x4:uk 4:0x400:0x0:uk");
    cr_expect_eq(mock_parse("cpu/config2=9/")->parts->encoding.config2, 9);
}

Test(event_catalog, raw_means_given_by_number)
{
    mock_boot("skx");
    const struct event *events = mock_parse(
        "r1,cpu/r1/,cpu/event=1/,cpu/slots,cmask=1/,cpu//,cycles,slots,cpu/slots,name=s/");
    for (int i = 0; i < 8; i++)
        cr_expect_eq(events[i].raw, i < 5, "%s", events[i].text);
}

Test(event_catalog, uncore_boxes_and_units)
{
    mock_boot("skx");
    mock_expect("cas_count_read", "113:0x304:0x0:uk 114:0x304:0x0:uk");
    mock_expect("uncore_imc/event=1/", "113:0x1:0x0:uk 114:0x1:0x0:uk");
    mock_expect("uncore_imc_*/event=1/", "113:0x1:0x0:uk 114:0x1:0x0:uk");
    mock_expect("imc_1/event=1/,read", "114:0x1:0x0:uk 115:0xff:0x0:uk");
    mock_refuses("c6-residency", -EINVAL, "cstate_core/c6-residency/ or cstate_pkg/c6-residency/");

    const struct event *energy = mock_parse("power/energy-pkg/");
    cr_expect_str_eq(energy->unit, "Joules");
    cr_expect_eq(energy->scale, 0x1p-32);
    cr_expect_eq(energy->parts->encoding.exclude, 0);

    mock_write(DEVICES "uncore_imc_1/events/cas_count_read.scale", "64");
    mock_reload();
    mock_refuses("cas_count_read", -EINVAL, "cannot be summed");
}

Test(event_catalog, each_core_type_gets_a_part)
{
    mock_boot("biglittle");
    mock_expect("instructions", "0:0x800000001:0x0:uk 0:0x900000001:0x0:uk");
    mock_expect("LLC-loads:u", "3:0x800000002:0x0:u 3:0x900000002:0x0:u");
    mock_expect("r11", "8:0x11:0x0:uk 9:0x11:0x0:uk");
    mock_expect("cpu_cycles", "8:0x11:0x0:uk 9:0x11:0x0:uk");
    mock_expect("cpu/event=0x11/", "8:0x11:0x0:uk 9:0x11:0x0:uk");
    mock_boot("m2");
    mock_expect("cycles,r90", "0:0x0:0x0:uk 4:0x90:0x0:uk");
    cr_expect_str_eq(mock.list.events[1].parts->source->name, "apple_avalanche_pmu");
}

Test(event_catalog, a_group_keeps_to_one_core_type)
{
    mock_boot("adl");
    mock_parse("{cycles,cs,instructions},{cpu_core/cycles/,slots},{cs,cycles,slots}");
    mock_refuses("{cpu_core/cycles/,cpu_atom/instructions/}", -EINVAL, "different core types");
    mock_refuses("{cs,cpu_atom/cycles/,slots}", -EINVAL, "'cpu_atom/cycles/' and 'slots'");
}

Test(event_catalog, generic_names_use_the_codes_of_arm_core_types)
{
    mock_boot("biglittle");
    mock_expect("cycles", "8:0x11:0x0:uk 9:0x11:0x0:uk");
}

Test(event_catalog, a_snapshot_event_is_known_by_its_code)
{
    mock_boot("vm");
    mock_write("bus/event_source/devices/msr/events/cpu_thermal_margin", "event=0x07");
    mock_write("bus/event_source/devices/msr/events/cpu_thermal_margin.snapshot", "1");
    mock_reload();

    const struct event *events = mock_parse("cpu_thermal_margin,msr/event=7/,msr/tsc/");
    for (int e = 0; e < 3; e++)
        cr_expect_eq(source_event_is_snapshot(events[e].parts->source, &events[e].parts->encoding),
                     e < 2);
}

Test(event_catalog, a_rescan_follows_drivers_and_kvm)
{
    mock_boot("zen");
    const struct source *core = catalog_find(mock.catalog, "cpu");
    const struct source *old = catalog_find(mock.catalog, "amd_l3");

    cr_assert_eq(mock_try("energy-pkg"), -ENOENT);
    cr_assert(mock.list.awaits_pmu);
    cr_assert_eq(mock_try("cylces"), -ENOENT);
    cr_assert_not(mock.list.awaits_pmu);
    mock_write("bus/event_source/devices/power/type", "111");
    mock_write("bus/event_source/devices/power/cpumask", "0");
    mock_write("bus/event_source/devices/power/events/energy-pkg", "config=2");
    mock_write("bus/event_source/devices/amd_l3/type", "112");
    mock_write("module/kvm_amd/parameters/enable_mediated_pmu", "Y");
    cr_assert_eq(catalog_rescan(mock.catalog), 0);
    cr_assert(old->is_gone && catalog_find(mock.catalog, "cpu") == core);
    cr_assert_eq(mock_parse("energy-pkg")->parts->encoding.type, 111);
    cr_assert_eq(mock_parse("amd_l3/event=1/")->parts->encoding.type, 112);
    cr_assert_eq(mock_parse("cycles")->parts->encoding.exclude, EXCLUDE_GUEST);
}

Test(event_catalog, an_uncore_pmu_is_read_on_the_nearest_cpu_of_its_mask)
{
    mock_boot("zen");
    mock_write("devices/system/cpu/online", "0-3");
    mock_write("devices/system/cpu/cpu0/topology/package_cpus_list", "0-3");
    mock_write("devices/system/cpu/cpu0/cache/index3/shared_cpu_list", "0,2");
    mock_write("devices/system/cpu/cpu1/cache/index3/shared_cpu_list", "1,3");
    cr_expect_eq(catalog_find_reader(mock.catalog, catalog_find(mock.catalog, "amd_l3"), 3), 0);
    mock_write("bus/event_source/devices/amd_l3/cpumask", "0-1");
    mock_reload();
    cr_expect_eq(catalog_find_reader(mock.catalog, catalog_find(mock.catalog, "amd_l3"), 2), 0);
    cr_expect_eq(catalog_find_reader(mock.catalog, catalog_find(mock.catalog, "amd_l3"), 3), 1);
}

Test(event_catalog, probes_are_refused_in_every_spelling)
{
    mock_boot("vm");
    mock_refuses("kprobe/config1=0x1000/", -EINVAL, "the kprobe PMU is not offered");
    mock_refuses("uprobe//", -EINVAL, "the uprobe PMU is not offered");
    mock_refuses("uprobe*/retprobe/", -EINVAL, "not offered");
    mock_refuses("entry", -EINVAL, "not offered");
}
