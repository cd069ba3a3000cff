/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/bpf/counter_totals.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/pmu/bpf/counter_maps.h"

enum {
    INSERT_TRIES = 100,
};

/* A user whose tasks have totals of their own. */
struct counter_owner {
    struct list link;
    uint32_t owner; /* BPF_TASK_OWNER() */
    size_t references;
};

int counter_totals_init(struct counter_totals *self, const struct counter_programs *programs)
{
    self->programs = programs;
    list_init(&self->owners);
    return ARRAY_NEW(self->readings, programs->n_cpus) &&
                   ARRAY_NEW(self->own_readings, programs->n_cpus)
               ? 0
               : -ENOMEM;
}

void counter_totals_clear(struct counter_totals *self)
{
    list_each_safe(owner, &self->owners, struct counter_owner, link)
        free(owner);
    free(self->readings);
    free(self->own_readings);
}

/*
 * The kernel allocates map entries from a small reserve, which it refills in the background. An
 * insert can therefore fail for a moment.
 */
static int counter_totals_insert(struct counter_totals *self, enum counter_object map,
                                 const void *key, uint64_t flags)
{
    memset(self->readings, 0, self->programs->n_cpus * sizeof *self->readings);
    for (int tries = 1;; tries++) {
        const int error =
            bpf_map_update_elem(self->programs->objects[map], key, self->readings, flags);

        if (error != -ENOMEM || tries == INSERT_TRIES)
            return error == -E2BIG ? -ENOSPC : error;
        usleep(50);
    }
}

static int counter_totals_lookup(const struct counter_totals *self, enum counter_object map,
                                 const void *key, struct bpf_counter_reading *readings)
{
    unsigned rank = cpuset_count(&self->programs->possible);
    const int error = bpf_map_lookup_elem(self->programs->objects[map], key, readings);

    /* The kernel packs the values of the possible CPUs, so spread them out by CPU number. */
    for (unsigned end = self->programs->n_cpus; !error && end > rank; end--)
        readings[end - 1] = cpuset_has(&self->programs->possible, (int)end - 1)
                                ? readings[--rank]
                                : (struct bpf_counter_reading){0};
    return error;
}

static struct counter_owner *counter_totals_find_owner(const struct counter_totals *self,
                                                       uint64_t owner)
{
    list_each(known, &self->owners, struct counter_owner, link)
        if (known->owner == owner)
            return known;
    return NULL;
}

static int counter_totals_insert_owner(struct counter_totals *self, const struct owner_key *key)
{
    const int error = counter_totals_insert(self, MAP_OWNER_TOTALS, key, BPF_NOEXIST);

    return error == -EEXIST ? 0 : error;
}

int counter_totals_add_owner(struct counter_totals *self, uid_t uid)
{
    struct counter_owner *known = counter_totals_find_owner(self, BPF_TASK_OWNER(uid));

    if (known) {
        known->references++;
        return 0;
    }
    const int error =
        counter_totals_insert_owner(self, &(struct owner_key){0, BPF_TASK_OWNER(uid)});
    if (error)
        return error;
    known = malloc(sizeof *known);
    if (!known) {
        counter_totals_drop_old_owners(self);
        return -ENOMEM;
    }
    *known = (struct counter_owner){.owner = BPF_TASK_OWNER(uid), .references = 1};
    list_append(&self->owners, &known->link);
    return 0;
}

void counter_totals_remove_owner(struct counter_totals *self, uid_t uid)
{
    struct counter_owner *known = counter_totals_find_owner(self, BPF_TASK_OWNER(uid));

    if (--known->references)
        return;
    /* This entry goes first, so that the programs add no more. */
    bpf_map_delete_elem(self->programs->objects[MAP_OWNER_TOTALS],
                        &(struct owner_key){0, known->owner});
    list_remove(&known->link);
    free(known);
    counter_totals_drop_old_owners(self);
}

void counter_totals_drop_old_owners(const struct counter_totals *self)
{
    const int map = self->programs->objects[MAP_OWNER_TOTALS];
    struct owner_key next;

    for (bool has_next = bpf_map_get_next_key(map, NULL, &next) == 0; has_next;) {
        const struct owner_key key = next;

        has_next = bpf_map_get_next_key(map, &key, &next) == 0;
        if (!counter_totals_find_owner(self, key.owner))
            bpf_map_delete_elem(map, &key);
    }
}

void counter_totals_delete_cgroup(const struct counter_totals *self, uint64_t id)
{
    bpf_map_delete_elem(self->programs->objects[MAP_TOTALS], &id);
    list_each(known, &self->owners, const struct counter_owner, link)
        bpf_map_delete_elem(self->programs->objects[MAP_OWNER_TOTALS],
                            &(struct owner_key){id, known->owner});
}

int counter_totals_add_cgroup(struct counter_totals *self, uint64_t id)
{
    /* A program may have added an owner's entry while the cgroup was last being deleted. */
    counter_totals_delete_cgroup(self, id);
    return counter_totals_insert(self, MAP_TOTALS, &id, BPF_ANY);
}

const struct bpf_counter_reading *counter_totals_read(struct counter_totals *self, uint64_t id)
{
    return counter_totals_lookup(self, MAP_TOTALS, &id, self->readings) ? NULL : self->readings;
}

static int counter_totals_lookup_both(struct counter_totals *self, const struct owner_key *key)
{
    return counter_totals_lookup(self, MAP_TOTALS, &key->cgroup, self->readings)
               ? -ESRCH
               : counter_totals_lookup(self, MAP_OWNER_TOTALS, key, self->own_readings);
}

/*
 * The programs update `withheld` only when they credit the user. The difference of the two times
 * has what other tasks have run since. That difference is too small if the user was credited
 * between the two lookups, but then `withheld` is current.
 */
const struct bpf_counter_reading *counter_totals_read_owner(struct counter_totals *self,
                                                            uint64_t id, uid_t uid)
{
    const struct owner_key key = {id, BPF_TASK_OWNER(uid)};
    int error = counter_totals_lookup_both(self, &key);

    if (error == -ENOENT && counter_totals_insert_owner(self, &key) == 0)
        error = counter_totals_lookup_both(self, &key);
    if (error)
        return NULL;
    for (unsigned cpu = 0; cpu < self->programs->n_cpus; cpu++) {
        struct bpf_counter_reading *own = &self->own_readings[cpu];

        own->withheld = MAX(own->withheld, time_since(own->time, self->readings[cpu].time));
    }
    return self->own_readings;
}
