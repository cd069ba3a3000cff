/* SPDX-License-Identifier: MIT */
#include "daemon/config/value.h"

#include <ctype.h>
#include <inttypes.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/time.h"
#include "daemon/events/number.h"
#include "daemon/events/suggestions.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct unit {
    const char *names[3];
    uint64_t factor;
};

char *value_unquote(char *text)
{
    char *end = *text == '"' || *text == '\'' ? strchr(text + 1, *text) : NULL;

    if (!end || end[1])
        return text;
    *end = '\0';
    return text_trim(text + 1);
}

static int fold_case(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

bool value_is(const char *text, const char *word)
{
    for (; *text && fold_case(*text) == fold_case(*word); text++)
        word++;
    return !*text && !*word;
}

int value_choose(const char *text, const char *const *words, size_t n, const char *what,
                 struct errmsg *errmsg)
{
    struct suggestions suggestions = {.typed = text};

    for (size_t i = 0; i < n; i++)
        if (value_is(text, words[i]))
            return (int)i;
    for (size_t i = 0; i < n; i++)
        suggestions_offer(&suggestions, words[i]);
    errmsg_write(errmsg, "'%.80s' is not %s", text, what);
    if (!suggestions_append(&suggestions, errmsg))
        for (size_t i = 0; i < n; i++)
            errmsg_append(errmsg, "%s%s", i ? ", " : "; choose from ", words[i]);
    return -EINVAL;
}

int value_check_name(const char *text, struct errmsg *errmsg)
{
    if (strlen(text) > CONFIG_NAME_MAX)
        return errmsg_set(errmsg, -EINVAL, "a name is at most %d bytes long", CONFIG_NAME_MAX);
    if (!strspn(text, LETTERS DIGITS) || text[strspn(text, LETTERS DIGITS "-_.")])
        return errmsg_set(errmsg, -EINVAL,
                          "'%s' cannot be a name; use letters and digits, with -, _ or . after "
                          "the first",
                          text);
    return 0;
}

int value_bool(const char *text, struct errmsg *errmsg)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (value_is(text, words[i]))
            return (int)(i % 2);
    return errmsg_set(errmsg, -EINVAL, "'%.80s' is neither yes nor no", text);
}

/* Moves `*text` past decimal digits. A number that is too large reads as INT64_MAX. */
static bool digits_scan(const char **text, int64_t *number)
{
    const char *end = *text + strspn(*text, DIGITS);
    uint64_t value;
    const int error = number_scan(text, 10, &value);

    *number = error || value > INT64_MAX ? INT64_MAX : (int64_t)value;
    return error != -EINVAL && *text == end;
}

int value_integer(const char *text, int64_t min, int64_t max, int64_t *number,
                  struct errmsg *errmsg)
{
    const char *at = text + (*text == '-' || *text == '+');
    const bool has_digits = digits_scan(&at, number);

    if (*text == '-')
        *number = -*number;
    if (!has_digits || *at || *number < min || *number > max)
        return errmsg_set(errmsg, -EINVAL,
                          "'%.80s' is not a whole number from %" PRId64 " to %" PRId64, text, min,
                          max);
    return 0;
}

static int value_with_unit(const char *text, const struct unit *units, size_t n_units,
                           const char *examples, int64_t *amount, struct errmsg *errmsg)
{
    const char *at = text;
    const bool has_digits = digits_scan(&at, amount);

    at += strspn(at, " ");
    if (has_digits && !*at)
        return errmsg_set(errmsg, -EINVAL, "'%.80s' needs a unit, as in %s", text, examples);
    for (size_t u = 0; has_digits && u < n_units; u++) {
        for (size_t i = 0; i < COUNT_OF(units[u].names); i++) {
            if (!units[u].names[i] || !value_is(at, units[u].names[i]))
                continue;
            if (__builtin_mul_overflow(*amount, units[u].factor, amount))
                return errmsg_set(errmsg, -EINVAL, "'%.80s' is too large", text);
            return 0;
        }
    }
    return errmsg_set(errmsg, -EINVAL, "'%.80s' is not a whole number and a unit, as in %s", text,
                      examples);
}

int value_duration(const char *text, int64_t *nanoseconds, struct errmsg *errmsg)
{
    static const struct unit units[] = {
        {{"ms"}, MILLISECOND},  {{"s", "sec"}, SECOND},  {{"m", "min"}, 60 * SECOND},
        {{"h"}, 3600 * SECOND}, {{"d"}, 86400 * SECOND},
    };

    return value_with_unit(text, units, COUNT_OF(units), "500ms, 90s, 15m, 2h or 1d", nanoseconds,
                           errmsg);
}

int value_size(const char *text, int64_t *bytes, struct errmsg *errmsg)
{
    static const struct unit units[] = {
        {{"K", "KB", "KiB"}, 1 << 10},
        {{"M", "MB", "MiB"}, 1 << 20},
        {{"G", "GB", "GiB"}, 1 << 30},
    };

    return value_with_unit(text, units, COUNT_OF(units), "512K, 64M or 1G", bytes, errmsg);
}

int value_cpus(const char *text, struct cpuset *cpus, struct errmsg *errmsg)
{
    const int error = cpuset_parse(cpus, text);

    if (error == -ERANGE)
        return errmsg_set(errmsg, -EINVAL, "'%.80s' goes past the last possible CPU, %d", text,
                          CPUSET_MAX - 1);
    return error ? errmsg_set(errmsg, -EINVAL, "'%.80s' is not a list of CPUs such as 0,4-7", text)
                 : 0;
}

bool value_cut_percent(char *text)
{
    char *sign = strchr(text, '%');

    if (!sign || sign == text || sign[1])
        return false;
    *sign = '\0';
    text_trim(text);
    return true;
}
