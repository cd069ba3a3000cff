/* SPDX-License-Identifier: MIT */
#include "client/cli/common/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

#define DAEMON_NAME "pmubrokerd"

static int broker_greeted(struct broker *broker, int result)
{
    return print_if_failed(result < 0 ? result : pmuc_get_broker(broker->conn, &broker->info));
}

int broker_open(struct broker *broker, const char *socket, uint64_t timeout_ns)
{
    return broker_greeted(broker, pmuc_connect_timeout(socket, timeout_ns, &broker->conn));
}

static bool broker_is_expected(const char *socket)
{
    const char *named = getenv("PMUBROKER_SOCKET");

    return socket || (named && *named) || access(PMUC_DEFAULT_SOCKET, F_OK) == 0 || errno != ENOENT;
}

/* Returns the daemon that was built or installed with this pmuctl, or else its name for PATH. */
static const char *daemon_find(char *path, size_t size)
{
    static const char *const directories[] = {".", "../sbin"};
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof self - 1) <= 0)
        return DAEMON_NAME;

    const char *directory = dirname(self);
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        int length = snprintf(path, size, "%s/%s/" DAEMON_NAME, directory, directories[i]);

        if ((size_t)length < size && access(path, X_OK) == 0)
            return path;
    }
    return DAEMON_NAME;
}

static int daemon_spawn(struct broker *broker, int fd)
{
    char path[PATH_MAX];
    char number[16];
    char *argv[] = {DAEMON_NAME, "--private", number, NULL};
    const char *program = daemon_find(path, sizeof path);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;

    snprintf(number, sizeof number, "%d", fd);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* In its own session the broker survives Ctrl-C, so the final counts can still be read. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    /* Duplicating a descriptor onto itself clears close-on-exec, in the child alone. */
    int code = posix_spawn_file_actions_adddup2(&actions, fd, fd);
    if (code == 0 && broker->is_quiet)
        code = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (code == 0)
        code = posix_spawnp(&broker->private_pid, program, &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0)
        print_error("no broker is running, and a private one cannot start: %s: %s; put " DAEMON_NAME
                    " beside pmuctl or on PATH, or name a running broker with --socket",
                    program, strerror(code));
    return -code;
}

int broker_open_or_start(struct broker *broker, const char *socket)
{
    const int on = 1;
    int ends[2];

    if (broker_is_expected(socket))
        return broker_open(broker, socket, 0);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_with(-EIO, "cannot make a socket for a private broker: %s", strerror(errno));
    /* The broker needs SO_PASSCRED, and could not set it before pmuctl sends its first packet. */
    setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &on, sizeof on);

    int result = daemon_spawn(broker, ends[1]);
    close(ends[1]);
    if (result < 0) {
        close(ends[0]);
        return result;
    }
    return broker_greeted(broker, pmuc_connect_fd(ends[0], &broker->conn));
}

void broker_close(struct broker *broker)
{
    pmuc_disconnect(broker->conn);
    while (broker->private_pid > 0 && waitpid(broker->private_pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    *broker = (struct broker){0};
}
