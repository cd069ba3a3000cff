/* SPDX-License-Identifier: MIT */
#include "daemon/server/disposal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/lease/broker.h"
#include "daemon/server/errand.h"
#include "daemon/server/peer.h"
#include "daemon/server/server.h"

enum {
    DISPOSALS_MAX = 8, /* for one user at a time */
};

struct disposal {
    struct errand errand;
    struct ledger *ledger; /* may be NULL */
    size_t n;
    int fds[];
};

static void fds_close(const int *fds, size_t n)
{
    for (size_t i = 0; i < n; i++)
        close(fds[i]);
}

static void disposal_run(struct errand *errand)
{
    const struct disposal *disposal = CONTAINER_OF(errand, struct disposal, errand);

    fds_close(disposal->fds, disposal->n);
}

static void disposal_done(struct errand *errand)
{
    struct disposal *disposal = CONTAINER_OF(errand, struct disposal, errand);

    if (disposal->ledger)
        disposal->ledger->disposals--;
    ledgers_release(&errand->server->broker->ledgers, disposal->ledger);
    free(disposal);
}

/* Most requests bring just a pidfd, whose close is quick. */
static bool fd_is_pidfd(int fd)
{
    return syscall(SYS_pidfd_send_signal, fd, 0, NULL, 0) == 0 || errno == EPERM || errno == ESRCH;
}

void peer_dispose(struct peer *peer, const int *fds, size_t n)
{
    const bool is_quick = n == 0 || (n == 1 && fd_is_pidfd(fds[0]));
    struct disposal *disposal = is_quick ? NULL : malloc(sizeof *disposal + n * sizeof *fds);

    if (!disposal) {
        fds_close(fds, n);
        return;
    }
    *disposal = (struct disposal){{.run = disposal_run, .done = disposal_done}, peer->ledger, n};
    memcpy(disposal->fds, fds, n * sizeof *fds);
    if (peer->ledger) {
        peer->ledger->references++;
        peer->ledger->disposals++;
    }
    errand_start(&disposal->errand, peer->server);
}

bool peer_awaits_disposal(const struct peer *peer)
{
    return peer->ledger && peer->ledger->disposals >= DISPOSALS_MAX;
}
