/* SPDX-License-Identifier: MIT */
#include "client/cli/stat/detach.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/broker.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "client/cli/measure/lease_set.h"
#include "client/cli/stat/detach_note.h"
#include "client/cli/stat/printer.h"

static int broker_open_lasting(struct broker *broker, const char *socket)
{
    const int result = broker_open(broker, socket, 0);

    if (result == -ENOENT || result == -ECONNREFUSED)
        print_error("a detached lease needs a running broker, since a private one would end with "
                    "this command");
    return result;
}

static int split_check_whole(const struct split *split)
{
    for (size_t p = 1; p < split->n_parts; p++)
        if (split->parts[p].pinned != split->parts[0].pinned)
            return fail_with(-EINVAL, "--detach takes one lease, which is pinned or flexible as a "
                                      "whole; use --pinned instead of :D, or detach twice");
    if (split->n_parts > 1)
        return fail_with(-EINVAL, "--detach takes one lease, so -G must give every event the same "
                                  "cgroup; for several, use --for-each-cgroup");
    return 0;
}

/* Until this succeeds, the lease ends with this process. */
static int lease_set_detach(struct lease_set *set, const struct stat_options *options)
{
    struct lease_reader *reader = &set->entries[0].reader;
    const uint64_t id = pmuc_lease_id(reader->handle);
    char *note = detach_note_write(options, set->split.parts);
    const struct pmuc_detachment how = {.size = sizeof how,
                                        .metrics = options->metrics.snapshot,
                                        .export_name = options->export_name,
                                        .note = note};
    const int result = print_if_failed(pmuc_detach(reader->handle, &how));

    free(note);
    if (result < 0)
        return result;
    reader->handle = NULL;
    if (dprintf(STDOUT_FILENO, "%" PRIu64 "\n", id) > 0)
        return 0;
    print_error("cannot write the lease's id, so the lease is not kept: %s", strerror(errno));
    print_if_failed(pmuc_release_detached(set->conn, id));
    return -EIO;
}

static int broker_detach(struct broker *broker, struct stat_options *options, struct lease_set *set)
{
    stat_options_narrow(options, &broker->info);
    if (metric_set_fetch(&options->metrics, broker->conn, &options->target, NULL,
                         &options->events) < 0)
        return -EIO;

    const struct pmuc_request request = stat_options_request(options);
    signals_catch(0);
    if (lease_set_prepare(set, broker->conn, &request, &options->target) < 0 ||
        split_check_whole(&set->split) < 0 || lease_set_add_targets(set, &options->target) < 0)
        return -EIO;
    if (signals_caught())
        return fail_with(-EINTR, "interrupted, so the lease is not kept");
    return lease_set_detach(set, options);
}

int stat_detach(struct stat_options *options)
{
    struct broker broker = {0};
    struct lease_set set = {0};
    int result = broker_open_lasting(&broker, options->target.socket);

    if (result == 0)
        result = broker_detach(&broker, options, &set);
    lease_set_release(&set);
    broker_close(&broker);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}

struct collection {
    struct stat_options *options; /* its metric set owns the lease's snapshot */
    struct broker broker;
    struct pmuc_lease_info lease;
    struct detach_note note;
    struct row_table table;
    struct printer printer;
};

static int collection_fetch(struct collection *collection)
{
    struct stat_options *options = collection->options;
    struct pmuc_snapshot *totals;

    if (broker_open_lasting(&collection->broker, options->target.socket) < 0 ||
        print_if_failed(
            pmuc_read_detached(collection->broker.conn, (uint64_t)options->collect, &totals)) < 0)
        return -EIO;
    metric_set_take(&options->metrics, totals);
    if (pmuc_snapshot_lease(totals, 0, &collection->lease) != 1)
        return fail_with(-EPROTO, "the broker's answer describes no lease");
    detach_note_read(&collection->note, collection->lease.note);
    return 0;
}

static char *collection_make_title(const struct collection *collection)
{
    const struct pmuc_lease_info *lease = &collection->lease;

    if (collection->note.title)
        return xasprintf("%s", collection->note.title);
    if (lease->scope == PMUC_PROCESS || lease->scope == PMUC_THREAD)
        return xasprintf("%s id '%d'", lease->scope == PMUC_THREAD ? "thread" : "process",
                         lease->target);
    return xasprintf("'CPU(s) %s'", lease->cpus);
}

/* The flags of --collect override those of --detach. */
static int collection_complete_options(const struct collection *collection)
{
    const struct detach_note *note = &collection->note;
    struct stat_options *options = collection->options;
    const bool has_cpus = collection->lease.flags & PMUC_PER_CPU;

    if (options->per_cpu && !has_cpus)
        return fail_with(-EINVAL,
                         "lease %" PRIu64 " has no row for each CPU, since it was detached "
                         "without -A; collect it without -A or --per-core and the like",
                         collection->lease.id);
    if (!options->per_cpu && note->per_cpu && has_cpus) {
        options->per_cpu = true;
        options->aggr = note->aggr;
    }
    options->metrics.only |= note->metrics_only && !options->metrics.not_only;
    free(options->title);
    options->title = collection_make_title(collection);
    return 0;
}

static int collection_sum_rows(struct collection *collection)
{
    const struct stat_options *options = collection->options;
    struct pmuc_count row;

    for (size_t r = 0; pmuc_snapshot_count(options->metrics.snapshot, r, &row) > 0; r++) {
        if (!options->per_cpu)
            row.cpu = -1;
        if (!*collection->lease.cgroup_pattern)
            row.cgroup_id = 0;
        split_translate_row(collection->note.split.parts, &row);
        row_table_add(&collection->table, &row, 0);
    }
    return row_table_sum(&collection->table);
}

static int collection_print(struct collection *collection)
{
    const uint64_t elapsed_ns = MAX(collection->lease.age_ns, 1);
    struct printer *printer = &collection->printer;

    if (printer_open(printer, collection->options, &collection->broker.info) < 0 ||
        printer_take_table(printer, &collection->table, elapsed_ns, elapsed_ns) < 0)
        return -EIO;
    printer->report.cgroups = collection->lease.scope == PMUC_CGROUP;
    if (collection->options->output)
        report_stamp(&printer->report, collection->note.started);
    printer_check_exact(printer);
    return printer_finish(printer, 0, NULL) < 0 ? -EIO : printer_close(printer);
}

/* The file of -o is opened only once there are totals, and the lease ends only once they are out.
 */
static int collection_run(struct collection *collection)
{
    if (collection_fetch(collection) < 0 || collection_complete_options(collection) < 0 ||
        collection_sum_rows(collection) < 0)
        return EXIT_ERROR;
    if (collection_print(collection) < 0)
        return fail_with(EXIT_ERROR, "lease %" PRIu64 " keeps its totals; collect it again",
                         collection->lease.id);

    /* Somebody else may have collected the lease meanwhile. */
    const int result = pmuc_release_detached(collection->broker.conn, collection->lease.id);
    if (result != -ENOENT && print_if_failed(result) < 0)
        return EXIT_ERROR;
    return printer_exit_status(&collection->printer, EXIT_SUCCESS);
}

int stat_collect(struct stat_options *options)
{
    struct collection collection = {.options = options};

    signal(SIGPIPE, SIG_IGN);

    const int status = collection_run(&collection);
    printer_clear(&collection.printer);
    row_table_clear(&collection.table);
    detach_note_clear(&collection.note);
    broker_close(&collection.broker);
    return status;
}
