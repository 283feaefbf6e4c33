/* SPDX-License-Identifier: MIT */

/* Releasing. Memory is always unmapped before the daemon hears of it, since it may then be freed.
 */

#include "client/work.h"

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

static void release_all(size_t n, shmc_buffer *const buffers[], bool were_handed_out) {
        struct batch batch;
        struct waits waits;

        batch.n_buffers = batch.n_releases = waits.n = 0;
        for (size_t i = 0; buffers && i < n; i++) {
                shmc_buffer *b = buffers[i];
                struct msg_reference reference;
                struct msg_release release;

                /* A child's copy stays as it is, which keeps its mapping usable. */
                if (!b || connection_is_inherited(b->c) || (b->set && set_keeps_buffer(b)))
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
