/* SPDX-License-Identifier: MIT */
#include "daemon/sim/lbr.h"

#include <errno.h>

int lbr_check(const struct pmu_model *pmu, uint32_t filter)
{
    if (filter && (!pmu || pmu->recorder == RECORDER_NONE))
        return -EOPNOTSUPP;
    return (filter & PMUC_BRANCH_CALL_STACK) && pmu->recorder != RECORDER_INTEL ? -EOPNOTSUPP : 0;
}

/* Whenever Arm's driver enables the PMU, it clears the recorder and merges all running filters. */
static void lbr_merge_filters(struct lbr *lbr, const struct hw_events *hw_events)
{
    lbr->stack.n = 0;
    lbr->filter = 0;
    for (size_t e = 0; e < hw_events->n; e++)
        lbr->filter |= hw_events->constraints[e]->branches;
}

/* The x86 drivers clear the recorder only when its first user is an event that has never run. */
void lbr_add(struct lbr *lbr, const struct hw_events *hw_events, uint32_t filter, bool has_run)
{
    if (!filter)
        return;
    if (!lbr->users++ && !has_run)
        lbr->stack.n = 0;
    lbr->filter = filter;
    if (hw_events->pmu->recorder == RECORDER_ARM)
        lbr_merge_filters(lbr, hw_events);
}

void lbr_remove(struct lbr *lbr, const struct hw_events *hw_events, uint32_t filter)
{
    if (!filter)
        return;
    lbr->users--;
    if (hw_events->pmu->recorder == RECORDER_ARM)
        lbr_merge_filters(lbr, hw_events);
}

static bool lbr_keeps_calls(const struct lbr *lbr)
{
    return lbr->users && (lbr->filter & PMUC_BRANCH_CALL_STACK);
}

void lbr_switch_out(const struct lbr *lbr, struct lbr_stack *calls)
{
    *calls = lbr_keeps_calls(lbr) ? lbr->stack : (struct lbr_stack){0};
}

/*
 * The kernel calls the driver only while the recorder has a user. Otherwise the previous task's
 * branches stay in the recorder.
 */
void lbr_switch_in(struct lbr *lbr, const struct lbr_stack *calls)
{
    if (lbr_keeps_calls(lbr))
        lbr->stack = *calls;
    else if (lbr->users)
        lbr->stack.n = 0;
}

static void lbr_take_branch(struct lbr *lbr, pid_t tid, size_t index)
{
    const struct pmuc_branch branch = sim_code_branch(tid, index);
    struct lbr_stack *stack = &lbr->stack;

    if (sim_address_passes(branch.to, lbr->filter)) {
        memmove(stack->entries + 1, stack->entries, (SIM_BRANCHES - 1) * sizeof *stack->entries);
        stack->entries[0] = branch;
        stack->n += stack->n < SIM_BRANCHES;
    } else if (lbr_keeps_calls(lbr) && sim_address_depth(branch.to) && stack->n) {
        memmove(stack->entries, stack->entries + 1, --stack->n * sizeof *stack->entries);
    }
}

void lbr_run(struct lbr *lbr, pid_t tid, uint64_t from, uint64_t to)
{
    const uint64_t loop = SIM_LOOP_BRANCHES, end = to / SIM_BRANCH_INTERVAL;
    uint64_t next = from / SIM_BRANCH_INTERVAL;

    /* Skip whole rounds of the loop whose branches would be overwritten anyway. */
    if ((end - next) / loop > SIM_BRANCHES)
        next += ((end - next) / loop - SIM_BRANCHES) * loop;
    for (; lbr->users && next < end; next++)
        lbr_take_branch(lbr, tid, next % loop);
}

struct lbr_stack lbr_read(const struct lbr *lbr, const struct pmu_model *pmu, uint32_t filter)
{
    struct lbr_stack read = {0};

    for (unsigned e = 0; filter && e < lbr->stack.n; e++)
        if (pmu->recorder != RECORDER_ARM || sim_address_passes(lbr->stack.entries[e].to, filter))
            read.entries[read.n++] = lbr->stack.entries[e];
    return read;
}
