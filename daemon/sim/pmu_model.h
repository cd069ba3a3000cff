/* SPDX-License-Identifier: MIT */
/* One simulated PMU, as a [pmu NAME] section of a machine file describes it. */
#pragma once

#include "daemon/base/encoding.h"
#include "daemon/events/catalog.h"

enum {
    /* A mask of counters has the general ones first, then the fixed ones, then top-down metrics. */
    FIRST_FIXED = 32,
    FIRST_METRIC = 48,
    RATE_MAX = 1000000,
};

/* An `event.NAME` line. */
struct named_event {
    char name[64];
    uint64_t config, config1;
    bool is_generic; /* the driver maps the generic event `generic` to this one */
    struct encoding generic;
    uint64_t general;      /* mask of the general counters that the event may use; all by default */
    uint64_t fixed;        /* mask of the fixed counters that the event may use */
    bool pair;             /* the event takes two adjacent counters */
    bool uses_register;    /* config1 goes into an extra register, as for Intel's offcore events */
    unsigned own_register; /* if not 0, the event can use only the extra register of this number */
    bool has_leader;       /* the event is a top-down metric, which needs no counter */
    uint64_t leader;       /* the config of the event that must lead a metric's group */
    uint64_t rate;         /* events per microsecond; if 0, derived from the encoding */
};

/* Which members of a group the driver checks against an empty PMU when a new member joins. */
enum validation {
    VALIDATE_X86, /* the leader, the new member and enabled siblings */
    VALIDATE_ARM, /* members that are enabled, or have enable_on_exec */
    VALIDATE_NONE,
    VALIDATE_SINGLE, /* the driver accepts only one of its events in a group */
};

/* How the driver of the branch recorder treats events with different branch filters. */
enum recorder {
    RECORDER_NONE,
    RECORDER_INTEL, /* such events never run at the same time */
    RECORDER_AMD,   /* the event that was added last sets the filter for all */
    RECORDER_ARM,   /* the hardware records the union, and the driver filters each sample */
};

struct pmu_model {
    struct source *source;
    struct cpuset cpus; /* as in the file, whereas an uncore PMU's `source->cpus` follows hotplug */
    size_t core_type;   /* a core PMU's index among the machine's core PMUs */
    unsigned counters;  /* general counters; 0 for a free-running PMU */
    unsigned fixed;
    unsigned registers;  /* extra registers, for events with `uses_register` */
    bool first_fit;      /* the driver never moves an event to make room for another */
    bool named_only;     /* the driver refuses a config that is not in `events` */
    bool refuses_guests; /* the driver refuses an event without exclude_guest */
    enum validation validation;
    enum recorder recorder;
    uint64_t select;    /* the bits of config that identify an entry of `events` */
    uint64_t chain;     /* the bits of config1 that ask for a pair of counters */
    bool shares_sink;   /* all CPUs of this trace PMU write to one sink */
    unsigned packet_ns; /* a trace PMU writes one packet in this much running time */
    struct named_event *events;
    size_t n_events;
    int line; /* where the PMU starts in the file, for error messages */
};

/* Parses the value of an `event.NAME` key, and adds the event to the PMU and to its source. */
int pmu_model_add_event(struct pmu_model *pmu, const char *name, const char *text,
                        struct errmsg *errmsg);
