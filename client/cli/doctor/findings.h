/* SPDX-License-Identifier: MIT */
/* Turns doctor's observations into findings, each with a level and advice. */
#pragma once

#include "client/cli/doctor/host.h"
#include "client/cli/doctor/perf_users.h"
#include "client/cli/doctor/selftest.h"

struct observations {
    struct broker_probe broker;
    struct host host;
    struct selftest test;
    struct perf_users perf_users;
};

enum level {
    LEVEL_OK,
    LEVEL_NOTE,
    LEVEL_WARNING,
    LEVEL_FAULT,
};

struct finding {
    const char *topic;
    enum level level;
    char *summary;
    const char *advice; /* "" if there is nothing to do */
};

struct findings {
    struct finding *items;
    size_t count;
    enum level worst;
};

void findings_derive(struct findings *findings, const struct observations *observations);
void findings_clear(struct findings *findings);
