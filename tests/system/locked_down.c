/* SPDX-License-Identifier: MIT */
/* A machine whose kernel lets no ordinary user count: the guest, at perf_event_paranoid 3. */
#include <sys/stat.h>

#include "tests/support/harness.h"

/* The user gets the groups that the guest's /etc/group lists. */
#define MEMBER "confine -u 1002 -g 900"
#define NON_MEMBER "confine -u 1000"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

static void broker_start_locked_down(const char *config)
{
    need_guest();
    cr_assert_str_eq(text_of_file(PARANOID), "3\n");
    broker_start_with(config, "");
}

static const json_t *only_row(const char *command)
{
    return json_array_get(report_rows(process_run(0, command).err, 1), 0);
}

static void assert_counts_a_loop(const char *wrapper)
{
    const json_t *row =
        only_row(text("%s pmuctl stat --pinned -j -e instructions -- loop 20000000", wrapper));

    cr_assert_str_eq(report_string(row, "event"), "instructions:u");
    cr_assert_str_eq(report_string(row, "status"), "exact");
    assert_near(report_number(row, "raw"), 20000000, 0.01);
}

SYSTEM_TEST(locked_down, member_who_cannot_run_perf_counts_their_command)
{
    broker_start_locked_down("");
    assert_contains(process_run(255, MEMBER " perf stat -e instructions:u true").err,
                    "perf_event_paranoid");
    assert_counts_a_loop(MEMBER);
}

SYSTEM_TEST(locked_down, member_counts_from_a_pid_namespace_with_the_system_call_blocked)
{
    broker_start_locked_down("");
    process_run(128 + SIGSYS, "confine -s perf stat -e instructions true");
    assert_counts_a_loop(MEMBER " -P -s");
}

SYSTEM_TEST(locked_down, member_is_refused_other_users_cpus_and_the_kernel)
{
    broker_start_locked_down("");

    const struct puppet job = puppet_start_under(NON_MEMBER);
    const char *const requests[] = {text("-e instructions -p %d", job.pid),
                                    text("-e instructions -t %d", job.pid), "-e instructions -a",
                                    "-e instructions -a -C 0", "-e instructions:k"};

    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
        const struct outcome stat =
            process_run(125, text(MEMBER " pmuctl stat %s -- echo ran", requests[i]));

        assert_contains(stat.err, "permission denied");
        cr_assert_str_empty(stat.out);
    }
}

SYSTEM_TEST(locked_down, non_member_is_told_which_group_to_join)
{
    broker_start_locked_down("");

    const char *refusal = process_run(125, NON_MEMBER " pmuctl stat -e cycles -- true").err;

    assert_contains(refusal, "group");
    assert_contains(strstr(refusal, "group"), "pmu");
    assert_contains(process_run(125, NON_MEMBER " pmuctl hold -n 1 -- true").err, "group");
}

SYSTEM_TEST(locked_down, rules_name_users_and_groups)
{
    broker_start_locked_down("[rule a]\nusers = alice\nallow = own-tasks\n"
                             "[rule b]\ngroups = pmu\nallow = system\n");
    assert_counts_a_loop(NON_MEMBER);
    process_run(125, NON_MEMBER " pmuctl stat -a -e cycles -- true");
    process_run(125, "confine -u 1001 pmuctl stat -e cycles -- true");
    process_run(0, MEMBER " pmuctl stat -a -e cycles -- true");
}

SYSTEM_TEST(locked_down, everyone_may_count_where_the_kernel_would_let_them)
{
    need_guest();
    text_to_file(PARANOID, "2");
    broker_start();

    const struct outcome stat =
        process_finish(process_start(NON_MEMBER " pmuctl stat --strict -e cycles -- true"));

    text_to_file(PARANOID, "3");
    cr_assert_eq(stat.status, 0, "%s", stat.err);
}

/* At this level the broker gives up CAP_SYS_ADMIN. */
SYSTEM_TEST(locked_down, bpf_loads_where_the_kernel_is_not_locked_down)
{
    need_guest();
    need_cgroups();
    text_to_file(PARANOID, "2");
    broker_start();

    struct pmuc_lease *lease = client_reserve(client_connect(), .scope = PMUC_CGROUP,
                                              .cgroup = cgroup_make("a"), .events = FAULTS);

    text_to_file(PARANOID, "3");
    assert_method(lease, "bpf");
}

SYSTEM_TEST(locked_down, setuid_exec_is_partial_and_is_not_counted_again)
{
    broker_start_locked_down("");
    process_run(0, "cp \"$(which loop)\" setuid-loop");
    cr_assert_eq(chmod("setuid-loop", 04755), 0);

    const char *const commands[] = {"./setuid-loop 20000000",
                                    "sh -c './setuid-loop 20000000; true'"};

    for (size_t i = 0; i < 2; i++) {
        const json_t *row =
            only_row(text(MEMBER " pmuctl stat -j -e instructions -- %s", commands[i]));

        cr_assert_str_eq(report_string(row, "status"), "partial");
        cr_assert_lt(report_number(row, "raw"), 2000000);
    }
}
