/* SPDX-License-Identifier: MIT */
#include "client/cli/names/names.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "client/cli/common/flags.h"
#include "client/cli/common/grid.h"
#include "client/cli/common/print_error.h"
#include "client/cli/common/procfs.h"
#include "client/cli/common/signals.h"
#include "client/cli/names/labeller.h"
#include "client/cli/names/watcher.h"
#include "proto/labels.h"

struct names_options {
    const char *socket, *root, *cgroups;
    char *directories[RUNTIME_KINDS];
    bool lists;
};

static bool path_is_cgroup2(const char *path)
{
    struct statfs filesystem;

    return statfs(path, &filesystem) == 0 && filesystem.f_type == CGROUP2_SUPER_MAGIC;
}

/* Returns the top of the hierarchy, which the caller frees, or NULL. */
static char *names_find_cgroups(const struct names_options *options)
{
    static const char *const usual[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"};

    if (options->cgroups && !path_is_cgroup2(options->cgroups))
        return fail_with(NULL, "%s is not a cgroup v2 directory; 'findmnt -t cgroup2' shows one",
                         options->cgroups);
    if (options->cgroups)
        return xasprintf("%s", options->cgroups);
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        char *path = xasprintf("%s%s", options->root, usual[i]);

        if (path_is_cgroup2(path))
            return path;
        free(path);
    }

    char *mount = cgroup2_find_mount();
    if (!mount)
        print_error("no cgroup2 file system is mounted here; mount one, or give --cgroups");
    return mount;
}

static void watcher_print(const struct watcher *watcher)
{
    static const char *const keys[] = {"name", "image", "namespace", "pod", "container"};
    struct grid grid = GRID_WITH_HEADINGS("NAME", "IMAGE", "NAMESPACE", "POD", "CONTAINER", "ID");

    for (size_t n = 0; n < watcher->n_nodes; n++) {
        const struct cgroup_node *node = watcher->nodes[n];

        if (!node->labels)
            continue;
        for (size_t k = 0; k < COUNT_OF(keys); k++) {
            const struct cgroup_label label = labels_find(node->labels, keys[k]);

            grid_add(&grid, "%.*s", label.value_length, label.value);
        }
        grid_add(&grid, "%s", node->path);
    }
    grid_flush(&grid, stdout);
}

static int names_list(struct watcher *watcher)
{
    const uint64_t start = monotonic_ns();

    while (watcher_step(watcher) <= start)
        continue;
    watcher_print(watcher);
    return EXIT_SUCCESS;
}

static int names_serve(struct watcher *watcher, const char *socket)
{
    if (labeller_start(socket) < 0)
        return EXIT_ERROR;
    watcher->on_labels = labeller_set;
    watcher->on_removal = labeller_forget;
    signals_catch(0);
    for (bool is_announced = false; !signals_caught();) {
        const uint64_t deadline = watcher_step(watcher);

        if (deadline && !is_announced)
            print_error("naming the containers in %s", watcher->top);
        is_announced |= deadline != 0;
        signals_sleep(watcher->inotify, deadline);
    }
    return EXIT_SUCCESS;
}

static int names_run(const struct names_options *options)
{
    struct runtimes runtimes;
    struct watcher watcher;
    char *top = names_find_cgroups(options);
    int status = EXIT_ERROR;

    runtimes_init(&runtimes, options->root, options->directories);
    if (top && watcher_open(&watcher, top, &runtimes) == 0) {
        status = options->lists ? names_list(&watcher) : names_serve(&watcher, options->socket);
        watcher_close(&watcher);
    }
    runtimes_clear(&runtimes);
    free(top);
    return status;
}

int names_main(const char *socket, int argc, char **argv)
{
    struct names_options options = {.socket = socket, .root = ""};
    const struct flag flags[] = {
        {"list", NULL, "print the names that can be found now, and exit", .on = &options.lists},
        {"root", "PATH", "the host's directories are mounted below this one",
         .text = &options.root},
        {"cgroups", "PATH", "the top of the cgroup v2 hierarchy", .text = &options.cgroups},
        {"docker", "PATH", "also read this data-root of Docker's",
         .list = &options.directories[RUNTIME_DOCKER]},
        {"containerd", "PATH", "also read this state directory of containerd's",
         .list = &options.directories[RUNTIME_CONTAINERD]},
        {"storage", "PATH", "also read this graphroot or runroot of Podman's or CRI-O's",
         .list = &options.directories[RUNTIME_STORAGE]},
        SOCKET_FLAG(&options.socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl names",
        "[FLAGS]\n\nTells the broker each container's name, image, pod and namespace, until it is "
        "stopped.\nIt reads the files of Docker, Podman, containerd and CRI-O.",
        {flags},
    };
    const int parsed = flags_parse_alone(&syntax, argc, argv);
    const int status = parsed > 0 ? names_run(&options) : flags_exit_status(parsed);

    for (size_t kind = 0; kind < RUNTIME_KINDS; kind++)
        free(options.directories[kind]);
    return status;
}
