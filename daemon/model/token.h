/* SPDX-License-Identifier: MIT */
#pragma once

#include "daemon/model/buffer.h"
#include "daemon/model/receipt.h"
#include "proto/token.h"

/* Dropping them is all or nothing, and so takes one turn of the loop. */
#define TOKENS_PER_BUFFER_MAX 65536

struct token {
        struct tree_node node; /* its key is never 0 */
        uint8_t secret[TOKEN_SECRET_SIZE];
        struct buffer *buffer;
        struct token *next, **place; /* among its buffer's; what points to it */
        struct user *user;           /* who exported it */
        uint64_t expiry;             /* on CLOCK_MONOTONIC, or NEVER */
        struct timer timer;
        uint32_t flags; /* PROTO_EXPORT_FLAGS */
        bool spent;     /* a one-time token whose import could still be undone */
};

static inline struct token *token_find(const struct model *model, uint64_t key) {
        return TREE_FIND(&model->tokens, key, struct token);
}

/* NULL without memory. The caller fills in the secret and saves it. */
struct token *token_new(struct model *model, uint64_t key, struct buffer *buffer, struct user *user,
                        uint32_t flags, uint64_t expiry);
void token_free(struct model *model, struct token *token);
void token_set_spent(struct model *model, struct token *token, bool spent);
/* Frees it, and its buffer if nothing else keeps that. */
void token_remove(struct model *model, struct token *token);

/* Frees the tokens of a buffer that nothing keeps. Returns false if some are left for later. */
bool tokens_dispose(struct model *model, struct buffer *buffer);

/* These two add one item to @receipt, or fail and change nothing. */
int token_export(struct model *model, struct receipt *receipt, const struct msg_export *options,
                 const struct msg_reference *reference, struct error *error);
int token_import(struct model *model, struct receipt *receipt, struct token *token, bool read_only,
                 struct error *error);

/* What a client gets to see of it. */
void token_to_text(const struct model *model, const struct token *token, struct token_text *ret);
/* The same for the token with @key; a stale token if that is gone. */
struct token_text token_describe(const struct model *model, uint64_t key);
/* The token that @text names, or -ESTALE unless it can be imported. */
int token_find_valid(const struct model *model, const struct token_text *text, struct token **ret,
                     struct error *error);
/* Whether @text names memory on another server. */
bool token_is_remote(const struct model *model, const struct token_text *text);

int token_revoke(struct model *model, const struct session *session, const struct token_text *text,
                 struct error *error);
/* Revokes all of a buffer's tokens, and returns how many were valid. */
int tokens_drop(struct model *model, const struct session *session, struct buffer *buffer,
                struct error *error);
/* Revokes a page of @heap's one-time tokens that nobody has imported, from @progress->cursor on. */
void tokens_drop_unclaimed(struct model *model, const struct session *session,
                           const struct heap *heap, struct msg_dropped *progress);
