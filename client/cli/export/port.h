/* SPDX-License-Identifier: MIT */
/* Listening sockets: from an address, or from systemd. */
#pragma once

#define PORT_DEFAULT "127.0.0.1:9786"

/* ADDRESS:PORT, [IPV6]:PORT, or a port of the loopback address. Gives the descriptor. */
int port_open(const char *address);

/* How many listening sockets systemd has passed, from LISTEN_FDS_START on. */
int port_count_passed(void);

/* Says where to scrape, which for port 0 only the kernel knew. */
void port_announce(int fd);
