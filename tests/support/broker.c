/* SPDX-License-Identifier: MIT */
#include <dirent.h>
#include <limits.h>
#include <sys/wait.h>

#include "tests/support/harness.h"

static struct process broker;

static bool broker_answers(void)
{
    struct pmuc_conn *conn;

    if (waitpid(broker.pid, NULL, WNOHANG) == broker.pid) {
        broker.pid = 0;
        cr_assert_fail("the broker exited as it started:\n%s", broker_log());
    }
    if (pmuc_connect(broker_socket(), &conn) < 0)
        return false;
    pmuc_disconnect(conn);
    return true;
}

void broker_start_under(const char *wrapper, const char *config, const char *arguments)
{
    machine_skip_if_redundant();
    cr_assert_eq(broker.pid, 0, "a broker is running already");
    text_to_file("broker.conf", config);
    broker = process_start(text("%s pmubrokerd --socket %s --config broker.conf %s", wrapper,
                                broker_socket(), arguments));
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
    cr_assert_eq(outcome.status, 0, "the broker exited with %d:\n%s", outcome.status, outcome.err);
}

void broker_kill(void)
{
    cr_assert_neq(broker.pid, 0, "no broker is running");
    process_kill(broker.pid);
    broker.pid = 0;
}

pid_t broker_pid(void)
{
    return broker.pid;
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

long broker_memory_kb(void)
{
    /* This figure is exact, unlike those in /proc/PID/status. */
    const char *field =
        strstr(text_of_file(text("/proc/%d/smaps_rollup", broker.pid)), "Anonymous:");

    cr_assert(field, "the kernel does not report anonymous memory");
    return strtol(field + strlen("Anonymous:"), NULL, 10);
}

const char *broker_status(const char *key)
{
    const char *heading = text("\n%s:", key);
    const char *value = strstr(text_of_file(text("/proc/%d/status", broker.pid)), heading);

    cr_assert(value, "the kernel does not report %s", key);
    value += strlen(heading);
    value += strspn(value, " \t");
    return text("%.*s", (int)strcspn(value, "\n"), value);
}

unsigned long broker_cpu_ms(void)
{
    clockid_t clock;

    cr_assert_eq(clock_getcpuclockid(broker.pid, &clock), 0);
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
