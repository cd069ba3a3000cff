/* SPDX-License-Identifier: MIT */
#include "tests/unit/client-fake.h"

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "client/cli/signals.c"
#include "client/cli/split.c"
#include "client/cli/tally.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include <unistd.h>

#define ENCODING(words, place, in_group, is_pinned)                                                \
    {                                                                                              \
        RECORD_ENCODING, .encoding = {                                                             \
            .text = (words),                                                                       \
            .event = (place),                                                                      \
            .group = (in_group),                                                                   \
            .pinned = (is_pinned)                                                                  \
        }                                                                                          \
    }
#define SEEN(count, time)                                                                          \
    COUNT(.value = (count), .raw = (count), .enabled_ns = (time), .running_ns = (time))

static struct tally subject;

static void tally_finish(void)
{
    fake_hang_up();
    tally_release(&subject);
    fake_close();
}

TestSuite(cli_tally, .init = fake_connect, .fini = tally_finish, .timeout = 60);

Test(cli_tally, only_a_possible_modifier_costs_a_round_trip)
{
    cr_assert(events_may_pin("cycles:D"));
    cr_assert(events_may_pin("a,{b,c}:uD"));
    cr_assert(events_may_pin("cpu/event=1/D"));
    cr_assert(events_may_pin("mem:0x10/8:w:D"));
    cr_assert_not(events_may_pin("L1D:REPLACEMENT,r1D,DTLB_LOAD"));
}

Test(cli_tally, pinned_groups_get_a_lease_of_their_own_and_keep_their_places)
{
    struct pmuc_request request =
        PMUC_REQUEST(.events = "a,{b,c}:D,d", .weight = 5, .flags = PMUC_PREEMPTIBLE);

    fake_reply(RECORDS(ENCODING("a", 0, 0, 0), ENCODING("b:D", 1, 1, 1), ENCODING("b:D", 1, 1, 1),
                       ENCODING("c:D", 2, 1, 1), ENCODING("d", 3, 2, 0)));
    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "b"), COUNT(.name = "c", .event = 1)));
    fake_reply(RECORDS(HANDLE(2), COUNT(.name = "a"), COUNT(.name = "d", .event = 1)));
    cr_assert_eq(tally_reserve(&subject, fake.conn, &request, (const pid_t[]){0}, 1), 0);
    fake_receive(WIRE_ENCODE);
    fake_receive(WIRE_RESERVE);
    cr_assert_str_eq(fake.record.request.events, "{b:D,c:D}");
    cr_assert_eq(fake.record.request.mode, PMUC_PINNED);
    cr_assert_eq(fake.record.request.weight, 0);
    cr_assert_eq(fake.record.request.flags, PMUC_PREEMPTIBLE);
    fake_receive(WIRE_RESERVE);
    cr_assert_str_eq(fake.record.request.events, "a,d");
    cr_assert_eq(fake.record.request.mode, PMUC_FLEXIBLE);
    cr_assert_eq(fake.record.request.weight, 5);
    cr_assert_eq(fake.record.request.flags, 0);

    fake_reply(RECORDS(SEEN(1, 9), SEEN(2, 9)));
    fake_reply(RECORDS(SEEN(0, 9), SEEN(3, 9)));
    cr_assert_eq(tally_read(&subject), 0);
    cr_assert_eq(subject.n_rows, 4);
    for (size_t i = 0; i < 4; i++) {
        cr_assert_eq(subject.rows[i].name[0], "abcd"[i]);
        cr_assert_eq(subject.rows[i].value, i);
    }
}

Test(cli_tally, targets_are_summed_interval_by_interval)
{
    const pid_t pids[] = {getpid(), 0};

    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "a")));
    fake_reply(RECORDS(HANDLE(2), COUNT(.name = "a")));
    cr_assert_eq(tally_reserve(&subject, fake.conn, &PMUC_REQUEST(.events = "a"), pids, 2), 0);

    fake_reply(RECORDS(SEEN(10, 5)));
    fake_reply(RECORDS(SEEN(20, 5)));
    cr_assert_eq(tally_read(&subject), 0);
    cr_assert_eq(subject.rows[0].value, 30);
    cr_assert_eq(subject.rows[0].status, PMUC_EXACT);

    fake_reply(RECORDS(SEEN(14, 9)));
    fake_reply(RECORDS(COUNT(.value = 20, .raw = 20, .enabled_ns = 9, .running_ns = 5)));
    cr_assert_eq(tally_read(&subject), 0);
    cr_assert_eq(subject.rows[0].value, 4);
    cr_assert_eq(subject.rows[0].status, PMUC_PARTIAL, "the second target ran uncounted");

    tally_note_end(&subject, 2);
    cr_assert_not(tally_has_ended(&subject));
    tally_note_end(&subject, 1);
    cr_assert(tally_has_ended(&subject));
}
