/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/threads.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"
#include "proto/deadline.h"

#define SCAN_NS (10 * NS_PER_MS)

enum {
    SCAN_SHARE = 20, /* scans take at most one part in so many of the time */
};

/* Returns the index of the first thread whose id is not below `tid`. */
static size_t threads_locate(const struct threads *threads, pid_t tid)
{
    size_t low = 0, high = threads->n_known;

    while (low < high) {
        const size_t middle = (low + high) / 2;

        if (threads->known[middle]->tid < tid)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct lease_thread *threads_find(const struct threads *threads, pid_t tid)
{
    const size_t at = threads_locate(threads, tid);

    return at < threads->n_known && threads->known[at]->tid == tid ? threads->known[at] : NULL;
}

static void thread_set_name(struct lease_thread *thread, const char *name)
{
    if (*name || !*thread->label)
        snprintf(thread->label, sizeof thread->label, "%s-%d", name, thread->tid);
}

static void thread_read_name(struct lease_thread *thread)
{
    char name[64];

    thread_set_name(thread, proc_read_name(thread->tid, name, sizeof name));
}

/* A thread that has no leases is known again as a new one, since its id may have been reused. */
static struct lease_thread *threads_renew(struct threads *threads, pid_t tid)
{
    struct lease_thread *thread = threads_find(threads, tid);

    if (!thread) {
        const size_t at = threads_locate(threads, tid);

        thread = exit_if_null(malloc(sizeof *thread));
        ARRAY_APPEND(threads->known, threads->n_known, thread);
        for (size_t i = threads->n_known - 1; i > at; i--)
            threads->known[i] = threads->known[i - 1];
        threads->known[at] = thread;
    }
    *thread = (struct lease_thread){.tid = tid, .serial = ++threads->serial};
    thread_read_name(thread);
    return thread;
}

/* With -a, other users' threads are left out if the broker refuses them. */
static bool threads_may_skip(const struct threads *threads, int result)
{
    return result == -ESRCH || (result == -EACCES && threads->n_pids == 0);
}

static int threads_add_later(struct threads *threads, pid_t tid, bool is_process)
{
    struct lease_set *leases = &threads->job->leases;
    struct lease_thread *thread = threads_find(threads, tid);

    if (thread && thread->n_leases > 0)
        return 0;
    thread = threads_renew(threads, tid);

    uint32_t flags = leases->request.flags & ~(uint32_t)(PMUC_ON_EXEC | PMUC_WAIT);
    if (is_process)
        flags |= PMUC_INHERIT | PMUC_BLOCKED;

    const int result = lease_set_add_thread(leases, thread, flags);
    thread->is_late = !(flags & PMUC_STOPPED) && !tracer_has(&threads->tracer, tid);
    if (result == -ECONNRESET)
        return lease_set_check(leases, result);
    if (result < 0 && !threads_may_skip(threads, result) && !threads->has_failed) {
        print_error("the thread %s is not counted, and later ones may not be: %s", thread->label,
                    pmuc_last_error());
        threads->has_failed = true;
    }
    return 0;
}

/* The caller frees `*tids`. */
static void threads_list(const struct threads *threads, pid_t **tids, size_t *n)
{
    pid_t *all = NULL;
    size_t n_all = 0;

    if (threads->n_pids == 0)
        proc_add_processes(&all, &n_all);
    for (size_t i = 0; i < n_all; i++)
        proc_add_threads(all[i], tids, n);
    free(all);
    for (size_t i = 0; i < threads->n_pids; i++) {
        const size_t before = *n;

        if (threads->job->target->scope != PMUC_THREAD)
            proc_add_threads(threads->pids[i], tids, n);
        if (*n == before)
            ARRAY_APPEND(*tids, *n, threads->pids[i]);
    }
}

int threads_start(struct threads *threads, struct job *job, struct pmuc_request request)
{
    const struct target_options *target = job->target;
    const bool is_command = target_is_command(target);
    pid_t *tids = NULL;
    size_t n = 0;

    *threads = (struct threads){.job = job,
                                .pids = is_command ? &job->child.pid : target->pids,
                                .n_pids = is_command ? 1 : target->n_pids};
    request.scope = PMUC_THREAD;
    request.flags &= ~(uint32_t)(PMUC_INHERIT | PMUC_NO_INHERIT);

    int result = lease_set_prepare(&job->leases, job->broker.conn, &request, target);
    if (result < 0)
        return result;
    threads->may_miss =
        !target->no_inherit &&
        (threads->n_pids == 0 || !tracer_start(&threads->tracer, threads->pids, threads->n_pids,
                                               target->scope != PMUC_THREAD));
    threads_list(threads, &tids, &n);
    for (size_t i = 0; i < n && (result == 0 || threads_may_skip(threads, result)); i++)
        if (!threads_find(threads, tids[i]))
            result =
                lease_set_add_thread(&job->leases, threads_renew(threads, tids[i]), request.flags);
    free(tids);
    if (job->leases.n_entries == 0 || (result < 0 && !threads_may_skip(threads, result)))
        return print_if_failed(result < 0 ? result : -ESRCH);
    return 0;
}

void threads_read_names(const struct threads *threads)
{
    for (size_t i = 0; i < threads->n_known; i++)
        if (threads->known[i]->n_leases > 0)
            thread_read_name(threads->known[i]);
}

/* A scan also finds the rare thread whose clone began just before its parent was traced. */
static int threads_scan(struct threads *threads)
{
    const uint64_t start_ns = monotonic_ns();
    pid_t *tids = NULL;
    size_t n = 0, kept = 0;
    int result = 0;

    threads_read_names(threads);
    if (!threads->job->target->no_inherit)
        threads_list(threads, &tids, &n);
    for (size_t i = 0; i < n && result == 0; i++) {
        if (!threads_find(threads, tids[i]))
            result = threads_add_later(threads, tids[i], false);
        threads_find(threads, tids[i])->is_listed = true;
    }
    free(tids);
    for (size_t i = 0; i < threads->n_known; i++) {
        struct lease_thread *thread = threads->known[i];
        const bool is_needed = thread->is_listed || thread->n_leases > 0;

        thread->is_listed = false;
        if (is_needed)
            threads->known[kept++] = thread;
        else
            free(thread);
    }
    threads->n_known = kept;
    threads->scan_ns = start_ns + MAX(SCAN_NS, SCAN_SHARE * (monotonic_ns() - start_ns));
    return result;
}

int threads_update(struct threads *threads)
{
    const bool was_traced = threads->tracer.pid;
    struct tracer_report report;
    int result = 0;

    if (!threads->job)
        return 0;
    /* A revoke ends the counting, so no new thread gets a lease after it. */
    if (threads->job->leases.was_revoked) {
        tracer_stop(&threads->tracer);
        threads->scan_ns = NO_DEADLINE;
        return 0;
    }
    while (result == 0 && tracer_next(&threads->tracer, &report)) {
        struct lease_thread *thread = threads_find(threads, report.tid);

        if (report.kind != TRACER_EXIT) {
            result = threads_add_later(threads, report.tid, report.kind == TRACER_NEW_PROCESS);
            tracer_release(&threads->tracer);
            /* One at a time, so that a stream of new threads cannot delay the caller's deadlines.
             */
            return result < 0 ? result : lease_set_retire_threads(&threads->job->leases);
        }
        if (thread)
            thread_set_name(thread, report.name);
    }
    threads->may_miss |= was_traced && !threads->tracer.pid;
    result = lease_set_retire_threads(&threads->job->leases);
    return result == 0 && monotonic_ns() >= threads->scan_ns ? threads_scan(threads) : result;
}

int threads_fd(const struct threads *threads)
{
    return threads->tracer.pid ? threads->tracer.fd : -1;
}

uint64_t threads_deadline(const struct threads *threads)
{
    return threads->job ? threads->scan_ns : NO_DEADLINE;
}

void threads_clear(struct threads *threads)
{
    tracer_stop(&threads->tracer);
    for (size_t i = 0; i < threads->n_known; i++)
        free(threads->known[i]);
    free(threads->known);
    *threads = (struct threads){0};
}
