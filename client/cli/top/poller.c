/* SPDX-License-Identifier: MIT */
#include "client/cli/top/poller.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "proto/deadline.h"

#define RETRY_NS (250 * NS_PER_MS)

static struct {
    const char *socket;
    uint64_t interval_ns;
    int event_fd;
    struct pmuc_conn *conn; /* used only by the thread */
    pthread_mutex_t lock;   /* guards the fields below */
    struct poll_result latest;
    bool is_fresh;
} poller = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct poll_result poller_fetch(void)
{
    struct poll_result result = {0};
    struct pmuc_broker_info broker;

    if ((poller.conn || pmuc_connect(poller.socket, &poller.conn) == 0) &&
        pmuc_get_broker(poller.conn, &broker) == 0 &&
        pmuc_get_status(poller.conn, &result.status) == 0) {
        snprintf(result.machine, sizeof result.machine, "%s", broker.machine);
        return result;
    }
    snprintf(result.errmsg, sizeof result.errmsg, "%s", pmuc_last_error());
    pmuc_disconnect(poller.conn);
    poller.conn = NULL;
    return result;
}

/* top has no lease and so gets no notices. The descriptor wakes us only if the broker goes. */
static void poller_sleep(void)
{
    const struct timespec timeout = timespec_from_ns(poller.conn ? poller.interval_ns : RETRY_NS);
    struct pollfd broker = {.fd = poller.conn ? pmuc_fd(poller.conn) : -1, .events = POLLIN};

    ppoll(&broker, 1, &timeout, NULL);
}

static void *poller_run(void *unused)
{
    do {
        struct poll_result result = poller_fetch();

        pthread_mutex_lock(&poller.lock);
        if (poller.is_fresh)
            pmuc_snapshot_free(poller.latest.status);
        poller.latest = result;
        poller.is_fresh = true;
        pthread_mutex_unlock(&poller.lock);
        if (eventfd_write(poller.event_fd, 1) < 0)
            return unused;
        poller_sleep();
    } while (true);
}

int poller_start(const char *socket, uint64_t interval_ns)
{
    pthread_t thread;

    poller.socket = socket;
    poller.interval_ns = interval_ns;
    poller.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (poller.event_fd < 0)
        return fail_with(-EIO, "cannot make a descriptor to wait on: %s", strerror(errno));

    /* ncurses' handler for Ctrl-Z must run in the thread that draws. */
    const int code = signals_start_thread(&thread, poller_run, NULL);
    if (code != 0)
        return fail_with(-code, "cannot start a thread: %s", strerror(code));
    pthread_detach(thread);
    return poller.event_fd;
}

bool poller_take(struct poll_result *result)
{
    eventfd_t count;

    if (eventfd_read(poller.event_fd, &count) < 0)
        return false;
    pthread_mutex_lock(&poller.lock);
    const bool is_fresh = poller.is_fresh;
    if (is_fresh) {
        pmuc_snapshot_free(result->status);
        *result = poller.latest;
        poller.is_fresh = false;
    }
    pthread_mutex_unlock(&poller.lock);
    return is_fresh;
}
