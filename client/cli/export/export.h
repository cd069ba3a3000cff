/* SPDX-License-Identifier: MIT */
/*
 * export/ owns `pmuctl export`, the Prometheus exporter. scrape.c turns the broker's status and
 * standing leases into the metrics of exposition.c. endpoint.c serves them over HTTP on the sockets
 * of port.c, to the users that allow_list.c admits.
 */
#pragma once

int export_main(const char *socket, int argc, char **argv);
