/* SPDX-License-Identifier: MIT */
#include "daemon/restart/host_facts.h"

void host_facts(struct facts *facts, struct host *host)
{
    struct listener *listener = &host->listener;
    struct rotation_files *files = &host->rotation_files;

    FACTS(facts, host, start_time, has_lsm, listener.is_bound, rotation_files.error);
    facts_name(facts, listener->address.sun_path, sizeof listener->address.sun_path);
    facts_name(facts, listener->lock_path, sizeof listener->lock_path);
    facts_require(facts, facts_fd(facts, &listener->fd));
    facts_fd(facts, &listener->lock_fd);
    facts_fd(facts, &host->boot_file);
    facts_fd(facts, &host->history.memory);
    facts_fd(facts, &host->history.file);

    facts_fd(facts, &files->lock_fd);
    FACTS_ARRAY(facts, files->list, files->n, SIZE_MAX);
    for (size_t f = 0; f < files->n; f++) {
        facts_name(facts, files->list[f].name, sizeof files->list[f].name);
        facts_fd(facts, &files->list[f].setting_fd);
        facts_fd(facts, &files->list[f].saved_fd);
    }
    if (host->has_lsm)
        facts_require(facts, facts_fd(facts, &host->lsm.entries) &&
                                 facts_fd(facts, &host->lsm.process_tags) &&
                                 facts_fd(facts, &host->lsm.event_link) &&
                                 facts_fd(facts, &host->lsm.task_link));
}
