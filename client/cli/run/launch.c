/* SPDX-License-Identifier: MIT */
#include "client/cli/run/launch.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/run/paranoid.h"

/* The child's one message: an errno of the mask, or else 0 with the listener. */
struct handover {
    int mask_errno;
    struct iovec vector;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void handover_init(struct handover *message, bool has_listener)
{
    *message = (struct handover){
        .vector = {&message->mask_errno, sizeof message->mask_errno},
        .header = {.msg_iov = &message->vector,
                   .msg_iovlen = 1,
                   .msg_control = message->control,
                   .msg_controllen = has_listener ? sizeof message->control : 0},
    };
}

static _Noreturn void launch_child(const struct launch *launch)
{
    const int mask_error = launch->masks_paranoid ? paranoid_mask() : 0;
    const int listener = mask_error ? -1 : filter_install(launch->range);
    struct handover message;

    handover_init(&message, listener >= 0);
    message.mask_errno = -mask_error;

    struct cmsghdr *rights = CMSG_FIRSTHDR(&message.header);
    if (rights) {
        *rights = (struct cmsghdr){CMSG_LEN(sizeof listener), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &listener, sizeof listener);
    }
    if (sendmsg(launch->child.fd, &message.header, MSG_NOSIGNAL) < 0 || listener < 0)
        _exit(EXIT_ERROR);
    close(listener);
    sigprocmask(SIG_SETMASK, &launch->signal_mask, NULL);
    child_exec(&launch->child, launch->argv);
}

/* Returns 0, a positive errno of the mask, or a negative errno after a message. */
static int launch_try(struct launch *launch)
{
    const int side = child_split(&launch->child, launch->argv);
    struct handover message;

    if (side < 0)
        return side;
    if (side == 0)
        launch_child(launch);
    handover_init(&message, true);

    const struct cmsghdr *rights = recvmsg(launch->child.fd, &message.header, MSG_CMSG_CLOEXEC) > 0
                                       ? CMSG_FIRSTHDR(&message.header)
                                       : NULL;
    if (rights) {
        memcpy(&launch->listener, CMSG_DATA(rights), sizeof launch->listener);
        return 0;
    }
    child_await(&launch->child);
    return message.mask_errno ? message.mask_errno : -EIO;
}

int launch_fork(struct launch *launch)
{
    const int result = launch_try(launch);

    if (result <= 0)
        return result;
    launch->mask_errno = result;
    launch->masks_paranoid = false;
    return launch_try(launch);
}
