/* SPDX-License-Identifier: MIT */

/* Releasing. Memory is always unmapped before the daemon hears of it, since it may then be freed.
 */

#include "client/lib/inheritance.h"
#include "client/lib/work.h"

/* Releases for one session, on their way into one notice. */
struct batch {
        shmc *c;
        uint64_t epoch;
        size_t n_buffers, n_releases;
        struct msg_release releases[RELEASES_PER_NOTICE];
};

static void flush(struct batch *batch) {
        if (batch->n_releases > 0) {
                pthread_mutex_lock(&batch->c->lock);
                notice_release(batch->c, batch->epoch, batch->releases, batch->n_releases);
                pthread_mutex_unlock(&batch->c->lock);
        }
        if (batch->n_buffers > 0)
                connection_unref(batch->c, batch->n_buffers);
        batch->n_buffers = batch->n_releases = 0;
}

/* Frees @b. Returns what to tell the daemon about its mapping. */
static struct msg_release dispose(shmc_buffer *b, bool was_handed_out) {
        struct mapping *mapping = b->mapping;
        struct msg_release release = {};

        if (!mapping) {
                free(b);
        } else if (!mapping_put(b->c, mapping)) {
                region_free(&b->region);
        } else {
                release = mapping_release_record(mapping);
                if (was_handed_out && mapping->flags & PROTO_GUARD &&
                    mapping->features & HAL_KEEPS_ADDRESSES) {
                        quarantine_add(&b->region, mapping);
                } else {
                        region_free(&b->region);
                        mapping_free(mapping);
                }
        }
        return release;
}

/* The same for a forked child's holds. */
struct inherited_batch {
        shmc *c;
        size_t n;
        struct msg_inherited items[RELEASES_PER_NOTICE];
};

static void flush_inherited(struct inherited_batch *batch) {
        if (batch->n > 0)
                inheritance_release(batch->c, batch->items, batch->n);
        batch->n = 0;
}

/* What the child does not hold stays as it is: no driver takes it back here. */
static void release_inherited(struct inherited_batch *batch, shmc_buffer *b) {
        if (!inheritance_is_held(b->c) || b->set || b->region.inherited.id == 0)
                return;
        if (batch->n > 0 && (batch->c != b->c || batch->n == ARRAY_SIZE(batch->items)))
                flush_inherited(batch);
        batch->c = b->c;
        batch->items[batch->n++] = b->region.inherited;
        dispose(b, true);
}

static void release_all(size_t n, shmc_buffer *const buffers[], bool were_handed_out) {
        struct inherited_batch inherited;
        struct batch batch;
        struct waits waits;

        batch.n_buffers = batch.n_releases = inherited.n = waits.n = 0;
        for (size_t i = 0; buffers && i < n; i++) {
                shmc_buffer *b = buffers[i];
                struct msg_reference reference;
                struct msg_release release;

                if (b && connection_is_inherited(b->c)) {
                        release_inherited(&inherited, b);
                        continue;
                }
                if (!b || (b->set && set_keeps_buffer(b)))
                        continue;
                if (were_handed_out && work_puts_off_release(&waits, b))
                        continue;
                if (batch.n_buffers > 0 && (batch.c != b->c || batch.epoch != b->epoch ||
                                            batch.n_releases == RELEASES_PER_NOTICE))
                        flush(&batch);
                batch.c = b->c;
                batch.epoch = b->epoch;
                batch.n_buffers++;

                reference = buffer_reference(b);
                /* A commit that failed may have left it read-only in this process alone. */
                reference.writable |= (b->region.flags & PROTO_DRAFT) != 0;
                if (!were_handed_out || b->region.flags & PROTO_REMOTE)
                        reference.buffer = 0;
                release = dispose(b, were_handed_out);
                release.buffer = reference.buffer;
                release.writable = reference.writable;
                if (release.buffer != 0 || release.segment != 0)
                        batch.releases[batch.n_releases++] = release;
        }
        flush(&batch);
        flush_inherited(&inherited);
}

void buffer_suspend(shmc_buffer *b) {
        if (b->mapping && !b->region.is_vacant)
                mapping_suspend(b->c, b->mapping);
        b->region.is_vacant = true;
}

void buffer_hollow_out(shmc_buffer *b) {
        buffer_suspend(b);
        pthread_mutex_lock(&b->c->lock);
        notice_release(b->c, b->epoch,
                       &(struct msg_release){ .buffer = b->region.id, .writable = true }, 1);
        pthread_mutex_unlock(&b->c->lock);
}

void buffers_abandon(size_t n, shmc_buffer *const buffers[]) {
        release_all(n, buffers, false);
}

void shmc_release_many(size_t n, shmc_buffer *const buffers[]) {
        NO_CANCELLATION;
        int saved_errno = errno; /* this runs on error paths */

        work_catch_up();
        release_all(n, buffers, true);
        errno = saved_errno;
}

shmc_buffer *shmc_release(shmc_buffer *b) {
        shmc_release_many(1, &b);
        return NULL;
}
