/* SPDX-License-Identifier: MIT */
/* What this machine lets the tests do, asked of the kernel and never of the broker. */
#ifndef TESTS_SUPPORT_MACHINE_H
#define TESTS_SUPPORT_MACHINE_H

#include <stdbool.h>
#include <sys/types.h>

/* Each skips the test, with the reason, if the machine falls short. In the guest the test fails. */
void need_counting(void);    /* software events on this user's processes */
void need_watchpoints(void); /* exactly 4 free debug registers */
void need_core_pmu(void);    /* an instruction counter that counts */
void need_cpu_scope(void);   /* root's right to count everything on a CPU */
void need_tracepoints(void);
void need_root(void);
void need_users(void); /* root, and a way to give other users the built-in rights */
void need_perf(void);
void need_mount_namespace(void); /* also moves the test into a new one */

/* Skips or fails in the same way, for any other condition. */
void machine_need(bool met, const char *reason);

/* These skip the test even in the guest. */
void need_guest(void);    /* exact counts, an idle PMU, or the freedom to change the machine */
void need_two_cpus(void); /* CPUs 0 and 1; for the suite two_cpus, which has a guest of its own */

/* In a quick run of the guest, skips a test that needs neither the guest nor a core PMU. */
void machine_skip_if_redundant(void);
bool machine_is_quick(void);

/* Guest only. The harness calls machine_restore(), which puts the watchdog back. */
void machine_set_online(int cpu, bool online);
void machine_set_watchdog(bool on);
void machine_restore(void);

/* After need_guest(): the general counters of CPU 0 that the watchdog leaves, at least 4. */
#define COUNTERS machine_counters()
unsigned machine_counters(void);

/* The general counters that a pin could have on a CPU now. */
unsigned machine_counters_on(int cpu);

/* Whether `instructions` has a fixed counter besides those. */
bool machine_has_instruction_counter(void);

/* In the guest, instructions on a general counter. The edge bit keeps x86 off the fixed one. */
#ifdef __x86_64__
#define GENERAL_INSTRUCTIONS "r400c0:u"
#else
#define GENERAL_INSTRUCTIONS "instructions:u"
#endif

/* In the guest counts are exact and time is slow, so loops can be shorter. */
bool machine_is_guest(void);

/* Tells whether the machine has Intel's two core types. */
bool machine_is_hybrid(void);

/* Whether this build has AddressSanitizer, which slows fork and holds freed memory back. */
bool machine_is_sanitized(void);

/* How many more watchpoints the kernel would give a process; 0 is the caller. */
unsigned machine_free_watchpoints(pid_t pid);

#endif
