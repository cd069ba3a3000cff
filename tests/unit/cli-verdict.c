/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>
#include <errno.h>

#include "client/cli/doctor/selftest.h"

#define assert_verdict(name, ...)                                                                  \
    cr_assert_str_eq(verdict_name(verdict_of(&(struct trial){__VA_ARGS__})), name)

Test(verdict, a_guest_that_counts_395_of_billions_is_implausible)
{
    assert_verdict("implausible", 0, 3500000000, 395, 1000000000, 1000000000);
    assert_verdict("working", 0, 3500000000, 3500000395, 1000000000, 1000000000);
}

Test(verdict, a_whole_count_has_bounds)
{
    assert_verdict("implausible", 0, 1000, 0, 50, 50);
    assert_verdict("implausible", 0, 1000, 899, 50, 50);
    assert_verdict("working", 0, 1000, 900, 50, 50);
    assert_verdict("working", 0, 1000, 1500, 50, 50);
    assert_verdict("implausible", 0, 1000, 1501, 50, 50);
    assert_verdict("implausible", 0, 1000, UINT64_MAX, 50, 50);
}

Test(verdict, a_busy_pmu_is_not_condemned)
{
    assert_verdict("busy", 0, 3500000000, 395, 1000000000, 100);
    assert_verdict("busy", 0, 1000, 0, 50, 0);
    assert_verdict("busy", 0, 1000, 0, 0, 0);
    assert_verdict("busy", .error = -EBUSY);
    assert_verdict("busy", .error = -ENOSPC);
}

Test(verdict, a_refusal_is_not_an_absence)
{
    assert_verdict("absent", .error = -ENOENT);
    assert_verdict("absent", .error = -ENODEV);
    assert_verdict("absent", .error = -EOPNOTSUPP);
    assert_verdict("unknown", .error = -EACCES);
    assert_verdict("unknown", .error = -EPERM);
    assert_verdict("unknown", .error = -ENOSYS);
}
