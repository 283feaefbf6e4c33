/* SPDX-License-Identifier: MIT */

/* Arrays that grow. They start zeroed, and their items are freed with free(). */

#pragma once

#include "client/shmctl/memory.h"

#define ARRAY_OF(type)                   \
        struct {                         \
                __typeof__(type) *items; \
                size_t n;                \
        }

/* The rest of the arguments are the new item. */
#define ARRAY_APPEND(array, ...)                                                       \
        do {                                                                           \
                (array)->items = array_make_room((array)->items, (array)->n,           \
                                                 sizeof(__typeof__(*(array)->items))); \
                (array)->items[(array)->n++] = __VA_ARGS__;                            \
        } while (false)

#define ARRAY_SORT_FROM(array, first, compare)                                        \
        ((array)->n > (first) ? qsort((array)->items + (first), (array)->n - (first), \
                                      sizeof(__typeof__(*(array)->items)), compare)   \
                              : (void)0)
#define ARRAY_SORT(array, compare) ARRAY_SORT_FROM(array, 0, compare)
#define ARRAY_SEARCH(array, key, compare)                                                     \
        ((array)->n > 0                                                                       \
                 ? bsearch(key, (array)->items, (array)->n, sizeof(*(array)->items), compare) \
                 : NULL)

/* Declares @item, a pointer. */
#define ARRAY_FOREACH(item, array)                                 \
        for (__typeof__(*(array)->items) *(item) = (array)->items; \
             (item) && (item) < (array)->items + (array)->n; (item)++)

/* The capacity is @n rounded up to a power of two. */
static inline void *array_make_room(void *items, size_t n, size_t size) {
        return n == 0 || is_power_of_two(n) ? or_exit(reallocarray(items, n ? 2 * n : 1, size))
                                            : items;
}

/* For items that start with a uint64_t. */
static inline int compare_first_u64(const void *a, const void *b) {
        return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}
