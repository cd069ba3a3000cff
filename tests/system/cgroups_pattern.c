/* SPDX-License-Identifier: MIT */
/* One lease that follows cgroups as they come and go, and what many cgroups cost the broker. */
#include <dirent.h>

#include "tests/support/harness.h"

#define FOUR_EVENTS FAULTS ",context-switches,cpu-migrations,task-clock"

static struct pmuc_lease *pattern_reserve(const char *pattern, const char *events)
{
    return client_reserve(client_connect(), .scope = PMUC_CGROUP, .cgroup = cgroup_path(""),
                          .cgroup_pattern = pattern, .events = events);
}

/* "NAME=VALUE " for each cgroup's first event, with a ! after a final one. All must be exact. */
static const char *rows_read(struct pmuc_lease *lease)
{
    struct pmuc_snapshot *rows;
    struct pmuc_count row;
    const char *list = "";

    assert_ok(pmuc_read_all(lease, &rows));
    for (size_t i = 0; pmuc_snapshot_count(rows, i, &row) == 1; i++) {
        assert_status(row, PMUC_EXACT);
        cr_assert_neq(row.cgroup_id, 0);
        if (row.event == 0)
            list = text("%s%s=%" PRIu64 "%s ", list, row.cgroup, row.value,
                        row.flags & PMUC_ROW_FINAL ? "!" : "");
    }
    pmuc_snapshot_free(rows);
    return list;
}

static void cgroups_await(struct pmuc_lease *lease, uint32_t count)
{
    WAIT_UNTIL(cgroup_lease_info(pmuc_lease_id(lease)).cgroups == count,
               "the lease does not come to count %u cgroups", count);
}

CGROUP_TEST(cgroups_pattern, rows_come_and_go_and_the_final_ones_come_once)
{
    struct pmuc_count row;

    cgroup_start_broker(method, "");
    cgroup_make("job1");
    cgroup_make("other");

    struct pmuc_lease *lease = pattern_reserve("job*,job*/step", FAULTS ",context-switches");

    assert_method(lease, method);
    cr_assert_eq(pmuc_lease_rows(lease), 2);
    assert_refused(pmuc_read(lease, &row, 1), -EINVAL, "pmuc_read_all");
    cgroup_task_run_once("job1", 10);
    cgroup_task_run_once("other", 7);
    cr_assert_str_eq(rows_read(lease), "job1=10 ");

    cgroup_make("job2");
    cgroup_make("job2/step");
    cgroups_await(lease, 3);
    cgroup_task_run_once("job2/step", 20);
    cgroup_task_run_once("job2", 1);
    cgroup_task_run_once("job1", 1);
    cgroup_remove("job1");
    cgroups_await(lease, 2);
    cgroup_make("job1");
    cgroups_await(lease, 3);
    cgroup_task_run_once("job1", 5);
    cr_assert_str_eq(rows_read(lease), "job1=11! job2=21 job2/step=20 job1=5 ");
    cr_assert_str_eq(rows_read(lease), "job2=21 job2/step=20 job1=5 ");

    assert_ok(pmuc_reset(lease));
    cgroup_task_run_once("job2", 2);
    cr_assert_str_eq(rows_read(lease), "job2=2 job2/step=0 job1=0 ");
}

CGROUP_TEST(cgroups_pattern, it_may_match_nothing_and_ends_with_its_base)
{
    cgroup_start_broker(method, "");

    struct pmuc_conn *conn = client_connect();
    struct pmuc_lease *lease =
        client_reserve(conn, .scope = PMUC_CGROUP, .cgroup = cgroup_make("base"),
                       .cgroup_pattern = "*", .events = FAULTS);

    cr_assert_str_eq(rows_read(lease), "");
    cgroup_make("base/a");
    cgroups_await(lease, 1);
    assert_method(lease, method);
    cgroup_task_run_once("base/a", 3);
    cgroup_remove("base/a");
    cgroup_remove("base");
    client_await(lease, conn, PMUC_ENDED);
    cr_assert_str_eq(rows_read(lease), "a=3! ");
}

SYSTEM_TEST(cgroups_pattern, bpf_needs_no_more_counters_for_more_cgroups_and_none_without)
{
    cgroup_start_broker("bpf", "");
    cr_assert_eq(broker_descriptors("bpf_link"), 0);
    cgroup_make("job0");

    struct pmuc_lease *lease = pattern_reserve("job*", FOUR_EVENTS);

    for (int i = 1; i < 40; i++)
        cgroup_make(text("job%d", i));
    cgroups_await(lease, 40);
    assert_method(lease, "bpf");
    cr_assert_gt(broker_descriptors("bpf_link"), 0);
    /* The broker may still be closing the events with which it measured the PMU. */
    WAIT_UNTIL(broker_descriptors("[perf_event]") <=
                   (4 + 1 /* context-switches */) * sysconf(_SC_NPROCESSORS_ONLN),
               "it has %d events open", broker_descriptors("[perf_event]"));

    assert_ok(pmuc_release(lease));
    WAIT_UNTIL(broker_descriptors("bpf_link") == 0, "a program stays attached");
}

static int broker_watches(void)
{
    const char *directory = text("/proc/%d/fdinfo", broker_pid());
    DIR *dir = opendir(text("/proc/%d/fd", broker_pid()));
    int count = 0;

    cr_assert(dir);
    for (const struct dirent *entry; (entry = readdir(dir));) {
        char link[64] = "";

        if (readlinkat(dirfd(dir), entry->d_name, link, sizeof link - 1) < 0 ||
            !strstr(link, "inotify"))
            continue;
        for (const char *line = text_of_file(text("%s/%s", directory, entry->d_name));
             (line = strstr(line, "inotify wd:")); line++)
            count++;
    }
    closedir(dir);
    return count;
}

enum {
    BATCH = 10
};

/* The broker sees each cgroup before it is removed. */
static void cgroups_churn(struct pmuc_lease *lease, unsigned count)
{
    static unsigned serial;

    for (const unsigned end = serial + count; serial < end; serial += BATCH) {
        for (unsigned i = 0; i < BATCH; i++)
            cgroup_make(text("job%u", serial + i));
        cgroups_await(lease, BATCH + 1);
        for (unsigned i = 0; i < BATCH; i++)
            cgroup_remove(text("job%u", serial + i));
        cgroups_await(lease, 1);
    }
}

CGROUP_TEST(cgroups_pattern, a_thousand_under_a_standing_lease_leave_only_their_final_counts)
{
    struct pmuc_lease *lease;

    need_cgroups();
    cgroup_make("job-that-stays");
    cgroup_start_broker(method, text("[lease jobs]\nevents = " FAULTS "\ncgroups = %s,%s\n",
                                     cgroup_path("job*"), cgroup_path("job*/step")));

    struct pmuc_conn *conn = client_connect();

    client_await_state(conn, "jobs", "active");
    assert_ok(pmuc_attach(conn, "jobs", &lease));

    const int watches = broker_watches();

    assert_method(lease, method);
    cgroups_churn(lease, 3 * BATCH);

    const int descriptors = broker_descriptors("");
    const long memory_kb = process_memory_kb(broker_pid());

    cgroups_churn(lease, machine_is_guest() ? 3 * BATCH : 1000);
    WAIT_UNTIL(broker_descriptors("") <= descriptors, "%d descriptors, not %d",
               broker_descriptors(""), descriptors);
    cr_assert_gt(watches, 0);
    cr_assert_eq(broker_watches(), watches);
    /* The broker keeps each removed cgroup's final counts for two minutes. */
    if (!machine_is_sanitized())
        cr_assert_leq(process_memory_kb(broker_pid()), memory_kb + 64 + 1000 * 3 / 5,
                      "%ld kB, from %ld", process_memory_kb(broker_pid()), memory_kb);
    cgroup_task_run_once("job-that-stays", 9);
    assert_contains(rows_read(lease), text("%s=0! ", cgroup_path("job0")));
    cr_assert_str_eq(rows_read(lease), text("%s=9 ", cgroup_path("job-that-stays")));
}
