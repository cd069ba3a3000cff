/* SPDX-License-Identifier: MIT */
/* How many instructions each call adds to its own thread's count. Needs exact counts: the guest's.
 */
#include <inttypes.h>
#include <pmuclient.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 15,
};

enum step {
    START_STOP,
    READ,
    PEEK,
};

static void check(int result)
{
    if (result >= 0)
        return;
    fprintf(stderr, "footprint: %s\n", pmuc_last_error());
    exit(EXIT_FAILURE);
}

/* What lies between a start and a stop, or between two reads. */
static uint64_t step_measure(struct pmuc_lease *lease, enum step step)
{
    struct pmuc_count before, after, peeked;
    uint64_t age;

    if (step == START_STOP)
        check(pmuc_stop(lease));
    pmuc_read(lease, &before, 1);
    if (step == START_STOP) {
        pmuc_start(lease);
        pmuc_stop(lease);
    } else if (step == PEEK) {
        pmuc_peek(lease, &peeked, 1, &age);
    }
    pmuc_read(lease, &after, 1);
    check(pmuc_start(lease));
    return after.value - before.value;
}

static uint64_t step_least(struct pmuc_lease *lease, enum step step)
{
    uint64_t least = UINT64_MAX;

    for (int round = 0; round < ROUNDS; round++) {
        const uint64_t added = step_measure(lease, step);

        least = added < least ? added : least;
    }
    return least;
}

static void way_report(struct pmuc_conn *conn, const char *events, uint32_t flags)
{
    static const char *const paths[] = {"broker", "system call", "register"};
    struct pmuc_lease *lease;

    check(pmuc_reserve(conn,
                       &PMUC_REQUEST(.events = events, .mode = PMUC_PINNED, .scope = PMUC_THREAD,
                                     .flags = flags, .refresh_ns = flags ? 0 : UINT64_MAX),
                       &lease));

    const uint64_t read = step_least(lease, READ);
    printf("%-15s by %-12s start and stop %6" PRIu64 "  read %6" PRIu64, events,
           paths[pmuc_get_read_path(lease, NULL)], step_least(lease, START_STOP), read);
    if (!flags)
        printf("  peek %6" PRIu64, step_least(lease, PEEK) - read);
    putchar('\n');
    check(pmuc_release(lease));
}

int main(void)
{
    struct pmuc_conn *conn;

    check(pmuc_connect(NULL, &conn));
    for (uint32_t flags = 0; flags <= PMUC_DIRECT; flags += PMUC_DIRECT) {
        way_report(conn, "instructions:u", flags);
        way_report(conn, "instructions", flags);
    }
    pmuc_disconnect(conn);
    return EXIT_SUCCESS;
}
