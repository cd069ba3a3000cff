/* SPDX-License-Identifier: MIT */
/* actor NUMBER: a process that works, forks, execs and exits on command from rig-linux.c. */
#include "tests/conformance/actor.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long long cpu_microseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void actor_work(unsigned milliseconds)
{
    for (const long long end = cpu_microseconds() + milliseconds * 1000LL;
         cpu_microseconds() < end;)
        for (volatile int spin = 0; spin < 1000; spin++)
            continue;
}

int main(int argc, char **argv)
{
    int number = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    struct command command = {COMMAND_WORK};
    char text[16];

    signal(SIGCHLD, SIG_IGN);
    do {
        if (command.verb == COMMAND_EXIT)
            return 0;
        if (command.verb == COMMAND_EXEC) {
            snprintf(text, sizeof text, "%d", number);
            execl(command.path, command.path, text, NULL);
            return 1;
        }
        if (command.verb == COMMAND_FORK && fork() == 0)
            number = (int)command.argument;
        else if (command.verb == COMMAND_WORK)
            actor_work(command.argument);

        const pid_t pid = getpid();
        if (write(ACTOR_FIRST_FD + number, &pid, sizeof pid) != sizeof pid)
            return 1;
    } while (read(ACTOR_FIRST_FD + number, &command, sizeof command) == sizeof command);
    return 0;
}
