/* SPDX-License-Identifier: MIT */
/* The README's demo, which checks its own figures and exits with 1 if one is wrong. */
#include "tests/support/harness.h"

SYSTEM_TEST(demo, shows_sharing_refusal_and_reclaim)
{
    need_watchpoints();

    struct outcome demo = process_run(0, "demo pmubrokerd");

    assert_contains(demo.out, machine_is_guest() ? "core PMU" : "Counting on");
    assert_contains(demo.out, "exact");
    assert_contains(demo.out, "refused");
    assert_contains(demo.out, "granted");
}
