/* SPDX-License-Identifier: MIT */
#include "daemon/lease/portion.h"

#include <errno.h>
#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/time.h"
#include "daemon/lease/broker.h"
#include "daemon/lease/stake.h"
#include "daemon/lease/ward.h"
#include "daemon/lease/wiring.h"

/* Where a portion comes from. All zero stands before the first. */
struct feed {
    size_t stake_index, strand, event;
    size_t first_place, end_place;
    const struct stake *stake;
    struct portion *portion;
};

/* Steps through a ward's portions, in their order. False past the last. */
static bool feed_next(struct feed *feed, const struct ward *ward)
{
    const struct lease *lease = ward->lease;

    feed->portion = feed->stake && feed->portion ? feed->portion + 1 : ward->portions;
    for (; feed->stake_index < lease->n_stakes; feed->stake_index++, feed->strand = 0) {
        const struct stake *stake = feed->stake = lease->stakes[feed->stake_index];

        for (; feed->strand < stake->n_strands; feed->strand++, feed->event = 0) {
            for (; feed->event < stake->strands[feed->strand].n_events;
                 feed->event++, feed->end_place = 0) {
                if (feed->end_place == stake->n_places)
                    continue;
                feed->first_place = feed->end_place;
                feed->end_place =
                    lease->request.flags & PMUC_PER_CPU ? feed->end_place + 1 : stake->n_places;
                return true;
            }
        }
    }
    return false;
}

static struct portion feed_sum(const struct feed *feed, const struct bpf_counter_reading *readings)
{
    const struct wiring *wiring = feed->stake->strands[feed->strand].wiring;
    struct portion sum = {0};

    for (size_t p = feed->first_place; p < feed->end_place; p++) {
        const struct place *place = &feed->stake->places[p];
        const struct bpf_counter_reading *reading = &readings[place->cpu];

        if (place->has_left_bpf)
            continue;
        sum.time += reading->time;
        sum.missed += reading->slots[wiring->slots[0]].missed;
        sum.count += reading->slots[wiring->slots[feed->event]].count;
    }
    return sum;
}

/* A reading may be ahead of its own time; what is left over then waits for the next. */
static void feed_account(const struct feed *feed, const struct portion *now, bool is_private)
{
    const struct stake *stake = feed->stake;
    struct portion *portion = feed->portion;
    const uint64_t elapsed = time_since(portion->time, now->time);
    const uint64_t missing = MIN(elapsed, time_since(portion->missed, now->missed));

    if (!elapsed)
        return;
    /* The meter does not tell an event that is off from one that is displaced. */
    const struct member *member = stake->places[feed->first_place].taps[feed->strand].member;
    const bool may_be_displaced = !stake->bid.contended || (stake->met_pins && member->on);
    struct window window = strand_window(
        stake, feed->strand, member, elapsed - missing,
        (struct shortfall){missing, may_be_displaced ? missing : 0, &portion->stalls_seen});

    window.count = window.running ? time_since(portion->count, now->count) : 0;
    if (is_private)
        window = (struct window){.lost = elapsed, .reasons = PMUC_GAP_PRIVATE_TASK};
    if (stake->lease->counting)
        tally_add(&portion->tally, &window);
    portion->time = now->time;
    portion->missed += missing;
    portion->count = now->count;
}

/* A number that changes whenever a task that the lease's owner could not trace has run there. */
static uint64_t ward_strangers(const struct ward *ward, const struct bpf_counter_reading *readings)
{
    const uint32_t owner = BPF_TASK_OWNER(ward->lease->owner.uid);
    uint64_t sum = 0;

    if (!(ward->lease->bpf_features >> BPF_FEATURE_OWNERS & 1))
        return 0;
    cpuset_each(cpu, &ward->lease->cpus)
        sum += readings[cpu].owner == owner && ward->lease->owner.uid
                   ? readings[cpu].owner_changes - 1
                   : readings[cpu].owner_changes + readings[cpu].time;
    return sum;
}

static void ward_take(struct ward *ward, const struct bpf_counter_reading *readings, bool credit)
{
    const uint64_t before = ward->strangers;

    ward->strangers = ward_strangers(ward, readings);
    for (struct feed feed = {0}; feed_next(&feed, ward);) {
        const struct portion now = feed_sum(&feed, readings);

        if (credit) {
            feed_account(&feed, &now, ward->strangers != before);
        } else {
            feed.portion->time = now.time;
            feed.portion->missed = now.missed;
            feed.portion->count = now.count;
            feed.portion->stalls_seen = feed.stake->pool ? pool_stalled_time(feed.stake->pool) : 0;
        }
    }
}

static const struct bpf_counter_reading *ward_look(struct ward *ward, bool credit)
{
    struct bpf_counter *bpf_counter = ward->lease->broker->bpf_counter;
    const struct bpf_counter_reading *readings =
        ward->is_watched ? bpf_counter->ops->read(bpf_counter, ward->cgroup) : NULL;

    if (readings)
        ward_take(ward, readings, credit);
    else
        gaps_add(&ward->gaps, ward->lease, ward->is_watched ? PMUC_GAP_CGROUP_MISSED : 0);
    return readings;
}

/* A task that never leaves its CPU is credited only by this. */
static void lease_flush(const struct lease *lease)
{
    struct bpf_counter *bpf_counter = lease->broker->bpf_counter;

    cpuset_each(cpu, &lease->cpus)
        if (cpuset_has(&lease->broker->online_cpus, cpu))
            bpf_counter->ops->flush(bpf_counter, cpu, 0, 0);
}

int ward_add_portions(struct ward *ward)
{
    struct bpf_counter *bpf_counter = ward->lease->broker->bpf_counter;
    size_t n = 0;

    for (struct feed feed = {0}; !ward->portions && feed_next(&feed, ward);)
        n++;
    if (!ward->portions && !ARRAY_NEW(ward->portions, n))
        return -ENOMEM;
    const int error = bpf_counter->ops->watch(bpf_counter, ward->cgroup);
    if (error)
        return error;
    ward->is_watched = true;
    /* At the grant, one flush serves all. */
    if (ward->lease->state == LEASE_ACTIVE) {
        lease_flush(ward->lease);
        ward_look(ward, false);
    }
    return 0;
}

void ward_count_from_creation(struct ward *ward)
{
    ward->strangers = 0;
    for (struct feed feed = {0}; ward->is_watched && feed_next(&feed, ward);)
        feed.portion->time = feed.portion->missed = feed.portion->count = 0;
}

void ward_stop_portions(struct ward *ward)
{
    struct bpf_counter *bpf_counter = ward->lease->broker->bpf_counter;

    if (ward->is_watched)
        bpf_counter->ops->unwatch(bpf_counter, ward->cgroup);
    ward->is_watched = false;
}

void ward_account_portions(struct ward *ward)
{
    if (!ward->is_watched)
        return;
    lease_flush(ward->lease);
    ward_look(ward, true);
}

static void portions_look(struct lease *lease, bool credit)
{
    if (!lease->uses_bpf)
        return;
    lease_flush(lease);
    list_each(ward, &lease->wards, struct ward, link)
        ward_look(ward, credit);
}

void portions_account(struct lease *lease, uint64_t epoch)
{
    if (lease->bpf_epoch != epoch)
        portions_look(lease, true);
    lease->bpf_epoch = epoch;
}

void portions_rebase(struct lease *lease)
{
    portions_look(lease, false);
}

void portions_zero(struct lease *lease)
{
    list_each(ward, &lease->wards, const struct ward, link)
        for (struct feed feed = {0}; ward->portions && feed_next(&feed, ward);)
            feed.portion->tally = (struct tally){0};
}

void ward_leave_bpf_on_cpu(struct ward *ward, int cpu)
{
    const struct lease *lease = ward->lease;

    lease->broker->bpf_counter->ops->flush(lease->broker->bpf_counter, cpu, 0, 0);
    const struct bpf_counter_reading *readings = ward_look(ward, true);
    for (size_t s = 0; s < lease->n_stakes; s++) {
        struct place *place = stake_find_place(lease->stakes[s], cpu);

        if (place)
            place->has_left_bpf = true;
    }
    if (!readings)
        return;
    ward->time_at_leaving_bpf = readings[cpu].time;
    ward_take(ward, readings, false);
}

void ward_check_after_leaving_bpf(struct ward *ward, int cpu)
{
    struct bpf_counter *bpf_counter = ward->lease->broker->bpf_counter;

    bpf_counter->ops->flush(bpf_counter, cpu, 0, 0);
    const struct bpf_counter_reading *readings = bpf_counter->ops->read(bpf_counter, ward->cgroup);
    if (!readings || readings[cpu].time != ward->time_at_leaving_bpf)
        gaps_add(&ward->gaps, ward->lease, PMUC_GAP_CGROUP_LATE);
}

void ward_draft_portions(const struct ward *ward)
{
    const struct lease *lease = ward->lease;
    const size_t per_event = ward->portions ? lease_rows_per_event(lease) : 0;
    size_t column = 0;

    for (struct feed feed = {0}; ward->portions && feed_next(&feed, ward);) {
        const size_t event = feed.stake->strands[feed.strand].events[feed.event];
        struct pmuc_count part = {0};

        if (event == EVENT_UNLISTED)
            continue;
        column = lease_column(lease, feed.first_place ? column : 0,
                              feed.stake->places[feed.first_place].cpu);
        tally_report(&feed.portion->tally, &part);
        draft_add(&lease->drafts[event * per_event + column], &part,
                  feed.stake->strands[feed.strand].is_placeholder);
    }
}
