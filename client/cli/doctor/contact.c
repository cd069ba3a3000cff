/* SPDX-License-Identifier: MIT */
#include "client/cli/doctor/contact.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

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

/* The library waits for as long as the broker lives, so a child that can be killed goes first. */
static bool broker_hangs(const char *path)
{
    int status = 0;

    signal(SIGCHLD, SIG_DFL);

    const pid_t child = fork();
    if (child == 0) {
        struct pmuc_conn *conn;
        sigset_t none;

        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGALRM, SIG_DFL);
        alarm(PATIENCE_SECONDS);
        if (pmuc_connect(path, &conn) == 0)
            pmuc_disconnect(conn);
        _exit(0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
           WTERMSIG(status) == SIGALRM;
}

void contact_make(struct contact *contact, const char *socket)
{
    const char *named = getenv("PMUBROKER_SOCKET");

    *contact = (struct contact){.path = named && *named ? named : PMUC_DEFAULT_SOCKET};
    if (socket)
        contact->path = socket;
    contact->pid = listener_find(contact->path);
    if (broker_hangs(contact->path)) {
        contact->error = -ETIMEDOUT;
        snprintf(contact->trouble, sizeof contact->trouble,
                 "the broker at %s has not answered in %d s", contact->path, PATIENCE_SECONDS);
        return;
    }
    contact->error = pmuc_connect(contact->path, &contact->conn);
    if (contact->error == 0)
        contact->error = pmuc_get_broker(contact->conn, &contact->info);
    if (contact->error == 0)
        contact->error = pmuc_get_status(contact->conn, &contact->status);
    if (contact->error < 0)
        snprintf(contact->trouble, sizeof contact->trouble, "%s", pmuc_last_error());
}

void contact_clear(struct contact *contact)
{
    pmuc_snapshot_free(contact->status);
    pmuc_disconnect(contact->conn);
    *contact = (struct contact){0};
}
