/* SPDX-License-Identifier: MIT */
/* What the running daemon has kept of root, as /proc tells it. */
#include <linux/capability.h>
#include <pwd.h>

#include "tests/support/harness.h"

#define BIT(capability) (UINT64_C(1) << (capability))
#define ALWAYS (BIT(CAP_PERFMON) | BIT(CAP_IPC_LOCK))

static uint64_t broker_set(const char *key)
{
    return strtoull(broker_status(key), NULL, 16);
}

/* Debian's level 3 is the one case in which CAP_PERFMON is not enough; this asks the kernel. */
static uint64_t kernel_demands(void)
{
    const char *probe =
        text("confine -u %d -c %d pmuctl stat --strict -e task-clock -- true", ALICE, CAP_PERFMON);

    broker_put_on_public_path();
    return process_finish(process_start(text("env -u PMUBROKER_SOCKET %s", probe))).status == 0
               ? 0
               : BIT(CAP_SYS_ADMIN);
}

static uint64_t bpf_if_built(void)
{
    return strstr(text_of_file(text("/proc/%d/maps", broker_pid())), "/libbpf.") ? BIT(CAP_BPF) : 0;
}

static void assert_keeps(uint64_t wanted)
{
    static const char *const sets[] = {"CapPrm", "CapEff", "CapBnd"};
    const char *own = strstr(text_of_file("/proc/self/status"), "CapPrm:");

    /* In a container, root itself may lack some capabilities. */
    wanted &= strtoull(own + strlen("CapPrm:"), NULL, 16);
    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++)
        cr_assert_eq(broker_set(sets[i]), wanted, "%s is %s, not %" PRIx64, sets[i],
                     broker_status(sets[i]), wanted);
    cr_assert_eq(broker_set("CapInh"), 0);
    cr_assert_eq(broker_set("CapAmb"), 0);
    cr_assert_str_eq(broker_status("NoNewPrivs"), "1");
    cr_assert_str_empty(broker_status("Groups"));
}

static void assert_runs_as(uid_t uid, gid_t gid)
{
    cr_assert_str_eq(broker_status("Uid"), text("%u\t%u\t%u\t%u", uid, uid, uid, uid));
    cr_assert_str_eq(broker_status("Gid"), text("%u\t%u\t%u\t%u", gid, gid, gid, gid));
}

/* A private broker is the probe, and pmuctl starts none on a machine with a broker installed. */
static uint64_t probe_kernel(void)
{
    need_cpu_scope();
    if (access("/run/pmubroker", F_OK) == 0)
        harness_skip("a broker is installed here; `make check-guest` runs this test");
    return kernel_demands();
}

SYSTEM_TEST(privilege, by_default_it_is_pmubroker_with_what_counting_needs)
{
    const uint64_t demanded = probe_kernel();
    const struct passwd *user = getpwnam("pmubroker");

    cr_assert(user || !machine_is_guest());
    broker_start_under("confine -u 0 -g 4321", "", "");
    assert_runs_as(user ? user->pw_uid : 0, user ? user->pw_gid : 0);
    assert_keeps(ALWAYS | BIT(CAP_DAC_READ_SEARCH) | bpf_if_built() | demanded);
}

SYSTEM_TEST(privilege, the_config_names_the_user_and_decides_two_capabilities)
{
    const uint64_t demanded = probe_kernel();
    const struct passwd *nobody = getpwnam("nobody");

    cr_assert(nobody);
    broker_start_with("[broker]\nuser = nobody\ntracepoints = no\n", "");
    assert_runs_as(nobody->pw_uid, nobody->pw_gid);
    assert_keeps(ALWAYS | bpf_if_built() | demanded);
    process_run(0, "pmuctl stat --strict -a -e cpu-clock,page-faults:k -- true");
    process_run(0, "pmuctl stat --strict -e task-clock -- true");
    broker_stop();

    broker_start_with("[broker]\nuser = nobody\nkernel_breakpoints = yes\n", "");
    assert_keeps(ALWAYS | BIT(CAP_DAC_READ_SEARCH) | bpf_if_built() | BIT(CAP_SYS_ADMIN));
}

SYSTEM_TEST(privilege, bpf_stays_for_a_reload_of_the_cgroup_method)
{
    const uint64_t demanded = probe_kernel();

    broker_start_with("[broker]\ncgroup_method = kernel\n", "");
    assert_keeps(ALWAYS | BIT(CAP_DAC_READ_SEARCH) | bpf_if_built() | demanded);
}

SYSTEM_TEST(privilege, every_thread_has_given_up_as_much)
{
    need_cpu_scope();
    broker_start_with("[broker]\nuser = nobody\n", "");
    process_run(0, "pmuctl stat -e task-clock -- true");

    const char *distinct =
        text("sh -c 'grep -hE \"^(Uid|CapPrm|CapBnd|NoNewPrivs):\" /proc/%d/task/*/status | "
             "sort -u | wc -l'",
             broker_pid());

    cr_assert_eq(strtol(process_run(0, distinct).out, NULL, 10), 4);
}

SYSTEM_TEST(privilege, sys_admin_goes_where_the_kernel_does_not_demand_it)
{
    need_guest();
    text_to_file("/proc/sys/kernel/perf_event_paranoid", "2");
    broker_start();

    const struct outcome stat = process_finish(
        process_start(text("%s pmuctl stat --strict -e instructions,cs -- true", as_user(ALICE))));

    text_to_file("/proc/sys/kernel/perf_event_paranoid", "3");
    cr_assert_eq(stat.status, 0, "%s", stat.err);
    assert_keeps(ALWAYS | BIT(CAP_DAC_READ_SEARCH) | bpf_if_built());
}

SYSTEM_TEST(privilege, a_user_who_does_not_exist_stops_it)
{
    need_root();
    text_to_file("bad.conf", "[broker]\nuser = no-such-user\n");
    assert_contains(process_run(1, "pmubrokerd --socket s --config bad.conf").err, "no-such-user");
}
