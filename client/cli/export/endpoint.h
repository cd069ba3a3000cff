/* SPDX-License-Identifier: MIT */
/* The HTTP server, which answers GET /metrics. */
#pragma once

#include <event2/event.h>

#include "client/cli/export/allow_list.h"
#include "client/cli/export/scrape.h"

struct endpoint;

/* Takes over `n_fds` consecutive listening sockets. The pointers must outlive the endpoint. */
struct endpoint *endpoint_new(struct event_base *base, struct scraper *scraper,
                              const struct allow_list *allow_list, int first_fd, int n_fds);
void endpoint_free(struct endpoint *endpoint);
