/* SPDX-License-Identifier: MIT */

/* Makes the pages of a host segment, small or huge, and copies to and from them. */

#include <fcntl.h>
#include <string.h>

#include "base/text.h"
#include "hal/host/pages.h"

#ifndef MADV_COLLAPSE /* Linux 6.1 */
#define MADV_COLLAPSE 25
#endif

/* Several times faster than making small pages. It works even where the machine gives shared memory
 * no huge pages unasked. */
void pages_make_huge(uint8_t *address, uint64_t start, uint64_t end) {
        start = align_up(start, huge_page_size());
        end = align_down(end, huge_page_size());
        /* The kernel collapses only ranges that have a page. */
        for (uint64_t offset = start; offset < end; offset += huge_page_size())
                if (madvise(address + offset, page_size(), MADV_POPULATE_WRITE) < 0)
                        return;
        if (start < end)
                madvise(address + start, end - start, MADV_COLLAPSE);
}

int pages_make(int fd, uint64_t offset, uint64_t size, struct error *error) {
        /* Older kernels undo the whole call at a signal, so a long one might never end. */
        const uint64_t step = MIB;

        for (uint64_t done = 0; done < size; done += step)
                if (TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)(offset + done),
                                                 (off_t)min_u64(step, size - done))) < 0)
                        return fail(error, errno == ENOSPC ? -ENOMEM : negative_errno(),
                                    "cannot give a host segment %s of pages: %m", SIZE_TEXT(size));
        return 0;
}

void pages_transfer(void *address, const struct hal_transfer *transfer) {
        if (transfer->direction == HAL_READ)
                memmove(transfer->data, address, transfer->size);
        else if (transfer->direction == HAL_WRITE)
                memmove(address, transfer->data, transfer->size);
        else
                memset(address, 0, transfer->size);
}
