/* SPDX-License-Identifier: MIT */

/* What clients may do with tokens. The objects themselves belong to their buffers. */

#pragma once

#include "daemon/model/receipt.h"

/* Dropping them is all or nothing, and so takes one turn of the loop. */
#define TOKENS_PER_BUFFER_MAX 65536

/* These two add one item to @receipt, or fail and change nothing. */
int token_export(struct model *model, struct receipt *receipt, const struct msg_export *options,
                 const struct msg_reference *reference, struct error *error);
int token_import(struct model *model, struct receipt *receipt, struct token *token, bool read_only,
                 struct error *error);

/* What a client gets to see of the token with @key; a stale token if that is gone. */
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
