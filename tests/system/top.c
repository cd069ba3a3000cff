/* SPDX-License-Identifier: MIT */
/* pmuctl top, in a tmux of the test's own. */
#include <stdlib.h>
#include <sys/stat.h>

#include "tests/support/harness.h"

#define TMUX "tmux -u -f /dev/null -S tmux.socket"

#define AWAIT_SCREEN(words)                                                                        \
    WAIT_UNTIL(strstr(screen(), words), "no '%s' in:\n%.900s", words, screen())
#define AWAIT_GONE(words) WAIT_UNTIL(!strstr(screen(), words), "'%s' in:\n%.900s", words, screen())

static const char *tmux(const char *command)
{
    return process_run(0, text(TMUX " %s", command)).out;
}

static const char *screen(void)
{
    return tmux("capture-pane -p");
}

/* The server stays in the foreground, so that it dies with the test. */
static struct process tmux_start(void)
{
    if (process_finish(process_start("tmux -V")).status != 0)
        harness_skip("needs tmux");

    struct process server = process_start("env SHELL=/bin/sh " TMUX " -D");
    WAIT_UNTIL(process_finish(process_start(TMUX " -N set -g status off")).status == 0,
               "tmux does not start: %s", text_of_file(server.err_path));
    return server;
}

/* A shell stays behind, to say how top left the terminal. */
static pid_t top_start(const char *locale, const char *flags)
{
    text_to_file("top.sh", text("trap : INT; echo earlier output; before=$(stty -g)\n"
                                "LC_ALL=%s sh -c 'echo $$ >top.pid; exec pmuctl top %s'\n"
                                "status=$?; [ $before = $(stty -g) ] && modes=restored\n"
                                "echo status $status, modes $modes; exec cat\n",
                                locale, flags));
    tmux("new-session -d -x 80 -y 24 sh top.sh");
    AWAIT_SCREEN("q quit");
    return (pid_t)strtol(text_of_file("top.pid"), NULL, 10);
}

static void top_await_exit(int status)
{
    AWAIT_SCREEN(text("status %d, modes restored", status));
    assert_contains(screen(), "earlier output");
    cr_assert_str_eq(tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
    tmux("kill-session");
}

SYSTEM_TEST(top, restores_the_terminal_however_it_is_ended)
{
    struct process server = tmux_start();

    broker_start_with("", "--simulate amd-zen");
    top_start("C", "");
    tmux("send-keys C-c");
    top_await_exit(128 + SIGINT);

    kill(top_start("C", ""), SIGTERM);
    top_await_exit(128 + SIGTERM);

    kill(broker_pid(), SIGSTOP);
    top_start("C", "");
    tmux("send-keys q");
    top_await_exit(0);
    kill(broker_pid(), SIGCONT);
    process_kill(server.pid);
}

SYSTEM_TEST(top, notices_the_broker_go_and_return_between_refreshes)
{
    struct process server = tmux_start();

    top_start("C", "-d 1h");
    AWAIT_SCREEN("cannot reach the broker");
    broker_start_with("", "--simulate amd-zen");
    AWAIT_SCREEN("simulated machine amd-zen");
    broker_kill();
    AWAIT_SCREEN("the broker has gone");
    AWAIT_GONE("COUNTERS");
    broker_start_with("", "--simulate cpus-256");
    AWAIT_SCREEN("0-255");
    tmux("send-keys q");
    top_await_exit(0);
    process_kill(server.pid);
}

SYSTEM_TEST(top, groups_scrolls_and_resizes_with_256_cpus)
{
    struct process server = tmux_start();

    broker_start_with("[defaults]\nallow = system\n", "--simulate cpus-256");
    top_start("C", "-d 10ms");

    struct pmuc_conn *conn = client_connect();
    for (int i = 0; i < 30; i++)
        client_reserve(conn, .events = "cycles:u,branches:u", .mode = PMUC_PINNED,
                       .scope = PMUC_SYSTEM, .cpus = text("%d-%d", 8 * i, 8 * i + 7),
                       .label = text("job%d", i));

    struct process waiter = process_start("pmuctl hold -n all -C 0 --wait --label waiter");
    AWAIT_SCREEN("30 granted, 1 queued");
    AWAIT_SCREEN("waiter");
    AWAIT_SCREEN("8-15         PP....     2    0    4 2:job1\n");
    assert_lacks(screen(), "job29");
    assert_contains(process_run(0, "pmuctl status").out, "232-239");

    tmux("send-keys End");
    AWAIT_SCREEN("30:job29");
    AWAIT_SCREEN("240-255      ......");
    tmux("send-keys Tab End");
    AWAIT_SCREEN("job29 pinned");

    tmux("resize-window -x 1 -y 1");
    tmux("resize-window -x 2 -y 2");
    AWAIT_SCREEN("p>\nL>\n");
    tmux("resize-window -x 20 -y 5");
    AWAIT_SCREEN("pmuctl top: 30 gran>\nLEASE");
    tmux("resize-window -x 120 -y 80");
    AWAIT_SCREEN("job0  pinned");
    AWAIT_SCREEN("job29 pinned");
    process_kill(waiter.pid);
    AWAIT_GONE("QUEUE");
    tmux("send-keys q");
    top_await_exit(0);
    process_kill(server.pid);
}

SYSTEM_TEST(top, a_hostile_label_is_only_text)
{
    struct process server = tmux_start();

    broker_start_with("[defaults]\nallow = system\n", "--simulate amd-zen");
    client_reserve(client_connect(), .events = "cycles:u", .scope = PMUC_SYSTEM,
                   .label = "\033[2J\n%n\xff\xe2\x80\x8f\xc3\xa9");
    top_start("C", "");
    tmux("send-keys d");
    AWAIT_SCREEN("\\x1b[2J\\x0a%n\\xff\\xe2\\x80\\x8f\\xc3\\xa9;");
    tmux("kill-session");

    top_start("C.UTF-8", "");
    tmux("send-keys d");
    AWAIT_SCREEN("\\x1b[2J\\x0a%n\\xff\\xe2\\x80\\x8f\xc3\xa9;");
    tmux("send-keys q");
    top_await_exit(0);
    process_kill(server.pid);
}

SYSTEM_TEST(top, points_a_pipe_to_status)
{
    assert_contains(process_run(125, "pmuctl top").err, "'pmuctl status'");
    assert_contains(process_run(125, "pmuctl top -d 1ms").err, "10ms or more");
}

SYSTEM_TEST(top, names_the_container_that_a_lease_counts)
{
    struct stat cgroup;

    need_cgroups();
    broker_start();

    struct process server = tmux_start();
    struct pmuc_conn *conn = client_connect();

    client_reserve(conn, .events = FAULTS, .scope = PMUC_CGROUP, .cgroup = cgroup_make("c0ffee"));
    cr_assert_eq(stat(cgroup_directory("c0ffee"), &cgroup), 0);
    assert_ok(pmuc_label_cgroup(conn, cgroup.st_ino, "container=app\npod=cart-0\nnamespace=shop"));
    top_start("C", "");
    AWAIT_SCREEN("shop/cart-0/app");
    tmux("send-keys q");
    top_await_exit(0);
    process_kill(server.pid);
}
