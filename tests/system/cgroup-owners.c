/* SPDX-License-Identifier: MIT */
/* A user without `any-cgroup` gets all the counts of their own tasks in a cgroup, and no others. */
#include <signal.h>
#include <sys/stat.h>

#include "tests/support/harness.h"
#include "tests/support/restart.h"

static void start(void)
{
    need_users();
    cgroup_start_broker("bpf", "");
    cgroup_make("outside");
    cgroup_make("a");
    cr_assert_eq(chown(cgroup_directory("a"), ALICE, ALICE), 0);
}

static void alice_allow(const char *rights)
{
    text_to_file("broker.conf", text("[rule alice]\nusers = %d\nallow = %s\n", ALICE, rights));
    process_run(0, "pmuctl reload");
}

static struct pmuc_lease *lease_of(uid_t uid, const char *name)
{
    return client_reserve(client_connect_as(uid), .scope = PMUC_CGROUP, .cgroup = cgroup_path(name),
                          .events = FAULTS);
}

static struct pmuc_lease *own_lease_of(uid_t uid, const char *events)
{
    return client_reserve(client_connect_as(uid), .scope = PMUC_CGROUP, .cgroup = cgroup_path("a"),
                          .events = events, .flags = PMUC_OWN_TASKS);
}

/* All tasks share one CPU, so that one follows another there. */
static struct cgroup_task task_of(uid_t uid, const char *name)
{
    const struct cgroup_task task = cgroup_task_start("outside");

    cgroup_task_bind(task, 0);
    cgroup_task_do(task, .becomes = uid);
    process_await_sleep(task.pid);
    cgroup_move(name, task.pid);
    return task;
}

static void assert_own_part(struct pmuc_count count, uint64_t value)
{
    cr_assert_eq(count.value, value, "%lu, not %lu", (unsigned long)count.value,
                 (unsigned long)value);
    assert_status(count, PMUC_PARTIAL);
    cr_assert(count.reasons & PMUC_GAP_PRIVATE_TASK);
}

SYSTEM_TEST(cgroup_owners, two_users_and_root_share_nested_cgroups_across_a_restart)
{
    start();
    cgroup_make("a/b");
    cr_assert_eq(chown(cgroup_directory("a/b"), BOB, BOB), 0);

    struct pmuc_lease *outer = lease_of(ALICE, "a"), *inner = lease_of(ALICE, "a/b");
    struct pmuc_lease *bobs = lease_of(BOB, "a/b"), *all = lease_of(0, "a");
    const struct cgroup_task tasks[] = {task_of(ALICE, "a"), task_of(ALICE, "a/b"),
                                        task_of(BOB, "a/b"), task_of(0, "a/b")};

    for (int round = 0; round < 4; round++) {
        for (unsigned t = 0, faults = 1; t < 4; t++, faults *= 10)
            cgroup_task_do(tasks[t], .faults = faults);
        if (round == 1)
            restart_by(BY_KILL);
    }
    assert_own_part(client_read(outer, 0), 44);
    assert_own_part(client_read(inner, 0), 40);
    assert_own_part(client_read(bobs, 0), 400);
    cr_assert_eq(client_read(all, 0).raw, 4444);

    assert_ok(pmuc_release(inner));
    assert_ok(pmuc_release(bobs));
    cgroup_task_do(tasks[1], .faults = 5);
    assert_own_part(client_read(outer, 0), 49);
}

SYSTEM_TEST(cgroup_owners, a_task_that_turns_private_within_its_time_slice_is_left_out)
{
    start();

    struct pmuc_lease *lease = lease_of(ALICE, "a");
    const struct cgroup_task stays = task_of(ALICE, "a"), exits = task_of(ALICE, "a");

    cgroup_task_do(stays, .faults = 7);
    process_await_sleep(stays.pid);
    assert_exact(lease, 0, 7);
    cgroup_task_do(stays, .hides = true, .faults = 20);
    process_await_sleep(stays.pid);
    assert_own_part(client_read(lease, 0), 7);
    cgroup_task_do(exits, .hides = true, .faults = 20, .exits = true);
    assert_own_part(client_read(lease, 0), 7);
}

SYSTEM_TEST(cgroup_owners, a_program_is_counted_unless_it_is_setuid)
{
    need_tracepoints();
    start();
    setuid_loop_make();
    alice_allow("tracepoints, kernel");

    const struct puppet job = puppet_start_under(as_user(ALICE));

    cgroup_move("a", job.pid);

    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), .scope = PMUC_CGROUP, .cgroup = cgroup_path("a"),
                       .events = "syscalls:sys_enter_exit_group,syscalls:sys_enter_wait4");

    cr_assert_eq(chmod("setuid-loop", 0755), 0);
    cr_assert_eq(puppet_do(job, "setuid-loop"), 0);
    assert_exact(lease, 0, 1);
    cr_assert_eq(chmod("setuid-loop", 04755), 0);
    cr_assert_eq(puppet_do(job, "setuid-loop"), 0);
    assert_own_part(client_read(lease, 0), 1);
    assert_own_part(client_read(lease, 1), 2);
}

SYSTEM_TEST(cgroup_owners, a_lease_on_own_tasks_is_exact_beside_others_whatever_its_rights)
{
    start();
    alice_allow("any-cgroup");

    struct pmuc_lease *own = own_lease_of(ALICE, FAULTS), *roots = own_lease_of(0, FAULTS);
    const struct cgroup_task tasks[] = {task_of(ALICE, "a"), task_of(BOB, "a"), task_of(0, "a")};

    for (int round = 0; round < 3; round++) {
        for (unsigned t = 0, faults = 1; t < 3; t++, faults *= 10)
            cgroup_task_do(tasks[t], .faults = faults);
        if (round == 0)
            restart_by(BY_KILL);
        if (round == 1)
            alice_allow("own-tasks");
    }
    assert_exact(own, 0, 3);
    assert_exact(roots, 0, 333);
    assert_refused(client_ask(client_connect(), .events = FAULTS, .flags = PMUC_OWN_TASKS), -EINVAL,
                   "counts cgroups");
}

SYSTEM_TEST(cgroup_owners, a_lease_on_own_tasks_has_a_gap_when_a_task_changes_owner)
{
    start();

    const struct cgroup_task leaves = task_of(ALICE, "a"), enters = task_of(0, "a");
    struct pmuc_lease *lease = own_lease_of(ALICE, FAULTS);

    cgroup_task_do(leaves, .faults = 7);
    process_await_sleep(leaves.pid);
    assert_exact(lease, 0, 7);
    cgroup_task_do(leaves, .hides = true, .faults = 20);
    process_await_sleep(leaves.pid);
    assert_own_part(client_read(lease, 0), 7);

    lease = own_lease_of(ALICE, FAULTS);
    cgroup_task_do(leaves, .faults = 20);
    process_await_sleep(leaves.pid);
    assert_exact(lease, 0, 0);
    cgroup_task_do(enters, .becomes = ALICE);
    process_await_sleep(enters.pid);
    assert_own_part(client_read(lease, 0), 0);
}

SYSTEM_TEST(cgroup_owners, a_patterns_new_cgroup_counts_before_the_broker_has_seen_it)
{
    start();

    struct pmuc_lease *lease =
        client_reserve(client_connect_as(ALICE), .scope = PMUC_CGROUP, .cgroup = cgroup_path("a"),
                       .cgroup_pattern = "*", .events = FAULTS);
    const pid_t broker = broker_pid();
    struct pmuc_snapshot *rows;
    struct pmuc_count row;

    cr_assert_eq(kill(broker, SIGSTOP), 0);
    cgroup_make("a/new");
    cgroup_task_do(task_of(0, "a/new"), .faults = 100, .exits = true);
    cgroup_task_do(task_of(ALICE, "a/new"), .faults = 9, .exits = true);
    cr_assert_eq(kill(broker, SIGCONT), 0);
    assert_ok(pmuc_read_all(lease, &rows));
    cr_assert_eq(pmuc_snapshot_count(rows, 0, &row), 1);
    assert_own_part(row, 9);
    pmuc_snapshot_free(rows);
}

SYSTEM_TEST(cgroup_owners, a_reload_that_removes_any_task_or_system_ends_the_leases_that_used_it)
{
    static const char *const rights[] = {"any-task", "system"};

    start();

    struct pmuc_lease *narrow = lease_of(ALICE, "a");

    for (size_t r = 0; r < 2; r++) {
        alice_allow("any-task, system");

        struct pmuc_lease *wide = lease_of(ALICE, "a");

        alice_allow(rights[r]);
        cgroup_task_run_once("a", 30);
        assert_exact(wide, 0, 30);
        alice_allow("own-tasks");
        cgroup_task_run_once("a", 500);
        cr_assert_eq(client_read(wide, 0).value, 30);
        cr_assert_eq(client_read(wide, 0).reasons, PMUC_GAP_REVOKED);
    }
    cgroup_task_do(task_of(ALICE, "a"), .faults = 4, .exits = true);
    assert_own_part(client_read(narrow, 0), 4);
}
