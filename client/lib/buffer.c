/* SPDX-License-Identifier: MIT */

/* Using a buffer. */

#include <inttypes.h>
#include <string.h>

#include "client/lib/buffer.h"

int buffer_check(const shmc_buffer *b, struct error *error) {
        int r = b ? connection_check(b->c, error) : library_fail_null("the buffer", error);

        if (r >= 0 && b->region.is_vacant)
                return fail(error, -ESTALE,
                            "buffer %" PRIu64 " has no memory: its set is suspended, or was "
                            "committed without an entry in it",
                            b->region.id);
        return r;
}

int buffer_check_range(const shmc_buffer *b, uint64_t offset, uint64_t size, struct error *error) {
        if (!range_within(offset, size, b->region.size))
                return fail(error, -ERANGE,
                            "%" PRIu64 " bytes at offset %" PRIu64 " are not within buffer %" PRIu64
                            ", which has %" PRIu64,
                            size, offset, b->region.id, b->region.size);
        return 0;
}

void *shmc_buffer_address(const shmc_buffer *b) {
        return b ? (void *)b->region.address : NULL;
}

uint64_t shmc_buffer_size(const shmc_buffer *b) {
        return b ? b->region.size : 0;
}

uint64_t shmc_buffer_id(const shmc_buffer *b) {
        return b ? b->region.id : 0;
}

uint64_t shmc_buffer_flags(const shmc_buffer *b) {
        return b ? b->region.flags & PROTO_PUBLIC_FLAGS : 0;
}

const char *shmc_buffer_device(const shmc_buffer *b) {
        return b ? b->strings : NULL;
}

static int fail_unmapped(const shmc_buffer *b, struct error *error) {
        return fail(error, -EINVAL,
                    "this reference to buffer %" PRIu64
                    " is not mapped: import the buffer without SHMC_NO_MAP",
                    b->region.id);
}

int buffer_find_local_device(const shmc_buffer *b, struct error *error) {
        char found[HAL_IDENTITY_MAX];
        int r = b ? connection_check(b->c, error) : library_fail_null("the buffer", error);

        if (r < 0)
                return r;
        if (!b->mapping)
                return fail_unmapped(b, error);
        if (!b->mapping->device->resolve_local)
                return 0;

        for (int local = 0;; local++) {
                r = b->mapping->device->resolve_local((unsigned)local, found, error);
                if (r < 0 || strcmp(found, b->mapping->target) == 0)
                        return r < 0 ? r : local;
        }
}

int shmc_buffer_local_device(const shmc_buffer *b) {
        return LIBRARY_CALL(buffer_find_local_device, b);
}

static int copy(shmc_buffer *b, uint64_t offset, void *data, size_t size, bool write,
                struct error *error) {
        int r = buffer_check(b, error);
        struct mapping *mapping;

        if (r < 0)
                return r;
        mapping = b->mapping;
        if (!mapping)
                return fail_unmapped(b, error);
        if (write && b->region.flags & PROTO_READ_ONLY)
                return fail(error, -EACCES, "this reference to buffer %" PRIu64 " is read-only",
                            b->region.id);
        r = buffer_check_range(b, offset, size, error);
        if (r < 0)
                return r;
        if (!data && size > 0)
                return library_fail_null("the data", error);

        r = b->region.flags & PROTO_REMOTE ? 0 : connection_check_epoch(b->c, b->epoch, error);
        if (r < 0 || size == 0)
                return r;
        return write ? mapping->device->write(&mapping->hal, b->offset + offset, data, size, error)
                     : mapping->device->read(&mapping->hal, b->offset + offset, data, size, error);
}

int shmc_read(shmc_buffer *b, uint64_t offset, void *data, size_t size) {
        return LIBRARY_CALL(copy, b, offset, data, size, false);
}

int shmc_write(shmc_buffer *b, uint64_t offset, const void *data, size_t size) {
        return LIBRARY_CALL(copy, b, offset, (void *)data, size, true);
}

int buffer_open_backing(shmc_buffer *b, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        struct grant grant;
        int r;

        r = call_begin(&call, b->c, PACKET_MAP, error);
        if (r < 0)
                return r;
        wire_put(call_out(&call), msg_reference, b->region.id, .writable = true);
        r = call_run(&call, error);
        if (r < 0)
                return r;

        r = grant_read(&call, &grant, error);
        if (r >= 0 && grant.fd_was_lost)
                r = library_fail_descriptor(-EMFILE, error);
        if (r >= 0 && grant.record.handle.fd < 0)
                r = library_fail_reply(error);
        call_undo(&call, false);
        return r < 0 ? r : packet_fds_take(&call.fds, 0);
}

int buffer_back(shmc_buffer *b, struct error *error) {
        CLEANUP_CLOSE int fd = -1;
        struct hal_name device;

        if (hal_name_parse(b->strings, &device, error) < 0 || !hal_user(device.kind)->back)
                return 0;
        fd = buffer_open_backing(b, error);
        if (fd < 0)
                return fd;
        return hal_user(device.kind)->back(&(struct hal_handle){ .fd = fd }, b->region.size, error);
}

static int check_canary(shmc_buffer *b, struct error *error) {
        CLEANUP(call_end) struct call call = {};
        struct msg_damage damage;
        int r;

        r = buffer_check(b, error);
        if (r < 0 || b->region.flags & PROTO_REMOTE)
                return r;
        r = connection_check_epoch(b->c, b->epoch, error);
        if (r < 0 || !(b->region.flags & PROTO_GUARD))
                return r;

        r = call_number(&call, b->c, PACKET_CHECK, b->region.id, error);
        if (r < 0)
                return r;
        if (wire_record(&call.in, msg_damage, &damage) < 0 ||
            (damage.n_bytes > 0 && !*damage.sentence))
                return library_fail_reply(error);
        return damage.n_bytes > 0 ? fail(error, -EUCLEAN, "%s", damage.sentence) : 0;
}

int shmc_check(shmc_buffer *b) {
        return LIBRARY_CALL(check_canary, b);
}
