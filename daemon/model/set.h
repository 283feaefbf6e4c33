/* SPDX-License-Identifier: MIT */

/*
 * Sets. A draft is only the right to build the next version: its buffers are ordinary references of
 * the builder until the commit, so they go with it if it dies. The table of entries is one more
 * buffer, in host memory, which the daemon seals and hands out but never reads.
 */

#pragma once

#include "daemon/model/buffer.h"
#include "daemon/model/group.h"

/* A name in a heap. It exists while it has a version or a draft. */
struct set {
        const char *name; /* first, so that a pointer to a name can stand for a set in a search */
        struct heap *heap;
        struct version *newest, *draft;
        struct list versions; /* with the draft */
};

struct version {
        struct tree_node node;
        struct set *set;
        struct list set_link;
        struct user *user; /* who built it */
        struct charge charge;
        uint64_t number; /* 0 for a draft */
        uint64_t n_entries, size;
        bool writable;
        bool is_sealing; /* a draft whose commit has been accepted */
        /* NULL if a build made it. Otherwise it was published on purpose, and this is the
         * fingerprint of the build that it follows, or empty. */
        char *follows;
        struct membership membership;

        struct tree members; /* its segments' members, by buffer id */
        struct buffer *table;
        struct list openings;
        uint64_t n_writers;

        struct list heap_link;
        struct transit *transit; /* while it is being parked or brought back */
        size_t n_claims;         /* that want it on its card */
        struct error *refusal;   /* why it could not be parked the last time, or NULL */
        uint64_t next_parking;   /* until then, only a request tries that again */
        uint64_t parking_delay;

        char fingerprint[];
};

/* All of one session's references to one version. */
struct opening {
        struct tree_node node; /* in the session */
        struct session *session;
        struct version *version;
        struct list version_link;
        struct charge charge;
        uint32_t n_references[2]; /* read-only, writable */
        uint64_t n_unmapped;      /* of those, how many surely have SHMC_NO_MAP */
};

struct set *set_find(const struct heap *heap, const char *name);

/* NULL without memory. The caller makes it the set's draft or newest version. */
struct version *version_new(struct model *model, uint64_t id, struct heap *heap, const char *name,
                            const char *fingerprint, const char *follows, struct user *user);
/* Leaves its buffers alone. */
void version_free(struct model *model, struct version *version);
/* Frees it, and its buffers with it, unless it is the newest or is open. */
void version_free_if_unused(struct model *model, struct version *version);
void version_add_member(struct model *model, struct version *version, struct buffer *buffer);
void version_remove_member(struct model *model, struct version *version, struct buffer *buffer);
/* As buffer_move(). */
void version_move_member(struct model *model, struct buffer *buffer, struct segment *segment);

static inline bool version_is_parked(const struct version *version) {
        const struct member *member = TREE_FROM(&version->members, 0, struct member);

        return member && member->buffer->segment->parked_in;
}

/* Whether its session has the version mapped, or may be about to. */
static inline bool opening_maps(const struct opening *opening) {
        return (uint64_t)opening->n_references[false] + opening->n_references[true] >
               opening->n_unmapped;
}

static inline bool version_gets_sealed(const struct version *version) {
        return !version->writable && device_has(version->set->heap->device, HAL_ENFORCES_READ_ONLY);
}

/* Sets the number of references. 0 for both ends the opening, and nothing else. */
int opening_set(struct model *model, struct session *session, struct version *version,
                uint32_t n_read_only, uint32_t n_writable);
/* Ends one reference, and ignores an unknown one. @is_mapped if it is known to lack SHMC_NO_MAP. */
void opening_close(struct model *model, struct session *session, uint64_t version, bool writable,
                   bool is_mapped);
/* Ends all its references. */
void opening_drop(struct model *model, struct opening *opening);
/* -ESTALE unless @session has that version open. */
int opening_find_version(const struct session *session, uint64_t id, struct version **ret,
                         struct error *error);
/* -ESTALE unless @session holds the buffer or has its set open, -EACCES if only read-only. */
int reference_find(const struct model *model, const struct session *session,
                   const struct msg_reference *reference, struct buffer **ret, struct error *error);
