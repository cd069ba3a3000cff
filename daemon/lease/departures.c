/* SPDX-License-Identifier: MIT */
#include "daemon/lease/departures.h"

#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/lease.h"
#include "daemon/lease/ward.h"
#include "proto/count.h"

#define KEPT_FOR (120 * SECOND)

enum {
    KEPT_MAX = 8192, /* for one standing lease, whose readers may have stopped reading */
};

static struct ward *lease_summary(struct lease *lease, uint64_t id, const char *name)
{
    struct ward *ward = lease_find_ward(lease, id);

    if (ward)
        return ward;
    ward = ward_new(lease, id, name);
    if (ward && ward_make_rows(ward) < 0) {
        ward_free(ward);
        return NULL;
    }
    for (size_t r = 0; ward && r < lease->n_rows; r++)
        ward->rows[r].flags |= PMUC_ROW_FINAL;
    return ward;
}

static void ward_fold(struct ward *ward)
{
    struct lease *lease = ward->lease;
    struct ward *earlier = lease_summary(lease, PMUC_CGROUPS_REMOVED, "(removed earlier)");

    if (!earlier)
        return;
    earlier->departure = 1; /* so only a reader's first read has it */
    for (size_t r = 0; r < lease->n_rows; r++)
        count_add(&earlier->rows[r], &ward->rows[r]);
    ward_free(ward);
}

static void lease_drop_departed(struct lease *lease)
{
    const uint64_t now = pmu_now(lease->broker->pmu);
    uint64_t read_by_all = UINT64_MAX;
    bool has_lost = false;

    for (size_t r = 0; r < lease->n_readers; r++)
        read_by_all = MIN(read_by_all, lease->readers[r].departures);
    for (struct ward *ward; (ward = list_first(&lease->departed, struct ward, departed_link));) {
        const bool is_due = ward->departure <= read_by_all && now - ward->departed_at > KEPT_FOR;

        if (!is_due && lease->departures < ward->departure + KEPT_MAX)
            break;
        has_lost |= ward->departure > read_by_all;
        list_remove(&ward->departed_link);
        ward_fold(ward);
    }
    if (has_lost)
        lease_add_missed_row(lease);
}

static void ward_mark_departed(struct ward *ward)
{
    ward->departure = ++ward->lease->departures + 1;
    ward->departed_at = pmu_now(ward->lease->broker->pmu);
    list_remove(&ward->departed_link);
    list_append(&ward->lease->departed, &ward->departed_link);
}

void ward_depart(struct ward *ward)
{
    for (size_t r = 0; r < ward->lease->n_rows; r++)
        ward->rows[r].flags |= PMUC_ROW_FINAL;
    ward_mark_departed(ward);
    if (ward->lease->request.lifetime == PMUC_STANDING)
        lease_drop_departed(ward->lease);
}

void lease_add_missed_row(struct lease *lease)
{
    struct ward *ward =
        lease->counting ? lease_summary(lease, PMUC_CGROUPS_MISSED, "(not counted)") : NULL;

    if (!ward)
        return;
    lease->misses++;
    for (size_t r = 0; r < lease->n_rows; r++) {
        ward->rows[r].gaps = lease->misses;
        ward->rows[r].reasons = PMUC_GAP_CGROUP_MISSED;
        count_update_status(&ward->rows[r]);
    }
    /* Readers expect rows to keep their order, and new ones to come last. */
    list_remove(&ward->link);
    list_append(&lease->wards, &ward->link);
    ward_mark_departed(ward);
}

static struct standing_reader *lease_find_reader(const struct lease *lease,
                                                 const struct client *client)
{
    for (size_t r = 0; r < lease->n_readers; r++)
        if (lease->readers[r].client == client)
            return &lease->readers[r];
    return NULL;
}

uint64_t lease_departures_read(const struct lease *lease, const struct client *client)
{
    const struct standing_reader *reader = lease_find_reader(lease, client);

    return reader ? reader->departures : 0;
}

void lease_note_read(struct lease *lease, const struct client *client)
{
    struct standing_reader *reader = lease_find_reader(lease, client);

    if (lease->state != LEASE_ACTIVE || !lease_has_pattern(lease))
        return;
    if (lease->request.lifetime != PMUC_STANDING) {
        list_each_safe(ward, &lease->departed, struct ward, departed_link)
            ward_free(ward);
        lease_charge_memory(lease, NULL);
        return;
    }
    if (!reader && ARRAY_GROW(lease->readers, lease->n_readers))
        reader = &lease->readers[lease->n_readers++];
    if (reader)
        *reader = (struct standing_reader){client, lease->departures + 1};
    lease_drop_departed(lease);
}

void lease_forget_reader(struct lease *lease, const struct client *client)
{
    struct standing_reader *reader = lease_find_reader(lease, client);

    if (reader)
        *reader = lease->readers[--lease->n_readers];
}
