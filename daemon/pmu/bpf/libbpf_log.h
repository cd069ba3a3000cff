/* SPDX-License-Identifier: MIT */
/* Holds back libbpf's warnings, and logs the last few if a skeleton fails to open or to load. */
#pragma once

#include <bpf/libbpf.h>

#include "daemon/base/errmsg.h"

#if !defined(LIBBPF_MAJOR_VERSION) || LIBBPF_MAJOR_VERSION < 1
#error "this needs libbpf 1.0 or later; `make BPF=0` builds without it"
#endif

/* Starts to collect warnings, and returns the options with which to open a skeleton. */
const struct bpf_object_open_opts *libbpf_log_start(void);

/* These log the warnings, write the cause into `errmsg`, and return a negative errno. */
int libbpf_log_open_error(struct errmsg *errmsg);
int libbpf_log_load_error(int error, struct errmsg *errmsg);
