/* SPDX-License-Identifier: MIT */
#include "daemon/lease/kinds.h"

#include <errno.h>

#include "daemon/base/array.h"
#include "daemon/base/list.h"

struct kind {
    struct table_entry entry;
    struct encoding encoding;
    uint16_t number;
    bool plain;
    bool bound;
    struct encoding leader; /* if bound */
    unsigned references;
};

struct answer {
    struct load load;
    bool matches;
};

bool errno_is_unsupported(int error)
{
    return error == -ENOENT || error == -EINVAL || error == -EOPNOTSUPP || error == -ENODEV ||
           error == -ENXIO;
}

static size_t kinds_spell_out(const struct kinds *kinds, const struct load *load,
                              struct encoding events[PMU_GROUP_MAX])
{
    size_t n = 0;

    for (size_t i = 0; i < load->n_kinds; i++)
        events[n++] = kinds->known[load->kinds[i] - 1]->encoding;
    for (size_t i = 0; i < load->n_kinds; i++) {
        const struct kind *kind = kinds->known[load->kinds[i] - 1];

        for (size_t j = 1; kind->bound && j < n; j++) {
            if (encoding_equal(&events[j], &kind->leader)) {
                events[j] = events[0];
                events[0] = kind->leader;
            }
        }
    }
    for (size_t i = 0; i < load->plain && n < PMU_GROUP_MAX; i++)
        events[n++] = kinds->filler;
    return n;
}

static bool kinds_match(struct gauge *gauge, const struct load *load)
{
    struct kinds *kinds = CONTAINER_OF(gauge, struct kinds, gauge);
    const size_t used = offsetof(struct load, kinds) + load->n_kinds * sizeof *load->kinds;
    struct answer *answer = &kinds->answers[(table_key(load, used) >> 16) % ANSWERS_MAX];
    struct encoding events[PMU_GROUP_MAX];
    int refusal = 0;

    if (memcmp(&answer->load, load, used) == 0)
        return answer->matches;
    const size_t n = kinds_spell_out(kinds, load, events);
    const bool matches =
        kinds->pmu->ops->validate(kinds->pmu, events, n, kinds->cpu, &refusal) == n;

    /* Running out of descriptors or memory says nothing about the PMU. */
    if (matches || errno_is_unsupported(refusal) || refusal == -ENOSPC)
        *answer = (struct answer){*load, matches};
    return matches;
}

void kinds_init(struct kinds *kinds, struct pmu *pmu)
{
    *kinds = (struct kinds){.gauge.matches = kinds_match, .pmu = pmu};
}

static void kinds_forget(struct kinds *kinds, bool all)
{
    for (size_t k = 0; k < kinds->n_known; k++) {
        if (kinds->known[k] && (all || !kinds->known[k]->references)) {
            table_remove(&kinds->by_encoding, &kinds->known[k]->entry);
            free(kinds->known[k]);
            kinds->known[k] = NULL;
        }
    }
    if (kinds->answers)
        memset(kinds->answers, 0, ANSWERS_MAX * sizeof *kinds->answers);
}

void kinds_clear(struct kinds *kinds)
{
    kinds_forget(kinds, true);
    free(kinds->known);
    free(kinds->answers);
}

static int kinds_find_slot(struct kinds *kinds)
{
    if (!kinds->answers && !ARRAY_NEW(kinds->answers, ANSWERS_MAX))
        return -ENOMEM;
    if (kinds->n_known < KINDS_MAX) {
        if (!ARRAY_GROW(kinds->known, kinds->n_known))
            return -ENOMEM;
        kinds->known[kinds->n_known] = NULL;
        return (int)kinds->n_known++;
    }
    for (int round = 0; round < 2; round++) {
        for (int k = 0; k < KINDS_MAX; k++)
            if (!kinds->known[k])
                return k;
        kinds_forget(kinds, false);
    }
    return -ENOMEM;
}

static int kinds_examine(const struct kinds *kinds, struct kind *kind,
                         const struct encoding *leader)
{
    struct pmu *pmu = kinds->pmu;
    struct encoding events[PMU_GROUP_MAX] = {0};
    const size_t n = kinds->gauge.counters + 1;
    int refusal = 0;

    for (size_t i = 0; i < n; i++)
        events[i] = kind->encoding;
    const size_t copies = pmu->ops->validate(pmu, events, n, kinds->cpu, &refusal);
    if (copies == 0 && refusal == -EINVAL && leader) {
        const struct encoding pair[] = {*leader, kind->encoding};

        kind->leader = *leader;
        kind->bound = true;
        return pmu->ops->validate(pmu, pair, 2, kinds->cpu, &refusal) == 2 ? 0 : refusal;
    }
    if (copies == 0 || (copies < n && !errno_is_unsupported(refusal) && refusal != -ENOSPC))
        return refusal;
    /* Copies of one event share an extra register, so they prove nothing about it. */
    kind->plain = copies == n - 1 && !kind->encoding.config1 && !kind->encoding.config2;
    if (copies == n && kinds->gauge.counters >= PMU_GROUP_MAX / 2)
        kind->plain = true; /* free-running */
    if (copies == n && !kind->plain) {
        /* Either it has a fixed counter, or this driver checks no group at all. */
        for (size_t i = 0; i < n; i++)
            events[i] = kinds->filler;
        kind->plain = pmu->ops->validate(pmu, events, n, kinds->cpu, &refusal) == n;
    }
    return 0;
}

static struct kind *kinds_find(struct kinds *kinds, const struct encoding *event,
                               const struct encoding *leader)
{
    for (struct table_entry *entry =
             table_find(&kinds->by_encoding, table_key(event, sizeof *event));
         entry; entry = table_find_next(entry)) {
        struct kind *kind = CONTAINER_OF(entry, struct kind, entry);

        if (encoding_equal(&kind->encoding, event) &&
            (!kind->bound || (leader && encoding_equal(&kind->leader, leader))))
            return kind;
    }
    return NULL;
}

int kinds_take(struct kinds *kinds, const struct encoding *event, const struct encoding *leader,
               uint16_t *number, bool *bound)
{
    struct kind *kind = kinds_find(kinds, event, leader);

    if (!kind) {
        struct kind learnt = {.encoding = *event};
        const int error = kinds_examine(kinds, &learnt, leader);
        const int slot = error ? error : kinds_find_slot(kinds);

        if (slot < 0)
            return slot;
        kind = malloc(sizeof *kind);
        if (!kind)
            return -ENOMEM;
        *kind = learnt;
        kind->number = (uint16_t)(slot + 1);
        kinds->known[slot] = kind;
        table_add(&kinds->by_encoding, &kind->entry, table_key(event, sizeof *event));
    }
    kind->references += !kind->plain;
    *number = kind->plain ? KIND_PLAIN : kind->number;
    *bound = kind->bound;
    return 0;
}

void kinds_release(struct kinds *kinds, const struct load *load)
{
    for (size_t i = 0; i < load->n_kinds; i++)
        kinds->known[load->kinds[i] - 1]->references--;
}
