/* SPDX-License-Identifier: MIT */
/* The syntax of a file, in the forms that admins and their editors produce. */
#include <criterion/criterion.h>

#include "daemon/base/cleanup.h"
#include "tests/unit/config-probe.h"

Test(config_syntax, every_spelling_reads_the_same)
{
    static const char *const texts[] = {
        "[rule a]\nusers = 1, 2\nallow = any-task, system\nmax_leases = 5\n",
        "[rule a]\r\nusers = 1, 2\r\nallow = any-task, system\r\nmax_leases = 5\r\n",
        "[rule a]\rusers = 1, 2\rallow = any-task, system\rmax_leases = 5",
        "\xef\xbb\xbf[rule a]\nusers=1,2\n\xef\xbb\xbf\nallow=any-task,system\nmax_leases=5",
        "  [ rule\ta ]  \n\tusers = 1 2\n    allow = any-task\tsystem \n  max_leases\t=\t5\n",
        "[RULE a]\nUsers = 1, 2\nALLOW = Any_Task, SYSTEM\nMax-Leases = 5\n",
        "[rule a]# it's\nusers = 1, 2 # 3\nallow = any-task, system\t; \"\nmax_leases = 5 ;6\n",
        "[rule \"a\"]\nusers = \"1, 2\"\nallow = 'any-task system'\nmax_leases = \"5\"# c\n",
        "[rule a]\nusers = \"1\", '2',\nallow = \"any-task\" \"system\"\nmax_leases = +05\n",
        "[rule a]\nusers = 1\nusers = 2\nallow = any-task\nmax_leases = 5\nallow = system\n",
        "[rule:a]\nusers: 1, 2\nallow : any-task, system\nmax_leases\xc2\xa0= 5\n",
        ";\xe9\n[broker]\n[rule a]\nusers=1,2\n\f\nallow=any-task,system\nmax_leases=5\n[aliases]",
    };

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        cr_expect_str_eq(probe_text(texts[i]), "rule users<1><2> +6 -0 leases=5\n", "%zu: %s", i,
                         probe_text(texts[i]));
}

Test(config_syntax, nothing_is_the_defaults)
{
    expect_reads("", "");
    expect_reads("\xef\xbb\xbf", "");
    expect_reads("\r\n# only this", "");
}

Test(config_syntax, every_line_ending_counts_once)
{
    expect_refused("[broker]\r\n\r\n\n\rnonsense", "5: 'nonsense' is neither");
}

Test(config_syntax, no_line_is_too_long)
{
    AUTO(free_memory) char *text = NULL;

    for (int width = 150; width < 70000; width += width < 260 ? 1 : 9973) {
        free(text);
        cr_assert_gt(asprintf(&text, "#%*s\n[rule%*s]\nusers%*s 1,%*s\n", width, "user = x", width,
                              "a", width, "=", width, "23"),
                     0);
        expect_reads(text, "rule users<1><23>\n");
    }
}

/* inih's buffer ends near 200 bytes. */
Test(config_syntax, a_long_line_is_never_cut)
{
    char text[512], wanted[512];

    for (int width = 180; width < 220; width++) {
        snprintf(text, sizeof text, "[aliases]\na = r%0*d\nb = cs", width, 1);
        snprintf(wanted, sizeof wanted, "alias a <r%0*d>\nalias b <cs>\n", width, 1);
        expect_reads(text, wanted);
        snprintf(text, sizeof text, "[broker]\nuser%*s = y\n", width, "x");
        expect_refused(text, "2: ");
    }
}

Test(config_syntax, the_first_error_is_reported)
{
    expect_refused("[broker]\nnonsense\nuser =\n[x]", "2: 'nonsense' is neither");
    expect_refused("[broker]\nuser =\nnonsense\n[x]", "2: user has no value");
    expect_refused("[rule a]\nnonsense\n[broker]", "2: 'nonsense' is neither");
}

#define SIXTY "012345678901234567890123456789012345678901234567890123456789"

Test(config_syntax, a_long_name_is_whole_or_refused)
{
    expect_reads("[pool " SIXTY "abc]\n[pool " SIXTY "abd]",
                 "pool " SIXTY "abc counters=0 reserve=0\npool " SIXTY
                 "abd counters=0 reserve=0\n");
    expect_refused("[pool " SIXTY "abcd]", "1: a name is at most 63 bytes");
    expect_reads("[aliases]\n" SIXTY "abc = cs", "alias " SIXTY "abc <cs>\n");
    expect_refused("[aliases]\n" SIXTY "abcd = cs", "2: a key is at most 63 bytes");
}

Test(config_syntax, a_value_does_not_continue)
{
    expect_refused("[rule a]\nusers = 1,\n    2\n", "3: '2' is neither");
    expect_refused("[aliases]\na =  cs\n  cycles:u\n", "3: 'cycles:u' is neither");
    expect_refused("[rule a]\nusers = 1, \\\n 2\n", "2: a '\\' does not join lines");
}

Test(config_syntax, quotes_keep_comment_signs)
{
    expect_reads("[aliases]\na = \"cpu/r1,name='x ;y'/\" # z\nb = cpu/r1,name='x #y'/",
                 "alias a <cpu/r1,name='x ;y'/>\nalias b <cpu/r1,name='x #y'/>\n");
    expect_reads("[rule a]\ncgroups = \"/a b\", '/caf\xc3\xa9' /c",
                 "rule cgroups</a b></caf\xc3\xa9></c>\n");
    expect_refused("[rule a]\nusers = '1'2", "2: users: '2' follows a closing quote");
    expect_refused("[rule a]\nusers = 1;2", "2: users: '1;2' holds a #");
    expect_refused("[rule a]\nusers = bob#old", "2: users: 'bob#old' holds a #");
    expect_refused("[rule a]\nusers = \"1, 2\n", "2: a quote (\") is not closed");
}

#define expect_bytes_refused(text, phrase)                                                         \
    cr_expect_not_null(strstr(probe_bytes(text, sizeof(text) - 1), phrase))

Test(config_syntax, bytes_that_are_not_text)
{
    expect_bytes_refused("\xff\xfe[\0b\0", "text:1: there is a NUL byte");
    expect_bytes_refused("\xfe\xff\0[\0b", "text:1: there is a NUL byte");
    expect_bytes_refused("[\0b\0r\0", "text:1: there is a NUL byte");
    expect_bytes_refused("\0[\0b\0r", "text:1: there is a NUL byte");
    expect_bytes_refused("[rule a]\nusers = 1\0, 2\n", "text:2: there is a NUL byte");
    expect_bytes_refused("\0\0\0\0\0\0", "text:1: there is a NUL byte");
    expect_refused("[broker]\nuser = \x1b[m", "2: there is a control character (0x1b)");
    expect_refused("[broker]\nuser = \xe2\x80\x9cx\xe2\x80\x9d",
                   "2: there is a character that is not");
    expect_refused("[rule a]\nusers = x\xe2\x80\x8b", "2: there is a character that is not ASCII");
}

Test(config_syntax, malformed_lines)
{
    expect_refused("[broker", "1: the section's header lacks its ']'");
    expect_refused("[broker] user = x", "1: 'user = x' follows the header");
    expect_refused("[]", "1: '' is not a section; choose from broker, pool,");
    expect_refused("[rule]", "1: this section needs a name; write [rule NAME]");
    expect_refused("[broker x]", "1: this section takes no name");
    expect_refused("[lease a b]", "1: 'a b' cannot be a name");
    expect_refused("[broker]\n = 1", "2: expected a key before the '='");
    expect_refused("[broker]\nuser =", "2: user has no value");
    expect_refused("[rule a]\nusers = \"\" ,", "2: users: the list is empty");
    expect_refused("user = x", "1: 'user' comes before any [section]; it belongs in [broker]");
}

Test(config_syntax, suggestions)
{
    expect_refused("[defualts]", "1: 'defualts' is not a section; did you mean 'defaults'?");
    expect_refused("[defaults]\nmax_lease = 1",
                   "2: 'max_lease' is not a key of [defaults]; did you mean 'max_leases'?");
    expect_refused("[defaults]\nusers = 1",
                   "2: 'users' is not a key of [defaults]; it belongs in [rule NAME]");
    expect_refused("[defaults]\nallow = raw, kernal",
                   "2: allow: 'kernal' is not a right; did you mean 'kernel'?");
    expect_refused("[lease a]\nmode = pined",
                   "2: mode: 'pined' is not a mode; did you mean 'pinned'?");
}

Test(config_syntax, repeats)
{
    expect_reads("[broker]\nuser = x\n[defaults]\n[broker]\ntracepoints = no",
                 "user x\nno tracepoints\n");
    expect_refused("[broker]\nuser = x\n[defaults]\n[broker]\nuser = y",
                   "5: user is already set on line 2");
    expect_refused("[rule a]\nusers = 1\n[rule A]\nusers = 2", "3: [rule a] is already at text:1");
    expect_refused("[lease a]\nevents = cs\n[lease a]", "3: [lease a] is already at text:1");
    expect_refused("[aliases]\na = cs\nA = cs", "3: the alias 'A' is already at text:2");
}
