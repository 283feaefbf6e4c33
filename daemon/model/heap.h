/* SPDX-License-Identifier: MIT */

/* Heaps: shares of a device, each with a size and an owner, group and mode. */

#pragma once

#include "daemon/model/device.h"
#include "daemon/model/pool.h"

#define HEAP_NAME_SIZE 96 /* enough for "UID@DEVICE" and "tenant:NAME@DEVICE" too */

/* The values are saved. */
enum heap_origin {
        HEAP_OWN,
        HEAP_CONFIGURED,
        HEAP_REQUESTED,
        HEAP_TABLES,
        N_HEAP_ORIGINS
};

/* The least room with which an allocation could fit. It is not sure to. */
struct needs {
        uint64_t segments; /* bytes of new segments, ... */
        uint64_t hole;     /* ... or else a hole of this size */
        uint64_t total;    /* bytes in both together */
};

/* Only waitlist.c looks inside. */
struct waitlist {
        struct list waiting;
        struct list cursor;      /* among them during a round, before the next to look at */
        struct list yielding;    /* new allocations that wait for the round */
        struct list device_link; /* on its device's waiting_heaps, unless it is woken */
        struct turn turn;
        bool is_woken;                  /* another round is due */
        unsigned n_misses;              /* failed tries in this round */
        struct needs least, least_seen; /* of all waiters; of those that this round has passed */
};

struct heap {
        char name[HEAP_NAME_SIZE]; /* first, so that a name can stand for a heap in a search */
        struct tree_node node;
        struct list other_link; /* see other_heaps in the model */
        struct device *device;
        enum heap_origin origin;
        struct heap_settings settings;
        struct tenant *tenant; /* whose own heap it is, if a tenant's */
        uint64_t last_use;     /* when that one's KeepIdle= began to count */
        bool removed;          /* it has lost its name, and goes with its last segment */
        uint64_t min_size;     /* as configured; see set-aside.h */
        struct list min_size_link;

        struct list segments;
        struct pool pool;
        uint64_t reserved, dying; /* bytes in segments, as for a device */
        uint64_t packed, idle;    /* parts of what is reserved */
        uint64_t leaving;         /* the part of what is reserved for sets that are being parked */
        uint64_t used, n_buffers, n_segments;
        uint64_t n_unclaimed, unclaimed; /* one-time tokens that can be imported; their sizes */
        struct heap_counters counters;

        uint64_t n_sampled, sampled_overhead; /* of the live guards that sampling added */
        uint64_t sample_position, sample_choice;

        void *sets, *channels; /* for tsearch() */
        struct list versions;  /* the one that was in use last is the last */

        size_t n_allocations; /* and moves of its sets */
        struct waitlist waitlist;
};

/* NULL without memory. The name is free unless @removed. */
struct heap *heap_new(struct model *model, uint64_t id, const char *name, struct device *device,
                      bool removed);
/* It must have no segments. */
void heap_free(struct model *model, struct heap *heap);
struct heap *heap_find(const struct model *model, const char *name);
void heap_name_own(const struct user *user, const struct device *device, char ret[HEAP_NAME_SIZE]);
struct heap *heap_find_own(const struct model *model, const struct user *user,
                           const struct device *device);
/* Frees the name for another heap. */
void heap_unname(struct model *model, struct heap *heap);
/* In a tenant's own heap, KeepIdle= counts from now. */
void heap_note_use(struct model *model, struct heap *heap);

static inline bool heap_is_in_use(const struct heap *heap) {
        return heap->n_buffers > 0 || heap->n_allocations > 0 || heap->sets;
}

/* The ceiling of heap->reserved; 0 until the device has been open. */
uint64_t heap_max_size(const struct heap *heap);
bool heap_is_owned_by(const struct heap *heap, const struct user *user);
/* As user_format(). */
struct id_text heap_format_owner(const struct heap *heap, const struct model *model,
                                 const struct names *names);
/* The MAY_* bits. */
unsigned heap_permissions(const struct model *model, const struct heap *heap,
                          const struct session *session);
/* -EACCES unless @session has @permission. @action completes "may not ...". */
int heap_check_access(const struct model *model, const struct heap *heap,
                      const struct session *session, unsigned permission, const char *action,
                      struct error *error);

/* The bytes of new segments that its max_size allows now. */
static inline uint64_t heap_room(const struct heap *heap) {
        return sub_saturating(heap_max_size(heap), heap->reserved + heap->dying);
}
