/* SPDX-License-Identifier: MIT */
#include "daemon/server/background.h"

#include <sys/eventfd.h>

#include "daemon/base/thread.h"

static void *background_job_main(void *argument)
{
    struct background_job *job = argument;

    job->run(job);
    job->has_run = true;
    eventfd_write(job->wake_fd, 1);
    return NULL;
}

bool background_try_start(struct background *background, struct background_job *job)
{
    job->wake_fd = background->fd;
    job->has_run = false;
    if (!thread_start(&job->thread, background_job_main, job))
        return false;
    list_append(&background->jobs, &job->link);
    return true;
}

void background_start(struct background *background, struct background_job *job)
{
    if (background_try_start(background, job))
        return;
    job->run(job);
    job->done(job);
}

void background_collect(struct background *background, bool wait)
{
    eventfd_read(background->fd, &(eventfd_t){0});
    do {
        list_each_safe(job, &background->jobs, struct background_job, link) {
            if (!wait && !job->has_run)
                continue;
            pthread_join(job->thread, NULL);
            list_remove(&job->link);
            job->done(job);
        }
    } while (wait && !list_is_empty(&background->jobs));
}
