/* SPDX-License-Identifier: MIT */
#include "client/cli/history/since.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/cli/common/alloc.h"
#include "proto/deadline.h"

#define DIGITS "0123456789"

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

/* Takes a whole word off `*text`, in any letter case. */
static bool word_take(const char **text, const char *word)
{
    const size_t length = strlen(word);

    if (strncasecmp(*text, word, length) != 0 || isalpha((unsigned char)(*text)[length]))
        return false;
    *text = skip_spaces(*text + length);
    return true;
}

/* Returns the unit in seconds, or 0. */
static double unit_take(const char **text)
{
    static const struct {
        double seconds;
        const char *names[5];
    } units[] = {
        {0.001, {"ms"}},
        {1, {"s", "sec", "secs", "second", "seconds"}},
        {60, {"m", "min", "mins", "minute", "minutes"}},
        {3600, {"h", "hr", "hrs", "hour", "hours"}},
        {86400, {"d", "day", "days"}},
        {7 * 86400, {"w", "week", "weeks"}},
        {31 * 86400, {"month", "months"}},
        {366 * 86400, {"y", "year", "years"}},
    };

    for (size_t u = 0; u < COUNT_OF(units); u++)
        for (size_t n = 0; n < COUNT_OF(units[u].names) && units[u].names[n]; n++)
            if (word_take(text, units[u].names[n]))
                return units[u].seconds;
    return 0;
}

/* Takes digits with at most one point. strtod() alone would accept "inf" and "0x1d" too. */
static bool number_take(const char **text, double *number)
{
    const size_t length = strspn(*text, DIGITS ".");
    char *end;

    *number = strtod(*text, &end);
    if (!length || end != *text + length)
        return false;
    *text = skip_spaces(end);
    return true;
}

/* A bare number is in seconds, as elsewhere in pmuctl, unless it may be a date or an epoch time. */
static bool age_parse(const char *text, double *age)
{
    *age = 0;
    text += *text == '-';
    for (bool is_first = true;; is_first = false) {
        double number;

        if (!number_take(&text, &number))
            return false;

        const double unit = is_first && !*text && number < 1e7 ? 1 : unit_take(&text);
        if (!(unit > 0))
            return false;
        *age += number * unit;
        if (word_take(&text, "ago") || !*text)
            return !*text;
    }
}

/* Sets the day, if the text starts with one. Returns false for a day that its month lacks. */
static bool day_take(const char **text, struct tm *moment)
{
    struct tm day = {0};

    if (word_take(text, "yesterday")) {
        moment->tm_mday--;
    } else if (!word_take(text, "today") && strspn(*text, DIGITS) == 4) {
        const char *end = strptime(*text, "%Y-%m-%d", &day);
        const int typed = day.tm_mday;

        if (!end || (timegm(&day), day.tm_mday != typed))
            return false;
        *moment = day;
        *text = skip_spaces(end + (*end == 'T' && end[1]));
    }
    return true;
}

static bool moment_parse(const char *text, time_t now, double *seconds)
{
    const char *start = text;
    struct tm moment, zone = {0};
    double fraction = 0;

    localtime_r(&now, &moment);
    if (!day_take(&text, &moment))
        return false;

    const bool has_day = text != start;
    moment.tm_hour = moment.tm_min = moment.tm_sec = 0;
    if (!has_day || isdigit((unsigned char)*text)) {
        text = strptime(text, "%H:%M", &moment);
        if (text && *text == ':')
            text = strptime(text, ":%S", &moment);
        if (!text || (*text == '.' && !number_take(&text, &fraction)))
            return false;
        text = skip_spaces(text);
    }

    const bool has_zone = *text;
    if (has_zone && !word_take(&text, "UTC"))
        text = strptime(text, "%z", &zone);
    if (!text || *text)
        return false;
    moment.tm_isdst = -1;

    time_t time = has_zone ? timegm(&moment) - zone.tm_gmtoff : mktime(&moment);
    /* A time of day that is still to come means yesterday's. */
    if (!has_day && time > now) {
        moment.tm_mday--;
        moment.tm_isdst = -1;
        time = has_zone ? timegm(&moment) - zone.tm_gmtoff : mktime(&moment);
    }
    *seconds = (double)time + fraction;
    return true;
}

int since_parse(const char *text, struct timespec now, uint64_t *since_ns)
{
    double seconds = 0;
    bool is_age = false, is_valid;

    text = skip_spaces(text);
    if (*text == '@') {
        text++;
        is_valid = number_take(&text, &seconds) && !*text;
    } else if (word_take(&text, "now")) {
        is_valid = is_age = !*text;
    } else {
        is_age = age_parse(text, &seconds);
        is_valid = is_age || moment_parse(text, now.tv_sec, &seconds);
    }
    if (!is_valid)
        return -EINVAL;

    /* A double has too few digits for nanoseconds since 1970, so the fraction is kept apart. */
    const uint64_t whole = seconds <= 0 ? 0 : seconds < 1e10 ? (uint64_t)seconds : (uint64_t)1e10;
    const double fraction = seconds > 0 && seconds < 1e10 ? seconds - (double)whole : 0;
    const uint64_t ns = whole * NS_PER_SECOND + (uint64_t)(fraction * 1e9);
    const uint64_t now_ns = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;

    *since_ns = !is_age ? ns : ns < now_ns ? now_ns - ns : 0;
    return 0;
}
