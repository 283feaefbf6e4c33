/* SPDX-License-Identifier: MIT */

/* An intrusive circular list. One type serves as head and as link; both start with list_init(). */

#pragma once

#include "base/util.h"

struct list {
        struct list *next, *previous;
};

static inline void list_init(struct list *list) {
        list->next = list->previous = list;
}

/* For a link: whether it is on no list. */
static inline bool list_is_empty(const struct list *list) {
        return list->next == list;
}

/* Does nothing to a link that is on no list. */
static inline void list_remove(struct list *link) {
        link->previous->next = link->next;
        link->next->previous = link->previous;
        list_init(link);
}

/* For a new link, which needs no list_init(). */
static inline void list_add(struct list *head, struct list *link) {
        link->next = head;
        link->previous = head->previous;
        head->previous->next = link;
        head->previous = link;
}

/* Takes @link off whichever list it is on. */
static inline void list_append(struct list *head, struct list *link) {
        list_remove(link);
        list_add(head, link);
}

static inline void list_prepend(struct list *head, struct list *link) {
        list_remove(link);
        list_append(head->next, link);
}

/* Moves everything on @from to the end of @head. */
static inline void list_splice(struct list *head, struct list *from) {
        if (list_is_empty(from))
                return;
        from->next->previous = head->previous;
        from->previous->next = head;
        head->previous->next = from->next;
        head->previous = from->previous;
        list_init(from);
}

static inline struct list *list_after(const struct list *head, const struct list *link) {
        return link->next == head ? NULL : link->next;
}

#define LIST_FIRST(head, type, member) CONTAINER_OF(list_after(head, head), type, member)

/* Declares @item. The body may remove @item, but no other. */
#define LIST_FOREACH(type, item, head, member)                                                    \
        for (__typeof__(type) *item##_next, *(item) = LIST_FIRST(head, type, member);             \
             (item) &&                                                                            \
             (item##_next = CONTAINER_OF(list_after(head, &(item)->member), type, member), true); \
             (item) = item##_next)
