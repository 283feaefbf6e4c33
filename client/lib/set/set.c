/* SPDX-License-Identifier: MIT */

/* Opening, reading, closing and unlinking sets. */

#include <sys/mman.h>

#include "base/text.h"
#include "client/lib/memory/acquire.h"
#include "client/lib/memory/inheritance.h"
#include "client/lib/memory/release.h"
#include "client/lib/memory/work.h"
#include "client/lib/set/set.h"
#include "client/lib/set/version.h"

int set_check(const shmc_set *s, struct error *error) {
        return s ? connection_check(s->c, error) : library_fail_null("the set", error);
}

struct shmc_entry set_locate_entry(const struct msg_entry *entry, shmc_buffer *b) {
        void *address = b->mapping ? (void *)(b->region.address + entry->offset) : NULL;

        return (struct shmc_entry){
                entry->key, entry->meta, b, entry->offset, entry->size, address
        };
}

int set_add_entry(shmc_set *s, const struct msg_entry *entry, shmc_buffer *b, struct error *error) {
        struct shmc_entry located = set_locate_entry(entry, b);

        return table_add(&s->table, &located, error);
}

void set_show_entries(shmc_set *s) {
        struct region_entries *entries = table_share(&s->table, s->name);

        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (entries && b->mapping)
                        region_set_entries(&b->region, entries);
}

void set_close_version(shmc_set *s) {
        struct notice notice;

        if (s->id == 0)
                return;
        notice_begin(&notice, PACKET_SET_CLOSE);
        wire_put(&notice.out, msg_reference, s->id, s->flags & PROTO_WRITABLE);
        wire_put(&notice.out, msg_number, s->flags & PROTO_NO_MAP);
        notice_send(s->c, s->epoch, &notice);
        s->id = 0;
}

/* A set's mappings start out uninherited, so that no child gets one that it does not hold. */
void set_let_children_hold(shmc_set *s, uint64_t version) {
        if (s->flags & (PROTO_WRITABLE | PROTO_NO_INHERIT | PROTO_NO_MAP) ||
            !(s->features & HAL_CPU_ADDRESSABLE))
                return;
        LOCKED(&process_lock);

        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                if (madvise(b->mapping->hal.address, b->mapping->hal.size,
                            version ? MADV_DOFORK : MADV_DONTFORK) == 0 ||
                    version == 0)
                        b->region.inherited =
                                (struct msg_inherited){ .id = version, .is_version = true };
}

bool set_keeps_buffer(shmc_buffer *b) {
        shmc_set *s = b->set;

        /* These need no lock, which a resume holds for as long as it waits. */
        if (!s || connection_is_inherited(s->c) || __atomic_load_n(&s->committed, __ATOMIC_ACQUIRE))
                return s;
        LOCKED(&s->lock);

        if (b->has_entries || s->committed)
                return true;
        list_remove(&b->set_link);
        b->set = NULL;
        return false;
}

static void set_free(shmc_set *s) {
        /* The memory goes first, so that the next builder finds room. Until the commit, each buffer
         * is a reference of its own; afterwards the version holds them. */
        list_splice(&s->buffers, &s->freed_buffers);
        LIST_FOREACH (shmc_buffer, b, &s->buffers, set_link)
                (s->committed ? buffer_abandon : buffer_release)(b);
        buffer_release(s->table_buffer);
        set_close_version(s);
        watcher_end(s->c, &s->watcher);
        table_deinit(&s->table);
        session_unref(s->c, 1);
        free(s);
}

DEFINE_CLEANUP(shmc_set *, set_free)

int set_take_buffer(shmc_set *s, struct call *call, struct msg_buffer *record, shmc_buffer **ret,
                    struct error *error) {
        shmc_buffer *b = NULL;
        int r = buffer_make(call, record, MAPPING_EXCLUSIVE | (s->flags & SET_BUFFER_FLAGS),
                            &(struct grant){}, &b, error);

        if (r < 0) {
                buffer_abandon(b);
                return r;
        }
        b->set = s;
        b->has_entries = true;
        b->position = (uint32_t)s->n_buffers++;
        list_append(&s->buffers, &b->set_link);
        *ret = b;
        return 0;
}

static int take_contents(shmc_set *s, struct version_reply *reply, struct error *error) {
        CLEANUP_FREE shmc_buffer **buffers = calloc(reply->n_buffers + 1, sizeof(shmc_buffer *));
        int n_entries = wire_count_records(&reply->entries);
        int r = buffers ? 0 : fail_oom(error);

        if (r >= 0 && n_entries > 0)
                r = table_reserve(&s->table, (size_t)n_entries + 1, error);

        for (size_t i = 0; r >= 0 && i < reply->n_buffers; i++)
                r = set_take_buffer(s, &reply->call, &reply->buffers[i], &buffers[i], error);
        while (r >= 0 && wire_has_more(&reply->entries)) {
                struct msg_entry entry;

                r = version_next_entry(reply, &entry, error);
                if (r >= 0)
                        r = set_add_entry(s, &entry, buffers[entry.buffer], error);
        }
        return r;
}

static int open_set(shmc *c, const char *name, const struct shmc_set_options *given, shmc_set **ret,
                    struct error *error) {
        /* In this order, so that a failure unmaps before it undoes the open. */
        CLEANUP(version_reply_end) struct version_reply reply = {};
        CLEANUP(set_freep) shmc_set *s = NULL;
        struct shmc_set_options options;
        char heap[NAME_ARGUMENT_MAX];
        int r;

        work_catch_up();
        r = ret ? connection_check(c, error) : library_fail_null("the place for the set", error);
        if (r >= 0)
                r = library_read_options(given, &options, sizeof(options), error);
        if (r >= 0)
                r = library_resolve_name(options.heap, "heap", heap, error);
        if (r >= 0)
                r = version_request(&reply, c,
                                    &(struct msg_set_open){ .heap = heap,
                                                            .name = name,
                                                            .fingerprint = options.fingerprint,
                                                            .flags = options.flags,
                                                            .newer_than = options.newer_than },
                                    NULL, &options, error);
        if (r < 0)
                return r;

        s = malloc(sizeof(*s));
        if (!s)
                return fail_oom(error);
        *s = (shmc_set){ .c = c,
                         .flags = options.flags,
                         .wait_usec = options.wait_usec,
                         .features = reply.version.features,
                         .committed = reply.version.number != 0,
                         .epoch = reply.call.epoch,
                         .number = reply.version.number };
        session_ref(c);
        pthread_mutex_init(&s->lock, NULL);
        list_init(&s->buffers);
        list_init(&s->freed_buffers);
        signal_fd_init(&s->watcher.signal);
        text_copy(s->name, sizeof(s->name), name);
        text_copy(s->opened_with, sizeof(s->opened_with), options.fingerprint ?: "");
        text_copy(s->heap, sizeof(s->heap), reply.version.heap);
        text_copy(s->fingerprint, sizeof(s->fingerprint), reply.version.fingerprint);
        r = take_contents(s, &reply, error);
        if (r < 0)
                return r;

        s->id = reply.version.id;
        set_show_entries(s);
        set_let_children_hold(s, s->id);
        reply.is_kept = true;
        *ret = TAKE(s);
        return reply.version.number == 0;
}

int shmc_set_open(shmc *c, const char *name, const struct shmc_set_options *options,
                  shmc_set **ret) {
        return LIBRARY_CALL(open_set, c, name, options, ret);
}

/* Another of the parent's threads may have been changing a draft, but not a version's lists. */
static void close_now(shmc_set *s) {
        if (!connection_is_inherited(s->c) ||
            (inheritance_is_held(s->c) && s->committed && s->features & HAL_CPU_ADDRESSABLE))
                set_free(s);
}

static void close_set_of(shmc_buffer *b) {
        close_now(b->set);
}

/* Whether somebody else is to close it later. */
static bool close_is_deferred(shmc_set *s) {
        if (s->defers_close && s->defers_close(s))
                return true;
        work_catch_up();
        return work_defers(&(struct waits){}, set_first_buffer(s), close_set_of);
}

shmc_set *shmc_set_close(shmc_set *s) {
        NO_CANCELLATION;
        int saved_errno = errno;

        if (s && (connection_is_inherited(s->c) || !close_is_deferred(s)))
                close_now(s);
        errno = saved_errno;
        return NULL;
}

uint64_t shmc_set_version(const shmc_set *s) {
        return s ? __atomic_load_n(&s->number, __ATOMIC_RELAXED) : 0;
}

const char *shmc_set_fingerprint(const shmc_set *s) {
        return s ? s->fingerprint : NULL;
}

uint64_t shmc_set_footprint(const shmc_set *s, uint64_t size) {
        if (!s)
                return 0;
        return align_up(hal_padded_size(s->features, size), s->features & HAL_CPU_ADDRESSABLE
                                                                    ? HAL_HOST_ALIGNMENT
                                                                    : HAL_CARD_ALIGNMENT);
}

/* By @key unless that is NULL. A committed set's entries stay where they are, so they are read
 * without the lock, in a forked child too. */
static const struct shmc_entry *look_up(shmc_set *s, const char *key, size_t index,
                                        size_t *ret_count) {
        bool is_draft = s && !__atomic_load_n(&s->committed, __ATOMIC_ACQUIRE);
        const struct shmc_entry *entry;

        if (!s || (is_draft && connection_is_inherited(s->c)))
                return NULL;
        if (is_draft)
                pthread_mutex_lock(&s->lock);
        *ret_count = table_count(&s->table);
        entry = key ? table_find(&s->table, key) : table_at(&s->table, index);
        if (is_draft)
                pthread_mutex_unlock(&s->lock);
        return entry;
}

size_t shmc_set_count(const shmc_set *s) {
        size_t count = 0;

        look_up((shmc_set *)s, NULL, SIZE_MAX, &count);
        return count;
}

const struct shmc_entry *shmc_set_entry(shmc_set *s, size_t index) {
        return look_up(s, NULL, index, &(size_t){ 0 });
}

const struct shmc_entry *shmc_set_find(shmc_set *s, const char *key) {
        return look_up(s, key, SIZE_MAX, &(size_t){ 0 });
}

static int unlink_set(shmc *c, const char *heap, const char *name, struct error *error) {
        CALL(call, c, PACKET_SET_UNLINK);
        char resolved[NAME_ARGUMENT_MAX];
        int r = connection_check(c, error);

        if (r >= 0)
                r = proto_check_set_text(name, "set's name", error);
        if (r >= 0)
                r = library_resolve_name(heap, "heap", resolved, error);
        if (r < 0)
                return r;
        wire_put(&call.out, msg_set_name, resolved, name);
        return call_run(&call, error);
}

int shmc_set_unlink(shmc *c, const char *heap, const char *name) {
        return LIBRARY_CALL(unlink_set, c, heap, name);
}
