/* SPDX-License-Identifier: MIT */
/* pmuctl list shows the event names that the broker knows. */
#pragma once

int list_main(const char *socket, int argc, char **argv);
