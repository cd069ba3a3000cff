/* SPDX-License-Identifier: MIT */
/* A machine's description, as read from its file. docs/reference/simulator.md has the format. */
#pragma once

#include "daemon/sim/sim.h"

enum {
    UNITS_MAX = 64,
    CORE_TYPES_MAX = 4,
    FIRST_FIXED = 32, /* in a mask of counters, the fixed ones start at this bit */
    FIRST_METRIC = 48,
    RATE_MAX = 1000000,
};

/* An event that the file names. */
struct rule {
    char name[64];
    uint64_t config, config1;
    bool is_generic;
    struct encoding generic;
    uint64_t general; /* the general counters that it may use; all bits if the file is silent */
    uint64_t fixed;
    bool pair;
    bool uses_register;    /* its config1 goes into one of the PMU's extra registers */
    unsigned own_register; /* unless 0, the number of the only one that it can use */
    bool has_leader;       /* it takes no counter, and counts only under `leader` */
    uint64_t leader;
    uint64_t rate; /* 0: made up from the encoding */
};

/* Which members of a group the driver looks at when another joins. */
enum validation {
    VALIDATE_X86, /* the leader, the newcomer and enabled siblings */
    VALIDATE_ARM, /* those that are enabled, or will be by an exec */
    VALIDATE_NONE,
    VALIDATE_SINGLE, /* takes one event in a group */
};

/* What the driver does with events that want different branches. */
enum recorder {
    RECORDER_NONE,
    RECORDER_INTEL, /* keeps them apart */
    RECORDER_AMD,   /* the last one added sets the filter */
    RECORDER_ARM,   /* records for all, and sorts them out in each sample */
};

/* One PMU. */
struct unit {
    struct source *source;
    struct cpuset cpus; /* as in the file; an uncore source's own list follows hotplug */
    size_t core_type;   /* a core PMU's place among the core PMUs */
    unsigned counters;  /* 0: free-running */
    unsigned fixed;
    unsigned registers;
    bool first_fit;
    bool named_only;
    bool refuses_guests; /* takes only events that exclude them */
    enum validation validation;
    enum recorder recorder;
    uint64_t select;  /* the bits of config that choose a rule */
    uint64_t chain;   /* the bits of config1 that ask for a pair of counters */
    bool shares_sink; /* a trace PMU's CPUs do */
    unsigned packet_ns;
    struct rule *rules;
    size_t n_rules;
    int line;
};

struct machine {
    char name[64];
    int n_cpus;
    bool watchdog;
    unsigned watchpoints;
    unsigned breakpoints; /* 0: they share the watchpoints' registers */
    struct sim_phase *workload;
    size_t n_phases;
    struct catalog *catalog;
    struct unit *units;
    size_t n_units;
};

/* Call machine_clear() afterwards, even on failure. */
int machine_load(struct machine *machine, const char *name, struct errmsg *errmsg);
void machine_clear(struct machine *machine);

/* The core PMU of a CPU, or with -1 the first; NULL if there is none. */
const struct unit *machine_core(const struct machine *machine, int cpu);

/* Reads the value of an `event.NAME` key, and adds the event to the unit and its source. */
int unit_add_rule(struct unit *unit, const char *name, const char *text, struct errmsg *errmsg);

/* The text of a machine that is compiled in, or NULL. */
const char *builtin_find(const char *name);
void builtin_append_names(struct errmsg *errmsg);
