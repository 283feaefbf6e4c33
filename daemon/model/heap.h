/* SPDX-License-Identifier: MIT */
#pragma once

#include "daemon/model/device.h"
#include "daemon/model/pool.h"
#include "daemon/model/waitlist.h"

#define HEAP_NAME_SIZE 96 /* enough for "UID@DEVICE" too */

/* The values are saved. */
enum heap_origin {
        HEAP_OWN,
        HEAP_CONFIGURED,
        HEAP_REQUESTED,
        HEAP_TABLES,
        N_HEAP_ORIGINS
};

struct heap {
        char name[HEAP_NAME_SIZE]; /* first, so that a name can stand for a heap in a search */
        struct tree_node node;
        struct device *device;
        enum heap_origin origin;
        struct heap_settings settings;
        bool removed; /* it has lost its name, and goes with its last segment */

        struct list segments;
        struct pool pool;
        uint64_t reserved, dying, packed; /* bytes in segments; the last is part of the first */
        uint64_t used, n_buffers, n_segments;
        uint64_t n_unclaimed, unclaimed; /* one-time tokens that can be imported; their sizes */
        struct heap_counters counters;

        uint64_t n_sampled, sampled_overhead; /* of the live guards that sampling added */
        uint64_t sample_position, sample_choice;

        void *sets; /* for tsearch() */

        size_t n_allocations;
        struct waitlist waitlist;
};

/* NULL without memory. The name is free unless @removed. The caller saves the heap. */
struct heap *heap_new(struct model *model, uint64_t id, const char *name, struct device *device,
                      bool removed);
/* It has no segments. */
void heap_free(struct model *model, struct heap *heap);
struct heap *heap_find(const struct model *model, const char *name);
/* Frees the name for another heap. */
void heap_unname(struct model *model, struct heap *heap);

/* The heap that a client's argument means, with its device ready. An own heap is made on first use.
 * @name gets the full name as soon as that is known, for the log. */
int heap_resolve(struct model *model, struct session *session, const char *argument,
                 char name[HEAP_NAME_SIZE], struct heap **ret, struct error *error);
int heap_create(struct model *model, const struct session *session,
                const struct msg_heap_create *request, struct error *error);
int heap_remove(struct model *model, const struct session *session, const char *argument,
                struct error *error);

/* For configure.c. @by is NULL for the configuration. */
void heap_announce(struct model *model, const struct heap *heap, const struct session *by,
                   const char *message_id, const char *verb);
void heap_retire_segments(struct model *model, struct heap *heap);
void heap_discard(struct model *model, struct heap *heap, const struct session *by);

static inline bool heap_is_in_use(const struct heap *heap) {
        return heap->n_buffers > 0 || heap->n_allocations > 0 || heap->sets;
}

/* The ceiling of heap->reserved; 0 until the device is ready. */
uint64_t heap_max_size(const struct heap *heap);
/* The MAY_* bits. */
unsigned heap_permissions(const struct model *model, const struct heap *heap,
                          const struct session *session);
/* -EACCES unless @session has @permission. @action completes "may not ...". */
int heap_check_access(const struct model *model, const struct heap *heap,
                      const struct session *session, unsigned permission, const char *action,
                      struct error *error);
