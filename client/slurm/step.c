/* SPDX-License-Identifier: MIT */
#include "client/slurm/step.h"

#include <errno.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/slurm/job_cpus.h"
#include "client/slurm/job_file.h"

/* The name by which the exporter and `read_standing` know the site's counts. */
#define EXPORT_NAME "jobs"
#define HOLD_WAIT "--wait=10"

enum {
    /* Covers a hold's wait, and the replacement of a serving process that hangs. */
    REQUEST_TIMEOUT_MS = 40000,
    /* A broker that hangs delays a step that asked for nothing by this much. */
    SITE_TIMEOUT_MS = 5000,
};

#define ARGV(step, ...)                                                                            \
    ((const char *const[]){"pmuctl", "--socket", (step)->site.socket, __VA_ARGS__, NULL})

bool step_has_requests(const struct step *step)
{
    return step->options.hold || *step->options.stat;
}

static int step_timeout_ms(const struct step *step)
{
    return step_has_requests(step) ? REQUEST_TIMEOUT_MS : SITE_TIMEOUT_MS;
}

static int step_connect(struct step *step, struct reason *reason)
{
    const int error = pmuc_connect_timeout(
        step->site.socket, (uint64_t)step_timeout_ms(step) * 1000000, &step->leases.conn);

    return error ? reason_set(reason, error, "%s", pmuc_last_error()) : 0;
}

static int step_run(const struct step *step, const struct job_user *user, const char *const *argv,
                    char **output, struct reason *reason)
{
    const struct pmuctl_call call = {&step->site, user, step_timeout_ms(step), argv};

    return pmuctl_run(&call, output, reason);
}

static int step_label_cgroup(const struct step *step, const char *account, struct reason *reason)
{
    char buffer[16384], uid[16], labels[1024];
    struct passwd entry, *user = NULL;
    struct stat cgroup;

    if (stat(step->cgroups.job, &cgroup) < 0)
        return reason_set(reason, -ENOENT, "%s: %s", step->cgroups.job, strerror(errno));
    getpwuid_r(step->user.uid, &entry, buffer, sizeof buffer, &user);
    snprintf(uid, sizeof uid, "%u", step->user.uid);
    snprintf(labels, sizeof labels, "job_id=%u\nuser=%.256s%s%s", step->leases.job,
             user ? user->pw_name : uid, *account ? "\naccount=" : "", account);

    const int error = pmuc_label_cgroup(step->leases.conn, cgroup.st_ino, labels);
    return error ? reason_set(reason, error, "%s", pmuc_last_error()) : 0;
}

/* A lease that is newer than a hold would use the hold's counters, so a held job gets none. */
static int step_count_for_site(const struct step *step, struct reason *reason)
{
    const struct site_options *site = &step->site;
    const struct job_label label = job_leases_label(&step->leases, "site");
    struct job_lease count, hold;

    if (!site->events && !site->metrics)
        return 0;

    int error = job_leases_find(&step->leases, 0, step->cgroups.job, "site", &count, reason);
    if (error || count.is_live)
        return error;
    error =
        job_leases_find(&step->leases, step->user.uid, step->cgroups.job, "hold", &hold, reason);
    if (error || hold.is_live)
        return error;

    const char *argv[16] = {"pmuctl",   "--socket",  site->socket, "stat",    "--detach",
                            "--export", EXPORT_NAME, "--label",    label.text};
    const char **next = argv;

    while (*next)
        next++;
    if (site->events) {
        *next++ = "-e";
        *next++ = site->events;
    }
    if (site->metrics) {
        *next++ = "-M";
        *next++ = site->metrics;
    }
    *next++ = "-G";
    *next = step->cgroups.job;
    return step_run(step, NULL, argv, NULL, reason);
}

static int step_take_hold(const struct step *step, struct reason *reason)
{
    const bool is_all = step->options.hold == PMUC_HOLD_ALL;
    struct cpuset_text cpus;
    char count[16], name[32];

    snprintf(count, sizeof count, "%u", step->options.hold);
    snprintf(name, sizeof name, "hold%s%s", is_all ? "" : ":", is_all ? "" : count);

    const struct job_label label = job_leases_label(&step->leases, name);
    return step_run(step, &step->user,
                    ARGV(step, "hold", "--detach", HOLD_WAIT, "--label", label.text, "-n",
                         is_all ? "all" : count, "-G", step->cgroups.job, "-C",
                         cpuset_format(&step->held, &cpus)),
                    NULL, reason);
}

/* The job has one hold, of the most counters that any of its steps has asked for. */
static int step_hold(struct step *step, struct reason *reason)
{
    struct job_options has = {0};
    struct job_lease old;

    if (!step->options.hold)
        return 0;

    int error = job_cpus_find(&step->held, step->cgroups.job, step->cores, reason);
    if (!error)
        error =
            job_leases_find(&step->leases, step->user.uid, step->cgroups.job, "hold", &old, reason);
    if (!error && old.is_live)
        job_options_read_hold(&has, old.name, reason);
    if (!error && has.hold < step->options.hold) {
        error = step_take_hold(step, reason);
        if (!error && old.is_live)
            pmuc_revoke(step->leases.conn, old.id);
    }
    return error ? reason_set(reason, error, "--pmu=hold: %s", reason->text) : 0;
}

static struct job_label step_stat_name(const struct step *step)
{
    struct job_label name = {"stat"};

    if (!step->spans_job)
        snprintf(name.text, sizeof name.text, "step-%u-stat", step->id);
    return name;
}

static const char *step_stat_cgroup(const struct step *step)
{
    return step->spans_job ? step->cgroups.job : step->cgroups.tasks;
}

/* `flag` is "--event" or "--metrics". Joined to it, the user's text cannot be another flag. */
static int step_take_stat(const struct step *step, const char *flag, struct reason *reason)
{
    const struct job_label name = step_stat_name(step);
    const struct job_label label = job_leases_label(&step->leases, name.text);
    char list[JOB_STAT_MAX + 16];

    snprintf(list, sizeof list, "%s=%s", flag, step->options.stat);
    return step_run(step, &step->user,
                    ARGV(step, "stat", "--detach", "--own-tasks", "--label", label.text, list, "-G",
                         step_stat_cgroup(step)),
                    NULL, reason);
}

static bool step_names_metrics(const struct step *step)
{
    struct pmuc_snapshot *metrics = NULL;
    const int error = pmuc_get_metrics(step->leases.conn, step->options.stat, 0, &metrics);

    pmuc_snapshot_free(metrics);
    return !error;
}

/* Checks --pmu-stat against the step's hold, and against one that an earlier step took. */
static int step_check_stat(const struct step *step, struct reason *reason)
{
    struct job_options of_job = step->options;
    struct job_lease hold;
    int error = job_options_check(&step->options, reason);

    if (!error)
        error = job_leases_find(&step->leases, step->user.uid, step->cgroups.job, "hold", &hold,
                                reason);
    if (error || !hold.is_live)
        return error;
    job_options_read_hold(&of_job, hold.name, reason);
    return job_options_check(&of_job, reason);
}

/* Steps inherit sbatch's options. On the batch script's node, its lease covers them already. */
static int step_stat(struct step *step, struct job_file *file, struct reason *reason)
{
    struct job_lease whole = {0};

    if (!*step->options.stat)
        return 0;
    if (strcmp(file->facts.stat, step->options.stat) == 0)
        job_leases_find(&step->leases, step->user.uid, step->cgroups.job, "stat", &whole, reason);
    if (whole.is_live)
        return 0;

    int error = step_check_stat(step, reason);
    if (error)
        return error;
    error = step_take_stat(step, "--event", reason);
    if (error == -EINVAL && step_names_metrics(step))
        error = step_take_stat(step, "--metrics", reason);
    if (error)
        return reason_set(reason, error, "--pmu-stat: %s", reason->text);
    step->counts = true;
    if (step->spans_job)
        memcpy(file->facts.stat, step->options.stat, sizeof file->facts.stat);
    return 0;
}

static int step_take_leases(struct step *step, struct job_file *file, struct reason *reason)
{
    step_label_cgroup(step, file->facts.account, &step->site_reason);
    step_count_for_site(step, &step->site_reason);

    const int error = step_stat(step, file, reason);
    return error ? error : step_hold(step, reason);
}

int step_start(struct step *step, pid_t task, struct reason *reason)
{
    struct job_file file;
    int error = job_cgroups_find(&step->cgroups, task, reason);

    step->user.cgroup = step->cgroups.task;
    if (!error)
        error = step_connect(step, reason);
    if (!error)
        error = job_file_open(&file, step->leases.job, reason);
    if (error) {
        step->site_reason = *reason;
    } else {
        error = step_take_leases(step, &file, reason);
        job_file_close(&file);
    }
    pmuc_disconnect(step->leases.conn);
    step->leases.conn = NULL;
    return step_has_requests(step) ? error : 0;
}

static void text_remove(char *text, const char *piece)
{
    const size_t length = strlen(piece);

    while ((text = strstr(text, piece)))
        memmove(text, text + length, strlen(text + length) + 1);
}

/*
 * Root collects, so that pmuctl's own start is not counted. The lease's id therefore comes from the
 * broker, and not from the output of a process that the user could control.
 */
int step_collect(struct step *step, char **table, struct reason *reason)
{
    const struct job_label name = step_stat_name(step);
    struct job_lease lease = {0};
    char id[24];
    int error = step_connect(step, reason);

    if (!error)
        error = job_leases_find(&step->leases, step->user.uid, step_stat_cgroup(step), name.text,
                                &lease, reason);
    pmuc_disconnect(step->leases.conn);
    step->leases.conn = NULL;
    if (error)
        return error;
    if (!lease.id)
        return reason_set(reason, -ENOENT,
                          "the lease has gone, as it does when the broker stops; look in 'pmuctl "
                          "history' on the node");
    snprintf(id, sizeof id, "%" PRIu64, lease.id);
    error = step_run(step, NULL, ARGV(step, "stat", "--collect", id), table, reason);
    if (error)
        return error;
    /* As perf does, pmuctl calls a cgroup's counts system wide, and has its path in every row. */
    text_remove(*table, "\n Performance counter stats for 'system wide':\n");
    text_remove(*table, step_stat_cgroup(step));
    return 0;
}
