/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/linux/worker.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/list.h"
#include "daemon/base/thread.h"
#include "daemon/pmu/bpf_counter.h"
#include "daemon/pmu/linux/perf.h"

enum {
    BACKLOG_MAX = 4096, /* with this many closes queued, closes go before warm-ups */
};

struct job {
    struct list link;
    struct pmu_warmup *warmup; /* NULL once cancelled */
    struct bpf_counter *bpf_counter;
    size_t n;
    struct early_event {
        struct perf_event_attr attr;
        int fd;
    } events[];
};

struct worker {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started, stopping;
    int wake_fd;

    struct list jobs;
    struct job *current;
    bool ready; /* `current` is done, and waits for worker_dispatch() */
    int *closing;
    size_t n_closing;
};

static void worker_queue_close(struct worker *worker, int fd)
{
    if (ARRAY_GROW(worker->closing, worker->n_closing))
        worker->closing[worker->n_closing++] = fd;
    else
        close(fd);
}

static void worker_run_job(struct worker *worker, struct job *job)
{
    list_remove(&job->link);
    worker->current = job;
    if (job->bpf_counter) {
        struct errmsg errmsg; /* ignored; the event loop's own prepare() reports any error */

        pthread_mutex_unlock(&worker->lock);
        job->bpf_counter->ops->prepare(job->bpf_counter, &errmsg);
        pthread_mutex_lock(&worker->lock);
    }
    for (size_t i = 0; i < job->n && job->warmup; i++) {
        pthread_mutex_unlock(&worker->lock);
        job->events[i].fd = perf_open(&job->events[i].attr, 0, -1, -1);
        pthread_mutex_lock(&worker->lock);
    }
    worker->ready = true;
    eventfd_write(worker->wake_fd, 1);
    while (worker->ready && !worker->stopping)
        pthread_cond_wait(&worker->changed, &worker->lock);
    worker->current = NULL;
    for (size_t i = 0; i < job->n; i++)
        if (job->events[i].fd >= 0)
            worker_queue_close(worker, job->events[i].fd);
    free(job);
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;

    pthread_mutex_lock(&worker->lock);
    for (;;) {
        struct job *job = list_first(&worker->jobs, struct job, link);

        if (job && worker->n_closing < BACKLOG_MAX) {
            worker_run_job(worker, job);
        } else if (worker->n_closing) {
            const int fd = worker->closing[--worker->n_closing];

            pthread_mutex_unlock(&worker->lock);
            close(fd);
            pthread_mutex_lock(&worker->lock);
        } else if (worker->stopping) {
            break;
        } else {
            pthread_cond_wait(&worker->changed, &worker->lock);
        }
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

static bool worker_start(struct worker *worker)
{
    if (!worker->started)
        worker->started = thread_start(&worker->thread, worker_main, worker);
    return worker->started;
}

int worker_new(struct worker **worker, int wake_fd)
{
    *worker = malloc(sizeof **worker);
    if (!*worker)
        return -ENOMEM;
    **worker = (struct worker){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .wake_fd = wake_fd,
    };
    list_init(&(*worker)->jobs);
    return 0;
}

static void worker_unlock_and_signal(struct worker *worker)
{
    pthread_mutex_unlock(&worker->lock);
    pthread_cond_signal(&worker->changed);
}

void worker_free(struct worker *worker)
{
    if (!worker)
        return;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    worker_unlock_and_signal(worker);
    if (worker->started)
        pthread_join(worker->thread, NULL);
    free(worker->closing);
    free(worker);
}

void worker_close(struct worker *worker, int fd)
{
    if (!worker_start(worker)) {
        close(fd);
        return;
    }
    pthread_mutex_lock(&worker->lock);
    worker_queue_close(worker, fd);
    worker_unlock_and_signal(worker);
}

bool worker_warm_up(struct worker *worker, struct pmu_warmup *warmup)
{
    struct job *job = calloc(1, sizeof *job + (warmup->n + 1) * sizeof *job->events);

    if (!job || !worker_start(worker)) {
        free(job);
        return false;
    }
    job->warmup = warmup;
    job->bpf_counter = warmup->bpf_counter;
    job->events[job->n++] = (struct early_event){perf_attr(&encoding_dummy, PMU_DISABLED), -1};
    for (size_t i = 0; i < warmup->n; i++)
        if (warmup->encodings[i].type == PERF_TYPE_TRACEPOINT)
            job->events[job->n++] =
                (struct early_event){perf_attr(&warmup->encodings[i], PMU_DISABLED), -1};
    pthread_mutex_lock(&worker->lock);
    list_append(&worker->jobs, &job->link);
    worker_unlock_and_signal(worker);
    return true;
}

void worker_cancel(struct worker *worker, const struct pmu_warmup *warmup)
{
    pthread_mutex_lock(&worker->lock);
    if (worker->current && worker->current->warmup == warmup)
        worker->current->warmup = NULL;
    list_each_safe(job, &worker->jobs, struct job, link) {
        if (job->warmup == warmup) {
            list_remove(&job->link);
            free(job);
        }
    }
    pthread_mutex_unlock(&worker->lock);
}

void worker_dispatch(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    const bool ready = worker->ready;
    struct pmu_warmup *warmup = ready ? TAKE(worker->current->warmup) : NULL;
    pthread_mutex_unlock(&worker->lock);

    if (!ready)
        return;
    if (warmup)
        warmup->done(warmup);
    pthread_mutex_lock(&worker->lock);
    worker->ready = false;
    worker_unlock_and_signal(worker);
}
