/* SPDX-License-Identifier: MIT */
/* pmuctl run: the command's status, signals and children are as they would be without it. */
#include <sys/wait.h>

#include "tests/support/harness.h"
#include "tests/support/run.h"

static void setup(void)
{
    need_run();
    broker_start();
}

SYSTEM_TEST(run_command, status_and_output_are_the_commands)
{
    setup();

    const struct outcome outcome = process_run(7, "pmuctl run sh -c 'echo out; exit 7'");

    cr_assert_str_eq(outcome.out, "out\n");
    cr_assert_str_eq(outcome.err, "");
    process_run(128 + SIGUSR1, "pmuctl run sh -c 'kill -USR1 $$'");
    assert_contains(process_run(127, "pmuctl run no-such-command").err, "command not found");
    assert_contains(process_run(125, "pmuctl run").err, "give a command");
}

SYSTEM_TEST(run_command, inherits_the_signal_state_and_limits)
{
    const char *show = "grep -h -e '^Sig[BI]' -e 'open files' /proc/self/status /proc/self/limits";

    setup();
    cr_assert_str_eq(process_run(0, text("pmuctl run %s", show)).out, process_run(0, show).out);
}

SYSTEM_TEST(run_command, gets_the_signals_sent_to_pmuctl_and_stops_with_it)
{
    int status;

    setup();

    const struct blocked_command cat = blocked_command_start("pmuctl run");
    kill(cat.process.pid, SIGTERM);
    cr_assert_eq(process_finish(cat.process).status, 128 + SIGTERM);

    const struct process run = process_start("pmuctl run sh -c 'kill -STOP $$; exit 3'");
    cr_assert(waitpid(run.pid, &status, WUNTRACED) == run.pid && WIFSTOPPED(status));
    kill(run.pid, SIGCONT);
    cr_assert_eq(process_finish(run).status, 3);
}

SYSTEM_TEST(run_command, background_child_goes_on_counting)
{
    setup();
    need_watchpoints();
    fifo_make("gate");
    text_to_file("counts", "");
    process_run(0, "pmuctl run sh -c 'opener wait=gate watch hit=6 read >counts &'");
    close(fifo_await("gate"));
    WAIT_UNTIL(*text_of_file("counts"), "the child never finished");
    cr_assert_str_eq(text_of_file("counts"), "6\n");
}

SYSTEM_TEST(run_command, nested_run_says_why_it_cannot_work)
{
    setup();
    assert_contains(process_run(125, "pmuctl run pmuctl run true").err, "allows only one");
}

SYSTEM_TEST(run_command, starts_a_private_broker_and_never_starts_the_command_without_one)
{
    need_run();
    need_watchpoints();
    machine_need(access(PMUC_DEFAULT_SOCKET, F_OK) < 0, "a broker is installed");
    cr_assert_str_eq(process_run(125, "pmuctl run echo started").out, "");
    cr_assert_str_eq(
        process_run(0, "env -u PMUBROKER_SOCKET pmuctl run opener watch hit=5 read").out, "5\n");
}
