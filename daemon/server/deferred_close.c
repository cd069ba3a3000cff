/* SPDX-License-Identifier: MIT */
#include "daemon/server/deferred_close.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct deferred_close {
    struct background_job job;
    struct user_quotas *quotas;
    struct user_quota *quota; /* may be NULL */
    size_t n;
    int fds[];
};

static void fds_close(const int *fds, size_t n)
{
    for (size_t i = 0; i < n; i++)
        close(fds[i]);
}

static void deferred_close_run(struct background_job *job)
{
    const struct deferred_close *deferred = CONTAINER_OF(job, struct deferred_close, job);

    fds_close(deferred->fds, deferred->n);
}

static void deferred_close_done(struct background_job *job)
{
    struct deferred_close *deferred = CONTAINER_OF(job, struct deferred_close, job);

    if (deferred->quota)
        deferred->quota->deferred_closes--;
    user_quotas_release(deferred->quotas, deferred->quota);
    free(deferred);
}

/* Most requests bring only a pidfd, which closes quickly. */
static bool fd_is_pidfd(int fd)
{
    return syscall(SYS_pidfd_send_signal, fd, 0, NULL, 0) == 0 || errno == EPERM || errno == ESRCH;
}

void deferred_close_start(struct background *background, struct user_quotas *quotas,
                          struct user_quota *quota, const int *fds, size_t n)
{
    const bool is_quick = n == 0 || (n == 1 && fd_is_pidfd(fds[0]));
    struct deferred_close *deferred = is_quick ? NULL : malloc(sizeof *deferred + n * sizeof *fds);

    if (!deferred) {
        fds_close(fds, n);
        return;
    }
    *deferred = (struct deferred_close){
        {.run = deferred_close_run, .done = deferred_close_done}, quotas, quota, n};
    memcpy(deferred->fds, fds, n * sizeof *fds);
    if (quota) {
        quota->references++;
        quota->deferred_closes++;
    }
    background_start(background, &deferred->job);
}
