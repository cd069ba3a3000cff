/* SPDX-License-Identifier: MIT */
/* pmuctl's commands. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

/* `socket` is the path given ahead of the command, or NULL. */
int stat_main(const char *socket, int argc, char **argv);
int record_main(const char *socket, int argc, char **argv);
int hold_main(const char *socket, int argc, char **argv);
int status_main(const char *socket, int argc, char **argv);
int top_main(const char *socket, int argc, char **argv);
int doctor_main(const char *socket, int argc, char **argv);
int list_main(const char *socket, int argc, char **argv);
int encode_main(const char *socket, int argc, char **argv);
int export_main(const char *socket, int argc, char **argv);
int revoke_main(const char *socket, int argc, char **argv);
int reload_main(const char *socket, int argc, char **argv);

/* A table entry, so that --socket is understood on either side of the command's name. */
#define SOCKET_FLAG(path)                                                                          \
    {                                                                                              \
        "socket", "PATH", "the broker's socket", .text = (path)                                    \
    }
