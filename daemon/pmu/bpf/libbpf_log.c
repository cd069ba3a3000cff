/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/bpf/libbpf_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"

#define MAX_WARNINGS 9

/* These are global because libbpf's print callback is, and takes no context. */
static char warnings[MAX_WARNINGS][256];
static size_t n_warnings;

static PRINTF_LIKE(2, 0) int warnings_add(enum libbpf_print_level level, const char *format,
                                          va_list arguments)
{
    char *text, *rest;

    if (level != LIBBPF_WARN || vasprintf(&text, format, arguments) < 0)
        return 0;
    /* The verifier's log comes as one message, with the verdict at its end. */
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        snprintf(warnings[n_warnings++ % MAX_WARNINGS], sizeof(*warnings), "%s", line);
    free(text);
    return 0;
}

static void warnings_log(void)
{
    for (size_t r = n_warnings > MAX_WARNINGS ? n_warnings - MAX_WARNINGS : 0; r < n_warnings; r++)
        log_info("%s", warnings[r % MAX_WARNINGS]);
}

const struct bpf_object_open_opts *libbpf_log_start(void)
{
    /*
     * A BTF path is given because libbpf otherwise looks for missing types in modules, which needs
     * CAP_SYS_ADMIN.
     */
    static const struct bpf_object_open_opts options = {
        .sz = sizeof options, .btf_custom_path = "/sys/kernel/btf/vmlinux"};

    libbpf_set_print(warnings_add);
    n_warnings = 0;
    return &options;
}

int libbpf_log_open_error(struct errmsg *errmsg)
{
    const int error = errno ? -errno : -EINVAL;

    warnings_log();
    return errmsg_set(errmsg, error, "libbpf cannot read the broker's BPF program (%s)",
                      strerror(-error));
}

int libbpf_log_load_error(int error, struct errmsg *errmsg)
{
    char cause[128];

    warnings_log();
    libbpf_strerror(error, cause, sizeof(cause));
    return errmsg_set(errmsg, error, "the kernel does not load the broker's BPF program (%s)",
                      cause);
}
