/* SPDX-License-Identifier: MIT */
/* What the tests of `pmuctl run` need of the kernel. */
#ifndef TESTS_SUPPORT_RUN_H
#define TESTS_SUPPORT_RUN_H

#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "tests/support/harness.h"

/* A kernel that knows SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV goes on to fault on the program. */
static inline void need_run(void)
{
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER | 1 << 5, NULL);
    if (errno == EFAULT)
        return;
    assert_contains(process_run(125, "pmuctl run true").err, "Linux 5.19");
    harness_skip("pmuctl run needs Linux 5.19");
}

#endif
