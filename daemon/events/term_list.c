/* SPDX-License-Identifier: MIT */
#include "daemon/events/term_list.h"

#include <stdbool.h>
#include <string.h>

#include "daemon/base/text.h"

const struct term_list no_terms;

/* Returns the first unquoted `wanted`, or the end of the text. An unclosed quote gives NULL. */
static const char *find_unquoted(const char *text, char wanted)
{
    for (; *text && *text != wanted; text++) {
        if (*text == '\'' || *text == '"')
            text = strchr(text + 1, *text);
        if (!text)
            return NULL;
    }
    return text;
}

const char *term_list_end(const char *text)
{
    const char *end = find_unquoted(text, '/');

    return end && *end ? end : NULL;
}

static int term_parse(struct term *term, char *text, struct errmsg *errmsg)
{
    char *value = text;

    term->key = text_trim(strsep(&value, "="));
    term->value = NULL;
    if (!*term->key)
        return errmsg_set(errmsg, -EINVAL,
                          "a term is missing; write TERM=VALUE between the commas");
    if (!value)
        return 0;
    value = text_trim(value);
    if (*value == '\'' || *value == '"') {
        char *quote = strchr(value + 1, *value);

        if (!quote || quote[1])
            return errmsg_set(errmsg, -EINVAL, "the quotes must enclose the whole value of '%s'",
                              term->key);
        *quote = '\0';
        value++;
    }
    if (!*value)
        return errmsg_set(errmsg, -EINVAL, "term '%s' needs a value after '='", term->key);
    term->value = value;
    return 0;
}

int term_list_parse(struct term_list *list, const char *text, size_t length, struct errmsg *errmsg)
{
    list->n_terms = 0;
    if (length > EVENT_NAME_MAX)
        return errmsg_set(errmsg, -E2BIG, "the terms are longer than %d bytes", EVENT_NAME_MAX);
    memcpy(list->storage, text, length);
    list->storage[length] = '\0';

    char *at = text_trim(list->storage);
    for (bool more = *at != '\0'; more;) {
        const char *end = find_unquoted(at, ',');
        struct term term;

        if (!end)
            return errmsg_set(errmsg, -EINVAL, "a quote is not closed");
        if (list->n_terms == TERM_LIST_MAX)
            return errmsg_set(errmsg, -E2BIG, "an event takes at most %d terms", TERM_LIST_MAX);
        const size_t used = (size_t)(end - at);
        more = *end != '\0';
        at[used] = '\0';
        const int err = term_parse(&term, at, errmsg);
        if (err)
            return err;
        if (term_list_find(list, term.key))
            return errmsg_set(errmsg, -EINVAL, "term '%s' is given twice; keep one", term.key);
        list->terms[list->n_terms++] = term;
        at += used + 1;
    }
    return 0;
}

const struct term *term_list_find(const struct term_list *list, const char *key)
{
    for (size_t i = 0; i < list->n_terms; i++)
        if (strcasecmp(list->terms[i].key, key) == 0)
            return &list->terms[i];
    return NULL;
}
