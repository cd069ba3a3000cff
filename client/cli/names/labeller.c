/* SPDX-License-Identifier: MIT */
#include "client/cli/names/labeller.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/signals.h"
#include "pmuclient.h"
#include "proto/deadline.h"

#define RETRY_NS (250 * NS_PER_MS)
#define TIMEOUT_NS (30 * NS_PER_SECOND)
/* A standing lease keeps a removed cgroup's rows for this long. */
#define KEPT_NS (120 * NS_PER_SECOND)

struct labelling {
    uint64_t id;
    char *labels;
    uint64_t removed_ns; /* 0 while the cgroup exists */
    bool is_sent;
};

static struct {
    const char *socket;
    int event_fd;
    char last_message[512]; /* used only by the thread */
    pthread_mutex_t lock;   /* guards the fields below; only the thread removes an item */
    struct labelling *items;
    size_t count;
} labeller = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Prints `errmsg` only when it changes. "" means that all is well. */
static void labeller_report(const char *errmsg)
{
    if (strcmp(errmsg, labeller.last_message) == 0)
        return;
    print_error("%s", *errmsg ? errmsg : "the broker has the names again");
    snprintf(labeller.last_message, sizeof labeller.last_message, "%s", errmsg);
}

/* Drops the removed cgroups whose labels are no longer of use. */
static void labeller_prune(bool is_disconnected)
{
    size_t kept = 0;

    pthread_mutex_lock(&labeller.lock);
    for (size_t i = 0; i < labeller.count; i++) {
        struct labelling item = labeller.items[i];

        if (item.removed_ns && (item.is_sent || monotonic_ns() - item.removed_ns > KEPT_NS)) {
            free(item.labels);
        } else {
            item.is_sent &= !is_disconnected;
            labeller.items[kept++] = item;
        }
    }
    labeller.count = kept;
    pthread_mutex_unlock(&labeller.lock);
}

static int labeller_send(struct pmuc_conn *conn)
{
    int result = 0;

    pthread_mutex_lock(&labeller.lock);
    for (size_t i = 0; result == 0 && i < labeller.count; i++) {
        const struct labelling item = labeller.items[i];

        if (item.is_sent)
            continue;
        pthread_mutex_unlock(&labeller.lock);
        result = pmuc_label_cgroup(conn, item.id, item.labels);
        pthread_mutex_lock(&labeller.lock);
        labeller.items[i].is_sent = result == 0;
    }
    pthread_mutex_unlock(&labeller.lock);
    return result;
}

/* Returns when a call fails. With no lease, the connection is readable only if the broker goes. */
static void labeller_serve(struct pmuc_conn *conn)
{
    struct pollfd fds[] = {{labeller.event_fd, POLLIN, 0}, {pmuc_fd(conn), POLLIN, 0}};
    struct pmuc_notice notice;
    eventfd_t count;

    while (fds[1].fd >= 0 && pmuc_next_notice(conn, &notice) >= 0 && labeller_send(conn) == 0) {
        labeller_report("");
        labeller_prune(false);
        poll(fds, COUNT_OF(fds), -1);
        eventfd_read(labeller.event_fd, &count);
    }
}

static void *labeller_run(void *unused)
{
    const struct timespec pause = timespec_from_ns(RETRY_NS);

    do {
        struct pmuc_conn *conn;

        if (pmuc_connect_timeout(labeller.socket, TIMEOUT_NS, &conn) == 0)
            labeller_serve(conn);
        labeller_report(pmuc_last_error());
        pmuc_disconnect(conn);
        labeller_prune(true);
    } while (nanosleep(&pause, NULL) == 0 || errno == EINTR);
    return unused;
}

int labeller_start(const char *socket)
{
    pthread_t thread;

    labeller.socket = socket;
    labeller.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (labeller.event_fd < 0)
        return fail_with(-EIO, "cannot make a descriptor to wait on: %s", strerror(errno));

    /* Signals must wake the main thread. */
    const int code = signals_start_thread(&thread, labeller_run, NULL);
    if (code != 0)
        return fail_with(-code, "cannot start a thread: %s", strerror(code));
    pthread_detach(thread);
    return 0;
}

void labeller_set(uint64_t id, const char *labels)
{
    pthread_mutex_lock(&labeller.lock);
    ARRAY_APPEND(labeller.items, labeller.count,
                 (struct labelling){.id = id, .labels = xasprintf("%s", labels)});
    pthread_mutex_unlock(&labeller.lock);
    eventfd_write(labeller.event_fd, 1);
}

void labeller_forget(uint64_t id)
{
    pthread_mutex_lock(&labeller.lock);
    for (size_t i = 0; i < labeller.count; i++)
        if (labeller.items[i].id == id)
            labeller.items[i].removed_ns = monotonic_ns();
    pthread_mutex_unlock(&labeller.lock);
}
