/* SPDX-License-Identifier: MIT */
#include "daemon/counter/shared_group.h"

#include <stdlib.h>

#include "daemon/base/list.h"
#include "daemon/counter/perf_group.h"

struct shared_group *shared_groups_take(struct shared_groups *all, const struct encoding *encodings,
                                        size_t n)
{
    const size_t bytes = n * sizeof *encodings;
    const uint64_t hash = table_key(encodings, bytes);
    struct shared_group *shared;

    for (struct table_entry *entry = table_find(&all->by_events, hash); entry;
         entry = table_find_next(entry)) {
        shared = CONTAINER_OF(entry, struct shared_group, entry);
        if (shared->n_events == n && memcmp(shared->encodings, encodings, bytes) == 0) {
            shared->references++;
            return shared;
        }
    }
    shared = malloc(sizeof *shared + bytes);
    if (!shared)
        return NULL;
    *shared = (struct shared_group){.key = ++all->last_key, .references = 1, .n_events = n};
    memcpy(shared->encodings, encodings, bytes);
    table_add(&all->by_events, &shared->entry, hash);
    return shared;
}

void shared_groups_release(struct shared_groups *all, struct shared_group *shared)
{
    if (!shared || --shared->references)
        return;
    table_remove(&all->by_events, &shared->entry);
    free(shared);
}

struct group_counter *shared_groups_take_counter(struct shared_groups *all,
                                                 const struct shared_group *shared, int cpu)
{
    const uint64_t key = shared->key * CPUSET_MAX + (uint64_t)cpu;
    struct table_entry *entry = table_find(&all->counters, key);
    struct group_counter *counter = entry ? CONTAINER_OF(entry, struct group_counter, entry)
                                          : group_counter_new(shared->encodings, shared->n_events);

    if (counter && counter->references++ == 0)
        table_add(&all->counters, &counter->entry, key);
    return counter;
}

void shared_groups_release_counter(struct shared_groups *all, struct group_counter *counter)
{
    if (!counter || --counter->references)
        return;
    table_remove(&all->counters, &counter->entry);
    group_counter_free(counter);
}
