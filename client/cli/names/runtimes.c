/* SPDX-License-Identifier: MIT */
#include "client/cli/names/runtimes.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/common/print_error.h"
#include "client/cli/names/container.h"
#include "client/cli/names/metadata.h"

#define BUNDLES "io.containerd.runtime.v2.task"
#define SANDBOX_NAME "POD"

enum {
    ID_LENGTH = 64,
};

struct lookup {
    const struct runtimes *runtimes;
    const char *path; /* the cgroup's, from the top of the hierarchy */
    char id[NAME_MAX + 1];
    bool is_hex;
};

static void runtimes_add(struct runtimes *runtimes, enum runtime_kind kind, const char *root,
                         const char *list)
{
    for (size_t length; list && *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        ARRAY_APPEND(runtimes->directories, runtimes->count,
                     (struct runtime_directory){kind, xasprintf("%s%s%.*s", root,
                                                                *root && *list != '/' ? "/" : "",
                                                                (int)length, list)});
    }
}

/* A mistyped path would look like a host without containers. A runtime may yet make the path. */
static void path_report_absence(const char *path)
{
    if (*path && access(path, F_OK) < 0 && errno == ENOENT)
        print_error("there is no directory %s, so no name comes from it for now", path);
}

void runtimes_init(struct runtimes *runtimes, const char *root, char *const extra[RUNTIME_KINDS])
{
    static const char *const usual[RUNTIME_KINDS] = {
        [RUNTIME_DOCKER] = "/var/lib/docker,/var/snap/docker/common/var-lib-docker",
        [RUNTIME_CONTAINERD] = "/run/containerd,/run/docker/containerd/daemon,/run/k3s/containerd,"
                               "/run/k0s/containerd,/var/snap/microk8s/common/run/containerd",
        [RUNTIME_STORAGE] = "/var/lib/containers/storage,/run/containers/storage",
    };

    *runtimes = (struct runtimes){0};
    path_report_absence(root);
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        const size_t first = runtimes->count;

        runtimes_add(runtimes, kind, root, extra[kind]);
        for (size_t d = first; d < runtimes->count; d++)
            path_report_absence(runtimes->directories[d].path);
        runtimes_add(runtimes, kind, root, usual[kind]);
    }
}

void runtimes_clear(struct runtimes *runtimes)
{
    for (size_t d = 0; d < runtimes->count; d++)
        free(runtimes->directories[d].path);
    free(runtimes->directories);
    *runtimes = (struct runtimes){0};
}

static bool text_ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* A cgroup is ID, PREFIX-ID or PREFIX-ID.scope. With ctr, an id is any name that the user likes. */
static struct lookup lookup_make(const struct runtimes *runtimes, const char *path)
{
    struct lookup lookup = {.runtimes = runtimes, .path = path};
    const char *name = strrchr(path, '/') + 1;
    const bool is_scope = text_ends_with(name, ".scope");
    const char *end = name + strlen(name) - (is_scope ? strlen(".scope") : 0), *start = end;

    while (start > name && strchr("0123456789abcdef", start[-1]))
        start--;
    lookup.is_hex = end - start == ID_LENGTH;
    if (!lookup.is_hex)
        start = is_scope && strchr(name, '-') ? strchr(name, '-') + 1 : name;
    snprintf(lookup.id, sizeof lookup.id, "%.*s", (int)(end - start), start);
    return lookup;
}

bool cgroup_looks_like_container(const char *path)
{
    static const char pods[] = "/libpod_parent/";
    /* With cgroupfs, Podman names a pod's cgroup by the pod's id alone. */
    const bool is_pod =
        strncmp(path, pods, strlen(pods)) == 0 && strlen(path) == strlen(pods) + ID_LENGTH;

    return lookup_make(NULL, path).is_hex && !is_pod;
}

/* systemd's driver reads "a-b.slice:PREFIX:ID" as /a.slice/a-b.slice/PREFIX-ID.scope. */
static char *scope_path(const char *slice, const char *prefix, const char *id)
{
    struct memstream out;

    slice = *slice ? slice : "system.slice";
    memstream_open(&out);
    if (strcmp(slice, "-.slice") != 0) {
        for (const char *dash = strchr(slice, '-'); dash; dash = strchr(dash + 1, '-'))
            fprintf(out.file, "/%.*s.slice", (int)(dash - slice), slice);
        fprintf(out.file, "/%s", slice);
    }
    fprintf(out.file, "/%s-%s.scope", prefix, id);
    return memstream_close(&out);
}

/* `wanted` is a cgroupsPath of the OCI runtime specification. */
static bool lookup_is_at(const struct lookup *lookup, const char *wanted)
{
    char *copy = xasprintf("%s", wanted), *id = copy;
    const char *slice = strsep(&id, ":"), *prefix = strsep(&id, ":");
    char *scope = id && strlen(slice) <= NAME_MAX ? scope_path(slice, prefix, id) : NULL;
    char *relative = xasprintf("/%s", wanted);
    /* The OCI runtime chooses where a relative path starts. */
    const bool is_there = strcmp(lookup->path, wanted) == 0 ||
                          (scope && strcmp(lookup->path, scope) == 0) ||
                          (*wanted != '/' && text_ends_with(lookup->path, relative));

    free(relative);
    free(scope);
    free(copy);
    return is_there;
}

/* Loads the bundle's config.json at PARENT/ID/`file`, unless that is for another cgroup. */
static json_t *lookup_load_spec(const struct lookup *lookup, const char *root, const char *parent,
                                const char *file)
{
    json_t *spec = metadata_load(root, "%s/%s/%s", parent, lookup->id, file);

    if (spec && lookup_is_at(lookup, metadata_text(json_object_get(spec, "linux"), "cgroupsPath")))
        return spec;
    json_decref(spec);
    return NULL;
}

/* The kubelet gives every container these labels, and a pod's author cannot replace them. */
static void container_read_kubelet_labels(struct container *container, const json_t *labels)
{
    container->container = metadata_text(labels, "io.kubernetes.container.name");
    container->pod = metadata_text(labels, "io.kubernetes.pod.name");
    container->namespace = metadata_text(labels, "io.kubernetes.pod.namespace");
}

/* Docker's own files do not name the cgroup, but its bundle in containerd does. */
static bool docker_has_cgroup(const struct lookup *lookup)
{
    char *by_systemd = xasprintf("system.slice:docker:%s", lookup->id);
    char *by_cgroupfs = xasprintf("/docker/%s", lookup->id);
    bool has_it = lookup_is_at(lookup, by_systemd) || lookup_is_at(lookup, by_cgroupfs);

    for (size_t d = 0; !has_it && d < lookup->runtimes->count; d++) {
        const struct runtime_directory *directory = &lookup->runtimes->directories[d];
        json_t *spec =
            directory->kind == RUNTIME_CONTAINERD
                ? lookup_load_spec(lookup, directory->path, BUNDLES "/moby", "config.json")
                : NULL;

        has_it = spec;
        json_decref(spec);
    }
    free(by_cgroupfs);
    free(by_systemd);
    return has_it;
}

static char *docker_find_labels(const struct lookup *lookup, const char *root)
{
    json_t *file = metadata_load(root, "containers/%s/config.v2.json", lookup->id);
    const json_t *config = json_object_get(file, "Config");
    const char *name = metadata_text(file, "Name");
    struct container container = {.name = name + (*name == '/'),
                                  .image = metadata_text(config, "Image")};

    /* Outside Kubernetes, these labels could only have come from the image or its user. */
    if (strstr(lookup->path, "/kubepods"))
        container_read_kubelet_labels(&container, json_object_get(config, "Labels"));

    char *labels = file && docker_has_cgroup(lookup) ? container_labels(&container) : NULL;
    json_decref(file);
    return labels;
}

/* containerd names a pod's container by its id, so this builds a name like Docker's and CRI-O's. */
static char *cri_labels(const json_t *annotations)
{
    const bool is_sandbox =
        strcmp(metadata_text(annotations, "io.kubernetes.cri.container-type"), "sandbox") == 0;
    struct container container = {
        .image = metadata_text(annotations, "io.kubernetes.cri.image-name"),
        .container = is_sandbox ? SANDBOX_NAME
                                : metadata_text(annotations, "io.kubernetes.cri.container-name"),
        .pod = metadata_text(annotations, "io.kubernetes.cri.sandbox-name"),
        .namespace = metadata_text(annotations, "io.kubernetes.cri.sandbox-namespace"),
    };
    char *name = xasprintf("k8s_%s_%s_%s", container.container, container.pod, container.namespace);

    container.name = name;

    char *labels = *container.pod ? container_labels(&container) : NULL;
    free(name);
    return labels;
}

static char *containerd_labels(const struct lookup *lookup, const char *namespace,
                               const json_t *annotations)
{
    const char *name = metadata_text(annotations, "nerdctl/name");
    char *labels = strcmp(namespace, "k8s.io") == 0 ? cri_labels(annotations) : NULL;

    if (!*name && !lookup->is_hex)
        name = lookup->id;
    return labels ? labels : container_labels(&(struct container){.name = name});
}

static char *containerd_find_labels(const struct lookup *lookup, const char *root)
{
    DIR *namespaces = metadata_open_directory(root, BUNDLES);
    char *labels = NULL;

    for (const char *namespace; !labels && (namespace = metadata_next_entry(namespaces));) {
        char *parent = xasprintf(BUNDLES "/%s", namespace);
        json_t *spec = lookup_load_spec(lookup, root, parent, "config.json");

        if (spec)
            labels = containerd_labels(lookup, namespace, json_object_get(spec, "annotations"));
        json_decref(spec);
        free(parent);
    }
    if (namespaces)
        closedir(namespaces);
    return labels;
}

static char *crio_labels(const json_t *annotations)
{
    json_t *kubelet_labels = metadata_embedded(annotations, "io.kubernetes.cri-o.Labels");
    struct container container = {
        .name = metadata_text(annotations, "io.kubernetes.cri-o.Name"),
        .image = metadata_text(annotations, "io.kubernetes.cri-o.ImageName"),
    };

    container_read_kubelet_labels(&container, kubelet_labels ? kubelet_labels : annotations);

    char *labels = container_labels(&container);
    json_decref(kubelet_labels);
    return labels;
}

static char *podman_list_labels(const struct lookup *lookup, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);

        if (strcmp(metadata_text(entry, "id"), lookup->id) != 0)
            continue;

        json_t *metadata = metadata_embedded(entry, "metadata");
        char *labels = container_labels(&(struct container){
            .name = json_string_value(json_array_get(json_object_get(entry, "names"), 0)),
            .image = metadata_text(metadata, "image-name"),
        });
        json_decref(metadata);
        return labels;
    }
    return NULL;
}

/* A container that is run with --rm is in the volatile list, which may be in the runroot. */
static char *podman_labels(const struct lookup *lookup, const char *parent)
{
    static const char *const files[] = {"volatile-containers.json", "containers.json"};
    char *labels = NULL;

    for (size_t d = 0; d < lookup->runtimes->count; d++) {
        const struct runtime_directory *directory = &lookup->runtimes->directories[d];

        for (size_t f = 0; !labels && directory->kind == RUNTIME_STORAGE && f < COUNT_OF(files);
             f++) {
            json_t *list = metadata_load(directory->path, "%s/%s", parent, files[f]);

            labels = podman_list_labels(lookup, list);
            json_decref(list);
        }
    }
    return labels;
}

/* The directory is named after the storage driver, as in overlay-containers. */
static char *storage_find_labels(const struct lookup *lookup, const char *root)
{
    const bool is_crio = strncmp(strrchr(lookup->path, '/'), "/crio-", strlen("/crio-")) == 0;
    DIR *parents = metadata_open_directory(root, ".");
    char *labels = NULL;

    for (const char *parent; !labels && (parent = metadata_next_entry(parents));) {
        json_t *spec = text_ends_with(parent, "-containers")
                           ? lookup_load_spec(lookup, root, parent, "userdata/config.json")
                           : NULL;

        if (spec)
            labels = is_crio ? crio_labels(json_object_get(spec, "annotations"))
                             : podman_labels(lookup, parent);
        json_decref(spec);
    }
    if (parents)
        closedir(parents);
    return labels;
}

char *runtimes_find_labels(const struct runtimes *runtimes, const char *path)
{
    static char *(*const finders[RUNTIME_KINDS])(const struct lookup *, const char *) = {
        [RUNTIME_DOCKER] = docker_find_labels,
        [RUNTIME_CONTAINERD] = containerd_find_labels,
        [RUNTIME_STORAGE] = storage_find_labels,
    };
    const struct lookup lookup = lookup_make(runtimes, path);
    char *labels = NULL;

    if (!*lookup.id || *lookup.id == '.')
        return NULL;
    for (size_t d = 0; !labels && d < runtimes->count; d++) {
        const struct runtime_directory *directory = &runtimes->directories[d];

        if (lookup.is_hex || directory->kind == RUNTIME_CONTAINERD)
            labels = finders[directory->kind](&lookup, directory->path);
    }
    return labels;
}
