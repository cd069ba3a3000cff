/* SPDX-License-Identifier: MIT */
#include "client/cli/run/filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif

enum {
    RANGE_END_MAX = 65536, /* a fork copies the descriptor table up to its highest number */
    FLAG_WAIT_KILLABLE_RECV = 1 << 5,
};

/* The instructions that the filter jumps to. */
enum label {
    AT_PRCTL = 10,
    AT_FCNTL = 13,
    AT_IOCTL = 16,
    AT_RANGE = 19,
    AT_TRAP = 22,
    AT_ALLOW = 23,
};

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define JUMP(at, test, value, yes, no)                                                             \
    [at] = BPF_JUMP(BPF_JMP | (test) | BPF_K, (uint32_t)(value), (yes) - (at)-1, (no) - (at)-1)

struct fd_range fd_range_choose(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    const int end = limit.rlim_max < RANGE_END_MAX ? (int)limit.rlim_max : RANGE_END_MAX;
    return (struct fd_range){end - end / 4, end};
}

static int filter_explain(int code)
{
    if (code == EBUSY)
        return fail_with(-code,
                         "a seccomp listener already watches this process, and the kernel "
                         "allows only one; do not start 'pmuctl run' inside another, or in a "
                         "container that intercepts system calls");
    if (code == EINVAL || code == ENOSYS)
        return fail_with(-code,
                         "'pmuctl run' needs Linux 5.19 or later with seccomp filters, since "
                         "on older kernels a signal can corrupt a trapped call; use 'pmuctl "
                         "stat', or 'pmuctl hold' for another tool");
    return fail_with(-code, "cannot install a seccomp filter: %s; is seccomp forbidden here?",
                     strerror(code));
}

int filter_install(struct fd_range range)
{
    /* The kernel skips the filter for a call that it allows without a look at the arguments. */
    const int at_proxied_calls = range.first < range.end ? 4 : AT_ALLOW;
    struct sock_filter code[] = {
        LOAD(arch),
        JUMP(1, BPF_JEQ, OWN_ARCH, 2, AT_ALLOW),
        LOAD(nr),
        JUMP(3, BPF_JEQ, SYS_perf_event_open, AT_TRAP, (uint8_t)at_proxied_calls),
        JUMP(4, BPF_JEQ, SYS_read, AT_RANGE, 5),
        JUMP(5, BPF_JEQ, SYS_dup, AT_RANGE, 6),
        JUMP(6, BPF_JEQ, SYS_ioctl, AT_IOCTL, 7),
        JUMP(7, BPF_JEQ, SYS_fcntl, AT_FCNTL, 8),
        JUMP(8, BPF_JEQ, SYS_close, AT_RANGE, 9),
        JUMP(9, BPF_JEQ, SYS_prctl, AT_PRCTL, AT_ALLOW),
        [AT_PRCTL] = LOAD(args[0]),
        JUMP(11, BPF_JEQ, PR_TASK_PERF_EVENTS_DISABLE, AT_TRAP, 12),
        JUMP(12, BPF_JEQ, PR_TASK_PERF_EVENTS_ENABLE, AT_TRAP, AT_ALLOW),
        [AT_FCNTL] = LOAD(args[1]),
        JUMP(14, BPF_JEQ, F_DUPFD, AT_RANGE, 15),
        JUMP(15, BPF_JEQ, F_DUPFD_CLOEXEC, AT_RANGE, AT_ALLOW),
        [AT_IOCTL] = LOAD(args[1]),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xff00),
        JUMP(18, BPF_JEQ, '$' << 8, AT_RANGE, AT_ALLOW),
        [AT_RANGE] = LOAD(args[0]),
        JUMP(20, BPF_JGE, range.first, 21, AT_ALLOW),
        JUMP(21, BPF_JGE, range.end, AT_ALLOW, AT_TRAP),
        [AT_TRAP] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        [AT_ALLOW] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(code), code};
    /* Without SPEC_ALLOW, the kernel may turn on mitigations that slow the command. */
    const unsigned long flags =
        SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | FLAG_WAIT_KILLABLE_RECV;
    long listener = geteuid() ? -1 : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);

    /* Only CAP_SYS_ADMIN may filter a process whose setuid programs still gain privilege. */
    if (listener < 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    return listener < 0 ? filter_explain(errno) : (int)listener;
}
