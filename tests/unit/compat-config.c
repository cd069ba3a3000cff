/* SPDX-License-Identifier: MIT */
/* The configuration's tables, against its man page and against a file from the first release. */
#include <criterion/criterion.h>

#include "daemon/config/section_rule.h"
#include "tests/unit/config-probe.h"

#define MAN_PAGE "docs/man/pmubroker.conf.5"
#define STORED "tests/compat/every-key.conf"

/* Leaves out the backslash of roff's "\-". Valid until the next call. */
static const char *file_text(const char *path)
{
    static char text[32768];
    FILE *file = fopen(path, "re");
    size_t length = 0;

    cr_assert(file, "cannot read %s", path);
    for (int c; length < sizeof text - 1 && (c = getc(file)) != EOF; text[length++] = (char)c)
        if (c == '-' && length && text[length - 1] == '\\')
            length--;
    text[length] = '\0';
    cr_assert(feof(file), "%s is too long for this test", path);
    fclose(file);
    return text;
}

/* Whether `needle` comes between some `heading` and the next `end`. */
static bool part_has(const char *text, const char *heading, const char *end, const char *needle)
{
    for (; (text = strstr(text, heading)); text++) {
        const char *found = strstr(text, needle), *next = strstr(text + 1, end);

        if (found && (!next || found < next))
            return true;
    }
    return false;
}

static bool page_has(const char *page, const char *heading, const char *word)
{
    char tag[96];

    snprintf(tag, sizeof tag, "\n.TP\n\\fB%s\\fR", word);
    return part_has(page, heading, "\n.S", tag);
}

Test(compat, each_key_and_right_is_in_the_man_page)
{
    const char *page = file_text(MAN_PAGE);
    const struct section *section;

    for (size_t s = 0; (section = section_at(s)); s++) {
        char heading[64];

        snprintf(heading, sizeof heading, "\n.SS [%s", section->name);
        cr_expect(strstr(page, heading), MAN_PAGE " lacks [%s]", section->name);
        for (size_t k = 0; k < section->n_keys; k++)
            cr_expect(page_has(page, heading, section->keys[k].name) ||
                          (section == &rule_section && section->keys + k >= defaults_section.keys),
                      MAN_PAGE " lacks %s in [%s]", section->keys[k].name, section->name);
    }
    for (unsigned right = 1; right & RIGHTS_ALL; right <<= 1)
        cr_expect(page_has(page, "\n.SH RIGHTS", right_name(right)), MAN_PAGE " lacks the right %s",
                  right_name(right));
}

Test(compat, the_stored_file_has_each_key)
{
    const char *stored = file_text(STORED);
    const struct section *section;

    for (size_t s = 0; (section = section_at(s)); s++) {
        char heading[64], line[64];

        snprintf(heading, sizeof heading, "\n[%s", section->name);
        cr_expect(strstr(stored, heading), "add [%s] to " STORED, section->name);
        for (size_t k = 0; k < section->n_keys; k++) {
            snprintf(line, sizeof line, "\n%s =", section->keys[k].name);
            cr_expect(part_has(stored, heading, "\n[", line), "add %s to [%s] in " STORED,
                      section->keys[k].name, section->name);
        }
    }
}

Test(compat, the_stored_file_means_what_it_did)
{
    static const char released[] =
        "exclude 6-7\n"
        "budget 0.025\n"
        "kernel rotation interval\n"
        "user counters\n"
        "no tracepoints\n"
        "kernel breakpoints\n"
        "enforces\n"
        "kernel cgroup events\n"
        "pool core counters=6 reserve=2 1@0-3\n"
        "defaults +4 -20 reads<node*> pinned=1 leases=2 connections=3 time=14400000000000"
        " descriptors=5 memory=6291456 rate=7 priority=-8 weight=9\n"
        "rule users<1000><1001> groups<50> cgroups</system.slice/slurm*> +5ff -200 "
        "reads<services> pinned=9223372036854775807 leases=20 connections=30 "
        "time=500000000 descriptors=50 memory=1073741824 rate=70 priority=80 weight=90\n"
        "alias switches <context-switches:u>\n"
        "metric ipc <instructions / cycles if #smt_on else 0>\n"
        "lease services <{cycles,instructions},cs> mode=0 cpus<> flags=40 priority=0 "
        "weight=4 min=25 hold=0<> cgroups</system.slice/*.service,/user.slice>\n"
        "with metrics <ipc,TopdownL1>\n"
        "lease node <cycles> mode=1 cpus<0,2-3> flags=70 priority=-1 weight=0 min=0 "
        "hold=0<>\n"
        "lease spare <> mode=2 cpus<> flags=40 priority=0 weight=0 min=0 "
        "hold=4294967295<breakpoint>\n";
    const char *meaning = probe_text(file_text(STORED));

    cr_expect_str_eq(meaning, released, "it now means:\n%s", meaning);
}
