/* SPDX-License-Identifier: MIT */
/*
 * SOCKET.state carries two things from one broker to the next within a boot: the last lease id, and
 * the holds that had no owner when the broker stopped. Those are requested again at the next start.
 */
#pragma once

#include "daemon/broker/state.h"

/* Opens or creates the file, and empties one from an earlier boot. Returns -1 after a warning. */
int boot_file_open(const char *socket_path);

/* Returns the last lease id in a mapping that lasts for good, or NULL. `fd` may be -1. */
volatile uint64_t *boot_file_map_last_id(int fd);

void boot_file_save_holds(int fd, struct broker *broker);

/* Brings back the holds whose targets are still there, and removes all from the file. */
void boot_file_restore_holds(int fd, struct broker *broker);
