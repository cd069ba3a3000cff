/* SPDX-License-Identifier: MIT */
/* pmuctl encode, which shows what event names mean to the kernel. */
#pragma once

int encode_main(const char *socket, int argc, char **argv);
