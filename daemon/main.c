/* SPDX-License-Identifier: MIT */
/* pmubrokerd: putting the parts together. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/config/config.h"
#include "daemon/lease/drivers.h"
#include "daemon/lease/standing.h"
#include "daemon/options.h"
#include "daemon/pmu/bpf/bpf.h"
#include "daemon/pmu/linux/linux.h"
#include "daemon/pmu/linux/perf.h"
#include "daemon/pmu/sim/live.h"
#include "daemon/privilege.h"
#include "daemon/server/listener.h"
#include "daemon/server/manager.h"
#include "daemon/server/peer.h"

struct daemon {
    struct options options;
    struct config *config;
    struct catalog *catalog;
    struct pmu *pmu;
    struct tasks *tasks;
    struct cgroups *cgroups;
    struct samplers *samplers;
    struct meter *meter;
    struct fence *fence;
    struct cpuset host_cpus; /* where a simulated broker follows its real clients */
    struct broker *broker;
    struct server *server;
    struct manager *manager;
    struct event *signals[3];

    /* A reload reads the files away from the event loop, since their names are looked up. */
    struct errand reading;
    struct config *new_config;
    int reading_error;
    struct fault reading_fault;
};

static int daemon_reconfigure(struct daemon *daemon, struct fault *fault)
{
    struct server *server = daemon->server;
    struct config *config = daemon->new_config;
    int error = daemon->reading_error;

    if (!error) {
        const struct settings *old = &daemon->config->settings;

        broker_follow_drivers(daemon->broker);
        error = config_check_reloadable(config, daemon->config, fault);
        if (!error)
            error = config_check_events(config, daemon->catalog, fault);
        if (error) {
            catalog_set_aliases(daemon->catalog, old->aliases, old->n_aliases);
            config_free(config);
            standing_follow_drivers(daemon->broker);
        }
    }
    if (error) {
        fault_append(fault, "; the running configuration stays in force");
        log_error("%s", fault->text);
        return error;
    }
    server_reconfigure(server, &config->settings);
    config_free(daemon->config);
    daemon->config = config;
    log_info("the configuration has been reloaded");
    return 0;
}

static void daemon_read_config(struct errand *errand)
{
    struct daemon *daemon = CONTAINER_OF(errand, struct daemon, reading);

    daemon->reading_error =
        options_load_config(&daemon->options, &daemon->new_config, &daemon->reading_fault);
}

static void daemon_end_reload(struct errand *errand)
{
    struct daemon *daemon = CONTAINER_OF(errand, struct daemon, reading);
    const int error = daemon_reconfigure(daemon, &daemon->reading_fault);

    manager_tell(daemon->manager, "READY=1");
    server_end_reload(daemon->server, error, &daemon->reading_fault);
}

static void daemon_reload(struct server *server)
{
    struct daemon *daemon = server->context;

    manager_tell_reloading(daemon->manager);
    daemon->reading = (struct errand){.run = daemon_read_config, .done = daemon_end_reload};
    errand_start(&daemon->reading, server);
}

static void daemon_on_signal(evutil_socket_t number, short what, void *argument)
{
    struct server *server = argument;

    (void)what;
    if (number != SIGHUP) {
        event_base_loopbreak(server->base);
        return;
    }
    server_begin_turn(server);
    server_start_reload(server);
    server_end_turn(server);
}

static int daemon_catch_signals(struct daemon *daemon, struct fault *fault)
{
    static const int numbers[COUNT_OF(daemon->signals)] = {SIGTERM, SIGINT, SIGHUP};

    signal(SIGPIPE, SIG_IGN);
    for (size_t s = 0; s < COUNT_OF(numbers); s++) {
        /* A private broker must outlast whatever stops its client, to give the last counts. */
        if (daemon->server->is_private) {
            signal(numbers[s], SIG_IGN);
            continue;
        }
        daemon->signals[s] =
            evsignal_new(daemon->server->base, numbers[s], daemon_on_signal, daemon->server);
        if (!daemon->signals[s] || event_add(daemon->signals[s], NULL) < 0)
            return fault_no_memory(fault);
    }
    return 0;
}

/* There is a descriptor for each event on each CPU or thread. */
static size_t raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return SIZE_MAX;
    const rlim_t old = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : old;
}

/* Once there are threads, each growth of the descriptor table waits for an RCU grace period. */
static void descriptor_table_grow(size_t limit)
{
    close(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, (int)MIN(limit, 65536U) - 1));
}

static int daemon_simulate(struct daemon *daemon, struct fault *fault)
{
    const int error = cpus_read("online", &daemon->host_cpus);

    if (error)
        return fault_set(fault, error, "cannot read /sys/devices/system/cpu: %s; is /sys mounted?",
                         strerror(-error));
    return live_pmu_new(&daemon->pmu, &daemon->catalog, daemon->options.machine, fault);
}

static int daemon_open_machine(struct daemon *daemon, struct fault *fault)
{
    if (daemon->options.machine)
        return daemon_simulate(daemon, fault);
    const int error = catalog_load(&daemon->catalog, "/sys", fault);

    return error ? error : linux_pmu_new(&daemon->pmu, fault);
}

/* Gives the broker the parts that differ between the real machine and a simulated one. */
static int daemon_add_machine_parts(struct daemon *daemon, struct fault *fault)
{
    struct broker *broker = daemon->broker;

    if (daemon->options.machine) {
        broker->samplers = live_samplers(daemon->pmu);
        broker->tracers = live_tracers(daemon->pmu);
        return 0;
    }
    /* Linux 5.10 charges BPF maps to this limit, which only root can raise. */
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});

    int error = linux_cgroups_new(&daemon->cgroups, fault);
    if (!error)
        error = bpf_meter_new(&daemon->meter, &daemon->pmu->possible_cpus, fault);
    if (!error)
        error = linux_samplers_new(&daemon->samplers, fault);
    broker->cgroups = daemon->cgroups;
    broker->meter = daemon->meter;
    broker->samplers = daemon->samplers;
    broker->tracers = linux_tracers();
    return error;
}

/* Only once it has the socket: a second broker's fence would shut out the first. */
static int daemon_raise_fence(struct daemon *daemon, struct fault *fault)
{
    if (!daemon->config->settings.enforces_ownership)
        return 0;
    if (daemon->options.machine)
        return fault_set(fault, -EINVAL,
                         "a simulated machine has no counters to own; remove 'ownership = enforce' "
                         "from the configuration");
    AUTO(free_memory) uint32_t *types = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(types, catalog_size(daemon->catalog)))
        return fault_no_memory(fault);
    for (size_t s = 0; s < catalog_size(daemon->catalog); s++) {
        const struct source *source = catalog_at(daemon->catalog, s);

        if (source->kind == SOURCE_CORE || source->kind == SOURCE_UNCORE ||
            source->kind == SOURCE_TRACE || source->kind == SOURCE_IBS)
            types[n++] = source->type;
    }
    const int error = bpf_fence_new(&daemon->fence, types, n, fault);
    daemon->broker->fence = daemon->fence;
    return error;
}

static int daemon_start(struct daemon *daemon, struct fault *fault)
{
    const struct options *options = &daemon->options;

    if (broker_new(&daemon->broker, daemon->pmu, NULL, daemon->catalog, &daemon->config->settings) <
        0)
        return fault_no_memory(fault);

    const size_t descriptors = raise_descriptor_limit();
    if (options->private_fd < 0)
        descriptor_table_grow(descriptors);
    ledgers_limit_descriptors(&daemon->broker->ledgers, descriptors,
                              cpuset_count(&daemon->broker->online_cpus));
    int error = linux_tasks_new(
        &daemon->tasks, options->machine ? &daemon->host_cpus : &daemon->broker->usable_cpus,
        fault);
    if (error)
        return error;
    daemon->broker->tasks = daemon->tasks;
    error = daemon_add_machine_parts(daemon, fault);
    if (!error)
        error = server_new(&daemon->server, daemon->broker, fault);
    if (error)
        return error;
    daemon->server->is_private = options->private_fd >= 0;
    /* A private broker has only its user's own rights, and the kernel checks those. */
    daemon->config->settings.kernel_breakpoints |= daemon->server->is_private;
    daemon->server->reload = daemon_reload;
    daemon->server->context = daemon;
    error = daemon_catch_signals(daemon, fault);
    if (error)
        return error;

    if (daemon->server->is_private) {
        peer_start(daemon->server, options->private_fd);
        return list_is_empty(&daemon->server->peers)
                   ? fault_set(fault, -ENOTSOCK, "--private needs a connected socket")
                   : 0;
    }
    error = listener_new(&daemon->server->listener, daemon->server, options->socket, fault);
    if (!error)
        error = manager_new(&daemon->manager, daemon->server->base, fault);
    if (!error)
        error = daemon_raise_fence(daemon, fault);
    if (!error)
        error = privilege_drop(&daemon->config->settings,
                               listener_own_directory(daemon->server->listener), fault);
    if (error)
        return error;
    log_info("version %s is listening on %s", PMUBROKER_VERSION,
             listener_path(daemon->server->listener));
    server_begin_turn(daemon->server);
    /* A driver may have been loaded just before the broker began to listen for that. */
    broker_follow_drivers(daemon->broker);
    server_reconfigure(daemon->server, &daemon->config->settings);
    server_end_turn(daemon->server);
    manager_tell(daemon->manager, "READY=1");
    return 0;
}

static void daemon_stop(struct daemon *daemon)
{
    manager_tell(daemon->manager, "STOPPING=1");
    for (size_t s = 0; s < COUNT_OF(daemon->signals); s++)
        if (daemon->signals[s])
            event_free(daemon->signals[s]);
    manager_free(TAKE(daemon->manager));
    server_free(daemon->server);
    broker_free(daemon->broker);
    if (daemon->tasks)
        daemon->tasks->ops->free(daemon->tasks);
    if (daemon->cgroups)
        daemon->cgroups->ops->free(daemon->cgroups);
    if (daemon->samplers)
        daemon->samplers->ops->free(daemon->samplers);
    if (daemon->fence)
        daemon->fence->ops->free(daemon->fence);
    if (daemon->pmu)
        daemon->pmu->ops->free(daemon->pmu);
    if (daemon->meter)
        daemon->meter->ops->free(daemon->meter); /* once the worker, which loads it, has stopped */
    if (!daemon->options.machine)
        catalog_free(daemon->catalog);
    config_free(daemon->config);
}

int main(int argc, char **argv)
{
    AUTO(daemon_stop) struct daemon daemon = {0};
    struct fault fault;
    const int status = options_parse(&daemon.options, argc, argv);

    if (status >= 0)
        return status;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* or a small heap grows two megabytes at a time */
    if (daemon.options.private_fd < 0)
        log_set_level(LOG_LEVEL_INFO);
    int error = options_load_config(&daemon.options, &daemon.config, &fault);
    if (!error)
        error = daemon_open_machine(&daemon, &fault);
    if (!error)
        error = config_check_events(daemon.config, daemon.catalog, &fault);
    if (!error && !daemon.options.check_config) {
        error = daemon_start(&daemon, &fault);
        if (!error && event_base_dispatch(daemon.server->base) < 0)
            error = fault_set(&fault, -EIO, "the event loop failed: %m");
    }
    if (error)
        log_error("%s", fault.text);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
