/* SPDX-License-Identifier: MIT */
/* The broker's totals, which everyone may read. */
#include <time.h>

#include "tests/support/harness.h"

#define SIX "r16,r13,r21,r10,r04,r03"

#define assert_total(conn, name, kind, state, value)                                               \
    cr_assert_eq(client_total(conn, name, kind, state), value)

SYSTEM_TEST(totals, every_request_and_every_end_is_counted_once)
{
    const uint64_t before = (uint64_t)time(NULL);

    broker_start_with("", "--simulate arm-server");

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *meek =
        client_reserve(conn, .events = SIX, .mode = PMUC_PINNED, .flags = PMUC_PREEMPTIBLE);
    struct pmuc_lease *unyielding = client_reserve(conn, .events = SIX, .mode = PMUC_PINNED);

    assert_returns(client_ask(conn, .events = SIX, .mode = PMUC_PINNED), -EBUSY);
    assert_returns(client_ask(conn, .events = "no-such-event"), -ENOENT);
    assert_total(conn, "leases", "pinned", "active", 1);
    assert_total(conn, "leases", "pinned", "preempted", 1);
    assert_ok(pmuc_revoke(conn, pmuc_lease_id(unyielding)));
    assert_ok(pmuc_release(unyielding));
    assert_ok(pmuc_release(meek));
    client_await(client_reserve(conn, .events = "cycles", .time_limit_ns = 1000000), conn,
                 PMUC_ENDED);
    client_reserve(conn, .events = "cycles");
    client_disconnect_all();

    conn = client_connect();
    assert_total(conn, "grants", "pinned", "", 2);
    assert_total(conn, "grants", "flexible", "", 2);
    assert_total(conn, "grants", "hold", "", 0);
    assert_total(conn, "refusals", "busy", "", 1);
    assert_total(conn, "refusals", "invalid", "", 1);
    assert_total(conn, "reclaims", "revoked", "", 1);
    assert_total(conn, "reclaims", "released", "", 1);
    assert_total(conn, "reclaims", "time-limit", "", 1);
    assert_total(conn, "reclaims", "owner-gone", "", 1);
    assert_total(conn, "preemptions", "", "", 1);
    assert_total(conn, "leases", "pinned", "active", 0);
    cr_assert_geq(client_total(conn, "start_time", "", ""), before);
    cr_assert_leq(client_total(conn, "start_time", "", ""), (uint64_t)time(NULL));

    const json_t *status = report_document(process_run(0, "pmuctl status --json").out);
    const json_t *pinned = json_array_get(json_object_get(status, "totals"), 1);

    cr_assert_str_eq(report_string(pinned, "name"), "grants");
    cr_assert_str_eq(report_string(pinned, "kind"), "pinned");
    cr_assert_eq(report_number(pinned, "value"), 2);
}

SYSTEM_TEST(totals, take_in_leases_that_the_reader_cannot_see)
{
    need_users();
    broker_start_with("", "--simulate arm-server");
    client_reserve(client_connect(), .events = "cycles");

    struct pmuc_conn *alice = client_connect_as(ALICE);

    assert_returns(client_ask(alice, .events = "cycles", .scope = PMUC_SYSTEM), -EACCES);
    cr_assert_eq(client_leases(alice), 0);
    assert_total(alice, "leases", "flexible", "active", 1);
    assert_total(alice, "refusals", "denied", "", 1);
}
