/* SPDX-License-Identifier: MIT */
#include "tests/support/harness.h"

static json_t *kept;

static json_t *report_keep(json_t *value)
{
    if (!kept)
        kept = json_array();
    json_array_append_new(kept, value);
    return value;
}

void report_free_all(void)
{
    json_decref(kept);
    kept = NULL;
}

json_t *report_document(const char *output)
{
    json_error_t error;
    json_t *value = json_loads(output, JSON_REJECT_DUPLICATES, &error);

    cr_assert(value, "not JSON (%s): %s", error.text, output);
    return report_keep(value);
}

json_t *report_rows(const char *output, size_t count)
{
    json_t *rows = report_keep(json_array());
    char *rest = text("%s", output);

    for (const char *line; (line = strsep(&rest, "\n"));)
        if (line[0] == '{')
            json_array_append(rows, report_document(line));
    cr_assert_eq(json_array_size(rows), count, "expected %zu rows in:\n%s", count, output);
    return rows;
}

const char *report_string(const json_t *object, const char *key)
{
    const char *string = json_string_value(json_object_get(object, key));

    cr_assert(string, "no string \"%s\" in %s", key, json_dumps(object, 0));
    return string;
}

double report_number(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);

    if (json_is_number(member))
        return json_number_value(member);

    const char *string = report_string(object, key);
    char *end;
    double number = strtod(string, &end);

    cr_assert(end != string && !*end, "\"%s\" is no number in %s", key, json_dumps(object, 0));
    return number;
}

const char *report_field(const char *output, unsigned line, unsigned field)
{
    char *rest = text("%s", output);
    char *found = NULL;

    for (unsigned i = 0; i <= line; i++)
        found = strsep(&rest, "\n");
    rest = found;
    for (unsigned i = 0; i <= field; i++)
        found = strsep(&rest, ",");
    cr_assert(found, "no field %u on line %u of:\n%s", field, line, output);
    return found;
}
