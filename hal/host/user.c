/* SPDX-License-Identifier: MIT */

/* Host memory: mapping a segment's memfd. */

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/text.h"
#include "hal/host/pages.h"
#include "hal/host/presence.h"

#define HUGE_ALIGNMENT (2 * MIB)
#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static uint8_t *at(const struct hal_mapping *mapping, uint64_t offset) {
        return (uint8_t *)mapping->address + offset;
}

static int fail_handle(struct error *error) {
        return fail(error, -EBADMSG, "shmd sent a host segment that is not as it says");
}

static int fail_mmap(struct error *error, uint64_t size) {
        if (errno == ENOMEM)
                return fail(error, -ENOMEM,
                            "cannot map a segment of %s: this process has reached vm.max_map_count "
                            "or its address space limit (RLIMIT_AS); raise it, or hold fewer "
                            "dedicated and guarded buffers",
                            SIZE_TEXT(size));
        return fail_errno(error, "cannot map a segment of %s: %m", SIZE_TEXT(size));
}

/* Huge pages can be made and mapped only at addresses that are aligned like their offsets. */
static uint64_t alignment_of(const struct hal_map_request *request) {
        if (request->size >= huge_page_size())
                return max_u64(request->alignment, huge_page_size());
        return max_u64(request->alignment,
                       request->size >= HUGE_ALIGNMENT ? HUGE_ALIGNMENT : page_size());
}

/* Reserves the segment's and its guards' addresses. Returns the segment's, or MAP_FAILED. */
static void *reserve(const struct hal_map_request *request) {
        uint64_t alignment = alignment_of(request);
        uint64_t wanted = request->size + 2 * request->guard_size;
        uint64_t length = wanted + alignment - page_size(), before, after;
        uint8_t *start = mmap(NULL, length, PROT_NONE, RESERVATION, -1, 0);

        if (start == MAP_FAILED)
                return MAP_FAILED;

        before = align_up((uintptr_t)start + request->guard_size, alignment) - request->guard_size -
                 (uintptr_t)start;
        after = length - before - wanted;
        if (before > 0 && munmap(start, before) < 0) {
                munmap(start, length);
                return MAP_FAILED;
        }
        if (after > 0 && munmap(start + before + wanted, after) < 0) {
                munmap(start + before, wanted + after);
                return MAP_FAILED;
        }
        return start + before + request->guard_size;
}

static void host_release(struct hal_mapping *mapping) {
        presence_free(mapping);
        munmap(at(mapping, 0) - mapping->guard_size, mapping->size + 2 * mapping->guard_size);
}

/* Maps at mapping->address, or anywhere if that is NULL. */
static int host_remap(const struct hal_map_request *request, struct hal_mapping *mapping,
                      struct error *error) {
        struct stat status;
        void *address;

        /* A shorter file would turn into SIGBUS later. */
        if (fstat(request->handle->fd, &status) < 0 || (uint64_t)status.st_size < request->size ||
            request->size != mapping->size)
                return fail_handle(error);

        /* Some kernels take the old mapping away before they notice the seal. */
        if (mapping->address && request->writable &&
            fcntl(request->handle->fd, F_GET_SEALS) & F_SEAL_WRITE)
                return fail(error, -EACCES, "the segment is sealed");
        if (presence_reset(mapping, pages_missing_in(&status), request->is_draft) < 0)
                return fail_oom(error);

        address = mmap(mapping->address, request->size,
                       PROT_READ | (request->writable ? PROT_WRITE : 0),
                       MAP_SHARED | (mapping->address ? MAP_FIXED : 0), request->handle->fd, 0);
        if (address == MAP_FAILED)
                return fail_mmap(error, request->size);
        if (request->uninherited)
                madvise(address, request->size, MADV_DONTFORK);
        mapping->address = address;
        return 0;
}

static int host_map(const struct hal_map_request *request, struct hal_mapping *ret,
                    struct error *error) {
        struct hal_mapping mapping = { .size = request->size, .guard_size = request->guard_size };
        int r;

        if (request->size % page_size() != 0 || request->guard_size % page_size() != 0)
                return fail_handle(error);
        if (request->guard_size > 0 || alignment_of(request) > page_size()) {
                mapping.address = reserve(request);
                if (mapping.address == MAP_FAILED)
                        return fail_mmap(error, request->size);
        }

        r = host_remap(request, &mapping, error);
        if (r >= 0)
                *ret = mapping;
        else if (mapping.address)
                host_release(&mapping);
        else
                presence_free(&mapping);
        return r;
}

static void host_unmap(struct hal_mapping *mapping) {
        /* At vm.max_map_count even a replacement is refused, but an access must still fault. */
        if (mmap(mapping->address, mapping->size, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0) ==
            MAP_FAILED)
                mprotect(mapping->address, mapping->size, PROT_NONE);
}

static int host_transfer(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                         struct error *error) {
        int r = presence_prepare(mapping, transfer, error);

        if (r >= 0)
                pages_transfer(at(mapping, transfer->offset), transfer);
        return r;
}

const struct hal_user hal_host_user = {
        .map = host_map,
        .remap = host_remap,
        .unmap = host_unmap,
        .release = host_release,
        .transfer = host_transfer,
        .populate = presence_populate,
        .back = presence_back,
};
