/* SPDX-License-Identifier: MIT */
/* The output of --json, built with jansson. `stat -j` is not here: it must match perf's text. */
#pragma once

#include <jansson.h>
#include <stdint.h>

struct json_member {
    const char *key;
    json_t *value; /* NULL leaves the member out */
};

/* Builds an object from pairs such as {"id", json_integer(7)}, and takes over their values. */
#define JSON_OBJECT_OF(...) json_object_of((const struct json_member[]){__VA_ARGS__, {0}})
json_t *json_object_of(const struct json_member *members);

/* Like json_string(), but accepts invalid UTF-8, as another user's label may hold. */
json_t *json_text(const char *text);

/* jansson's integers are signed, so a larger count is capped. */
#define json_count(count) json_integer((count) > INT64_MAX ? INT64_MAX : (json_int_t)(count))

/* Makes jansson exit when memory runs out, so that no member is silently left out. */
void json_init(void);

/*
 * Prints and frees `root`, giving reals at most `digits` significant digits. Each item of an array
 * gets a line to itself, because the bash completion and other scripts match whole lines.
 */
void json_print(json_t *root, int digits);
