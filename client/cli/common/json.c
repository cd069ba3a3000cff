/* SPDX-License-Identifier: MIT */
#include "client/cli/common/json.h"

#include "client/cli/common/alloc.h"
#include "client/cli/common/text.h"

static void *json_allocate(size_t size)
{
    return exit_if_null(malloc(size));
}

void json_init(void)
{
    json_set_alloc_funcs(json_allocate, free);
}

json_t *json_object_of(const struct json_member *members)
{
    json_t *object = json_object();

    for (; members->key; members++)
        if (members->value)
            json_object_set_new(object, members->key, members->value);
    return object;
}

json_t *json_text(const char *text)
{
    struct memstream quoted;

    memstream_open(&quoted);
    text_print_json(quoted.file, text);

    json_t *string = json_loads(memstream_close(&quoted), JSON_DECODE_ANY, NULL);
    free(quoted.text);
    return string;
}

/* jansson does not escape DEL, C1 controls or direction marks, on which a terminal would act. */
static void value_print(const json_t *value, int digits)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | (size_t)JSON_REAL_PRECISION(digits));

    text_print_json_escaped(stdout, exit_if_null(text), "");
    free(text);
}

static void items_print(const json_t *array, int digits, const char *end)
{
    putchar('[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        printf("%s\n  ", i ? "," : "");
        value_print(json_array_get(array, i), digits);
    }
    fputs(end, stdout);
}

void json_print(json_t *root, int digits)
{
    void *const first = json_object_iter(root);

    for (void *member = first; member; member = json_object_iter_next(root, member)) {
        const json_t *value = json_object_iter_value(member);
        const char *separator = json_is_array(value) ? ",\n " : ", ";

        printf("%s\"%s\": ", member == first ? "{" : separator, json_object_iter_key(member));
        if (json_is_array(value))
            items_print(value, digits, "]");
        else
            value_print(value, digits);
    }
    if (json_is_array(root))
        items_print(root, digits, "\n]\n");
    else
        puts("}");
    json_decref(root);
}
