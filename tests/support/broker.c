/* SPDX-License-Identifier: MIT */
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/support/harness.h"

enum {
    CHILDREN_MAX = 8
};

static struct process broker;
static const char *environment = "";
static pid_t server;
static int server_pidfd = -1;

static void server_forget(void)
{
    close(server_pidfd);
    server_pidfd = -1;
    server = 0;
}

static bool server_is_alive(void)
{
    return server_pidfd >= 0 && poll(&(struct pollfd){server_pidfd, POLLIN, 0}, 1, 0) == 0;
}

/* Asks the broker for its serving process, which may have died since it answered. */
static bool server_find(void)
{
    struct pmuc_conn *conn;

    server_forget();
    if (pmuc_connect(broker_socket(), &conn) < 0)
        return false;

    server = (pid_t)client_total(conn, "pid", "", "");
    pmuc_disconnect(conn);
    server_pidfd = (int)syscall(SYS_pidfd_open, server, 0);
    return server_is_alive();
}

static bool broker_answers(void)
{
    if (waitpid(broker.pid, NULL, WNOHANG) == broker.pid) {
        broker.pid = 0;
        cr_assert_fail("the broker has exited:\n%s", broker_log());
    }
    return server_find();
}

void broker_set_environment(const char *variables)
{
    environment = text("env %s", variables);
}

void broker_start_under(const char *wrapper, const char *config, const char *arguments)
{
    machine_skip_if_redundant();
    cr_assert_eq(broker.pid, 0, "a broker is running already");
    text_to_file("broker.conf", config);
    broker = process_start(text("%s %s pmubrokerd --socket %s --config broker.conf %s", environment,
                                wrapper, broker_socket(), arguments));
    WAIT_UNTIL(broker_answers(), "the broker does not answer: %s", pmuc_last_error());
}

void broker_start_with(const char *config, const char *arguments)
{
    broker_start_under("", config, arguments);
}

void broker_start(void)
{
    broker_start_with("", "");
}

void broker_start_for_sampling(const char *arguments)
{
    broker_start_with(text("[rule tester]\nusers = %u\nallow = sampling\n", getuid()), arguments);
}

void broker_stop(void)
{
    cr_assert_neq(broker.pid, 0, "no broker is running");
    kill(broker.pid, SIGTERM);

    struct outcome outcome = process_finish(broker);

    broker.pid = 0;
    server_forget();
    cr_assert_eq(outcome.status, 0, "the broker exited with %d:\n%s", outcome.status, outcome.err);
}

void broker_kill(void)
{
    pid_t children[CHILDREN_MAX];

    cr_assert_neq(broker.pid, 0, "no broker is running");

    size_t n = process_children(broker.pid, children, CHILDREN_MAX);

    process_kill(broker.pid);
    broker.pid = 0;
    server_forget();
    /* The keeper's children die with it, and this process inherits them. */
    while (n--)
        waitpid(children[n], NULL, __WALL);
}

pid_t broker_keeper(void)
{
    return broker.pid;
}

pid_t broker_pid(void)
{
    /* With a pid of 0, the caller's kill() would signal its whole process group. */
    if (!broker.pid)
        cr_assert_fail("no broker is running");
    WAIT_UNTIL(server_is_alive() || broker_answers(), "no process serves: %s", pmuc_last_error());
    return server;
}

const char *broker_socket(void)
{
    return getenv("PMUBROKER_SOCKET");
}

const char *broker_log(void)
{
    return text_of_file(broker.err_path);
}

int broker_descriptors(const char *kind)
{
    DIR *dir = opendir(text("/proc/%d/fd", broker.pid));
    int count = 0;

    cr_assert(dir, "cannot list the broker's descriptors: %s", strerror(errno));
    for (const struct dirent *entry; (entry = readdir(dir));) {
        char link[256] = "";

        if (readlinkat(dirfd(dir), entry->d_name, link, sizeof link - 1) > 0 && strstr(link, kind))
            count++;
    }
    closedir(dir);
    return count;
}

const char *broker_status(const char *key)
{
    return process_status(broker_pid(), key);
}

unsigned long broker_cpu_ms(void)
{
    clockid_t clock;

    cr_assert_eq(clock_getcpuclockid(broker_pid(), &clock), 0);
    return clock_ms(clock);
}

void broker_put_on_public_path(void)
{
    char here[PATH_MAX];

    if (access("public", F_OK) == 0)
        return;
    process_run(0, "sh -c 'mkdir public && cp \"$(command -v pmubrokerd)\" public/'");
    cr_assert(getcwd(here, sizeof here));
    setenv("PATH", text("%s/public:%s", here, getenv("PATH")), 1);
}
