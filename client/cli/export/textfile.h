/* SPDX-License-Identifier: MIT */
/* A file for node_exporter's textfile collector. */
#pragma once

/* A reader sees all of the old text or all of the new. */
int textfile_replace(const char *path, const char *text);
