/* SPDX-License-Identifier: MIT */
/* pmuctl run. session.h describes its parts. */
#pragma once

int run_main(const char *socket, int argc, char **argv);
