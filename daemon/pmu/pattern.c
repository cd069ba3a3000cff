/* SPDX-License-Identifier: MIT */
#include "daemon/pmu/pattern.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "daemon/base/array.h"
#include "daemon/base/cleanup.h"

static bool is_escape(const char *text)
{
    return text[0] == '\\' && text[1] && strchr(",*?[]\\", text[1]);
}

/* Returns the length of the component that `text` starts with. */
static size_t part_measure(const char *text, bool *is_wild)
{
    size_t n = 0;

    *is_wild = false;
    for (; text[n] && text[n] != '/' && text[n] != ','; n++) {
        if (is_escape(text + n))
            n++;
        else if (strchr("*?[", text[n]))
            *is_wild = true;
    }
    return n;
}

static char *part_spell(const char *text, size_t length, bool is_wild)
{
    char *spelling = calloc(2 * length + 1, 1), *end = spelling;

    for (size_t i = 0; spelling && i < length; i++) {
        if (is_wild && text[i] == '\\')
            *end++ = '\\';
        if (is_escape(text + i))
            i++;
        *end++ = text[i];
    }
    return spelling;
}

static int path_add_part(struct pattern_path *path, const char *text, size_t length, bool is_wild,
                         struct errmsg *errmsg)
{
    if (length == 2 && strncmp(text, "..", 2) == 0)
        return errmsg_set(errmsg, -EINVAL,
                          "a cgroup pattern cannot have '..'; give the path from the top down");
    if (path->n_parts == CGROUP_DEPTH_MAX)
        return errmsg_set(errmsg, -E2BIG,
                          "a path in the cgroup pattern is more than %d levels deep; name a cgroup "
                          "higher up, which counts those below it",
                          CGROUP_DEPTH_MAX);
    const bool is_recursive = length == 2 && strncmp(text, "**", 2) == 0;

    if (!is_recursive && memmem(text, length, "**", 2) && !memchr(text, '\\', length))
        return errmsg_set(errmsg, -EINVAL,
                          "in a cgroup pattern ** must stand alone between slashes, as in a/**/b*");
    if (!ARRAY_GROW(path->parts, path->n_parts))
        return errmsg_no_memory(errmsg);

    char *spelling = part_spell(text, length, is_wild);
    if (!spelling)
        return errmsg_no_memory(errmsg);
    path->parts[path->n_parts++] = (struct pattern_part){spelling, is_wild, is_recursive};
    path->is_wild |= is_wild;
    if (!is_wild && strlen(spelling) > NAME_MAX)
        return errmsg_set(errmsg, -E2BIG, "the cgroup name '%.40s...' is longer than %d bytes",
                          spelling, NAME_MAX);
    return 0;
}

/* Parses one path, and leaves `*text` at the comma or the end. */
static int path_parse(struct pattern_path *path, const char **text, size_t *wild_bytes,
                      struct errmsg *errmsg)
{
    while (**text && **text != ',') {
        bool is_wild;
        const char *start = *text;
        const size_t length = part_measure(start, &is_wild);

        *text += length + (start[length] == '/');
        if (length == 0 || (length == 1 && *start == '.'))
            continue;
        *wild_bytes += is_wild ? length : 0;
        if (*wild_bytes > PATTERN_WILD_MAX)
            return errmsg_set(errmsg, -E2BIG,
                              "the names with wildcards in the cgroup pattern come to more than %d "
                              "bytes; use fewer, or split the lease",
                              PATTERN_WILD_MAX);
        const int error = path_add_part(path, start, length, is_wild, errmsg);
        if (error)
            return error;
    }
    return 0;
}

static int pattern_add_paths(struct pattern *pattern, const char *text, struct errmsg *errmsg)
{
    size_t wild_bytes = 0;

    do {
        if (!*text || *text == ',')
            return errmsg_set(errmsg, -EINVAL,
                              "the cgroup pattern has an empty path; remove the extra comma");
        if (pattern->n_paths == PATTERN_PATHS_MAX)
            return errmsg_set(errmsg, -E2BIG,
                              "the cgroup pattern has more than %d paths; use wildcards",
                              PATTERN_PATHS_MAX);
        if (!ARRAY_GROW(pattern->paths, pattern->n_paths))
            return errmsg_no_memory(errmsg);

        struct pattern_path *path = &pattern->paths[pattern->n_paths++];
        *path = (struct pattern_path){
            .first = path == pattern->paths ? 0 : path[-1].first + path[-1].n_parts};
        const int error = path_parse(path, &text, &wild_bytes, errmsg);
        if (error)
            return error;
    } while (*text++);
    return 0;
}

int pattern_parse(struct pattern *pattern, const char *text, struct errmsg *errmsg)
{
    *pattern = (struct pattern){0};
    if (strlen(text) > PATTERN_TEXT_MAX)
        return errmsg_set(errmsg, -E2BIG,
                          "the cgroup pattern is longer than %d bytes; use wildcards",
                          PATTERN_TEXT_MAX);

    const int error = pattern_add_paths(pattern, *text ? text : "/", errmsg);
    if (error)
        pattern_clear(pattern);
    return error;
}

void pattern_clear(struct pattern *pattern)
{
    for (size_t i = 0; i < pattern->n_paths; i++) {
        for (unsigned j = 0; j < pattern->paths[i].n_parts; j++)
            free(pattern->paths[i].parts[j].text);
        free(pattern->paths[i].parts);
    }
    free(pattern->paths);
    *pattern = (struct pattern){0};
}

int pattern_check(const char *text, struct errmsg *errmsg)
{
    AUTO(pattern_clear) struct pattern pattern = {0};

    return pattern_parse(&pattern, text, errmsg);
}

/* Records that the directory has matched the parts of `path` before `part`. */
static void match_add(struct pattern_match *match, const struct pattern_path *path, unsigned part)
{
    match->matches |= part == path->n_parts;
    for (; part < path->n_parts; part++) {
        match->may_match_below = true;
        match->next[(path->first + part) / 64] |= UINT64_C(1) << (path->first + part) % 64;
        if (!path->parts[part].is_recursive)
            break;
    }
}

void pattern_match_base(const struct pattern *pattern, struct pattern_match *match)
{
    *match = (struct pattern_match){0};
    for (size_t i = 0; i < pattern->n_paths; i++)
        match_add(match, &pattern->paths[i], 0);
}

bool pattern_match_child(const struct pattern *pattern, const struct pattern_match *parent,
                         const char *name, struct pattern_match *match)
{
    *match = (struct pattern_match){0};
    for (const struct pattern_path *path = pattern->paths; path < pattern->paths + pattern->n_paths;
         path++) {
        for (unsigned p = 0; p < path->n_parts; p++) {
            const struct pattern_part *part = &path->parts[p];

            if (!(parent->next[(path->first + p) / 64] >> (path->first + p) % 64 & 1))
                continue;
            if (part->is_recursive)
                match_add(match, path, p);
            if ((part->is_wild ? fnmatch(part->text, name, 0) : strcmp(part->text, name)) == 0)
                match_add(match, path, p + 1);
        }
    }
    return match->matches || match->may_match_below;
}
