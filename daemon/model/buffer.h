/* SPDX-License-Identifier: MIT */

/* Buffers, and the holds and tokens that keep them. */

#pragma once

#include "daemon/model/segment.h"
#include "proto/token.h"

/* All of one session's references to one buffer. */
struct hold {
        struct tree_node node; /* in the session */
        struct session *session;
        struct buffer *buffer;
        struct list buffer_link;
        uint32_t n_references[2]; /* read-only, writable */
};

/* There can be millions, so an ordinary one is a single allocation with no byte to spare. */
struct buffer {
        struct tree_node node; /* its key is 0 while it is being prepared */
        struct segment *segment;
        struct extent extent; /* only its offset, unless it is packed */
        uint64_t size;
        /* Spares most buffers a second allocation. It is vacant while it has no session, and its
         * link heads the list of the other holds. */
        struct hold first_hold;
        struct token *first_token;
        uint32_t n_tokens, n_keeping_tokens; /* those that can be imported; those that keep it */
        uint32_t allocator_pid;
        char label[];
};

struct token {
        struct tree_node node;
        uint8_t secret[TOKEN_SECRET_SIZE];
        struct buffer *buffer;
        struct token *next, **place; /* among its buffer's; what points to it */
        struct user *user;           /* who exported it */
        uint64_t expiry;             /* on CLOCK_MONOTONIC, or NEVER */
        struct timer timer;
        struct token_flags flags;
        bool spent; /* a one-time token whose import could still be undone */
};

static inline uint64_t padded_size(const struct device *device, uint64_t size) {
        return hal_padded_size(device->info.features, size);
}

/* The room that a buffer of @size takes in a packed segment. */
static inline uint64_t packed_size(const struct device *device, uint64_t size) {
        return align_up(max_u64(padded_size(device, size), 1), device->info.alignment);
}

/* The same in a segment of its own, without guards. */
static inline uint64_t dedicated_size(const struct device *device, uint64_t size) {
        return align_up(max_u64(padded_size(device, size), 1), device->info.granularity);
}

static inline uint64_t buffer_offset(const struct buffer *buffer) {
        return buffer->extent.offset;
}

static inline const struct hold *hold_after(const struct buffer *buffer, const struct hold *hold) {
        if (!hold && buffer->first_hold.session)
                return &buffer->first_hold;
        return CONTAINER_OF(list_after(&buffer->first_hold.buffer_link,
                                       &(hold ?: &buffer->first_hold)->buffer_link),
                            struct hold, buffer_link);
}

/* Each declares @item. The body must not free it. */
#define BUFFER_FOREACH_HOLD(item, buffer) \
        for (const struct hold *(item) = NULL; ((item) = hold_after(buffer, item));)
#define BUFFER_FOREACH_TOKEN(item, buffer) \
        for (const struct token *(item) = (buffer)->first_token; (item); (item) = (item)->next)

static inline bool buffer_is_kept(const struct buffer *buffer) {
        return hold_after(buffer, NULL) || buffer->n_keeping_tokens > 0 ||
               buffer->segment->member.version || buffer->segment->has_slots;
}

/* In their segment, their allocator and their label. */
static inline bool buffers_are_alike(const struct buffer *a, const struct buffer *b) {
        return a->segment == b->segment && a->allocator_pid == b->allocator_pid &&
               *a->label == *b->label && (!*a->label || strcmp(a->label, b->label) == 0);
}

/* NULL without memory. The caller places the extent of a packed one. */
struct buffer *buffer_new(struct segment *segment, uint32_t offset, uint64_t size,
                          const char *label);
/* Gives it its id, and so makes it visible. @holder, unless NULL, gets a writable reference. */
void buffer_publish(struct model *model, struct buffer *buffer, uint64_t id,
                    struct session *holder);
/* Into another @segment of its own, with the same heap. Neither is lost. */
void buffer_move(struct model *model, struct buffer *buffer, struct segment *segment);
/* Frees its holds too. It must have no tokens. */
void buffer_free(struct model *model, struct buffer *buffer);
/* For a published one. With many tokens, that takes several turns. */
void buffer_free_if_unused(struct model *model, struct buffer *buffer);

/* Finds the hold or adds one without references. NULL without memory. */
struct hold *hold_get(struct model *model, struct session *session, struct buffer *buffer);
void hold_free(struct model *model, struct hold *hold);
/* Ends all its references. */
void hold_drop(struct model *model, struct hold *hold);

int reference_take(struct model *model, struct session *session, struct buffer *buffer,
                   bool writable, struct error *error);
/* A reference that the session does not have is ignored. */
void reference_drop(struct model *model, struct session *session, uint64_t buffer, bool writable);

static inline struct token *token_find(const struct model *model, uint64_t key) {
        return TREE_FIND(&model->tokens, key, struct token);
}

/* NULL without memory. The caller fills in the secret. */
struct token *token_new(struct model *model, uint64_t key, struct buffer *buffer, struct user *user,
                        struct token_flags flags, uint64_t expiry);
void token_free(struct model *model, struct token *token);
void token_set_spent(struct model *model, struct token *token, bool spent);
/* Frees it, and its buffer if nothing else keeps that. */
void token_remove(struct model *model, struct token *token);
