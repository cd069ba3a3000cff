/* SPDX-License-Identifier: MIT */
/* Command-line flags as a table, from which parsing, checking and help all come. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a time flag gets when its optional value is left out. */
#define FLAG_FOREVER UINT64_MAX

struct flag_use {
    const char *value; /* may be empty */
    size_t offset;     /* how long the list was by then */
};

/* The uses of a flag that bears on what another has put in a list so far. Free `items`. */
struct flag_uses {
    char *const *list;
    struct flag_use *items;
    size_t count;
};

/* A table ends with an entry that has no name. */
struct flag {
    const char *name;
    const char *value; /* its name in the help; NULL for a switch */
    const char *help;

    /* Where the value goes, which also says what kind it is. Exactly one is set. */
    bool *on;
    unsigned *times; /* how often a switch is given */
    const char
        *unsupported; /* for a flag of perf's that is refused, and not in the help: what to do */
    const char **text;
    char **list; /* repeats are joined with commas; the caller frees it */
    struct flag_uses *uses;
    int64_t *number;
    uint64_t *time_ns;

    int64_t min, max; /* of a number */
    uint64_t unit_ns; /* of a time given without one */
    bool once;        /* a second use would lose what the first one named */
    bool optional;    /* a time that may be 0 or left out */
    char letter;
};

/* Every command lists this flag, so that --socket works on either side of the command's name. */
#define SOCKET_FLAG(path)                                                                          \
    {                                                                                              \
        "socket", "PATH", "the broker's socket", .text = (path)                                    \
    }

struct syntax {
    const char *command;              /* "pmuctl stat" */
    const char *usage;                /* the help that comes between that and the flags */
    const struct flag *const *tables; /* ends with NULL */
};

enum {
    FLAGS_HELPED = 0
};

/*
 * Parses up to the first word that is not a flag, and returns that word's index; or FLAGS_HELPED
 * after printing the help; or -EINVAL.
 */
int flags_parse(const struct syntax *syntax, int argc, char **argv);

/* The same for a command that takes no other word. */
int flags_parse_alone(const struct syntax *syntax, int argc, char **argv);

/*
 * The same for at most one word, with flags on either side of it. `word` is NULL if there is none.
 */
int flags_parse_around(const struct syntax *syntax, int argc, char **argv, const char **word);

/* Converts a result of the calls above that is not positive. */
int flags_exit_status(int parsed);
