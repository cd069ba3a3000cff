/* SPDX-License-Identifier: MIT */
/* pmuctl revoke ends a lease or a queued request, and pmuctl reload rereads the configuration. */
#pragma once

int revoke_main(const char *socket, int argc, char **argv);
int reload_main(const char *socket, int argc, char **argv);
int restart_main(const char *socket, int argc, char **argv);
