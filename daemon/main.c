/* SPDX-License-Identifier: MIT */
/* pmubrokerd builds the backend, the broker and the server, and runs the event loop. */
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/broker/broker.h"
#include "daemon/broker/hotplug.h"
#include "daemon/broker/standing.h"
#include "daemon/config/check.h"
#include "daemon/options.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/privilege.h"
#include "daemon/server/connection.h"
#include "daemon/server/reload.h"
#include "daemon/server/server.h"
#include "daemon/server/systemd.h"
#include "daemon/sim/realtime.h"

struct daemon {
    struct options options;
    struct settings *config;
    struct catalog *catalog;
    struct backend backend;
    struct rotation_files rotation_files;
    struct cpuset host_cpus; /* the real CPUs, on which a simulated broker follows its clients */
    struct broker *broker;
    struct server *server;
    struct systemd *systemd;
    struct event *signals[3];

    /* A reload reads the files on another thread, because NSS lookups may be slow. */
    struct reloader reloader;
    struct background_job reading;
    struct settings *new_config;
    int reading_error;
    struct errmsg reading_errmsg;
};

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
}

static void daemon_end_reload(struct background_job *job)
{
    struct daemon *daemon = CONTAINER_OF(job, struct daemon, reading);
    const int error = daemon_reconfigure(daemon, &daemon->reading_errmsg);

    systemd_tell(daemon->systemd, "READY=1");
    server_end_reload(daemon->server, error, &daemon->reading_errmsg);
}

static void daemon_reload(struct reloader *reloader)
{
    struct daemon *daemon = CONTAINER_OF(reloader, struct daemon, reloader);

    systemd_tell_reloading(daemon->systemd);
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

    signal(SIGPIPE, SIG_IGN);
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
    if (daemon->options.machine)
        return daemon_simulate(daemon, errmsg);
    const int error = catalog_load(&daemon->catalog, "/sys", errmsg);

    return error ? error : linux_pmu_new(&daemon->backend.pmu, errmsg);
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
    /* Linux 5.10 charges BPF maps to this limit, which only root can raise. */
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

/* Call this after taking the socket, or a second broker's LSM would lock out the first broker. */
static int daemon_load_lsm(struct daemon *daemon, struct errmsg *errmsg)
{
    if (!daemon->config->enforces_ownership)
        return 0;
    if (daemon->options.machine)
        return errmsg_set(
            errmsg, -EINVAL,
            "a simulated machine has no counters to own; remove 'ownership = enforce' "
            "from the configuration");
    AUTO(free_memory) uint32_t *types = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(types, catalog_size(daemon->catalog)))
        return errmsg_no_memory(errmsg);
    for (size_t s = 0; s < catalog_size(daemon->catalog); s++) {
        const struct source *source = catalog_at(daemon->catalog, s);

        if (source->kind == SOURCE_CORE || source->kind == SOURCE_UNCORE ||
            source->kind == SOURCE_TRACE || source->kind == SOURCE_IBS)
            types[n++] = source->type;
    }
    return bpf_lsm_new(&daemon->backend.lsm, types, n, errmsg);
}

static int daemon_claim_rotation(struct daemon *daemon)
{
    for (size_t s = 0; s < catalog_size(daemon->catalog); s++) {
        const struct source *source = catalog_at(daemon->catalog, s);

        if (source->kind == SOURCE_CORE)
            rotation_files_add(&daemon->rotation_files, source->name);
    }
    return rotation_files_claim(&daemon->rotation_files);
}

/* Opens the perf_event_mux_interval_ms files even if unused, because a reload may need them. */
static void daemon_own_rotation(struct daemon *daemon)
{
    if (daemon->options.machine)
        return;
    const int error = daemon_claim_rotation(daemon);

    linux_pmu_use_rotation_files(daemon->backend.pmu, &daemon->rotation_files);
    if (error && daemon->config->rotation_interval == ROTATION_AUTO)
        log_warning("cannot set perf_event_mux_interval_ms (%s), so estimates are less accurate; "
                    "see 'pmuctl doctor'",
                    error == -EBUSY ? "another broker owns it" : strerror(-error));
}

/* This reads no configuration, so a bad one cannot stop the rotation interval being restored. */
static int daemon_restore_rotation(struct daemon *daemon, struct errmsg *errmsg)
{
    int error = catalog_load(&daemon->catalog, "/sys", errmsg);

    if (error)
        return error;
    error = daemon_claim_rotation(daemon);
    if (error == -EBUSY)
        return errmsg_set(errmsg, error,
                          "a running broker owns perf_event_mux_interval_ms, and restores it "
                          "when it stops");
    return error ? errmsg_set(errmsg, error,
                              "cannot restore perf_event_mux_interval_ms: %s; that needs write "
                              "access to it and to " ROTATION_DIRECTORY,
                              strerror(-error))
                 : 0;
}

static int daemon_start(struct daemon *daemon, struct errmsg *errmsg)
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
    if (error)
        return error;

    error = daemon_add_machine_parts(daemon, errmsg);
    if (!error)
        error = server_new(&daemon->server, daemon->broker, errmsg);
    if (error)
        return error;
    daemon->server->context.is_private = options->private_fd >= 0;
    /* A private broker may allow kernel breakpoints, because it has only its user's own rights, and
     * the kernel checks those. */
    daemon->config->kernel_breakpoints |= daemon->server->context.is_private;
    daemon->reloader.start = daemon_reload;
    daemon->server->reloader = &daemon->reloader;
    error = daemon_catch_signals(daemon, errmsg);
    if (error)
        return error;

    if (daemon->server->context.is_private) {
        server_add_peer(daemon->server, options->private_fd);
        return list_is_empty(&daemon->server->peers)
                   ? errmsg_set(errmsg, -ENOTSOCK, "--private needs a connected socket")
                   : 0;
    }
    const struct listener *listener = &daemon->server->listener;

    error = server_listen(daemon->server, options->socket, errmsg);
    if (!error)
        error = systemd_new(&daemon->systemd, daemon->server->base, errmsg);
    if (!error)
        error = daemon_load_lsm(daemon, errmsg);
    if (error)
        return error;
    daemon_own_rotation(daemon);
    error = privilege_drop(daemon->config, listener->made_directory ? listener->directory : NULL,
                           errmsg);
    if (error)
        return error;
    log_info("version %s is listening on %s", PMUBROKER_VERSION, listener->address.sun_path);
    server_begin_turn(daemon->server);
    /* Scan again, in case a driver was loaded just before the broker began to listen for that. */
    broker_follow_drivers(daemon->broker);
    server_reconfigure(daemon->server, daemon->config);
    server_end_turn(daemon->server);
    systemd_tell(daemon->systemd, "READY=1");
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

static void daemon_stop(struct daemon *daemon)
{
    systemd_tell(daemon->systemd, "STOPPING=1");
    for (size_t s = 0; s < COUNT_OF(daemon->signals); s++)
        free_event(daemon->signals[s]);
    systemd_free(TAKE(daemon->systemd));
    server_free(daemon->server);
    broker_free(daemon->broker);
    backend_clear(&daemon->backend);
    rotation_files_clear(&daemon->rotation_files);
    if (!daemon->options.machine)
        catalog_free(daemon->catalog);
    config_free(daemon->config);
}

static int daemon_run(struct daemon *daemon, struct errmsg *errmsg)
{
    int error = options_load_config(&daemon->options, &daemon->config, errmsg);

    if (!error)
        error = daemon_open_machine(daemon, errmsg);
    if (!error)
        error = config_check_events(daemon->config, daemon->catalog, errmsg);
    if (error || daemon->options.check_config)
        return error;
    error = daemon_start(daemon, errmsg);
    if (!error && event_base_dispatch(daemon->server->base) < 0)
        error = errmsg_set(errmsg, -EIO, "the event loop failed: %m");
    return error;
}

int main(int argc, char **argv)
{
    AUTO(daemon_stop) struct daemon daemon = {.rotation_files = ROTATION_FILES_NONE};
    struct errmsg errmsg;
    const int status = options_parse(&daemon.options, argc, argv);

    if (status >= 0)
        return status;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* a small heap would otherwise grow 2 MiB at a time */
    if (daemon.options.private_fd < 0)
        log_set_level(LOG_LEVEL_INFO);
    const int error = daemon.options.restore_rotation ? daemon_restore_rotation(&daemon, &errmsg)
                                                      : daemon_run(&daemon, &errmsg);

    if (error)
        log_error("%s", errmsg.text);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
