/* SPDX-License-Identifier: MIT */
#include "daemon/lease/ward.h"

#include <errno.h>
#include <inttypes.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/departures.h"
#include "daemon/lease/portion.h"
#include "daemon/lease/sampling.h"
#include "daemon/lease/status.h"
#include "daemon/pmu/bpf_counter.h"

enum {
    /* For a user who has quotas. */
    PATTERNS_MAX = 16,
    WATCHES_MAX = 1024, /* for one lease */
    WARDS_MAX = 1024,   /* likewise, unless the user may count any cgroup */

    FAILURES_PER_RETRY = 8,
};

/* In a storm of mkdirs, requests are served between one such stretch and the next. */
#define FOLLOWING_MAX (5 * MILLISECOND)

struct ward *ward_new(struct lease *lease, uint64_t id, const char *name)
{
    const size_t name_size = strlen(name) + 1;
    struct ward *ward = malloc(sizeof *ward + name_size);

    if (!ward)
        return NULL;
    *ward = (struct ward){.lease = lease, .id = id, .gaps_before = lease->gaps.count};
    memcpy(ward->name, name, name_size);
    list_init(&ward->stakes);
    list_init(&ward->departed_link);
    list_append(&lease->wards, &ward->link);
    table_add(&lease->wards_by_id, &ward->entry, id);
    lease->n_wards++;
    return ward;
}

static struct ward *lease_add_ward(struct lease *lease, struct cgroup *cgroup)
{
    struct ward *ward = ward_new(lease, cgroup->id, cgroup->name);

    if (ward) {
        ward->cgroup = cgroup;
        cgroup->context = ward;
    }
    return ward;
}

struct ward *lease_find_ward(struct lease *lease, uint64_t id)
{
    struct table_entry *entry = table_find(&lease->wards_by_id, id);

    return entry ? CONTAINER_OF(entry, struct ward, entry) : NULL;
}

static void ward_set_unserved(struct ward *ward, bool is_unserved)
{
    const size_t change = (size_t)is_unserved - ward->is_unserved;

    ward->is_unserved = is_unserved;
    ward->lease->n_unserved += change;
    ward->lease->broker->n_unserved += change;
}

/* Gives up everything but its rows. */
static void ward_retire(struct ward *ward)
{
    if (!list_is_empty(&ward->stakes))
        lease_free_stakes(ward->lease, ward);
    lease_close_sampler(ward->lease); /* whose screen has the cgroup */
    ward_stop_portions(ward);
    free(TAKE(ward->portions));
    ward_set_unserved(ward, false);
    ward->lease->broker->unsettled |= ward->lease->broker->n_unserved > 0;
    if (ward->cgroup)
        TAKE(ward->cgroup)->context = NULL;
    free(TAKE(ward->newborn));
}

void ward_free(struct ward *ward)
{
    ward_retire(ward);
    list_remove(&ward->link);
    list_remove(&ward->departed_link);
    table_remove(&ward->lease->wards_by_id, &ward->entry);
    ward->lease->n_wards--;
    if (ward->rows != ward->lease->rows)
        free(ward->rows);
    free(ward);
}

/* Root in a container has the uid of the host's cgroups, and must not pass for their owner. */
static struct cgroup_set_spec lease_cgroup_set_spec(const struct lease *lease, int fd)
{
    const struct identity *owner = &lease->owner;

    return (struct cgroup_set_spec){
        .fd = fd,
        .pattern = lease->request.cgroup_pattern,
        .may_be_absent = lease->request.lifetime == PMUC_STANDING,
        .max_watches = owner->is_limited ? WATCHES_MAX : SIZE_MAX,
        .checked = !(owner->rights & RIGHT_ANY_CGROUP),
        .uid = owner->uid,
        .confined_to = identity_is_contained(owner) ? identity_cgroup(owner) : NULL,
    };
}

static int lease_check_patterns(const struct lease *lease, struct errmsg *errmsg)
{
    unsigned n = 0;

    list_each(other, &lease->broker->leases, const struct lease, link)
        n += other->cgroup_set && other->ledger == lease->ledger && lease_has_pattern(other);
    return n < PATTERNS_MAX ? 0
                            : errmsg_set(errmsg, -EDQUOT,
                                         "over quota: %d leases of yours follow cgroup patterns "
                                         "already; put the paths in fewer",
                                         PATTERNS_MAX);
}

static int lease_check_wards(const struct lease *lease, struct errmsg *errmsg)
{
    return lease->n_wards <= WARDS_MAX || (lease->owner.rights & RIGHT_ANY_CGROUP)
               ? 0
               : errmsg_set(errmsg, -EDQUOT,
                            "over quota: a pattern may match %d cgroups without the right "
                            "'any-cgroup'; narrow it",
                            WARDS_MAX);
}

int lease_open_cgroup_set(struct lease *lease, int fd, struct errmsg *errmsg)
{
    struct cgroups *cgroups = lease->broker->cgroups;
    const struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, fd);
    struct cgroup *const *list;

    if (!cgroups)
        return errmsg_set(errmsg, -EOPNOTSUPP,
                          "a simulated machine has no cgroups; count processes or whole CPUs");
    if (fd < 0 && lease->request.lifetime != PMUC_STANDING)
        return errmsg_set(errmsg, -EINVAL,
                          "bad request: the cgroup scope needs a descriptor of the cgroup");
    /* Such a client's place is its only credential, and the top of the hierarchy is nobody's. */
    if (spec.checked && spec.confined_to && spec.uid == 0 && strlen(spec.confined_to) <= 1)
        return errmsg_set(errmsg, -EACCES,
                          "permission denied: this container has no cgroup of its own; that needs "
                          "a rule that allows 'any-cgroup'");
    if (lease->owner.is_limited && lease_has_pattern(lease) &&
        lease_check_patterns(lease, errmsg) < 0)
        return -EDQUOT;
    const int error = cgroups->ops->open(cgroups, &spec, &lease->cgroup_set, errmsg);
    if (error)
        return error;
    lease->cgroup_set->context = lease;
    for (size_t c = 0, n = cgroups->ops->list(cgroups, lease->cgroup_set, &list); c < n; c++)
        if (!lease_add_ward(lease, list[c]))
            return errmsg_no_memory(errmsg);
    if (spec.may_be_absent && !lease->cgroup_set->sees_root && !lease->n_wards)
        return errmsg_set(errmsg, -ENOENT,
                          "no cgroup matches, and the broker is in a cgroup namespace, where it "
                          "cannot see the host's; start it in the host's (--cgroupns=host)");
    return lease_check_wards(lease, errmsg);
}

int lease_recheck_cgroup_set(const struct lease *lease, struct errmsg *errmsg)
{
    struct cgroups *cgroups = lease->broker->cgroups;
    const struct cgroup_set_spec spec = lease_cgroup_set_spec(lease, -1);
    const struct ward *ward = list_first(&lease->wards, const struct ward, link);

    /* A lease that began unscreened cannot go on under the screen. */
    if (!lease_has_pattern(lease) && !lease_sees_own_tasks_only(lease) && ward->cgroup &&
        cgroups->ops->allows(cgroups, ward->cgroup, &spec))
        return 0;
    return errmsg_set(errmsg, -EACCES, "uid %u no longer has the right 'any-cgroup'",
                      lease->owner.uid);
}

int ward_make_rows(struct ward *ward)
{
    const struct lease *lease = ward->lease;

    if (!lease_has_pattern(lease))
        ward->rows = lease->rows;
    else if (!ARRAY_NEW(ward->rows, lease->n_rows))
        return -ENOMEM;
    for (size_t r = 0; r < lease->n_rows; r++) {
        ward->rows[r] = lease->rows[r];
        ward->rows[r].cgroup = lease_has_pattern(lease) ? ward->name : "";
        ward->rows[r].cgroup_id = ward->id;
    }
    return 0;
}

static int ward_bpf_counter(struct ward *ward, struct errmsg *errmsg)
{
    const int error = ward_add_portions(ward);

    return error ? errmsg_set(errmsg, error, "cannot have BPF count the cgroup '%.200s': %s",
                              ward->name, strerror(-error))
                 : 0;
}

/* `change` is 1 or -1. */
static void lease_subscribe(const struct lease *lease, int change)
{
    struct bpf_counter *bpf_counter = lease->broker->bpf_counter;

    for (enum bpf_feature service = BPF_FEATURE_OWNERS; service < BPF_FEATURES; service++)
        if (lease->bpf_features >> service & 1)
            bpf_counter->ops->subscribe(bpf_counter, service, change);
}

int lease_start_wards(struct lease *lease, struct errmsg *errmsg)
{
    struct bpf_counter *bpf_counter = lease_bpf_counter_for_moves(lease);

    if (bpf_counter && bpf_counter->ops->prepare(bpf_counter, errmsg) == 0) {
        lease->bpf_features = 1U << BPF_FEATURE_MOVES;
        lease_subscribe(lease, 1);
        lease->moves_seen = bpf_counter->ops->moves(bpf_counter);
    }
    if (lease->uses_bpf) {
        lease->bpf_features = (unsigned)lease_sees_own_tasks_only(lease) << BPF_FEATURE_OWNERS |
                              (unsigned)lease_has_pattern(lease) << BPF_FEATURE_NEW_CGROUPS;
        lease_subscribe(lease, 1);
        lease->lost_notifications =
            lease->broker->bpf_counter->ops->lost_notifications(lease->broker->bpf_counter);
    }
    list_each(ward, &lease->wards, struct ward, link) {
        if (ward_make_rows(ward) < 0)
            return errmsg_no_memory(errmsg);
        const int error = lease->uses_bpf ? ward_bpf_counter(ward, errmsg) : 0;
        if (error)
            return error;
    }
    portions_rebase(lease);
    return 0;
}

/* For a ward that has come after the lease's stakes were built. */
static int ward_serve(struct ward *ward, struct errmsg *errmsg)
{
    struct lease *lease = ward->lease;
    const size_t first = lease->n_stakes;
    bool may_wait;

    if (lease->uses_bpf)
        return lease->state == LEASE_ACTIVE ? ward_bpf_counter(ward, errmsg) : 0;
    int error = lease_build_stakes(lease, ward, errmsg);
    if (!error)
        error = lease_charge_stakes(lease, first, errmsg);
    if (!error && lease->state == LEASE_ACTIVE)
        error = lease_grant_from(lease, first, &may_wait, errmsg);
    if (error) {
        lease_free_stakes(lease, ward);
        lease_charge_stakes(lease, lease->n_stakes, NULL);
    }
    return error;
}

void lease_serve_wards(struct lease *lease)
{
    struct errmsg errmsg;
    unsigned failures = 0;

    if (!lease->n_unserved)
        return;
    list_each(ward, &lease->wards, struct ward, link) {
        if (!ward->is_unserved || failures == FAILURES_PER_RETRY)
            continue;
        if (ward_serve(ward, &errmsg) < 0) {
            failures++;
            continue;
        }
        gaps_add(&ward->gaps, lease, PMUC_GAP_CGROUP_LATE);
        ward_set_unserved(ward, false);
    }
    lease_review(lease);
}

static void lease_log_miss(const struct lease *lease, const char *name, const char *why)
{
    log_warning("lease %" PRIu64 " is not counting the new cgroup '%.200s': %s", lease->id, name,
                why);
}

/* NULL if the lease has no ward for it. */
static struct ward *lease_take_in(struct lease *lease, struct cgroup *cgroup)
{
    struct ward *ward = lease_add_ward(lease, cgroup);
    struct errmsg errmsg;

    if (ward && lease->state == LEASE_WARMING)
        return ward;

    int error = ward ? lease_check_wards(lease, &errmsg) : errmsg_no_memory(&errmsg);
    if (!error)
        error = lease_charge_memory(lease, &errmsg);
    if (!error && lease->state == LEASE_ACTIVE && ward_make_rows(ward) < 0)
        error = errmsg_no_memory(&errmsg);
    if (error) {
        if (ward)
            ward_free(TAKE(ward));
        lease->missed_a_cgroup = true;
    } else {
        error = ward_serve(ward, &errmsg);
        ward_set_unserved(ward, error);
    }
    if (error) {
        lease_log_miss(lease, cgroup->name, errmsg.text);
        lease_review(lease);
    }
    return ward;
}

static bool lease_hears_of_new_cgroups(const struct lease *lease)
{
    return lease->bpf_features >> BPF_FEATURE_NEW_CGROUPS & 1;
}

/* The meter has counted it from the start, even if it has been removed since. */
static void lease_take_in_newborn(struct lease *lease, const struct bpf_new_cgroup *birth)
{
    struct cgroups *cgroups = lease->broker->cgroups;
    const char *name = cgroups->ops->name(cgroups, lease->cgroup_set, birth->cgroup.name);

    if (!name || lease_find_ward(lease, birth->cgroup.id))
        return;

    struct cgroup *cgroup = malloc(sizeof *cgroup);
    if (cgroup)
        *cgroup =
            (struct cgroup){.id = birth->cgroup.id, .depth = birth->cgroup.depth, .name = name};

    struct ward *ward = cgroup ? lease_take_in(lease, cgroup) : NULL;
    if (!ward) {
        lease->missed_a_cgroup = true;
        free(cgroup);
        return;
    }
    ward->newborn = cgroup;
    cgroup->name = ward->name;
    if (birth->is_watched)
        ward_count_from_creation(ward);
    else
        gaps_add(&ward->gaps, lease, PMUC_GAP_CGROUP_LATE);
}

static void broker_take_new_cgroups(struct broker *broker)
{
    for (const struct bpf_new_cgroup *birth;
         broker->bpf_counter &&
         (birth = broker->bpf_counter->ops->next_created(broker->bpf_counter));)
        list_each(lease, &broker->leases, struct lease, link)
            if (lease_hears_of_new_cgroups(lease))
                lease_take_in_newborn(lease, birth);
}

static void lease_meet(struct lease *lease, struct cgroup *cgroup)
{
    struct cgroups *cgroups = lease->broker->cgroups;

    broker_take_new_cgroups(lease->broker);

    struct ward *ward = lease_find_ward(lease, cgroup->id);
    if (ward && ward->newborn) {
        free(TAKE(ward->newborn));
        ward->cgroup = cgroup;
        cgroup->context = ward;
    } else if (!ward && (ward = lease_take_in(lease, cgroup)) &&
               !cgroups->ops->is_unused(cgroups, cgroup)) {
        gaps_add(&ward->gaps, lease, PMUC_GAP_CGROUP_LATE);
    }
}

static void ward_see_off(struct ward *ward)
{
    struct lease *lease = ward->lease;

    if (lease->state == LEASE_ACTIVE) {
        ward_read(ward);
        ward_retire(ward);
        ward_depart(ward);
    } else {
        ward_free(ward);
    }
    if (lease->state != LEASE_WARMING)
        lease_charge_stakes(lease, lease->n_stakes, NULL);
    if (lease->trouble != PMUC_RESUMED)
        lease_review(lease);
}

/* Only once no change is waiting: a cgroup that has not come by then never will. */
static void broker_take_removals(struct broker *broker)
{
    broker_take_new_cgroups(broker);
    for (uint64_t id; broker->bpf_counter &&
                      (id = broker->bpf_counter->ops->next_removed(broker->bpf_counter));) {
        list_each(lease, &broker->leases, struct lease, link) {
            struct ward *ward = lease_find_ward(lease, id);

            if (ward && ward->newborn)
                ward_see_off(ward);
        }
    }
}

void lease_note_misses(struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->broker->bpf_counter;
    const uint64_t before = lease->lost_notifications;

    if (lease_hears_of_new_cgroups(lease))
        lease->lost_notifications = bpf_counter->ops->lost_notifications(bpf_counter);
    if (lease->missed_a_cgroup || lease->lost_notifications != before)
        lease_add_missed_row(lease);
}

static void lease_lose_cgroup_set(struct lease *lease)
{
    struct errmsg errmsg;

    if (lease->state == LEASE_ACTIVE)
        lease_end(lease, RECLAIM_TARGET_GONE, "its cgroup has been removed");
    else
        lease_refuse(lease, errmsg_set(&errmsg, -ENOENT, "the cgroup has been removed"), &errmsg);
}

void broker_follow_cgroups(struct broker *broker)
{
    struct cgroups *cgroups = broker->cgroups;
    uint64_t end = 0;

    broker->cgroups_are_behind = false;
    for (struct cgroup_change change;
         cgroups && !broker->cgroups_are_behind && cgroups->ops->next_change(cgroups, &change);) {
        struct lease *lease = change.cgroup_set->context;
        const uint64_t now = pmu_now(broker->pmu);

        end = end ? end : now + FOLLOWING_MAX;
        broker->cgroups_are_behind = now > end;

        switch (change.kind) {
        case CGROUP_ADDED:
            lease_meet(lease, change.cgroup);
            break;
        case CGROUP_REMOVED:
            if (change.cgroup->context)
                ward_see_off(change.cgroup->context);
            break;
        case CGROUP_SET_OVERFLOW:
            lease->missed_a_cgroup = true;
            lease_log_miss(lease, "?", "it cannot watch that many directories");
            lease_review(lease);
            break;
        case CGROUP_SET_MISSED:
            if (lease->state == LEASE_ACTIVE && lease_has_pattern(lease) &&
                !lease_hears_of_new_cgroups(lease))
                lease_add_missed_row(lease);
            break;
        case CGROUP_SET_REMOVED:
            broker_take_new_cgroups(broker);
            lease_lose_cgroup_set(lease);
            break;
        }
    }
    if (!broker->cgroups_are_behind)
        broker_take_removals(broker);
}

void lease_close_cgroup_set(struct lease *lease)
{
    list_each(ward, &lease->wards, struct ward, link)
        ward_retire(ward);
    lease_subscribe(lease, -1);
    lease->bpf_features = 0;
    lease->uses_bpf = false;
    if (lease->cgroup_set)
        lease->broker->cgroups->ops->close(lease->broker->cgroups, TAKE(lease->cgroup_set));
}

void lease_free_wards(struct lease *lease)
{
    list_each_safe(ward, &lease->wards, struct ward, link)
        ward_free(ward);
}
