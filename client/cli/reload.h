/* SPDX-License-Identifier: MIT */
/* pmuctl reload makes the broker read its configuration again. */
#pragma once

int reload_main(const char *socket, int argc, char **argv);
