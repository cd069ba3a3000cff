/* SPDX-License-Identifier: MIT */
/*
 * containers BUILD [SECONDS]: the broker, `pmuctl names` and the exporter on a node with 500
 * containers, of which 5 are replaced each second. Needs root.
 *
 * Each container is a cgroup in a pod's slice, with a bundle as containerd's CRI plugin writes it.
 * A container makes a known number of system calls as it starts and before it is removed, and its
 * bundle goes with it. Like Prometheus, the benchmark keeps each series' last value.
 */
#include <err.h>
#include <ftw.h>
#include <mntent.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/deadline.h"

#define EVENT "syscalls:sys_enter_getppid"
#define BUNDLES "run/containerd/io.containerd.runtime.v2.task/k8s.io"
#define QOS "kubepods.slice/kubepods-burstable.slice"
#define POD_SLICE "kubepods-burstable-pod%08x_4c1d_4b6e_9a57_0d3f6c2e8b71.slice"

enum {
    CONTAINERS = 500,
    PODS = 100,
    REPLACED = 5,     /* each second */
    SCRAPE_EVERY = 3, /* seconds */
    STEADY = 130,     /* seconds until as many removed cgroups expire as are added */
    SECONDS_MIN = 190,
    SECONDS_MAX = 3600,
    TARGET_MS = 250,
    GROWTH_PERCENT = 5,
    RESPONSE_MAX = 64 << 20,
};

static struct container {
    uint64_t truth, scraped;
} containers[CONTAINERS + REPLACED * SECONDS_MAX];
static unsigned n_containers, unnamed_rows, inexact_rows;
static char first_reason[64]; /* why a row was inexact */

static struct scrape {
    double ms, cpu_ms; /* the CPU time is the exporter's and the broker's */
    uint64_t total;    /* standing_events_total */
    size_t bytes, cgroups, series;
    long exporter_kb, names_kb;
} scrapes[SECONDS_MAX / SCRAPE_EVERY + 1];

static char scratch[] = "/tmp/pmubroker-bench-XXXXXX", *top;
static pid_t broker, serving, names, exporter;
static uint16_t port;
static volatile sig_atomic_t caught;

/* Each result is valid for 8 calls. */
__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...)
{
    static char *texts[8];
    static size_t next;
    char **slot = &texts[next++ % 8];
    va_list arguments;

    free(*slot);
    va_start(arguments, format);
    if (vasprintf(slot, format, arguments) < 0)
        err(1, "vasprintf");
    va_end(arguments);
    return *slot;
}

static void write_file(const char *path, const char *contents)
{
    FILE *file = fopen(path, "we");

    if (!file || fputs(contents, file) < 0 || fclose(file))
        err(1, "cannot write %s", path);
}

/* Returns the file's start, or "". The result is valid until the next call. */
static const char *read_file(const char *path)
{
    static char contents[65536];
    FILE *file = fopen(path, "re");

    contents[file ? fread(contents, 1, sizeof contents - 1, file) : 0] = '\0';
    if (file)
        fclose(file);
    return contents;
}

static void make_directories(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    if (mkdir(path, 0755) < 0)
        err(1, "cannot make %s", path);
}

static int entry_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path); /* a cgroup's files go with their directory */
    return 0;
}

static void remove_tree(const char *path)
{
    nftw(path, entry_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void clean_up(void)
{
    const pid_t children[] = {exporter, names, broker};

    for (size_t c = 0; c < sizeof children / sizeof *children; c++)
        if (children[c] > 0 && kill(children[c], SIGTERM) == 0)
            waitpid(children[c], NULL, 0);
    remove_tree(top);
    remove_tree(scratch);
}

static void signal_note(int number)
{
    caught = number;
}

/* Starts a command, and waits until it has written `marker`. Returns what follows that. */
static const char *start(pid_t *pid, const char *log, const char *marker, const char *command)
{
    const char *script = text("exec %s >%s 2>&1", command, log), *found;

    *pid = fork();
    if (*pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        execl("/bin/sh", "sh", "-c", script, NULL);
        _exit(127);
    }
    for (int tries = 0; !(found = strstr(read_file(log), marker)); tries++, usleep(10000))
        if (*pid < 0 || tries == 3000)
            errx(1, "'%s' did not start:\n%s", command, read_file(log));
    return found + strlen(marker);
}

static char *container_cgroup(unsigned number)
{
    return text("%s/" QOS "/" POD_SLICE "/cri-containerd-%064x.scope", top, number % PODS, number);
}

static void container_work(unsigned number)
{
    const unsigned calls = 100 + number % 97;
    int status;
    const pid_t child = fork();

    if (child == 0) {
        FILE *procs = fopen(text("%s/cgroup.procs", container_cgroup(number)), "we");

        if (!procs || fputs("0", procs) < 0 || fclose(procs))
            _exit(1);
        for (unsigned call = 0; call < calls; call++)
            getppid();
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        errx(1, "cannot run a task in %s", container_cgroup(number));
    containers[number].truth += calls;
}

static unsigned container_start(void)
{
    const unsigned number = n_containers++, pod = number % PODS;

    make_directories(text(BUNDLES "/%064x", number));
    write_file(text(BUNDLES "/%064x/config.json", number),
               text("{\"process\":{\"env\":[\"PADDING=%8000s\"]},\"annotations\":{"
                    "\"io.kubernetes.cri.container-name\":\"app-%u\","
                    "\"io.kubernetes.cri.image-name\":\"registry.example/shop/cart:2.14.1\","
                    "\"io.kubernetes.cri.sandbox-name\":\"cart-7d4b9c6f58-%05u\","
                    "\"io.kubernetes.cri.sandbox-namespace\":\"production\"},"
                    "\"linux\":{\"cgroupsPath\":\"" POD_SLICE ":cri-containerd:%064x\"}}",
                    "", number, pod, pod, number));
    make_directories(container_cgroup(number));
    container_work(number);
    return number;
}

static void container_remove(unsigned number)
{
    container_work(number);
    if (rmdir(container_cgroup(number)) < 0)
        err(1, "cannot remove %s", container_cgroup(number));
    remove_tree(text(BUNDLES "/%064x", number));
}

/* Returns the whole response, which is valid until the next call. */
static char *exporter_fetch(size_t *size)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    static char response[RESPONSE_MAX];
    const struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (connect(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
        err(1, "cannot ask the exporter");

    const ssize_t length = recv(fd, response, sizeof response, MSG_WAITALL);
    if (caught)
        errx(1, "interrupted");
    if (length <= 0 || length == sizeof response)
        errx(1, "the exporter's answer is missing or too long");
    close(fd);
    response[length] = '\0';
    *size = (size_t)length;
    return response;
}

static bool line_starts_with(const char *line, const char *start)
{
    return strncmp(line, start, strlen(start)) == 0;
}

static void scrape_read_line(struct scrape *scrape, const char *line)
{
    scrape->series += line_starts_with(line, "pmubroker_");
    inexact_rows +=
        line_starts_with(line, "pmubroker_event_status{") && !strstr(line, "status=\"exact\"");
    if (line_starts_with(line, "pmubroker_event_gap_reason{") && !*first_reason)
        snprintf(first_reason, sizeof first_reason, "%s", strrchr(line, ',') + 1);
    if (!strstr(line, "event=\"" EVENT "\""))
        return;

    const uint64_t value = strtoull(strrchr(line, ' '), NULL, 10);
    if (line_starts_with(line, "pmubroker_standing_events_total{"))
        scrape->total = value;
    if (!line_starts_with(line, "pmubroker_events_total{"))
        return;

    const char *name = strstr(line, "container=\"app-");
    const unsigned long number = name ? strtoul(strchr(name, '-') + 1, NULL, 10) : n_containers;
    scrape->cgroups++;
    if (number < n_containers && strstr(line, text("pod=\"cart-7d4b9c6f58-%05lu\"", number % PODS)))
        containers[number].scraped = value;
    else
        unnamed_rows++;
}

static long memory_kb(pid_t pid, const char *key)
{
    const char *line = strstr(read_file(text("/proc/%d/status", pid)), key);

    if (!line)
        errx(1, "process %d has ended", pid);
    return strtol(line + strlen(key), NULL, 10);
}

static double cpu_ms(pid_t pid)
{
    return strtod(read_file(text("/proc/%d/schedstat", pid)), NULL) / (double)NS_PER_MS;
}

static struct scrape scrape_once(void)
{
    const double start_cpu_ms = cpu_ms(exporter) + cpu_ms(serving);
    const uint64_t start_ns = monotonic_ns();
    struct scrape scrape = {0};
    char *response = exporter_fetch(&scrape.bytes);

    scrape.ms = (double)(monotonic_ns() - start_ns) / (double)NS_PER_MS;
    scrape.cpu_ms = cpu_ms(exporter) + cpu_ms(serving) - start_cpu_ms;
    for (char *rest = response; rest;)
        scrape_read_line(&scrape, strsep(&rest, "\n"));
    scrape.exporter_kb = memory_kb(exporter, "VmHWM:");
    scrape.names_kb = memory_kb(names, "VmHWM:");
    return scrape;
}

/* Returns the serving process, once the standing lease has been granted. */
static pid_t broker_await_lease(const char *build)
{
    for (int tries = 0; tries < 300; tries++, usleep(100000)) {
        pid_t pmuctl;

        start(&pmuctl, "status", "\"pid\": ", text("%s/pmuctl status --json", build));
        waitpid(pmuctl, NULL, 0);

        const char *status = read_file("status"), *pid = strstr(status, "\"pid\": ");
        unlink("status");
        if (pid && strstr(status, "\"state\": \"active\", \"events\""))
            return (pid_t)strtol(strchr(pid, ' '), NULL, 10);
    }
    errx(1, "the lease was not granted:\n%s", read_file("broker.log"));
}

static void set_up(const char *build)
{
    FILE *mounts = setmntent("/proc/self/mounts", "r");

    for (const struct mntent *entry; mounts && !top && (entry = getmntent(mounts));)
        if (strcmp(entry->mnt_type, "cgroup2") == 0)
            top = strdup(text("%s/pmubroker-bench-XXXXXX", entry->mnt_dir));
    if (!top)
        errx(1, "cgroup v2 is not mounted");
    endmntent(mounts);
    if (!mkdtemp(top))
        err(1, "cannot make a cgroup; this needs root");
    atexit(clean_up);
    signal(SIGINT, signal_note);
    signal(SIGTERM, signal_note);
    if (access("/sys/kernel/tracing/events", F_OK) < 0 &&
        (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
         mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL) < 0))
        err(1, "cannot mount tracefs in a mount namespace");
    if (chmod(top, 0755) < 0 || !mkdtemp(scratch) || chdir(scratch) < 0)
        err(1, "cannot make a scratch directory");
    setenv("PMUBROKER_SOCKET", text("%s/socket", scratch), 1);
    write_file("config", text("[lease containers]\nevents = " EVENT ",page-faults\n"
                              "cgroups = %s/" QOS "/*/*.scope\n",
                              strrchr(top, '/')));
    start(&broker, "broker.log", "is listening",
          text("%s/pmubrokerd --config config --socket %s/socket", build, scratch));
    serving = broker_await_lease(build);
    start(&names, "names.log", "naming", text("%s/pmuctl names --root . --cgroups %s", build, top));
    port = (uint16_t)strtoul(start(&exporter, "export.log", "serving http://127.0.0.1:",
                                   text("%s/pmuctl export --listen 0", build)),
                             NULL, 10);
}

/* Returns the number of scrapes. The last one follows the last replacement. */
static size_t churn(unsigned seconds)
{
    unsigned living[CONTAINERS], seed = 1;
    size_t n_scrapes = 0;

    for (size_t c = 0; c < CONTAINERS; c++)
        living[c] = container_start();

    const uint64_t start_ns = monotonic_ns();
    for (unsigned tick = 1; tick <= seconds * REPLACED + 1; tick++) {
        const struct timespec when = timespec_from_ns(start_ns + tick * NS_PER_SECOND / REPLACED);
        unsigned *replaced = &living[rand_r(&seed) % CONTAINERS];
        const bool is_last = tick > seconds * REPLACED;

        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
        if (caught)
            errx(1, "interrupted");
        if (is_last || tick % (SCRAPE_EVERY * REPLACED) == 0)
            scrapes[n_scrapes++] = scrape_once();
        if (is_last)
            break;
        container_remove(*replaced);
        *replaced = container_start();
    }
    return n_scrapes;
}

static int scrape_compare(const void *left, const void *right)
{
    const struct scrape *a = left, *b = right;

    return (a->ms > b->ms) - (a->ms < b->ms);
}

static const char *verdict(bool holds, bool *all_hold)
{
    *all_hold &= holds;
    return holds ? "ok" : "MISSED";
}

static bool report(size_t n_scrapes)
{
    struct scrape *steady = &scrapes[STEADY / SCRAPE_EVERY];
    const size_t n = n_scrapes - STEADY / SCRAPE_EVERY;
    const struct scrape early = steady[n / 4], last = steady[n - 1];
    uint64_t truth = 0, sum = 0;
    double cpu_sum = 0;
    unsigned wrong = 0;
    bool holds = true;

    for (unsigned c = 0; c < n_containers; c++) {
        truth += containers[c].truth;
        sum += containers[c].scraped;
        wrong += containers[c].scraped != containers[c].truth;
    }
    for (size_t s = 0; s < n; s++)
        cpu_sum += steady[s].cpu_ms;
    qsort(steady, n, sizeof *steady, scrape_compare);
    printf("last scrape  %zu cgroups, %zu series, %.1f MB; a scrape's mean CPU time %.0f ms\n",
           last.cgroups, last.series, (double)last.bytes / 1e6, cpu_sum / (double)n);
    printf("counts       truth %ju, sum by container %ju, lease's total %ju; %u of %u containers "
           "wrong, %u rows inexact: %s\n",
           (uintmax_t)truth, (uintmax_t)sum, (uintmax_t)last.total, wrong, n_containers,
           inexact_rows, verdict(!wrong && !inexact_rows && last.total == truth, &holds));
    if (*first_reason)
        printf("first gap    %.*s\n", (int)strcspn(first_reason, "}"), first_reason);
    printf("names        %u rows without their name: %s\n", unnamed_rows,
           verdict(!unnamed_rows, &holds));
    printf("peak memory  exporter %ld kB, then %ld kB: %s; names %ld kB, then %ld kB\n",
           early.exporter_kb, last.exporter_kb,
           verdict(last.exporter_kb * 100 <= early.exporter_kb * (100 + GROWTH_PERCENT), &holds),
           early.names_kb, last.names_kb);
    printf("a scrape     median %.0f ms, slowest of %zu %.0f ms; target %d ms: %s\n",
           steady[n / 2].ms, n, steady[n - 1].ms, TARGET_MS,
           verdict(steady[n - 1].ms < TARGET_MS, &holds));
    return holds;
}

int main(int argc, char **argv)
{
    const long seconds = argc > 2 ? strtol(argv[2], NULL, 10) : 300;
    char *build = argc > 1 ? realpath(argv[1], NULL) : NULL;

    if (!build || seconds < SECONDS_MIN || seconds > SECONDS_MAX)
        errx(2, "usage: containers BUILD [SECONDS], from %d to %d", SECONDS_MIN, SECONDS_MAX);
    set_up(build);
    free(build);
    return !report(churn((unsigned)seconds));
}
