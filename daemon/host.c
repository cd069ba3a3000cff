/* SPDX-License-Identifier: MIT */
#include "daemon/host.h"

#include <string.h>
#include <sys/resource.h>

#include "daemon/base/array.h"
#include "daemon/base/log.h"
#include "daemon/privilege.h"
#include "daemon/restart/boot_file.h"

/* Call this after taking the socket, or a second broker's LSM would lock out the first broker. */
static int host_load_lsm(struct host *host, const struct catalog *catalog, struct errmsg *errmsg)
{
    AUTO(free_memory) uint32_t *types = NULL;
    size_t n = 0;

    if (!ARRAY_NEW(types, catalog_size(catalog)))
        return errmsg_no_memory(errmsg);
    for (size_t s = 0; s < catalog_size(catalog); s++) {
        const struct source *source = catalog_at(catalog, s);

        if (source->kind == SOURCE_CORE || source->kind == SOURCE_UNCORE ||
            source->kind == SOURCE_TRACE || source->kind == SOURCE_IBS)
            types[n++] = source->type;
    }
    host->has_lsm = true;
    return bpf_lsm_load(&host->lsm, types, n, errmsg);
}

static int rotation_claim(struct rotation_files *files, const struct catalog *catalog)
{
    for (size_t s = 0; s < catalog_size(catalog); s++) {
        const struct source *source = catalog_at(catalog, s);

        if (source->kind == SOURCE_CORE)
            rotation_files_add(files, source->name);
    }
    return rotation_files_claim(files);
}

static int host_take_machine(struct host *host, const struct settings *config,
                             const struct catalog *catalog, struct errmsg *errmsg)
{
    /* Linux 5.10 charges BPF maps to this limit, which only root can raise. */
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});

    int error = config->enforces_ownership ? host_load_lsm(host, catalog, errmsg) : 0;
    if (error)
        return error;
    host->boot_file = boot_file_open(host->listener.address.sun_path);

    /* The files are opened even if unused, because a reload may need them. */
    error = rotation_claim(&host->rotation_files, catalog);
    if (error && config->rotation_interval == ROTATION_AUTO)
        log_warning("cannot set perf_event_mux_interval_ms (%s), so estimates are less accurate; "
                    "see 'pmuctl doctor'",
                    error == -EBUSY ? "another broker owns it" : strerror(-error));
    return 0;
}

/* Only the machine's own broker uses the machine's state directory without being told to. */
static int host_open_history(struct host *host, const struct options *options,
                             struct errmsg *errmsg)
{
    const char *socket = host->listener.address.sun_path;
    const bool is_default = !options->machine && (strcmp(socket, PMUC_DEFAULT_SOCKET) == 0 ||
                                                  strcmp(socket, "/var" PMUC_DEFAULT_SOCKET) == 0);
    const char *fallback = is_default ? HISTORY_DIRECTORY : NULL;

    return history_files_open(&host->history,
                              options->state_directory ? options->state_directory : fallback,
                              socket, errmsg);
}

int host_open(struct host *host, const struct options *options, const struct settings *config,
              const struct catalog *catalog, struct errmsg *errmsg)
{
    struct listener *listener = &host->listener;

    if (options->machine && config->enforces_ownership)
        return errmsg_set(
            errmsg, -EINVAL,
            "a simulated machine has no counters to own; remove 'ownership = enforce' "
            "from the configuration");

    int error = listener_open(listener, options->socket, errmsg);
    if (!error && !options->machine)
        error = host_take_machine(host, config, catalog, errmsg);
    if (!error)
        error = host_open_history(host, options, errmsg);
    if (!error)
        error =
            privilege_drop(config, listener->made_directory ? listener->directory : NULL, errmsg);
    if (error)
        listener_close(listener);
    return error;
}

int host_restore_rotation(struct errmsg *errmsg)
{
    AUTO(rotation_files_clear) struct rotation_files files = ROTATION_FILES_NONE;
    struct catalog *catalog;
    int error = catalog_load(&catalog, "/sys", errmsg);

    if (error)
        return error;
    error = rotation_claim(&files, catalog);
    catalog_free(catalog);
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
