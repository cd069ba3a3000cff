/* SPDX-License-Identifier: MIT */
#include "tests/support/exporter.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/support/harness.h"

void node_start(const char *config)
{
    text_to_file("steady.ini", "[machine]\ncpus = 4\n"
                               "[pmu cpu]\ncounters = 6\nformat.event = config:0-7\n"
                               "event.c = event=1 generic=cycles rate=3000\n"
                               "event.i = event=2 generic=instructions rate=4500\n"
                               "event.b = event=3 generic=branches rate=800\n");
    broker_start_with(config, "--simulate steady.ini");
    client_await_state(client_connect(), "node", "active");
}

int process_await_port(struct process process, const char *marker)
{
    const char *found;

    WAIT_UNTIL((found = strstr(text_of_file(process.err_path), marker)) && strchr(found, '\n'),
               "`%s` does not listen:\n%s", process.command, text_of_file(process.err_path));
    return (int)strtol(found + strlen(marker), NULL, 10);
}

struct exporter exporter_start(const char *command)
{
    const struct process process = process_start(command);

    return (struct exporter){process, process_await_port(process, "serving http://127.0.0.1:")};
}

const char *exporter_stop(struct exporter exporter)
{
    kill(exporter.process.pid, SIGTERM);

    const struct outcome outcome = process_finish(exporter.process);

    cr_assert_eq(outcome.status, 0, "the exporter exited with %d:\n%s", outcome.status,
                 outcome.err);
    return outcome.err;
}

int exporter_dial(struct exporter exporter)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)exporter.port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    cr_assert_eq(connect(fd, (const struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

const char *exporter_ask(struct exporter exporter, const char *request)
{
    const int fd = exporter_dial(exporter);
    const char *response = "";
    char part[65536];

    cr_assert_gt(send(fd, request, strlen(request), MSG_NOSIGNAL), 0);
    for (ssize_t size; (size = read(fd, part, sizeof part)) > 0;)
        response = text("%s%.*s", response, (int)size, part);
    close(fd);
    return response;
}

double metrics_value(const char *metrics, const char *series)
{
    const char *start = text("\n%s ", series), *line = strstr(metrics, start);

    cr_assert(line, "no %s in:\n%s", series, metrics);
    cr_assert_null(strstr(line + 1, start), "%s comes twice", series);
    return strtod(line + strlen(start), NULL);
}
