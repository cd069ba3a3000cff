/* SPDX-License-Identifier: MIT */
#include <errno.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/stream.h"
#include "tests/unit/client-fake.h"

TestSuite(client_records, .init = fake_connect, .fini = fake_close);

static uint8_t packed[2 * STREAM_RECORD_MAX];

#define RECORD(...) (&(struct pmuc_record){__VA_ARGS__})
#define STREAM(from, size)                                                                         \
    {                                                                                              \
        RECORD_STREAM, .stream = { packed + (from), size }                                         \
    }

Test(client_records, one_fetch_serves_many_calls)
{
    static const uint64_t chain[] = {1, 2, 3};
    static const struct pmuc_branch branch = {4, 5, 6};
    struct pmuc_lease *lease = fake_grant();
    struct pmuc_record got;
    size_t first = stream_pack(RECORD(PMUC_RECORD_COMMAND, .pid = 9, .name = "sh"), packed);
    size_t rest = stream_pack(RECORD(PMUC_RECORD_SAMPLE, .ip = 77, .callchain = chain,
                                     .n_callchain = 3, .branches = &branch, .n_branches = 1),
                              packed + first);

    rest += stream_pack(RECORD(999, .time = 8), packed + first + rest);
    fake_send(WIRE_REPLY, fake.last_id + 1, true, RECORDS(STREAM(0, first)));
    fake_reply(RECORDS(STREAM(first, rest)));
    cr_assert_eq(pmuc_next_record(lease, &got), 1);
    fake_receive(WIRE_FETCH);
    cr_assert_eq(fake.record.handle.id, 7);
    cr_assert(got.type == PMUC_RECORD_COMMAND && got.pid == 9);
    cr_assert_str_eq(got.name, "sh");

    cr_assert_eq(pmuc_next_record(lease, &got), 1);
    cr_assert(got.ip == 77 && got.n_callchain == 3 && got.n_branches == 1);
    cr_assert_eq((uintptr_t)got.callchain % 8, 0);
    cr_assert_arr_eq(got.callchain, chain, sizeof chain);
    cr_assert_arr_eq(got.branches, &branch, sizeof branch);
    cr_assert_eq(pmuc_next_record(lease, &got), 1);
    cr_assert(got.type == 999 && got.time == 8, "a newer broker's type is passed on");
    cr_assert_not(fake_is_readable(fake.fd));

    fake_reply(NO_RECORDS);
    cr_assert_eq(pmuc_next_record(lease, &got), 0);
}

Test(client_records, a_refusal_and_a_cut_record_are_errors)
{
    struct pmuc_lease *lease = fake_grant();
    const size_t size = stream_pack(RECORD(PMUC_RECORD_LOST, .lost = 3), packed);
    struct pmuc_record got;

    assert_failure(pmuc_next_record(NULL, &got), EINVAL, "the lease");
    fake_reply(RECORDS(REFUSAL(EINVAL, "only counts")));
    assert_failure(pmuc_next_record(lease, &got), EINVAL, "only counts");
    fake_reply(RECORDS(STREAM(0, size - 1)));
    assert_failure(pmuc_next_record(lease, &got), EPROTO, "same release");
    fake_reply(RECORDS(STREAM(0, size)));
    cr_assert_eq(pmuc_next_record(lease, &got), 1);
    cr_assert_eq(got.lost, 3);
}

Test(client_records, a_fork_gets_none_of_those_already_fetched)
{
    struct pmuc_lease *lease = fake_grant();
    const size_t size = stream_pack(RECORD(PMUC_RECORD_SAMPLE), packed);
    struct pmuc_record got;
    int status;

    fake_reply(RECORDS(STREAM(0, size), STREAM(0, size)));
    cr_assert_eq(pmuc_next_record(lease, &got), 1);
    const pid_t child = fork();
    if (child == 0)
        _exit(pmuc_next_record(lease, &got) != -EPERM);
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    cr_assert_eq(pmuc_next_record(lease, &got), 1);
}

Test(client_records, a_lease_has_one_notice_of_records_at_most)
{
    struct pmuc_lease *lease = fake_grant();
    struct pmuc_record record;
    struct pmuc_notice notice;

    for (int round = 0; round < 3; round++) {
        fake_notify(7, PMUC_RECORDS);
        fake_notify(8, PMUC_RECORDS);
        fake_reply(NO_RECORDS);
        cr_assert_eq(pmuc_next_record(lease, &record), 0);
    }
    for (uint64_t id = 7; id <= 8; id++) {
        cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
        cr_assert(notice.lease == id && notice.type == PMUC_RECORDS);
    }
    cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 0);
    fake_notify(7, PMUC_RECORDS);
    cr_assert_eq(pmuc_next_notice(fake.conn, &notice), 1);
}
