/* SPDX-License-Identifier: MIT */

/*
 * What the last request with each tag did. With it, a request that is repeated after a restart gets
 * the same answer instead of happening twice, and one that the client gave up on can be undone. The
 * next request with that tag shows that the client has the answer, and retires the receipt.
 */

#pragma once

#include "daemon/model/set.h"

struct receipt_item {
        uint64_t buffer; /* a reference that was made, or 0 */
        uint64_t token;  /* the key of a token that was made or used up, or 0 */
        bool writable;
};

struct receipt {
        struct tree_node node;
        struct session *session;
        struct {
                struct charge items, memory;
        } charges;
        uint64_t sequence;
        bool complete; /* and saved */
        bool cancelled;
        uint64_t granted;            /* the segment whose grant was in the reply, or 0 */
        struct msg_reference opened; /* to a version or a channel's end, or 0 */
        bool opened_to_map;          /* not saved, so false if in doubt */
        uint64_t value;              /* a result that is no more than a number */
        size_t n_items, capacity;
        struct receipt_item items[];
};

static inline uint64_t receipt_key(uint64_t session, uint16_t tag) {
        _Static_assert(PROTO_TAG_MAX < UINT64_MAX / MODEL_ID_LIMIT, "a key holds an id and a tag");
        return session * (UINT64_MAX / MODEL_ID_LIMIT + 1) + tag;
}

static inline uint16_t receipt_tag(const struct receipt *receipt) {
        return (uint16_t)(receipt->node.key - receipt_key(receipt->session->node.key, 0));
}

struct receipt *receipt_find(const struct model *model, const struct session *session,
                             uint16_t tag);
struct receipt *receipt_first(const struct model *model, const struct session *session);

/* NULL without memory. The tag has no receipt. */
struct receipt *receipt_new(struct model *model, struct session *session, uint16_t tag,
                            uint64_t sequence, size_t capacity);
void receipt_free(struct model *model, struct receipt *receipt);
void receipt_complete(struct model *model, struct receipt *receipt);
/* Makes its effects final and frees it. */
void receipt_retire(struct model *model, struct receipt *receipt);
/* Reverses its effects, and leaves it empty. */
void receipt_undo(struct model *model, struct receipt *receipt);
/* Takes back a grant whose reply never arrived. */
void receipt_ungrant(struct model *model, struct receipt *receipt);

/* Undoes that request, or sees to it that it will not be carried out. It is not in progress. */
int receipt_cancel(struct model *model, struct session *session, const struct msg_cancel *cancel);
