/* SPDX-License-Identifier: MIT */

/* Unmaps buffers and then tells the daemon, in that order, since it may then free the memory. */

#include "client/lib/memory/release.h"
#include "client/lib/memory/inheritance.h"
#include "client/lib/process/quarantine.h"

void release_flush(struct release_batch *batch) {
        struct notice notice;

        if (batch->n_buffers == 0)
                return;
        if (connection_is_inherited(batch->c)) {
                inheritance_release(batch->c, batch->holds, batch->n_records);
        } else {
                notice_begin(&notice, PACKET_RELEASE);
                for (size_t i = 0; i < batch->n_records; i++)
                        wire_record(&notice.out, msg_release, &batch->releases[i]);
                if (batch->n_records > 0)
                        notice_send(batch->c, batch->epoch, &notice);
                session_unref(batch->c, batch->n_buffers);
        }
        batch->n_buffers = 0;
}

/* Frees @b. Returns the segment whose grant is to be given back, or 0. */
static uint64_t dispose(shmc_buffer *b, bool was_used) {
        struct mapping *mapping = b->mapping;
        uint64_t segment;

        if (!mapping) {
                free(b);
                return 0;
        }
        if (!mapping_put(b->c, mapping)) {
                region_free(&b->region);
                return 0;
        }
        segment = mapping_granted_segment(mapping);
        if (was_used && mapping->flags & PROTO_GUARD && mapping->features & HAL_KEEPS_ADDRESSES) {
                quarantine_add(&b->region, mapping->device, mapping->hal);
                free(mapping);
        } else {
                region_free(&b->region);
                mapping_free(mapping);
        }
        return segment;
}

void release_add(struct release_batch *batch, shmc_buffer *b, bool is_reference) {
        bool is_inherited = connection_is_inherited(b->c);
        struct msg_release release = {};

        /* What a child does not hold stays as it is: no driver takes it back there. */
        if (is_inherited && (!inheritance_is_held(b->c) || b->region.inherited.id == 0))
                return;
        if (batch->n_buffers > 0 && (batch->c != b->c || batch->epoch != b->epoch ||
                                     batch->n_records == RECORDS_PER_NOTICE))
                release_flush(batch);
        if (batch->n_buffers++ == 0) {
                batch->c = b->c;
                batch->epoch = b->epoch;
                batch->n_records = 0;
        }
        if (is_inherited) {
                batch->holds[batch->n_records++] = b->region.inherited;
                dispose(b, true);
                return;
        }

        if (is_reference && !(b->region.flags & PROTO_REMOTE))
                release.buffer = b->region.id;
        /* A commit that failed may have left a draft's buffer read-only in this process alone. */
        release.writable = buffer_reference(b).writable || b->region.flags & PROTO_DRAFT;
        release.segment = dispose(b, is_reference);
        release.n_grants = release.segment != 0;
        if (release.buffer != 0 || release.segment != 0)
                batch->releases[batch->n_records++] = release;
}

static void release_one(shmc_buffer *b, bool is_reference) {
        struct release_batch batch;

        batch.n_buffers = 0;
        if (b)
                release_add(&batch, b, is_reference);
        release_flush(&batch);
}

void buffer_release(shmc_buffer *b) {
        release_one(b, true);
}

void buffer_abandon(shmc_buffer *b) {
        release_one(b, false);
}
