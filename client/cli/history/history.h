/* SPDX-License-Identifier: MIT */
/* `pmuctl history`. since.c reads its --since, and listing.c prints what it has fetched. */
#pragma once

int history_main(const char *socket, int argc, char **argv);
