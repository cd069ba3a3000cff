/* SPDX-License-Identifier: MIT */
#include "client/cli/common/flags.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"
#include "proto/deadline.h"

enum {
    LONG_ONLY = 256, /* a flag without a letter has this plus its index as getopt's value */
};

static const struct flag help_flag = {.letter = 'h', .name = "help", .help = "show this help"};

struct parser {
    const struct flag *flags[FLAGS_MAX];
    struct option longs[FLAGS_MAX + 1];
    char shorts[2 * FLAGS_MAX + 3];
    bool given[FLAGS_MAX];
    size_t lengths[FLAGS_MAX]; /* of a `list`, before the flag last added to it */
    size_t count;
};

static void parser_add(struct parser *parser, const struct flag *flag)
{
    int takes = !flag->value ? no_argument : flag->optional ? optional_argument : required_argument;
    int key = flag->letter ? flag->letter : LONG_ONLY + (int)parser->count;

    assert(parser->count < FLAGS_MAX);
    parser->flags[parser->count] = flag;
    parser->longs[parser->count++] = (struct option){flag->name, takes, NULL, key};
    if (flag->letter) {
        char *end = strchr(parser->shorts, '\0');

        end[0] = flag->letter;
        end[1] = takes == required_argument ? ':' : '\0';
    }
}

/* Returns the index of the flag for which getopt gives `key`, or -1. */
static int parser_find(const struct parser *parser, int key)
{
    for (size_t i = 0; i < parser->count; i++)
        if (parser->longs[i].val == key)
            return (int)i;
    return -1;
}

static void parser_print_help(const struct parser *parser, const struct syntax *syntax)
{
    printf("Usage: %s %s\n\nFlags:\n", syntax->command, syntax->usage);
    for (size_t i = 0; i < parser->count; i++) {
        const struct flag *flag = parser->flags[i];

        if (flag->unsupported)
            continue;

        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");

        width += printf("--%s", flag->name);
        if (flag->value)
            width += printf(flag->optional ? "[=%s]" : " %s", flag->value);
        printf("%*s %s\n", 29 - width, "", flag->help);
    }
}

/* Returns both spellings, as in "-I/--interval-print", since the user may have typed either. */
static const char *flag_title(const struct flag *flag)
{
    static char title[64];

    if (flag->letter)
        snprintf(title, sizeof title, "-%c/--%s", flag->letter, flag->name);
    else
        snprintf(title, sizeof title, "--%s", flag->name);
    return title;
}

static int flag_set_number(const struct flag *flag, const char *value)
{
    char *end;

    errno = 0;
    *flag->number = strtoll(value, &end, 10);
    if (errno || end == value || *end || *flag->number < flag->min || *flag->number > flag->max)
        return fail_with(-EINVAL,
                         "%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'",
                         flag_title(flag), flag->min, flag->max, value);
    return 0;
}

/* Returns the unit in nanoseconds, or 0 if it is unknown. */
static uint64_t unit_find(const char *suffix)
{
    static const struct {
        const char *suffix;
        uint64_t ns;
    } units[] = {
        {"ms", NS_PER_MS},           {"s", NS_PER_SECOND},         {"m", 60 * NS_PER_SECOND},
        {"h", 3600 * NS_PER_SECOND}, {"d", 86400 * NS_PER_SECOND},
    };

    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcmp(suffix, units[i].suffix) == 0)
            return units[i].ns;
    return 0;
}

static int flag_set_time(const struct flag *flag, const char *value)
{
    const double most_ns = 1e6 * 3600 * NS_PER_SECOND;
    const char *suffix = value + strspn(value, "0123456789.");
    uint64_t unit_ns = *suffix ? unit_find(suffix) : flag->unit_ns;
    char *end;
    double ns = strtod(value, &end) * (double)unit_ns;

    if (flag->or_never && strtod(value, NULL) < 0 && !*end) {
        *flag->time_ns = FLAG_FOREVER;
        return 0;
    }
    if (end == value || end != suffix || unit_ns == 0)
        return fail_with(-EINVAL, "%s takes a time such as 250ms, 10s, 5m or 1h, not '%s'",
                         flag_title(flag), value);
    if (ns > most_ns || (ns < (double)NS_PER_MS && !((flag->optional || flag->or_zero) && ns == 0)))
        return fail_with(-EINVAL, "%s takes a time from 1ms to 1000000h, not '%s'",
                         flag_title(flag), value);
    *flag->time_ns = (uint64_t)ns;
    return 0;
}

static int flag_refuse(const struct flag *flag)
{
    return fail_with(-EINVAL, "%s is a flag of perf's that pmuctl lacks; %s", flag_title(flag),
                     flag->unsupported);
}

static size_t list_length(char *const *list)
{
    return *list ? strlen(*list) : 0;
}

static void parser_add_use(const struct parser *parser, struct flag_uses *uses, const char *value)
{
    struct flag_use use = {value, list_length(uses->list), 0};

    for (size_t i = 0; i < parser->count; i++)
        if (parser->flags[i]->list == uses->list)
            use.last = parser->lengths[i];
    ARRAY_APPEND(uses->items, uses->count, use);
}

static int parser_set(struct parser *parser, int index, const char *value)
{
    const struct flag *flag = parser->flags[index];

    if (flag->list)
        parser->lengths[index] = list_length(flag->list);
    if (flag->unsupported)
        return flag_refuse(flag);
    if (flag->on)
        *flag->on = true;
    else if (flag->times)
        ++*flag->times;
    else if (!value)
        *flag->time_ns = FLAG_FOREVER;
    else if (flag->uses)
        parser_add_use(parser, flag->uses, value);
    else if (!*value)
        return fail_with(-EINVAL, "%s needs a value, and was given an empty one", flag_title(flag));
    else if (flag->text)
        *flag->text = value;
    else if (flag->list)
        comma_append(flag->list, "%s", value);
    else
        return flag->number ? flag_set_number(flag, value) : flag_set_time(flag, value);
    return 0;
}

static int parser_reject(const struct parser *parser, const struct syntax *syntax, const char *word)
{
    const int index = parser_find(parser, optopt);
    const struct flag *flag = index < 0 ? NULL : parser->flags[index];

    if (flag && flag->unsupported)
        return flag_refuse(flag);

    if (flag)
        print_error("%s %s; see '%s --help'", flag_title(flag),
                    flag->value ? "needs a value" : "takes no value", syntax->command);
    else if (optopt)
        print_error("unknown flag '-%c'; see '%s --help'", optopt, syntax->command);
    else
        print_error("unknown or ambiguous flag '%s'; see '%s --help'", word, syntax->command);
    return -EINVAL;
}

int flags_parse_listing(const struct syntax *syntax, int argc, char **argv,
                        struct flags_given *given)
{
    /* "+" stops at the first word that is not a flag, so that a command keeps its own flags. */
    struct parser parser = {.shorts = "+:"};
    int key;

    for (const struct flag *const *table = syntax->tables; *table; table++)
        for (const struct flag *flag = *table; flag->name; flag++)
            parser_add(&parser, flag);
    parser_add(&parser, &help_flag);

    optind = 0;
    while ((key = getopt_long(argc, argv, parser.shorts, parser.longs, NULL)) != -1) {
        const int index = parser_find(&parser, key);

        if (index < 0)
            return parser_reject(&parser, syntax, argv[optind - 1]);

        const struct flag *flag = parser.flags[index];
        if (flag == &help_flag) {
            parser_print_help(&parser, syntax);
            return FLAGS_HELPED;
        }
        if (flag->once && parser.given[index])
            return fail_with(-EINVAL, "%s can be given only once", flag_title(flag));
        if (given && !parser.given[index])
            given->names[given->count++] = flag->name;
        parser.given[index] = true;
        if (parser_set(&parser, index, optarg) < 0)
            return -EINVAL;
    }
    return optind;
}

int flags_parse(const struct syntax *syntax, int argc, char **argv)
{
    return flags_parse_listing(syntax, argc, argv, NULL);
}

int flags_exit_status(int parsed)
{
    return parsed == FLAGS_HELPED ? EXIT_SUCCESS : EXIT_ERROR;
}

int flags_parse_alone(const struct syntax *syntax, int argc, char **argv)
{
    const int first = flags_parse(syntax, argc, argv);

    if (first > 0 && first < argc)
        return fail_with(-EINVAL, "'%s' takes no argument, but was given '%s'; see '%s --help'",
                         syntax->command, argv[first], syntax->command);
    return first;
}
