/* SPDX-License-Identifier: MIT */
/* The public calls on a connection: connecting, disconnecting, notices and administration. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/lib/call.h"
#include "client/lib/lease.h"
#include "client/lib/sized.h"
#include "client/lib/target.h"
#include "proto/count.h"
#include "proto/deadline.h"

enum {
    CONNECT_ATTEMPTS = 3
};

static int socket_prepare(int fd)
{
    int type = 0;
    socklen_t size = sizeof type;

    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0 || type != SOCK_SEQPACKET)
        return error_set(-EINVAL, "descriptor %d is not a SOCK_SEQPACKET socket", fd);
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ||
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK) < 0)
        return error_from_errno("set up the broker's socket");
    return 0;
}

static struct pmuc_conn *conn_new(int fd)
{
    struct pmuc_conn *conn = calloc(1, sizeof *conn);

    if (!conn)
        return NULL;
    conn->unforked =
        mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (conn->unforked == MAP_FAILED) {
        free(conn);
        return NULL;
    }
    /* If a sandbox forbids madvise(), the pid still detects forks within one pid namespace. */
    conn->is_wiped_on_fork = madvise(conn->unforked, sizeof(bool), MADV_WIPEONFORK) == 0;
    *conn->unforked = true;
    conn->fd = fd;
    conn->owner = getpid();
    pthread_mutex_init(&conn->lock, NULL);
    notice_queue_init(&conn->notices);
    return conn;
}

static int conn_greet(struct pmuc_conn *conn)
{
    int pidfd = process_open(getpid());
    struct call call = {.type = WIRE_HELLO, .fd = &pidfd, .store = &conn->hello};
    int result = call_run(conn, &call);

    if (pidfd >= 0)
        close(pidfd);
    if (result == 0 && store_count(&conn->hello, RECORD_BROKER) == 0)
        return error_set(-EPROTO, "the other end did not introduce itself as pmubrokerd; check "
                                  "the socket's path");
    return result;
}

static int conn_open(int fd, uint64_t timeout_ns, struct pmuc_conn **conn)
{
    int result = conn ? socket_prepare(fd) : error_null("the place for the connection");
    struct pmuc_conn *made = result == 0 ? conn_new(fd) : NULL;

    if (conn)
        *conn = NULL;
    if (!made) {
        close(fd);
        return result < 0 ? result : error_set(-ENOMEM, "out of memory for a connection");
    }
    made->timeout_ns = timeout_ns;
    result = conn_greet(made);
    if (result < 0)
        pmuc_disconnect(made);
    else
        *conn = made;
    return result;
}

int pmuc_connect_fd(int fd, struct pmuc_conn **conn)
{
    return conn_open(fd, 0, conn);
}

static int connect_explain(int code, const char *path)
{
    switch (code) {
    case ENOENT:
        return error_set(-code,
                         "no broker at %s: there is no such socket; start pmubrokerd, or name its "
                         "socket in PMUBROKER_SOCKET",
                         path);
    case ECONNREFUSED:
        return error_set(-code,
                         "no broker is listening on %s: it has stopped or died, or that is "
                         "not its socket; start pmubrokerd",
                         path);
    case EACCES:
    case EPERM:
        return error_set(-EACCES,
                         "permission denied on the broker's socket %s; ask an admin for access to "
                         "the socket and its directory",
                         path);
    case ETIMEDOUT:
        return error_set(-code,
                         "the broker at %s did not answer in time, and takes no more connections; "
                         "see its log, and restart it if it is stuck",
                         path);
    case EPROTOTYPE:
        return error_set(-code, "%s is some other program's socket; check the path", path);
    default:
        errno = code;
        return error_set(-code, "cannot connect to the broker at %s: %m", path);
    }
}

/* connect() blocks while the listener's backlog is full, and SO_SNDTIMEO limits that wait. */
static int socket_connect(int fd, const struct sockaddr_un *address, uint64_t timeout_ns)
{
    const uint64_t deadline = saturating_add(monotonic_ns(), timeout_ns);

    for (;;) {
        const struct timespec left = deadline_left(deadline);
        const struct timeval limit = {left.tv_sec, left.tv_nsec / 1000};

        if (timeout_ns) {
            /* To SO_SNDTIMEO, a time of 0 means no limit. */
            const bool is_spent = !limit.tv_sec && !limit.tv_usec;

            if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO,
                           is_spent ? &(struct timeval){.tv_usec = 1} : &limit, sizeof limit) < 0)
                return -errno;
        }
        if (connect(fd, (const struct sockaddr *)address, sizeof *address) == 0)
            return 0;
        if (errno != EINTR && errno != EAGAIN)
            return -errno;
        if (timeout_ns && !left.tv_sec && !left.tv_nsec)
            return -ETIMEDOUT;
    }
}

static int conn_dial(const struct sockaddr_un *address, uint64_t timeout_ns,
                     struct pmuc_conn **conn)
{
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_from_errno("make a socket");

    int result = socket_connect(fd, address, timeout_ns);
    if (result < 0) {
        close(fd);
        return connect_explain(-result, address->sun_path);
    }
    return conn_open(fd, timeout_ns, conn);
}

int pmuc_connect_timeout(const char *path, uint64_t timeout_ns, struct pmuc_conn **conn)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (!conn)
        return error_null("the place for the connection");
    *conn = NULL;
    if (!path) {
        path = secure_getenv("PMUBROKER_SOCKET");
        if (!path || !*path)
            path = PMUC_DEFAULT_SOCKET;
    }

    size_t length = strlen(path);
    if (length == 0)
        return error_set(-EINVAL, "the socket's path is empty");
    if (length >= sizeof address.sun_path)
        return error_set(-ENAMETOOLONG, "the socket's path is over the limit of %zu bytes: %s",
                         sizeof address.sun_path - 1, path);
    memcpy(address.sun_path, path, length + 1);

    /* A broker that crashes just after accept() closes the connection without a greeting. */
    int result = -ECONNRESET;
    for (int attempt = 0; attempt < CONNECT_ATTEMPTS && result == -ECONNRESET; attempt++)
        result = conn_dial(&address, timeout_ns, conn);
    return result;
}

int pmuc_connect(const char *path, struct pmuc_conn **conn)
{
    return pmuc_connect_timeout(path, 0, conn);
}

void pmuc_disconnect(struct pmuc_conn *conn)
{
    if (!conn)
        return;
    while (conn->leases)
        lease_free(conn->leases);
    if (conn_is_mine(conn)) {
        /* Use shutdown(), since the broker sees no close() while a forked child has the socket. */
        shutdown(conn->fd, SHUT_RDWR);
        pthread_mutex_destroy(&conn->lock);
    }
    close(conn->fd);
    notice_queue_destroy(&conn->notices);
    store_clear(&conn->hello);
    munmap(conn->unforked, sizeof(bool));
    free(conn);
}

int pmuc_fd(struct pmuc_conn *conn)
{
    int result = conn_check(conn);

    if (result < 0)
        return result;
    conn_lock(conn);
    result = notice_queue_fd(&conn->notices, conn->fd);
    conn_unlock(conn);
    return result;
}

int pmuc_next_notice_sized(struct pmuc_conn *conn, struct pmuc_notice *notice, size_t size)
{
    int result = notice ? conn_check(conn) : error_null("the place for the notice");

    if (result < 0)
        return result;
    conn_lock(conn);
    while (conn->notices.count == 0 && call_receive_ready(conn))
        continue;

    const struct pmuc_notice *next = notice_queue_take(&conn->notices);
    if (next) {
        sized_copy(notice, size, next, sizeof *next);
        result = 1;
    } else if (conn->broken) {
        result = error_set(-ECONNRESET, "%s", conn->why_broken);
    }
    conn_unlock(conn);
    return result;
}

int pmuc_revoke(struct pmuc_conn *conn, uint64_t id)
{
    return call_with_handle(conn, WIRE_REVOKE, id);
}

int pmuc_reload(struct pmuc_conn *conn)
{
    return call_run(conn, &(struct call){.type = WIRE_RELOAD});
}

int pmuc_restart(struct pmuc_conn *conn)
{
    return call_run(conn, &(struct call){.type = WIRE_RESTART});
}

int pmuc_label_cgroup(struct pmuc_conn *conn, uint64_t cgroup_id, const char *labels)
{
    const struct record request = {.kind = RECORD_LABELS, .labels = {cgroup_id, labels}};

    return call_run(conn, &(struct call){.type = WIRE_LABEL, .request = &request});
}
