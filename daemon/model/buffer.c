/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <string.h>

#include "daemon/model/allocation.h"
#include "daemon/model/set.h"
#include "daemon/model/token.h"

struct buffer *buffer_new(struct segment *segment, uint64_t offset, uint64_t size,
                          const char *label) {
        size_t label_size = strlen(label) + 1;
        struct buffer *buffer = malloc(sizeof(*buffer) + label_size);

        if (!buffer)
                return NULL;
        *buffer = (struct buffer){ .segment = segment, .offset = offset, .size = size };
        memcpy(buffer->label, label, label_size);
        list_init(&buffer->holds);
        list_init(&buffer->tokens);
        segment->n_buffers++;
        list_remove(&segment->idle_link);
        return buffer;
}

void buffer_publish(struct model *model, struct buffer *buffer, uint64_t id) {
        struct heap *heap = buffer->segment->heap;

        buffer->node.key = id;
        tree_insert(&model->buffers, &buffer->node);
        heap->used += buffer->size;
        heap->n_buffers++;
        model_save(model, THING_BUFFER, buffer);
}

void buffer_free(struct model *model, struct buffer *buffer) {
        struct heap *heap = buffer->segment->heap;

        LIST_FOREACH (struct hold, hold, &buffer->holds, buffer_link)
                hold_free(model, hold);
        if (buffer->node.key != 0) {
                model_unsave(model, THING_BUFFER, buffer);
                tree_remove(&model->buffers, &buffer->node);
                heap->used -= buffer->size;
                heap->n_buffers--;
        }
        if (buffer->extent)
                pool_give_back(&heap->pool, buffer->extent);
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

struct hold *hold_get(struct model *model, struct session *session, struct buffer *buffer) {
        struct hold *hold = TREE_FIND(&session->holds, buffer->node.key, struct hold);

        if (hold)
                return hold;
        hold = malloc(sizeof(*hold));
        if (!hold)
                return NULL;
        *hold = (struct hold){ .node.key = buffer->node.key, .session = session, .buffer = buffer };
        list_init(&hold->buffer_link);
        list_append(&buffer->holds, &hold->buffer_link);
        tree_insert(&session->holds, &hold->node);
        session->n_bytes += buffer->size;
        session->user->used[LIMIT_BUFFERS]++;
        model->n_holds++;
        return hold;
}

void hold_free(struct model *model, struct hold *hold) {
        struct session *session = hold->session;

        model_unsave(model, THING_HOLD, hold);
        list_remove(&hold->buffer_link);
        tree_remove(&session->holds, &hold->node);
        session->n_bytes -= hold->buffer->size;
        session->user->used[LIMIT_BUFFERS]--;
        model->n_holds--;
        free(hold);
}

void hold_drop(struct model *model, struct hold *hold) {
        struct buffer *buffer = hold->buffer;

        hold_free(model, hold);
        buffer_settle(model, buffer);
}

int reference_take(struct model *model, struct session *session, struct buffer *buffer,
                   bool writable, struct error *error) {
        struct hold *hold = TREE_FIND(&session->holds, buffer->node.key, struct hold);

        if (!hold) {
                int r = user_check(model, session->user, LIMIT_BUFFERS, 1, error);

                if (r < 0)
                        return r;
                hold = hold_get(model, session, buffer);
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
