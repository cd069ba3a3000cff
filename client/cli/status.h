/* SPDX-License-Identifier: MIT */
/* pmuctl status shows the pools, and the leases that the caller may see. */
#pragma once

int status_main(const char *socket, int argc, char **argv);
