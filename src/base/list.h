// An intrusive, circular, doubly linked list: nothing here allocates. Not thread-safe.
#ifndef AB_BASE_LIST_H
#define AB_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

// Both a list's head and the link inside each member. A link that is in no list points to itself.
typedef struct ab_list {
    struct ab_list *next, *previous;
} ab_list;

#define AB_CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

// The body may remove `link`, but no other member.
#define AB_LIST_FOR_EACH(link, head)                                                                         \
    for (ab_list * (link) = (head)->next, *link##_next = (link)->next; (link) != (head);                     \
         (link) = link##_next, link##_next = (link)->next)

static inline void ab_list_init(ab_list *list) {
    list->next = list->previous = list;
}

static inline bool ab_list_empty(const ab_list *list) {
    return list->next == list;
}

static inline void ab_list_insert_before(ab_list *position, ab_list *link) {
    link->next = position;
    link->previous = position->previous;
    position->previous->next = link;
    position->previous = link;
}

static inline void ab_list_append(ab_list *list, ab_list *link) {
    ab_list_insert_before(list, link);
}

static inline void ab_list_remove(ab_list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    ab_list_init(link);
}

// Removes and returns the first member; NULL if there is none.
static inline ab_list *ab_list_pop(ab_list *list) {
    ab_list *first = list->next;
    if (first == list)
        return NULL;
    list->next = first->next;
    first->next->previous = list;
    ab_list_init(first);
    return first;
}

#endif
