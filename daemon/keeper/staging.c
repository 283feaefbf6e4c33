/* SPDX-License-Identifier: MIT */

/* The file has all its pages already, so writing to it takes no memory. */

#include <sched.h>

#include "daemon/common/process.h"
#include "daemon/keeper/staging.h"

/* Each piece costs a wait for the card. But large writes to the file delay other clients. */
static uint64_t piece_size(const struct staging_step *step) {
        return step->to_card ? 4 * MIB : MIB;
}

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

static int copy_piece(const struct staging_step *step, void *pinned, uint64_t offset, uint64_t size,
                      struct error *error) {
        const struct hal_transfer *transfer =
                HAL_TRANSFER(step->to_card ? HAL_WRITE : HAL_READ, offset, size, pinned);

        /* A client that wakes on this core would otherwise wait out a whole time slice. */
        sched_yield();
        if (step->to_card)
                return transfer_file(step->fd, false, pinned, offset, size, error)
                               ?: step->owner->transfer(step->segment, transfer, error);
        return step->owner->transfer(step->segment, transfer, error)
                       ?: transfer_file(step->fd, true, pinned, offset, size, error);
}

int staging_copy(const struct staging_step *step, void **pinned, struct error *error) {
        uint64_t piece = piece_size(step);
        int r = step->size > 0 && step->fd < 0 ? process_fail_fd_limit(error) : 0;

        /* No later step is larger than the first. */
        if (r >= 0 && !*pinned && step->size > 0)
                r = step->owner->alloc_pinned(step->device, min_u64(step->size, piece), pinned,
                                              error);
        for (uint64_t done = 0; r >= 0 && done < step->size; done += piece)
                r = copy_piece(step, *pinned, step->offset + done,
                               min_u64(step->size - done, piece), error);
        if (*pinned && (r < 0 || step->is_last))
                step->owner->free_pinned(step->device, TAKE(*pinned));
        return r;
}
