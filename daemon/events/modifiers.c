/* SPDX-License-Identifier: MIT */
#include "daemon/events/modifiers.h"

#include "daemon/base/cleanup.h"

enum {
    PRECISE_MAX = 3,
    HOST_AND_GUEST = EXCLUDE_HOST | EXCLUDE_GUEST,
};

static const char accepted[] = "ukhIGHpPDSWbX";

size_t modifiers_start(const char *text)
{
    size_t length = strlen(text);

    for (const char *colon; (colon = memrchr(text, ':', length)); length = (size_t)(colon - text)) {
        const size_t n_letters = strspn(colon + 1, accepted);

        if (n_letters == 0 || colon + 1 + n_letters != text + length)
            break;
    }
    return length;
}

int modifiers_check(const char *letters, struct errmsg *errmsg)
{
    if (strchr(letters, '='))
        return errmsg_set(errmsg, -EINVAL,
                          "modifiers are letters such as u or k, and take no value");
    for (const char *at = letters; *at; at++) {
        if (*at == ':' && (at[1] == ':' || !at[1]))
            return errmsg_set(errmsg, -EINVAL, "a modifier such as u or k must follow ':'");
        if (*at == ':' || strchr(accepted, *at))
            continue;
        if (*at == 'e' || *at == 'R')
            return errmsg_set(
                errmsg, -EINVAL, "modifier '%c' is not offered: %s", *at,
                *at == 'e' ? "it would take the PMU from every other lease; use a pinned lease"
                           : "retirement latency needs perf's own sampler; remove it");
        return errmsg_set(
            errmsg, -EINVAL,
            "'%c' is not a modifier; they are u, k, h, I, G, H, p, P, D, S, W, b and X", *at);
    }
    return 0;
}

static unsigned bit_if(const char *letters, char letter, enum exclusion bit)
{
    return strchr(letters, letter) ? (unsigned)bit : 0;
}

/*
 * Returns the new exclude bits. The first modifier that chooses among `bits` excludes the others,
 * as :u excludes the kernel. A later modifier only clears its own bit.
 */
static unsigned exclude_all_but(unsigned exclude, unsigned bits, unsigned chosen, bool first)
{
    return (chosen && first ? exclude | bits : exclude) & ~chosen;
}

int modifiers_apply(struct event *event, const char *letters, struct errmsg *errmsg)
{
    const unsigned levels = bit_if(letters, 'u', EXCLUDE_USER) |
                            bit_if(letters, 'k', EXCLUDE_KERNEL) | bit_if(letters, 'h', EXCLUDE_HV);
    const unsigned host_or_guest =
        bit_if(letters, 'H', EXCLUDE_HOST) | bit_if(letters, 'G', EXCLUDE_GUEST);
    unsigned precise = event->parts[0].encoding.precise;
    unsigned exclude = event->parts[0].encoding.exclude | bit_if(letters, 'I', EXCLUDE_IDLE);
    const int err = modifiers_check(letters, errmsg);

    if (err)
        return err;
    for (const char *at = letters; *at; at++)
        precise += *at == 'p';
    if (precise > PRECISE_MAX)
        return errmsg_set(errmsg, -EINVAL, "the highest precision is ppp");
    exclude = exclude_all_but(exclude, EXCLUDE_LEVELS, levels, !event->has_levels);
    if ((exclude & EXCLUDE_LEVELS) == EXCLUDE_LEVELS)
        return errmsg_set(errmsg, -EINVAL,
                          "it excludes every level; name those to count, as in :u");
    exclude = exclude_all_but(exclude, HOST_AND_GUEST, host_or_guest, !(exclude & HOST_AND_GUEST));
    for (size_t i = 0; i < event->n_parts; i++) {
        event->parts[i].encoding.exclude = (uint16_t)exclude;
        event->parts[i].encoding.precise = (uint8_t)precise;
    }
    event->has_levels |= levels != 0;
    event->wants_precision |= strchr(letters, 'P') != NULL;
    event->samples_group |= strchr(letters, 'S') != NULL;
    event->is_weak |= strchr(letters, 'W') != NULL;
    event->pinned |= strchr(letters, 'D') != NULL;
    return 0;
}

static char *append_letters(const char *text, bool colon, const char *letters)
{
    char *joined;

    return asprintf(&joined, "%s%s%s", text, colon && *letters ? ":" : "", letters) < 0 ? NULL
                                                                                        : joined;
}

int modifiers_add(struct event *event, const char *letters, bool shown, struct errmsg *errmsg)
{
    const char *present = event->text + event->bare_length;
    const bool after_slash = event->text[event->bare_length - 1] == '/';
    char added[EVENT_NAME_MAX + 1] = "";
    size_t n_added = 0;

    for (const char *at = letters; *at && n_added < EVENT_NAME_MAX; at++)
        if (*at == 'p' || (*at != ':' && !strchr(present, *at)))
            added[n_added++] = *at;
    if (n_added == 0)
        return 0;

    const bool text_colon = !*present && !after_slash;
    const bool name_colon = event->renamed || (!event->name[event->bare_length] && !after_slash);
    AUTO(free_memory) char *text = append_letters(event->text, text_colon, added);
    AUTO(free_memory) char *name = append_letters(event->name, name_colon, shown ? added : "");
    if (!text || !name)
        return errmsg_no_memory(errmsg);
    if (strlen(text) > EVENT_NAME_MAX)
        return errmsg_set(errmsg, -E2BIG, "with its modifiers it is longer than %d bytes",
                          EVENT_NAME_MAX);
    const int err = modifiers_apply(event, added, errmsg);
    if (err)
        return err;
    free(event->text);
    free(event->name);
    event->text = TAKE(text);
    event->name = TAKE(name);
    return 0;
}
