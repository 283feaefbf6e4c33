/* SPDX-License-Identifier: MIT */
/* Copies, fills, pinned memory and device accesses. */

#include <inttypes.h>
#include <signal.h>

#include "tests/sim/ascend/access.h"
#include "tests/sim/ascend/copy.h"
#include "tests/sim/ascend/driver.h"
#include "tests/sim/bytes.h"
#include "tests/sim/pinned.h"

/* One end of a copy. */
struct end {
        int fd;          /* -1 for host memory */
        uint64_t offset; /* or the host address */
        bool shared;
};

static void end_close(struct end *end) {
        closep(&end->fd);
}

static int end_open(uint64_t address, size_t size, bool write, struct end *end) {
        const struct object *range;

        end->offset = address;
        if (!is_device_address(address)) {
                pinned_check_copy((void *)address, size);
                return 0;
        }

        range = object_at(sim_self()->id, address, true);
        if (!range || !range_within(address - range->address, size, range->size))
                return violation(DRV_INVALID_VALUE, "unmapped",
                                 "%zu bytes at 0x%" PRIx64 " are not within one mapping", size,
                                 address);
        if (!object_is_backed(range))
                return violation(DRV_PARA_ERROR, "stale",
                                 "the memory that was imported at 0x%" PRIx64 " is gone", address);
        if (write && (range->flags & READ_ONLY))
                return DRV_PARA_ERROR;

        end->fd = sim_bytes_open(range->memory);
        end->offset = address - range->address;
        end->shared = object_find(range->memory)->flags & EXPORTED;
        return 0;
}

static void move_bytes(const struct end *to, const struct end *from, size_t size) {
        char block[16 * KIB];

        if (to->fd < 0 && from->fd < 0) {
                memmove((void *)to->offset, (void *)from->offset, size);
        } else if (to->fd < 0) {
                sim_bytes_read(from->fd, from->offset, (void *)to->offset, size);
        } else if (from->fd < 0) {
                sim_bytes_write(to->fd, to->offset, (void *)from->offset, size);
        } else {
                for (size_t done = 0, n; done < size; done += n) {
                        n = min_u64(size - done, sizeof(block));
                        sim_bytes_read(from->fd, from->offset + done, block, n);
                        sim_bytes_write(to->fd, to->offset + done, block, n);
                }
        }
}

int64_t device_of_copy(uint64_t destination, uint64_t source) {
        return device_of_address(is_device_address(destination) ? destination : source);
}

int copy_bytes(uint64_t destination, size_t room, uint64_t source, size_t size) {
        CLEANUP(end_close) struct end to = { .fd = -1 }, from = { .fd = -1 };
        int r;

        if (destination == 0 || source == 0 || size > room)
                return DRV_INVALID_VALUE;
        r = require_any_device();
        if (r != 0 || size == 0)
                return r;
        r = end_open(destination, size, true, &to);
        if (r == 0)
                r = end_open(source, size, false, &from);
        if (r != 0)
                return r;
        if (to.fd >= 0 && from.fd >= 0 && (to.shared || from.shared))
                return DRV_NOT_SUPPORTED;

        sim_unlock();
        move_bytes(&to, &from, size);
        sim_lock();
        return 0;
}

int fill_bytes(uint64_t destination, size_t room, uint8_t value, size_t size) {
        CLEANUP(end_close) struct end to = { .fd = -1 };
        int r;

        if (size == 0 || size > room || !is_device_address(destination))
                return DRV_INVALID_VALUE;
        r = end_open(destination, size, true, &to);
        if (r != 0)
                return r;

        sim_unlock();
        sim_bytes_fill(to.fd, to.offset, value, size);
        sim_lock();
        return 0;
}

int drvMemcpy(uint64_t destination, size_t room, uint64_t source, size_t size) {
        CALL(device_of_copy(destination, source));

        return copy_bytes(destination, room, source, size);
}

int drvMemsetD8(uint64_t destination, size_t room, uint8_t value, size_t size) {
        CALL(device_of_address(destination));

        return fill_bytes(destination, room, value, size);
}

int aclrtMallocHost(void **ret, size_t size) {
        CALL(current_device());

        if (!ret || size == 0)
                return ACL_INVALID_PARAM;
        if (!current_context())
                return ACL_RT_CONTEXT_NULL;
        *ret = pinned_alloc(size);
        return *ret ? 0 : ACL_RT_MEMORY_ALLOCATION;
}

int aclrtFreeHost(void *address) {
        CALL(current_device());

        if (!current_context())
                return violation(ACL_RT_CONTEXT_NULL, "order", "no context is current");
        if (pinned_size(address) == 0)
                return violation(ACL_RT_PARAM_INVALID, "documented",
                                 "%p is not from aclrtMallocHost", address);
        pinned_free(address);
        return 0;
}

int ascend_sim_access(uint64_t address, void *data, size_t size, unsigned flags) {
        bool in_window;
        int r = -ENXIO;

        sim_lock();
        if (sim_self())
                r = objects_access(sim_self()->id, NO_DEVICE, &address, data, size,
                                   flags & ASCEND_SIM_WRITE);
        in_window = is_device_address(address);
        sim_unlock();

        if (r < 0 && (flags & ASCEND_SIM_FATAL)) {
                if (in_window)
                        (void)*(volatile char *)address;
                raise(SIGSEGV);
        }
        return r;
}
