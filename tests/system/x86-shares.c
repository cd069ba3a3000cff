/* SPDX-License-Identifier: MIT */
/* Two users' shares of a fixed counter or an offcore register, which are scarcer than the rest. */
#include "tests/support/x86.h"

#define BOBS_TOPDOWN "{" TOPDOWN "}:u"

static struct pmuc_conn *alice, *bob;

static void setup(unsigned traits)
{
    need_x86(traits);
    broker_start_with("[defaults]\nallow = own-tasks, raw, system, kernel\nmax_pinned = 8\n", "");
    alice = client_connect_as(ALICE);
    bob = client_connect_as(BOB);
}

static void alice_monitors(const char *events)
{
    client_reserve(alice, .events = events, .scope = PMUC_SYSTEM);
}

/* The share that `status` shows for this user must be the share that the user gets. */
static double bobs_share(const char *events, unsigned min_share)
{
    const struct puppet job = puppet_start_under(as_user(BOB));
    struct pmuc_lease *lease =
        client_reserve(bob, .events = events, .pid = job.pid, .min_share = min_share);
    const double due = cgroup_lease_info(pmuc_lease_id(lease)).share;

    puppet_do(job, "loop 400000000");

    const struct pmuc_count count = client_read(lease, 0);
    const double share = (double)count.running_ns / (double)count.enabled_ns;

    cr_assert_float_eq(share, due, 0.06, "he was due %.3f, and got %.3f", due, share);
    assert_ok(pmuc_release(lease));
    return share;
}

SYSTEM_TEST(x86_shares, one_offcore_value_beside_eight_keeps_a_register)
{
    setup(X86_INTEL);
    alice_monitors(x86_offcores(0, 8));
    cr_assert_gt(bobs_share(x86_offcores(20, 1), 0), 0.95);
}

SYSTEM_TEST(x86_shares, topdown_beside_four_leases_has_half_or_its_minimum)
{
    static const char *const metrics[] = {"retiring", "bad-spec", "fe-bound", "be-bound"};

    setup(X86_TOPDOWN);
    for (size_t m = 0; m < 4; m++)
        alice_monitors(text("{slots,topdown-%s}", metrics[m]));
    assert_near(bobs_share(BOBS_TOPDOWN, 0), 0.5, 0.1);
    cr_assert_geq(bobs_share(BOBS_TOPDOWN, 50), 0.5);
    cr_assert_geq(bobs_share(BOBS_TOPDOWN, 90), 0.9);
}

SYSTEM_TEST(x86_shares, ref_cycles_beside_four_spellings_has_half)
{
    setup(X86_ONE_REF_CYCLES);
    alice_monitors("ref-cycles,ref-cycles:k,ref-cycles:H,ref-cycles:G");
    assert_near(bobs_share("ref-cycles:u", 0), 0.5, 0.1);
}
