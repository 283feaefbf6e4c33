/* SPDX-License-Identifier: MIT */

/* Rebuilding a model from the saved state, trusting none of it. */

#include <inttypes.h>
#include <string.h>

#include "base/account.h"
#include "base/text.h"
#include "daemon/model/children.h"
#include "daemon/model/lifecycle.h"
#include "daemon/state/state.h"

#define SEGMENT_FLAGS                                                                       \
        (PROTO_PACKED | PROTO_DEDICATED | PROTO_GUARD | PROTO_GUARD_FRONT | PROTO_SAMPLED | \
         PROTO_DRAFT | PROTO_TABLE | PROTO_SEALABLE)

/* These return -EUCLEAN or -ENOMEM, and leave the sentence to their caller. */
typedef int restore_fn(struct model *model, const struct saved_name *name, struct wire *entry);

/* Sees to it that @id does not come again. Returns false if it cannot be one. */
static bool note_id(struct model *model, uint64_t id) {
        if (id == 0 || id >= MODEL_ID_LIMIT / 2)
                return false;
        model->next_id = max_u64(model->next_id, id + 1);
        return true;
}

static int restore_heap(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct heap *heap = TREE_FIND(&model->heaps, name->id, struct heap);
        struct hal_name device_name;
        struct saved_heap record;
        struct device *device;
        struct error ignored;

        if (name->gone) {
                if (!heap || heap->sets || !list_is_empty(&heap->segments))
                        return -EUCLEAN;
                heap_free(model, heap);
                return 0;
        }

        if (wire_record(entry, saved_heap, &record) < 0 || record.origin >= N_HEAP_ORIGINS ||
            strlen(record.name) >= HEAP_NAME_SIZE || !text_is_printable(record.name) ||
            hal_name_parse(record.device, &device_name, &ignored) < 0 ||
            (!record.removed && heap_find(model, record.name) != heap))
                return -EUCLEAN;
        device = device_get(model, device_name);
        if (device && !heap)
                heap = heap_new(model, name->id, record.name, device, record.removed);
        if (!device || !heap)
                return -ENOMEM;
        if ((heap->device != device && !list_is_empty(&heap->segments)) ||
            (record.removed && heap->sets))
                return -EUCLEAN;

        heap->device = device;
        heap->origin = record.origin;
        heap->settings = record.settings;
        if (record.removed)
                heap_unname(model, heap);
        return 0;
}

static int restore_identity(struct identity *identity, struct wire *entry) {
        struct saved_identity record = { .gid = NO_ID };
        size_t n;

        if (wire_has_more(entry) && wire_record(entry, saved_identity, &record) < 0)
                return -EUCLEAN;
        n = (entry->size - entry->position) / sizeof(identity->groups[0]);
        free(TAKE(identity->groups));
        identity->n_groups = 0;
        if (n > 0 && !(identity->groups = calloc(n, sizeof(identity->groups[0]))))
                return -ENOMEM;
        while (identity->n_groups < n)
                wire_u32(entry, &identity->groups[identity->n_groups++]);
        identity->gid = record.gid;
        identity->privileged = record.privileged;
        return 0;
}

static int restore_session(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->id, struct session);
        struct saved_session record = {};
        struct error ignored;

        if (name->gone) {
                if (!session || session->holds.root || session->attachments.root ||
                    session->openings.root)
                        return -EUCLEAN;
                for (struct receipt *receipt; (receipt = receipt_first(model, session));)
                        receipt_free(model, receipt);
                session_free(model, session);
                return 0;
        }

        if (wire_record(entry, saved_session, &record) < 0 ||
            proto_check_label(record.name, "name", &ignored) < 0)
                return -EUCLEAN;
        session = session ?: session_new(model, name->id, record.uid);
        if (!session)
                return -ENOMEM;
        session->secret = record.secret;
        session->n_notices = record.n_notices;
        session->identity.pid = record.pid;
        text_copy(session->name, sizeof(session->name), record.name);
        session->child.connection = record.connection;
        /* One that has ended needs no link, and its successor may have its key. */
        if (record.is_child && !record.ended && !session->is_child &&
            (session->ended || record.lock >= PROTO_LOCK_LIMIT ||
             child_link(model, session, record.key, record.lock) < 0))
                return -EUCLEAN;
        if (record.ended)
                session_end(model, session);
        return restore_identity(&session->identity, entry);
}

static int restore_progress(struct model *model, const struct saved_name *name,
                            struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->id, struct session);
        struct msg_number record;

        if (!session || wire_record(entry, msg_number, &record) < 0)
                return -EUCLEAN;
        session->n_notices = record.value;
        return 0;
}

static int restore_version(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct version *version = TREE_FIND(&model->versions, name->id, struct version), **place;
        struct saved_version record = { .follows = "" };
        struct error ignored;
        struct heap *heap;
        struct user *user;

        if (name->gone) {
                if (!version)
                        return -EUCLEAN;
                version_free(model, version);
                return 0;
        }

        wire_record(entry, saved_version, &record);
        heap = TREE_FIND(&model->heaps, record.heap, struct heap);
        if (entry->error || !heap || heap->removed || record.number >= MODEL_ID_LIMIT / 2 ||
            proto_check_set_text(record.name, "name", &ignored) < 0 ||
            strlen(record.fingerprint) > PROTO_SET_TEXT_MAX ||
            strlen(record.follows) > PROTO_SET_TEXT_MAX)
                return -EUCLEAN;
        user = user_get(model, record.uid);
        if (user && !version)
                version = version_new(model, name->id, heap, record.name, record.fingerprint,
                                      record.was_published ? record.follows : NULL, user);
        if (!user || !version)
                return -ENOMEM;

        version->number = record.number;
        version->n_entries = record.n_entries;
        version->writable = record.writable;
        version->is_sealing = record.is_sealing;
        model->next_id = max_u64(model->next_id, record.number + 1);
        if (version->set->draft == version)
                version->set->draft = NULL;
        if (version->set->newest == version)
                version->set->newest = NULL;
        place = record.number == 0 ? &version->set->draft
                : record.newest    ? &version->set->newest
                                   : NULL;
        if (place && *place)
                return -EUCLEAN;
        if (place)
                *place = version;
        return 0;
}

static int restore_opening(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->session, struct session);
        struct version *version = TREE_FIND(&model->versions, name->id, struct version);
        struct saved_hold record = {};

        if (!session || !version || (!name->gone && wire_record(entry, saved_hold, &record) < 0))
                return -EUCLEAN;
        return opening_set(model, session, version, record.n_read_only, record.n_writable);
}

static int restore_member(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct buffer *buffer = TREE_FIND(&model->buffers, name->id, struct buffer);
        struct version *version;
        struct msg_number id;

        if (!buffer || buffer->segment->flags & (PROTO_PACKED | PROTO_DRAFT) ||
            !buffer->segment->member.version == name->gone)
                return -EUCLEAN;
        if (name->gone) {
                version_remove_member(model, buffer->segment->member.version, buffer);
                return 0;
        }

        wire_record(entry, msg_number, &id);
        version = TREE_FIND(&model->versions, id.value, struct version);
        if (!version || version->number == 0 ||
            (buffer->segment->flags & PROTO_TABLE && version->table))
                return -EUCLEAN;
        version_add_member(model, version, buffer);
        return 0;
}

static bool segment_makes_sense(const struct saved_segment *record) {
        const struct guard *guard = &record->guard;

        if (record->size == 0 || record->size > PROTO_SEGMENT_SIZE_MAX ||
            record->flags & ~SEGMENT_FLAGS || !is_power_of_two(record->alignment) ||
            record->alignment > PROTO_ALIGNMENT_MAX)
                return false;
        if (record->flags & PROTO_PACKED)
                return record->flags == PROTO_PACKED && record->size <= POOL_SPAN_MAX &&
                       record->size % POOL_QUANTUM == 0;
        if (!(record->flags & PROTO_GUARD))
                return !(record->flags & (PROTO_SAMPLED | PROTO_GUARD_FRONT));
        return range_within(guard->offset, guard->size, record->size) &&
               guard->n_writers <= GUARD_WRITERS_MAX;
}

static int restore_segment(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct segment *segment = TREE_FIND(&model->segments, name->id, struct segment);
        struct saved_segment record = {};
        struct heap *heap;
        struct user *user;

        if (name->gone) {
                if (!segment || segment->n_buffers > 0)
                        return -EUCLEAN;
                segment_free(model, segment);
                return 0;
        }

        wire_record(entry, saved_segment, &record);
        heap = TREE_FIND(&model->heaps, record.heap, struct heap);
        if (entry->error || !segment_makes_sense(&record) || !heap ||
            heap->device->state != PROTO_DEVICE_READY)
                return -EUCLEAN;
        if (segment &&
            ((segment->flags ^ record.flags) & ~PROTO_DRAFT || segment->size != record.size ||
             (segment->guard && segment->guard->size != record.guard.size)))
                return -EUCLEAN;

        user = user_get(model, record.uid);
        if (user && !segment)
                segment = segment_new(model, name->id, heap, user, record.size, record.alignment,
                                      record.flags, &record.guard);
        if (!user || !segment)
                return -ENOMEM;
        segment->state = SEGMENT_READY;
        segment->flags = record.flags;
        if (segment->guard)
                *segment->guard = record.guard;
        if (record.retired && segment->flags & PROTO_PACKED)
                pool_retire_span(&segment->heap->pool, &segment->span);
        return record.has_fabric_handle ? segment_set_fabric_handle(segment, &record.fabric_handle)
                                        : 0;
}

static int restore_attachment(struct model *model, const struct saved_name *name,
                              struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->session, struct session);
        struct segment *segment = TREE_FIND(&model->segments, name->id, struct segment);
        struct attachment *attachment;
        struct msg_number record;

        if (!session || !segment || (!name->gone && wire_record(entry, msg_number, &record) < 0))
                return -EUCLEAN;
        attachment = attachment_get(model, session, segment);
        if (!attachment)
                return -ENOMEM;
        if (name->gone)
                attachment_free(model, attachment);
        else
                attachment->n_grants = (uint32_t)record.value;
        return 0;
}

/* The label has been checked. @holder may be NULL. */
static int add_buffer(struct model *model, uint64_t id, const struct saved_buffer *record,
                      struct session *holder) {
        struct segment *segment = TREE_FIND(&model->segments, record->segment, struct segment);
        struct buffer *buffer;

        if (tree_find(&model->buffers, id) || !segment || record->offset > UINT32_MAX ||
            !range_within(record->offset, record->size, segment->size) ||
            (!(segment->flags & PROTO_PACKED) && segment->n_buffers > 0))
                return -EUCLEAN;
        buffer = buffer_new(segment, (uint32_t)record->offset, record->size, record->label);
        if (!buffer)
                return -ENOMEM;
        buffer->allocator_pid = record->allocator_pid;
        buffer_publish(model, buffer, id, holder);
        return 0;
}

static int restore_buffer(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct saved_buffer record;
        struct error ignored;

        if (name->gone) {
                struct buffer *buffer = TREE_FIND(&model->buffers, name->id, struct buffer);

                if (!buffer || buffer->first_token || buffer->segment->member.version)
                        return -EUCLEAN;
                buffer_free(model, buffer);
                return 0;
        }

        if (wire_record(entry, saved_buffer, &record) < 0 ||
            proto_check_label(record.label, "label", &ignored) < 0)
                return -EUCLEAN;
        return add_buffer(model, name->id, &record, NULL);
}

static int restore_run(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct session *session;
        struct saved_run run;
        struct error ignored;
        uint64_t id = name->id;
        int r = 0;

        wire_record(entry, saved_run, &run);
        session = TREE_FIND(&model->sessions, run.session, struct session);
        if (entry->error || name->gone || !session ||
            proto_check_label(run.label, "label", &ignored) < 0)
                return -EUCLEAN;

        while (r >= 0 && wire_has_more(entry)) {
                struct saved_run_item item;

                saved_run_item_fields(entry, &item);
                id = add_saturating(id, item.step);
                if (entry->error || !note_id(model, id))
                        return -EUCLEAN;
                r = add_buffer(model, id,
                               &(struct saved_buffer){ run.segment, item.offset, item.size,
                                                       run.allocator_pid, run.label },
                               session);
        }
        return r;
}

static int restore_hold(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->session, struct session);
        struct buffer *buffer = TREE_FIND(&model->buffers, name->id, struct buffer);
        struct saved_hold record = {};
        struct hold *hold;

        if (!session || !buffer || (!name->gone && wire_record(entry, saved_hold, &record) < 0))
                return -EUCLEAN;
        hold = hold_get(model, session, buffer);
        if (!hold)
                return -ENOMEM;
        hold->n_references[false] = record.n_read_only;
        hold->n_references[true] = record.n_writable;
        if (record.n_read_only == 0 && record.n_writable == 0)
                hold_free(model, hold);
        return 0;
}

static int restore_token(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct token *token = token_find(model, name->id);
        struct saved_token record;
        struct buffer *buffer;
        struct user *user;

        if (name->gone) {
                if (!token)
                        return -EUCLEAN;
                token_free(model, token);
                return 0;
        }

        wire_record(entry, saved_token, &record);
        buffer = TREE_FIND(&model->buffers, record.buffer, struct buffer);
        if (entry->error || !buffer ||
            (record.flags & PROTO_FABRIC && !buffer->segment->fabric_handle))
                return -EUCLEAN;
        user = user_get(model, record.uid);
        if (user && !token)
                token = token_new(model, name->id, buffer, user, record.flags, record.expiry);
        if (!user || !token)
                return -ENOMEM;
        memcpy(token->secret, record.secret, sizeof(token->secret));
        token_set_spent(model, token, record.spent);
        return 0;
}

static int restore_receipt(struct model *model, const struct saved_name *name, struct wire *entry) {
        struct session *session = TREE_FIND(&model->sessions, name->session, struct session);
        struct saved_receipt record;
        struct receipt *receipt;
        int n;

        if (!session || name->id > PROTO_TAG_MAX)
                return -EUCLEAN;
        receipt = receipt_find(model, session, (uint16_t)name->id);
        if (receipt)
                receipt_free(model, receipt);
        if (name->gone)
                return 0;

        wire_record(entry, saved_receipt, &record);
        n = wire_count_records(entry);
        if (n < 0 || n > PROTO_BATCH_MAX)
                return -EUCLEAN;
        receipt = receipt_new(model, session, (uint16_t)name->id, record.sequence, (size_t)n);
        if (!receipt)
                return -ENOMEM;
        receipt->complete = true;
        receipt->cancelled = record.cancelled;
        receipt->granted = record.granted;
        receipt->value = record.value;
        receipt->opened = record.opened;
        memset(receipt->items, 0, receipt->capacity * sizeof(receipt->items[0]));
        while (receipt->n_items < receipt->capacity)
                wire_record(entry, receipt_item, &receipt->items[receipt->n_items++]);
        return entry->error ? -EUCLEAN : 0;
}

static int apply(struct wire *entry, void *userdata, struct error *error) {
        static const struct {
                const char *what;
                restore_fn *restore;
        } types[] = {
                [SAVED_HEAP] = { "heap", restore_heap },
                [SAVED_SESSION] = { "session", restore_session },
                [SAVED_PROGRESS] = { "session", restore_progress },
                [SAVED_SEGMENT] = { "segment", restore_segment },
                [SAVED_ATTACHMENT] = { "mapping", restore_attachment },
                [SAVED_BUFFER] = { "buffer", restore_buffer },
                [SAVED_HOLD] = { "reference", restore_hold },
                [SAVED_TOKEN] = { "token", restore_token },
                [SAVED_RECEIPT] = { "receipt", restore_receipt },
                [SAVED_VERSION] = { "set", restore_version },
                [SAVED_OPENING] = { "set's reader", restore_opening },
                [SAVED_MEMBER] = { "set's buffer", restore_member },
                [SAVED_RUN] = { "buffer", restore_run },
        };
        struct model *model = userdata;
        struct saved_name name = {};
        int r;

        if (wire_record(entry, saved_name, &name) < 0 || name.type >= ARRAY_SIZE(types) ||
            !types[name.type].restore)
                return fail(error, -EUCLEAN, "there is an entry of the unknown type %u", name.type);

        r = (name.type == SAVED_TOKEN ? name.id != 0 : note_id(model, name.id))
                    ? types[name.type].restore(model, &name, entry)
                    : -EUCLEAN;
        if (r == -ENOMEM)
                return fail_oom(error);
        if (r < 0)
                return fail(error, r, "a %s does not agree with what came before",
                            types[name.type].what);
        return 0;
}

struct packed_buffer {
        uint64_t segment, offset;
        struct buffer *buffer;
};

static int compare_places(const void *a, const void *b) {
        const struct packed_buffer *x = a, *y = b;

        if (x->segment != y->segment)
                return x->segment < y->segment ? -1 : 1;
        return (x->offset > y->offset) - (x->offset < y->offset);
}

/* The pools are not saved. Taking each buffer's range again, in order, also finds any overlap. */
static int rebuild_pools(struct model *model, struct error *error) {
        CLEANUP_FREE struct packed_buffer *all = calloc(model->buffers.n_nodes + 1, sizeof(*all));
        size_t n = 0;

        if (!all)
                return fail_oom(error);
        TREE_FOREACH (struct buffer, buffer, &model->buffers)
                if (buffer->segment->flags & PROTO_PACKED)
                        all[n++] = (struct packed_buffer){ buffer->segment->node.key,
                                                           buffer_offset(buffer), buffer };
        qsort(all, n, sizeof(*all), compare_places);

        for (size_t i = 0; i < n; i++) {
                struct buffer *buffer = all[i].buffer;
                struct heap *heap = buffer->segment->heap;
                uint64_t end = i + 1 < n && all[i + 1].segment == all[i].segment
                                       ? all[i + 1].offset
                                       : buffer->segment->size;
                /* A front end that knew of no padding may have left no room for it. */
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

int state_restore(struct state *state, int fd, struct error *error) {
        int r = state_file_open(fd, &state->current, error);

        if (r >= 0)
                r = state_file_replay(&state->current, apply, state->model, error);
        return r < 0 ? r : rebuild_pools(state->model, error);
}
