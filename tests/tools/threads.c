/* SPDX-License-Identifier: MIT */
/*
 * threads FIFO: prints its pid once it has two threads. When FIFO gets a reader, the first thread
 * executes 30,000,000 instructions and the second 20,000,000. The reader then sees the end of file.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "tests/programs/workload.h"

static const char *fifo;

static void work(unsigned long instructions)
{
    if (open(fifo, O_WRONLY) < 0)
        err(1, "%s", fifo);
    loop_run(instructions);
}

static void *second_main(void *unused)
{
    work(20000000);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t second;

    if (argc != 2)
        errx(2, "usage: threads FIFO");
    fifo = argv[1];
    if (pthread_create(&second, NULL, second_main, NULL))
        errx(1, "cannot start a thread");
    printf("%d\n", getpid());
    fclose(stdout);
    work(30000000);
    pthread_join(second, NULL);
    _exit(0);
}
