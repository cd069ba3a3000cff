/* SPDX-License-Identifier: MIT */
/*
 * measure one|two|watch|alone SEED DAEMON_PID COMMAND...: counts a command from its exec, as
 * `pmuctl stat` does, but can give a rival a lease on the very same process.
 *
 * Prints the signal's value, half the width of its interval, and the daemon's CPU time as a share
 * of the run.
 */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pmuclient.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/time.h"
#include "tests/bench/pattern.h"
#include "tests/bench/watched.h"
#include "tests/programs/workload.h"

static uint64_t daemon_cpu_time(unsigned pid)
{
    char path[64], line[128];

    snprintf(path, sizeof path, "/proc/%u/schedstat", pid);

    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, sizeof line, file))
        err(1, "cannot read %s", path);
    fclose(file);
    return strtoull(line, NULL, 10);
}

static uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* The child runs the command once a byte is written to `gate`. */
static pid_t child_start(char **command, int *gate)
{
    int ends[2];
    char byte;

    if (pipe2(ends, O_CLOEXEC) < 0)
        err(1, "pipe");

    const pid_t pid = fork();
    if (pid < 0)
        err(1, "fork");
    if (pid == 0) {
        close(ends[1]);
        if (read(ends[0], &byte, 1) != 1)
            _exit(1);
        execv(command[0], command);
        err(127, "cannot run %s", command[0]);
    }
    close(ends[0]);
    *gate = ends[1];
    return pid;
}

static struct pmuc_lease *child_lease(pid_t pid, const char *events)
{
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;

    if (pmuc_connect(NULL, &conn) < 0 ||
        pmuc_reserve(conn, &PMUC_REQUEST(.events = events, .pid = pid, .flags = PMUC_ON_EXEC),
                     &lease) < 0)
        errx(1, "%s", pmuc_last_error());
    return lease;
}

static const char *watchpoint_events(struct event_text *list)
{
    size_t used = 0;

    for (unsigned slot = 0; slot < WATCHED_SLOTS; slot++)
        used += (size_t)snprintf(list->text + used, sizeof list->text - used, "%smem:%#lx:w:u",
                                 slot ? "," : "", SLOT_ADDRESS(slot));
    return list->text;
}

int main(int argc, char **argv)
{
    static struct pattern pattern;
    struct event_text list, rival;
    struct pmuc_count counts[PATTERN_EVENTS];
    const char *events = "instructions:u";
    unsigned n = 1;
    int gate, status;

    if (argc < 5)
        errx(2, "usage: measure one|two|watch|alone SEED DAEMON_PID COMMAND...");
    pattern_make(&pattern, argument_number(argv[2]));

    const bool has_rival = strcmp(argv[1], "two") == 0;
    if (has_rival || strcmp(argv[1], "one") == 0) {
        events = pattern_events(&pattern, events, false, &list);
        n = PATTERN_EVENTS;
    } else if (strcmp(argv[1], "watch") == 0) {
        events = watchpoint_events(&list);
        n = WATCHED_SLOTS;
    } else if (strcmp(argv[1], "alone") != 0) {
        errx(2, "'%s' is not one, two, watch or alone", argv[1]);
    }

    const unsigned daemon_pid = argument_number(argv[3]);
    const pid_t child = child_start(argv + 4, &gate);
    if (has_rival && pattern.rival_is_first)
        child_lease(child, pattern_rival_events(&rival));
    struct pmuc_lease *lease = child_lease(child, events);
    if (has_rival && !pattern.rival_is_first)
        child_lease(child, pattern_rival_events(&rival));

    const uint64_t cpu_before = daemon_cpu_time(daemon_pid), start = clock_now();
    if (write(gate, "", 1) != 1 || waitpid(child, &status, 0) < 0 || status)
        errx(1, "%s failed", argv[4]);
    const uint64_t wall = clock_now() - start, cpu = daemon_cpu_time(daemon_pid) - cpu_before;

    if (pmuc_read(lease, counts, n) < 0)
        errx(1, "%s", pmuc_last_error());

    const struct pmuc_count *count = &counts[pattern.draw % n];
    if (count->status == PMUC_NOT_SUPPORTED)
        errx(1, "%s is not supported: %s", count->name, count->note);
    printf("%" PRIu64 " %.1f %.5f\n", count->value, count->error, (double)cpu / (double)wall);
    return 0;
}
