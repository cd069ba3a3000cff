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
                         struct fault *fault)
{
    if (!error)
        error = standing_check_cpus(&made->settings, fault);
    if (error)
        config_free(made);
    else
        *config = made;
    return error;
}

int config_load(struct config **config, const char *path, bool optional, struct fault *fault)
{
    AUTO(file_list_clear) struct file_list files = {0};
    struct config *made = config_new();

    if (!made)
        return fault_no_memory(fault);
    AUTO(loading_clear)
    struct loading loading = {.settings = &made->settings, .looks_up_names = true, .fault = fault};
    int error = path ? file_list_read(&files, path, optional, fault) : 0;

    for (size_t i = 0; !error && i < files.n; i++)
        error = loading_read(&loading, &files.files[i]);
    return config_finish(config, made, error, fault);
}

int config_load_text(struct config **config, const char *text, size_t length, struct fault *fault)
{
    const struct config_file file = {.path = "text", .text = text, .length = length};
    struct config *made = config_new();

    if (!made)
        return fault_no_memory(fault);
    AUTO(loading_clear) struct loading loading = {.settings = &made->settings, .fault = fault};
    return config_finish(config, made, loading_read(&loading, &file), fault);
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
