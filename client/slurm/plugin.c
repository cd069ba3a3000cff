/* SPDX-License-Identifier: MIT */
/*
 * The SPANK plug-in's callbacks; docs/guides/slurm.md says what it does.
 *
 * Slurm drains a node whose prolog, epilog or batch launch fails, and ignores the errors of an
 * optional plug-in. No callback on a node therefore returns an error. A step fails by having its
 * tasks exit just before they would run the user's program.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/slurm/job_cpus.h"
#include "client/slurm/job_file.h"
#include "client/slurm/step.h"

#pragma GCC visibility push(default)
#include <slurm/slurm.h>
#include <slurm/spank.h>

SPANK_PLUGIN(pmubroker, 1)
#pragma GCC visibility pop

#define OPTION_VARIABLE "SLURM_SPANK__SLURM_SPANK_OPTION_pmubroker_"

enum option {
    OPTION_HOLD,
    OPTION_STAT,
};

enum {
    EPILOG_TIMEOUT_S = 5,
};

/* slurmstepd forks the tasks before it takes the leases, so they learn the result from this. */
struct launch {
    bool may_run;
    struct cpuset held;
};

static struct step step;
static struct reason bad_option; /* on a node: the option that did not pass */
static struct launch *launch;    /* shared memory */
static bool has_started;
static uint32_t tasks_exited;

static int option_read(int option, const char *value, int is_remote)
{
    struct reason reason;
    const int error = option == OPTION_HOLD
                          ? job_options_read_hold(&step.options, value ? value : "", &reason)
                          : job_options_read_stat(&step.options, value ? value : "", &reason);

    /* slurmstepd would only log the error, and run the step without the option. */
    if (error && is_remote)
        bad_option = reason;
    else if (error)
        slurm_error("%s", reason.text);
    return error && !is_remote ? -1 : 0;
}

static bool plugin_has_requests(void)
{
    return step_has_requests(&step) || *bad_option.text;
}

int slurm_spank_init(spank_t spank, int ac, char *argv[])
{
    static struct spank_option options[] = {
        {"pmu", "hold[:N]",
         "Keep all or N of the performance counters on the job's CPUs free for its own tools.", 1,
         OPTION_HOLD, option_read},
        {"pmu-stat", "EVENTS|METRICS", "Print the job's counts for each node when it ends.", 1,
         OPTION_STAT, option_read},
    };
    struct reason reason;

    if (site_options_read(&step.site, ac, argv, &reason) < 0 && spank_context() == S_CTX_SLURMD)
        slurm_error("pmubroker: %s", reason.text);
    for (size_t o = 0; o < sizeof options / sizeof *options; o++)
        spank_option_register(spank, &options[o]);
    return 0;
}

int slurm_spank_job_prolog(spank_t spank, int ac, char *argv[])
{
    const char *account = getenv("SLURM_JOB_ACCOUNT");
    struct job_file file;
    struct reason reason;
    uint32_t job;

    (void)ac, (void)argv;
    if (spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS)
        return 0;
    /* A job that is requeued keeps its id. */
    job_file_remove(job);
    if (account && job_file_open(&file, job, &reason) == 0) {
        snprintf(file.facts.account, sizeof file.facts.account, "%.*s", (int)strcspn(account, "\n"),
                 account);
        job_file_close(&file);
    }
    return 0;
}

/* With sbatch --export=NONE, Slurm 22.05 passes on only the copy that is meant for srun. */
static void option_recover(spank_t spank, enum option option, const char *variable)
{
    char value[JOB_STAT_MAX + 2];

    if (spank_getenv(spank, variable, value, sizeof value) == ESPANK_SUCCESS)
        option_read(option, value, true);
}

int slurm_spank_init_post_opt(spank_t spank, int ac, char *argv[])
{
    struct reason reason;

    (void)ac, (void)argv;
    if (spank_remote(spank) != 1) {
        /* The options are final only now. An optional plug-in's error would not stop the job. */
        if (job_options_check(&step.options, &reason) == 0)
            return 0;
        slurm_error("%s", reason.text);
        exit(EXIT_FAILURE);
    }
    if (spank_get_item(spank, S_JOB_ID, &step.leases.job) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_STEPID, &step.id) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_UID, &step.user.uid) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_GID, &step.user.gid) != ESPANK_SUCCESS)
        return 0;
    step.leases.uid = step.user.uid;
    step.spans_job = step.id == SLURM_BATCH_SCRIPT || step.id == SLURM_INTERACTIVE_STEP;
    if (step.id == SLURM_BATCH_SCRIPT) {
        option_recover(spank, OPTION_HOLD, OPTION_VARIABLE "pmu");
        option_recover(spank, OPTION_STAT, OPTION_VARIABLE "pmu_stat");
    }
    launch = mmap(NULL, sizeof *launch, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (launch == MAP_FAILED)
        launch = NULL;
    return 0;
}

/* slurmstepd has put this task into its cgroup, and holds every task back until after the call. */
int slurm_spank_task_post_fork(spank_t spank, int ac, char *argv[])
{
    struct reason reason = bad_option;
    pid_t task;

    (void)ac, (void)argv;
    /* The extern step has no task. */
    if (has_started || !launch || step.id == SLURM_EXTERN_CONT ||
        spank_get_item(spank, S_TASK_PID, &task) != ESPANK_SUCCESS)
        return 0;
    has_started = true;
    spank_get_item(spank, S_JOB_SUPPLEMENTARY_GIDS, &step.user.groups, &step.user.n_groups);
    spank_get_item(spank, S_JOB_ALLOC_CORES, &step.cores);
    launch->may_run = !*bad_option.text && step_start(&step, task, &reason) == 0;
    launch->held = step.held;
    /* Errors reach the job's stderr and slurmd's log. Other messages reach only the log. */
    if (!launch->may_run)
        slurm_error("pmubroker: job %u cannot start: %s", step.leases.job, reason.text);
    else if (*step.site_reason.text)
        slurm_info("pmubroker: job %u lacks its labels or the site's count: %s", step.leases.job,
                   step.site_reason.text);
    return 0;
}

/* Runs in each task. */
int slurm_spank_task_init(spank_t spank, int ac, char *argv[])
{
    struct reason reason;

    (void)spank, (void)ac, (void)argv;
    if (!plugin_has_requests())
        return 0;
    if (!launch)
        dprintf(STDERR_FILENO, "pmubroker: the plug-in could not be set up on this node\n");
    if (!launch || !launch->may_run)
        _exit(EXIT_FAILURE);
    /* Without a cpuset, the task could leave the CPUs whose counters are free. */
    if (step.options.hold && job_cpus_bind(&launch->held, &reason) < 0) {
        dprintf(STDERR_FILENO, "pmubroker: --pmu=hold: %s\n", reason.text);
        _exit(EXIT_FAILURE);
    }
    return 0;
}

/* slurmstepd's stderr is the first task's. By slurm_spank_exit() it has been closed. */
static void plugin_print_totals(spank_t spank)
{
    char node[256] = "", part[32] = "", *table = NULL, *text;
    struct reason reason;

    spank_getenv(spank, "SLURMD_NODENAME", node, sizeof node);
    if (!step.spans_job)
        snprintf(part, sizeof part, ", step %u,", step.id);
    if (step_collect(&step, &table, &reason) < 0) {
        slurm_error("pmubroker: no totals for job %u%s on %s: %s", step.leases.job, part, node,
                    reason.text);
    } else if (launch->may_run && asprintf(&text, "pmubroker: totals for job %u%s on %s\n%s",
                                           step.leases.job, part, node, table) >= 0) {
        /* One write keeps a node's lines together. */
        (void)!write(STDERR_FILENO, text, strlen(text));
        free(text);
    }
    free(table);
}

int slurm_spank_task_exit(spank_t spank, int ac, char *argv[])
{
    uint32_t tasks;

    (void)ac, (void)argv;
    if (step.counts && spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &tasks) == ESPANK_SUCCESS &&
        ++tasks_exited == tasks)
        plugin_print_totals(spank);
    return 0;
}

int slurm_spank_job_epilog(spank_t spank, int ac, char *argv[])
{
    struct job_leases leases;
    struct site_options site;
    struct reason reason;

    if (spank_get_item(spank, S_JOB_ID, &leases.job) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_UID, &leases.uid) != ESPANK_SUCCESS)
        return 0;
    job_file_remove(leases.job);
    site_options_read(&site, ac, argv, &reason);
    if (pmuc_connect_timeout(site.socket, EPILOG_TIMEOUT_S * UINT64_C(1000000000), &leases.conn) <
        0)
        return 0;
    job_leases_end(&leases);
    pmuc_disconnect(leases.conn);
    return 0;
}
