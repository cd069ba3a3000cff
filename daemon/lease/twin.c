/* SPDX-License-Identifier: MIT */
#include "daemon/lease/twin.h"

#include <stdlib.h>

#include "daemon/base/list.h"

struct twin *twins_take(struct twins *twins, const struct encoding *encodings, size_t n)
{
    const size_t bytes = n * sizeof *encodings;
    const uint64_t hash = table_key(encodings, bytes);
    struct twin *twin;

    for (struct table_entry *entry = table_find(&twins->by_events, hash); entry;
         entry = table_find_next(entry)) {
        twin = CONTAINER_OF(entry, struct twin, entry);
        if (twin->n_events == n && memcmp(twin->encodings, encodings, bytes) == 0) {
            twin->references++;
            return twin;
        }
    }
    twin = malloc(sizeof *twin + bytes);
    if (!twin)
        return NULL;
    *twin = (struct twin){.key = ++twins->last_key, .references = 1, .n_events = n};
    memcpy(twin->encodings, encodings, bytes);
    table_add(&twins->by_events, &twin->entry, hash);
    return twin;
}

void twins_release(struct twins *twins, struct twin *twin)
{
    if (!twin || --twin->references)
        return;
    table_remove(&twins->by_events, &twin->entry);
    free(twin);
}

struct member *twins_take_member(struct twins *twins, const struct twin *twin, int cpu)
{
    const uint64_t key = twin->key * CPUSET_MAX + (uint64_t)cpu;
    struct table_entry *entry = table_find(&twins->members, key);
    struct member *member = entry ? CONTAINER_OF(entry, struct member, entry)
                                  : member_new(twin->encodings, twin->n_events);

    if (member && member->references++ == 0)
        table_add(&twins->members, &member->entry, key);
    return member;
}

void twins_release_member(struct twins *twins, struct member *member)
{
    if (!member || --member->references)
        return;
    table_remove(&twins->members, &member->entry);
    member_free(member);
}
