/* SPDX-License-Identifier: MIT */
/* Nobody sees, or steers, what is not theirs. */
#include <linux/capability.h>

#include "tests/support/harness.h"
#include "tests/support/raw.h"

static uint64_t alices_lease;

static int use_alices_lease(void)
{
    static const enum wire_type uses[] = {WIRE_READ,  WIRE_STOP,    WIRE_START,
                                          WIRE_RESET, WIRE_RELEASE, WIRE_ADOPT};
    const int fd = raw_connect_and_greet();

    for (size_t i = 0; i < sizeof uses / sizeof *uses; i++)
        if (raw_call(fd, raw_with_handle(uses[i], alices_lease)) != -ENOENT)
            return -EBADMSG;
    return raw_call(fd, raw_with_handle(WIRE_REVOKE, alices_lease));
}

SYSTEM_TEST(privacy, every_use_of_anothers_lease_is_refused)
{
    need_users();
    need_watchpoints();
    broker_start();

    const struct puppet job = puppet_start_under(as_user(ALICE));
    struct pmuc_conn *alice = client_connect_as(ALICE);
    struct pmuc_lease *lease = client_reserve(alice, .events = watchpoints(0, 1), .pid = job.pid);

    puppet_do(job, "hit 0 100");
    alices_lease = pmuc_lease_id(lease);
    assert_returns(process_call_as(BOB, use_alices_lease), -EACCES);
    puppet_do(job, "hit 0 11");
    assert_exact(lease, 0, 111);

    /* A lease with no owner can be adopted, but only by its own user. */
    const char *detach =
        text("%s pmuctl hold --pmu breakpoint -n 1 -p %d --detach", as_user(ALICE), job.pid);

    alices_lease = strtoull(process_run(0, detach).out, NULL, 10);
    assert_returns(process_call_as(BOB, use_alices_lease), -EACCES);
    assert_ok(pmuc_adopt(alice, alices_lease, &lease));
}

SYSTEM_TEST(privacy, status_and_refusals_give_only_totals_for_other_users)
{
    need_users();
    need_watchpoints();
    need_cpu_scope();
    broker_start_with("[rule bob]\nusers = 1001\nallow = system\n", "");
    process_run(0, "cp \"$(which pmuctl)\" secret-tool");

    const struct blocked_command bobs = blocked_command_start(text(
        "%s ./secret-tool stat -a --pinned --label secret -e %s", as_user(BOB), watchpoints(0, 3)));
    const char *ask = text("pmuctl stat --pinned -e %s -- true", watchpoints(4, 2));
    const char *pid = text("pid %d", bobs.process.pid);
    const char *told_alice = process_run(125, text("%s %s", as_user(ALICE), ask)).err;
    const char *told_bob = process_run(125, text("%s %s", as_user(BOB), ask)).err;

    assert_contains(told_bob, pid);
    assert_contains(told_bob, "secret-tool");
    assert_contains(told_alice, "holds 3");
    assert_lacks(told_alice, "pid");
    assert_lacks(told_alice, "secret");
    assert_lacks(told_alice, "1001");

    struct pmuc_conn *alice = client_connect_as(ALICE);

    cr_assert_eq(client_leases(alice), 0);
    cr_assert_eq(client_pool(alice, "debug").pinned, 3);
    assert_lacks(process_run(0, text("%s pmuctl status", as_user(ALICE))).out, "secret");
    assert_contains(process_run(0, text("%s pmuctl status", as_user(BOB))).out, "secret-tool");
    blocked_command_finish(bobs, 0);
}

static void alice_counts(pid_t pid, int status)
{
    for (const char *flag = "pt"; *flag; flag++) {
        const char *err = process_run(status, text("%s pmuctl stat -e cs -%c %d -- true",
                                                   as_user(ALICE), *flag, pid))
                              .err;

        if (status)
            assert_contains(err, "permission denied");
    }
}

SYSTEM_TEST(privacy, ones_own_process_is_refused_while_it_is_not_dumpable)
{
    need_users();
    broker_start();

    const struct puppet job = puppet_start_under(as_user(ALICE));

    puppet_do(job, "dumpable 0");
    alice_counts(job.pid, 125);
    puppet_do(job, "dumpable 1");
    alice_counts(job.pid, 0);
}

SYSTEM_TEST(privacy, ones_own_process_is_refused_if_it_has_a_capability)
{
    need_users();
    broker_start();

    const struct puppet job = puppet_start_under(text("%s -c %d", as_user(ALICE), CAP_KILL));

    puppet_do(job, "dumpable 1");
    alice_counts(job.pid, 125);
}

static void need_namespace(const char *wrapper)
{
    need_users();
    need_cpu_scope();
    if (!machine_is_guest() && process_finish(process_start(text("%s true", wrapper))).status != 0)
        harness_skip("cannot make a namespace here; `make check-guest` runs this test");
}

static void assert_is_no_admin(const char *wrapper)
{
    need_namespace(wrapper);
    broker_start_with("[defaults]\nallow = own-tasks\n", "");

    struct pmuc_conn *root = client_connect();
    const uint64_t id = pmuc_lease_id(client_reserve(root, .events = "cs", .label = "secret"));
    const char *const commands[] = {"reload", text("revoke %" PRIu64, id), "stat -a -e cs -- true",
                                    "stat -e faults:k -- true"};

    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        assert_contains(process_run(125, text("%s pmuctl %s", wrapper, commands[i])).err,
                        "permission denied");
    assert_lacks(process_run(0, text("%s pmuctl status", wrapper)).out, "secret");
    assert_state(root, "secret", "active");
    process_run(0, text("%s pmuctl stat --strict -e cs -- true", wrapper));
}

SYSTEM_TEST(privacy, root_of_another_pid_namespace_is_no_admin)
{
    assert_is_no_admin("confine -P");
}

SYSTEM_TEST(privacy, root_of_another_user_namespace_is_no_admin)
{
    assert_is_no_admin("confine -U");
}

SYSTEM_TEST(privacy, root_of_another_user_namespace_cannot_count_the_real_roots_process)
{
    need_namespace("confine -U");
    broker_start_with("[defaults]\nallow = own-tasks\n", "");

    const char *stat = text("confine -U pmuctl stat -e cs -p %d -- true", puppet_start().pid);

    assert_contains(process_run(125, stat).err, "permission denied");
}

static void assert_is_inert(const char *output)
{
    assert_lacks(output, "\033");
    assert_lacks(output, "\r");
    assert_lacks(output, "\xff");
    assert_lacks(output, "\xc2\x9b");
    assert_lacks(output, "\nforged");
}

SYSTEM_TEST(privacy, client_text_is_escaped_in_the_log_the_terminal_and_json)
{
    const char *name = "\033[2J\nforged) \"";
    const char *label = "a\033[31m\r\nforged\"\\\xc2\x9b";

    need_watchpoints();
    broker_start();
    cr_assert(setenv("NAME", name, 1) == 0 && setenv("LABEL", text("%s\xff", label), 1) == 0);
    process_run(0, "cp \"$(which pmuctl)\" \"./$NAME\"");

    const struct puppet job = puppet_start();
    const struct blocked_command owner = blocked_command_start(text(
        "\"./$NAME\" stat --pinned --label \"$LABEL\" -e %s -p %d", watchpoints(0, 4), job.pid));
    const char *table = process_run(0, "pmuctl status").out;
    const char *json = process_run(0, "pmuctl status --json").out;
    const json_t *lease = json_array_get(json_object_get(report_document(json), "leases"), 0);
    const char *no_room = process_run(125, text("pmuctl stat --pinned -e %s -p %d -- true",
                                                watchpoints(4, 1), job.pid))
                              .err;
    const char *no_event = process_run(125, "pmuctl stat -e \"$LABEL\" -- true").err;

    blocked_command_finish(owner, 0);
    cr_assert_str_eq(report_string(lease, "command"), name);
    cr_assert_str_eq(report_string(lease, "label"), text("%s\xef\xbf\xbd", label));
    assert_contains(table, "a\\x1b[31m\\x0d\\x0aforged");
    assert_contains(no_room, "\\x1b[2J\\x0aforged");
    assert_contains(broker_log(), "\\x1b[2J\\x0aforged");

    const char *const outputs[] = {table, json, no_room, no_event, broker_log()};

    for (size_t i = 0; i < sizeof outputs / sizeof *outputs; i++)
        assert_is_inert(outputs[i]);
}
