/* SPDX-License-Identifier: MIT */
/* What each key sets, and the edges of what it takes. */
#include <criterion/criterion.h>

#include "tests/unit/config-probe.h"

Test(config_keys, broker)
{
    expect_reads("[broker]\nexclude_cpus = 0, 4-7\nslice_budget = 2.5 %\nuser = pmu\n"
                 "tracepoints = Off\nkernel_breakpoints = YES",
                 "exclude 0,4-7\nbudget 0.025\nuser pmu\nno tracepoints\nkernel breakpoints\n");
    expect_reads("[broker]\nexclude_cpus =\ntracepoints = yes\nkernel_breakpoints = no", "");
    expect_reads("[broker]\nslice_budget = 25", "budget 0.25\n");
    expect_reads("[broker]\nslice_budget = 0.01%", "budget 0.0001\n");
    expect_refused("[broker]\nslice_budget = 25.1%", "2: slice_budget: '25.1' is not a percentage");
    expect_refused("[broker]\nslice_budget = 1,5%", "2: slice_budget: '1,5' is not a percentage");
    expect_refused("[broker]\nslice_budget = 0.02", "2: slice_budget: '0.02' could be a fraction");
    expect_reads("[broker]\nrotation_interval = auto", "");
    expect_refused("[broker]\nrotation_interval = 1", "2: rotation_interval: '1' is not a way");
    expect_refused("[broker]\nexclude_cpus = 4096", "2: exclude_cpus: '4096' goes past");
    expect_refused("[broker]\ntracepoints = maybe", "2: tracepoints: 'maybe' is neither");
}

Test(config_keys, pool)
{
    expect_reads("[pool Core]\nheadroom = 1\ncounters = 64\n[pool core]\nheadroom = 2  ON 8-31\n"
                 "flexible_reserve = 3",
                 "pool core counters=64 reserve=3 1@0-4095 2@8-31\n");
    expect_refused("[pool core]\ncounters = 65", "2: counters: '65' is not a whole number from 0");
    expect_refused("[pool core]\nheadroom = 2 on", "2: headroom: '2 on' is not like");
    expect_refused("[pool core]\nheadroom = 2 on x", "2: headroom: 'x' is not a list of CPUs");
}

Test(config_keys, rule)
{
    expect_reads("[rule a]\nusers = 0, 4294967294, root\ngroups = staff\ncgroups = /a/*/, /\n"
                 "read_standing = node-* b\nmax_pinned = 0\nmax_leases = 2\nmax_connections = 3\n"
                 "max_lease_time = 15m\nmax_descriptors = Unlimited\nmax_memory = 64M\n"
                 "max_priority = -7\nweight = 10000",
                 "rule users<0><4294967294> groups cgroups</a/*></> reads<node-*><b> pinned=0 "
                 "leases=2 connections=3 time=900000000000 descriptors=9223372036854775807 "
                 "memory=67108864 priority=-7 weight=10000\n");
    expect_refused("\n[rule a]\nallow = all\n[broker]", "2: [rule a] needs users, groups or");
    expect_refused("[rule a]", "1: [rule a] needs users, groups or");
    expect_refused("[rule a]\nusers = 4294967295", "2: users: '4294967295' is not a whole number");
    expect_refused("[rule a]\nusers = 1000-2000", "2: users: '1000-2000' is not a whole number");
    expect_refused("[rule a]\nusers = @wheel", "2: users: '@wheel' is not a user's name");
    expect_refused("[rule a]\ngroups = *", "2: groups: '*' is not a group's name");
    expect_refused("[rule a]\ncgroups = a.slice", "2: cgroups: 'a.slice' is not a path");
    expect_refused("[rule a]\ncgroups = /sys/fs/cgroup/a", "2: cgroups: '/sys/fs/cgroup/a' is not");
    expect_refused("[rule a]\ncgroups = '/a /b'", "2: cgroups: put a comma between");
}

Test(config_keys, a_named_right_outranks_all)
{
    expect_reads("[defaults]\nallow = all\ndeny = admin", "defaults +1dff -200\n");
    expect_reads("[defaults]\ndeny = admin\nallow = all", "defaults +1dff -200\n");
    expect_reads("[defaults]\nallow = own-tasks\ndeny = all", "defaults +1 -1ffe\n");
    expect_reads("[defaults]\ndeny = all\nallow = sampling", "defaults +100 -1eff\n");
    expect_refused("[defaults]\nallow = raw\ndeny = raw", "3: deny: this section both allows and");
    expect_refused("[defaults]\ndeny = all\nallow = all", "3: allow: this section both allows and");
}

#define TIME "[defaults]\nmax_lease_time = "
#define MEMORY "[defaults]\nmax_memory = "

Test(config_keys, units)
{
    expect_reads(TIME "500ms", "defaults time=500000000\n");
    expect_reads(TIME "90 s", "defaults time=90000000000\n");
    expect_reads(TIME "2H", "defaults time=7200000000000\n");
    expect_reads(TIME "106751d", "defaults time=9223286400000000000\n");
    expect_refused(TIME "106752d", "2: max_lease_time: '106752d' is too large");
    expect_refused(TIME "90", "2: max_lease_time: '90' needs a unit");
    expect_refused(TIME "0s", "2: max_lease_time: a lease needs some time");
    expect_refused(TIME "1.5h", "2: max_lease_time: '1.5h' is not a whole number and a unit");
    expect_refused(TIME "1h30m", "2: max_lease_time: '1h30m' is not a whole number and a unit");
    expect_reads(MEMORY "512k", "defaults memory=524288\n");
    expect_reads(MEMORY "8 GiB", "defaults memory=8589934592\n");
    expect_refused(MEMORY "64", "2: max_memory: '64' needs a unit");
    expect_refused(MEMORY "99999999999999999999K", "2: max_memory: '99999999999999999999K' is too");
}

Test(config_keys, numbers)
{
    expect_reads("[defaults]\nmax_leases = 010", "defaults leases=10\n");
    expect_reads("[defaults]\nmax_priority = -2147483648", "defaults priority=-2147483648\n");
    expect_refused("[defaults]\nmax_priority = 2147483648", "2: max_priority: '2147483648' is not");
    expect_refused("[defaults]\nmax_leases = 1,024", "2: max_leases: '1,024' is not a whole");
    expect_refused("[defaults]\nmax_leases = 0x10", "2: max_leases: '0x10' is not a whole");
    expect_refused("[defaults]\nmax_leases = -1", "2: max_leases: '-1' is not a whole");
    expect_refused("[defaults]\nmax_leases = 18446744073709551617", "2: max_leases: '1844");
    expect_refused("[defaults]\nweight = 0", "2: weight: '0' is not a whole number from 1 to");
    expect_refused("[defaults]\nweight = 10001", "2: weight: '10001' is not a whole");
    expect_refused("[defaults]\nweight = unlimited", "2: weight: 'unlimited' is not a whole");
}

Test(config_keys, standing_leases)
{
    expect_reads("[lease a]\nevents = {cycles,\nevents = cs}\nevents = \"r1\"\ncpus = 3, 1,2\n"
                 "per_cpu = yes\npreemptible = no\nweight = 7\nmin_share = 25%",
                 "lease a <{cycles,cs},r1> mode=0 cpus<1-3> flags=50 priority=0 weight=7 min=25 "
                 "hold=0<>\n");
    expect_reads("[lease b]\npreemptible = yes\npriority = -1\nevents = cs\nmode = Pinned",
                 "lease b <cs> mode=1 cpus<> flags=60 priority=-1 weight=0 min=0 hold=0<>\n");
    expect_reads("[lease c]\nmode = hold\ncounters = all\npmu = cpu",
                 "lease c <> mode=2 cpus<> flags=40 priority=0 weight=0 min=0 "
                 "hold=4294967295<cpu>\n");
}

#define HOLD "[lease a]\nmode = hold\n"
#define COUNT "[lease a]\nevents = cs\n"

Test(config_keys, contradictions_name_their_line)
{
    expect_refused("[lease a]\n[broker]", "1: [lease a] needs events");
    expect_refused(HOLD, "1: [lease a] needs counters");
    expect_refused(HOLD "counters = 0", "3: counters: '0' is not a whole number from 1 to 64, or");
    expect_refused(HOLD "events = cs\ncounters = 1", "3: events needs mode = flexible or pinned");
    expect_refused(HOLD "per_cpu = yes\ncounters = 1", "3: per_cpu needs mode = flexible or");
    expect_refused(COUNT "counters = 1", "3: counters needs mode = hold");
    expect_refused(COUNT "pmu = cpu", "3: pmu needs mode = hold");
    expect_refused(COUNT "preemptible = yes", "3: preemptible needs mode = pinned");
    expect_refused(COUNT "weight = 1\nmode = pinned", "3: weight needs mode = flexible");
    expect_refused(COUNT "min_share = 5\nmode = pinned", "3: min_share needs mode = flexible");
    expect_refused(COUNT "min_share = 101", "3: min_share: '101' is not a whole number");
    expect_refused(COUNT "cpus = 0-3\n[broker]\nexclude_cpus = 3-5",
                   "2: [lease a] has CPUs that are in exclude_cpus (3)");
}

Test(config_keys, ownership_and_cgroup_method)
{
    expect_reads("[broker]\nownership = Enforce\ncgroup_method = kernel",
                 "enforces\nkernel cgroup events\n");
    expect_reads("[broker]\nownership = cooperate\ncgroup_method = auto", "");
    expect_reads("[defaults]\nallow = any-cgroup", "defaults +400 -0\n");
    expect_refused("[broker]\nownership = yes", "2: ownership: 'yes' is not a kind of ownership");
    expect_refused("[broker]\ncgroup_method = bpf", "2: cgroup_method: 'bpf' is not a method");
}

Test(config_keys, standing_cgroups)
{
    expect_reads(COUNT "cgroups = /a/*, b\\,c /\ncgroups = \"d e\"",
                 "lease a <cs> mode=0 cpus<> flags=40 priority=0 weight=0 min=0 hold=0<> "
                 "cgroups</a/*,b\\,c,/,d e>\n");
    expect_refused(COUNT "cgroups = a\ncgroups = a/../b", "4: cgroups: a cgroup pattern cannot");
    expect_refused(COUNT "cgroups = /sys/fs/cgroup/a", "3: cgroups: '/sys/fs/cgroup/a' is not a");
    expect_refused(COUNT "cgroups = '/a /b'", "3: cgroups: put a comma between");
    expect_refused(COUNT "cgroups = ,", "3: cgroups: the list is empty");
    expect_refused(HOLD "cgroups = a\ncounters = 1", "3: cgroups needs mode = flexible or pinned");
}
