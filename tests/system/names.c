/* SPDX-License-Identifier: MIT */
/* pmuctl encode and pmuctl list. */
#include "tests/support/harness.h"

static const json_t *output_of(const char *command)
{
    /* report_document() needs an object, so the array is wrapped in one. */
    return json_object_get(report_document(text("{\"all\": %s}", process_run(0, command).out)),
                           "all");
}

SYSTEM_TEST(names, encode_gives_an_object_for_each_event)
{
    broker_start();
    const json_t *all = output_of("pmuctl encode --json LLC-store-misses:u,cs:k");
    const json_t *last = json_array_get(all, json_array_size(all) - 1);

    cr_assert_eq(report_number(json_array_get(all, 0), "type"), 3);
    assert_contains(report_string(json_array_get(all, 0), "config"), "10102");
    cr_assert_eq(report_number(json_array_get(all, 0), "exclude_kernel"), 1);
    cr_assert_str_eq(report_string(last, "config"), "0x3");
    cr_assert_eq(report_number(last, "exclude_user"), 1);
    cr_assert_eq(report_number(last, "exclude_kernel"), 0);
    cr_assert_eq(json_array_size(output_of("pmuctl encode cs --json")), 1);
    assert_contains(process_run(0, "pmuctl encode cs").out, "software");
    assert_contains(process_run(125, "pmuctl encode cylces").err, "did you mean 'cycles'");
    assert_contains(process_run(125, "pmuctl encode").err, "needs a list of events");
    assert_contains(process_run(125, "pmuctl encode cs faults").err,
                    "'faults' is one word too many");
}

SYSTEM_TEST(names, list_filters_by_kind_or_pattern)
{
    broker_start_with("[aliases]\nswitches = cs\n", "--simulate hybrid");
    const json_t *aliases = output_of("pmuctl list --json alias");

    cr_assert_eq(json_array_size(aliases), 1);
    cr_assert_str_eq(report_string(json_array_get(aliases, 0), "name"), "switches");
    cr_assert(json_is_true(json_object_get(json_array_get(aliases, 0), "countable")));
    cr_assert_eq(json_array_size(output_of("pmuctl list --json cache")), 32);
    cr_assert_eq(json_array_size(output_of("pmuctl list --json 'llc-*-misses'")), 3);
    cr_assert_eq(json_array_size(output_of("pmuctl list --json no-such-name")), 0);
    assert_contains(process_run(0, "pmuctl list CLOCK").out, "task-clock");
}

SYSTEM_TEST(names, what_is_listed_encodes)
{
    struct pmuc_snapshot *events;
    struct pmuc_event_info event;
    struct pmuc_conn *conn;
    size_t n = 0;

    broker_start();
    cr_assert_eq(pmuc_connect(NULL, &conn), 0);
    cr_assert_eq(pmuc_list_events(conn, NULL, &events), 0, "%s", pmuc_last_error());
    for (size_t i = 0; pmuc_snapshot_event(events, i, &event) == 1; i++) {
        struct pmuc_snapshot *encodings;

        /* Some of these want a unit mask or a term's value. */
        if (strcmp(event.kind, "libpfm") == 0 || strchr(event.definition, '?'))
            continue;
        cr_assert_eq(pmuc_encode(conn, event.name, &encodings), 0, "%s", pmuc_last_error());
        pmuc_snapshot_free(encodings);
        n++;
    }
    cr_assert_gt(n, 60);
    pmuc_snapshot_free(events);
    pmuc_disconnect(conn);
}

SYSTEM_TEST(names, listing_tracepoints_needs_the_right)
{
    need_users();
    broker_start();
    assert_contains(process_run(125, text("%s pmuctl list tracepoint", as_user(65534))).err,
                    "may not list tracepoints");
    assert_contains(process_run(0, text("%s pmuctl list clock", as_user(65534))).out, "cpu-clock");
}
