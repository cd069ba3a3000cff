/* SPDX-License-Identifier: MIT */
#include "tests/unit/client-fake.h"

#include <criterion/redirect.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/measure/lease_set.h"

#define ENCODING(words, position, in_group, is_pinned)                                             \
    {                                                                                              \
        RECORD_ENCODING, .encoding = {                                                             \
            .name = (words),                                                                       \
            .text = (words),                                                                       \
            .event = (position),                                                                   \
            .group = (in_group),                                                                   \
            .pinned = (is_pinned)                                                                  \
        }                                                                                          \
    }
#define SEEN(count, time)                                                                          \
    COUNT(.value = (count), .raw = (count), .enabled_ns = (time), .running_ns = (time))

static struct lease_set set;

static void lease_set_finish(void)
{
    fake_hang_up();
    lease_set_release(&set);
    fake_close();
}

TestSuite(cli_lease_set, .init = fake_connect, .fini = lease_set_finish);

Test(cli_lease_set, pinned_groups_get_a_lease_of_their_own_and_keep_their_positions)
{
    struct pmuc_request request =
        PMUC_REQUEST(.events = "a,{b,c}:D,d", .weight = 5, .flags = PMUC_PREEMPTIBLE);

    fake_reply(RECORDS(ENCODING("a", 0, 0, 0), ENCODING("b:D", 1, 1, 1), ENCODING("b:D", 1, 1, 1),
                       ENCODING("c:D", 2, 1, 1), ENCODING("d", 3, 2, 0)));
    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "b"), COUNT(.name = "c", .event = 1)));
    fake_reply(RECORDS(HANDLE(2), COUNT(.name = "a"), COUNT(.name = "d", .event = 1)));
    cr_assert_eq(lease_set_reserve(&set, fake.conn, &request, &(struct target_options){0}), 0);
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
    cr_assert_eq(lease_set_read(&set), 0);
    cr_assert_eq(set.table.n_rows, 4);
    for (size_t i = 0; i < 4; i++) {
        cr_assert_eq(set.table.rows[i].name[0], "abcd"[i]);
        cr_assert_eq(set.table.rows[i].value, i);
    }
}

Test(cli_lease_set, targets_are_summed_interval_by_interval)
{
    pid_t pids[] = {getpid(), 0};

    fake_reply(RECORDS(ENCODING("a", 0, 0, 0)));
    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "a")));
    fake_reply(RECORDS(HANDLE(2), COUNT(.name = "a")));
    cr_assert_eq(lease_set_reserve(&set, fake.conn, &PMUC_REQUEST(.events = "a"),
                                   &(struct target_options){.pids = pids, .n_pids = 2}),
                 0);

    fake_reply(RECORDS(SEEN(10, 5)));
    fake_reply(RECORDS(SEEN(20, 5)));
    cr_assert_eq(lease_set_read(&set), 0);
    cr_assert_eq(set.table.rows[0].value, 30);
    cr_assert_eq(set.table.rows[0].status, PMUC_EXACT);

    fake_reply(RECORDS(SEEN(14, 9)));
    fake_reply(RECORDS(COUNT(.value = 20, .raw = 20, .enabled_ns = 9, .running_ns = 5)));
    cr_assert_eq(lease_set_read(&set), 0);
    cr_assert_eq(set.table.rows[0].value, 4);
    cr_assert_eq(set.table.rows[0].status, PMUC_PARTIAL, "the second target ran uncounted");

    lease_set_note_end(&set, 2, false);
    cr_assert_not(lease_set_has_ended(&set));
    lease_set_note_end(&set, 1, false);
    cr_assert(lease_set_has_ended(&set));
}

#define IN(name, id, count)                                                                        \
    COUNT(.value = (count), .raw = (count), .cgroup = (name), .cgroup_id = (id))

Test(cli_lease_set, a_patterns_rows_are_told_apart_by_their_cgroups_ids)
{
    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "a", .cpu = 0, .cgroup = "*"),
                       COUNT(.name = "a", .cpu = 1, .cgroup = "*")));
    fake_reply(RECORDS(IN("x", 5, 100), IN("x", 5, 200), IN("y", 3, 10), IN("y", 3, 20)));
    cr_assert_eq(lease_set_attach(&set, fake.conn, "all", false), 0);
    cr_assert(set.follows_pattern);

    fake_reply(RECORDS(IN("y", 3, 11), IN("y", 3, 22), IN("x", 9, 4), IN("x", 9, 5)));
    cr_assert_eq(lease_set_read(&set), 0);
    cr_assert_eq(set.table.n_rows, 2);
    cr_assert_str_eq(set.table.rows[0].cgroup, "x");
    cr_assert_eq(set.table.rows[0].value, 9, "it is a new cgroup with an old name");
    cr_assert_str_eq(set.table.rows[1].cgroup, "y");
    cr_assert_eq(set.table.rows[1].value, 3);
}

Test(cli_lease_set, a_checkpoint_keeps_removed_cgroups_and_leaves_the_totals_whole)
{
    fake_reply(RECORDS(ENCODING("a", 0, 0, 0)));
    fake_reply(RECORDS(HANDLE(1), COUNT(.name = "a", .cgroup = "*")));
    cr_assert_eq(lease_set_reserve(&set, fake.conn, &PMUC_REQUEST(.events = "a"),
                                   &(struct target_options){0}),
                 0);
    set.follows_pattern = true;

    fake_reply(
        RECORDS(COUNT(.value = 7, .raw = 7, .cgroup = "x", .cgroup_id = 5, .flags = PMUC_ROW_FINAL),
                IN("y", 3, 10)));
    cr_assert_eq(lease_set_checkpoint(&set), 0);
    fake_reply(RECORDS(IN("y", 3, 25)));
    cr_assert_eq(lease_set_read(&set), 0);
    cr_assert_eq(set.table.n_rows, 2);
    cr_assert_str_eq(set.table.rows[0].cgroup, "x");
    cr_assert_eq(set.table.rows[0].value, 7);
    cr_assert_eq(set.table.rows[1].value, 25);
}

static void reply_with_events(size_t count)
{
    static const struct record events[] = {ENCODING("a", 0, 0, 0), ENCODING("b", 1, 1, 0),
                                           ENCODING("c", 2, 2, 0), ENCODING("d", 3, 2, 0)};

    fake_reply(events, count);
}

/* How "a,b,{c,d}" is divided by -G flags, of which the first has `n_before` events before it. */
static const char *divided(struct flag_use *uses, size_t n_uses, size_t n_before)
{
    static char parts[128];
    const struct pmuc_request request = PMUC_REQUEST(.events = "a,b,{c,d}");

    lease_set_release(&set);
    reply_with_events(n_before);
    if (uses[0].offset != uses[n_uses - 1].offset)
        reply_with_events(4);
    reply_with_events(4);
    if (split_events(&set.split, fake.conn, &request,
                     &(struct target_options){.cgroups = {.items = uses, .count = n_uses}}) < 0)
        return set.split.n_cgroups == 4 ? "torn group" : "too many";

    FILE *out = fmemopen(parts, sizeof parts, "w");
    for (const struct split_part *part = set.split.parts;
         part < set.split.parts + set.split.n_parts; part++)
        fprintf(out, "%s@%s ", part->events, part->cgroup ? part->cgroup : "");
    fclose(out);
    return parts;
}

Test(cli_lease_set, cgroups_pair_up_with_the_events_before_them)
{
    cr_redirect_stderr();
    cr_assert_str_eq(divided((struct flag_use[]){{"x", 9, 0}}, 1, 4), "a,b,{c,d}@x ");
    cr_assert_str_eq(divided((struct flag_use[]){{"x", 3, 0}}, 1, 2), "a,b@x {c,d}@ ");
    cr_assert_str_eq(divided((struct flag_use[]){{"x,", 9, 0}}, 1, 4), "a@x b,{c,d}@ ");
    cr_assert_str_eq(divided((struct flag_use[]){{"x,,x,x", 9, 0}}, 1, 4), "a,{c,d}@x b@ ");
    cr_assert_str_eq(divided((struct flag_use[]){{"x", 3, 0}, {"y", 3, 0}}, 2, 2),
                     "a@x b@y {c,d}@ ");
    cr_assert_str_eq(divided((struct flag_use[]){{"", 1, 0}, {"y", 9, 0}}, 2, 1), "a@ b,{c,d}@y ");
    cr_assert_str_eq(divided((struct flag_use[]){{"x,x,x,y", 9, 0}}, 1, 4), "torn group");
    cr_assert_str_eq(divided((struct flag_use[]){{"x,y", 1, 0}}, 1, 1), "too many");
}

static const char *selected(const char *list, const char *mount)
{
    cgroup_pattern_clear(&set.pattern);
    return cgroup_pattern_make(&set.pattern, list, strdup(mount)) < 0 ? "refused"
                                                                      : set.pattern.text;
}

Test(cli_lease_set, names_and_globs_go_to_the_broker_and_keep_their_order)
{
    cr_redirect_stderr();
    cr_assert_str_eq(selected("a,,b", "/cg"), "refused");
    cr_assert_str_eq(selected("a\\x2db", "/cg"), "a\\\\x2db");
    cr_assert_str_eq(selected("/b/,/cg/a/*.scope,/cg,/cgx", "/cg"), "b,a/*.scope,/,cgx");
    cr_assert_eq(cgroup_pattern_rank(&set.pattern, "a/1.scope"), 1);
    cr_assert_eq(cgroup_pattern_rank(&set.pattern, "/"), 2);
}

Test(cli_lease_set, a_regular_expression_becomes_names)
{
    static const char *const tree[] = {"job1", "job1/step", "job[2]", "other"};
    char mount[] = "/tmp/pmubroker-test.XXXXXX";

    cr_redirect_stderr();
    cr_assert(mkdtemp(mount) && chdir(mount) == 0);
    for (size_t i = 0; i < 4; i++)
        cr_expect_eq(mkdir(tree[i], 0700), 0);
    cr_expect_str_eq(selected("^job", mount), "job1,job1/step,job\\[2]");
    cr_expect_str_eq(selected("st.*p,^/$", mount), "job1/step,/");
    cr_expect_str_eq(selected("step|other", mount), "job1/step,other");
    cr_expect_str_eq(selected("step\\|other", mount), "job1/step,other");
    cr_expect_str_eq(selected("^nothing", mount), "refused");
    cr_expect_str_eq(selected("job(", mount), "refused");
    for (size_t i = 4; i-- > 0;)
        rmdir(tree[i]);
    rmdir(mount);
}
