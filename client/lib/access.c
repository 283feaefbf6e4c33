/* SPDX-License-Identifier: MIT */

/* Public calls on a buffer that the caller has: describing, copying, checking and releasing it. */

#include <inttypes.h>

#include "client/lib/memory/release.h"
#include "client/lib/memory/work.h"
#include "client/lib/set/set.h"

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

int shmc_buffer_local_device(const shmc_buffer *b) {
        return LIBRARY_CALL(buffer_find_local_device, b);
}

static int wait_for_buffer(shmc_buffer *b, struct error *error) {
        return b ? work_wait(b, error) : library_fail_null("the buffer", error);
}

int shmc_buffer_wait(shmc_buffer *b) {
        return LIBRARY_CALL(wait_for_buffer, b);
}

static int copy(shmc_buffer *b, uint64_t offset, void *data, size_t size, bool write,
                struct error *error) {
        int r = buffer_check(b, error) ?: buffer_check_mapped(b, error);
        struct mapping *mapping;

        if (r < 0)
                return r;
        if (write && b->region.flags & PROTO_READ_ONLY)
                return fail(error, -EACCES, "this reference to buffer %" PRIu64 " is read-only",
                            b->region.id);
        r = buffer_check_range(b, offset, size, error);
        if (r < 0)
                return r;
        if (!data && size > 0)
                return library_fail_null("the data", error);

        r = buffer_check_epoch(b, error);
        if (r < 0 || size == 0)
                return r;
        mapping = b->mapping;
        return mapping->device->transfer(
                &mapping->hal,
                HAL_TRANSFER(write ? HAL_WRITE : HAL_READ, b->offset + offset, size, data), error);
}

int shmc_read(shmc_buffer *b, uint64_t offset, void *data, size_t size) {
        return LIBRARY_CALL(copy, b, offset, data, size, false);
}

int shmc_write(shmc_buffer *b, uint64_t offset, const void *data, size_t size) {
        return LIBRARY_CALL(copy, b, offset, (void *)data, size, true);
}

static int request_check(shmc_buffer *b, struct error *error) {
        CALL(call, b->c, PACKET_CHECK);
        struct msg_damage damage;
        int r;

        wire_put(&call.out, msg_number, b->region.id);
        r = call_fetch(&call, msg_damage, &damage, error);
        if (r < 0 || damage.n_bytes == 0)
                return r;
        return *damage.sentence ? fail(error, -EUCLEAN, "%s", damage.sentence)
                                : library_fail_reply(error);
}

static int check_canary(shmc_buffer *b, struct error *error) {
        int r = buffer_check(b, error) ?: buffer_check_epoch(b, error);

        /* A card's memory can be lost, with or without guards. */
        if (r < 0 || b->region.flags & PROTO_REMOTE ||
            (!(b->region.flags & PROTO_GUARD) && b->region.features & HAL_CPU_ADDRESSABLE))
                return r;
        return request_check(b, error);
}

int shmc_check(shmc_buffer *b) {
        return LIBRARY_CALL(check_canary, b);
}

/* Addresses belong to the process, so it makes no difference which connection asks. */
int shmc_explain(shmc *c, const void *address, char *text, size_t size) {
        if (!text && size > 0)
                return library_fail_constant(-EINVAL, "the place for the text is NULL");
        if (!regions_describe((uintptr_t)address, false, text, size))
                return library_fail_constant(
                        -ENOENT, "the address is not in or near a buffer of this process");
        return 0;
}

void shmc_release_many(size_t n, shmc_buffer *const buffers[]) {
        NO_CANCELLATION;
        int saved_errno = errno; /* this runs on error paths */
        struct release_batch batch;
        struct waits waits;

        work_catch_up();
        batch.n_buffers = waits.n = 0;
        for (size_t i = 0; buffers && i < n; i++)
                if (buffers[i] && !set_keeps_buffer(buffers[i]) &&
                    !work_defers(&waits, buffers[i], buffer_release))
                        release_add(&batch, buffers[i], true);
        release_flush(&batch);
        errno = saved_errno;
}

shmc_buffer *shmc_release(shmc_buffer *b) {
        shmc_release_many(1, &b);
        return NULL;
}
