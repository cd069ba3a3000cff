/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/contact.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/cli/flags.h"

enum {
    PATIENCE_SECONDS = 5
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

void contact_make(struct contact *contact, const char *socket)
{
    const char *named = getenv("PMUBROKER_SOCKET");

    *contact = (struct contact){.path = named && *named ? named : PMUC_DEFAULT_SOCKET};
    if (socket)
        contact->path = socket;
    contact->pid = listener_find(contact->path);
    contact->error =
        pmuc_connect_timeout(contact->path, PATIENCE_SECONDS * NS_PER_SECOND, &contact->conn);
    if (contact->error == 0)
        contact->error = pmuc_get_broker(contact->conn, &contact->info);
    if (contact->error == 0)
        contact->error = pmuc_get_status(contact->conn, &contact->status);
    if (contact->error == -ETIMEDOUT)
        snprintf(contact->trouble, sizeof contact->trouble,
                 "the broker at %s has not answered in %d s", contact->path, PATIENCE_SECONDS);
    else if (contact->error < 0)
        snprintf(contact->trouble, sizeof contact->trouble, "%s", pmuc_last_error());
}

void contact_clear(struct contact *contact)
{
    pmuc_snapshot_free(contact->status);
    pmuc_disconnect(contact->conn);
    *contact = (struct contact){0};
}
