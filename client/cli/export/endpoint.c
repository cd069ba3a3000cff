/* SPDX-License-Identifier: MIT */
/*
 * evhttp 2.1 has no limit on connections, so idle ones could use up the descriptors that a scrape
 * needs. But evhttp lets us create each connection's bufferevent. We keep a reference to each, and
 * close the oldest connection when there are too many.
 */
#include "client/cli/export/endpoint.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

enum {
    CALLERS_MAX = 64,
    REQUEST_MAX = 16384,
    IDLE_SECONDS = 120,
    WRITE_MAX = 1 << 20, /* libevent would write 16 KiB for each turn of its loop */
};

#define NO_SOCK_DIAG                                                                               \
    "cannot tell which user is calling, because the kernel's sock_diag does not answer. Run "      \
    "'modprobe tcp_diag' and let the exporter use AF_NETLINK, or serve every user with "           \
    "'--allow all'"

struct endpoint {
    struct evhttp *http;
    struct scraper *scraper;
    const struct allow_list *allow_list;
    struct bufferevent *callers[CALLERS_MAX]; /* oldest first */
    size_t n_callers;
    bool has_logged_no_sock_diag;
};

/* evhttp clears a bufferevent's callbacks when it frees the connection. */
static bool caller_is_gone(struct bufferevent *caller)
{
    bufferevent_event_cb on_event;

    bufferevent_getcb(caller, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void endpoint_forget_gone(struct endpoint *endpoint)
{
    size_t kept = 0;

    for (size_t c = 0; c < endpoint->n_callers; c++) {
        if (caller_is_gone(endpoint->callers[c]))
            bufferevent_decref(endpoint->callers[c]);
        else
            endpoint->callers[kept++] = endpoint->callers[c];
    }
    endpoint->n_callers = kept;
}

static void endpoint_drop_oldest(struct endpoint *endpoint)
{
    bufferevent_trigger_event(endpoint->callers[0], BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
    bufferevent_decref(endpoint->callers[0]);
    endpoint->n_callers--;
    for (size_t c = 0; c < endpoint->n_callers; c++)
        endpoint->callers[c] = endpoint->callers[c + 1];
}

static struct bufferevent *endpoint_on_caller(struct event_base *base, void *context)
{
    struct endpoint *endpoint = context;
    struct bufferevent *caller =
        exit_if_null(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));

    endpoint_forget_gone(endpoint);
    if (endpoint->n_callers == CALLERS_MAX)
        endpoint_drop_oldest(endpoint);
    /* The watermark bounds what we buffer for a caller that sends but never reads. */
    bufferevent_setwatermark(caller, EV_READ, 0, (size_t)2 * REQUEST_MAX);
    bufferevent_set_max_single_write(caller, WRITE_MAX);
    bufferevent_incref(caller);
    endpoint->callers[endpoint->n_callers++] = caller;
    return caller;
}

static void request_answer(struct evhttp_request *request, int code, const char *reason,
                           const char *type, const char *text)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
    /* evhttp would send a body even for HEAD. */
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD && *text &&
        evbuffer_add(evhttp_request_get_output_buffer(request), text, strlen(text)) < 0)
        evhttp_send_error(request, HTTP_INTERNAL, NULL);
    else
        evhttp_send_reply(request, code, reason, NULL);
}

static void text_release(const void *text, size_t length, void *unused)
{
    (void)length;
    (void)unused;
    free((void *)text);
}

static void endpoint_on_metrics(struct evhttp_request *request, void *context)
{
    struct endpoint *endpoint = context;
    struct bufferevent *caller =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    const int error = allow_list_check_caller(endpoint->allow_list, bufferevent_getfd(caller));

    if (error == -EOPNOTSUPP) {
        /* Prometheus shows only the status line, so the cause goes to the log too. */
        if (!endpoint->has_logged_no_sock_diag)
            print_error(NO_SOCK_DIAG);
        endpoint->has_logged_no_sock_diag = true;
        request_answer(request, HTTP_SERVUNAVAIL, "Service Unavailable",
                       "text/plain; charset=utf-8", "pmuctl export " NO_SOCK_DIAG ".\n");
        return;
    }
    if (error) {
        request_answer(request, 403, "Forbidden", "text/plain; charset=utf-8",
                       "These metrics hold other users' counts. An admin can let you in with "
                       "pmuctl export --allow USER.\n");
        return;
    }

    char *text = scraper_scrape(endpoint->scraper);
    /* The text may have megabytes, so the buffer takes it over and does not copy it. */
    if (evhttp_request_get_command(request) == EVHTTP_REQ_HEAD)
        free(text);
    else if (evbuffer_add_reference(evhttp_request_get_output_buffer(request), text, strlen(text),
                                    text_release, NULL) < 0)
        exit_if_null(NULL);
    request_answer(request, HTTP_OK, "OK", "text/plain; version=0.0.4; charset=utf-8", "");
}

static void endpoint_on_other(struct evhttp_request *request, void *context)
{
    (void)context;
    request_answer(request, HTTP_NOTFOUND, "Not Found", "text/plain; charset=utf-8",
                   "This is pmuctl export. The metrics are at /metrics.\n");
}

struct endpoint *endpoint_new(struct event_base *base, struct scraper *scraper,
                              const struct allow_list *allow_list, int first_fd, int n_fds)
{
    struct endpoint *endpoint = exit_if_null(malloc(sizeof *endpoint));
    struct evhttp *http = exit_if_null(evhttp_new(base));

    *endpoint = (struct endpoint){.http = http, .scraper = scraper, .allow_list = allow_list};
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(http, REQUEST_MAX);
    evhttp_set_max_body_size(http, 0);
    evhttp_set_timeout(http, IDLE_SECONDS);
    evhttp_set_bevcb(http, endpoint_on_caller, endpoint);
    evhttp_set_gencb(http, endpoint_on_other, NULL);
    exit_if_null(evhttp_set_cb(http, "/metrics", endpoint_on_metrics, endpoint) ? NULL : http);
    for (int fd = first_fd; fd < first_fd + n_fds; fd++)
        exit_if_null(evhttp_accept_socket_with_handle(http, fd));
    return endpoint;
}

void endpoint_free(struct endpoint *endpoint)
{
    evhttp_free(endpoint->http);
    for (size_t c = 0; c < endpoint->n_callers; c++)
        bufferevent_decref(endpoint->callers[c]);
    free(endpoint);
}
