/* SPDX-License-Identifier: MIT */
/*
 * measure METHOD FIRST LAST SHIFT: runs the workload once for each seed, and prints a row for each
 * count of the signal, which is the event whose true count is known. `measure events` prints a
 * job's event list. The top of tests/bench/accuracy describes the methods.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <math.h>
#include <pmuclient.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/phased.h"
#include "tests/bench/watched.h"
#include "tests/programs/workload.h"

enum {
    EVENTS = 12,
    FIRST_UID = 1000,
};

/* The rivals' events all differ, or the broker would count them once for both. */
struct side {
    const char *signal;
    double rate;    /* of the signal, for each user instruction */
    unsigned other; /* the first of the raw codes that only take a general counter */
};

/*
 * The reference event counts all user instructions of the CPU, on a counter that no lease wants.
 * On Intel `instructions` has a fixed counter and would not compete, so the signals are raw events.
 */
#if defined(__x86_64__)
static const struct side sides[] = {{"r7c4:u", 246 / 256.0, 0x10c4},
                                    {"r6c4:u", 239 / 256.0, 0x20c4}};
#define OTHER_STEP 0x100
#define REFERENCE PERF_COUNT_HW_REF_CPU_CYCLES
#define REFERENCE_NAME "ref-cycles:D"
#define REFERENCE_RATE(shift) 3
#else
static const struct side sides[] = {{"instructions:u", 1, 0x40}, {"instructions:uh", 1, 0x50}};
#define OTHER_STEP 1
#define REFERENCE PERF_COUNT_HW_CPU_CYCLES
#define REFERENCE_NAME "cycles:D"
#define REFERENCE_RATE(shift) (1 << (shift))
#endif

struct run {
    unsigned seed, shift;
    unsigned n_events; /* in each lease */
    char seed_text[16], shift_text[16];
    struct pattern pattern;
};

struct event_list {
    char text[512];
};

struct child {
    pid_t pid;
    int gate;
    FILE *output;
};

struct party {
    const char *name;
    unsigned side;
    bool is_monitor;
    bool has_no_row; /* so no reference event takes a fixed counter */
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    uint64_t reference_at_start;
};

static void must(int result)
{
    if (result < 0)
        errx(1, "%s", pmuc_last_error());
}

/* The child runs the command once child_finish() lets it. */
static struct child child_start(const char *const *command)
{
    int gate[2], output[2];
    char byte;

    if (pipe2(gate, O_CLOEXEC) < 0 || pipe2(output, O_CLOEXEC) < 0)
        err(1, "pipe");

    const pid_t pid = fork();
    if (pid < 0)
        err(1, "fork");
    if (pid == 0) {
        close(gate[1]);
        if (dup2(output[1], STDOUT_FILENO) < 0 || read(gate[0], &byte, 1) != 1)
            _exit(1);
        execvp(command[0], (char *const *)command);
        err(127, "cannot run %s", command[0]);
    }
    close(gate[0]);
    close(output[1]);
    return (struct child){pid, gate[1], fdopen(output[0], "r")};
}

/* Returns the number that starts the first line of output with `key` in it, or -1 with no line. */
static double child_finish(const struct child *child, const char *key)
{
    double number = -1;
    char line[256];
    int status;

    if (write(child->gate, "", 1) != 1 || waitpid(child->pid, &status, 0) < 0 || status)
        errx(1, "the workload failed");
    while (key && number < 0 && fgets(line, sizeof line, child->output))
        if (strstr(line, key) && !strstr(line, "not supported"))
            number = strtod(line, NULL);
    if (key && number < 0)
        errx(1, "the workload's output has no count");
    close(child->gate);
    fclose(child->output);
    return number;
}

/* Counts a child from its exec, or with a `pid` of -1 the guest's only CPU. */
static int counter_open_in(uint64_t config, pid_t pid, bool kernel_too)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .config = config,
                                   .pinned = 1,
                                   .exclude_kernel = !kernel_too,
                                   .disabled = pid > 0,
                                   .enable_on_exec = pid > 0};
    const long fd =
        syscall(SYS_perf_event_open, &attr, pid, pid > 0 ? -1 : 0, -1, PERF_FLAG_FD_CLOEXEC);

    if (fd < 0)
        err(1, "perf_event_open");
    return (int)fd;
}

static int counter_open(uint64_t config, pid_t pid)
{
    return counter_open_in(config, pid, false);
}

static uint64_t counter_read(int fd)
{
    uint64_t count;

    if (read(fd, &count, sizeof count) != sizeof count)
        errx(1, "the counter for the true count did not run");
    return count;
}

static void program_load(void)
{
    struct bpf_insn code[LOOP_LENGTH + 1];
    const size_t n = sizeof code / sizeof *code;

    for (size_t i = 0; i < n; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    code[0] = (struct bpf_insn){BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_1, .imm = PROGRAM_LOOPS};
    code[n - 3] = (struct bpf_insn){BPF_ALU64 | BPF_SUB | BPF_K, BPF_REG_1, .imm = 1};
    code[n - 2] = (struct bpf_insn){BPF_JMP | BPF_JNE | BPF_K, BPF_REG_1, .off = 1 - LOOP_LENGTH};
    code[n - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};

    static union bpf_attr attr = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER};
    attr.insns = (uintptr_t)code;
    attr.insn_cnt = (uint32_t)n;
    attr.license = (uintptr_t) "MIT";

    const long fd = syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr);
    if (fd < 0 || dup2((int)fd, PROGRAM_FD) < 0)
        err(1, "cannot load the BPF program");
}

static unsigned run_position(const struct run *run, unsigned side)
{
    return run->pattern.draws[side] % run->n_events;
}

static struct event_list run_events(const struct run *run, unsigned side)
{
    struct event_list list;
    size_t used = 0;

    for (unsigned e = 0; e < run->n_events; e++) {
        char other[16];

        snprintf(other, sizeof other, "r%x", sides[side].other + e * OTHER_STEP);
        used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s", e ? "," : "",
                                 e == run_position(run, side) ? sides[side].signal : other);
    }
    return list;
}

static struct child run_start_workload(const struct run *run, const char *scale)
{
    return child_start((const char *[]){"./phased", scale, run->seed_text, run->shift_text, NULL});
}

/* Returns the workload's true count of user instructions. */
static double run_instructions(const struct run *run)
{
    const struct child dry = run_start_workload(run, "0");
    const int counter = counter_open(PERF_COUNT_HW_INSTRUCTIONS, dry.pid);

    child_finish(&dry, NULL);

    uint64_t count = counter_read(counter);
    close(counter);
    for (size_t p = 0; p < run->pattern.n_phases; p++)
        if (run->pattern.phases[p].is_busy)
            count += LOOP_LENGTH * phase_loops(&run->pattern.phases[p], run->shift);
    return (double)count;
}

static void run_print(const struct run *run, const char *name, double truth,
                      const struct pmuc_count *count)
{
    if (count->status == PMUC_NOT_SUPPORTED)
        errx(1, "%s is not supported: %s", count->name, count->note);
    printf("%s %u %s %.0f %.0f %.1f %.3f\n", name, run->seed, run->pattern.family, truth,
           (double)count->value, count->error,
           (double)count->running_ns / (double)(count->enabled_ns ?: 1));
}

/* The truth lacks the thousand or so instructions in which libc scans perf's larger environment. */
static void run_perf_stat(const struct run *run, bool is_proxied)
{
    const double truth = sides[0].rate * run_instructions(run);
    const struct event_list events = run_events(run, 0);
    const char *const command[] = {
        "pmuctl", "run",       "perf",     "stat", "-x,",          "--log-fd",      "1",
        "-e",     events.text, "./phased", "1",    run->seed_text, run->shift_text, NULL};
    const struct child perf = child_start(is_proxied ? command : command + 2);
    const double value = child_finish(&perf, sides[0].signal);

    printf("%s %u %s %.0f %.0f - -\n", is_proxied ? "perf-proxied" : "perf", run->seed,
           run->pattern.family, truth, value);
}

static void run_perf(const struct run *run)
{
    run_perf_stat(run, false);
}

/*
 * Lists the 10 events that compete with `instructions:u / instructions`. For perf, the ratio's two
 * events stand at random places among them.
 */
static struct event_list run_ratio_events(const struct run *run, bool is_for_perf)
{
    const unsigned user = run_position(run, 0);
    const unsigned all = (user + 1 + run->pattern.draws[1] % (EVENTS - 1)) % EVENTS;
    struct event_list list = {""};

    for (unsigned e = 0; e < EVENTS; e++) {
        const size_t used = strlen(list.text), left = sizeof list.text - used;

        if (e != user && e != all)
            snprintf(list.text + used, left, "r%x,", sides[0].other + e * OTHER_STEP);
        else if (is_for_perf)
            snprintf(list.text + used, left, "instructions%s,", e == user ? ":u" : "");
    }
    return list;
}

/*
 * A ratio's row is in billionths. Interrupts add kernel instructions, so the true divisor comes
 * from a pinned reference event in the same run.
 */
static void run_print_ratio(const struct run *run, const char *name, double instructions,
                            double reference, double value)
{
    printf("%s %u %s %.0f %.0f ", name, run->seed, run->pattern.family,
           1e9 * instructions * REFERENCE_RATE(run->shift) / reference,
           isfinite(value) ? 1e9 * value : 0);
}

static void run_perf_ratio(const struct run *run)
{
    const double instructions = run_instructions(run);
    char events[sizeof(struct event_list) + sizeof REFERENCE_NAME], line[256];
    double user = 0, all = 0, reference = 0;

    snprintf(events, sizeof events, "%s" REFERENCE_NAME, run_ratio_events(run, true).text);

    const struct child perf =
        child_start((const char *[]){"perf", "stat", "-x,", "-o", "counts", "-e", events,
                                     "./phased", "1", run->seed_text, run->shift_text, NULL});
    child_finish(&perf, NULL);

    FILE *counts = fopen("counts", "re");
    if (!counts)
        err(1, "counts");
    while (fgets(line, sizeof line, counts)) {
        user += strstr(line, ",instructions:u,") ? strtod(line, NULL) : 0;
        all += strstr(line, ",instructions,") ? strtod(line, NULL) : 0;
        reference +=
            strstr(line, REFERENCE_NAME) && strstr(line, ",100.00,") ? strtod(line, NULL) : 0;
    }
    fclose(counts);
    if (reference == 0)
        errx(1, "the counter for the true count did not run");
    run_print_ratio(run, "perf-ratio", instructions, reference, user / all);
    puts("- -");
}

/* The reference is opened outside the broker, since a pin that it knew of would stop the rotation.
 */
static void run_ratio(const struct run *run)
{
    const double instructions = run_instructions(run);
    const struct child job = run_start_workload(run, "1");
    const int reference = counter_open_in(REFERENCE, job.pid, true);
    char events[2 * sizeof(struct event_list)];
    struct pmuc_count counts[EVENTS];
    struct pmuc_metric_value value;
    struct pmuc_snapshot *metrics;
    struct pmuc_metric metric;
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;

    must(pmuc_connect(NULL, &conn));
    must(pmuc_get_metrics(conn, "user_share", 0, &metrics));
    must(pmuc_snapshot_metric(metrics, 0, &metric));
    snprintf(events, sizeof events, "%s%s", run_ratio_events(run, false).text, metric.events);
    must(pmuc_reserve(conn, &PMUC_REQUEST(.events = events, .pid = job.pid, .flags = PMUC_ON_EXEC),
                      &lease));
    child_finish(&job, NULL);
    must(pmuc_read(lease, counts, EVENTS));
    must(pmuc_evaluate(metrics, 0, counts + EVENTS - 2, 2, NULL, &value));
    run_print_ratio(run, "ratio", instructions, (double)counter_read(reference), value.value);
    printf("%.1f %.3f\n", fmin(1e9 * value.error, 1e18),
           (double)counts[EVENTS - 1].running_ns / (double)(counts[EVENTS - 1].enabled_ns ?: 1));
    close(reference);
    pmuc_snapshot_free(metrics);
    must(pmuc_release(lease));
    pmuc_disconnect(conn);
}

/* Each monitor belongs to a user of its own. */
static void party_reserve(struct party *party, const struct run *run, pid_t job)
{
    const struct event_list events = run_events(run, party->side);

    if (party->is_monitor && seteuid(FIRST_UID + party->side) < 0)
        err(1, "seteuid");
    must(pmuc_connect(NULL, &party->conn));
    must(pmuc_reserve(party->conn,
                      party->is_monitor
                          ? &PMUC_REQUEST(.events = events.text, .scope = PMUC_SYSTEM)
                          : &PMUC_REQUEST(.events = events.text, .pid = job, .flags = PMUC_ON_EXEC),
                      &party->lease));
    if (seteuid(0) < 0)
        err(1, "seteuid");
}

/*
 * A monitor counts this program and the broker too, so its truth comes from the reference event.
 * That is read just before each request, so the requests' own instructions nearly cancel.
 */
static void run_parties(const struct run *run, struct party *parties, size_t n)
{
    const double instructions = parties[n - 1].is_monitor ? 0 : run_instructions(run);
    const int reference =
        parties[0].is_monitor && !parties[0].has_no_row ? counter_open(REFERENCE, -1) : -1;
    const struct child job = run_start_workload(run, "1");
    struct pmuc_count counts[EVENTS];

    for (size_t t = 0; t < n; t++)
        party_reserve(&parties[t], run, job.pid);
    for (size_t t = 0; reference >= 0 && t < n && parties[t].is_monitor; t++) {
        parties[t].reference_at_start = counter_read(reference);
        must(pmuc_reset(parties[t].lease));
    }
    child_finish(&job, NULL);
    for (const struct party *party = parties; party < parties + n; party++) {
        if (party->has_no_row)
            continue;
        const double truth = party->is_monitor
                                 ? (double)(counter_read(reference) - party->reference_at_start) /
                                       REFERENCE_RATE(run->shift)
                                 : instructions;

        must(pmuc_read(party->lease, counts, run->n_events));
        run_print(run, party->name, sides[party->side].rate * truth,
                  &counts[run_position(run, party->side)]);
    }
    for (size_t t = 0; t < n; t++) {
        must(pmuc_release(parties[t].lease));
        pmuc_disconnect(parties[t].conn);
    }
    if (reference >= 0)
        close(reference);
}

static void run_alone(const struct run *run)
{
    run_parties(run, &(struct party){.name = "alone"}, 1);
}

static void run_beside(const struct run *run)
{
    run_parties(run,
                (struct party[]){{.name = "monitor", .side = 1, .is_monitor = true},
                                 {.name = "job-beside"}},
                2);
}

static void run_job(const struct run *run)
{
    run_parties(
        run, (struct party[]){{.side = 1, .is_monitor = true, .has_no_row = true}, {.name = "job"}},
        2);
}

static void run_proxied(const struct run *run)
{
    struct party monitor = {.side = 1, .is_monitor = true};

    party_reserve(&monitor, run, 0);
    run_perf_stat(run, true);
    pmuc_disconnect(monitor.conn);
}

static void run_rivals(const struct run *run)
{
    run_parties(run,
                (struct party[]){{.name = "rival-1", .is_monitor = true},
                                 {.name = "rival-2", .side = 1, .is_monitor = true}},
                2);
}

static void run_exact(const struct run *run)
{
    run_parties(run,
                (struct party[]){{.name = "exact-monitor", .side = 1, .is_monitor = true},
                                 {.name = "exact-job"}},
                2);
}

static void run_watchpoints(const struct run *run)
{
    const struct child job = child_start((const char *[]){"./watched", run->seed_text, NULL});
    struct pmuc_count counts[WATCHED_SLOTS];
    struct event_list events;
    struct pmuc_conn *conn;
    struct pmuc_lease *lease;
    size_t used = 0;

    for (unsigned slot = 0; slot < WATCHED_SLOTS; slot++)
        used += (size_t)snprintf(events.text + used, sizeof events.text - used, "%smem:%#lx:w:u",
                                 slot ? "," : "", SLOT_ADDRESS(slot));
    must(pmuc_connect(NULL, &conn));
    must(pmuc_reserve(
        conn, &PMUC_REQUEST(.events = events.text, .pid = job.pid, .flags = PMUC_ON_EXEC), &lease));

    const double truth = child_finish(&job, "hits");
    must(pmuc_read(lease, counts, WATCHED_SLOTS));
    run_print(run, "watchpoints", truth, &counts[run_position(run, 0)]);
    must(pmuc_release(lease));
    pmuc_disconnect(conn);
}

static const struct method {
    const char *name;
    void (*run)(const struct run *run);
    unsigned n_events;
} methods[] = {
    {"perf", run_perf, EVENTS},     {"proxied", run_proxied, EVENTS},
    {"alone", run_alone, EVENTS},   {"beside", run_beside, EVENTS},
    {"rivals", run_rivals, EVENTS}, {"job", run_job, EVENTS},
    {"exact", run_exact, 1},        {"watchpoints", run_watchpoints, WATCHED_SLOTS},
    {"ratio", run_ratio, EVENTS},   {"perf-ratio", run_perf_ratio, EVENTS},
};

int main(int argc, char **argv)
{
    static struct run run = {.n_events = EVENTS};
    const struct method *method = NULL;

    if (argc == 2 && strcmp(argv[1], "events") == 0) {
        const struct event_list events = run_events(&run, 0);

        return puts(events.text) < 0;
    }
    for (size_t m = 0; argc == 5 && m < sizeof methods / sizeof *methods; m++)
        if (strcmp(argv[1], methods[m].name) == 0)
            method = &methods[m];
    if (!method)
        errx(2, "usage: measure METHOD FIRST LAST SHIFT | measure events");
    if (method->run != run_watchpoints)
        program_load();
    run.n_events = method->n_events;
    run.shift = argument_number(argv[4]);
    snprintf(run.shift_text, sizeof run.shift_text, "%u", run.shift);
    for (run.seed = argument_number(argv[2]); run.seed <= argument_number(argv[3]); run.seed++) {
        snprintf(run.seed_text, sizeof run.seed_text, "%u", run.seed);
        pattern_make(&run.pattern, run.seed);
        method->run(&run);
        fflush(stdout);
    }
    return 0;
}
