/* SPDX-License-Identifier: MIT */
/* Lists, groups, modifiers, row names and limits. */
#include <criterion/criterion.h>
#include <errno.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/events-machine.h"

static void boot(void)
{
    mock_boot("skx");
}

TestSuite(event_list, .init = boot, .fini = mock_destroy);

Test(event_list, groups_and_names)
{
    static const char *const names[] = {
        "cpu/event=0xa8,umask=0x1/u", "cycles:ku", "cpu/slots/u", "a,b/{c}", "cs:u", "busy"};
    static const unsigned groups[] = {0, 1, 1, 1, 1, 2};
    const struct event *events = mock_parse("cpu/event=0xa8,umask=0x1/u, {cycles:k,cpu/slots/,\n"
                                            "cpu/r1,name='a,b/{c}'/, cs:u }:u,cycles/name=busy/k ");

    cr_assert_eq(mock.list.n_events, COUNT_OF(names));
    cr_expect_eq(mock.list.n_groups, 3);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        cr_expect_str_eq(events[i].name, names[i]);
        cr_expect_eq(events[i].group, groups[i]);
    }
    cr_expect_str_eq(mock_describe(), "4:0x1a8:0x0:u 0:0x0:0x0:uk 4:0x400:0x0:u 4:0x1:0x0:u "
                                      "1:0x3:0x0:u 0:0x0:0x0:k");
}

Test(event_list, one_pin_pins_its_group)
{
    const struct event *events = mock_parse("{cycles,instructions:D},{cs}:D,faults:D,branches");

    for (int i = 0; i < 5; i++)
        cr_expect_eq(events[i].pinned, i < 4);
    cr_expect_str_eq(events[0].name, "cycles");
}

Test(event_list, modifiers)
{
    static const struct {
        const char *text;
        uint16_t exclude;
        uint8_t precise;
        bool has_levels;
    } cases[] = {
        {"cycles", 0, 0, false},
        {"cycles:u", EXCLUDE_KERNEL | EXCLUDE_HV, 0, true},
        {"cycles:h", EXCLUDE_USER | EXCLUDE_KERNEL, 0, true},
        {"cycles:u:k", EXCLUDE_HV, 0, true},
        {"{cycles:ukh}:u", 0, 0, true},
        {"cycles:I", EXCLUDE_IDLE, 0, false},
        {"cycles:G", EXCLUDE_HOST, 0, false},
        {"cycles:H", EXCLUDE_GUEST, 0, false},
        {"{cycles:G}:H", 0, 0, false},
        {"{cycles:GH}:H", 0, 0, false},
        {"{cycles:p}:pp", 0, 3, false},
        {"cycles:PSW", 0, 0, false},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct event *event = mock_parse(cases[i].text);

        cr_expect_eq(event->parts->encoding.exclude, cases[i].exclude, "%s", cases[i].text);
        cr_expect_eq(event->parts->encoding.precise, cases[i].precise, "%s", cases[i].text);
        cr_expect_eq(event->has_levels, cases[i].has_levels, "%s", cases[i].text);
    }
    mock_refuses("cycles:pppp", -EINVAL, "the highest precision is ppp");
    mock_refuses("{cycles:pp}:pp", -EINVAL, "the highest precision is ppp");
    mock_refuses("cycles:e", -EINVAL, "modifier 'e' is not offered");
    mock_expect("cpu/slots/bX", "4:0x400:0x0:uk");
    mock_refuses("cycles:uz", -EINVAL, "'z' is not a modifier");
    mock_refuses("cycles:period=3", -EINVAL, "take no value");
    mock_refuses("perf::CYCLES:u=0", -EINVAL, "excludes every level");
    mock_refuses("cycles:", -EINVAL, "must follow ':'");
    mock_refuses("{cycles}:z", -EINVAL, "character 9: 'z' is not a modifier");
}

Test(event_list, narrowing_shows_in_the_name)
{
    static const char *const cases[][3] = {
        {"cycles", "cycles:u", "cycles:u"},           {"cycles:u", "cycles:u", "cycles:u"},
        {"cycles:p", "cycles:pu", "cycles:pu"},       {"cpu/slots/", "cpu/slots/u", "cpu/slots/u"},
        {"cpu/r1,name=n/", "n:u", "cpu/r1,name=n/u"}, {"mem:8/8:w", "mem:8/8:w:u", "mem:8/8:w:u"},
        {"{cycles,cs:D}", "cycles:u", "cycles:Du"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mock_parse(cases[i][0]);
        struct event *event = mock.list.events;
        cr_expect_eq(event_narrow_to_user(event), 0);
        cr_expect_str_eq(event->name, cases[i][1]);
        cr_expect_str_eq(event->text, cases[i][2]);
        cr_expect_eq(event->parts->encoding.exclude, EXCLUDE_KERNEL | EXCLUDE_HV);
    }
    mock_parse("cycles:uk");
    cr_expect_eq(event_narrow_to_user(mock.list.events), -EINVAL);
}

Test(event_list, syntax_errors_give_the_position)
{
    mock_refuses("", -EINVAL, "character 1: expected an event");
    mock_refuses("cs,,cs", -EINVAL, "character 4: expected an event");
    mock_refuses("cs,", -EINVAL, "character 4: expected an event");
    mock_refuses("{}", -EINVAL, "character 2: expected an event");
    mock_refuses("cs cs", -EINVAL, "character 4: expected ','");
    mock_refuses("{cs", -EINVAL, "character 4: expected ',' or the '}'");
    mock_refuses("cs}", -EINVAL, "character 3: this '}' has no '{'");
    mock_refuses("{cs,{cs}}", -EINVAL, "groups do not nest");
    mock_refuses("cpu/event=1,cs", -EINVAL, "character 4: this '/'");
    mock_refuses("cpu/name='a/", -EINVAL, "is not closed");
    mock_refuses("cpu/r1,name=\033[m/", -EINVAL, "character 13: only printable ASCII");
}

static const char *repeated(const char *before, const char *piece, size_t times, const char *after)
{
    static char text[8192];
    char *end = stpcpy(text, before);

    while (times--)
        end = stpcpy(end, piece);
    stpcpy(end, after);
    return text;
}

Test(event_list, limits_at_the_edge_and_past_it)
{
    const size_t room = EVENT_NAME_MAX - strlen("cpu/name=/");

    mock_parse(repeated("cs", ",cs", EVENT_LIST_MAX - 1, ""));
    cr_expect_eq(mock.list.n_groups, EVENT_LIST_MAX);
    mock_refuses(repeated("cs", ",cs", EVENT_LIST_MAX, ""), -E2BIG, "at most 1024 events");
    mock_parse(repeated("{cs", ",cs", EVENT_GROUP_MAX - 1, "}"));
    mock_refuses(repeated("{cs", ",cs", EVENT_GROUP_MAX, "}"), -E2BIG, "at most 32 events");
    mock_parse(repeated("cpu/name=", "n", room, "/"));
    cr_expect_eq(event_narrow_to_user(mock.list.events), -E2BIG);
    mock_refuses(repeated("cpu/name=", "n", room + 1, "/"), -E2BIG, "at most 512 bytes");
    mock_refuses(repeated("{cpu/name=", "n", room, "/}:u"), -E2BIG, "with its modifiers");
    mock_refuses(repeated("{cs}:", "u", EVENT_NAME_MAX, ""), -E2BIG, "at most 512 bytes");
    mock_refuses(repeated("", "z", EVENT_NAME_MAX, ""), -ENOENT, "...': no event has this name");
    mock_refuses(repeated("", "{", 8000, ""), -EINVAL, "groups do not nest");
}

/* Any input either gets an error message, or parses to events whose texts parse again. */
Test(event_list, jumbled_lists)
{
    static const char *const pieces[] = {
        "cycles", "cs", "cpu/", "imc/", "/", "/",     ",", ",",      ":",    ":u",
        "{",      "}",  "}:k",  ":pD",  "=", "name=", "'", "mem:8",  ":w",   "event=1",
        "r1",     "::", ".",    " ",    "*", "slots", "a", "perf::", ":u=1", "PERF_COUNT_SW_DUMMY",
    };
    uint64_t state = 1;
    unsigned n_parsed = 0;

    mock_write("kernel/tracing/events/a/a/id", "1");
    for (int round = 0; round < 10000; round++) {
        char text[256];
        char *end = text;

        for (int i = 0; i <= round % 6; i++) {
            state = state * 6364136223846793005U + 1442695040888963407U;
            end = stpcpy(end, pieces[(state >> 33) % COUNT_OF(pieces)]);
        }
        if (mock_try(text) == 0)
            n_parsed += mock_parse(text) != NULL;
        else if (!mock.errmsg.text[0] || mock.list.events)
            cr_assert_fail("%s", text);
    }
    cr_expect_gt(n_parsed, 100);
}
