/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/job.h"

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"

/* Yama lets only an ancestor trace a process, unless that process names another. */
static int job_fork_traceable(struct job *job)
{
    const int result = child_split(&job->child, job->target->command);
    char ready;

    if (result == 0) {
        prctl(PR_SET_PTRACER, getppid());
        if (write(job->child.fd, "", 1) != 1)
            _exit(EXIT_ERROR);
        child_exec(&job->child, job->target->command);
    }
    if (result > 0 && TEMP_FAILURE_RETRY(read(job->child.fd, &ready, 1)) != 1)
        return fail_with(-EIO, "cannot start '%s': it was killed", job->child.name);
    return result < 0 ? result : 0;
}

int job_prepare(struct job *job)
{
    job->notice_fd = print_if_failed(pmuc_fd(job->broker.conn));
    if (job->notice_fd < 0)
        return job->notice_fd;

    const int result = !job->target->command ? 0
                       : job->is_traced      ? job_fork_traceable(job)
                                             : child_fork(&job->child, job->target->command);
    if (result == 0)
        signals_catch(job->child.pid);
    return result;
}

int job_reserve(struct job *job, struct pmuc_request request)
{
    if (target_is_command(job->target))
        request.pid = job->child.pid;
    return lease_set_reserve(&job->leases, job->broker.conn, &request, job->target);
}

int job_next_notice(struct job *job, struct pmuc_notice *notice)
{
    const int result = pmuc_next_notice(job->broker.conn, notice);

    if (result > 0 && (notice->type == PMUC_ENDED || notice->type == PMUC_REVOKED))
        lease_set_note_end(&job->leases, notice->lease, notice->type == PMUC_REVOKED);
    /* Stop polling a dead connection, whose descriptor would stay readable for ever. */
    if (result == -ECONNRESET)
        job->notice_fd = -1;
    return lease_set_check(&job->leases, result);
}

bool job_is_over(const struct job *job, bool was_stopped)
{
    if (job->target->command) {
        if (!child_has_exited(&job->child))
            return false;
        if (!job->target->lease.family)
            return true;
    }
    return was_stopped || signals_caught() || lease_set_has_ended(&job->leases);
}

void job_clear(struct job *job)
{
    lease_set_release(&job->leases);
    broker_close(&job->broker);
    child_await(&job->child);
}
