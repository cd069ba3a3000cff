/* SPDX-License-Identifier: MIT */
/*
 * top/ owns `pmuctl top`, a live view of the broker's status. poller.c fetches the status, panes.c
 * words it as pages of text (page.c), and screen.c draws those with ncurses and reads the keys.
 */
#pragma once

int top_main(const char *socket, int argc, char **argv);
