/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <string.h>

#include "daemon/model/allocation.h"
#include "daemon/model/bookkeeping.h"
#include "daemon/model/set.h"
#include "daemon/model/token.h"

bool run_add(struct run *run, const struct buffer *buffer) {
        const struct buffer *first = run->n > 0 ? run->buffers[0] : buffer;
        const struct hold *hold = &buffer->first_hold;

        if (run->n == RUN_MAX || !hold->session || !list_is_empty(&hold->buffer_link) ||
            hold->n_references[false] != 0 || hold->n_references[true] != 1 ||
            buffer->segment->member.version)
                return false;
        if (!buffers_are_alike(first, buffer) || hold->session != first->first_hold.session)
                return false;
        run->buffers[run->n++] = buffer;
        return true;
}

struct buffer *buffer_new(struct segment *segment, uint32_t offset, uint64_t size,
                          const char *label) {
        size_t length = *label ? strlen(label) : 0;
        struct buffer *buffer =
                malloc(max_u64(sizeof(*buffer), offsetof(struct buffer, label) + length + 1));

        if (!buffer)
                return NULL;
        /* Field by field: clearing all of it first would take longer than the rest of this. */
        buffer->node.key = 0;
        buffer->segment = segment;
        buffer->extent = (struct extent){ .offset = offset };
        buffer->size = size;
        buffer->first_hold.session = NULL;
        list_init(&buffer->first_hold.buffer_link);
        buffer->first_token = NULL;
        buffer->n_tokens = buffer->n_keeping_tokens = buffer->allocator_pid = 0;
        memcpy(buffer->label, label, length + 1);
        segment->n_buffers++;
        list_remove(&segment->idle_link);
        return buffer;
}

/* The session has none on the buffer. NULL without memory, which the first one never needs. */
static struct hold *hold_new(struct model *model, struct session *session, struct buffer *buffer) {
        struct hold *hold = &buffer->first_hold;

        if (hold->session) {
                hold = malloc(sizeof(*hold));
                if (!hold)
                        return NULL;
                list_init(&hold->buffer_link);
                list_append(&buffer->first_hold.buffer_link, &hold->buffer_link);
        }
        hold->node.key = buffer->node.key;
        hold->session = session;
        hold->buffer = buffer;
        hold->n_references[false] = hold->n_references[true] = 0;
        tree_insert(&session->holds, &hold->node);
        session->n_bytes += buffer->size;
        session->user->used[LIMIT_BUFFERS]++;
        session->user->n_other_bytes += cost_of_label(buffer->label);
        model->n_holds++;
        return hold;
}

/* Leaves the saved state to the caller. */
static void hold_remove(struct model *model, struct hold *hold) {
        struct session *session = TAKE(hold->session);

        tree_remove(&session->holds, &hold->node);
        session->n_bytes -= hold->buffer->size;
        session->user->used[LIMIT_BUFFERS]--;
        session->user->n_other_bytes -= cost_of_label(hold->buffer->label);
        model->n_holds--;
        if (hold != &hold->buffer->first_hold) {
                list_remove(&hold->buffer_link);
                free(hold);
        }
}

void buffer_publish(struct model *model, struct buffer *buffer, uint64_t id,
                    struct session *holder) {
        struct heap *heap = buffer->segment->heap;

        buffer->node.key = id;
        tree_insert(&model->buffers, &buffer->node);
        heap->used += buffer->size;
        heap->n_buffers++;
        if (holder) {
                hold_new(model, holder, buffer);
                buffer->first_hold.n_references[true] = 1;
        }
}

/* In the saved state too, its holds go with it. */
void buffer_free(struct model *model, struct buffer *buffer) {
        struct heap *heap = buffer->segment->heap;

        LIST_FOREACH (struct hold, hold, &buffer->first_hold.buffer_link, buffer_link)
                hold_remove(model, hold);
        if (buffer->first_hold.session)
                hold_remove(model, &buffer->first_hold);
        if (buffer->node.key != 0) {
                model_unsave(model, THING_BUFFER, buffer);
                tree_remove(&model->buffers, &buffer->node);
                heap->used -= buffer->size;
                heap->n_buffers--;
        }
        if (extent_is_placed(&buffer->extent))
                pool_give_back(&heap->pool, &buffer->extent);
        buffer->segment->n_buffers--;
        free(buffer);
}

void buffer_settle(struct model *model, struct buffer *buffer) {
        struct segment *segment = buffer->segment;
        struct heap *heap = segment->heap;

        if (buffer_is_kept(buffer) || !tokens_dispose(model, buffer))
                return;
        buffer_free(model, buffer);

        if (segment_settle(model, segment))
                allocations_wake_device(model, heap->device);
        else
                allocations_wake_heap(model, heap);
}

static struct hold *hold_find(const struct session *session, struct buffer *buffer) {
        if (buffer->first_hold.session == session)
                return &buffer->first_hold;
        return list_is_empty(&buffer->first_hold.buffer_link)
                       ? NULL
                       : TREE_FIND(&session->holds, buffer->node.key, struct hold);
}

struct hold *hold_get(struct model *model, struct session *session, struct buffer *buffer) {
        return hold_find(session, buffer) ?: hold_new(model, session, buffer);
}

void hold_free(struct model *model, struct hold *hold) {
        model_unsave(model, THING_HOLD, hold);
        hold_remove(model, hold);
}

void hold_drop(struct model *model, struct hold *hold) {
        struct buffer *buffer = hold->buffer;

        /* The commonest case needs no entry of its own, since the buffer's follows at once. */
        if (list_is_empty(&buffer->first_hold.buffer_link) && !buffer->first_token &&
            !buffer->segment->member.version)
                hold_remove(model, hold);
        else
                hold_free(model, hold);
        buffer_settle(model, buffer);
}

int reference_take(struct model *model, struct session *session, struct buffer *buffer,
                   bool writable, struct error *error) {
        struct hold *hold = hold_find(session, buffer);

        if (!hold) {
                int r = user_check(model, session->user, LIMIT_BUFFERS, 1, error);

                if (r < 0)
                        return r;
                hold = hold_new(model, session, buffer);
                if (!hold)
                        return fail_oom(error);
        }
        if (hold->n_references[writable] == UINT32_MAX)
                return fail(error, -E2BIG,
                            "a connection can have %" PRIu32 " references to one buffer",
                            UINT32_MAX);

        hold->n_references[writable]++;
        model_save(model, THING_HOLD, hold);
        if (writable && buffer->segment->guard)
                guard_note_writer(model, buffer->segment, session);
        return 0;
}

int reference_find(const struct model *model, const struct session *session,
                   const struct msg_reference *reference, struct buffer **ret,
                   struct error *error) {
        const struct hold *hold = TREE_FIND(&session->holds, reference->buffer, struct hold);
        struct buffer *buffer =
                hold ? hold->buffer : TREE_FIND(&model->buffers, reference->buffer, struct buffer);
        const struct version *version = buffer ? buffer->segment->member.version : NULL;
        const struct opening *opening =
                version ? TREE_FIND(&session->openings, version->node.key, struct opening) : NULL;

        if (!hold && !opening)
                return fail(error, -ESTALE,
                            "this connection does not hold buffer %" PRIu64 " any more",
                            reference->buffer);
        if (reference->writable && !(hold && hold->n_references[true] > 0) &&
            !(opening && opening->n_references[true] > 0 && buffer != version->table))
                return fail(error, -EACCES, "this connection holds buffer %" PRIu64 " read-only",
                            reference->buffer);
        *ret = buffer;
        return 0;
}

void reference_drop(struct model *model, struct session *session, uint64_t buffer, bool writable) {
        struct hold *hold = TREE_FIND(&session->holds, buffer, struct hold);

        if (!hold || hold->n_references[writable] == 0)
                return;
        if (--hold->n_references[writable] > 0 || hold->n_references[!writable] > 0)
                model_save(model, THING_HOLD, hold);
        else
                hold_drop(model, hold);
}
