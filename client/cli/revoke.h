/* SPDX-License-Identifier: MIT */
/* pmuctl revoke ends a lease, or refuses a queued request. */
#pragma once

int revoke_main(const char *socket, int argc, char **argv);
