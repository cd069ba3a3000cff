/* SPDX-License-Identifier: MIT */
/* pmuctl encode shows the perf_event_attr fields to which an event list resolves. */
#pragma once

int encode_main(const char *socket, int argc, char **argv);
