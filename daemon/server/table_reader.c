/* SPDX-License-Identifier: MIT */
#include "daemon/server/table_reader.h"

#include "daemon/broker/standing.h"

static void table_job_run(struct background_job *job)
{
    struct table_job *reading = CONTAINER_OF(job, struct table_job, job);

    reading->tables = tables_read(reading->search, reading->whole);
}

static void table_job_done(struct background_job *job)
{
    struct server *server = CONTAINER_OF(job, struct server, table_job.job);
    struct broker *broker = server->context.broker;

    server->table_job.is_running = false;
    catalog_replace_tables(broker->context.catalog, server->table_job.tables);
    standing_follow_drivers(broker);
    list_each(peer, &server->peers, struct peer, link)
        peer_resume(peer);
}

static bool table_job_start(struct table_reader *reader, const struct table_search *search,
                            bool whole)
{
    struct server *server = CONTAINER_OF(reader, struct server, table_job.reader);
    struct table_job *reading = &server->table_job;

    if (reading->is_running)
        return true;
    reading->search = search;
    reading->whole = whole;
    reading->job = (struct background_job){.run = table_job_run, .done = table_job_done};
    reading->is_running = background_try_start(&server->context.background, &reading->job);
    return reading->is_running;
}

void server_read_tables_in_background(struct server *server)
{
    server->table_job.reader.start = table_job_start;
    catalog_set_table_reader(server->context.broker->context.catalog, &server->table_job.reader);
}
