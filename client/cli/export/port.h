/* SPDX-License-Identifier: MIT */
/* The exporter's listening sockets, opened from an address or passed by systemd. */
#pragma once

#define PORT_DEFAULT "127.0.0.1:9786"

/* Listens on ADDRESS:PORT, [IPV6]:PORT, or a bare port on loopback. Returns the descriptor. */
int port_open(const char *address);

/* Returns how many listening sockets systemd has passed, from LISTEN_FDS_START on. */
int port_count_passed(void);

/* Prints the URL to scrape. With port 0, this is how the user learns the port. */
void port_announce(int fd);
