/* SPDX-License-Identifier: MIT */
#include <poll.h>

#include "tests/support/harness.h"

enum {
    MAX_CONNS = 256
};

static struct pmuc_conn *conns[MAX_CONNS];
static size_t conn_count;

struct pmuc_conn *client_connect(void)
{
    cr_assert_lt(conn_count, MAX_CONNS);
    assert_ok(pmuc_connect(broker_socket(), &conns[conn_count]));
    return conns[conn_count++];
}

struct pmuc_conn *client_connect_in(uid_t uid, gid_t group)
{
    cr_assert_lt(conn_count, MAX_CONNS);
    assert_ok(user_connect(uid, group, &conns[conn_count]));
    return conns[conn_count++];
}

void client_disconnect_all(void)
{
    while (conn_count)
        pmuc_disconnect(conns[--conn_count]);
}

struct pmuc_lease *client_reserve_request(struct pmuc_conn *conn,
                                          const struct pmuc_request *request)
{
    struct pmuc_lease *lease = NULL;
    int rc = pmuc_reserve(conn, request, &lease);

    cr_assert_eq(rc, 0, "%s was refused (%d): %s", request->events, rc, pmuc_last_error());
    return lease;
}

int client_ask_request(struct pmuc_conn *conn, const struct pmuc_request *request)
{
    struct pmuc_lease *lease;
    int rc = pmuc_reserve(conn, request, &lease);

    return rc < 0 ? rc : pmuc_release(lease);
}

struct pmuc_count client_read(struct pmuc_lease *lease, size_t row)
{
    struct pmuc_count counts[64];

    cr_assert(row < pmuc_lease_rows(lease) && row < 64, "there is no row %zu", row);
    assert_ok(pmuc_read(lease, counts, row + 1));
    return counts[row];
}

void client_assert_exact(struct pmuc_lease *lease, size_t row, uint64_t value, const char *file,
                         int line)
{
    struct pmuc_count count = client_read(lease, row);

    cr_assert(count.status == PMUC_EXACT && count.value == value && count.raw == value,
              "%s:%d: %s is %" PRIu64 " (%s, raw %" PRIu64 ", ran %" PRIu64 " of %" PRIu64
              " ns, reasons %#" PRIx64 "), not exactly %" PRIu64 " %s",
              file, line, count.name, count.value, pmuc_status_name(count.status), count.raw,
              count.running_ns, count.enabled_ns, count.reasons, value, count.note);
}

struct pmuc_count client_read_since(struct pmuc_lease *lease, size_t row,
                                    const struct pmuc_count *earlier)
{
    struct pmuc_count later = client_read(lease, row), interval;

    assert_ok(pmuc_interval(earlier, &later, &interval));
    return interval;
}

void client_assert_status(struct pmuc_count count, enum pmuc_status status, const char *file,
                          int line)
{
    cr_assert(count.status == status,
              "%s:%d: %s is %s, not %s (value %" PRIu64 ", ran %" PRIu64 " and lost %" PRIu64
              " of %" PRIu64 " ns, %" PRIu64 " gaps, reasons %#" PRIx64 ")",
              file, line, count.name, pmuc_status_name(count.status), pmuc_status_name(status),
              count.value, count.running_ns, count.lost_ns, count.enabled_ns, count.gaps,
              count.reasons);
}

const char *client_await(struct pmuc_lease *lease, struct pmuc_conn *conn,
                         enum pmuc_notice_type type)
{
    struct pollfd ready = {.fd = pmuc_fd(conn), .events = POLLIN};

    for (;;) {
        struct pmuc_notice notice;

        cr_assert_eq(TEMP_FAILURE_RETRY(poll(&ready, 1, 30000)), 1, "notice %d never came", type);

        int rc = pmuc_next_notice(conn, &notice);

        cr_assert_geq(rc, 0, "%s", pmuc_last_error());
        if (rc == 1 && notice.lease == pmuc_lease_id(lease) && notice.type == type)
            return text("%s", notice.cpus);
    }
}

const char *client_state(struct pmuc_conn *conn, const char *label)
{
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;
    const char *state = "absent";

    assert_ok(pmuc_get_status(conn, &status));
    for (size_t i = 0; pmuc_snapshot_lease(status, i, &info) == 1; i++)
        if (strcmp(info.label, label) == 0)
            state = text("%s", info.state);
    pmuc_snapshot_free(status);
    return state;
}

void client_await_state(struct pmuc_conn *conn, const char *label, const char *state)
{
    WAIT_UNTIL(strcmp(client_state(conn, label), state) == 0, "%s is %s, not %s", label,
               client_state(conn, label), state);
}

size_t client_leases(struct pmuc_conn *conn)
{
    struct pmuc_snapshot *status;
    struct pmuc_lease_info info;
    size_t count = 0;

    assert_ok(pmuc_get_status(conn, &status));
    while (pmuc_snapshot_lease(status, count, &info) == 1)
        count++;
    pmuc_snapshot_free(status);
    return count;
}

struct pmuc_pool_info client_pool(struct pmuc_conn *conn, const char *kind)
{
    struct pmuc_snapshot *status;
    struct pmuc_pool_info pool;
    size_t index = 0;

    assert_ok(pmuc_get_status(conn, &status));
    do
        cr_assert_eq(pmuc_snapshot_pool(status, index++, &pool), 1, "there is no %s pool", kind);
    while (strcmp(pool.kind, kind) != 0);
    pool.name = text("%s", pool.name);
    pool.kind = kind;
    pool.cpus = text("%s", pool.cpus);
    pool.note = text("%s", pool.note);
    pmuc_snapshot_free(status);
    return pool;
}

uint64_t client_total(struct pmuc_conn *conn, const char *name, const char *kind, const char *state)
{
    struct pmuc_snapshot *status;
    struct pmuc_total entry;
    uint64_t value = UINT64_MAX;

    assert_ok(pmuc_get_status(conn, &status));
    for (size_t i = 0; pmuc_snapshot_total(status, i, &entry) > 0; i++)
        if (!strcmp(entry.name, name) && !strcmp(entry.kind, kind) && !strcmp(entry.state, state))
            value = entry.value;
    pmuc_snapshot_free(status);
    return value;
}

const char *watchpoints(unsigned first, unsigned count)
{
    const char *list = "";

    for (unsigned i = 0; i < count; i++)
        list = text("%s%smem:%#lx:w", list, i ? "," : "", SLOT_ADDRESS(first + i));
    return list;
}

const char *distinct_events(unsigned first, unsigned count)
{
    const char *list = "";

    /* On x86 these are a branch event that fits any counter. On Arm they open and count nothing. */
    for (unsigned i = 0; i < count; i++)
        list = text("%s%sr%xc4:u", list, i ? "," : "", first + i + 1);
    return list;
}
