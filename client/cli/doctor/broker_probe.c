/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/broker_probe.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/cli/common/status_view.h"
#include "proto/deadline.h"

/* The broker replaces a hung serving process after 10 s. */
enum {
    TIMEOUT_SECONDS = 20
};

static pid_t listener_find(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer = {0};
    socklen_t size = sizeof peer;

    if (strlen(path) >= sizeof address.sun_path)
        return 0;
    memcpy(address.sun_path, path, strlen(path));

    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return 0;
    if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    close(fd);
    return peer.pid;
}

void broker_probe_run(struct broker_probe *probe, const char *socket)
{
    const char *named = getenv("PMUBROKER_SOCKET");

    *probe = (struct broker_probe){.path = named && *named ? named : PMUC_DEFAULT_SOCKET};
    if (socket)
        probe->path = socket;
    probe->pid = listener_find(probe->path);
    probe->error = pmuc_connect_timeout(probe->path, TIMEOUT_SECONDS * NS_PER_SECOND, &probe->conn);
    if (probe->error == 0)
        probe->error = pmuc_get_broker(probe->conn, &probe->info);
    if (probe->error == 0)
        probe->error = pmuc_get_status(probe->conn, &probe->status);
    if (probe->error == 0 && probe->pid)
        probe->serving_pid = (pid_t)status_view_total(probe->status, "pid");
    if (probe->error == -ETIMEDOUT)
        snprintf(probe->errmsg, sizeof probe->errmsg, "the broker at %s has not answered in %d s",
                 probe->path, TIMEOUT_SECONDS);
    else if (probe->error < 0)
        snprintf(probe->errmsg, sizeof probe->errmsg, "%s", pmuc_last_error());
}
