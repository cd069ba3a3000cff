/* SPDX-License-Identifier: MIT */
/* The broker sets perf_event_mux_interval_ms and puts it back. Only a guest's may be changed. */
#include <glob.h>

#include "tests/support/restart.h"

static const char *setting_path, *usual;

/* Returns the values of all PMUs, so that a change to any of them shows. */
static const char *all_intervals(void)
{
    return process_run(0, "sh -c 'cat /sys/bus/event_source/devices/*/perf_event_mux_interval_ms'")
        .out;
}

/* Before Linux 6.2, only one of a hybrid CPU's files holds the interval, and the other reads 0. */
static void setup(void)
{
    glob_t found;

    need_guest();
    /* A test that failed may have had its broker killed while the interval was short. */
    process_run(0, "pmubrokerd --restore-rotation");
    cr_assert_eq(glob("/sys/bus/event_source/devices/{cpu,armv8}*/perf_event_mux_interval_ms",
                      GLOB_BRACE, NULL, &found),
                 0);
    for (size_t f = 0; f < found.gl_pathc; f++)
        if (strcmp(text_of_file(found.gl_pathv[f]), "0\n") != 0)
            setting_path = text("%s", found.gl_pathv[f]);
    globfree(&found);
    cr_assert(setting_path);
    usual = text_of_file(setting_path);
    cr_assert_str_neq(usual, "1\n");
}

#define assert_interval(expected) cr_assert_str_eq(text_of_file(setting_path), expected)

/* Returns the interval as a multiplexed command finds it when it starts. */
static const char *interval_under_stat(const char *wrapper)
{
    return process_run(0, text("%s pmuctl stat -e %s -- cat %s", wrapper, distinct_events(0, 12),
                               setting_path))
        .out;
}

static struct pmuc_lease *rotating_lease(struct pmuc_conn *conn)
{
    struct pmuc_lease *lease = client_reserve(conn, .events = distinct_events(0, 12));

    assert_interval("1\n");
    return lease;
}

/* The broker restores the interval before it serves the next request. */
static void release(struct pmuc_conn *conn, struct pmuc_lease *lease)
{
    pmuc_release(lease);
    cr_assert_eq(client_leases(conn), 0);
}

SYSTEM_TEST(rotation, is_short_from_the_exec_until_the_lease_or_the_broker_ends)
{
    setup();

    const char *before = all_intervals();

    broker_start_with("[broker]\nuser = nobody\n", "");
    assert_interval(usual);
    cr_assert_str_eq(interval_under_stat(""), "1\n");
    cr_assert_eq(client_leases(client_connect()), 0);
    cr_assert_str_eq(all_intervals(), before);
    rotating_lease(client_connect());
    broker_stop();
    cr_assert_str_eq(all_intervals(), before);
}

SYSTEM_TEST(rotation, is_put_back_after_a_crash_by_the_next_start_or_on_request)
{
    setup();
    broker_start();
    rotating_lease(client_connect());
    assert_contains(process_run(1, "pmubrokerd --restore-rotation").err, "a running broker");
    broker_kill();
    assert_interval("1\n");
    broker_start();
    assert_interval(usual);

    rotating_lease(client_connect());
    broker_kill();
    assert_contains(process_run(1, text("%s pmubrokerd --restore-rotation", as_user(ALICE))).err,
                    "needs write access");
    process_run(0, "pmubrokerd --restore-rotation");
    assert_interval(usual);
}

SYSTEM_TEST(rotation, is_kept_short_and_then_put_back_by_the_next_serving_process)
{
    setup();
    broker_start();

    struct pmuc_conn *conn = client_connect();

    for (enum restart_way way = 0; way < RESTART_WAYS; way++) {
        struct pmuc_lease *lease = rotating_lease(conn);

        restart_by(way);
        assert_interval("1\n");
        release(conn, lease);
        assert_interval(usual);
    }
}

SYSTEM_TEST(rotation, an_admins_value_is_kept)
{
    setup();
    broker_start();

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease = rotating_lease(conn);

    text_to_file(setting_path, "7\n");
    release(conn, lease);
    assert_interval("7\n");
    release(conn, rotating_lease(conn));
    assert_interval("7\n");
    text_to_file(setting_path, "1\n");
    release(conn, rotating_lease(conn));
    broker_stop();
    assert_interval("1\n");
    text_to_file(setting_path, usual);
}

SYSTEM_TEST(rotation, is_left_alone_by_a_private_broker_and_when_the_key_says_so)
{
    setup();
    cr_assert_str_eq(interval_under_stat("env -u PMUBROKER_SOCKET"), usual);
    broker_start_with("[broker]\nrotation_interval = kernel\n", "");
    cr_assert_str_eq(interval_under_stat(""), usual);
    text_to_file("broker.conf", "");
    process_run(0, "pmuctl reload");
    cr_assert_str_eq(interval_under_stat(""), "1\n");
}

SYSTEM_TEST(rotation, a_broker_that_cannot_write_it_still_counts_and_doctor_says_so)
{
    setup();
    broker_start_under("unshare -m sh -c 'mount -o remount,bind,ro /sys && exec \"$@\"' sh", "",
                       "");
    cr_assert_str_eq(interval_under_stat(""), usual);
    assert_contains(process_run(1, "pmuctl doctor --json").out,
                    "cannot set perf_event_mux_interval_ms (Read-only file system)");
    text_to_file("broker.conf", "[broker]\nrotation_interval = kernel\n");
    process_run(0, "pmuctl reload");
    process_run(0, "pmuctl doctor");
}
