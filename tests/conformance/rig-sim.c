/* SPDX-License-Identifier: MIT */
#include <criterion/criterion.h>

#include "daemon/base/time.h"
#include "daemon/sim/sim.h"
#include "tests/conformance/rig.h"

struct rig rig;
static struct sim *sim;

void rig_begin(void)
{
    struct errmsg errmsg;

    cr_assert_eq(sim_new(&sim, "arm-server", &errmsg), 0, "%s", errmsg.text);
    rig =
        (struct rig){sim_pmu(sim), sim_tasks(sim), sim_catalog(sim), .is_arm = true, .counters = 6};
    rig.core = catalog_find_kind(rig.catalog, SOURCE_CORE);
}

void rig_end(void)
{
    sim_free(sim);
}

/* A real task has to run in order to fork, exec or exit. */
pid_t rig_fork(pid_t parent)
{
    sim_run(sim, parent, 0);
    const pid_t child = sim_fork(sim, parent, 0);

    cr_assert_gt(child, 0);
    rig_work(child, 0);
    return child;
}

void rig_work(pid_t task, unsigned milliseconds)
{
    sim_run(sim, task, 0);
    sim_advance(sim, milliseconds * MILLISECOND + 10 * MICROSECOND);
    sim_run(sim, task, -1);
}

void rig_exec(pid_t task, bool setuid)
{
    rig_work(task, 0);
    sim_exec(sim, task, setuid);
    rig_work(task, 0);
}

void rig_exit(pid_t task)
{
    rig_work(task, 0);
    sim_exit(sim, task);
}

void rig_set_online(int cpu, bool online)
{
    sim_set_online(sim, cpu, online);
}
