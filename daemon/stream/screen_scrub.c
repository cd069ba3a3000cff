/* SPDX-License-Identifier: MIT */
/* Excluding the kernel from an event is not enough: its interrupt can still arrive there. */
#include <linux/perf_event.h>

#include "daemon/stream/screen_private.h"

static bool address_is_kernel(uint64_t address)
{
#ifdef __aarch64__
    /* The top byte can be a tag or a signature; this bit chooses the page tables. */
    if (address >> 55 & 1)
        return true;
#endif
    return address >> 63;
}

static void capture_scrub_chain(struct capture *capture, bool in_user)
{
    struct pmuc_record *record = &capture->record;
    uint32_t kept = 0;

    for (uint32_t f = 0; f < record->n_callchain; f++) {
        const uint64_t frame = record->callchain[f];
        const bool is_mark = frame >= (uint64_t)PERF_CONTEXT_MAX;

        if (is_mark)
            in_user = frame == (uint64_t)PERF_CONTEXT_USER;
        if (in_user && (is_mark || !address_is_kernel(frame)))
            capture->callchain[kept++] = frame;
    }
    record->callchain = capture->callchain;
    record->n_callchain = kept;
}

static void capture_scrub_branches(struct capture *capture)
{
    struct pmuc_record *record = &capture->record;
    uint32_t kept = 0;

    for (uint32_t b = 0; !(record->flags & PMUC_IN_GUEST) && b < record->n_branches; b++)
        if (!address_is_kernel(record->branches[b].from) &&
            !address_is_kernel(record->branches[b].to))
            capture->branches[kept++] = record->branches[b];
    record->branches = capture->branches;
    record->n_branches = kept;
}

void capture_scrub(struct capture *capture)
{
    struct pmuc_record *record = &capture->record;
    const bool in_user = !(record->flags & (PMUC_IN_KERNEL | PMUC_IN_GUEST));

    if (!in_user || address_is_kernel(record->ip))
        record->ip = 0;
    if ((record->flags & PMUC_IN_GUEST) || address_is_kernel(record->address))
        record->address = 0;
    capture_scrub_chain(capture, in_user);
    capture_scrub_branches(capture);
}
