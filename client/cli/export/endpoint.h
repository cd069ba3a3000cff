/* SPDX-License-Identifier: MIT */
/* The HTTP server, which answers GET /metrics. */
#pragma once

#include <event2/event.h>

#include "client/cli/export/allow_list.h"
#include "client/cli/export/scrape.h"

struct endpoint;

/* The three arguments must outlive the endpoint. */
struct endpoint *endpoint_new(struct event_base *base, struct scraper *scraper,
                              const struct allow_list *allow_list);

/* Serves a listening socket, and takes ownership of it. */
void endpoint_take_port(struct endpoint *endpoint, int fd);

void endpoint_free(struct endpoint *endpoint);
