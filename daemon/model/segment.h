/* SPDX-License-Identifier: MIT */

/* Segments, the pieces of memory that the keeper makes, and sessions' mappings of them. */

#pragma once

#include "daemon/model/heap.h"

#define PACKED_SEGMENT_MAX (64 * MIB)

/* Ties the one buffer of a set's segment to its version. */
struct member {
        struct tree_node node;
        struct version *version; /* NULL if it has none */
        struct buffer *buffer;
        uint64_t published_by; /* the number of the last group that was about to publish it */
};

#define GUARD_WRITERS_MAX 8

struct guard_writer {
        uint32_t pid, uid;
        char name[32];
};

/* What is remembered about a guarded buffer, to name its writers if its canary is damaged. It
 * belongs to the segment, because the last check comes after the buffer has gone. */
struct guard {
        uint64_t seed;         /* of the canary */
        uint64_t offset, size; /* of the buffer in its segment */
        uint64_t guard_size;   /* of the inaccessible range on each side of the segment */

        uint64_t buffer; /* 0 until a client has it */
        char label[PROTO_LABEL_MAX + 1];
        struct guard_writer
                writers[GUARD_WRITERS_MAX]; /* the one who allocated it, then the latest */
        uint32_t n_writers;
        bool has_more_writers;
        bool counted, reported; /* its damage: by this front end; in the log */
};

struct segment {
        struct tree_node node;
        struct heap *heap;
        struct list heap_link;
        /* If its set is parked: the heap on the host that has its memory. Who may reach it still
         * goes by the set's. */
        struct heap *parked_in;
        struct user *user; /* whose allocation caused it */
        struct {
                struct charge count, table, canary;
        } charges;
        uint64_t size, alignment;
        struct segment_flags flags;
        enum {
                SEGMENT_PLANNED,
                SEGMENT_CREATING,
                SEGMENT_READY,
                SEGMENT_DYING
        } state;
        bool wants_handle; /* a client is about to map it */
        bool is_unwanted;  /* it is being created in vain, and counts as dying already */
        bool is_lost;      /* its memory went with a driver process, so it is on no account */

        struct span span;                 /* if packed */
        struct guard *guard;              /* if guarded */
        struct hal_handle *fabric_handle; /* if it can be shared with other servers */
        struct member member;             /* if a set's */
        bool has_slots;                   /* a channel keeps its one buffer */

        size_t n_buffers; /* with those that are being prepared */
        struct list attachments;
        struct list idle_link;
        uint64_t idle_since;
        struct allocation
                *allocation; /* that caused it; valid while it is being made for that alone */
        struct move *move;   /* that is filling it */
        struct timer timer;
};

/* A session's mapping of a segment. */
struct attachment {
        struct tree_node node; /* in the session */
        struct session *session;
        struct segment *segment;
        struct list segment_link;
        struct charge charge;
        uint32_t n_grants;
        bool has_access[2]; /* read-only, writable: hints that spare a grant */
};

/* NULL without memory. @guard is copied if @flags say that there is one. */
struct segment *segment_new(struct model *model, uint64_t id, struct heap *heap, struct user *user,
                            uint64_t size, uint64_t alignment, struct segment_flags flags,
                            const struct guard *guard);
/* It must have no buffers. */
void segment_free(struct model *model, struct segment *segment);
/* For a new one. @host may be NULL. */
void segment_set_parked_in(struct segment *segment, struct heap *host);
int segment_set_fabric_handle(struct segment *segment, const struct hal_handle *handle);

/* The keeper has given it back, or could not make it. */
void segment_destroyed(struct model *model, struct segment *segment);
/* The keeper could not start on destroying it, so it is asked again shortly. */
void segment_destroy_later(struct model *model, struct segment *segment);

/* Frees or destroys @segment if nothing needs it. Returns true if it is kept idle instead. */
bool segment_release_if_unused(struct model *model, struct segment *segment);
/* The same for one that will get no further buffer. */
void segment_give_up(struct model *model, struct segment *segment);
/* It takes no more buffers, and may be gone on return. */
void segment_retire(struct model *model, struct segment *segment);
/* Takes it off the accounts, and retires it. */
void segment_lose(struct model *model, struct segment *segment);
void segment_set_idle(struct segment *segment, bool idle);
/* Destroys the idle segments of @device, and only those of @heap unless that is NULL. */
void segments_reclaim(struct model *model, struct device *device, const struct heap *heap);

/* Finds the attachment or adds one without grants. NULL without memory. */
struct attachment *attachment_get(struct model *model, struct session *session,
                                  struct segment *segment);
void attachment_free(struct model *model, struct attachment *attachment);
int attachment_grant(struct model *model, struct session *session, struct segment *segment,
                     bool writable);
/* Takes back up to @n_grants. An unknown segment is fine: on the host, a mapping outlives it. */
void attachment_drop(struct model *model, struct session *session, uint64_t id, uint32_t n_grants);

/* The heap on whose device and accounts its memory is. */
static inline struct heap *segment_home(const struct segment *segment) {
        return segment->parked_in ?: segment->heap;
}

/* -ESTALE if it is lost. */
static inline int segment_check(const struct segment *segment, struct error *error) {
        return segment->is_lost ? fail(error, -ESTALE, "%s", segment->heap->device->loss) : 0;
}

/* Only where a mapping pins memory does an attachment matter after a restart. A parked copy
 * is kept likewise, since its set may come back while it is read. */
static inline bool segment_is_pinned_by_mappings(const struct segment *segment) {
        return segment->parked_in || device_has(segment->heap->device, HAL_MAPPINGS_PIN);
}

/* Whether the keeper makes its pages. Otherwise each counts for the process that first touches it.
 */
static inline bool segment_is_backed(const struct segment *segment) {
        return segment->parked_in || segment->heap->tenant ||
               segment->heap->origin == HEAP_CONFIGURED || segment->heap->origin == HEAP_REQUESTED;
}

static inline bool segment_wants_fabric(const struct segment *segment) {
        return segment->flags.dedicated && segment->heap->settings.flags.fabric &&
               device_has(segment_home(segment)->device, HAL_FABRIC);
}
