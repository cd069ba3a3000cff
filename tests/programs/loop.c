/* SPDX-License-Identifier: MIT */
/* loop INSTRUCTIONS [fork]: runs the known loop, with "fork" in a child. */
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

int main(int argc, char **argv)
{
    int status = 1;

    if (argc < 2)
        return 2;
    if (argc > 2 && fork() != 0)
        return wait(&status) < 0 || status != 0;
    loop_run(strtoul(argv[1], NULL, 0));
    return 0;
}
