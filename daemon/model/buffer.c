/* SPDX-License-Identifier: MIT */

/* The life of a buffer: it goes when no hold, token or set keeps it any more. */

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "daemon/model/buffer.h"
#include "daemon/model/guard.h"
#include "daemon/model/waitlist.h"

#define FEW_TOKENS 4 /* these go with their buffer however busy the turn is */

struct buffer *buffer_new(struct segment *segment, uint32_t offset, uint64_t size,
                          const char *label) {
        size_t length = strlen(label);
        struct buffer *buffer =
                malloc(max_u64(sizeof(*buffer), offsetof(struct buffer, label) + length + 1));

        if (!buffer)
                return NULL;
        *buffer = (struct buffer){ .segment = segment, .extent.offset = offset, .size = size };
        list_init(&buffer->first_hold.buffer_link);
        memcpy(buffer->label, label, length + 1);
        segment->n_buffers++;
        segment_set_idle(segment, false);
        return buffer;
}

/* Holds and tokens come in millions, so they store no charge: theirs follows from their buffer.
 * Each pays for the label as if nobody else did. @apply books or refunds. */
static inline void charge_for_buffer(void (*apply)(struct charge), struct user *user,
                                     enum limit limit, const struct buffer *buffer) {
        apply((struct charge){ user, limit, 1 });
        if (*buffer->label)
                apply((struct charge){ user, RESOURCE_OTHER_BYTES,
                                       COST_LABEL_BYTE * strlen(buffer->label) });
}

/* The session has none on the buffer. NULL without memory, which the first one never needs. */
static struct hold *hold_new(struct model *model, struct session *session, struct buffer *buffer) {
        struct hold *hold = &buffer->first_hold;

        if (hold->session) {
                hold = malloc(sizeof(*hold));
                if (!hold)
                        return NULL;
                list_add(&buffer->first_hold.buffer_link, &hold->buffer_link);
        }
        hold->node.key = buffer->node.key;
        hold->session = session;
        hold->buffer = buffer;
        hold->n_references[false] = hold->n_references[true] = 0;
        model_add(model, OBJECT_HOLD, &session->holds, &hold->node);
        session->n_bytes += buffer->size;
        charge_for_buffer(charge_book, session->user, LIMIT_BUFFERS, buffer);
        return hold;
}

void hold_free(struct model *model, struct hold *hold) {
        struct session *session = hold->session;

        model_remove(model, OBJECT_HOLD, &session->holds, &hold->node);
        hold->session = NULL;
        session->n_bytes -= hold->buffer->size;
        charge_for_buffer(charge_refund, session->user, LIMIT_BUFFERS, hold->buffer);
        if (hold != &hold->buffer->first_hold) {
                list_remove(&hold->buffer_link);
                free(hold);
        }
}

void buffer_publish(struct model *model, struct buffer *buffer, uint64_t id,
                    struct session *holder) {
        struct heap *heap = segment_home(buffer->segment);

        buffer->node.key = id;
        model_add(model, OBJECT_BUFFER, &model->buffers, &buffer->node);
        if (!buffer->segment->is_lost) {
                heap->used += buffer->size;
                heap->n_buffers++;
        }
        if (holder) {
                hold_new(model, holder, buffer);
                buffer->first_hold.n_references[true] = 1;
        }
}

void buffer_move(struct model *model, struct buffer *buffer, struct segment *segment) {
        struct heap *from = segment_home(buffer->segment), *to = segment_home(segment);

        from->used -= buffer->size;
        from->n_buffers--;
        buffer->segment->n_buffers--;
        buffer->segment = segment;
        to->used += buffer->size;
        to->n_buffers++;
        segment->n_buffers++;
        model_mark(model, OBJECT_BUFFER, &buffer->node);
}

void buffer_free(struct model *model, struct buffer *buffer) {
        struct heap *heap = segment_home(buffer->segment);

        LIST_FOREACH (struct hold, hold, &buffer->first_hold.buffer_link, buffer_link)
                hold_free(model, hold);
        if (buffer->first_hold.session)
                hold_free(model, &buffer->first_hold);
        if (buffer->node.key != 0)
                model_remove(model, OBJECT_BUFFER, &model->buffers, &buffer->node);
        if (buffer->node.key != 0 && !buffer->segment->is_lost) {
                heap->used -= buffer->size;
                heap->n_buffers--;
        }
        if (extent_is_placed(&buffer->extent))
                pool_give_back(&heap->pool, &buffer->extent);
        buffer->segment->n_buffers--;
        free(buffer);
}

/* Adds it to the counts of its buffer and its heap, or with a @sign of -1 takes it off. */
static void count_token(struct token *token, int sign) {
        struct heap *heap = token->buffer->segment->heap;

        if (token->spent)
                return;
        token->buffer->n_tokens += (uint32_t)sign;
        if (token->flags.hold || token->flags.once)
                token->buffer->n_keeping_tokens += (uint32_t)sign;
        if (token->flags.once) {
                heap->n_unclaimed += (uint64_t)sign;
                heap->unclaimed += (uint64_t)sign * token->buffer->size;
        }
}

static void on_expiry(struct model *model, struct timer *timer) {
        token_remove(model, CONTAINER_OF(timer, struct token, timer));
}

struct token *token_new(struct model *model, uint64_t key, struct buffer *buffer, struct user *user,
                        struct token_flags flags, uint64_t expiry) {
        struct token *token = malloc(sizeof(*token));

        if (!token)
                return NULL;
        *token = (struct token){ .node.key = key,
                                 .buffer = buffer,
                                 .next = buffer->first_token,
                                 .place = &buffer->first_token,
                                 .user = user,
                                 .expiry = expiry,
                                 .timer.expire = on_expiry,
                                 .flags = flags };
        if (token->next)
                token->next->place = &token->next;
        buffer->first_token = token;
        model_add(model, OBJECT_TOKEN, &model->tokens, &token->node);
        timer_arm(model, &token->timer, expiry);
        charge_for_buffer(charge_book, user, LIMIT_TOKENS, buffer);
        count_token(token, 1);
        return token;
}

void token_free(struct model *model, struct token *token) {
        model_remove(model, OBJECT_TOKEN, &model->tokens, &token->node);
        count_token(token, -1);
        charge_for_buffer(charge_refund, token->user, LIMIT_TOKENS, token->buffer);
        timer_disarm(model, &token->timer);
        *token->place = token->next;
        if (token->next)
                token->next->place = token->place;
        free(token);
}

void token_set_spent(struct model *model, struct token *token, bool spent) {
        count_token(token, -1);
        token->spent = spent;
        count_token(token, 1);
        model_mark(model, OBJECT_TOKEN, &token->node);
}

void token_remove(struct model *model, struct token *token) {
        struct buffer *buffer = token->buffer;

        token_free(model, token);
        buffer_free_if_unused(model, buffer);
}

/* Frees the tokens of a buffer that nothing keeps. Returns false if some are left for later. */
static bool free_tokens(struct model *model, struct buffer *buffer) {
        for (size_t n = 0; buffer->first_token; n++) {
                struct token *token = buffer->first_token;

                if (n >= FEW_TOKENS && model->token_budget == 0) {
                        /* Expiring it tries again, after the timers that are due already. */
                        timer_arm(model, &token->timer, now_usec());
                        return false;
                }
                model->token_budget -= model->token_budget > 0;
                token_free(model, token);
        }
        return true;
}

void buffer_free_if_unused(struct model *model, struct buffer *buffer) {
        struct segment *segment = buffer->segment;
        struct heap *heap = segment->heap;

        if (segment->member.version)
                device_note_idle_set(model, heap->device);
        if (buffer_is_kept(buffer) || !free_tokens(model, buffer))
                return;
        buffer_free(model, buffer);

        if (segment_release_if_unused(model, segment))
                waitlists_wake(model, heap->device);
        else
                waitlist_wake(model, heap);
}

struct hold *hold_get(struct model *model, struct session *session, struct buffer *buffer) {
        return TREE_FIND(&session->holds, buffer->node.key, struct hold)
                       ?: hold_new(model, session, buffer);
}

void hold_drop(struct model *model, struct hold *hold) {
        struct buffer *buffer = hold->buffer;

        hold_free(model, hold);
        buffer_free_if_unused(model, buffer);
}

int reference_take(struct model *model, struct session *session, struct buffer *buffer,
                   bool writable, struct error *error) {
        struct hold *hold = TREE_FIND(&session->holds, buffer->node.key, struct hold);
        int r = user_check(model, session->user, LIMIT_BUFFERS, !hold, error);

        if (r < 0)
                return r;
        hold = hold ?: hold_new(model, session, buffer);
        if (!hold)
                return fail_oom(error);
        if (hold->n_references[writable] == UINT32_MAX)
                return fail(error, -E2BIG,
                            "a connection can have %" PRIu32 " references to one buffer",
                            UINT32_MAX);

        hold->n_references[writable]++;
        model_mark(model, OBJECT_HOLD, &hold->node);
        if (writable && buffer->segment->guard)
                guard_note_writer(model, buffer->segment, session);
        return 0;
}

void reference_drop(struct model *model, struct session *session, uint64_t buffer, bool writable) {
        struct hold *hold = TREE_FIND(&session->holds, buffer, struct hold);

        if (!hold || hold->n_references[writable] == 0)
                return;
        if (--hold->n_references[writable] > 0 || hold->n_references[!writable] > 0)
                model_mark(model, OBJECT_HOLD, &hold->node);
        else
                hold_drop(model, hold);
}
