/* SPDX-License-Identifier: MIT */
/* Excluding the kernel from an event is not enough: its interrupt can still arrive there. */
#include <linux/perf_event.h>

#include "daemon/stream/known_tasks.h"

static bool address_is_kernel(uint64_t address)
{
#ifdef __aarch64__
    /* The top byte can be a tag or a signature; this bit chooses the page tables. */
    if (address >> 55 & 1)
        return true;
#endif
    return address >> 63;
}

static void raw_record_scrub_chain(struct raw_record *raw, bool in_user)
{
    struct pmuc_record *record = &raw->record;
    uint32_t kept = 0;

    for (uint32_t f = 0; f < record->n_callchain; f++) {
        const uint64_t frame = record->callchain[f];
        const bool is_mark = frame >= (uint64_t)PERF_CONTEXT_MAX;

        if (is_mark)
            in_user = frame == (uint64_t)PERF_CONTEXT_USER;
        if (in_user && (is_mark || !address_is_kernel(frame)))
            raw->callchain[kept++] = frame;
    }
    record->callchain = raw->callchain;
    record->n_callchain = kept;
}

static void raw_record_scrub_branches(struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;
    uint32_t kept = 0;

    for (uint32_t b = 0; !(record->flags & PMUC_IN_GUEST) && b < record->n_branches; b++)
        if (!address_is_kernel(record->branches[b].from) &&
            !address_is_kernel(record->branches[b].to))
            raw->branches[kept++] = record->branches[b];
    record->branches = raw->branches;
    record->n_branches = kept;
}

void raw_record_scrub(struct raw_record *raw)
{
    struct pmuc_record *record = &raw->record;
    const bool in_user = !(record->flags & (PMUC_IN_KERNEL | PMUC_IN_GUEST));

    if (!in_user || address_is_kernel(record->ip))
        record->ip = 0;
    if ((record->flags & PMUC_IN_GUEST) || address_is_kernel(record->address))
        record->address = 0;
    raw_record_scrub_chain(raw, in_user);
    raw_record_scrub_branches(raw);
}
