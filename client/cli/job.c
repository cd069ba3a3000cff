/* SPDX-License-Identifier: MIT */
#include "client/cli/job.h"

#include <errno.h>

#include "client/cli/complain.h"
#include "client/cli/signals.h"

int job_prepare(struct job *job)
{
    job->notice_fd = complain_if_failed(pmuc_fd(job->broker.conn));
    if (job->notice_fd < 0)
        return job->notice_fd;

    const int result = job->aim->command ? child_fork(&job->child, job->aim->command) : 0;
    if (result == 0)
        signals_catch(job->child.pid);
    return result;
}

int job_reserve(struct job *job, const struct pmuc_request *request)
{
    const struct aim *aim = job->aim;
    struct tally_targets targets = {aim->pids, aim->n_pids, aim->cgroups, aim->each_cgroup};

    if (aim_is_command(aim))
        targets = (struct tally_targets){.pids = &job->child.pid, .n_pids = 1};
    return tally_reserve(&job->tally, job->broker.conn, request, &targets);
}

int job_next_notice(struct job *job, struct pmuc_notice *notice)
{
    const int result = pmuc_next_notice(job->broker.conn, notice);

    if (result > 0 && (notice->type == PMUC_ENDED || notice->type == PMUC_REVOKED))
        tally_note_end(&job->tally, notice->lease, notice->type == PMUC_REVOKED);
    /* It would stay readable. */
    if (result == -ECONNRESET)
        job->notice_fd = -1;
    return tally_check(&job->tally, result);
}

bool job_is_over(const struct job *job, bool was_stopped)
{
    if (job->aim->command) {
        if (!child_has_exited(&job->child))
            return false;
        if (!job->aim->lease.family)
            return true;
    }
    return was_stopped || signals_caught() || tally_has_ended(&job->tally);
}

void job_clear(struct job *job)
{
    tally_release(&job->tally);
    broker_close(&job->broker);
    child_await(&job->child);
}
