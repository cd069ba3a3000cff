/* SPDX-License-Identifier: MIT */
#include "client/cli/record/tracing_data.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void add_file(struct blob *out, const char *text)
{
    blob_add_64(out, strlen(text));
    blob_add(out, text, strlen(text));
}

/* Some fields point at the kernel's constant strings. Only root can read their table. */
static void add_printk_formats(struct blob *out)
{
    FILE *file = fopen("/sys/kernel/tracing/printk_formats", "re");
    char *text = NULL;
    size_t capacity = 0;
    const ssize_t read = file ? getdelim(&text, &capacity, '\0', file) : 0;
    const uint32_t size = read > 0 ? (uint32_t)read : 0;

    blob_add_32(out, size);
    blob_add(out, text, size);
    free(text);
    if (file)
        fclose(file);
}

void tracing_data_add(struct blob *out, const struct pmuc_encoding *events, size_t n_events)
{
    static const char magic[] = "\027\010\104tracing0.6";
    const struct pmuc_encoding *first = NULL;
    uint32_t count = 0;

    for (size_t i = 0; i < n_events; i++)
        if (*events[i].format && count++ == 0)
            first = &events[i];
    if (!first)
        return;
    blob_add(out, magic, sizeof magic);
    blob_add(out, (const uint8_t[]){0 /* little-endian */, sizeof(long)}, 2);
    blob_add_32(out, (uint32_t)sysconf(_SC_PAGESIZE));
    blob_add(out, "header_page", sizeof "header_page");
    add_file(out, first->header_page);
    blob_add(out, "header_event", sizeof "header_event");
    add_file(out, first->header_event);
    blob_add_32(out, 0); /* ftrace's own events */
    /* A system may be listed more than once, so each event gets an entry to itself. */
    blob_add_32(out, count);
    for (const struct pmuc_encoding *event = first; event < events + n_events; event++) {
        if (!*event->format)
            continue;
        blob_add(out, event->tracepoint, strcspn(event->tracepoint, ":"));
        blob_add(out, "", 1);
        blob_add_32(out, 1);
        add_file(out, event->format);
    }
    blob_add_32(out, 0); /* kallsyms */
    add_printk_formats(out);
    blob_add_64(out, 0); /* ftrace's saved command names */
}
