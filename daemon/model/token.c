/* SPDX-License-Identifier: MIT */

/* Exporting, importing and revoking tokens. */

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/model/token.h"

#define ONCE_TTL_USEC (3600 * USEC_PER_SEC)
#define UNCLAIMED_PER_PAGE 1024

static int check_export_flags(struct token_flags flags, struct error *error) {
        if (flags.hold && flags.once)
                return fail(
                        error, -EINVAL,
                        "`SHMC_HOLD` and `SHMC_ONCE` exclude each other: a one-time token keeps "
                        "the buffer alive already");
        if (flags.fabric && (flags.once || flags.read_only))
                return fail(error, -EINVAL,
                            "a fabric token can be neither one-time nor read-only, because imports "
                            "on another server cannot be stopped");
        return 0;
}

static int check_exportable(const struct buffer *buffer, struct token_flags flags,
                            struct error *error) {
        const struct segment *segment = buffer->segment;
        const struct heap *heap = segment->heap;

        if (segment->flags.draft || segment->flags.table)
                return fail(error, -EINVAL,
                            "a set's buffers can be exported only after its commit");
        if (flags.fabric && !device_has(heap->device, HAL_FABRIC))
                return fail(error, -EOPNOTSUPP, "%s cannot share memory with other servers",
                            heap->device->name);
        if ((flags.any_user || flags.fabric) && !segment->flags.dedicated)
                return fail(error, -EINVAL,
                            "`%s` needs a buffer that was allocated with `SHMC_DEDICATED`, because "
                            "whoever maps a buffer reaches its whole segment",
                            flags.fabric ? "SHMC_FABRIC" : "SHMC_ANY_USER");
        if (flags.fabric && !(segment->fabric_handle && heap->settings.flags.fabric))
                return fail(error, -EINVAL,
                            "`SHMC_FABRIC` needs a buffer that was allocated in a heap with "
                            "Fabric=yes, and this one of heap %s was not",
                            heap->name);
        if (flags.any_user && flags.read_only &&
            !device_has(heap->device, HAL_ENFORCES_READ_ONLY) &&
            !heap->settings.flags.trust_readers)
                return fail(error, -EOPNOTSUPP,
                            "%s cannot keep a reader from writing: give heap %s TrustReaders=yes "
                            "to hand read-only tokens to other users all the same",
                            heap->device->name, heap->name);
        return 0;
}

/* Readers get half, so that they cannot keep the owner from exporting. */
static int check_token_count(struct model *model, const struct session *session,
                             const struct buffer *buffer, struct error *error) {
        bool may_write = heap_permissions(model, buffer->segment->heap, session) & MAY_WRITE;
        uint32_t limit = may_write ? TOKENS_PER_BUFFER_MAX : TOKENS_PER_BUFFER_MAX / 2;

        if (buffer->n_tokens >= limit)
                return fail(error, -E2BIG,
                            "a buffer can have %" PRIu32
                            " tokens%s: reuse one, revoke some or give them a `ttl_usec`",
                            limit, may_write ? "" : " for a reader to add one");
        return user_check(model, session->user, LIMIT_TOKENS, 1, error);
}

int token_export(struct model *model, struct receipt *receipt, const struct msg_export *options,
                 const struct msg_reference *reference, struct error *error) {
        struct token_flags flags = token_flags_decode(options->flags);
        uint64_t ttl = options->ttl_usec ?: flags.once ? ONCE_TTL_USEC : NEVER;
        struct session *session = receipt->session;
        struct buffer *buffer;
        struct token *token;
        int r;

        flags.read_only |= !reference->writable;
        r = reference_find(model, session, reference, &buffer, error);
        if (r >= 0 && options->flags & ~PROTO_READ_ONLY)
                r = heap_check_access(model, buffer->segment->heap, session, MAY_WRITE,
                                      "make such a token in", error);
        if (r >= 0)
                r = check_export_flags(flags, error);
        if (r >= 0)
                r = check_exportable(buffer, flags, error);
        if (r >= 0)
                r = check_token_count(model, session, buffer, error);
        if (r < 0)
                return r;

        token = token_new(model, model_new_id(model), buffer, session->user, flags,
                          ttl == NEVER ? NEVER : add_saturating(now_usec(), ttl));
        if (!token)
                return fail_oom(error);
        model_random(model, token->secret, sizeof(token->secret));
        receipt->items[receipt->n_items++] = (struct receipt_item){ .token = token->node.key };
        return 0;
}

static uint64_t origin_of(const struct model *model, const struct device *device) {
        return scramble(model->boot + device->info.server);
}

struct token_text token_describe(const struct model *model, uint64_t key) {
        const struct token *token = token_find(model, key);
        struct token_text text = { .key = key };
        const struct segment *segment;

        if (!token)
                return text;
        memcpy(text.secret, token->secret, sizeof(text.secret));
        text.fabric = token->flags.fabric;
        if (!text.fabric)
                return text;

        segment = token->buffer->segment;
        text_copy(text.kind, sizeof(text.kind),
                  hal_kind_name(segment->heap->device->hal_name.kind));
        text.origin = origin_of(model, segment->heap->device);
        text.segment_size = segment->size;
        text.offset = buffer_offset(token->buffer);
        text.size = token->buffer->size;
        text.handle = *segment->fabric_handle;
        return text;
}

/* Takes as long for every secret, so that its time tells nothing about the right one. */
static struct token *authenticate(const struct model *model, const struct token_text *text) {
        struct token *token = token_find(model, text->key);
        volatile uint64_t difference = 0;

        _Static_assert(TOKEN_SECRET_SIZE % sizeof(difference) == 0, "a secret is whole words");
        for (size_t at = 0; token && at < TOKEN_SECRET_SIZE; at += sizeof(difference)) {
                uint64_t right, given;

                memcpy(&right, token->secret + at, sizeof(right));
                memcpy(&given, text->secret + at, sizeof(given));
                difference |= right ^ given;
        }
        return difference == 0 ? token : NULL;
}

bool token_is_remote(const struct model *model, const struct token_text *text) {
        if (!text->fabric || authenticate(model, text))
                return false;
        TREE_FOREACH (struct device, device, &model->devices)
                if (device_has(device, HAL_FABRIC) && origin_of(model, device) == text->origin)
                        return false;
        return true;
}

int token_find_valid(const struct model *model, const struct token_text *text, struct token **ret,
                     struct error *error) {
        struct token *token = authenticate(model, text);

        if (!token || token->spent || (token->expiry != NEVER && token->expiry <= now_usec()) ||
            !buffer_is_kept(token->buffer))
                return fail(error, -ESTALE,
                            "the token was revoked or used, it has expired, or its buffer is gone: "
                            "ask for a new one, with `SHMC_HOLD` if it must outlive its exporter");
        *ret = token;
        return segment_check(token->buffer->segment, error);
}

int token_import(struct model *model, struct receipt *receipt, struct token *token, bool read_only,
                 struct error *error) {
        struct session *session = receipt->session;
        struct receipt_item item;
        int r;

        item = (struct receipt_item){ .buffer = token->buffer->node.key,
                                      .writable = !read_only && !token->flags.read_only };

        if (!token->flags.any_user && !token->flags.fabric) {
                const struct heap *heap = token->buffer->segment->heap;

                r = heap_check_access(model, heap, session, MAY_READ, "import from", error);
                if (r < 0)
                        return r;
                item.writable = item.writable && heap_permissions(model, heap, session) & MAY_WRITE;
        }

        r = reference_take(model, session, token->buffer, item.writable, error);
        if (r < 0)
                return r;
        if (token->flags.once) {
                token_set_spent(model, token, true);
                item.token = token->node.key;
        }
        receipt->items[receipt->n_items++] = item;
        return 0;
}

static int check_revocable(const struct model *model, const struct session *session,
                           const struct token *token, struct error *error) {
        const struct heap *heap = token->buffer->segment->heap;

        if (token->user == session->user || heap_is_owned_by(heap, session->user) ||
            session_is_administrator(model, session))
                return 0;
        if (session->user->tenant)
                return fail(error, -EACCES,
                            "a token can be revoked only by its exporter, by its heap's owner, or "
                            "by an administrator");
        return fail(error, -EACCES,
                    "a token can be revoked only by user %s, who exported it, by user %s, who owns "
                    "heap %s, or by an administrator",
                    USER_TEXT(model, token->user->node.key),
                    heap_format_owner(heap, model, &model->config->names).text, heap->name);
}

int token_revoke(struct model *model, const struct session *session, const struct token_text *text,
                 struct error *error) {
        struct token *token = authenticate(model, text), *valid;
        int r = token ? check_revocable(model, session, token, error) : 0;

        if (r < 0)
                return r;
        r = token_find_valid(model, text, &valid, error);
        /* Even a spent one goes, so that undoing its import cannot bring it back. */
        if (token)
                token_remove(model, token);
        return r;
}

int tokens_drop(struct model *model, const struct session *session, struct buffer *buffer,
                struct error *error) {
        int r = 0, n = (int)buffer->n_tokens;

        BUFFER_FOREACH_TOKEN (token, buffer)
                if (r >= 0 && !token->spent)
                        r = check_revocable(model, session, token, error);
        if (r < 0)
                return r;

        for (struct token *token = buffer->first_token, *next; token; token = next) {
                next = token->next;
                if (check_revocable(model, session, token, error) >= 0)
                        token_free(model, token);
        }
        model->token_budget -= min_u64(model->token_budget, (size_t)n);
        buffer_free_if_unused(model, buffer);
        return n;
}

void tokens_drop_unclaimed(struct model *model, const struct session *session,
                           const struct heap *heap, struct msg_dropped *progress) {
        struct token *token = TREE_FROM(&model->tokens, progress->cursor, struct token);
        struct error ignored;

        for (size_t n = 0; token && heap->n_unclaimed > 0 && n < UNCLAIMED_PER_PAGE; n++) {
                uint64_t key = token->node.key;

                if (token->buffer->segment->heap == heap && token->flags.once && !token->spent) {
                        if (check_revocable(model, session, token, &ignored) < 0) {
                                progress->n_left++;
                        } else {
                                token_remove(model, token);
                                progress->n_revoked++;
                        }
                }
                turns_add_effort(&model->turns, EFFORT_ITEM);
                token = TREE_FROM(&model->tokens, key + 1, struct token);
        }
        progress->cursor = token && heap->n_unclaimed > 0 ? token->node.key : 0;
}
