/* SPDX-License-Identifier: MIT */
/* Which files are read, in what order, and how they combine. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/config/files.h"
#include "tests/unit/config-probe.h"

static char root[] = "/tmp/pmubroker-config-XXXXXX";

static void enter(void)
{
    cr_assert_not_null(mkdtemp(root));
    cr_assert_eq(chdir(root), 0);
    cr_assert_eq(mkdir("conf.d", 0700), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static void leave(void)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");

    cr_assert_not_null(file);
    fputs(text, file);
    cr_assert_eq(fclose(file), 0);
}

static const char *load(const char *path, bool optional)
{
    static struct errmsg errmsg;
    struct settings *settings;

    return config_load(&settings, path, optional, &errmsg) ? errmsg.text : probe_take(settings);
}

TestSuite(config_files, .init = enter, .fini = leave);

Test(config_files, conf_d_follows_in_byte_order)
{
    char path[64];

    put("main.conf", "[rule m]\nusers = 1");
    put("conf.d/a.conf", "[rule a]\nusers = 5");
    put("conf.d/B.conf", "[rule b]\nusers = 4");
    put("conf.d/9.conf", "[rule 9]\nusers = 3");
    put("conf.d/10.conf", "[rule 10]\nusers = 2");
    put("conf.d/a.conf~", "bad");
    put("conf.d/a.conf.rpmsave", "bad");
    put("conf.d/.#a.conf", "bad");
    cr_assert_eq(symlink("/dev/null", "conf.d/masked.conf"), 0);
    snprintf(path, sizeof path, "%s/main.conf", root);
    cr_assert_eq(chdir("/"), 0);
    cr_expect_str_eq(load(path, false),
                     "rule users<1>\nrule users<2>\nrule users<3>\nrule users<4>\nrule users<5>\n");
}

Test(config_files, a_later_file_overrides)
{
    put("main.conf", "[broker]\nuser = a\n[pool core]\nheadroom = 1 on 0\ncounters = 4\n"
                     "[defaults]\nallow = system\ndeny = raw, hold\nweight = 2\n"
                     "[aliases]\nx = r1\ny = r2");
    put("conf.d/a.conf", "[broker]\nuser = b\n[pool core]\nheadroom = 2 on 1\n"
                         "[defaults]\nallow = raw\nweight = 3\n[aliases]\nx = r3");
    cr_expect_str_eq(load("main.conf", false),
                     "user b\npool core counters=4 reserve=0 1@0 2@1\n"
                     "defaults +24 -80 weight=3\nalias y <r2>\nalias x <r3>\n");
}

Test(config_files, a_section_ends_with_its_file)
{
    put("main.conf", "[rule a]\nusers = 1");
    put("conf.d/a.conf", "\nallow = all");
    cr_expect_str_eq(load("main.conf", false),
                     "conf.d/a.conf:2: 'allow' comes before any [section]; it belongs in "
                     "[defaults] or [rule NAME]");
    put("conf.d/a.conf", "[rule a]\nusers = 2");
    cr_expect_str_eq(load("main.conf", false), "conf.d/a.conf:1: [rule a] is already at "
                                               "main.conf:1; merge the two, or rename one");
}

Test(config_files, the_main_file_may_be_missing)
{
    put("conf.d/a.conf", "[broker]\nuser = a");
    cr_expect_str_eq(load("main.conf", true), "user a\n");
    cr_expect_str_eq(load("main.conf", false), "cannot read main.conf: No such file or directory");
    cr_expect_str_eq(load("absent/main.conf", true), "");
    cr_expect_str_eq(load(NULL, false), "");
}

Test(config_files, paths_that_are_not_files)
{
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    cr_assert_eq(symlink("nowhere", "link"), 0);
    cr_expect_str_eq(load("pipe", true), "cannot read pipe: it is a pipe, not a regular file");
    cr_expect_str_eq(load("link", true), "cannot read link: it is a link to nothing");
    cr_assert_eq(mkdir("conf.d/a.conf", 0700), 0);
    cr_expect_str_eq(load("absent", true),
                     "cannot read conf.d/a.conf: it is a directory, not a regular file");
}

Test(config_files, size_limit)
{
    static char text[CONFIG_FILE_MAX + 2];

    snprintf(text, sizeof text, "%*s", CONFIG_FILE_MAX, "[pool p]");
    put("main.conf", text);
    cr_expect_str_eq(load("main.conf", false), "pool p counters=0 reserve=0\n");
    text[CONFIG_FILE_MAX] = '\n';
    put("main.conf", text);
    cr_expect_str_eq(load("main.conf", false),
                     "main.conf is larger than 1 MiB; split it into conf.d");
}

Test(config_files, an_unknown_name_matches_nobody)
{
    char line[256] = "";

    cr_redirect_stderr();
    log_set_level(LOG_LEVEL_WARNING);
    put("main.conf", "[rule a]\nusers = root\ngroups = root\n[rule b]\ngroups = \"no such group\"");
    cr_expect_str_eq(load("main.conf", false), "rule users<0> groups<0>\nrule groups\n");
    fclose(stderr);
    cr_assert_not_null(fgets(line, sizeof line, cr_get_redirected_stderr()));
    cr_expect_not_null(strstr(line, "main.conf:5: there is no group 'no such group'"), "%s", line);
}

Test(config_recipes, load_together_and_beside_the_guides_rule)
{
    char text[16384] = "[rule exporter]\nusers = 1000\nread_standing = node\n";
    size_t length = strlen(text);
    struct settings *settings;
    struct errmsg errmsg;
    glob_t files;

    cr_assert_eq(glob("etc/{recipes,slurm}/*.conf", GLOB_BRACE, NULL, &files), 0);
    for (size_t f = 0; f < files.gl_pathc; f++) {
        FILE *file = fopen(files.gl_pathv[f], "re");

        cr_assert_not_null(file);
        length += fread(text + length, 1, sizeof text - length, file);
        cr_assert(feof(file));
        fclose(file);
    }
    globfree(&files);
    cr_assert_eq(config_load_text(&settings, text, length, &errmsg), 0, "%s", errmsg.text);
    cr_assert_eq(settings->n_standing, 3);
    config_free(settings);
}
