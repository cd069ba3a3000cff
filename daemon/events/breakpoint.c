/* SPDX-License-Identifier: MIT */
#include "daemon/events/breakpoint.h"

#include <ctype.h>
#include <linux/hw_breakpoint.h>

#include "daemon/events/event_terms.h"
#include "daemon/events/number.h"

static const char prefix[] = "mem:";

bool breakpoint_match(const char *text)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

size_t breakpoint_measure(const char *text)
{
    size_t length = strcspn(text, EVENT_WORD_ENDS);

    if (text[length] == '/' && isdigit((unsigned char)text[length + 1]))
        length += 1 + strcspn(text + length + 1, EVENT_WORD_ENDS);
    return length;
}

static int scan_terms(const char **text, struct event *event, struct errmsg *errmsg)
{
    const char *start = *text + 1, *end = term_list_end(start);
    struct term_list terms;

    if (!end)
        return errmsg_set(errmsg, -EINVAL, "write mem:ADDR[/LEN][:rwx][/TERMS/]");
    *text = end + 1;

    const int err = term_list_parse(&terms, start, (size_t)(end - start), errmsg);
    return err ? err : event_apply_terms(event, &terms, errmsg);
}

static int scan_access(const char **text, uint8_t *access, struct errmsg *errmsg)
{
    const size_t length = **text == ':' ? strspn(*text + 1, "rwx") : 0;
    const char *letters = *text + 1;

    *access = HW_BREAKPOINT_RW;
    if (length == 0)
        return 0;
    *access = (uint8_t)((memchr(letters, 'r', length) ? HW_BREAKPOINT_R : 0) |
                        (memchr(letters, 'w', length) ? HW_BREAKPOINT_W : 0) |
                        (memchr(letters, 'x', length) ? HW_BREAKPOINT_X : 0));
    if (length != (*access == HW_BREAKPOINT_RW ? 2 : 1))
        return errmsg_set(errmsg, -EINVAL, "the access must be r, w, rw or x");
    *text = letters + length;
    return 0;
}

int breakpoint_resolve(struct event *event, const struct catalog *catalog, struct errmsg *errmsg)
{
    struct encoding encoding = {.type = PERF_TYPE_BREAKPOINT};
    const char *at = event->text + strlen(prefix);

    if (number_scan(&at, 10, &encoding.config1))
        return errmsg_set(errmsg, -EINVAL,
                          "the address must be a number of at most 64 bits, as in mem:0x1000/8:w");
    if (*at == '/' && isdigit((unsigned char)at[1])) {
        at++;
        if (number_scan(&at, 10, &encoding.config2) || encoding.config2 > HW_BREAKPOINT_LEN_8 ||
            __builtin_popcountll(encoding.config2) != 1)
            return errmsg_set(errmsg, -EINVAL, "the length must be 1, 2, 4 or 8");
    }
    int err = scan_access(&at, &encoding.bp_type, errmsg);
    const bool has_terms = !err && *at == '/';
    if (has_terms)
        err = scan_terms(&at, event, errmsg);
    if (err)
        return err;
    if (*at && *at != ':' && !has_terms)
        return errmsg_set(errmsg, -EINVAL,
                          "unexpected '%s'; write mem:ADDR[/LEN][:rwx][:MODIFIERS]", at);
    if (!encoding.config2)
        encoding.config2 = encoding.bp_type == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
    event->bare_length = (size_t)(at - event->text);
    return event_add_part(event, catalog_find_kind(catalog, SOURCE_BREAKPOINT), encoding, errmsg);
}
