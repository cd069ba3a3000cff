/* SPDX-License-Identifier: MIT */
/* The bounds on cgroups' labels, and when the broker drops them. */
#include <stdio.h>

#include "daemon/broker/labels.h"
#include "proto/labels.h"
#include "tests/unit/rig.h"

enum {
    NO_CGROUP = 1000000, /* this id and those above it */
};

static struct errmsg errmsg;

static void start(void)
{
    rig_start("amd-zen");
}

TestSuite(labels, .init = start, .fini = rig_stop);

static int label(uint64_t id, const char *text)
{
    return broker_label_cgroup(rig.broker, id, text, &errmsg);
}

static void expect_refusal(uint64_t id, const char *text, const char *words)
{
    cr_assert_eq(label(id, text), -EINVAL, "'%s' was taken", text);
    assert_mentions(errmsg.text, words);
}

static int make_labelled(const char *path)
{
    const int id = sim_cgroup_create(rig.sim, path, 0);

    cr_assert_eq(label((uint64_t)id, "name=a"), 0);
    return id;
}

Test(labels, each_limit_is_exact_and_a_refusal_keeps_the_old_labels)
{
    char text[LABELS_TEXT_MAX + 2];

    snprintf(text, sizeof text, "a=%*s", LABELS_TEXT_MAX - 2, "");
    cr_expect_eq(label(1, text), 0);
    cr_expect_eq(label(1, "a=\nb=\nc=\nd=\ne=\nf=\ng=\nh==\n"), 0);
    cr_expect_eq(label(1, "a234567890123456789012345678901_=x"), 0);
    cr_expect_eq(label(1, "name=kept"), 0);

    snprintf(text, sizeof text, "a=%*s", LABELS_TEXT_MAX - 1, "");
    expect_refusal(1, text, "2048 bytes");
    expect_refusal(1, "a=\nb=\nc=\nd=\ne=\nf=\ng=\nh=\ni=", "8 labels");
    expect_refusal(1, "a234567890123456789012345678901_3=x", "label 1 is not KEY=VALUE");
    expect_refusal(1, "a=1\nb", "label 2 is not KEY=VALUE");
    expect_refusal(1, "a=1\n\nb=2", "label 2 is not KEY=VALUE");
    expect_refusal(1, "=1", "KEY=VALUE");
    expect_refusal(1, "_a=1", "KEY=VALUE");
    expect_refusal(1, "a\"=1", "KEY=VALUE");
    expect_refusal(1, "ab=1\na=2\nab=3", "'ab' is given twice");
    expect_refusal(0, "a=1", "inode number");
    expect_refusal(PMUC_CGROUPS_MISSED, "a=1", "inode number");
    cr_expect_str_eq(broker_cgroup_labels(rig.broker, 1), "name=kept");
}

static void churn(void)
{
    static uint64_t next = NO_CGROUP;

    for (int n = 0; n < 4 * LABELLED_CGROUPS_SLACK; n++) {
        cr_assert_eq(label(next++, "name=gone"), 0);
        cr_assert_leq(rig.broker->labels.by_id.n_entries, LABELLED_CGROUPS_SLACK + 2);
    }
}

Test(labels, last_as_long_as_the_cgroup_or_its_rows)
{
    struct user *user = rig_user(1000);
    const int living = make_labelled("/living"), counted = make_labelled("/counted");
    const int removed = make_labelled("/removed");
    struct lease *lease = rig_granted(
        user, rig_request_cgroup(
                  user, &PMUC_REQUEST(.events = rig_events(0, 1), .scope = PMUC_CGROUP), counted));

    sim_cgroup_remove(rig.sim, counted);
    sim_cgroup_remove(rig.sim, removed);
    rig_poll();
    churn();
    cr_expect_str_eq(broker_cgroup_labels(rig.broker, (uint64_t)living), "name=a");
    cr_expect_str_eq(broker_lease_labels(rig.broker, lease), "name=a");
    cr_expect_str_empty(broker_cgroup_labels(rig.broker, (uint64_t)removed));

    rig_release(lease);
    churn();
    cr_expect_str_empty(broker_cgroup_labels(rig.broker, (uint64_t)counted));
}

Test(labels, a_full_table_refuses_new_cgroups_until_some_are_gone)
{
    const int living = make_labelled("/living");

    /* A broker that is behind does not sweep. */
    rig.broker->cgroups_are_behind = true;
    for (uint64_t n = 1; n < LABELLED_CGROUPS_MAX; n++)
        cr_assert_eq(label(NO_CGROUP + n, "name=gone"), 0);
    cr_expect_eq(label(NO_CGROUP, "name=new"), -ENOSPC);
    assert_mentions(errmsg.text, "16384 cgroups");
    cr_expect_eq(label((uint64_t)living, "name=b"), 0);

    rig_poll();
    cr_expect_eq(label(NO_CGROUP, "name=new"), 0);
    cr_expect_eq(rig.broker->labels.by_id.n_entries, 2);
}
