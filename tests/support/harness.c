/* SPDX-License-Identifier: MIT */
#include "tests/support/harness.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/stat.h>

struct kept_text {
    struct kept_text *next;
    char *text;
};

static struct kept_text *kept;
static char scratch[] = "/tmp/pmubroker-test.XXXXXX";

static char *text_keep(char *string)
{
    struct kept_text *entry = malloc(sizeof *entry);

    if (!entry || !string)
        abort();
    *entry = (struct kept_text){kept, string};
    kept = entry;
    return string;
}

char *text(const char *format, ...)
{
    char *string;
    va_list args;

    va_start(args, format);
    if (vasprintf(&string, format, args) < 0)
        abort();
    va_end(args);
    return text_keep(string);
}

char *text_of_file(const char *path)
{
    FILE *file = fopen(path, "re");
    char *string = NULL;
    size_t size = 0;

    cr_assert(file, "cannot read %s: %s", path, strerror(errno));
    if (getdelim(&string, &size, '\0', file) < 0) {
        free(string);
        string = strdup("");
    }
    fclose(file);
    return text_keep(string);
}

void text_to_file(const char *path, const char *contents)
{
    FILE *file = fopen(path, "we");

    cr_assert(file && fputs(contents, file) >= 0 && fclose(file) == 0, "cannot write %s: %s", path,
              strerror(errno));
}

void harness_begin(void)
{
    char self[PATH_MAX];

    cr_assert(realpath("/proc/self/exe", self));
    const char *tests = dirname(self);
    const char *path = getenv("PATH");

    setenv("PATH",
           text("%s/..:%s/../examples:%s/programs:%s", tests, tests, tests,
                path ? path : "/usr/bin:/bin"),
           1);
    /* The directory is open to all, since some tests and brokers run as another user. */
    umask(022);
    cr_assert(mkdtemp(scratch) && chmod(scratch, 0755) == 0 && chdir(scratch) == 0);
    setenv("PMUBROKER_SOCKET", text("%s/socket", scratch), 1);
    cr_assert_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    signal(SIGPIPE, SIG_DFL);
}

void harness_pass(void)
{
    client_disconnect_all();
    if (broker_keeper())
        broker_stop();
}

static int scratch_remove(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
    (void)stat, (void)type, (void)walk;
    return remove(path);
}

void harness_end(void)
{
    /* Only a test that did not pass leaves its broker running. */
    if (broker_keeper()) {
        broker_kill();
        fputs(broker_log(), stderr);
    }
    client_disconnect_all();
    cgroup_remove_all();
    machine_restore();
    report_free_all();
    nftw(scratch, scratch_remove, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    while (kept) {
        struct kept_text *entry = kept;

        kept = entry->next;
        free(entry->text);
        free(entry);
    }
}

void harness_skip(const char *reason)
{
    char copy[256];

    snprintf(copy, sizeof copy, "%s", reason);
    harness_end();
    cr_skip_test("%s", copy);
}

void harness_contains(const char *haystack, const char *needle, const char *file, int line)
{
    cr_assert(strstr(haystack, needle), "%s:%d: no \"%s\" in: %s", file, line, needle, haystack);
}

void harness_lacks(const char *haystack, const char *needle, const char *file, int line)
{
    cr_assert(!strstr(haystack, needle), "%s:%d: \"%s\" is in: %s", file, line, needle, haystack);
}

void harness_near(double value, double expected, double tolerance, const char *file, int line)
{
    cr_assert(fabs(value - expected) <= tolerance * expected,
              "%s:%d: %.0f is not within %g%% of %.0f", file, line, value, 100 * tolerance,
              expected);
}

void harness_returns(int rc, int expected, const char *call, const char *file, int line)
{
    /* Criterion sends every passed assertion to its runner, which is slow in a long loop. */
    if (rc != expected)
        cr_assert_fail("%s:%d: %s gave %d, not %d: %s", file, line, call, rc, expected,
                       rc < 0 ? pmuc_last_error() : "no error");
}
