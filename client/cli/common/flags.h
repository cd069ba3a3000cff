/* SPDX-License-Identifier: MIT */
/* Each command describes its flags in a table, which drives parsing, checking and --help. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A time flag gets this value when its optional argument is left out. */
#define FLAG_FOREVER UINT64_MAX

struct flag_use {
    const char *value; /* the flag's argument, which may be "" */
    size_t offset;     /* the length of `*list` when the flag was given */
    size_t last;       /* the length of `*list` before the last flag that added to it */
};

/* Each use of a flag such as -G, which applies to what -e has listed so far. Free `items`. */
struct flag_uses {
    char *const *list;
    struct flag_use *items;
    size_t count;
};

/* A table ends with an entry that has no name. */
struct flag {
    const char *name;
    const char *value; /* the argument's name in the help; NULL for a switch */
    const char *help;

    /* Exactly one of these is set. It receives the value, and its type says how to parse it. */
    bool *on;
    unsigned *times;         /* counts how often a switch is given */
    const char *unsupported; /* refuses a flag of perf's with this advice, and hides it in --help */
    const char **text;
    char **list; /* repeats are joined with commas; the caller frees it */
    struct flag_uses *uses;
    int64_t *number;
    uint64_t *time_ns;

    int64_t min, max; /* the range of `number` */
    uint64_t unit_ns; /* the unit of a time given as a bare number */
    bool once;        /* refuse a second use, which would silently replace the first */
    bool optional;    /* the time may be 0 or left out */
    bool or_zero;     /* the time may be 0 */
    bool or_never;    /* the time may be a negative number, which gives FLAG_FOREVER */
    char letter;
};

/* Every command lists this flag, so that --socket works on either side of the command's name. */
#define SOCKET_FLAG(path)                                                                          \
    {                                                                                              \
        "socket", "PATH", "the broker's socket", .text = (path)                                    \
    }

struct syntax {
    const char *command;          /* such as "pmuctl stat" */
    const char *usage;            /* the help text between the command and its flags */
    const struct flag *tables[6]; /* up to five, followed by NULL */
};

enum {
    FLAGS_HELPED = 0,
    FLAGS_MAX = 160, /* for one command */
};

/* The long names of the flags on a command line. */
struct flags_given {
    const char *names[FLAGS_MAX];
    size_t count;
};

/* Returns the index of the first word that is no flag, FLAGS_HELPED after --help, or -EINVAL. */
int flags_parse(const struct syntax *syntax, int argc, char **argv);

/* Like flags_parse(), and adds to `given` unless that is NULL. */
int flags_parse_listing(const struct syntax *syntax, int argc, char **argv,
                        struct flags_given *given);

/* Like flags_parse(), but refuses any word that is not a flag. */
int flags_parse_alone(const struct syntax *syntax, int argc, char **argv);

/* Returns the exit status for FLAGS_HELPED or an error from the calls above. */
int flags_exit_status(int parsed);
