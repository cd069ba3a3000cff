/* SPDX-License-Identifier: MIT */
#include "daemon/sim/code.h"

#include "daemon/base/cleanup.h"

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

/* The branches of the loop that every task executes, in order. */
static const struct site {
    uint32_t kinds; /* the branch's type, and the privilege level of its destination */
    unsigned depth; /* the depth of the stack frame that a call creates or a return ends */
    bool from_kernel;
} sites[] = {
    {.kinds = PMUC_BRANCH_USER | CALL, .depth = 1},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_CONDITIONAL},
    {.kinds = PMUC_BRANCH_USER | INDIRECT_CALL, .depth = 2},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_INDIRECT_JUMP},
    {.kinds = PMUC_BRANCH_USER | CALL, .depth = 3},
    {.kinds = PMUC_BRANCH_KERNEL | PMUC_BRANCH_CONDITIONAL, .from_kernel = true},
    /* A return from an interrupt passes a user-only filter, and so leaks a kernel address. */
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .from_kernel = true},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 3},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_CONDITIONAL},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 2},
    {.kinds = PMUC_BRANCH_USER | PMUC_BRANCH_ANY_RETURN, .depth = 1},
};

_Static_assert(COUNT_OF(sites) == SIM_LOOP_BRANCHES, "code.h gives the length of the loop");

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

uint64_t sim_code_address(pid_t tid, uint64_t ran, bool in_kernel)
{
    return site_address(ran / SIM_BRANCH_INTERVAL % COUNT_OF(sites), tid, in_kernel);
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

struct pmuc_branch sim_code_branch(pid_t tid, size_t index)
{
    return (struct pmuc_branch){
        .from = site_address(index, tid, sites[index].from_kernel),
        .to = site_address(index, tid, sites[index].kinds & PMUC_BRANCH_KERNEL) + 1,
    };
}
