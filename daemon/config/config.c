/* SPDX-License-Identifier: MIT */
#include "daemon/config/config.h"

#include "daemon/base/cleanup.h"
#include "daemon/config/section_aliases.h"
#include "daemon/config/section_broker.h"
#include "daemon/config/section_lease.h"
#include "daemon/config/section_pool.h"
#include "daemon/config/section_rule.h"

static const struct section *const sections[SECTION_KINDS_MAX + 1] = {
    &broker_section,  &pool_section,  &defaults_section, &rule_section,
    &aliases_section, &lease_section, &metrics_section,
};

const struct section *section_at(size_t index)
{
    return sections[index];
}

static int config_parse(struct settings **settings, const struct file_list *list,
                        bool looks_up_names, struct errmsg *errmsg)
{
    struct settings *parsed = malloc(sizeof *parsed);

    if (!parsed)
        return errmsg_no_memory(errmsg);
    *parsed = SETTINGS_DEFAULT;

    struct parser parser = {sections, parsed, looks_up_names, .errmsg = errmsg};
    int error = parser_read(&parser, list);
    if (!error)
        error = standing_check_cpus(parsed, errmsg);
    if (error)
        config_free(parsed);
    else
        *settings = parsed;
    return error;
}

int config_load(struct settings **settings, const char *path, bool optional, struct errmsg *errmsg)
{
    AUTO(file_list_clear) struct file_list list = {0};
    const int error = path ? file_list_read(&list, path, optional, errmsg) : 0;

    return error ? error : config_parse(settings, &list, true, errmsg);
}

int config_load_text(struct settings **settings, const char *text, size_t length,
                     struct errmsg *errmsg)
{
    struct config_file file = {.path = "text", .text = text, .length = length};

    return config_parse(settings, &(struct file_list){&file, 1}, false, errmsg);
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
    for (size_t i = 0; i < settings->n_metrics; i++)
        event_alias_clear(&settings->metrics[i]);
    for (size_t i = 0; i < settings->n_standing; i++)
        standing_clear(&settings->standing[i]);
    free(settings->pools);
    free(settings->rules);
    free(settings->aliases);
    free(settings->metrics);
    free(settings->standing);
    free(settings->user);
    free(settings);
}
