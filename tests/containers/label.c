/* SPDX-License-Identifier: MIT */
/* label DIRECTORY LABELS: labels a cgroup, as `pmuctl names` and the Slurm plug-in do. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "pmuclient.h"

int main(int argc, char **argv)
{
    struct pmuc_conn *conn;
    struct stat status;

    if (argc != 3 || stat(argv[1], &status) < 0) {
        fputs("label: give a cgroup's directory, and lines of KEY=VALUE\n", stderr);
        return EXIT_FAILURE;
    }

    const int failed =
        pmuc_connect(NULL, &conn) < 0 || pmuc_label_cgroup(conn, status.st_ino, argv[2]) < 0;
    if (failed)
        fprintf(stderr, "label: %s\n", pmuc_last_error());
    pmuc_disconnect(conn);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
