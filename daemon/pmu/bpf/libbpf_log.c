/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/bpf/libbpf_log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

/* libbpf's last warnings. It has one printer for the process, and gives that no context. */
static char remarks[8][256];
static size_t n_remarks;

enum {
    MAX_REMARKS = sizeof(remarks) / sizeof(*remarks),
};

static PRINTF_LIKE(2, 0) int remarks_add(enum libbpf_print_level level, const char *format,
                                         va_list arguments)
{
    char *text, *rest;

    if (level != LIBBPF_WARN || vasprintf(&text, format, arguments) < 0)
        return 0;
    /* The verifier's log comes as one message, with the verdict at its end. */
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        snprintf(remarks[n_remarks++ % MAX_REMARKS], sizeof(*remarks), "%s", line);
    free(text);
    return 0;
}

static void remarks_log(void)
{
    for (size_t r = n_remarks > MAX_REMARKS ? n_remarks - MAX_REMARKS : 0; r < n_remarks; r++)
        log_info("%s", remarks[r % MAX_REMARKS]);
}

int loader_open(struct bpf_object **object, const struct loader_image *image, struct errmsg *errmsg)
{
    /* With no path, libbpf seeks a type that the kernel lacks in modules, by CAP_SYS_ADMIN. */
    const struct bpf_object_open_opts options = {.sz = sizeof(options),
                                                 .object_name = image->name,
                                                 .btf_custom_path = "/sys/kernel/btf/vmlinux"};

    libbpf_set_print(remarks_add);
    n_remarks = 0;
    *object = bpf_object__open_mem(image->start, (size_t)(image->end - image->start), &options);
    if (*object)
        return 0;

    const int error = errno ? -errno : -EINVAL;
    remarks_log();
    return errmsg_set(errmsg, error, "libbpf cannot read the broker's BPF program (%s)",
                      strerror(-error));
}

int loader_load(struct bpf_object *object, struct errmsg *errmsg)
{
    char cause[128];

    n_remarks = 0;
    const int error = bpf_object__load(object);
    if (!error)
        return 0;
    remarks_log();
    libbpf_strerror(error, cause, sizeof(cause));
    return errmsg_set(errmsg, error, "the kernel does not load the broker's BPF program (%s)",
                      cause);
}

void loader_close(struct bpf_object **object)
{
    bpf_object__close(*object);
    *object = NULL;
}
