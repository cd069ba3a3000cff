/* SPDX-License-Identifier: MIT */
/* Prints what each CPU counts in each of a few intervals. Usage: monitor [EVENTS [MILLISECONDS]] */
#include <inttypes.h>
#include <pmuclient.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    INTERVALS = 3,
};

static int print_intervals(struct pmuc_lease *lease, struct pmuc_count *earlier,
                           struct pmuc_count *later, int milliseconds)
{
    const size_t n = pmuc_lease_rows(lease);
    int result = pmuc_read(lease, earlier, n);

    for (int round = 0; result == 0 && round < INTERVALS; round++) {
        poll(NULL, 0, milliseconds);
        result = pmuc_read(lease, later, n);
        for (size_t i = 0; result == 0 && i < n; i++) {
            struct pmuc_count row;

            /* An interval has a status and an error of its own. */
            result = pmuc_interval(&earlier[i], &later[i], &row);
            if (result == 0)
                printf("CPU%d %s %" PRIu64 " +- %.0f %s\n", row.cpu, row.name, row.value, row.error,
                       pmuc_status_name(row.status));
            earlier[i] = later[i];
        }
    }
    return result;
}

int main(int argc, char **argv)
{
    /* The lease is flexible, so it yields to pinned ones. It needs the right `system`. */
    const struct pmuc_request request =
        PMUC_REQUEST(.events = argc > 1 ? argv[1] : "cycles,instructions", .scope = PMUC_SYSTEM,
                     .flags = PMUC_PER_CPU, .label = "monitor");
    const int milliseconds = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1000;
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    int result = pmuc_connect(NULL, &conn);

    if (result == 0)
        result = pmuc_reserve(conn, &request, &lease);
    if (result == 0) {
        struct pmuc_count *rows = calloc(2 * pmuc_lease_rows(lease), sizeof *rows);

        if (!rows)
            abort();
        result = print_intervals(lease, rows, rows + pmuc_lease_rows(lease), milliseconds);
        free(rows);
    }
    if (result < 0)
        fprintf(stderr, "monitor: %s\n", pmuc_last_error());
    pmuc_disconnect(conn);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
