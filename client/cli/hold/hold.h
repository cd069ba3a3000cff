/* SPDX-License-Identifier: MIT */
/* hold/ owns `pmuctl hold`, which keeps counters empty for a tool that opens its own events. */
#pragma once

int hold_main(const char *socket, int argc, char **argv);
