/* SPDX-License-Identifier: MIT */
#include "daemon/restart/ring_holder.h"

#include <errno.h>
#include <linux/close_range.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "daemon/base/cleanup.h"

/* This has the serving thread's TLS, so it makes only system calls that cannot fail. */
__attribute__((no_sanitize("address", "undefined"))) static int holder_main(void *keeper)
{
    syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
    syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    syscall(SYS_prctl, PR_SET_NAME, "pmubroker-rings", 0, 0, 0);
    while (syscall(SYS_getppid) == *(const pid_t *)keeper)
        syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
    return 0;
}

int ring_holder_start(int32_t *pidfd)
{
    static _Alignas(16) char stack[32 << 10];
    static pid_t keeper;
    sigset_t all, old;

    keeper = getppid();
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &old);

    const int pid =
        clone(holder_main, stack + sizeof stack,
              CLONE_VM | CLONE_FILES | CLONE_PARENT | CLONE_PIDFD | SIGCHLD, &keeper, pidfd);
    const int error = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &old, NULL);
    return error;
}

void ring_holder_end(int32_t *pidfd, bool wait)
{
    const int fd = *pidfd;

    if (fd < 0)
        return;
    syscall(SYS_pidfd_send_signal, fd, SIGKILL, NULL, 0);
    while (wait && poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1) < 0 && errno == EINTR)
        continue;
    *pidfd = -1;
    close(fd);
}
