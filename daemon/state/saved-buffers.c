/* SPDX-License-Identifier: MIT */

/* The saved kinds of buffers, singly and in runs, and of their holds and tokens. */

#include <inttypes.h>
#include <string.h>

#include "daemon/model/set.h"
#include "daemon/state/entries.h"

/* clang-format off */
LOCAL_RECORD(saved_buffer,
        (uint64_t, segment, offset, size)
        (uint32_t, allocator_pid)
        (const char *, label));
/* clang-format on */

static void write_buffer(struct wire *wire, const struct tree_node *node) {
        const struct buffer *buffer = CONTAINER_OF(node, struct buffer, node);

        wire_put(wire, saved_buffer, .segment = buffer->segment->node.key,
                 .offset = buffer_offset(buffer), .size = buffer->size,
                 .allocator_pid = buffer->allocator_pid, .label = buffer->label);
}

/* The label has been checked. @holder may be NULL. */
static int add_buffer(struct model *model, uint64_t id, const struct saved_buffer *record,
                      struct session *holder) {
        struct segment *segment = TREE_FIND(&model->segments, record->segment, struct segment);
        struct buffer *buffer;

        if (tree_find(&model->buffers, id) || !segment || record->offset > UINT32_MAX ||
            !range_within(record->offset, record->size, segment->size) ||
            (!segment->flags.packed && segment->n_buffers > 0))
                return -EUCLEAN;
        buffer = buffer_new(segment, (uint32_t)record->offset, record->size, record->label);
        if (!buffer)
                return -ENOMEM;
        buffer->allocator_pid = record->allocator_pid;
        buffer_publish(model, buffer, id, holder);
        return 0;
}

/* A buffer is saved again only when its set has been parked or brought back. */
static int move_buffer(struct model *model, struct buffer *buffer,
                       const struct saved_buffer *record) {
        struct segment *segment = TREE_FIND(&model->segments, record->segment, struct segment);
        const struct segment *old = buffer->segment;

        if (!segment || !old->member.version || old->flags.table || segment->heap != old->heap ||
            segment_flags_encode(segment->flags) != segment_flags_encode(old->flags) ||
            segment->n_buffers > 0 ||
            !range_within(buffer_offset(buffer), buffer->size, segment->size))
                return -EUCLEAN;
        version_move_member(model, buffer, segment);
        return 0;
}

static int restore_buffer(struct model *model, const struct entry *entry) {
        struct buffer *buffer = CONTAINER_OF(entry->node, struct buffer, node);
        struct saved_buffer record = {};
        struct error ignored;

        if (entry->gone) {
                if (buffer->first_token || buffer->segment->member.version ||
                    buffer->segment->has_slots)
                        return -EUCLEAN;
                buffer_free(model, buffer);
                return 0;
        }

        if (wire_record(entry->wire, saved_buffer, &record) < 0 ||
            proto_check_label(record.label, "label", &ignored) < 0)
                return -EUCLEAN;
        return buffer ? move_buffer(model, buffer, &record)
                      : add_buffer(model, entry->id, &record, NULL);
}

const struct saved_kind saved_kind_buffer = {
        .type = 6,
        .description = "buffer",
        .tree = offsetof(struct model, buffers),
        .write = write_buffer,
        .restore = restore_buffer,
};

/* Stands for a buffer and a hold with one writable reference, for each of the
 * saved_run_items that follow it. Those are bare fields, not records. */
/* clang-format off */
LOCAL_RECORD(saved_run,
        (uint64_t, segment, session)
        (uint32_t, allocator_pid)
        (const char *, label));
/* clang-format on */

struct saved_run_item {
        uint64_t step; /* from the id before, and for the first from the entry's */
        uint64_t offset, size;
};

WIRE_INLINE void saved_run_item_fields(struct wire *restrict wire, struct saved_run_item *record) {
        wire_varint(wire, &record->step);
        wire_varint(wire, &record->offset);
        wire_varint(wire, &record->size);
}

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

void run_write(struct wire *wire, const struct run *run) {
        const struct buffer *first = run->buffers[0];
        uint64_t id = first->node.key;

        wire_put(wire, saved_name, saved_kind_run.type, .id = id);
        wire_put(wire, saved_run, .segment = first->segment->node.key,
                 .session = first->first_hold.session->node.key,
                 .allocator_pid = first->allocator_pid, .label = first->label);
        for (size_t i = 0; i < run->n; i++) {
                const struct buffer *buffer = run->buffers[i];

                saved_run_item_fields(wire, &(struct saved_run_item){ buffer->node.key - id,
                                                                      buffer_offset(buffer),
                                                                      buffer->size });
                id = buffer->node.key;
        }
}

static int restore_run(struct model *model, const struct entry *entry) {
        struct session *session;
        struct saved_run run = {};
        struct error ignored;
        uint64_t id = entry->id;
        int r = 0;

        wire_record(entry->wire, saved_run, &run);
        session = TREE_FIND(&model->sessions, run.session, struct session);
        if (entry->wire->error || entry->gone || !session ||
            proto_check_label(run.label, "label", &ignored) < 0)
                return -EUCLEAN;

        while (r >= 0 && wire_has_more(entry->wire)) {
                struct saved_run_item item = {};

                saved_run_item_fields(entry->wire, &item);
                id = add_saturating(id, item.step);
                if (entry->wire->error || !entry_note_id(model, id))
                        return -EUCLEAN;
                r = add_buffer(model, id,
                               &(struct saved_buffer){ run.segment, item.offset, item.size,
                                                       run.allocator_pid, run.label },
                               session);
        }
        return r;
}

const struct saved_kind saved_kind_run = {
        .type = 13,
        .description = "buffer",
        .tree = offsetof(struct model, buffers),
        .restore = restore_run,
};

static const struct tree_node *next_hold(const struct tree_node *parent,
                                         const struct tree_node *node) {
        const struct hold *hold = hold_after(CONTAINER_OF(parent, struct buffer, node),
                                             CONTAINER_OF(node, struct hold, node));

        return hold ? &hold->node : NULL;
}

static void name_hold(const struct tree_node *node, struct saved_name *name) {
        name->session = CONTAINER_OF(node, struct hold, node)->session->node.key;
}

static void write_hold(struct wire *wire, const struct tree_node *node) {
        const struct hold *hold = CONTAINER_OF(node, struct hold, node);

        wire_put(wire, saved_hold, hold->n_references[false], hold->n_references[true]);
}

static int restore_hold(struct model *model, const struct entry *entry) {
        struct buffer *buffer = CONTAINER_OF(entry->node, struct buffer, node);
        struct saved_hold record = {};
        struct hold *hold;

        if (!entry->gone && wire_record(entry->wire, saved_hold, &record) < 0)
                return -EUCLEAN;
        hold = hold_get(model, entry->session, buffer);
        if (!hold)
                return -ENOMEM;
        hold->n_references[false] = record.n_read_only;
        hold->n_references[true] = record.n_writable;
        if (record.n_read_only == 0 && record.n_writable == 0)
                hold_free(model, hold);
        return 0;
}

const struct saved_kind saved_kind_hold = {
        .type = 7,
        .description = "reference",
        .parent = OBJECT_BUFFER,
        .next = next_hold,
        .name = name_hold,
        .write = write_hold,
        .restore = restore_hold,
};

struct saved_token {
        uint8_t secret[TOKEN_SECRET_SIZE];
        uint64_t buffer, expiry;
        uint32_t uid, flags;
        bool spent;
};

WIRE_INLINE void saved_token_fields(struct wire *restrict wire, struct saved_token *record) {
        wire_raw(wire, record->secret, sizeof(record->secret));
        wire_u64(wire, &record->buffer);
        wire_u64(wire, &record->expiry);
        wire_u32(wire, &record->uid);
        wire_u32(wire, &record->flags);
        wire_bool(wire, &record->spent);
}

static void write_token(struct wire *wire, const struct tree_node *node) {
        const struct token *token = CONTAINER_OF(node, struct token, node);
        struct saved_token record = { .buffer = token->buffer->node.key,
                                      .expiry = token->expiry,
                                      .uid = (uint32_t)token->user->node.key,
                                      .flags = (uint32_t)token_flags_encode(token->flags),
                                      .spent = token->spent };

        memcpy(record.secret, token->secret, sizeof(record.secret));
        wire_record(wire, saved_token, &record);
}

static int restore_token(struct model *model, const struct entry *entry) {
        struct token *token = CONTAINER_OF(entry->node, struct token, node);
        struct saved_token record = {};
        struct buffer *buffer;
        struct user *user;

        if (entry->gone) {
                token_free(model, token);
                return 0;
        }

        wire_record(entry->wire, saved_token, &record);
        buffer = TREE_FIND(&model->buffers, record.buffer, struct buffer);
        if (entry->wire->error || !buffer ||
            (record.flags & PROTO_FABRIC && !buffer->segment->fabric_handle))
                return -EUCLEAN;
        user = user_get(model, record.uid);
        if (user && !token)
                token = token_new(model, entry->id, buffer, user, token_flags_decode(record.flags),
                                  record.expiry);
        if (!user || !token)
                return -ENOMEM;
        memcpy(token->secret, record.secret, sizeof(token->secret));
        token_set_spent(model, token, record.spent);
        return 0;
}

const struct saved_kind saved_kind_token = {
        .type = 8,
        .description = "token",
        .tree = offsetof(struct model, tokens),
        .write = write_token,
        .restore = restore_token,
};

struct packed_buffer {
        uint64_t segment, offset;
        struct buffer *buffer;
};

static int compare_places(const void *a, const void *b) {
        const struct packed_buffer *x = a, *y = b;

        return compare_u64(x->segment, y->segment) ?: compare_u64(x->offset, y->offset);
}

int entries_rebuild_pools(struct model *model, struct error *error) {
        CLEANUP_FREE struct packed_buffer *all = calloc(model->buffers.n_nodes + 1, sizeof(*all));
        size_t n = 0;

        if (!all)
                return fail_oom(error);
        TREE_FOREACH (struct buffer, buffer, &model->buffers)
                if (buffer->segment->flags.packed)
                        all[n++] = (struct packed_buffer){ buffer->segment->node.key,
                                                           buffer_offset(buffer), buffer };
        qsort(all, n, sizeof(*all), compare_places);

        for (size_t i = 0; i < n; i++) {
                struct buffer *buffer = all[i].buffer;
                struct heap *heap = buffer->segment->heap;
                uint64_t end = i + 1 < n && all[i + 1].segment == all[i].segment
                                       ? all[i + 1].offset
                                       : buffer->segment->size;
                /* The first release left no room for padding. */
                uint64_t size =
                        min_u64(packed_size(heap->device, buffer->size), end - all[i].offset);
                struct extent *before = i > 0 && all[i - 1].segment == all[i].segment
                                                ? &all[i - 1].buffer->extent
                                                : &buffer->segment->span.start;

                if (all[i].offset % POOL_QUANTUM != 0 || size < max_u64(buffer->size, 1) ||
                    !pool_place(&heap->pool, before, &buffer->extent, all[i].offset, size))
                        return fail(error, -EUCLEAN, "buffer %" PRIu64 " overlaps another",
                                    buffer->node.key);
        }
        return 0;
}
