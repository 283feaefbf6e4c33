/* SPDX-License-Identifier: MIT */

/*
 * Channels and their ends. Frames pass through memory that the ends share, so the model has only
 * who takes part, how earlier senders ended, and where the next receiver carries on. A channel's
 * slots are buffers that its first sender allocated, and that it keeps.
 */

#pragma once

#include "daemon/model/buffer.h"
#include "proto/channels.h"

#define NO_CURSOR UINT64_MAX

struct channel {
        const char *name;      /* first, so that a pointer to a name can stand for it in a search */
        struct tree_node node; /* it takes two ids, one for each of its files in the front end */
        struct heap *heap;
        struct user *user; /* who made it */
        struct {
                struct charge count, memory;
        } charges;
        uint64_t slot_size;
        uint32_t n_slots;

        uint64_t n_ended, died; /* as in the roster */
        uint64_t backlog;       /* the cursor that the only receiver left, or NO_CURSOR */

        struct list ends; /* the oldest first */
        struct end *sender;
        size_t n_receivers;
        struct list changed_link; /* until the front end has told the ends */
        bool must_wake_sender;    /* when the front end tells them */

        size_t n_buffers;
        struct buffer *buffers[];
};

struct end {
        struct tree_node node, session_node;
        struct channel *channel;
        struct list channel_link;
        struct session *session;
        struct {
                struct charge count, memory;
        } charges;
        struct end_flags flags;

        /* A receiver's */
        uint64_t seat;  /* the id of the first end that had it */
        uint64_t start; /* the seat's first cursor; NO_CURSOR for whatever has been sent by then */
        uint32_t member;
        bool has_left; /* it takes no more frames, and may still hold some */
};

/* What an end's area says about it, which need not be true. */
struct end_report {
        bool is_gone;     /* by its own word, or because its process is */
        uint64_t left_at; /* a receiver; 0 if it has not */
        uint64_t cursor;
        bool has_started, has_closed; /* a sender */
};

struct channel *channel_find(const struct heap *heap, const char *name);
/* From one slot to the next, if they share a buffer. */
uint64_t channel_stride(const struct device *device, uint64_t slot_size);
/* Whether @buffer can become a channel's. Its size is not looked at. */
bool buffer_suits_channel(const struct buffer *buffer, const struct heap *heap);

/* NULL without memory. The caller adds the buffers, of which there can be n_slots. */
struct channel *channel_new(struct model *model, uint64_t id, struct heap *heap, const char *name,
                            uint64_t slot_size, uint32_t n_slots, struct user *user);
void channel_add_buffer(struct channel *channel, struct buffer *buffer);
/* It has no ends. Leaves its buffers alone. */
void channel_free(struct model *model, struct channel *channel);
/* Frees it, and its buffers with it, unless it has an end. */
void channel_free_if_unused(struct model *model, struct channel *channel);
void channel_note_change(struct model *model, struct channel *channel);

/* NULL without memory. The caller fills in a receiver's seat. */
struct end *end_new(struct model *model, uint64_t id, struct channel *channel,
                    struct session *session, struct end_flags flags);
void end_free(struct model *model, struct end *end);
/* NULL unless @session has it. */
struct end *end_find(const struct session *session, uint64_t id);

/* Removes the ends that are gone, with @closing unless that is NULL, and perhaps the channel. */
void channel_remove_gone_ends(struct model *model, struct channel *channel,
                              const struct end *closing);
/* Frees it with all its ends, which keep only their references to its slots. */
void channel_lose(struct model *model, struct channel *channel);
/* Ignores an end that @session does not have. */
void end_close(struct model *model, struct session *session, uint64_t id);
