/* SPDX-License-Identifier: MIT */
#include "daemon/server/errand.h"

#include <signal.h>
#include <sys/eventfd.h>

#include "daemon/server/server.h"

static void *errand_main(void *argument)
{
    struct errand *errand = argument;

    errand->run(errand);
    errand->has_run = true;
    eventfd_write(errand->server->errands_fd, 1);
    return NULL;
}

void errand_start(struct errand *errand, struct server *server)
{
    sigset_t all, old;

    errand->server = server;
    errand->has_run = false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    const int error = pthread_create(&errand->thread, NULL, errand_main, errand);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (!error) {
        list_append(&server->errands, &errand->link);
        return;
    }
    errand->run(errand);
    errand->done(errand);
}

void errands_collect(struct server *server, bool wait)
{
    eventfd_read(server->errands_fd, &(eventfd_t){0});
    do {
        list_each_safe(errand, &server->errands, struct errand, link) {
            if (!wait && !errand->has_run)
                continue;
            pthread_join(errand->thread, NULL);
            list_remove(&errand->link);
            errand->done(errand);
        }
    } while (wait && !list_is_empty(&server->errands));
}
