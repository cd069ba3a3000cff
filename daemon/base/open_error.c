/* SPDX-License-Identifier: MIT */
#include "daemon/base/open_error.h"

#include <string.h>

bool errno_is_unsupported(int error)
{
    return error == -ENOENT || error == -EINVAL || error == -EOPNOTSUPP || error == -ENODEV ||
           error == -ENXIO;
}

int errmsg_explain_open(int error, struct errmsg *errmsg)
{
    switch (error) {
    case -EACCES:
    case -EPERM:
        return errmsg_set(
            errmsg, -EACCES,
            "the kernel does not let this broker count that; (re)start pmubrokerd as root, "
            "or lower kernel.perf_event_paranoid (2 allows one's own processes in user "
            "mode, 1 kernel mode too, 0 whole CPUs)");
    case -EMFILE:
    case -ENFILE:
        return errmsg_set(errmsg, -EMFILE,
                          "the broker has run out of file descriptors; raise its limit, or ask for "
                          "fewer events or CPUs");
    case -EDQUOT:
        return errmsg_set(errmsg, error,
                          "over quota: this would take more of the broker's descriptors than "
                          "one user may have, by max_descriptors or as 5/8 of its RLIMIT_NOFILE; "
                          "ask for fewer events or CPUs");
    case -ENOMEM:
        return errmsg_no_memory(errmsg);
    case -ESRCH:
        return errmsg_set(errmsg, error, "the target does not exist, or has already exited");
    case -ENOSYS:
        return errmsg_set(errmsg, error, "this kernel, or this sandbox, has no perf_event_open");
    default:
        return errmsg_set(errmsg, error, "the kernel refused to open the events: %s",
                          strerror(-error));
    }
}
