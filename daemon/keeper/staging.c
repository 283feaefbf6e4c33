/* SPDX-License-Identifier: MIT */

/* The file has all its pages already, so writing to it takes no memory. */

#include "daemon/keeper/staging.h"
#include "daemon/common/process.h"

#define STAGING_SIZE (4 * MIB)

static int transfer_file(int fd, bool writes, uint8_t *data, uint64_t offset, uint64_t size,
                         struct error *error) {
        for (uint64_t done = 0; done < size;) {
                off_t at = (off_t)(offset + done);
                ssize_t n = TEMP_FAILURE_RETRY(writes ? pwrite(fd, data + done, size - done, at)
                                                      : pread(fd, data + done, size - done, at));

                if (n <= 0)
                        return fail(error, n < 0 ? negative_errno() : -ENODATA,
                                    "cannot reach the set's copy in host memory: %m");
                done += (uint64_t)n;
        }
        return 0;
}

static int copy_piece(const struct hal_owner *owner, const struct work *work, void *staging,
                      uint64_t offset, uint64_t size, struct error *error) {
        struct hal_segment *segment = (struct hal_segment *)(uintptr_t)work->segment;

        if (work->to_card)
                return transfer_file(work->fd, false, staging, offset, size, error)
                               ?: owner->transfer(segment,
                                                  HAL_TRANSFER(HAL_WRITE, offset, size, staging),
                                                  error);
        return owner->transfer(segment, HAL_TRANSFER(HAL_READ, offset, size, staging), error)
                       ?: transfer_file(work->fd, true, staging, offset, size, error);
}

int staging_copy(const struct hal_owner *owner, const struct work *work, uint64_t *staging,
                 struct error *error) {
        struct hal_device *device = (struct hal_device *)(uintptr_t)work->device;
        void *memory = (void *)(uintptr_t)*staging;
        int r = work->size > 0 && work->fd < 0 ? process_fail_fd_limit(error) : 0;

        /* No later step is larger than the first. */
        if (r >= 0 && !memory && work->size > 0)
                r = owner->alloc_pinned(device, min_u64(work->size, STAGING_SIZE), &memory, error);
        for (uint64_t done = 0; r >= 0 && done < work->size; done += STAGING_SIZE)
                r = copy_piece(owner, work, memory, work->offset + done,
                               min_u64(work->size - done, STAGING_SIZE), error);
        if (memory && (r < 0 || work->is_last))
                owner->free_pinned(device, TAKE(memory));
        *staging = (uintptr_t)memory;
        return r;
}
