/* SPDX-License-Identifier: MIT */
/* Aliases, and the check of a configuration against a machine. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/config/check.h"
#include "tests/unit/events-machine.h"

static struct settings *settings;

static void boot(void)
{
    mock_boot("skx");
}

static void halt(void)
{
    mock_destroy();
    config_free(TAKE(settings));
}

/* Returns the error message for this configuration, or "" if the machine accepts it. */
static const char *check(const char *text)
{
    static struct errmsg errmsg;

    config_free(TAKE(settings));
    cr_assert_eq(config_load_text(&settings, text, strlen(text), &errmsg), 0, "%s", errmsg.text);
    return config_check_events(settings, mock.catalog, &errmsg) ? errmsg.text : "";
}

static void expect_failure(const char *text, const char *place, const char *phrase)
{
    const char *message = check(text);

    cr_expect(strncmp(message, place, strlen(place)) == 0 && strstr(message, phrase), "%s",
              message);
}

TestSuite(config_events, .init = boot, .fini = halt);

Test(config_events, an_alias_is_a_name)
{
    cr_assert_str_empty(check("[aliases]\nlsd = cpu/event=0xa8,umask=0x1,name=x/\nagain = LSD:u\n"
                              "watch = mem:0x1000/8:w\nbusy = task-clock"));
    const struct event *events = mock_parse("Lsd,lsd:k,{again,lsd}:k,lsd/name=row/u");

    cr_expect_str_eq(mock_describe(), "4:0x1a8:0x0:uk 4:0x1a8:0x0:k 4:0x1a8:0x0:uk "
                                      "4:0x1a8:0x0:k 4:0x1a8:0x0:u");
    cr_expect_str_eq(events[0].name, "Lsd");
    cr_expect_str_eq(events[1].name, "lsd:k");
    cr_expect_str_eq(events[2].name, "again:k");
    cr_expect_str_eq(events[4].name, "row");
    cr_expect_eq(mock_parse("watch:u")->parts[0].encoding.config1, 0x1000);
    cr_expect_str_eq(mock_parse("busy")->unit, "msec");
    cr_expect_eq(mock_parse("busy")->scale, 1e-6);
    cr_expect_lt(mock_try("lsd:z"), 0);
    cr_expect_not_null(strstr(mock.errmsg.text, "'z' is not a modifier"), "%s", mock.errmsg.text);
    cr_expect_lt(mock_try("wacth"), 0);
    cr_expect_not_null(strstr(mock.errmsg.text, "did you mean 'watch'"), "%s", mock.errmsg.text);
}

Test(config_events, policy_sees_through_an_alias)
{
    cr_assert_str_empty(check("[aliases]\ncode = r1a8\nsys = cycles:kD\nplain = cycles"));
    mock_parse("code,sys,plain");
    struct event *events = mock.list.events;

    cr_expect(events[0].raw && !events[1].raw);
    cr_expect(events[1].pinned && !events[2].pinned);
    cr_expect_lt(event_narrow_to_user(&events[1]), 0);
    cr_expect_eq(event_narrow_to_user(&events[2]), 0);
    cr_expect_str_eq(events[2].name, "plain:u");
    cr_expect_str_eq(mock_describe(), "4:0x1a8:0x0:uk 0:0x0:0x0:k 0:0x0:0x0:u");
}

Test(config_events, an_alias_may_replace_a_name)
{
    cr_assert_str_empty(check("[aliases]\ncycles = cycles:u\ncpu = r1"));
    mock_expect("cycles,cpu/event=2/", "0:0x0:0x0:u 4:0x2:0x0:uk");
    cr_assert_str_empty(check(""));
    mock_expect("cycles", "0:0x0:0x0:uk");
}

#define EIGHT_DEEP "[aliases]\na=b\nb=c\nc=d\nd=e\ne=f\nf=g\ng=h\nh=cs\n"

Test(config_events, aliases_cannot_loop)
{
    expect_failure("[aliases]\nx = x:u", "text:2: ", "form a loop");
    expect_failure("[aliases]\nx = y\ny = X", "text:2: ", "form a loop");
    cr_expect_str_empty(check(EIGHT_DEEP));
    expect_failure(EIGHT_DEEP "z = a", "text:10: ", "nest at most 8 deep");
}

Test(config_events, failures_name_their_line)
{
    expect_failure("[aliases]\na = cs\nb = cylces", "text:3: ", "did you mean 'cycles'");
    expect_failure("[aliases]\na = cycles,cs", "text:2: ", "must be one event");
    expect_failure("[aliases]\na = cpu/r1,edge/,cs", "text:2: ", "must be one event");
    expect_failure("[aliases]\na = {cs}", "text:2: ", "must be one event");
    expect_failure("[lease a]\n\nevents = cs,cylces", "text:3: [lease a]: ", "'cylces'");
    expect_failure("[lease a]\nevents = cycles:D", "text:2: ", "needs mode = pinned");
    expect_failure("[lease a]\nmode = hold\ncounters = 1\npmu = cpus", "text:4: ", "mean 'cpu'");
    cr_expect_str_empty(check("[lease a]\nevents = x:D\nmode = pinned\n[aliases]\nx = r1\n"
                              "[lease b]\nmode = hold\ncounters = 1\npmu = core"));
    cr_expect_str_empty(check("[lease a]\nmode = hold\ncounters = 1\npmu = breakpoint_exec"));
    expect_failure("[lease a]\nevents = cpus/r1/", "text:2: ", "mean 'cpu'");
}

Test(config_events, a_pmu_whose_driver_is_not_loaded_is_no_error)
{
    cr_expect_str_empty(check("[lease a]\nmode = hold\ncounters = 1\npmu = uncore_cha_0"));
    cr_expect_str_empty(check("[lease a]\nevents = cstate_core/c6-residency/"));
}

Test(config_events, a_pool_that_the_machine_lacks_is_logged_once)
{
    char line[512] = "";

    cr_redirect_stderr();
    log_set_level(LOG_LEVEL_WARNING);
    cr_expect_str_empty(check("[pool absent]"));
    fclose(stderr);
    cr_assert_not_null(fgets(line, sizeof line, cr_get_redirected_stderr()));
    cr_expect_not_null(strstr(line, "[pool absent] has no effect"), "%s", line);
    cr_expect_null(fgets(line, sizeof line, cr_get_redirected_stderr()), "%s", line);
}
