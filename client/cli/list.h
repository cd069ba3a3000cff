/* SPDX-License-Identifier: MIT */
/* pmuctl list, which shows the names of events and metrics. */
#pragma once

int list_main(const char *socket, int argc, char **argv);
