/* SPDX-License-Identifier: MIT */
#include "daemon/counter/cgroup_counts.h"

#include <sys/param.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/counter/eventset_read.h"

static const struct eventset *eventset_after(const struct bpf_reader *reader,
                                             const struct list *link)
{
    return list_item(&reader->eventsets, link->next, const struct eventset, bpf_link);
}

bool count_cursor_next(struct count_cursor *at, const struct bpf_reader *reader)
{
    if (at->set)
        at->index++;
    else
        at->set = eventset_after(reader, &reader->eventsets);
    for (; at->set; at->set = eventset_after(reader, &at->set->bpf_link), at->group = 0) {
        for (; at->group < at->set->n_groups; at->group++, at->event = 0) {
            for (; at->event < at->set->groups[at->group].n_events; at->event++, at->end_cpu = 0) {
                if (at->end_cpu == at->set->n_cpus)
                    continue;
                at->first_cpu = at->end_cpu;
                at->end_cpu = reader->per_cpu ? at->end_cpu + 1 : at->set->n_cpus;
                return true;
            }
        }
    }
    return false;
}

static struct cgroup_count count_cursor_sum(const struct count_cursor *at,
                                            const struct bpf_reader *reader,
                                            const struct bpf_counter_reading *readings)
{
    const struct bpf_slots *slots = at->set->groups[at->group].bpf_slots;
    struct cgroup_count sum = {0};

    for (size_t c = at->first_cpu; c < at->end_cpu; c++) {
        const struct bpf_counter_reading *reading = &readings[at->set->cpus[c].cpu];

        if (at->set->cpus[c].has_left_bpf)
            continue;
        sum.time += reading->time;
        sum.withheld += reader->ignores_others ? reading->mixed : reading->withheld;
        sum.missed += reading->slots[slots->slots[0]].missed;
        sum.count += reading->slots[slots->slots[at->event]].count;
    }
    return sum;
}

/*
 * Returns whether the cgroup has run outside its cpuset, and no outsider has its counters inside.
 * The kernel changes a task's cgroup before it moves the task to that cgroup's CPUs.
 */
static bool count_cursor_blames_cpuset(const struct count_cursor *at,
                                       const struct bpf_counter_reading *readings)
{
    const unsigned slot = at->set->groups[at->group].bpf_slots->slots[0];
    bool has_strayed = false;

    for (size_t c = at->first_cpu; c < at->end_cpu; c++) {
        const struct eventset_cpu *on_cpu = &at->set->cpus[c];

        if (!cpuset_has(at->set->demand.cpus, on_cpu->cpu))
            has_strayed |= readings[on_cpu->cpu].slots[slot].missed > 0;
        else if (on_cpu->losing)
            return false;
    }
    return has_strayed;
}

/* A reading's missed time may be ahead of its total time. The excess is left for the next read. */
static void cgroup_count_update(struct cgroup_count *count, const struct count_cursor *at,
                                const struct cgroup_count *now,
                                const struct bpf_counter_reading *readings)
{
    const struct eventset *set = at->set;
    const uint64_t elapsed = time_since(count->time, now->time);
    const uint64_t missing = MIN(elapsed, time_since(count->missed, now->missed));
    const uint64_t withheld = time_since(count->withheld, now->withheld);

    if (withheld && set->counting)
        estimate_add(&count->estimate,
                     &(struct window){.lost = withheld, .reasons = PMUC_GAP_PRIVATE_TASK});
    count->withheld += withheld;
    if (!elapsed)
        return;
    /*
     * The BPF counter cannot tell a disabled event from a displaced one, so the broker's own state
     * decides.
     */
    const struct group_counter *counter = set->cpus[at->first_cpu].readers[at->group].counter;
    const bool may_be_displaced = !set->allocation.contended || (set->met_pins && counter->on);
    struct window window = eventset_window(
        set, at->group, counter, elapsed - missing,
        (struct shortfall){missing, may_be_displaced ? missing : 0, &count->stalls_seen});

    if (window.lost && window.reasons == PMUC_GAP_OUTSIDER &&
        count_cursor_blames_cpuset(at, readings))
        window.reasons = PMUC_GAP_CPUSET;
    window.count = window.running ? time_since(count->count, now->count) : 0;
    if (set->counting)
        estimate_add(&count->estimate, &window);
    count->time = now->time;
    count->missed += missing;
    count->count = now->count;
}

static void cgroup_counts_update(struct cgroup_counts *counts, const struct bpf_reader *reader,
                                 const struct bpf_counter_reading *readings, bool credit)
{
    for (struct count_cursor at = {0}; count_cursor_next(&at, reader);) {
        const struct cgroup_count now = count_cursor_sum(&at, reader, readings);
        struct cgroup_count *count = &counts->counts[at.index];

        if (credit) {
            cgroup_count_update(count, &at, &now, readings);
        } else {
            count->time = now.time;
            count->missed = now.missed;
            count->count = now.count;
            count->withheld = now.withheld;
            count->stalls_seen = eventset_stalled_time(at.set);
        }
    }
}

static const struct bpf_counter_reading *
cgroup_counts_fetch(struct cgroup_counts *counts, const struct bpf_reader *reader, bool credit)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;
    const struct bpf_counter_reading *readings =
        !counts->cgroup        ? NULL
        : reader->checks_owner ? bpf->ops->read_owner(bpf, counts->cgroup, reader->uid)
                               : bpf->ops->read(bpf, counts->cgroup);

    if (counts->cgroup && (!readings || counts->lacks_baseline))
        gaps_add(&counts->gaps, reader->counting, PMUC_GAP_CGROUP_MISSED);
    if (readings)
        cgroup_counts_update(counts, reader, readings, credit && !counts->lacks_baseline);
    counts->lacks_baseline = counts->cgroup && !readings && (counts->lacks_baseline || !credit);
    return readings;
}

/* The BPF program runs at context switches, so only a flush credits a task that keeps its CPU. */
static void bpf_reader_flush(const struct bpf_reader *reader)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;

    cpuset_each(cpu, reader->cpus)
        if (cpuset_has(&reader->backend->online_cpus, cpu))
            bpf->ops->flush(bpf, cpu, 0, 0);
}

static void bpf_reader_fetch_all(const struct bpf_reader *reader, bool credit)
{
    bpf_reader_flush(reader);
    list_each(counts, &reader->watched, struct cgroup_counts, link)
        cgroup_counts_fetch(counts, reader, credit);
}

void bpf_reader_read(struct bpf_reader *reader, uint64_t epoch)
{
    if (reader->epoch != epoch)
        bpf_reader_fetch_all(reader, true);
    reader->epoch = epoch;
}

void bpf_reader_rebase(const struct bpf_reader *reader)
{
    bpf_reader_fetch_all(reader, false);
}

int bpf_reader_add_owner(struct bpf_reader *reader, bool ignores_others)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;
    const int error = bpf ? bpf->ops->add_owner(bpf, reader->uid) : -EOPNOTSUPP;

    reader->checks_owner = !error;
    reader->ignores_others = ignores_others;
    return error;
}

void bpf_reader_remove_owner(struct bpf_reader *reader)
{
    if (reader->checks_owner)
        reader->backend->bpf_counter->ops->remove_owner(reader->backend->bpf_counter, reader->uid);
    reader->checks_owner = false;
}

int cgroup_counts_watch(struct cgroup_counts *counts, struct bpf_reader *reader,
                        const struct cgroup *cgroup)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;
    size_t n = 0;

    for (struct count_cursor at = {0}; !counts->counts && count_cursor_next(&at, reader);)
        n++;
    if (!counts->counts && !ARRAY_NEW(counts->counts, n))
        return -ENOMEM;
    const int error = bpf->ops->watch(bpf, cgroup);
    if (error)
        return error;
    counts->cgroup = cgroup;
    list_append(&reader->watched, &counts->link);
    return 0;
}

void cgroup_counts_unwatch(struct cgroup_counts *counts, const struct bpf_reader *reader)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;

    if (!counts->cgroup)
        return;
    bpf->ops->unwatch(bpf, TAKE(counts->cgroup));
    list_remove(&counts->link);
}

void cgroup_counts_read(struct cgroup_counts *counts, const struct bpf_reader *reader, bool credit)
{
    if (!counts->cgroup)
        return;
    bpf_reader_flush(reader);
    cgroup_counts_fetch(counts, reader, credit);
}

void cgroup_counts_start_from_creation(struct cgroup_counts *counts,
                                       const struct bpf_reader *reader)
{
    counts->lacks_baseline = false;
    for (struct count_cursor at = {0}; counts->cgroup && count_cursor_next(&at, reader);) {
        struct cgroup_count *count = &counts->counts[at.index];

        count->time = count->missed = count->count = count->withheld = 0;
    }
}

void cgroup_counts_zero(struct cgroup_counts *counts, const struct bpf_reader *reader)
{
    for (struct count_cursor at = {0}; counts->counts && count_cursor_next(&at, reader);)
        counts->counts[at.index].estimate = (struct estimate){0};
}

void cgroup_counts_leave_cpu(struct cgroup_counts *counts, const struct bpf_reader *reader, int cpu)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;

    bpf->ops->flush(bpf, cpu, 0, 0);
    const struct bpf_counter_reading *readings = cgroup_counts_fetch(counts, reader, true);
    list_each(set, &reader->eventsets, const struct eventset, bpf_link) {
        struct eventset_cpu *on_cpu = eventset_find_cpu(set, cpu);

        if (on_cpu)
            on_cpu->has_left_bpf = true;
    }
    if (!readings)
        return;
    counts->time_at_leaving_bpf = readings[cpu].time;
    cgroup_counts_update(counts, reader, readings, false);
}

void cgroup_counts_check_left_cpu(struct cgroup_counts *counts, const struct bpf_reader *reader,
                                  int cpu)
{
    struct bpf_counter *bpf = reader->backend->bpf_counter;

    bpf->ops->flush(bpf, cpu, 0, 0);
    const struct bpf_counter_reading *readings =
        counts->cgroup ? bpf->ops->read(bpf, counts->cgroup) : NULL;
    if (!readings || readings[cpu].time != counts->time_at_leaving_bpf)
        gaps_add(&counts->gaps, reader->counting, PMUC_GAP_CGROUP_LATE);
}
