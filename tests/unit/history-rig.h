/* SPDX-License-Identifier: MIT */
/* A history in a scratch directory, with no broker. Only one exists at a time. */
#pragma once

#include <criterion/criterion.h>

#include "daemon/history/query.h"

extern struct history_rig {
    char directory[64], path[80];
    struct history_files files;
    struct history *history;
    uint64_t now, last_id;
} past;

/* These are a suite's .init and .fini. The first opens no history. */
void past_begin(void);
void past_end(void);

/* Starts as a broker does, and ends the leases that were active. */
void past_open(void);

/* Ends as a stop does, or else as a kill does. */
void past_close(bool is_stop);

/* Replaces the history as a crash of the serving process does. */
void past_crash(uint64_t committed);

/* Runs the writer until the file is up to date, or a write has failed. */
void past_flush(void);

#define USER(number) (&(const struct identity){.uid = (number), .pid = 7, .shares_pids = true})
#define ADMIN (&(const struct identity){.is_root = true, .shares_pids = true, .rights = ~0U})

/* Makes an entry for a new lease. Neither this nor the next function commits. */
struct history_entry past_entry(const struct identity *owner, const char *outcome,
                                const char *label);
void past_add(const struct identity *owner, const char *label);

struct found {
    struct history_page page;
    size_t n_entries, n_leases, n_counts, n_notes, n_pages;
    uint64_t n_events;
    char text[8192]; /* a line for each of the first entries */
};

#define past_find(viewer, ...) past_query(viewer, (struct record_query){__VA_ARGS__})
const struct found *past_query(const struct identity *viewer, struct record_query query);

#define assert_found(found, part) cr_assert(strstr((found)->text, part), "%s", (found)->text)
