/* SPDX-License-Identifier: MIT */
/* The parts of Slurm's plug-in that need no Slurm. tests/slurm runs the whole. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/slurm/job_cgroups.h"
#include "client/slurm/options.h"
#include "pmuclient.h"

#define MOUNT "/sys/fs/cgroup"

static struct reason reason;

Test(slurm, the_jobs_cgroup_is_found_whatever_its_name)
{
    static const char *const jobs[] = {
        "/system.slice/slurmstepd.scope/job_7",
        "/system.slice/node3_slurmstepd.scope/job_7",
        "/system.slice/slurmstepd.scope/sEKNKTV3WPV500",
        "/kubepods/pod1/step_0/system.slice/slurmstepd.scope/job_7",
    };

    for (size_t j = 0; j < sizeof jobs / sizeof *jobs; j++) {
        struct job_cgroups found;
        char stepd[256], task[256];

        snprintf(stepd, sizeof stepd, "0::%s/step_1/slurm\n", jobs[j]);
        snprintf(task, sizeof task, "0::%s/step_1/user/task_0\n", jobs[j]);
        cr_assert_eq(job_cgroups_derive(&found, stepd, task, &reason), 0);
        cr_assert_str_eq(found.job + strlen(MOUNT), jobs[j]);
        cr_assert_str_eq(found.tasks + strlen(found.job), "/step_1/user");
        cr_assert_str_eq(found.task + strlen(found.job), "/step_1/user/task_0");
    }
}

Test(slurm, a_cgroup_that_may_have_other_jobs_is_refused)
{
    static const struct {
        const char *stepd, *task, *says;
    } cases[] = {
        {"0::/system.slice/slurmd.service\n", "0::/system.slice/slurmd.service\n", "proctrack"},
        {"0::/a/scope/system\n", "0::/a/scope/system\n", "proctrack"},
        {"0::/a/scope/system\n", "0::/a/scope/system/below\n", "proctrack"},
        {"0::/a/scope/system\n", "0::/a/scope/other\n", "proctrack"},
        {"0::/a/job/step_1/slurm\n", "0::/a/job/step_10/user/task_0\n", "proctrack"},
        {"0::/a/job/step_1/slurm\n", "0::/user.slice\n", "proctrack"},
        {"0::/step/slurm\n", "0::/step/user/task_0\n", "proctrack"},
        {"0::/\n", "0::/\n", "proctrack"},
        {"4:freezer:/\n0::/a/b/c\n", "4:freezer:/slurm/uid_1/job_7/step_0\n0::/a/b/c\n", "v1"},
        {"", "", "v1"},
    };

    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        struct job_cgroups found;

        cr_assert_eq(job_cgroups_derive(&found, cases[c].stepd, cases[c].task, &reason),
                     -EOPNOTSUPP, "case %zu", c);
        cr_assert(strstr(reason.text, cases[c].says), "case %zu: %s", c, reason.text);
    }
}

Test(slurm, a_hold_is_of_all_some_or_no_counters)
{
    static const char *const bad[] = {"",        "all",     "hold:",   "hold:0",          "hold:65",
                                      "hold:-1", "hold:+1", "hold:2x", "hold:4294967297", "holds"};
    struct job_options options = {0};

    cr_assert_eq(job_options_read_hold(&options, "hold", &reason), 0);
    cr_assert_eq(options.hold, PMUC_HOLD_ALL);
    cr_assert_eq(job_options_read_hold(&options, "hold:64", &reason), 0);
    cr_assert_eq(options.hold, 64);
    cr_assert_eq(job_options_read_hold(&options, "none", &reason), 0);
    cr_assert_eq(options.hold, 0);
    for (size_t b = 0; b < sizeof bad / sizeof *bad; b++)
        cr_assert_eq(job_options_read_hold(&options, bad[b], &reason), -EINVAL, "%s", bad[b]);
    job_options_read_hold(&options, "a\033[2J\nb", &reason);
    cr_assert(strstr(reason.text, "'a [2J b'"), "%s", reason.text);
}

Test(slurm, totals_go_with_a_hold_of_some_counters_but_not_of_all)
{
    cr_assert_eq(job_options_check(&(struct job_options){PMUC_HOLD_ALL, ""}, &reason), 0);
    cr_assert_eq(job_options_check(&(struct job_options){4, "cycles"}, &reason), 0);
    cr_assert_eq(job_options_check(&(struct job_options){PMUC_HOLD_ALL, "cycles"}, &reason),
                 -EINVAL);
    cr_assert(strstr(reason.text, "--pmu=hold:N"), "%s", reason.text);
}

Test(slurm, a_list_to_count_is_checked_for_its_syntax)
{
    static const char *const bad[] = {"", "-a", ",a", "a,", "a,,b", "{a", "a}", "{{a}}", "a\nb"};
    static const char good[] = "{cycles,instructions}:u,cpu/event=0xc4,umask=1/";
    struct job_options options = {0};
    char longest[JOB_STAT_MAX + 2] = "";

    cr_assert_eq(job_options_read_stat(&options, good, &reason), 0);
    cr_assert_str_eq(options.stat, good);
    cr_assert_eq(job_options_read_stat(&options, "none", &reason), 0);
    cr_assert_str_empty(options.stat);
    for (size_t b = 0; b < sizeof bad / sizeof *bad; b++)
        cr_assert_eq(job_options_read_stat(&options, bad[b], &reason), -EINVAL, "%s", bad[b]);
    memset(longest, 'a', JOB_STAT_MAX);
    cr_assert_eq(job_options_read_stat(&options, longest, &reason), 0);
    longest[JOB_STAT_MAX] = 'a';
    cr_assert_eq(job_options_read_stat(&options, longest, &reason), -E2BIG);
}

Test(slurm, an_unknown_argument_leaves_the_others)
{
    struct site_options site;

    cr_assert_eq(site_options_read(&site, 2, (char *[]){"event=a", "metrics=b,c"}, &reason),
                 -EINVAL);
    cr_assert(strstr(reason.text, "'event=a' is ignored"), "%s", reason.text);
    cr_assert_null(site.events);
    cr_assert_str_eq(site.metrics, "b,c");
    cr_assert_str_eq(site.socket, PMUC_DEFAULT_SOCKET);
}
