/* SPDX-License-Identifier: MIT */
#include "client/cli/history/history.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>

#include "client/cli/common/command.h"
#include "client/cli/common/print_error.h"
#include "client/cli/history/listing.h"
#include "client/cli/history/since.h"

/* A number needs no account, since the user may have been removed, or be a container's. */
static int user_parse(const char *text, uid_t *uid)
{
    char *end;
    const unsigned long long number = strtoull(text, &end, 10);
    const bool is_number = !text[strspn(text, "0123456789")] && number < UINT32_MAX;
    const struct passwd *user = is_number ? NULL : getpwnam(text);

    if (!is_number && !user)
        return fail_with(-EINVAL, "there is no user '%s'; --user takes a name or a uid", text);
    *uid = user ? user->pw_uid : (uid_t)number;
    return 0;
}

static int query_complete(struct pmuc_history_query *query, const char *since, const char *user)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    if (since && since_parse(since, now, &query->since_ns) < 0)
        return fail_with(-EINVAL,
                         "--since takes a time such as 2h, yesterday, 09:30, 2026-12-30 or "
                         "'2026-12-30 09:30', not '%s'",
                         since);
    query->flags = user ? PMUC_HISTORY_OF_USER : 0;
    return user ? user_parse(user, &query->uid) : 0;
}

int history_main(const char *socket, int argc, char **argv)
{
    struct pmuc_history_query query = {.size = sizeof query};
    const char *since = NULL, *user = NULL;
    bool json = false;
    const struct flag flags[] = {
        {"since", "TIME", "leave out what ended before TIME: 2h, yesterday, '2026-12-30 09:30'",
         .text = &since, .once = true},
        {"user", "USER", "only where this user, by name or uid, is a party", .text = &user,
         .once = true},
        {"label", "TEXT", "only where a party's label has TEXT, or its cgroup has KEY=VALUE",
         .text = &query.label, .once = true},
        {"json", NULL, "print one JSON object", .on = &json},
        SOCKET_FLAG(&socket),
        {0},
    };
    const struct syntax syntax = {
        "pmuctl history",
        "[FLAGS]\n\nShows who held which counters, how that ended, and who was refused or "
        "preempted\nby whom: your own entries, or everyone's for an admin.",
        {flags}};
    struct pmuc_snapshot *snapshot = NULL;
    struct broker broker = {0};
    int result = flags_parse_alone(&syntax, argc, argv);

    if (result <= 0)
        return flags_exit_status(result);
    result = query_complete(&query, since, user);
    if (result == 0)
        result = broker_open(&broker, socket, COMMAND_TIMEOUT_NS);
    if (result == 0)
        result = print_if_failed(pmuc_get_history(broker.conn, &query, &snapshot));
    broker_close(&broker);
    if (result == 0)
        (json ? listing_print_json : listing_print)(snapshot);
    pmuc_snapshot_free(snapshot);
    return result < 0 ? EXIT_ERROR : EXIT_SUCCESS;
}
