/* SPDX-License-Identifier: MIT */
/* What the first process sets up before it drops its privileges. Every later one inherits it. */
#pragma once

#include "daemon/history/file.h"
#include "daemon/pmu/linux/rotation_files.h"
#include "daemon/restart/recovery.h"
#include "daemon/server/listener.h"

struct host {
    struct listener listener;
    struct rotation_files rotation_files;
    bool has_lsm;
    struct lsm_descriptors lsm;
    int boot_file; /* see boot_file.h; or -1 */
    struct history_files history;
    time_t start_time;
};

void host_facts(struct facts *facts, struct host *host);
