/* SPDX-License-Identifier: MIT */

/* Building a version. Its entries stay in this process until the commit. */

#include <inttypes.h>
#include <string.h>

#include "client/lib/work.h"

static int check_is_draft(const shmc_set *s, struct error *error) {
        if (!s->committed && !s->in_doubt)
                return 0;
        if (s->in_doubt)
                return fail(error, -EINVAL,
                            "the set's commit got no answer: commit it again, or close it");
        return fail(
                error, -EINVAL,
                "set \"%.256s\" is not a draft: open it with SHMC_REPLACE to build a new version",
                s->name);
}

static int request_buffer(shmc_set *s, uint64_t id, uint64_t size, uint64_t flags,
                          uint64_t wait_until, shmc_buffer **ret, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        int r = call_begin(&call, s->c, PACKET_SET_ALLOC, error);

        if (r < 0)
                return r;
        call.wait_until = wait_until;
        wire_put(call_out(&call), msg_set_alloc, id, size, flags & (PROTO_NO_MAP | PROTO_TABLE));
        r = call_run(&call, error);
        if (r < 0)
                return r;
        return buffers_acquire(
                &call,
                &(struct acquisition){ .n = 1, .flags = flags | MAPPING_EXCLUSIVE, .sizes = &size },
                ret, error);
}

static int read_draft_id(shmc_set *s, uint64_t *ret, struct error *error) {
        SET_LOCKED(s);

        *ret = s->id;
        return check_is_draft(s, error);
}

int draft_adopt(shmc_set *s, shmc_buffer *b, struct error *error) {
        SET_LOCKED(s);
        struct list *next = &s->buffers;
        int r = check_is_draft(s, error);

        if (r < 0)
                return r;
        /* Another thread's later buffer may have come in first. */
        while (next->previous != &s->buffers &&
               CONTAINER_OF(next->previous, shmc_buffer, set_link)->region.id > b->region.id)
                next = next->previous;
        list_append(next, &b->set_link);
        b->set = s;
        return 0;
}

int draft_allocate(shmc_set *s, uint64_t size, shmc_buffer **ret, struct error *error) {
        uint64_t id;
        int r = read_draft_id(s, &id, error);

        if (r < 0)
                return r;
        work_catch_up();
        /* They could take the room, and a set's segment is rare enough not to mind their loss. */
        mappings_expect_waiter(s->c, 1);
        mappings_drop_idle(s->c, true);
        r = request_buffer(s, id, size, s->flags & SET_BUFFER_FLAGS, wait_deadline(s->wait_usec),
                           ret, error);
        mappings_expect_waiter(s->c, -1);
        return r;
}

static int allocate(shmc_set *s, uint64_t size, shmc_buffer **ret, struct error *error) {
        shmc_buffer *b;
        int r;

        r = ret ? set_check(s, error) : library_fail_null("the place for the buffer", error);
        if (r >= 0)
                r = draft_allocate(s, size, &b, error);
        if (r < 0)
                return r;

        r = draft_adopt(s, b, error);
        if (r < 0)
                shmc_release(b);
        else
                *ret = b;
        return r;
}

int shmc_set_alloc(shmc_set *draft, uint64_t size, shmc_buffer **ret) {
        return LIBRARY_CALL(allocate, draft, size, ret);
}

bool set_keeps_buffer(shmc_buffer *b) {
        shmc_set *s = b->set;

        /* A resume holds the lock for as long as it waits. */
        if (__atomic_load_n(&s->committed, __ATOMIC_ACQUIRE))
                return true;
        SET_LOCKED(s);

        if (b->has_entries || s->committed)
                return true;
        list_remove(&b->set_link);
        b->set = NULL;
        return false;
}

static int add_entry(shmc_set *s, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
                     const char *meta, struct error *error) {
        SET_LOCKED(s);
        int r = check_is_draft(s, error);

        if (r < 0)
                return r;
        if (b->set != s)
                return fail(error, -EINVAL,
                            "buffer %" PRIu64 " does not come from shmc_set_alloc() on this draft",
                            b->region.id);
        r = buffer_check_range(b, offset, size, error);
        if (r < 0)
                return r;
        r = proto_check_set_buffers(s->n_buffers + !b->has_entries, error);
        if (r < 0)
                return r;

        r = table_add(&s->table,
                      &(struct shmc_entry){ .key = key,
                                            .meta = meta ?: "",
                                            .buffer = b,
                                            .offset = offset,
                                            .size = size,
                                            .address = buffer_address_at(b, offset) },
                      error);
        if (r < 0)
                return r;
        s->n_buffers += !b->has_entries;
        b->has_entries = true;
        return 0;
}

int shmc_set_add(shmc_set *draft, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
                 const char *meta) {
        struct error error;
        int r = set_check(draft, &error);

        if (r >= 0)
                r = buffer_check(b, &error);
        if (r >= 0)
                r = add_entry(draft, key, b, offset, size, meta, &error);
        return library_result(r, &error);
}

/* Leaves it held but unmapped, so that it can be sealed. */
static int write_table(shmc_set *s, struct error *error) {
        CLEANUP(wire_deinit) struct wire wire = WIRE_WRITER;
        uint32_t position = 0;
        int r;

        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (b->has_entries)
                        b->position = position++;
        for (size_t i = 0; i < s->table.n_entries; i++) {
                const struct shmc_entry *entry = s->table.entries[i];

                wire_put(&wire, msg_entry, entry->key, entry->meta, entry->buffer->position,
                         entry->offset, entry->size);
        }
        if (wire.error)
                return fail_oom(error);

        r = request_buffer(s, s->id, wire.position, PROTO_TABLE | PROTO_POPULATE, 0,
                           &s->table_buffer, error);
        if (r < 0)
                return r;
        if (wire.position > 0)
                memcpy(shmc_buffer_address(s->table_buffer), wire.data, wire.position);
        buffer_suspend(s->table_buffer);
        return 0;
}

/* Otherwise a reader would pay for the pages that nobody has touched. */
static int back_all(shmc_set *s, struct error *error) {
        int r = 0;

        /* One that is read-only has been through a commit before. */
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (r >= 0 && b->has_entries && !(b->region.flags & PROTO_READ_ONLY))
                        r = buffer_back(b, error);
        return r;
}

/* A seal is refused while any mapping could be made writable, so mprotect() would not do. */
static int remap_all(shmc_set *s, bool writable, struct error *error) {
        int r = 0;

        if (s->flags & PROTO_WRITABLE ||
            !(s->features & (HAL_ENFORCES_READ_ONLY | HAL_MAPS_READ_ONLY)))
                return 0;
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link) {
                struct msg_buffer record;

                if (!b->has_entries || !b->mapping ||
                    writable == !(b->region.flags & PROTO_READ_ONLY))
                        continue;
                record = (struct msg_buffer){ .id = b->region.id,
                                              .segment = b->mapping->segment,
                                              .device = b->strings,
                                              .heap = b->region.heap,
                                              .label = b->region.label,
                                              .identity = b->mapping->target,
                                              .flags = (b->region.flags &
                                                        ~(PROTO_READ_ONLY | PROTO_LIBRARY_FLAGS)) |
                                                       (writable ? 0 : PROTO_READ_ONLY),
                                              .allocator_pid = b->region.allocator_pid };
                r = buffer_remap(b, s->epoch, &record, error);
                /* One that has been sealed stays read-only. */
                if (r < 0 && !(writable && r == -EACCES))
                        break;
        }
        return r;
}

static int request_commit(shmc_set *s, uint64_t *ret_number, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        struct msg_number number;
        int r;

        r = call_begin(&call, s->c, PACKET_SET_COMMIT, error);
        if (r < 0)
                return r;
        wire_put(call_out(&call), msg_commit, s->id, s->table_buffer->region.id,
                 s->table.n_entries);
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (b->has_entries)
                        wire_put(call_out(&call), msg_number, b->region.id);

        r = call_run(&call, error);
        s->in_doubt =
                (!call.answered || call.waiter.was_stopped) && (s->in_doubt || call.epoch != 0);
        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_number, &number) < 0 || number.value == 0)
                return library_fail_reply(error);
        *ret_number = number.value;
        return 0;
}

static void become_version(shmc_set *s, uint64_t number) {
        buffers_abandon(1, &s->table_buffer);
        s->table_buffer = NULL;
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (!b->has_entries) {
                        buffer_hollow_out(b);
                        list_append(&s->husks, &b->set_link);
                } else if (!(s->flags & PROTO_WRITABLE)) {
                        b->region.flags |= PROTO_READ_ONLY;
                }
        __atomic_store_n(&s->number, number, __ATOMIC_RELAXED);
        __atomic_store_n(&s->committed, true, __ATOMIC_RELEASE);
        set_let_children_hold(s, s->id);
}

static int commit_locked(shmc_set *s, struct error *error) {
        SET_LOCKED(s);
        uint64_t number = 0;
        int r = 0;

        if (!s->in_doubt) {
                r = check_is_draft(s, error) ?: work_wait_for_set(s, 0, error);
                if (r < 0)
                        return r;
                r = back_all(s, error) ?: write_table(s, error);
                if (r >= 0)
                        r = remap_all(s, false, error);
        }
        if (r >= 0)
                r = request_commit(s, &number, error);

        if (r >= 0) {
                become_version(s, number);
        } else if (!s->in_doubt) {
                s->table_buffer = shmc_release(s->table_buffer);
                remap_all(s, true, &(struct error){});
        }
        return r;
}

static int commit(shmc_set *s, struct error *error) {
        return set_check(s, error) ?: commit_locked(s, error);
}

int shmc_set_commit(shmc_set *draft) {
        return LIBRARY_CALL(commit, draft);
}
