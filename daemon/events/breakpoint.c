/* SPDX-License-Identifier: MIT */
#include "daemon/events/breakpoint.h"

#include <linux/hw_breakpoint.h>

#include "daemon/events/number.h"

static const char prefix[] = "mem:";

bool breakpoint_match(const char *text)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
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
    if (*at == '/') {
        at++;
        if (number_scan(&at, 10, &encoding.config2) || encoding.config2 > HW_BREAKPOINT_LEN_8 ||
            __builtin_popcountll(encoding.config2) != 1)
            return errmsg_set(errmsg, -EINVAL, "the length must be 1, 2, 4 or 8");
    }
    const int err = scan_access(&at, &encoding.bp_type, errmsg);
    if (err)
        return err;
    if (*at && *at != ':')
        return errmsg_set(errmsg, -EINVAL,
                          "unexpected '%s'; write mem:ADDR[/LEN][:rwx][:MODIFIERS]", at);
    if (!encoding.config2)
        encoding.config2 = encoding.bp_type == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
    event->bare_length = (size_t)(at - event->text);
    return event_add_part(event, catalog_find_kind(catalog, SOURCE_BREAKPOINT), encoding, errmsg);
}
