/* SPDX-License-Identifier: MIT */
#include "tests/support/random_client.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/programs/workload.h"

enum {
    LEASES = 3,
    MILLISECOND = 1000000,
};

/* Any error is a bug in the broker, except no room, or a target or cgroup that has just gone. */
static bool random_client_check(const struct soak_setup *soak, int result)
{
    if (result >= 0)
        return true;
    soak->stats->refusals++;
    if (result != -EBUSY && result != -ESRCH && result != -EAGAIN &&
        !(result == -ENOENT && strstr(pmuc_last_error(), "cgroup")) &&
        !atomic_exchange(&soak->stats->has_failed, true))
        snprintf(soak->stats->failure, sizeof soak->stats->failure, "%d: %s", result,
                 pmuc_last_error());
    return false;
}

static void request_aim(struct pmuc_request *request, const struct soak_setup *soak,
                        struct dice *dice)
{
    static char child[512];

    request->scope = dice_roll(dice, SCOPES);
    if (request->scope <= PMUC_THREAD && dice_one_in(dice, 3))
        request->pid = soak->exact_target;
    if (request->scope != PMUC_CGROUP)
        return;
    snprintf(child, sizeof child, "%s/c%u", soak->cgroup, dice_roll(dice, 4));
    request->cgroup = dice_one_in(dice, 2) ? child : soak->cgroup;
    if (request->cgroup != child && request->mode != PMUC_HOLD && dice_one_in(dice, 2))
        request->cgroup_pattern = "c*";
}

static struct pmuc_request request_roll(const struct soak_setup *soak, struct dice *dice)
{
    struct pmuc_request request =
        PMUC_REQUEST(.mode = dice_roll(dice, MODES), .priority = (int32_t)dice_roll(dice, 3),
                     .wait_ns = 5 * (uint64_t)MILLISECOND,
                     .flags = dice_one_in(dice, 4) ? PMUC_WAIT : 0);

    request_aim(&request, soak, dice);
    if (dice_one_in(dice, 4)) {
        request.lifetime = PMUC_FAMILY;
        request.time_limit_ns = (1 + dice_roll(dice, 200)) * (uint64_t)MILLISECOND;
    }
    if (request.mode == PMUC_HOLD) {
        request.hold_pmu = soak->pool;
        request.hold_counters = 1 + dice_roll(dice, 2);
        return request;
    }
    request.events =
        (request.scope <= PMUC_THREAD || soak->whole_cpus_are_ours) && !dice_one_in(dice, 3)
            ? soak->scarce[dice_roll(dice, SCARCE_LISTS)]
            : "task-clock,{page-faults,context-switches}";
    request.flags |= dice_one_in(dice, 4) ? PMUC_PER_CPU : 0;
    request.flags |= request.mode == PMUC_PINNED && dice_one_in(dice, 2) ? PMUC_PREEMPTIBLE : 0;
    request.min_share = request.mode == PMUC_FLEXIBLE && dice_one_in(dice, 6) ? 20 : 0;
    if (!request.cgroup_pattern && dice_one_in(dice, 8)) {
        request.events = "cpu-clock";
        request.sample_frequency = 500;
    }
    request.refresh_ns =
        !request.cgroup_pattern && dice_one_in(dice, 6) ? 5 * (uint64_t)MILLISECOND : 0;
    return request;
}

static void random_client_use(const struct soak_setup *soak, struct dice *dice,
                              struct pmuc_lease *lease, bool samples)
{
    static int (*const controls[])(struct pmuc_lease *) = {pmuc_stop, pmuc_start, pmuc_reset};
    struct pmuc_snapshot *rows;
    struct pmuc_record record;

    loop_run(200000);
    random_client_check(soak, controls[dice_roll(dice, 3)](lease));
    if (random_client_check(soak, pmuc_read_all(lease, &rows)))
        pmuc_snapshot_free(rows);
    for (int n = 0, result; samples && n < 100 && (result = pmuc_next_record(lease, &record)); n++)
        soak->stats->samples += random_client_check(soak, result);
    if (dice_one_in(dice, 4))
        random_client_check(soak, pmuc_release(lease));
}

void random_client_run(const struct soak_setup *soak, struct dice dice)
{
    struct pmuc_conn *conn;

    if (!random_client_check(soak, pmuc_connect(NULL, &conn)))
        _exit(0);
    for (unsigned l = dice_roll(&dice, LEASES); l < LEASES; l++) {
        const struct pmuc_request request = request_roll(soak, &dice);
        struct pmuc_lease *lease;

        if (!random_client_check(soak, pmuc_reserve(conn, &request, &lease)))
            continue;
        soak->stats->grants[request.scope][request.mode]++;
        random_client_use(soak, &dice, lease, request.sample_frequency);
    }
    /* A fork keeps the socket and the inherited events for a while. */
    if (dice_one_in(&dice, 3) && fork() == 0) {
        usleep(dice_roll(&dice, 50000));
        _exit(0);
    }
    switch (dice_roll(&dice, 4)) {
    case 0:
        execlp("sleep", "sleep", "1", NULL);
        break;
    case 1:
        raise(SIGSTOP);
        break;
    case 2:
        pause();
        break;
    default:
        break;
    }
    _exit(0);
}
