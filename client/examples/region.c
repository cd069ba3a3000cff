/* SPDX-License-Identifier: MIT */
/* Counts one region of code, exactly. Usage: region [EVENTS] */
#include <inttypes.h>
#include <pmuclient.h>
#include <stdio.h>
#include <stdlib.h>

static volatile char memory[1 << 20];

static void work(void)
{
    for (size_t i = 0; i < sizeof memory; i++)
        memory[i] = 1;
}

static int fail(struct pmuc_conn *conn)
{
    fprintf(stderr, "region: %s\n", pmuc_last_error());
    pmuc_disconnect(conn);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const char *events = argc > 1 ? argv[1] : "instructions,page-faults";
    struct pmuc_conn *conn = NULL;
    struct pmuc_lease *lease;
    struct pmuc_count counts[16];
    const char *why;

    /* A direct lease is pinned, and reads this thread's counters by the fastest path. */
    if (pmuc_connect(NULL, &conn) < 0 ||
        pmuc_reserve(conn, &PMUC_REQUEST(.events = events, .flags = PMUC_DIRECT | PMUC_STOPPED),
                     &lease) < 0)
        return fail(conn);
    if (pmuc_get_read_path(lease, &why) != PMUC_BY_REGISTER)
        fprintf(stderr, "region: reads are slower here: %s\n", why);

    if (pmuc_start(lease) < 0)
        return fail(conn);
    work();
    if (pmuc_stop(lease) < 0 || pmuc_read(lease, counts, 16) < 0)
        return fail(conn);

    for (size_t i = 0; i < pmuc_lease_rows(lease) && i < 16; i++)
        printf("%s %" PRIu64 " %s\n", counts[i].name, counts[i].value,
               pmuc_status_name(counts[i].status));
    pmuc_disconnect(conn);
    return EXIT_SUCCESS;
}
