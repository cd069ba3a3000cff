/* SPDX-License-Identifier: MIT */
#include "tests/conformance/events.h"

#include <linux/hw_breakpoint.h>

enum {
    ARM_INSTRUCTIONS = 0x08,
    X86_BRANCHES = 0xc4, /* fits every general counter of Intel and AMD, and no fixed one */
    USER_ONLY = EXCLUDE_KERNEL | EXCLUDE_HV,
};

void skip_test(const char *reason)
{
    rig_end();
    cr_skip_test("%s", reason);
}

void need_arm(void)
{
    if (!rig.is_arm)
        skip_test("needs Arm's driver");
}

struct encoding plain(void)
{
    return (struct encoding){.type = rig.core->type,
                             .config = rig.is_arm ? ARM_INSTRUCTIONS : X86_BRANCHES,
                             .exclude = USER_ONLY};
}

struct encoding chained(void)
{
    struct encoding encoding = plain();

    encoding.config1 = 1;
    return encoding;
}

struct encoding cycles(void)
{
    return (struct encoding){.config = PERF_COUNT_HW_CPU_CYCLES, .exclude = USER_ONLY};
}

struct encoding watchpoint(void)
{
    return (struct encoding){
        .type = PERF_TYPE_BREAKPOINT,
        .bp_type = HW_BREAKPOINT_W,
        .config1 = 0x1000,
        .config2 = 1,
        .exclude = USER_ONLY,
    };
}

int try_open(struct encoding encoding, pid_t task, int cpu, int leader, unsigned flags)
{
    return rig.pmu->ops->open(
        rig.pmu,
        &(struct pmu_open){
            .encoding = &encoding, .task = task, .cpu = cpu, .leader = leader, .flags = flags});
}

int open_sibling(struct encoding encoding, pid_t task, int leader, unsigned flags)
{
    const int handle = try_open(encoding, task, task == CPU_WIDE ? 0 : -1, leader, flags);

    cr_assert_geq(handle, 0, "open: %s", strerror(-handle));
    return handle;
}

int open_alone(struct encoding encoding, pid_t task, unsigned flags)
{
    return open_sibling(encoding, task, -1, flags);
}

int open_group(size_t n, pid_t task, unsigned flags, int *handles)
{
    const int leader = open_alone(plain(), task, flags | PMU_DISABLED);

    for (size_t e = 0; e < n; e++) {
        const int handle = e ? open_sibling(plain(), task, leader, flags & PMU_INHERIT) : leader;

        if (handles)
            handles[e] = handle;
    }
    if (!(flags & PMU_DISABLED))
        enable(leader, true);
    return leader;
}

void close_group(const int *handles, size_t n)
{
    while (n > 0)
        rig.pmu->ops->close(rig.pmu, handles[--n], plain().type);
}

void enable(int handle, bool on)
{
    cr_assert_eq(rig.pmu->ops->enable(rig.pmu, handle, on), 0);
}

struct pmu_reading reading_of(int handle)
{
    struct pmu_reading reading;
    const int error = rig.pmu->ops->read(rig.pmu, handle, &reading);

    cr_assert_eq(error, 0, "read: %s", strerror(-error));
    return reading;
}

bool is_lost(int handle)
{
    struct pmu_reading reading;
    const int error = rig.pmu->ops->read(rig.pmu, handle, &reading);

    cr_assert(!error || error == -ENODATA, "read: %s", strerror(-error));
    return error;
}

bool counts_during(int handle, pid_t task)
{
    const uint64_t before = reading_of(handle).values[0];

    rig_work(task, 20);
    return reading_of(handle).values[0] > before;
}

size_t validate_copies(struct encoding encoding, size_t n, int *refusal)
{
    struct encoding events[PMU_GROUP_MAX];

    for (size_t e = 0; e < n; e++)
        events[e] = encoding;
    return rig.pmu->ops->validate(rig.pmu, events, n, (struct pmu_site){0}, refusal);
}

int probe_copies(struct encoding encoding, size_t n)
{
    struct encoding events[PMU_GROUP_MAX];

    for (size_t e = 0; e < n; e++)
        events[e] = encoding;
    return rig.pmu->ops->probe(rig.pmu, events, n, (struct pmu_site){0});
}
