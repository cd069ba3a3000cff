/* SPDX-License-Identifier: MIT */
/* The flags of perf stat that pmuctl implements on top of leases. */
#include <fcntl.h>

#include "tests/support/harness.h"

#define HITS "-e mem:0x10000000:w:u"

/* Returns the line of CSV that starts with `start`. */
static const char *line_of(const char *output, const char *start)
{
    const char *line = strstr(text("\n%s", output), text("\n%s", start));

    cr_assert(line, "no line starts with '%s' in:\n%s", start, output);
    return text("%.*s", (int)strcspn(line + 1, "\n"), line + 1);
}

static size_t lines_with(const char *output, const char *words)
{
    size_t n = 0;

    for (const char *at = output; (at = strstr(at, words)); at = strchrnul(at, '\n'))
        n++;
    return n;
}

static void assert_thread_row(const char *output, const char *name, const char *count)
{
    const char *row = line_of(output, name);

    cr_assert_str_eq(report_field(row, 0, 1), count, "%s", output);
    cr_assert_str_eq(report_field(row, 0, 5), "100.00", "%s", output);
}

SYSTEM_TEST(stat_flags, a_commands_threads_and_children_have_exact_rows_from_birth)
{
    need_watchpoints();
    broker_start();
    text_to_file("orders", "abcs");
    text_to_file("work", "exec staggered 100 <orders\n");

    const char *rows =
        process_run(0, text("pmuctl stat -x, --strict --pinned --per-thread -e %s sh work",
                            watchpoints(0, 4)))
            .err;
    assert_thread_row(rows, "worker_a-", "100");
    assert_thread_row(rows, "worker_b-", "100");
    assert_thread_row(rows, "worker_s-", "100");
    cr_assert_eq(lines_with(rows, ",100,,mem:"), 4, "%s", rows);
    cr_assert_eq(lines_with(rows, ",mem:"), 20, "%s", rows);
}

struct staggered {
    struct process process;
    int orders;
    size_t done;
};

static void staggered_do(struct staggered *job, const char *order)
{
    cr_assert_eq(write(job->orders, order, 1), 1);
    job->done++;
    WAIT_UNTIL(strlen(text_of_file(job->process.out_path)) == job->done, "the thread did not run");
}

static struct staggered staggered_start(void)
{
    fifo_make("orders");
    text_to_file("work", "exec staggered 100 <>orders\n");

    struct staggered job = {process_start("sh work"), open("orders", O_RDWR | O_CLOEXEC), 0};
    staggered_do(&job, "z");
    return job;
}

SYSTEM_TEST(stat_flags, a_running_process_is_traced_only_during_the_run)
{
    need_watchpoints();
    need_root(); /* Yama may forbid ptrace to other users */
    broker_start();

    struct staggered job = staggered_start();
    struct blocked_command stat = blocked_command_start(
        text("pmuctl stat -x, --per-thread -I 5 --summary " HITS " -p %d", job.process.pid));

    staggered_do(&job, "a");
    kill(job.process.pid, SIGSTOP);
    WAIT_UNTIL(strstr(process_status(job.process.pid, "State"), "stop"), "the job did not stop");
    kill(job.process.pid, SIGCONT);
    staggered_do(&job, "s");

    const char *rows = blocked_command_finish(stat, 0).err;
    cr_assert_str_eq(report_field(line_of(rows, "         summary,worker_a-"), 0, 2), "100");
    cr_assert_str_eq(report_field(line_of(rows, "         summary,worker_s-"), 0, 2), "100");
    cr_assert_eq(strtol(process_status(job.process.pid, "TracerPid"), NULL, 10), 0);
    staggered_do(&job, "b");
}

SYSTEM_TEST(stat_flags, signals_reach_a_traced_target_while_stat_is_stopped)
{
    need_counting();
    need_root();
    broker_start();

    struct staggered job = staggered_start();
    struct blocked_command stat =
        blocked_command_start(text("pmuctl stat --per-thread -e faults -p %d", job.process.pid));

    process_suspend(stat.process.pid);
    kill(job.process.pid, SIGUSR1);
    cr_assert_eq(process_finish(job.process).status, 128 + SIGUSR1);
    kill(stat.process.pid, SIGCONT);
    assert_contains(blocked_command_finish(stat, 0).err, "staggered-");
}

SYSTEM_TEST(stat_flags, without_ptrace_a_new_thread_is_partial)
{
    need_counting();
    need_root();
    broker_start();

    /* A process can have only one tracer, so the second stat has none. */
    struct staggered job = staggered_start();
    const char *command = text("pmuctl stat --per-thread -e faults -p %d", job.process.pid);
    struct blocked_command first = blocked_command_start(command);
    struct blocked_command second = blocked_command_start(text("%s -I 5", command));

    staggered_do(&job, "s");
    WAIT_UNTIL(strstr(text_of_file(second.process.err_path), "partial  [thread-late]"),
               "the thread was not found");
    assert_contains(blocked_command_finish(second, 0).err, "not by ptrace");
    assert_lacks(blocked_command_finish(first, 0).err, "partial");
}

SYSTEM_TEST(stat_flags, control_counts_only_between_enable_and_disable)
{
    need_watchpoints();
    broker_start();
    fifo_make("ctl");
    fifo_make("ack");
    text_to_file("work", "hit() { echo hit 0 $1 | puppet; }\n"
                         "tell() { echo $1 >ctl; read ack <ack; }\n"
                         "hit 1; tell enable; hit 20; tell ping; tell disable; hit 300\n"
                         "tell enable; tell enable; hit 4000; tell disable; hit 5\n");

    static const char *const sources[] = {"fifo:ctl,ack", "fd:5,6 5<>ctl 6<>ack"};
    for (size_t i = 0; i < 2; i++) {
        const char *command =
            text("pmuctl stat -x, " HITS " -D -1 --control %s sh work", sources[i]);

        cr_assert_str_eq(report_field(process_run(0, command).err, 0, 0), "4020");
    }
    assert_contains(process_run(0, "pmuctl stat -x, " HITS " -D -1 true").err, "<not counted>");
    assert_contains(process_run(125, "pmuctl stat --control fifo:absent true").err, "mkfifo");
    assert_contains(process_run(125, "pmuctl stat --control fifo:work true").err, "not a FIFO");
    assert_contains(process_run(125, "pmuctl stat --control fd:99 true").err, "not a descriptor");
    assert_contains(process_run(125, "pmuctl stat --control ctl true").err, "fifo:CTL");
}

SYSTEM_TEST(stat_flags, the_summary_has_the_whole_count)
{
    need_watchpoints();
    broker_start();
    text_to_file("work", "for n in 1 20 300; do echo hit 0 $n | puppet; sleep 0.01; done\n");

    const char *rows = process_run(0, "pmuctl stat -x, -I 5 --summary " HITS " sh work").err;
    cr_assert_str_eq(report_field(line_of(rows, "         summary,"), 0, 1), "321");
    rows = process_run(0, "pmuctl stat -x, -I 5 --summary --no-csv-summary " HITS " sh work").err;
    line_of(rows, "321,,mem:");
}

SYSTEM_TEST(stat_flags, tool_events_agree_with_the_times_below_the_table)
{
    need_counting();
    broker_start();

    const char *out =
        process_run(0, "pmuctl stat -e user_time,system_time,duration_time sleep 0.02").err;
    double user, system, duration, elapsed, seconds_user, seconds_system;
    double *const numbers[] = {&user, &system, &duration, &elapsed, &seconds_user, &seconds_system};
    const char *at = strstr(out, ":\n");

    for (size_t i = 0; i < 6; i++) {
        char *end;

        *numbers[i] = strtod(strchr(at, '\n'), &end);
        at = end;
    }
    cr_assert(duration >= 20e6 && duration <= 1e9 * elapsed + 1, "%s", out);
    cr_assert_float_eq(user, 1e9 * seconds_user, 1, "%s", out);
    cr_assert_float_eq(system, 1e9 * seconds_system, 1, "%s", out);
}

SYSTEM_TEST(stat_flags, pre_and_post_surround_each_run_and_are_not_counted)
{
    need_watchpoints();
    broker_start();

    const struct outcome outcome = process_run(
        0, "pmuctl stat -x, -r 2 " HITS
           " --pre 'echo hit 0 9 | puppet >/dev/null; echo pre' --post 'echo post' echo run");
    cr_assert_str_eq(outcome.out, "pre\nrun\npost\npre\nrun\npost\n");
    cr_assert_str_eq(report_field(outcome.err, 0, 0), "0");
    cr_assert_str_empty(process_run(3, "pmuctl stat --pre 'exit 3' echo run").out);
    cr_assert_str_empty(process_run(1, "pmuctl stat --post 'echo post' false").out);
}

SYSTEM_TEST(stat_flags, all_user_and_all_kernel_choose_the_level_and_keep_the_name)
{
    need_watchpoints();
    need_root();
    broker_start();
    text_to_file("work", "echo hit 0 70 | puppet\n");
    line_of(process_run(0, "pmuctl stat -x, --all-user -e mem:0x10000000:w sh work").err,
            "70,,mem:0x10000000:w,");
    line_of(process_run(0, "pmuctl stat -x, --all-kernel -e mem:0x10000000:w sh work").err,
            "0,,mem:0x10000000:w,");
}

SYSTEM_TEST(stat_flags, a_weak_group_is_split_only_if_it_would_not_run)
{
    broker_start_with("[defaults]\nallow = all\n", "--simulate amd-zen");

    static const char four[] = "pmuctl stat -x, -a -e '{r1,r2,r3,r4}:W,{r5,r6,r7,r8}:W' sleep 0.1";
    const char *rows = process_run(0, four).err;

    for (unsigned line = 1; line < 4; line++)
        cr_assert_str_eq(report_field(rows, line, 3), report_field(rows, 0, 3), "%s", rows);
    assert_contains(process_run(125, "pmuctl stat -a -g -e r1,r2,r3,r4,r5,r6,r7 true").err,
                    "a group of 7");
    assert_lacks(process_run(0, "pmuctl stat -x, -a -e '{r1,r2,r3,r4,r5,r6,r7}:W' sleep 0.1").err,
                 "<not");

    /* The pin leaves too few counters for a whole group. */
    client_reserve(client_connect(), .events = "r11,r12,r13", .mode = PMUC_PINNED,
                   .scope = PMUC_SYSTEM);
    assert_lacks(process_run(0, four).err, "<not");
}

SYSTEM_TEST(stat_flags, no_merge_gives_each_uncore_box_a_row_on_its_own_cpus)
{
    broker_start_with("[defaults]\nallow = all\n", "--simulate intel-server");

    const char *rows =
        process_run(0, "pmuctl stat -x, -a -A --no-merge -e uncore_imc/cas_count_read/ true").err;
    assert_contains(line_of(rows, "CPU0,"), ",MiB,uncore_imc_0/cas_count_read/,");
    assert_contains(rows, ",uncore_imc_1/cas_count_read/,");
    assert_lacks(rows, "CPU1,");
}

SYSTEM_TEST(stat_flags, cputype_and_no_merge_name_the_core_types)
{
    broker_start_with("[defaults]\nallow = all\n", "--simulate hybrid");

    const char *rows =
        process_run(0, "pmuctl stat -x, -a --cputype little -e cycles:u,cs true").err;
    cr_assert_str_eq(report_field(rows, 0, 2), "cpu_little/cycles/u");
    cr_assert_str_eq(report_field(rows, 1, 2), "cs");
    rows = process_run(0, "pmuctl stat -x, -a --no-merge -e '{cycles,instructions}' true").err;
    cr_assert_eq(lines_with(rows, ",cpu_big/"), 2, "%s", rows);
    cr_assert_eq(lines_with(rows, ",cpu_little/"), 2, "%s", rows);
    assert_contains(process_run(125, "pmuctl stat --cputype atom true").err, "no PMU cpu_atom");
}
