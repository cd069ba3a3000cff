/* SPDX-License-Identifier: MIT */
/* pmuctl list shows the names of events, and pmuctl encode their perf_event_attr fields. */
#pragma once

int list_main(const char *socket, int argc, char **argv);
int encode_main(const char *socket, int argc, char **argv);
