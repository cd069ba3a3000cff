/* SPDX-License-Identifier: MIT */
#include "client/cli/top/feed.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/cli/complain.h"
#include "client/cli/flags.h"

#define RETRY_NS (250 * NS_PER_MS)

static struct {
    const char *socket;
    uint64_t interval_ns;
    int bell;
    struct pmuc_conn *conn; /* the thread's alone */
    pthread_mutex_t lock;   /* over what follows */
    struct feed_news latest;
    bool is_fresh;
} feed = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct feed_news feed_fetch(void)
{
    struct feed_news news = {0};
    struct pmuc_broker_info broker;

    if ((feed.conn || pmuc_connect(feed.socket, &feed.conn) == 0) &&
        pmuc_get_broker(feed.conn, &broker) == 0 && pmuc_get_status(feed.conn, &news.status) == 0) {
        snprintf(news.machine, sizeof news.machine, "%s", broker.machine);
        return news;
    }
    snprintf(news.trouble, sizeof news.trouble, "%s", pmuc_last_error());
    pmuc_disconnect(feed.conn);
    feed.conn = NULL;
    return news;
}

/* With no lease there are no notices, so the descriptor stirs only when the broker goes. */
static void feed_rest(void)
{
    const uint64_t ns = feed.conn ? feed.interval_ns : RETRY_NS;
    const struct timespec timeout = {(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
    struct pollfd broker = {.fd = feed.conn ? pmuc_fd(feed.conn) : -1, .events = POLLIN};

    ppoll(&broker, 1, &timeout, NULL);
}

static void *feed_run(void *unused)
{
    do {
        struct feed_news news = feed_fetch();

        pthread_mutex_lock(&feed.lock);
        if (feed.is_fresh)
            pmuc_snapshot_free(feed.latest.status);
        feed.latest = news;
        feed.is_fresh = true;
        pthread_mutex_unlock(&feed.lock);
        if (eventfd_write(feed.bell, 1) < 0)
            return unused;
        feed_rest();
    } while (true);
}

int feed_start(const char *socket, uint64_t interval_ns)
{
    sigset_t all, before;
    pthread_t thread;

    feed.socket = socket;
    feed.interval_ns = interval_ns;
    feed.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (feed.bell < 0)
        return complain_and(-EIO, "cannot make a descriptor to wait on: %s", strerror(errno));

    /* ncurses' handler for Ctrl-Z must run in the thread that draws. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int code = pthread_create(&thread, NULL, feed_run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0)
        return complain_and(-code, "cannot start a thread: %s", strerror(code));
    pthread_detach(thread);
    return feed.bell;
}

bool feed_take(struct feed_news *news)
{
    eventfd_t rings;

    if (eventfd_read(feed.bell, &rings) < 0)
        return false;
    pthread_mutex_lock(&feed.lock);
    const bool is_fresh = feed.is_fresh;
    if (is_fresh) {
        pmuc_snapshot_free(news->status);
        *news = feed.latest;
        feed.is_fresh = false;
    }
    pthread_mutex_unlock(&feed.lock);
    return is_fresh;
}
