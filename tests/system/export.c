/* SPDX-License-Identifier: MIT */
/* pmuctl export, by itself. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/support/exporter.h"
#include "tests/support/harness.h"

#define LISTEN "pmuctl export --listen 127.0.0.1:0"
#define CYCLES "{lease=\"node\",event=\"cycles\",cpu=\"3\"}"

static void assert_no_duplicates(const char *metrics)
{
    text_to_file("metrics", metrics);
    cr_assert_str_empty(
        process_run(0, "sh -c \"sed '/^#/d; s/ [^ ]*$//' metrics | LC_ALL=C sort | uniq -d\"").out);
}

SYSTEM_TEST(export, gives_counts_pools_and_totals)
{
    node_start(NODE_CONFIG);

    /* The simulator works in whole microseconds, which must not matter. */
    WAIT_UNTIL(metrics_value(process_run(0, "pmuctl export --once").out,
                             "pmubroker_events_total" CYCLES) > 3e7,
               "nothing is counted");

    const struct outcome once = process_run(0, "env LC_ALL=de_DE.UTF-8 pmuctl export --once");
    const double seconds = metrics_value(once.out, "pmubroker_event_running_seconds_total" CYCLES);

    cr_assert_str_empty(once.err);
    cr_assert_gt(seconds, 0);
    assert_near(metrics_value(once.out, "pmubroker_events_total" CYCLES), 3e9 * seconds, 0.01);
    assert_contains(once.out, "event=\"cycles\",cpu=\"3\",status=\"exact\"} 1\n");
    assert_contains(once.out, "pool_free_counters{pool=\"cpu\",kind=\"core\",cpu=\"3\"} 4\n");
    cr_assert_eq(metrics_value(once.out, "pmubroker_grants_total{mode=\"pinned\"}"), 1);
    cr_assert_eq(metrics_value(once.out, "pmubroker_refusals_total{reason=\"busy\"}"), 0);
    cr_assert_eq(metrics_value(once.out, "pmubroker_up"), 1);
}

SYSTEM_TEST(export, repeats_units_and_missing_events)
{
    broker_start_with(NODE_CONFIG "[defaults]\nread_standing = *\n"
                                  "[lease odd]\nevents = cycles,cycles,cycles,cpu-clock\n"
                                  "events = iTLB-load-misses\n"
                                  "[lease waits]\nmode = hold\ncounters = all\n",
                      "--simulate hybrid");
    client_await_state(client_connect(), "odd", "active");

    const char *metrics = process_run(0, "pmuctl export --once").out;
    const char *clock = "{lease=\"odd\",event=\"cpu-clock\",unit=\"seconds\"}";

    assert_no_duplicates(metrics);
    assert_contains(metrics, "pmubroker_events_total{lease=\"odd\",event=\"cycles#3\"} ");
    assert_near(metrics_value(metrics, text("pmubroker_events_total%s", clock)),
                metrics_value(metrics, text("pmubroker_event_running_seconds_total%s", clock)),
                0.01);
    assert_contains(metrics, "event=\"iTLB-load-misses\",status=\"not-supported\"} 1\n");
    assert_lacks(metrics, "event=\"iTLB-load-misses\"}");
    assert_contains(metrics, "pmubroker_standing_state{lease=\"waits\",mode=\"hold\",state=");
}

SYSTEM_TEST(export, an_ordinary_user_gets_what_a_rule_allows)
{
    need_users();
    node_start("[lease node]\nevents = cycles\n[lease secret]\nevents = branches\n"
               "[rule exporter]\nusers = 1000\nread_standing = node\n");

    const char *alice = process_run(0, text("%s pmuctl export --once", as_user(ALICE))).out;
    const struct outcome bob = process_run(0, text("%s pmuctl export --once", as_user(BOB)));

    assert_contains(alice, "pmubroker_events_total{lease=\"node\",event=\"cycles\"}");
    assert_lacks(alice, "secret");
    assert_lacks(bob.out, "lease=");
    assert_contains(bob.err, "'users = 1001' and 'read_standing = NAME'");
    cr_assert_eq(metrics_value(bob.out, "pmubroker_standing_leases"), 0);
    cr_assert_eq(metrics_value(bob.out, "pmubroker_leases{mode=\"flexible\",state=\"active\"}"), 2);
}

static int scraped_port;

static int scrape_as_caller(void)
{
    return strstr(exporter_ask((struct exporter){.port = scraped_port},
                               "GET /metrics HTTP/1.0\r\n\r\n"),
                  "pmubroker_up")
               ? 0
               : -EACCES;
}

SYSTEM_TEST(export, serves_only_the_local_users_that_it_is_told_to)
{
    need_users();
    node_start(NODE_CONFIG);

    const struct exporter exporter = exporter_start(LISTEN " --allow 1000");

    scraped_port = exporter.port;
    cr_assert_eq(process_call_as(ALICE, scrape_as_caller), 0);
    cr_assert_eq(process_call_as(BOB, scrape_as_caller), -EACCES);
    exporter_stop(exporter);
}

#define PUBLIC_ADDRESS "192.0.2.1"

/* Moves the test into a new network namespace, in which PUBLIC_ADDRESS is a local address. */
static void enter_private_network(void)
{
    machine_need(unshare(CLONE_NEWNET) == 0, "needs the right to make a network namespace");

    const struct sockaddr_in address = {AF_INET, 0, {inet_addr(PUBLIC_ADDRESS)}, {0}};
    struct ifreq up = {.ifr_name = "lo", .ifr_flags = IFF_UP}, alias = {.ifr_name = "lo:1"};
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    memcpy(&alias.ifr_addr, &address, sizeof address);
    cr_assert(ioctl(fd, SIOCSIFFLAGS, &up) == 0 && ioctl(fd, SIOCSIFADDR, &alias) == 0);
    close(fd);
}

static const char *caller_device;

static int scrape_public_address(void)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    const struct sockaddr_in address = {
        AF_INET, htons((uint16_t)scraped_port), {inet_addr(PUBLIC_ADDRESS)}, {0}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char status[sizeof "HTTP/1.0 200"] = "";

    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, caller_device,
                   (socklen_t)strlen(caller_device)) < 0 ||
        connect(fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        recv(fd, status, sizeof status - 1, MSG_WAITALL) < 0)
        return -EIO;
    if (strstr(status, " 403"))
        return -EACCES;
    return strstr(status, " 200") ? 0 : -EPROTO;
}

SYSTEM_TEST(export, a_local_caller_bound_to_a_device_is_not_taken_for_a_remote_one)
{
    need_users();
    enter_private_network();

    const struct process process =
        process_start("pmuctl export --allow 1000 --listen " PUBLIC_ADDRESS ":0");

    scraped_port = process_await_port(process, "serving http://" PUBLIC_ADDRESS ":");
    caller_device = "";
    cr_assert_eq(process_call_as(ALICE, scrape_public_address), 0);
    cr_assert_eq(process_call_as(BOB, scrape_public_address), -EACCES);
    caller_device = "lo";
    cr_assert_eq(process_call_as(BOB, scrape_public_address), -EACCES);
    exporter_stop((struct exporter){process, scraped_port});
}

SYSTEM_TEST(export, outlives_the_broker_and_follows_a_reload)
{
    const struct exporter exporter = exporter_start(LISTEN);

    cr_assert_eq(metrics_value(exporter_scrape(exporter), "pmubroker_up"), 0);
    node_start(NODE_CONFIG);
    cr_assert_gt(metrics_value(exporter_scrape(exporter), "pmubroker_events_total" CYCLES), 0);
    broker_kill();
    assert_lacks(exporter_scrape(exporter), "pmubroker_events_total");
    cr_assert_eq(metrics_value(process_run(125, "pmuctl export --once").out, "pmubroker_up"), 0);
    node_start(NODE_CONFIG);
    cr_assert_eq(metrics_value(exporter_scrape(exporter), "pmubroker_up"), 1);
    text_to_file("broker.conf", "[defaults]\nread_standing = *\n[lease next]\nevents = branches\n");
    kill(broker_pid(), SIGHUP);
    WAIT_UNTIL(strstr(exporter_scrape(exporter), "event=\"branches\""), "the reload is not seen");
    assert_lacks(exporter_scrape(exporter), "lease=\"node\"");
    assert_contains(exporter_stop(exporter), "no broker");
}

SYSTEM_TEST(export, a_stuck_broker_is_down)
{
    node_start(NODE_CONFIG);
    kill(broker_pid(), SIGSTOP);

    const struct outcome once = process_run(125, "pmuctl export --once --timeout 50ms");

    kill(broker_pid(), SIGCONT);
    cr_assert_eq(metrics_value(once.out, "pmubroker_up"), 0);
    assert_contains(once.err, "did not answer in time");
}

SYSTEM_TEST(export, idle_and_bad_callers_do_not_block_a_scrape)
{
    node_start(NODE_CONFIG);

    /* Callers outnumber the exporter's descriptors. Each batch ends with a round trip. */
    const struct exporter exporter = exporter_start("confine -n 128:128 " LISTEN);
    int idle[160];

    for (size_t i = 0; i < sizeof idle / sizeof *idle; i++) {
        idle[i] = exporter_dial(exporter);
        if (i % 2)
            send(idle[i], "GET /met", 8, MSG_NOSIGNAL);
        if (i % 20 == 19)
            cr_assert_eq(metrics_value(exporter_scrape(exporter), "pmubroker_up"), 1);
    }
    assert_contains(exporter_ask(exporter, "nonsense\r\n\r\n"), " 400 ");
    assert_contains(exporter_ask(exporter, "GET / HTTP/1.0\r\n\r\n"), " 404 ");
    assert_lacks(exporter_ask(exporter, "POST /metrics HTTP/1.0\r\n\r\n"), "pmubroker_up");
    assert_lacks(exporter_ask(exporter, "HEAD /metrics HTTP/1.0\r\n\r\n"), "pmubroker_up");
    assert_contains(exporter_scrape(exporter), "Content-Type: text/plain; version=0.0.4");
    assert_contains(process_run(125, text("pmuctl export --listen %d", exporter.port)).err,
                    "in use");
    exporter_stop(exporter);
}

SYSTEM_TEST(export, serves_a_socket_from_systemd)
{
    const struct sockaddr_in any_port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const char *activate = "sh -c 'LISTEN_PID=$$ LISTEN_FDS=1 exec pmuctl export 3<&%d'";

    assert_contains(process_run(125, text(activate, 0)).err, "not a listening stream socket");
    cr_assert(bind(fd, (const struct sockaddr *)&any_port, sizeof any_port) == 0 && !listen(fd, 8));

    const struct process process = {process_fork(), "pmuctl export", "out", "out"};

    if (process.pid == 0) {
        const int copy = dup(fd);

        if (freopen("out", "a", stderr) && dup2(copy, STDIN_FILENO) == 0)
            execl("/bin/sh", "sh", "-c", text("exec %s", text(activate, 0)), NULL);
        _exit(127);
    }
    WAIT_UNTIL(access("out", F_OK) == 0, "the exporter does not start");

    const struct exporter exporter = {process, process_await_port(process, "127.0.0.1:")};

    cr_assert_eq(metrics_value(exporter_scrape(exporter), "pmubroker_up"), 0);
    exporter_stop(exporter);
}

SYSTEM_TEST(export, listens_on_ipv6)
{
    const struct sockaddr_in6 any_port = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    const int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (bind(fd, (const struct sockaddr *)&any_port, sizeof any_port) < 0)
        harness_skip("needs IPv6 on the loopback interface");

    const struct process process = process_start("pmuctl export --listen '[::1]:0'");

    cr_assert_gt(process_await_port(process, "serving http://[::1]:"), 0);
    exporter_stop((struct exporter){.process = process});
}

SYSTEM_TEST(export, keeps_a_textfile)
{
    struct stat file;

    node_start(NODE_CONFIG);
    cr_assert_str_empty(process_run(0, "pmuctl export --once --textfile pmu.prom").out);
    cr_assert(stat("pmu.prom", &file) == 0 && (file.st_mode & 0777) == 0644);

    const double first = metrics_value(text_of_file("pmu.prom"), "pmubroker_events_total" CYCLES);
    const struct process writer =
        process_start("pmuctl export --textfile pmu.prom --interval 20ms");

    WAIT_UNTIL(metrics_value(text_of_file("pmu.prom"), "pmubroker_events_total" CYCLES) > first,
               "the file is not rewritten");
    broker_stop();
    WAIT_UNTIL(metrics_value(text_of_file("pmu.prom"), "pmubroker_up") == 0, "the broker is up");
    assert_lacks(exporter_stop((struct exporter){.process = writer}), "serving");
    cr_assert_str_eq(process_run(0, "echo pmu.prom*").out, "pmu.prom\n");
}

SYSTEM_TEST(export, bad_usage_is_explained)
{
    static const char *const cases[][2] = {
        {"--listen 127.0.0.1", "numeric address and a port"},
        {"--listen 127.0.0.1:65536", "numeric address and a port"},
        {"--listen ::1:0", "numeric address and a port"},
        {"--once --listen 0", "leave out --listen"},
        {"--listen 0 --interval 1", "needs --textfile"},
        {"--textfile x --interval 9ms", "10ms or more"},
        {"--textfile missing/x.prom", "cannot write missing/x.prom"},
        {"--textfile .", "not a regular file"},
    };

    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
        assert_contains(process_run(125, text("pmuctl export %s", cases[c][0])).err, cases[c][1]);
}
