/* SPDX-License-Identifier: MIT */
#include "daemon/config/config.h"

#include "daemon/base/cleanup.h"
#include "daemon/config/files.h"
#include "daemon/config/loading.h"
#include "daemon/config/sections.h"

static struct config *config_new(void)
{
    struct config *config = malloc(sizeof *config);

    if (config)
        config->settings = SETTINGS_DEFAULT;
    return config;
}

static int config_finish(struct config **config, struct config *made, int error,
                         struct errmsg *errmsg)
{
    if (!error)
        error = standing_check_cpus(&made->settings, errmsg);
    if (error)
        config_free(made);
    else
        *config = made;
    return error;
}

int config_load(struct config **config, const char *path, bool optional, struct errmsg *errmsg)
{
    AUTO(file_list_clear) struct file_list files = {0};
    struct config *made = config_new();

    if (!made)
        return errmsg_no_memory(errmsg);
    AUTO(loading_clear)
    struct loading loading = {
        .settings = &made->settings, .looks_up_names = true, .errmsg = errmsg};
    int error = path ? file_list_read(&files, path, optional, errmsg) : 0;

    for (size_t i = 0; !error && i < files.n; i++)
        error = loading_read(&loading, &files.files[i]);
    return config_finish(config, made, error, errmsg);
}

int config_load_text(struct config **config, const char *text, size_t length, struct errmsg *errmsg)
{
    const struct config_file file = {.path = "text", .text = text, .length = length};
    struct config *made = config_new();

    if (!made)
        return errmsg_no_memory(errmsg);
    AUTO(loading_clear) struct loading loading = {.settings = &made->settings, .errmsg = errmsg};
    return config_finish(config, made, loading_read(&loading, &file), errmsg);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    struct settings *settings = &config->settings;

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
    free(config);
}
