/* SPDX-License-Identifier: MIT */
/* An intrusive, circular, doubly linked list. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct list {
    struct list *next, *previous;
};

#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

/* Initializes an empty list's head, or a link that is in no list. */
static inline void list_init(struct list *list)
{
    list->next = list->previous = list;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

/* Inserts `link` before `list`. If `list` is the head, that is the end of the list. */
static inline void list_append(struct list *list, struct list *link)
{
    link->next = list;
    link->previous = list->previous;
    list->previous->next = link;
    list->previous = link;
}

/* Joins two circular lists, neither of which has a head. */
static inline void list_join(struct list *ring, struct list *other)
{
    struct list *last = ring->previous, *other_last = other->previous;

    last->next = other;
    other->previous = last;
    other_last->next = ring;
    ring->previous = other_last;
}

/* Removes `link` from its list. This is harmless on an initialized link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Puts `link`, which is in no list, in the place of `old`. */
static inline void list_replace(struct list *old, struct list *link)
{
    list_append(old, link);
    list_remove(old);
}

#define list_item(list, link, type, field)                                                         \
    ((link) == (list) ? NULL : CONTAINER_OF(link, type, field))
#define list_first(list, type, field) list_item(list, (list)->next, type, field)

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration. */
#define list_each(item, list, type, field)                                                         \
    for (type *item = list_first(list, type, field); item;                                         \
         item = list_item(list, item->field.next, type, field))

/* The loop's body may remove `item`, but no other item. */
#define list_each_safe(item, list, type, field)                                                    \
    for (type *item = list_first(list, type, field), *item##_next;                                 \
         item && (item##_next = list_item(list, item->field.next, type, field), true);             \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
