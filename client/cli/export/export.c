/* SPDX-License-Identifier: MIT */
#include "client/cli/export/export.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/flags.h"
#include "client/cli/common/print_error.h"
#include "client/cli/export/endpoint.h"
#include "client/cli/export/port.h"
#include "proto/deadline.h"
#include "proto/listen_fds.h"

#define DEFAULT_INTERVAL (15 * NS_PER_SECOND)
/* The broker replaces a hung serving process after 10 s. */
#define DEFAULT_TIMEOUT (20 * NS_PER_SECOND)

enum {
    HEAP_BLOCK_MAX = 32 << 20, /* the most that glibc allows */
    HEAP_KEPT_MAX = 128 << 20,
};

struct exporter {
    const char *listen, *textfile;
    uint64_t interval_ns;
    bool once;
    struct scraper scraper;
    char *allowed;
    struct allow_list allow_list;
};

/* `temp_path` is a template for mkostemp(). */
static int textfile_write(char *temp_path, const char *path, const char *text)
{
    const mode_t mask = umask(0);

    umask(mask);

    const int fd = mkostemp(temp_path, O_CLOEXEC);
    if (fd < 0)
        return -errno;

    int error = fchmod(fd, 0666 & ~mask) < 0 || dprintf(fd, "%s", text) < 0 ? -errno : 0;
    if (close(fd) < 0 && !error)
        error = -errno;
    if (!error && rename(temp_path, path) < 0)
        error = -errno;
    if (error)
        unlink(temp_path);
    return error;
}

/* Replaces the file atomically, for node_exporter's textfile collector. */
static int textfile_replace(const char *path, const char *text)
{
    struct stat old;

    /* rename() would replace a link or device such as /dev/stdout, not write to it. */
    if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode))
        return fail_with(
            -EINVAL, "%s is not a regular file; give --textfile one, or print with --once", path);
    /* The collector reads only *.prom, so it ignores the temporary file. */
    char *temp_path = xasprintf("%s.XXXXXX", path);
    const int error = textfile_write(temp_path, path, text);
    free(temp_path);
    if (error)
        print_error("cannot write %s: %s; its directory must be writable, and have room", path,
                    strerror(-error));
    return error;
}

/* Scrapes the broker, and writes the metrics where --textfile or --once asks for them. */
static int exporter_scrape(struct exporter *exporter)
{
    char *text = scraper_scrape(&exporter->scraper);
    int error = 0;

    if (exporter->textfile)
        error = textfile_replace(exporter->textfile, text);
    else if (exporter->once)
        fputs(text, stdout);
    free(text);
    return error;
}

/* A failed write is reported but is not fatal, since a full disk may get room again. */
static void exporter_on_interval(evutil_socket_t fd, short what, void *exporter)
{
    (void)fd;
    (void)what;
    exporter_scrape(exporter);
}

static void base_on_signal(evutil_socket_t number, short what, void *base)
{
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

/* Returns the number of listening sockets. Their descriptors are consecutive from `*first`. */
static int exporter_open_ports(const struct exporter *exporter, int *first)
{
    const int passed = port_count_passed();

    *first = LISTEN_FDS_START;
    if (passed > 0 && exporter->listen)
        return fail_with(-EINVAL, "systemd has passed a socket; leave out --listen");
    if (passed != 0 || (exporter->textfile && !exporter->listen))
        return passed;
    *first = port_open(exporter->listen ? exporter->listen : PORT_DEFAULT);
    return *first < 0 ? *first : 1;
}

static int exporter_serve(struct exporter *exporter)
{
    int first;
    const int n_ports = exporter_open_ports(exporter, &first);

    if (n_ports < 0)
        return EXIT_ERROR;

    const uint64_t us = (exporter->interval_ns ? exporter->interval_ns : DEFAULT_INTERVAL) / 1000;
    const struct timeval interval = {(time_t)(us / 1000000), (suseconds_t)(us % 1000000)};
    struct event_base *base = exit_if_null(event_base_new());
    struct endpoint *endpoint =
        endpoint_new(base, &exporter->scraper, &exporter->allow_list, first, n_ports);
    struct event *interrupt = exit_if_null(evsignal_new(base, SIGINT, base_on_signal, base));
    struct event *terminate = exit_if_null(evsignal_new(base, SIGTERM, base_on_signal, base));
    struct event *timer =
        exit_if_null(event_new(base, -1, EV_PERSIST, exporter_on_interval, exporter));
    int error = 0;

    /* Each scrape reuses the last one's memory. Page faults would take much of a large one's time.
     */
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX);
    mallopt(M_TRIM_THRESHOLD, HEAP_KEPT_MAX);
    signal(SIGPIPE, SIG_IGN);
    if (event_add(interrupt, NULL) < 0 || event_add(terminate, NULL) < 0 ||
        (exporter->textfile && event_add(timer, &interval) < 0))
        error = fail_with(-ENOMEM, "cannot start the event loop");
    /* Scrape once even without --textfile, so that problems are reported at start-up. */
    if (!error)
        error = exporter_scrape(exporter);
    for (int fd = first; !error && fd < first + n_ports; fd++)
        port_announce(fd);
    if (!error && event_base_dispatch(base) < 0)
        error = fail_with(-EIO, "the event loop failed");
    event_free(timer);
    event_free(terminate);
    event_free(interrupt);
    endpoint_free(endpoint);
    event_base_free(base);
    return error ? EXIT_ERROR : EXIT_SUCCESS;
}

static int exporter_run(struct exporter *exporter)
{
    if (exporter->once && (exporter->listen || exporter->interval_ns || exporter->allowed))
        return fail_with(EXIT_ERROR,
                         "--once exits at once; leave out --listen, --allow and --interval");
    if (exporter->interval_ns && !exporter->textfile)
        return fail_with(EXIT_ERROR,
                         "--interval needs --textfile; over HTTP, each scrape reads afresh");
    if (exporter->interval_ns && exporter->interval_ns < 10 * NS_PER_MS)
        return fail_with(EXIT_ERROR, "--interval must be 10ms or more");
    if (exporter->textfile && strcmp(exporter->textfile, "-") == 0)
        return fail_with(EXIT_ERROR,
                         "--textfile takes a file's name; --once alone prints the metrics");
    if (!exporter->once)
        return exporter_serve(exporter);
    return exporter_scrape(exporter) == 0 && exporter->scraper.is_up ? EXIT_SUCCESS : EXIT_ERROR;
}

int export_main(const char *socket, int argc, char **argv)
{
    struct exporter exporter = {.scraper = {.socket = socket, .timeout_ns = DEFAULT_TIMEOUT}};
    const struct flag flags[] = {
        {"listen", "ADDRESS:PORT", "serve /metrics here, instead of " PORT_DEFAULT,
         .text = &exporter.listen, .once = true},
        {"allow", "USERS", "serve these local users too, or all", .list = &exporter.allowed},
        {"textfile", "PATH", "keep this file up to date, for node_exporter",
         .text = &exporter.textfile, .once = true},
        {"interval", "TIME", "how often to write the file; 15 s by default",
         .time_ns = &exporter.interval_ns, .unit_ns = NS_PER_SECOND},
        {"once", NULL, "print the metrics, or write the file, and exit", .on = &exporter.once},
        {"timeout", "TIME", "give up on a broker that is silent this long; 20 s by default",
         .time_ns = &exporter.scraper.timeout_ns, .unit_ns = NS_PER_SECOND},
        SOCKET_FLAG(&exporter.scraper.socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl export",
        "[FLAGS]\n\nGives Prometheus the counts of the standing leases that you may read, the use "
        "of\nthe pools, and the broker's totals. It needs no privilege.",
        {flags},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);

    int status = flags_exit_status(parsed);

    if (parsed > 0 && allow_list_init(&exporter.allow_list, exporter.allowed) == 0)
        status = exporter_run(&exporter);
    metric_series_clear(&exporter.scraper.metrics);
    free(exporter.allow_list.uids);
    free(exporter.allowed);
    return status;
}
