/* SPDX-License-Identifier: MIT */
#include "daemon/lease/sample_format.h"

#include <sys/param.h>

#include "daemon/policy/check.h"

enum {
    STACK_SIZE_DEFAULT = 8192,
    CALL_GRAPH_FIELDS = PMUC_SAMPLE_CALLCHAIN | PMUC_SAMPLE_USER_STACK,
};

static size_t event_list_leader(const struct event_list *list, size_t index)
{
    while (index && list->events[index - 1].group == list->events[index].group)
        index--;
    return index;
}

/* Intel's `slots` must lead a top-down group but cannot sample, so as in perf the next event does.
 */
static size_t event_list_sampler(const struct event_list *list, size_t leader)
{
    const struct event_part *part = list->events[leader].parts;
    const struct alias *slots = part->source ? source_find_alias(part->source, "slots") : NULL;

    return leader + (slots && leader + 1 < list->n_events &&
                     list->events[leader + 1].group == list->events[leader].group &&
                     source_encode_alias(part->source, slots).config == part->encoding.config);
}

/* A tracepoint that is given by its number or by an alias has no name to find its format by. */
static bool event_names_tracepoint(const struct event *event)
{
    return event->parts->encoding.type == PERF_TYPE_TRACEPOINT && !event->raw &&
           memchr(event->text, ':', event->bare_length);
}

bool event_traces_system_call(const struct event *event)
{
    return strncmp(event->text, "syscalls:", strlen("syscalls:")) == 0 ||
           strncmp(event->text, "raw_syscalls:", strlen("raw_syscalls:")) == 0;
}

static uint32_t event_sample_fields(const struct event *event, uint32_t fields)
{
    if (!event_names_tracepoint(event))
        fields &= ~(uint32_t)PMUC_SAMPLE_RAW;
    if (event->sampling.call_graph)
        fields &= ~(uint32_t)CALL_GRAPH_FIELDS;
    if (event->sampling.call_graph == CALL_GRAPH_DWARF)
        return fields | CALL_GRAPH_FIELDS;
    return fields | (event->sampling.call_graph > CALL_GRAPH_NONE ? PMUC_SAMPLE_CALLCHAIN : 0);
}

struct sample_format sample_format_of(const struct pmuc_request *request,
                                      const struct event_list *list, size_t index)
{
    const struct event *event = &list->events[index];
    const struct sampling_terms *terms = &event->sampling;
    const uint32_t type = event->parts->encoding.type;
    const size_t leader = event_list_leader(list, index);
    const bool is_read = list->events[leader].samples_group;
    struct sample_format format = {
        .fields = event_sample_fields(event, request->sample_fields),
        .leader = (uint32_t)(is_read ? event_list_sampler(list, leader) : index),
    };

    if (terms->period || terms->frequency) {
        format.period = terms->period;
        format.frequency = (uint32_t)MIN(terms->frequency, UINT32_MAX);
    } else if (format.leader != index) {
        return (struct sample_format){.leader = format.leader};
    } else if ((format.fields & PMUC_SAMPLE_EVERY_HIT) &&
               (type == PERF_TYPE_TRACEPOINT || type == PERF_TYPE_BREAKPOINT)) {
        format.period = 1;
    } else {
        format.period = request->sample_period;
        format.frequency = request->sample_frequency;
    }
    if (is_read && format.leader == index)
        format.fields |= PMUC_SAMPLE_COUNTS;
    if (format.fields & PMUC_SAMPLE_CALLCHAIN)
        format.max_stack = terms->max_stack ? (uint32_t)terms->max_stack : request->max_stack;
    if (format.fields & PMUC_SAMPLE_USER_STACK)
        format.stack_size = terms->stack_size     ? (uint32_t)roundup(terms->stack_size, 8UL)
                            : request->stack_size ? request->stack_size
                                                  : STACK_SIZE_DEFAULT;
    return format;
}

struct sample_format sample_formats_union(const struct pmuc_request *request,
                                          const struct event_list *list)
{
    struct sample_format all = {0};

    for (size_t e = 0; request_samples(request) && e < list->n_events; e++) {
        const struct sample_format format = sample_format_of(request, list, e);

        all.fields |= format.fields;
        all.stack_size = MAX(all.stack_size, format.stack_size);
    }
    return all;
}

/*
 * When one software event fires for several listeners, the kernel can give all their samples the
 * first one's id. Samples that differ in layout could then not be decoded.
 */
static int sample_format_check_twins(const struct pmuc_request *request,
                                     const struct event_list *list, size_t index,
                                     struct errmsg *errmsg)
{
    const struct encoding *encoding = &list->events[index].parts->encoding;
    const struct sample_format format = sample_format_of(request, list, index);

    for (size_t e = 0; encoding_fires_in_software(encoding) && e < index; e++) {
        const struct encoding *other = &list->events[e].parts->encoding;

        if (other->type != encoding->type || other->config != encoding->config)
            continue;
        const struct sample_format twin = sample_format_of(request, list, e);
        if (sample_format_has_rate(&format) && sample_format_has_rate(&twin) &&
            (twin.fields != format.fields || twin.period != format.period))
            return errmsg_set(errmsg, -EINVAL,
                              "%.200s and %.200s are one event, whose samples the kernel does not "
                              "tell apart; give both the same terms, or sample it once",
                              list->events[e].name, list->events[index].name);
    }
    return 0;
}

int sample_formats_check(const struct pmuc_request *request, const struct event_list *list,
                         struct errmsg *errmsg)
{
    int error = 0;

    for (size_t e = 0; !error && e < list->n_events; e++) {
        const struct event *event = &list->events[e];
        const struct sample_format format = sample_format_of(request, list, e);

        if (event->samples_group && !list->events[event_list_leader(list, e)].samples_group)
            return errmsg_set(errmsg, -EINVAL,
                              "%.200s has :S but does not lead its group; put it first, or put :S "
                              "after the braces",
                              event->name);
        if (format.max_stack > SAMPLE_FRAMES_MAX)
            return errmsg_set(errmsg, -EINVAL,
                              "a call chain has at most %d frames, not %u; lower max-stack",
                              SAMPLE_FRAMES_MAX, format.max_stack);
        if (format.stack_size && !USER_REGS_MASK)
            return errmsg_set(errmsg, -EOPNOTSUPP,
                              "user stacks are sampled only on x86-64 and arm64; use frame "
                              "pointers");
        error = sample_format_check_twins(request, list, e, errmsg);
    }
    return error;
}
