/* SPDX-License-Identifier: MIT */

/* Building a version. Its entries stay in this process until the commit. */

#include <inttypes.h>
#include <string.h>

#include "client/lib/memory/acquire.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/work.h"
#include "client/lib/set/draft.h"

#define GROUP_WAIT_USEC (25 * USEC_PER_SEC)

static int check_is_draft(const shmc_set *s, struct error *error) {
        if (!s->committed && !s->in_doubt)
                return 0;
        if (s->in_doubt)
                return fail(error, -EINVAL,
                            "the set's commit got no answer: commit it again, or close it");
        return fail(
                error, -EINVAL,
                "set \"%.256s\" is not a draft: open it with `SHMC_REPLACE` to build a new version",
                s->name);
}

static int request_buffer(shmc_set *s, uint64_t id, uint64_t size, uint64_t flags,
                          uint64_t wait_until, shmc_buffer **ret, struct error *error) {
        CALL(call, s->c, PACKET_SET_ALLOC);
        struct acquisition acquisition = { 1, flags | MAPPING_EXCLUSIVE, &size, .ret = ret };

        call.wait_until = wait_until;
        wire_put(&call.out, msg_set_alloc, id, size, flags & (PROTO_NO_MAP | PROTO_TABLE));
        return buffers_acquire(&call, &acquisition, error);
}

static int read_draft_id(shmc_set *s, uint64_t *ret, struct error *error) {
        LOCKED(&s->lock);

        *ret = s->id;
        return check_is_draft(s, error);
}

int draft_adopt(shmc_set *s, shmc_buffer *b, struct error *error) {
        LOCKED(&s->lock);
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
        /* Unused mappings could take the room, and this call is too rare for their loss to matter.
         */
        mappings_count_waiter(s->c, 1);
        mappings_drop_idle(s->c, true);
        r = request_buffer(s, id, size, s->flags & SET_BUFFER_FLAGS, wait_deadline(s->wait_usec),
                           ret, error);
        mappings_count_waiter(s->c, -1);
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
                buffer_release(b);
        else
                *ret = b;
        return r;
}

int shmc_set_alloc(shmc_set *draft, uint64_t size, shmc_buffer **ret) {
        return LIBRARY_CALL(allocate, draft, size, ret);
}

int draft_add(shmc_set *s, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
              const char *meta, struct error *error) {
        int r = set_check(s, error) ?: buffer_check(b, error);

        if (r < 0)
                return r;
        LOCKED(&s->lock);

        r = check_is_draft(s, error);
        if (r >= 0 && b->set != s)
                return fail(error, -EINVAL,
                            "buffer %" PRIu64
                            " does not come from `shmc_set_alloc()` on this draft",
                            b->region.id);
        if (r >= 0)
                r = buffer_check_range(b, offset, size, error);
        if (r >= 0)
                r = proto_check_set_buffers(s->n_buffers + !b->has_entries, error);
        if (r >= 0)
                r = set_add_entry(s, &(struct msg_entry){ key, meta ?: "", 0, offset, size }, b,
                                  error);
        if (r < 0)
                return r;
        s->n_buffers += !b->has_entries;
        b->has_entries = true;
        return 0;
}

int shmc_set_add(shmc_set *draft, const char *key, shmc_buffer *b, uint64_t offset, uint64_t size,
                 const char *meta) {
        return LIBRARY_CALL(draft_add, draft, key, b, offset, size, meta);
}

/* Leaves the table held but unmapped, so that it can be sealed. */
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
                memcpy((void *)s->table_buffer->region.address, wire.data, wire.position);
        buffer_suspend(s->table_buffer);
        return 0;
}

/* The library closes a segment's descriptor once it is mapped, so this asks for another. */
int draft_open_backing(shmc_buffer *b, struct error *error) {
        CALL(call, b->c, PACKET_MAP);
        struct grant grant;
        int r = grant_request(&call, (struct msg_reference){ b->region.id, true }, &grant, error);

        if (r >= 0 && grant.fd_was_lost)
                r = library_fail_descriptor(-EMFILE, error);
        if (r >= 0 && grant.record.handle.fd < 0)
                r = library_fail_reply(error);
        call_undo(&call, false);
        return r < 0 ? r : packet_fds_take(&call.fds, 0);
}

/* Makes the pages that nobody has touched, for which a reader would otherwise pay. */
static int make_pages(shmc_set *s, struct error *error) {
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link) {
                CLEANUP_CLOSE int fd = -1;
                struct hal_name device;

                /* One that is read-only has been through a commit before. */
                if (!b->has_entries || b->region.flags & PROTO_READ_ONLY ||
                    hal_name_parse(b->strings, &device, error) < 0 || !hal_user(device.kind)->back)
                        continue;
                fd = draft_open_backing(b, error);
                if (fd < 0 || hal_user(device.kind)
                                              ->back(b->mapping ? &b->mapping->hal : NULL,
                                                     &(struct hal_handle){ .fd = fd },
                                                     b->region.size, error) < 0)
                        return error->code;
        }
        return 0;
}

/* A seal is refused while any mapping could be made writable, so mprotect() would not do. */
static int remap_all(shmc_set *s, bool writable, struct error *error) {
        int r = 0;

        if (s->flags & PROTO_WRITABLE ||
            !(s->features & (HAL_ENFORCES_READ_ONLY | HAL_MAPS_READ_ONLY)))
                return 0;
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link) {
                struct msg_buffer record = { .id = b->region.id,
                                             .flags = b->region.flags ^ PROTO_READ_ONLY };

                if (!b->has_entries || !b->mapping || writable == buffer_reference(b).writable)
                        continue;
                record.segment = b->mapping->segment;
                record.identity = b->mapping->target;
                r = mapping_replace(s->c, b->mapping, &record, error);
                if (r >= 0)
                        b->region.flags = record.flags;
                /* One that has been sealed stays read-only. */
                if (r < 0 && !(writable && r == -EACCES))
                        break;
        }
        return r;
}

static int request_commit(shmc_set *s, struct msg_number *ret, struct error *error) {
        CALL(call, s->c, PACKET_SET_COMMIT);
        int r;

        call.wait_until =
                wait_deadline(s->wait_usec ?: GROUP_WAIT_USEC); /* for its group, if any */
        wire_put(&call.out, msg_commit, s->id, s->table_buffer->region.id, s->table.n_entries);
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (b->has_entries)
                        wire_put(&call.out, msg_number, b->region.id);

        r = call_fetch(&call, msg_number, ret, error);
        s->in_doubt =
                (!call.answered || call.waiter.was_stopped) && (s->in_doubt || call.epoch != 0);
        return r >= 0 && ret->value == 0 ? library_fail_reply(error) : r;
}

static void become_version(shmc_set *s, uint64_t number) {
        buffer_abandon(TAKE(s->table_buffer));
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (!b->has_entries) {
                        buffer_suspend(b);
                        NOTICE(b->c, b->epoch, PACKET_RELEASE, msg_release, .buffer = b->region.id,
                               .writable = true);
                        list_append(&s->freed_buffers, &b->set_link);
                } else if (!(s->flags & PROTO_WRITABLE)) {
                        b->region.flags |= PROTO_READ_ONLY;
                }
        set_show_entries(s);
        __atomic_store_n(&s->number, number, __ATOMIC_RELAXED);
        __atomic_store_n(&s->committed, true, __ATOMIC_RELEASE);
        set_let_children_hold(s, s->id);
}

/* After a commit that failed with @error. */
static void restore_draft(shmc_set *s, struct error *error) {
        struct error cause = *error, later;
        int r = remap_all(s, true, &later);

        if (r < 0 && r != -EACCES && cause.code != -ESTALE)
                fail(error, cause.code, "%.600s. Its buffers may stay read-only, because %.300s",
                     cause.text, later.text);
}

static int commit(shmc_set *s, struct error *error) {
        struct msg_number number;
        int r = set_check(s, error);

        if (r < 0)
                return r;
        LOCKED(&s->lock);

        if (!s->in_doubt) {
                r = check_is_draft(s, error) ?: work_wait(set_first_buffer(s), error);
                if (r < 0)
                        return r;
                r = make_pages(s, error) ?: write_table(s, error);
                if (r >= 0)
                        r = remap_all(s, false, error);
        }
        if (r >= 0)
                r = request_commit(s, &number, error);

        if (r >= 0) {
                become_version(s, number.value);
        } else if (!s->in_doubt) {
                buffer_release(TAKE(s->table_buffer));
                restore_draft(s, error);
        }
        return r;
}

int shmc_set_commit(shmc_set *draft) {
        return LIBRARY_CALL(commit, draft);
}
