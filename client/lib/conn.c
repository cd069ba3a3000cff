/* SPDX-License-Identifier: MIT */
#include "client/lib/conn.h"

#include <errno.h>
#include <unistd.h>

#include "client/lib/sized.h"

bool conn_is_mine(const struct pmuc_conn *conn)
{
    /* The pid alone is not enough: a child in a new pid namespace can have its parent's pid. */
    return conn->owner == getpid() && *conn->unforked;
}

int conn_check(const struct pmuc_conn *conn)
{
    if (!conn)
        return error_null("the connection");
    if (!conn_is_mine(conn))
        return error_set(-EPERM,
                         "this connection belongs to process %d; a forked child must make its own "
                         "with pmuc_connect()",
                         conn->owner);
    return 0;
}

void conn_lock(struct pmuc_conn *conn)
{
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&conn->lock);
    conn->cancel_state = cancel_state;
}

void conn_unlock(struct pmuc_conn *conn)
{
    int cancel_state = conn->cancel_state;

    pthread_mutex_unlock(&conn->lock);
    pthread_setcancelstate(cancel_state, &cancel_state);
}

int pmuc_get_broker_sized(const struct pmuc_conn *conn, struct pmuc_broker_info *info, size_t size)
{
    int result = info ? conn_check(conn) : error_null("the place for the broker's description");

    if (result == 0)
        sized_copy(info, size, &store_get(&conn->hello, RECORD_BROKER, 0)->broker, sizeof *info);
    return result;
}
