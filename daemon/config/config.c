/* SPDX-License-Identifier: MIT */
#include "daemon/config/config.h"

#include "daemon/base/cleanup.h"
#include "daemon/config/files.h"
#include "daemon/config/loading.h"
#include "daemon/config/sections.h"

static struct settings *settings_new(void)
{
    struct settings *settings = malloc(sizeof *settings);

    if (settings)
        *settings = SETTINGS_DEFAULT;
    return settings;
}

static int config_finish(struct settings **settings, struct settings *made, int error,
                         struct errmsg *errmsg)
{
    if (!error)
        error = standing_check_cpus(made, errmsg);
    if (error)
        config_free(made);
    else
        *settings = made;
    return error;
}

int config_load(struct settings **settings, const char *path, bool optional, struct errmsg *errmsg)
{
    AUTO(file_list_clear) struct file_list files = {0};
    struct settings *made = settings_new();

    if (!made)
        return errmsg_no_memory(errmsg);
    AUTO(loading_clear)
    struct loading loading = {.settings = made, .looks_up_names = true, .errmsg = errmsg};
    int error = path ? file_list_read(&files, path, optional, errmsg) : 0;

    for (size_t i = 0; !error && i < files.n; i++)
        error = loading_read(&loading, &files.files[i]);
    return config_finish(settings, made, error, errmsg);
}

int config_load_text(struct settings **settings, const char *text, size_t length,
                     struct errmsg *errmsg)
{
    const struct config_file file = {.path = "text", .text = text, .length = length};
    struct settings *made = settings_new();

    if (!made)
        return errmsg_no_memory(errmsg);
    AUTO(loading_clear) struct loading loading = {.settings = made, .errmsg = errmsg};
    return config_finish(settings, made, loading_read(&loading, &file), errmsg);
}

void config_free(struct settings *settings)
{
    if (!settings)
        return;
    for (size_t i = 0; i < settings->n_pools; i++)
        free(settings->pools[i].headroom);
    rule_clear(&settings->defaults);
    for (size_t i = 0; i < settings->n_rules; i++)
        rule_clear(&settings->rules[i]);
    for (size_t i = 0; i < settings->n_aliases; i++)
        event_alias_clear(&settings->aliases[i]);
    for (size_t i = 0; i < settings->n_standing; i++)
        standing_clear(&settings->standing[i]);
    free(settings->pools);
    free(settings->rules);
    free(settings->aliases);
    free(settings->standing);
    free(settings->user);
    free(settings);
}
