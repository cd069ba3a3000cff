/* SPDX-License-Identifier: MIT */
/* Stock `perf stat` and `pmuctl stat`, with the same flags on the same work. */
#include <ctype.h>
#include <sched.h>

#include "tests/support/harness.h"

#define EVENTS "-e task-clock,page-faults"

static const char *const tools[] = {"env LC_ALL=C perf", "pmuctl"};

struct pair {
    const char *perf, *ours;
};

static struct pair pair_run(const char *arguments)
{
    const char *perf = process_run(0, text("env LC_ALL=C perf stat %s", arguments)).err;

    return (struct pair){perf, process_run(0, text("pmuctl stat %s", arguments)).err};
}

/* Returns the text with 12.34 as "#.##", without rate prefixes or the keys that pmuctl adds. */
static const char *shape_of(const char *output)
{
    char *shape = text("%s", output);
    char *end = shape;

    while (*output) {
        if (strncmp(output, ", \"status\"", strlen(", \"status\"")) == 0)
            output = strchr(output, '}');
        if (isdigit((unsigned char)*output)) {
            output += strspn(output, "0123456789");
            *end++ = '#';
            if (*output == '.')
                for (*end++ = *output++; isdigit((unsigned char)*output); output++)
                    *end++ = '#';
        } else if (strchr("KMG", *output) && output[1] == '/') {
            output++;
        } else {
            *end++ = *output++;
        }
    }
    *end = '\0';
    return shape;
}

static void assert_same_shape(struct pair pair)
{
    cr_assert_str_not_empty(pair.perf);
    cr_assert_str_eq(shape_of(pair.ours), shape_of(pair.perf), "perf:\n%s\nours:\n%s", pair.perf,
                     pair.ours);
}

static void assert_same_layouts(const char *arguments)
{
    assert_same_shape(pair_run(text("-x, %s", arguments)));
    assert_same_shape(pair_run(text("-j %s", arguments)));
}

static void parity_begin(void)
{
    need_perf();
    need_cpu_scope();
    broker_start();
}

SYSTEM_TEST(parity, layouts_for_a_command)
{
    parity_begin();
    assert_same_layouts(EVENTS " true");
    assert_same_layouts(EVENTS " -r 2 true");
}

SYSTEM_TEST(parity, layouts_for_cpus)
{
    static const char *const flags[] = {"-a", "-C 0 -A", "-a --per-core -r 2", "-a --per-die",
                                        "-a --per-socket"};

    parity_begin();
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        assert_same_layouts(text("-e cpu-clock %s true", flags[i]));

    struct pair pair = pair_run("-x, -e cpu-clock -a --per-socket true");
    for (unsigned field = 0; field < 2; field++)
        cr_assert_str_eq(report_field(pair.ours, 0, field), report_field(pair.perf, 0, field));
}

/* There is no command, since perf prints no interval for a command that exits early. */
SYSTEM_TEST(parity, layouts_for_intervals)
{
    parity_begin();
    assert_same_layouts("-e cpu-clock -C 0 -I 10 --interval-count 2");
    assert_same_layouts("-e cpu-clock -a -A -I 10 --interval-count 1");
    assert_same_layouts("-e cpu-clock -a --per-core -I 10 --interval-count 1");
}

SYSTEM_TEST(parity, ctrl_c_prints_the_unfinished_interval)
{
    need_counting();
    broker_start();

    struct process stat = process_start(
        text("pmuctl stat -x, -o rows -I 1h -e task-clock -p %d", puppet_start().pid));

    WAIT_UNTIL(access("rows", F_OK) == 0 && *text_of_file("rows"), "stat did not start");
    kill(stat.pid, SIGINT);
    cr_assert_eq(process_finish(stat).status, 0);
    assert_contains(text_of_file("rows"), ",task-clock");
}

SYSTEM_TEST(parity, faults_agree_with_and_without_children)
{
    static const char *const flags[] = {"", "-i", "-r 3"};

    parity_begin();
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        struct pair pair =
            pair_run(text("-x, -e page-faults %s sh -c 'env true; env true; :'", flags[i]));

        assert_near(strtod(pair.ours, NULL), strtod(pair.perf, NULL), 0.25);
    }
}

SYSTEM_TEST(parity, detail_adds_the_same_events)
{
    parity_begin();

    struct pair pair = pair_run("-x, -e page-faults -ddd true");
    for (unsigned line = 0; line < 13; line++)
        cr_assert_str_eq(report_field(pair.ours, line, 2), report_field(pair.perf, line, 2));
}

SYSTEM_TEST(parity, a_signal_ends_repeats_and_prints_the_whole_runs)
{
    need_counting();
    broker_start();
    text_to_file(
        "work", "echo >>runs; [ $(wc -l <runs) -lt 3 ] || { kill -TERM $PPID; exec sleep 100; }\n");
    assert_contains(process_run(143, "pmuctl stat -r 0 -e task-clock sh work").err, "(2 runs)");
}

SYSTEM_TEST(parity, interval_count_ends_a_delayed_run)
{
    need_counting();
    broker_start();
    report_rows(
        process_run(
            0, text("pmuctl stat -j -e task-clock -D 1 -I 10 --interval-count 2 --log-fd 1 -p %d",
                    puppet_start().pid))
            .out,
        2);
}

SYSTEM_TEST(parity, default_set_is_perfs)
{
    parity_begin();

    struct pair pair = pair_run("-x, true");
    for (unsigned line = 0; line < 4; line++) {
        cr_assert_str_eq(report_field(pair.ours, line, 2), report_field(pair.perf, line, 2));
        assert_contains(report_field(pair.ours, line, 6), line ? "/sec" : "CPUs utilized");
    }
    for (unsigned line = 4; line < 8; line++)
        assert_contains(pair.perf, report_field(pair.ours, line, 2));
}

/* Both tools watch the same span of the target's life, so the counts are equal. */
static struct pair pair_watch(const char *flags, struct cgroup_task task)
{
    struct blocked_command perf =
        blocked_command_start(text("env LC_ALL=C perf stat -x, -e " FAULTS " %s", flags));
    struct blocked_command ours =
        blocked_command_start(text("pmuctl stat -x, -e " FAULTS " %s", flags));

    cgroup_task_do(task, .faults = 100);

    const char *printed = blocked_command_finish(perf, 0).err;
    return (struct pair){printed, blocked_command_finish(ours, 0).err};
}

SYSTEM_TEST(parity, processes_threads_and_cgroups_count_the_same)
{
    need_cgroups();
    parity_begin();

    const char *cgroup = cgroup_make("a");
    struct cgroup_task task = cgroup_task_start("a");
    const char *const targets[] = {text("-p %d", task.pid), text("-t %d", task.pid),
                                   text("-a -G %s", cgroup)};

    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        struct pair pair = pair_watch(targets[i], task);

        assert_same_shape(pair);
        cr_assert_str_eq(report_field(pair.ours, 0, 0), "100");
        cr_assert_str_eq(report_field(pair.perf, 0, 0), "100");
    }
}

SYSTEM_TEST(parity, files_are_stamped_and_appended_to)
{
    parity_begin();
    for (size_t i = 0; i < 2; i++) {
        text_to_file("rows", "stale\n");
        process_run(0, text("%s stat -x, -o rows -e page-faults true", tools[i]));
        process_run(0, text("%s stat -x, -o rows --append -e task-clock true", tools[i]));

        const char *rows = text_of_file("rows");
        cr_assert_eq(strncmp(rows, "# started on ", strlen("# started on ")), 0, "%s", rows);
        assert_contains(rows, ",page-faults,");
        assert_contains(rows + 1, "\n# started on ");
        assert_contains(rows, ",task-clock");
    }
}

SYSTEM_TEST(parity, timeout_ends_the_command)
{
    const char *arguments = "stat -x, -e page-faults --timeout 100 sleep 1000";

    parity_begin();

    /* perf also says that the command was terminated. */
    const char *perf = process_finish(process_start(text("perf %s", arguments))).err;
    assert_contains(shape_of(perf), shape_of(process_run(0, text("pmuctl %s", arguments)).err));
}

/*
 * The tests below watch a word that only their own workload writes, so that even a count of the
 * whole machine is known in advance, whatever else runs.
 */
enum {
    QUIET_SLOT = 47,
    FIRST_HITS = 100, /* on the first CPU that the test may use */
    LAST_HITS = 30,   /* on the last one, which may be the same */
    HITS = FIRST_HITS + LAST_HITS,
};

struct cpu_range {
    int first, last;
};

/* Writes the script "work", which makes the hits. */
static struct cpu_range work_begin(void)
{
    struct cpu_range cpus = {-1, -1};
    cpu_set_t allowed;

    need_watchpoints();
    parity_begin();
    cr_assert_eq(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET((size_t)cpu, &allowed))
            cpus = (struct cpu_range){cpus.first < 0 ? cpu : cpus.first, cpu};
    text_to_file("orders", text("cpu %d\nhit %d %d\ncpu %d\nhit %d %d\n", cpus.first, QUIET_SLOT,
                                FIRST_HITS, cpus.last, QUIET_SLOT, LAST_HITS));
    text_to_file("work", "puppet <orders\n");
    return cpus;
}

static const char *hits_event(void)
{
    return text("-e %s:u", watchpoints(QUIET_SLOT, 1));
}

/* Sums the count over the complete lines that name that event. */
static long hits_sum(const char *output, unsigned field)
{
    char *rest = text("%s", output);
    long sum = 0;

    for (const char *line = strsep(&rest, "\n"); rest; line = strsep(&rest, "\n"))
        if (strstr(line, ",mem:"))
            sum += strtol(report_field(line, 0, field), NULL, 10);
    return sum;
}

#define assert_hits(output, field, hits)                                                           \
    cr_assert_eq(hits_sum(output, field), hits, "expected %d in:\n%s", hits, output)

SYSTEM_TEST(parity, cpus_cores_and_sockets_count_the_same)
{
    const struct cpu_range cpus = work_begin();
    const struct {
        const char *flags;
        unsigned field; /* the index of the field that holds the count */
        int hits;
    } cases[] = {
        {"-a", 0, HITS},
        {"-a -r 2", 0, HITS},
        {text("-C %d", cpus.first), 0, cpus.first == cpus.last ? HITS : FIRST_HITS},
        {"-a -A", 1, HITS},
        {"-a --per-core", 2, HITS},
        {"-a --per-socket", 2, HITS},
    };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct pair pair = pair_run(text("-x, %s %s sh work", hits_event(), cases[i].flags));
        unsigned line = 0;

        assert_same_shape(pair);
        assert_hits(pair.ours, cases[i].field, cases[i].hits);
        for (const char *end = pair.perf; (end = strchr(end, '\n')); end++, line++)
            for (unsigned field = 0; field <= cases[i].field; field++)
                cr_assert_str_eq(report_field(pair.ours, line, field),
                                 report_field(pair.perf, line, field), "perf:\n%s\nours:\n%s",
                                 pair.perf, pair.ours);
    }
}

SYSTEM_TEST(parity, json_and_detail_count_the_same)
{
    work_begin();

    struct pair pair = pair_run(text("-j %s sh work", hits_event()));
    const char *const outputs[] = {pair.perf, pair.ours};

    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(report_number(json_array_get(report_rows(outputs[i], 1), 0), "counter-value"),
                     HITS, "%s", outputs[i]);

    pair = pair_run(text("-x, -d %s sh work", hits_event()));
    assert_hits(pair.perf, 0, HITS);
    assert_hits(pair.ours, 0, HITS);
    for (unsigned line = 1; line < 5; line++)
        cr_assert_eq(!strcmp(report_field(pair.ours, line, 0), "<not supported>"),
                     !strcmp(report_field(pair.perf, line, 0), "<not supported>"),
                     "perf:\n%s\nours:\n%s", pair.perf, pair.ours);
}

SYSTEM_TEST(parity, intervals_add_up_to_the_same)
{
    work_begin();
    for (size_t i = 0; i < 2; i++) {
        struct blocked_command stat =
            blocked_command_start(text("%s stat -x, -a -I 20 %s", tools[i], hits_event()));

        /* Each round is printed before the next begins, so they fall in different intervals. */
        for (long round = 1; round <= 2; round++) {
            process_run(0, "sh work");
            WAIT_UNTIL(hits_sum(text_of_file(stat.process.err_path), 1) >= round * HITS,
                       "%s did not print round %ld", tools[i], round);
        }

        const char *rows = blocked_command_finish(stat, 0).err;
        assert_hits(rows, 1, HITS + HITS);
    }
}

SYSTEM_TEST(parity, files_hold_the_same_counts)
{
    work_begin();
    for (size_t i = 0; i < 2; i++) {
        process_run(0, text("%s stat -x, -o rows %s sh work", tools[i], hits_event()));
        assert_hits(text_of_file("rows"), 0, HITS);
        process_run(0, text("%s stat -x, -o rows --append %s sh work", tools[i], hits_event()));
        assert_hits(text_of_file("rows"), 0, HITS + HITS);
    }
}

SYSTEM_TEST(parity, timeout_keeps_what_was_counted)
{
    work_begin();
    /* The shell forks no child for the timeout to leave behind, and blocks on the FIFO. */
    fifo_make("fifo");
    text_to_file("work", "exec 3<>fifo; cat orders >&3; exec puppet <&3\n");
    for (size_t i = 0; i < 2; i++) {
        long hits = 0;

        /* A busy machine may not get through the work in time, and is then given longer. */
        for (unsigned ms = 100; hits < HITS && ms < 30000; ms *= 2) {
            const char *command =
                text("%s stat -x, --timeout %u %s sh work", tools[i], ms, hits_event());

            hits = hits_sum(process_finish(process_start(command)).err, 0);
        }
        cr_assert_eq(hits, HITS, "%s counted %ld", tools[i], hits);
    }
}

SYSTEM_TEST(parity, a_short_command_uses_no_more_cpus_than_there_are)
{
    need_cpu_scope();
    broker_start();

    const char *row = process_run(0, "pmuctl stat -x, -a -e cpu-clock true").err;
    double utilized = strtod(report_field(row, 0, 5), NULL);

    /* The kernel's clock for events is not slewed, as that of the elapsed time is. */
    cr_assert(utilized > 0 && utilized <= 1.001 * (double)sysconf(_SC_NPROCESSORS_ONLN), "%s", row);
}

SYSTEM_TEST(parity, numbers_ignore_a_locale_with_decimal_commas)
{
    const char *french = "env LOCPATH=. LC_ALL= LC_NUMERIC=commas";

    need_counting();
    text_to_file(
        "source",
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n");
    process_finish(process_start("localedef -c -i ./source ./commas"));
    if (strcmp(process_finish(process_start(text("%s printf %%.1f 1", french))).out, "1,0") != 0)
        harness_skip("needs localedef and its character maps");
    broker_start();

    const char *row = process_run(0, text("%s pmuctl stat -x, -e task-clock true", french)).err;
    cr_assert_str_eq(shape_of(row), "#.##,msec,task-clock,#,#.##,#.###,CPUs utilized\n");
    report_rows(process_run(0, text("%s pmuctl stat -j -e task-clock true", french)).err, 1);
}
