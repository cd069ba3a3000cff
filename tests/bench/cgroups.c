/* SPDX-License-Identifier: MIT */
/*
 * cgroups PMUBROKERD [ROUNDS]: what a lease on 500 cgroups adds to a context switch. Needs root.
 *
 * Two tasks, in two of the cgroups, pass a byte to and fro on one CPU. Each round times that with
 * no lease, and then under each of two brokers. Other work on the machine only ever adds time, so
 * the figure is a low quantile of many short bursts.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <pmuclient.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EVENTS "context-switches,page-faults,minor-faults,cpu-migrations"
#define TARGET 0.25

enum {
    CGROUPS = 500,
    BURSTS = 200, /* for each way in each round */
    TRIPS = 100,  /* in a burst; each is two switches */
    LOW = 2,      /* percent */
    ROUNDS_MAX = 100,
};

static struct way {
    const char *name;
    const char *setting; /* of cgroup_method; NULL for no lease */
    pid_t broker;
    struct pmuc_conn *conn;
    unsigned descriptors;
    double switch_ns[ROUNDS_MAX * BURSTS];
    size_t n;
} ways[] = {{.name = "no lease"},
            {.name = "kernel", .setting = "kernel"},
            {.name = "bpf", .setting = "auto"}};

enum {
    NONE,
    KERNEL,
    BPF,
    N_WAYS,
};

static char top[PATH_MAX], scratch[] = "/tmp/pmubroker-bench-XXXXXX";
static pid_t players[2];
static int orders[2], results[2];

/* Valid until the next call. */
static const char *path_of(const char *directory, const char *name, int number, const char *rest)
{
    static char path[PATH_MAX + 64];

    snprintf(path, sizeof path, "%s/%s%d%s", directory, name, number, rest);
    return path;
}

static void write_file(const char *path, const char *format, const char *text)
{
    FILE *file = fopen(path, "we");

    if (!file || fprintf(file, format, text) < 0 || fclose(file))
        err(1, "cannot write %s", path);
}

static void stop(pid_t child)
{
    if (child > 0 && kill(child, SIGTERM) == 0)
        waitpid(child, NULL, 0);
}

static void clean_up(void)
{
    stop(players[0]);
    stop(players[1]);
    for (int w = KERNEL; w < N_WAYS; w++) {
        stop(ways[w].broker);
        unlink(path_of(scratch, "config", w, ""));
        unlink(path_of(scratch, "socket", w, ""));
        unlink(path_of(scratch, "socket", w, ".lock"));
        unlink(path_of(scratch, "socket", w, ".state"));
        unlink(path_of(scratch, "socket", w, ".history"));
    }
    rmdir(scratch);
    for (int c = 0; c < CGROUPS; c++)
        rmdir(path_of(top, "c", c, ""));
    rmdir(top);
}

static void make_cgroups(void)
{
    FILE *mounts = setmntent("/proc/self/mounts", "r");

    for (const struct mntent *mount; mounts && !*top && (mount = getmntent(mounts));)
        if (strcmp(mount->mnt_type, "cgroup2") == 0)
            snprintf(top, sizeof top, "%s/pmubroker-bench-XXXXXX", mount->mnt_dir);
    if (!*top)
        errx(1, "cgroup v2 is not mounted");
    endmntent(mounts);
    if (!mkdtemp(top))
        err(1, "cannot make a cgroup; this needs root");
    atexit(clean_up);
    for (int c = 0; c < CGROUPS; c++)
        if (mkdir(path_of(top, "c", c, ""), 0755) < 0)
            err(1, "cannot make %d cgroups", CGROUPS);
}

static pid_t fork_child(void)
{
    const pid_t child = fork();

    if (child < 0)
        err(1, "fork");
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    return child;
}

static double now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* For each order, times one burst. */
static void serve(int out, int in)
{
    char ball;

    while (read(orders[0], &ball, 1) == 1) {
        const double start = now_ns();

        for (int trip = 0; trip < TRIPS; trip++)
            if (write(out, &ball, 1) != 1 || read(in, &ball, 1) != 1)
                return;

        const double each = (now_ns() - start) / (2 * TRIPS);

        if (write(results[1], &each, sizeof each) < 0)
            return;
    }
}

static void start_players(void)
{
    int there[2], back[2];
    char ball, pid[16];
    cpu_set_t only;

    if (pipe2(orders, O_CLOEXEC) || pipe2(results, O_CLOEXEC) || pipe2(there, O_CLOEXEC) ||
        pipe2(back, O_CLOEXEC))
        err(1, "pipe");
    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    for (int p = 0; p < 2; p++) {
        players[p] = fork_child();
        if (players[p] == 0) {
            if (p == 0)
                serve(there[1], back[0]);
            while (p == 1 && read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1)
                continue;
            _exit(0);
        }
        if (sched_setaffinity(players[p], sizeof only, &only) < 0)
            err(1, "cannot keep a task on one CPU");
        snprintf(pid, sizeof pid, "%d", players[p]);
        write_file(path_of(top, "c", p, "/cgroup.procs"), "%s", pid);
    }
}

static void start_broker(const char *program, int w)
{
    char config[PATH_MAX + 64];

    snprintf(config, sizeof config, "%s", path_of(scratch, "config", w, ""));
    write_file(config, "[broker]\ncgroup_method = %s\n", ways[w].setting);

    const char *socket = path_of(scratch, "socket", w, "");

    ways[w].broker = fork_child();
    if (ways[w].broker == 0) {
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
        execl(program, program, "--config", config, "--socket", socket, NULL);
        _exit(127);
    }
    while (pmuc_connect(socket, &ways[w].conn) < 0) {
        if (waitpid(ways[w].broker, NULL, WNOHANG)) {
            ways[w].broker = 0;
            errx(1, "%s did not start; run it by itself to see why", program);
        }
        usleep(10000);
    }
}

static unsigned count_perf_descriptors(pid_t pid)
{
    DIR *fds = opendir(path_of("/proc", "", pid, "/fd"));
    unsigned n = 0;

    if (!fds)
        err(1, "cannot list the broker's descriptors");
    for (const struct dirent *fd; (fd = readdir(fds));) {
        char target[64] = "";

        n += readlinkat(dirfd(fds), fd->d_name, target, sizeof target - 1) > 0 &&
             strstr(target, "[perf_event]");
    }
    closedir(fds);
    return n;
}

/* A cheap lease proves nothing unless it took the intended way and counted the switches. */
static void check_lease(const struct way *way, struct pmuc_lease *lease)
{
    struct pmuc_snapshot *status, *rows;
    struct pmuc_lease_info info;
    struct pmuc_count row;
    uint64_t switches = 0;

    if (pmuc_get_status(way->conn, &status) < 0 || pmuc_snapshot_lease(status, 0, &info) != 1 ||
        pmuc_read_all(lease, &rows) < 0)
        errx(1, "%s", pmuc_last_error());
    if (strcmp(info.cgroup_method, way->name) != 0 || info.cgroups != CGROUPS)
        errx(1, "the lease has %u cgroups by the method '%s', not %d by '%s'", info.cgroups,
             info.cgroup_method, CGROUPS, way->name);
    for (size_t r = 0; pmuc_snapshot_count(rows, r, &row) == 1; r++)
        if (row.event == 0 && row.status == PMUC_EXACT)
            switches += row.value;
    if (switches < (uint64_t)BURSTS * TRIPS * 2 * 99 / 100)
        errx(1, "'%s' counted only %llu switches", way->name, (unsigned long long)switches);
    pmuc_snapshot_free(status);
    pmuc_snapshot_free(rows);
}

static void measure(struct way *way)
{
    const struct pmuc_request request =
        PMUC_REQUEST(.events = EVENTS, .scope = PMUC_CGROUP, .cgroup = top, .cgroup_pattern = "*");
    struct pmuc_lease *lease = NULL;

    if (way->conn && pmuc_reserve(way->conn, &request, &lease) < 0)
        errx(1, "%s: %s", way->name, pmuc_last_error());
    for (int burst = 0; burst < BURSTS; burst++)
        if (write(orders[1], "", 1) != 1 ||
            read(results[0], &way->switch_ns[way->n++], sizeof(double)) != sizeof(double))
            err(1, "lost the players");
    if (!lease)
        return;
    check_lease(way, lease);
    way->descriptors = count_perf_descriptors(way->broker);
    pmuc_release(lease);
    /* The scheduler's hooks for cgroup events outlast the last of them by a second. */
    if (way == &ways[KERNEL])
        usleep(1300000);
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quantile(const struct way *way, size_t percent)
{
    return way->switch_ns[way->n * percent / 100];
}

static double added(int w, size_t percent)
{
    return quantile(&ways[w], percent) - quantile(&ways[NONE], percent);
}

int main(int argc, char **argv)
{
    const long rounds = argc == 3 ? strtol(argv[2], NULL, 10) : 20;

    if (argc < 2 || argc > 3 || rounds < 1 || rounds > ROUNDS_MAX)
        errx(2, "usage: cgroups PMUBROKERD [ROUNDS], with 1 to %d rounds", ROUNDS_MAX);
    make_cgroups();
    if (!mkdtemp(scratch))
        err(1, "cannot make %s", scratch);
    start_players();
    start_broker(argv[1], KERNEL);
    start_broker(argv[1], BPF);
    for (long round = 0; round < rounds; round++)
        for (int w = 0; w < N_WAYS; w++)
            measure(&ways[w]);

    printf("%d cgroups, %ld CPUs, " EVENTS "\n", CGROUPS, sysconf(_SC_NPROCESSORS_ONLN));
    printf("ns for a switch, in %zu bursts of %d\n\n", ways[NONE].n, 2 * TRIPS);
    printf("%-10s %8s %8s %8s %8s %12s\n", "", "best 2%", "added", "median", "added",
           "descriptors");
    for (int w = 0; w < N_WAYS; w++) {
        qsort(ways[w].switch_ns, ways[w].n, sizeof(double), compare);
        printf("%-10s %8.0f %8.0f %8.0f %8.0f %12u\n", ways[w].name, quantile(&ways[w], LOW),
               added(w, LOW), quantile(&ways[w], 50), added(w, 50), ways[w].descriptors);
    }

    const double ratio = added(BPF, LOW) / added(KERNEL, LOW);

    printf("\nbpf adds %.2f of what kernel adds (by medians %.2f); the target is at most %.2f\n",
           ratio, added(BPF, 50) / added(KERNEL, 50), TARGET);
    return added(KERNEL, LOW) <= 0 || ratio > TARGET;
}
