/* SPDX-License-Identifier: MIT */
/* pmubrokerd builds the backend, the broker and the server, and runs the event loop. */
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/hotplug.h"
#include "daemon/broker/outcome.h"
#include "daemon/broker/standing.h"
#include "daemon/config/check.h"
#include "daemon/history/history.h"
#include "daemon/host.h"
#include "daemon/options.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/restart/keeper.h"
#include "daemon/restart/restart.h"
#include "daemon/server/connection.h"
#include "daemon/server/reload.h"
#include "daemon/server/server.h"
#include "daemon/server/systemd.h"
#include "daemon/server/table_reader.h"
#include "daemon/sim/realtime.h"

struct daemon {
    struct options options;
    struct settings *config;
    struct catalog *catalog;
    struct backend backend;
    struct restart restart;
    bool has_keeper;
    struct cpuset host_cpus; /* the real CPUs, on which a simulated broker follows its clients */
    struct broker *broker;
    struct server *server;
    struct systemd *systemd;
    struct event *signals[3];

    /* A reload reads the files on another thread, because NSS lookups may be slow. */
    struct reloader reloader;
    struct background_job reading;
    struct settings *new_config;
    bool reads_tables;
    const struct tables *new_tables;
    int reading_error;
    struct errmsg reading_errmsg;
};

static void daemon_tell(const struct daemon *daemon, enum systemd_news news)
{
    if (daemon->has_keeper)
        keeper_tell(news);
    else
        systemd_tell(daemon->systemd, news);
}

static int daemon_reconfigure(struct daemon *daemon, struct errmsg *errmsg)
{
    struct server *server = daemon->server;
    struct settings *config = daemon->new_config;
    int error = daemon->reading_error;

    if (!error) {
        const struct settings *old = daemon->config;

        broker_follow_drivers(daemon->broker);
        error = config_check_reloadable(config, daemon->config, errmsg);
        if (!error)
            error = config_check_events(config, daemon->catalog, errmsg);
        if (error) {
            catalog_set_aliases(daemon->catalog, old->aliases, old->n_aliases);
            config_free(config);
            standing_follow_drivers(daemon->broker);
        }
    }
    if (error == -EINPROGRESS)
        return error;
    if (error) {
        errmsg_append(errmsg, "; the running configuration stays in force");
        log_error("%s", errmsg->text);
        return error;
    }
    server_reconfigure(server, config);
    config_free(daemon->config);
    daemon->config = config;
    log_info("the configuration has been reloaded");
    return 0;
}

static void daemon_read_config(struct background_job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reading);

    daemon->reading_error =
        options_load_config(&daemon->options, &daemon->new_config, &daemon->reading_errmsg);
    if (daemon->reads_tables && !daemon->reading_error)
        daemon->new_tables = tables_read(&daemon->options.tables, true);
}

static void daemon_end_reload(struct background_job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reading);

    if (daemon->new_tables)
        catalog_replace_tables(daemon->catalog, TAKE(daemon->new_tables));

    const int error = daemon_reconfigure(daemon, &daemon->reading_errmsg);
    /* The new configuration is the first user of the tables. */
    if (error == -EINPROGRESS) {
        daemon->reads_tables = true;
        background_start(&daemon->server->context.background, job);
        return;
    }
    daemon_tell(daemon, NEWS_READY);
    server_end_reload(daemon->server, error, &daemon->reading_errmsg);
    if (daemon->has_keeper)
        restart_note_reload(&daemon->restart, error ? NULL : daemon->config);
}

static void daemon_reload(struct reloader *reloader)
{
    struct daemon *daemon = CONTAINER_OF(reloader, struct daemon, reloader);

    daemon_tell(daemon, NEWS_RELOADING);
    if (daemon->has_keeper)
        restart_begin_reload(&daemon->restart);
    daemon->reads_tables = catalog_peek_tables(daemon->catalog);
    daemon->reading = (struct background_job){.run = daemon_read_config, .done = daemon_end_reload};
    background_start(&daemon->server->context.background, &daemon->reading);
}

static void daemon_on_signal(evutil_socket_t number, UNUSED short what, void *argument)
{
    struct server *server = argument;

    if (number != SIGHUP) {
        event_base_loopbreak(server->base);
        return;
    }
    server_begin_turn(server);
    server_start_reload(server);
    server_end_turn(server);
}

static int daemon_catch_signals(struct daemon *daemon, struct errmsg *errmsg)
{
    static const int numbers[COUNT_OF(daemon->signals)] = {SIGTERM, SIGINT, SIGHUP};

    for (size_t s = 0; s < COUNT_OF(numbers); s++) {
        /* A private broker ignores the signal, because it must deliver its client's last counts. */
        if (daemon->server->context.is_private) {
            signal(numbers[s], SIG_IGN);
            continue;
        }
        daemon->signals[s] =
            evsignal_new(daemon->server->base, numbers[s], daemon_on_signal, daemon->server);
        if (!daemon->signals[s] || event_add(daemon->signals[s], NULL) < 0)
            return errmsg_no_memory(errmsg);
    }
    return 0;
}

/* The broker needs a descriptor for each event on each CPU or thread. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return SIZE_MAX;
    const rlim_t old = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : old;
}

/* Grows the descriptor table early, because once there are threads, each growth waits for an RCU
 * grace period. */
static void descriptor_table_grow(size_t limit)
{
    close(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(limit, 65536U) - 1));
}

static int daemon_simulate(struct daemon *daemon, struct errmsg *errmsg)
{
    const int error = cpus_read("online", &daemon->host_cpus);

    if (error)
        return errmsg_set(errmsg, error,
                          "cannot read /sys/devices/system/cpu: %s; is /sys mounted?",
                          strerror(-error));
    return realtime_pmu_new(&daemon->backend.pmu, &daemon->catalog, daemon->options.machine,
                            errmsg);
}

static int daemon_open_machine(struct daemon *daemon, struct errmsg *errmsg)
{
    const int error = daemon->options.machine ? daemon_simulate(daemon, errmsg)
                                              : catalog_load(&daemon->catalog, "/sys", errmsg);

    if (error)
        return error;
    catalog_set_table_search(daemon->catalog, &daemon->options.tables);
    return daemon->options.machine ? 0 : linux_pmu_new(&daemon->backend.pmu, errmsg);
}

/* Adds the parts of the backend that differ between the real machine and a simulated one. */
static int daemon_add_machine_parts(struct daemon *daemon, struct errmsg *errmsg)
{
    struct backend *backend = &daemon->backend;

    if (daemon->options.machine) {
        backend->samplers = realtime_samplers(daemon->backend.pmu);
        backend->tracers = realtime_tracers(daemon->backend.pmu);
        return 0;
    }
    /* Linux 5.10 charges a private broker's BPF maps to this limit too. */
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});

    int error = linux_cgroups_new(&daemon->backend.cgroups, errmsg);

    if (!error)
        error = bpf_counter_new(&daemon->backend.bpf_counter, &daemon->backend.pmu->possible_cpus,
                                errmsg);
    if (!error)
        error = linux_samplers_new(&daemon->backend.samplers, errmsg);

    backend->tracers = linux_tracers();
    return error;
}

/* Builds the broker and the server, with no lease and no peer. */
static int daemon_build(struct daemon *daemon, struct errmsg *errmsg)
{
    const struct options *options = &daemon->options;

    if (broker_new(&daemon->broker, &daemon->backend, daemon->catalog, daemon->config) < 0)
        return errmsg_no_memory(errmsg);

    const size_t descriptors = raise_descriptor_limit();
    if (options->private_fd < 0)
        descriptor_table_grow(descriptors);
    user_quotas_limit_descriptors(&daemon->broker->quotas, descriptors,
                                  cpuset_count(&daemon->backend.online_cpus));

    int error = linux_tasks_new(
        &daemon->backend.tasks,
        options->machine ? &daemon->host_cpus : &daemon->backend.usable_cpus, errmsg);
    if (!error)
        error = daemon_add_machine_parts(daemon, errmsg);
    if (!error)
        error = server_new(&daemon->server, daemon->broker, errmsg);
    if (error)
        return error;
    daemon->server->context.is_private = options->private_fd >= 0;
    daemon->reloader.start = daemon_reload;
    daemon->server->reloader = &daemon->reloader;
    return daemon_catch_signals(daemon, errmsg);
}

static int daemon_start_private(struct daemon *daemon, struct errmsg *errmsg)
{
    /* A private broker may allow kernel breakpoints, because it has only its user's own rights, and
     * the kernel checks those. */
    daemon->config->kernel_breakpoints = true;
    /* No other client or lease can be waiting yet, so the first open needs no thread. */
    if (!daemon->options.machine)
        linux_pmu_skip_first_warm_up(daemon->backend.pmu);
    server_add_peer(daemon->server, daemon->options.private_fd);
    return list_is_empty(&daemon->server->peers)
               ? errmsg_set(errmsg, -ENOTSOCK, "--private needs a connected socket")
               : 0;
}

static void daemon_announce(const struct daemon *daemon)
{
    log_info("version %s is listening on %s", PMUBROKER_VERSION,
             daemon->restart.host.listener.address.sun_path);
    daemon_tell(daemon, NEWS_READY);
}

/* A simulated machine lives in this process's memory, so it has no use for a keeper. */
static int daemon_start_simulated(struct daemon *daemon, struct errmsg *errmsg)
{
    struct host *host = &daemon->restart.host;
    int error = host_open(host, &daemon->options, daemon->config, daemon->catalog, errmsg);

    if (!error)
        error = server_listen(daemon->server, &host->listener, errmsg);
    if (!error)
        error = broker_open_history(daemon->broker, &host->history, errmsg);
    if (!error)
        error = systemd_new(&daemon->systemd, daemon->server->base, errmsg);
    if (error)
        return error;
    server_begin_turn(daemon->server);
    server_reconfigure(daemon->server, daemon->config);
    server_end_turn(daemon->server);
    daemon_announce(daemon);
    return 0;
}

/* Starts a serving process under the keeper, from the saved state. */
static int daemon_take_over(struct daemon *daemon, struct errmsg *errmsg)
{
    const struct host *host = &daemon->restart.host;
    int error = restart_begin(&daemon->restart, &daemon->config, errmsg);
    sigset_t none;

    if (!error)
        error = daemon_open_machine(daemon, errmsg);
    if (!error)
        error = daemon_build(daemon, errmsg);
    if (!error && host->has_lsm)
        error = bpf_lsm_new(&daemon->backend.lsm, &host->lsm, errmsg);
    if (!error)
        error = server_listen(daemon->server, &host->listener, errmsg);
    if (error)
        return error;
    catalog_set_aliases(daemon->catalog, daemon->config->aliases, daemon->config->n_aliases);
    linux_pmu_use_rotation_files(daemon->backend.pmu, &host->rotation_files);
    /* The first plan shortens the rotation interval again, if that is still wanted. */
    daemon->backend.pmu->ops->shorten_rotation(daemon->backend.pmu, false);
    daemon->has_keeper = true;
    error = restart_resume(&daemon->restart, daemon->server, errmsg);
    if (error)
        return error;
    daemon_announce(daemon);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

static void backend_clear(const struct backend *backend)
{
    if (backend->tasks)
        backend->tasks->ops->free(backend->tasks);
    if (backend->cgroups)
        backend->cgroups->ops->free(backend->cgroups);
    if (backend->samplers && !backend->pmu->machine)
        backend->samplers->ops->free(backend->samplers);
    if (backend->lsm)
        backend->lsm->ops->free(backend->lsm);
    if (backend->pmu)
        backend->pmu->ops->free(backend->pmu);
    /* Free the BPF counter after the PMU, whose worker thread may still be loading the program. */
    if (backend->bpf_counter)
        backend->bpf_counter->ops->free(backend->bpf_counter);
}

/* The history outlives the broker, so that it has the end of every lease. */
static void daemon_free_broker(const struct daemon *daemon)
{
    struct history *history = daemon->broker ? daemon->broker->outcomes.history : NULL;

    if (history)
        daemon->broker->outcomes.is_stopping = true;
    server_free(daemon->server);
    broker_free(daemon->broker);
    history_close(history);
}

static void daemon_stop(struct daemon *daemon)
{
    sigset_t stops;

    /* A signal to the whole cgroup or process group comes a second time, from the keeper. */
    sigemptyset(&stops);
    for (size_t s = 0; s < COUNT_OF(daemon->signals); s++)
        if (daemon->signals[s])
            sigaddset(&stops, event_get_signal(daemon->signals[s]));
    sigprocmask(SIG_BLOCK, &stops, NULL);
    daemon_tell(daemon, NEWS_STOPPING);
    if (daemon->has_keeper)
        restart_stop(&daemon->restart);
    for (size_t s = 0; s < COUNT_OF(daemon->signals); s++)
        free_event(daemon->signals[s]);
    systemd_free(TAKE(daemon->systemd));
    daemon_free_broker(daemon);
    backend_clear(&daemon->backend);
    rotation_files_clear(&daemon->restart.host.rotation_files);
    if (!daemon->options.machine)
        catalog_free(daemon->catalog);
    config_free(daemon->config);
}

static int daemon_load_config(struct daemon *daemon, struct errmsg *errmsg)
{
    int error = options_load_config(&daemon->options, &daemon->config, errmsg);

    if (!error)
        error = daemon_open_machine(daemon, errmsg);
    return error ? error : config_check_events(daemon->config, daemon->catalog, errmsg);
}

static int daemon_check_state(struct daemon *daemon, struct errmsg *errmsg)
{
    struct settings *running = NULL;
    int error = restart_read_settings(STDIN_FILENO, &running, errmsg);

    if (error)
        return error;
    error = daemon_load_config(daemon, errmsg);
    if (!error)
        error = config_check_reloadable(daemon->config, running, errmsg);
    config_free(running);
    if (!error)
        fputs(CHECK_PASSED, stdout);
    return error;
}

static int daemon_serve(const struct daemon *daemon, struct errmsg *errmsg)
{
    server_read_tables_in_background(daemon->server);
    return event_base_dispatch(daemon->server->base) < 0
               ? errmsg_set(errmsg, -EIO, "the event loop failed: %m")
               : 0;
}

/* Does all that needs no keeper. */
static int daemon_run(struct daemon *daemon, struct errmsg *errmsg)
{
    const struct options *options = &daemon->options;

    if (options->restore_rotation)
        return host_restore_rotation(errmsg);
    if (options->check_state)
        return daemon_check_state(daemon, errmsg);

    int error = daemon_load_config(daemon, errmsg);
    if (error || options->check_config)
        return error;
    error = daemon_build(daemon, errmsg);
    if (!error)
        error = (options->private_fd >= 0 ? daemon_start_private : daemon_start_simulated)(daemon,
                                                                                           errmsg);
    return error ? error : daemon_serve(daemon, errmsg);
}

/* Sets up the host and the saved state, and then frees all that the keeper does not need. */
static int daemon_prepare_keeper(struct daemon *daemon, struct errmsg *errmsg)
{
    struct restart *restart = &daemon->restart;

    /* Only descriptors above the standard three are saved, so none of those may be free. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return errmsg_set(errmsg, -EBADF, "cannot open /dev/null as descriptor %d: %m", fd);

    int error = daemon_load_config(daemon, errmsg);
    if (!error)
        error =
            host_open(&restart->host, &daemon->options, daemon->config, daemon->catalog, errmsg);
    if (!error && (error = restart_prepare(restart, daemon->config, errmsg)))
        listener_close(&restart->host.listener);
    if (error)
        return error;
    backend_clear(&daemon->backend);
    daemon->backend = (struct backend){0};
    catalog_free(TAKE(daemon->catalog));
    config_free(TAKE(daemon->config));
    free(restart->host.rotation_files.list);
    restart->host.rotation_files = ROTATION_FILES_NONE;
    return 0;
}

/* Returns in the keeper, with its exit status, and in each serving process that stops. */
static int daemon_run_with_keeper(struct daemon *daemon, int *status, struct errmsg *errmsg)
{
    struct restart *restart = &daemon->restart;
    int error = state_file_inherit(&restart->file, errmsg);

    if (error == -ENOENT)
        error = daemon_prepare_keeper(daemon, errmsg);
    if (error)
        return error;
    raise_descriptor_limit();

    const int result = keeper_run(&restart->file, restart->argv);
    if (result != KEEPER_FORKED) {
        *status = result;
        return 0;
    }
    if (daemon_take_over(daemon, errmsg) < 0 || daemon_serve(daemon, errmsg) < 0)
        restart_fail(restart, errmsg);
    return 0;
}

int main(int argc, char **argv)
{
    AUTO(daemon_stop)
    struct daemon daemon = {
        .restart = {.argv = argv,
                    .host = {.rotation_files = ROTATION_FILES_NONE, .boot_file = -1}}};
    const struct options *options = &daemon.options;
    struct errmsg errmsg;
    int status = options_parse(&daemon.options, argc, argv);

    if (status >= 0)
        return status;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* a small heap would otherwise grow 2 MiB at a time */
    signal(SIGPIPE, SIG_IGN);              /* the reader of the log may go */
    if (options->private_fd < 0)
        log_set_level(LOG_LEVEL_INFO);
    status = EXIT_SUCCESS;

    const int error = options->private_fd >= 0 || options->machine || options->check_config ||
                              options->check_state || options->restore_rotation
                          ? daemon_run(&daemon, &errmsg)
                          : daemon_run_with_keeper(&daemon, &status, &errmsg);
    if (error)
        log_error("%s", errmsg.text);
    return error ? EXIT_FAILURE : status;
}
