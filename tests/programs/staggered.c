/* SPDX-License-Identifier: MIT */
/*
 * staggered N: for each byte of its input, starts a thread that names itself, makes N writes to
 * slot 0 at once, and exits, and then echoes the byte. The byte is the end of the name. After the
 * byte 's' the thread stays, and for 'c' it is a child process. For 'x' the first thread exits.
 */
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/programs/workload.h"

static unsigned long hits;
static char name[] = "worker_?";
static sem_t done;

static void *worker_run(void *unused)
{
    const char letter = name[sizeof name - 2];

    slot_hit(0, hits);
    prctl(PR_SET_NAME, name);
    sem_post(&done);
    if (letter == 's')
        pause();
    return unused;
}

int main(int argc, char **argv)
{
    char *const letter = &name[sizeof name - 2];

    hits = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    slots_map();
    sem_init(&done, 0, 0);
    while (read(STDIN_FILENO, letter, 1) == 1) {
        pthread_t thread;

        if (*letter == 'x' && pthread_create(&thread, NULL, worker_run, NULL) == 0)
            pthread_exit(NULL);
        if (*letter == 'c') {
            if (fork() == 0) {
                worker_run(NULL);
                _exit(0);
            }
            wait(NULL);
        } else if (pthread_create(&thread, NULL, worker_run, NULL) != 0 || sem_wait(&done) != 0 ||
                   (*letter != 's' && pthread_join(thread, NULL) != 0)) {
            return 1;
        }
        if (write(STDOUT_FILENO, letter, 1) != 1)
            return 1;
    }
    return 0;
}
