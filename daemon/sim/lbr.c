/* SPDX-License-Identifier: MIT */
#include "daemon/sim/lbr.h"

#include <errno.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/sim/state.h"

/* Far slower than real code, so that what is left in a recorder stays long enough to be seen. */
#define BRANCH_GAP (20 * MICROSECOND)

#define USER_TEXT UINT64_C(0x100000000000)
#define KERNEL_TEXT UINT64_C(0xffff800000000000)

enum {
    THREAD_SHIFT = 20,
    THREAD_MASK = (1 << 22) - 1,
    SITE_SHIFT = 8,

    CALL = PMUC_BRANCH_ANY_CALL | PMUC_BRANCH_CALL,
    INDIRECT_CALL = PMUC_BRANCH_ANY_CALL | PMUC_BRANCH_INDIRECT_CALL,
    LEVELS = PMUC_BRANCH_USER | PMUC_BRANCH_KERNEL,
};

/* Every task goes round this loop. */
static const struct site {
    uint32_t kinds; /* with the level of its destination */
    unsigned depth; /* of the frame that a call makes or a return ends */
    bool from_kernel;
} sites[] = {
    {.kinds = PMUC_BRANCH_USER | CALL, .depth = 1},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_CONDITIONAL},
    {.kinds = PMUC_BRANCH_USER | INDIRECT_CALL, .depth = 2},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_INDIRECT_JUMP},
    {.kinds = PMUC_BRANCH_USER | CALL, .depth = 3},
    {.kinds = PMUC_BRANCH_KERNEL | PMUC_BRANCH_CONDITIONAL, .from_kernel = true},
    /* The way back from an interrupt passes a user filter, with its kernel address. */
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .from_kernel = true},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 3},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_CONDITIONAL},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 2},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 1},
};

static uint64_t site_address(size_t site, pid_t tid, bool in_kernel)
{
    return (in_kernel ? KERNEL_TEXT : USER_TEXT) | (uint64_t)tid << THREAD_SHIFT |
           site << SITE_SHIFT;
}

static const struct site *site_at(uint64_t address)
{
    return &sites[(address % (1 << THREAD_SHIFT) >> SITE_SHIFT) % COUNT_OF(sites)];
}

static bool site_passes(const struct site *site, uint32_t filter)
{
    if (!(site->kinds & filter & LEVELS))
        return false;
    if (filter & PMUC_BRANCH_CALL_STACK)
        return site->depth && (site->kinds & PMUC_BRANCH_ANY_CALL);
    return (filter & PMUC_BRANCH_ANY) || (site->kinds & filter & ~(uint32_t)LEVELS);
}

uint64_t code_address(pid_t tid, uint64_t ran, bool in_kernel)
{
    return site_address(ran / BRANCH_GAP % COUNT_OF(sites), tid, in_kernel);
}

pid_t sim_address_thread(uint64_t address)
{
    return (pid_t)(address >> THREAD_SHIFT & THREAD_MASK);
}

unsigned sim_address_depth(uint64_t address)
{
    return site_at(address)->depth;
}

bool sim_address_passes(uint64_t address, uint32_t filter)
{
    return site_passes(site_at(address), filter);
}

int lbr_check(const struct unit *unit, uint32_t filter)
{
    if (filter && (!unit || unit->recorder == RECORDER_NONE))
        return -EOPNOTSUPP;
    return (filter & PMUC_BRANCH_CALL_STACK) && unit->recorder != RECORDER_INTEL ? -EOPNOTSUPP : 0;
}

/* Arm's driver starts afresh, with every running event's filter, whenever it enables the PMU. */
static void lbr_merge_filters(struct seat *seat)
{
    seat->lbr.stack.n = 0;
    seat->lbr.filter = 0;
    for (size_t e = 0; e < seat->bank.n; e++)
        seat->lbr.filter |= seat->bank.needs[e]->branches;
}

/* On x86 only an event that has never run wipes the recorder, and only if it is the first. */
void lbr_add(struct seat *seat, const struct sim_event *event)
{
    if (!event->need.branches)
        return;
    if (!seat->lbr.users++ && !event->own.running)
        seat->lbr.stack.n = 0;
    seat->lbr.filter = event->need.branches;
    if (seat->bank.unit->recorder == RECORDER_ARM)
        lbr_merge_filters(seat);
}

void lbr_remove(struct seat *seat, const struct sim_event *event)
{
    if (!event->need.branches)
        return;
    seat->lbr.users--;
    if (seat->bank.unit->recorder == RECORDER_ARM)
        lbr_merge_filters(seat);
}

static bool lbr_keeps_calls(const struct lbr *lbr)
{
    return lbr->users && (lbr->filter & PMUC_BRANCH_CALL_STACK);
}

void lbr_switch_out(struct seat *seat)
{
    seat->task->calls = lbr_keeps_calls(&seat->lbr) ? seat->lbr.stack : (struct lbr_stack){0};
}

/* With no user the driver is not called, so the last task's branches stay. */
void lbr_switch_in(struct seat *seat)
{
    if (lbr_keeps_calls(&seat->lbr))
        seat->lbr.stack = seat->task->calls;
    else if (seat->lbr.users)
        seat->lbr.stack.n = 0;
}

static void lbr_take_branch(struct lbr *lbr, pid_t tid, size_t index)
{
    const struct site *site = &sites[index];
    struct lbr_stack *stack = &lbr->stack;

    if (site_passes(site, lbr->filter)) {
        memmove(stack->entries + 1, stack->entries, (SIM_BRANCHES - 1) * sizeof *stack->entries);
        stack->entries[0] = (struct pmuc_branch){
            .from = site_address(index, tid, site->from_kernel),
            .to = site_address(index, tid, site->kinds & PMUC_BRANCH_KERNEL) + 1,
        };
        stack->n += stack->n < SIM_BRANCHES;
    } else if (lbr_keeps_calls(lbr) && site->depth && stack->n) {
        memmove(stack->entries, stack->entries + 1, --stack->n * sizeof *stack->entries);
    }
}

void lbr_run(struct lbr *lbr, pid_t tid, uint64_t from, uint64_t to)
{
    const uint64_t loop = COUNT_OF(sites), end = to / BRANCH_GAP;
    uint64_t next = from / BRANCH_GAP;

    /* More rounds of the loop than this leave the same behind. */
    if ((end - next) / loop > SIM_BRANCHES)
        next += ((end - next) / loop - SIM_BRANCHES) * loop;
    for (; lbr->users && next < end; next++)
        lbr_take_branch(lbr, tid, next % loop);
}

struct lbr_stack lbr_read(const struct lbr *lbr, const struct unit *unit, uint32_t filter)
{
    struct lbr_stack read = {0};

    for (unsigned e = 0; filter && e < lbr->stack.n; e++)
        if (unit->recorder != RECORDER_ARM || sim_address_passes(lbr->stack.entries[e].to, filter))
            read.entries[read.n++] = lbr->stack.entries[e];
    return read;
}
