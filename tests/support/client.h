/* SPDX-License-Identifier: MIT */
/* libpmuclient's calls, for the steps of a test that are expected to succeed. */
#ifndef TESTS_SUPPORT_CLIENT_H
#define TESTS_SUPPORT_CLIENT_H

#include "pmuclient.h"

/* A new connection to the test's broker. The harness disconnects it. */
struct pmuc_conn *client_connect(void);
void client_disconnect_all(void);

/* Connects as `uid`, with `group` as the only supplementary group. See user.h. */
#define client_connect_as(uid) client_connect_in(uid, user_pmu_group())
struct pmuc_conn *client_connect_in(uid_t uid, gid_t group);

/* These take the fields of a struct pmuc_request. client_ask() releases what it is granted. */
#define client_reserve(conn, ...) client_reserve_request(conn, &PMUC_REQUEST(__VA_ARGS__))
#define client_ask(conn, ...) client_ask_request(conn, &PMUC_REQUEST(__VA_ARGS__))
struct pmuc_lease *client_reserve_request(struct pmuc_conn *conn,
                                          const struct pmuc_request *request);
/* This function asserts nothing, so a forked child may call it. */
int client_ask_request(struct pmuc_conn *conn, const struct pmuc_request *request);

struct pmuc_count client_read(struct pmuc_lease *lease, size_t row);

#define assert_exact(lease, row, value) client_assert_exact(lease, row, value, __FILE__, __LINE__)
void client_assert_exact(struct pmuc_lease *lease, size_t row, uint64_t value, const char *file,
                         int line);

/* Returns what a row has counted since the read `earlier`. */
struct pmuc_count client_read_since(struct pmuc_lease *lease, size_t row,
                                    const struct pmuc_count *earlier);

#define assert_status(count, status) client_assert_status(count, status, __FILE__, __LINE__)
void client_assert_status(struct pmuc_count count, enum pmuc_status status, const char *file,
                          int line);

/* Waits for that notice for that lease, dropping any others. Returns the notice's CPUs. */
const char *client_await(struct pmuc_lease *lease, struct pmuc_conn *conn,
                         enum pmuc_notice_type type);

/* The state of the lease with that label, or "absent". */
const char *client_state(struct pmuc_conn *conn, const char *label);
#define assert_state(conn, label, state) cr_assert_str_eq(client_state(conn, label), state)
void client_await_state(struct pmuc_conn *conn, const char *label, const char *state);

/* From the broker's status: how many leases are live, and the first pool of a kind. */
size_t client_leases(struct pmuc_conn *conn);
struct pmuc_pool_info client_pool(struct pmuc_conn *conn, const char *kind);

/* Returns one of the broker's totals, or UINT64_MAX if it has no such total. */
uint64_t client_total(struct pmuc_conn *conn, const char *name, const char *kind,
                      const char *state);

/* An event list of write watchpoints on `count` slots, from `first`. */
const char *watchpoints(unsigned first, unsigned count);

/* Returns a list of `count` distinct core events. Their times are real, but not their counts. */
const char *distinct_events(unsigned first, unsigned count);

#endif
