/* SPDX-License-Identifier: MIT */

/* Host memory: one memfd per segment. */

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "base/fd.h"
#include "base/text.h"
#include "hal/host/owner.h"
#include "hal/host/pages.h"
#include "hal/owner.h"

#define BACKING_STEP (4 * MIB)
#define MACHINE_SPARE_SHARE 64 /* of the RAM, which backing leaves available */

static struct host_segment *host_segment(struct hal_segment *segment) {
        return (struct host_segment *)segment;
}

static int fail_call(struct error *error, const char *call) {
        struct rlimit limit = {};
        int r = negative_errno();

        if (r == -EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
                return fail(error, r,
                            "shmd's keeper needs a descriptor per segment and has reached "
                            "RLIMIT_NOFILE (%ju): raise LimitNOFILE=, or use fewer dedicated and "
                            "guarded buffers",
                            (uintmax_t)limit.rlim_cur);
        return fail(error, r == -ENOSPC ? -ENOMEM : r, "%s failed on a host segment: %m", call);
}

static uint64_t ram_size(void) {
        return (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size();
}

static int host_enumerate(const struct hal_settings *settings, unsigned ret[HAL_DEVICES_MAX],
                          struct error *error) {
        ret[0] = 0;
        return 1;
}

static int host_open(const struct hal_settings *settings, unsigned number, struct hal_device **ret,
                     struct hal_device_info *ret_info, struct error *error) {
        *ret = NULL;
        *ret_info = (struct hal_device_info){
                .total = ram_size(),
                .granularity = page_size(),
                .alignment = HAL_HOST_ALIGNMENT,
                .features = HAL_ENFORCES_READ_ONLY | HAL_GUARDS_FAULT | HAL_KEEPS_ADDRESSES |
                            HAL_CPU_ADDRESSABLE,
                .model = "RAM",
                .driver = "Linux",
                .route = "memfd",
        };
        return 0;
}

static int host_get_free(struct hal_device *device, uint64_t *ret, struct error *error) {
        static const char key[] = "MemAvailable:";
        CLEANUP_CLOSE int fd = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
        char text[512] = {};
        const char *line;

        if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
                return fail_errno(error, "cannot read /proc/meminfo: %m");
        line = strstr(text, key);
        if (!line)
                return fail(error, -ENODATA, "/proc/meminfo has no %s line", key);
        *ret = strtoull(line + strlen(key), NULL, 10) * KIB;
        return 0;
}

static int host_create(struct hal_device *device, uint64_t size, bool fabric,
                       struct hal_segment **ret, struct error *error) {
        CLEANUP_CLOSE int fd = memfd_create("shmd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
        struct host_segment *segment;

        if (fd < 0)
                return fail_call(error, "memfd_create");
        /* A memfd starts with mode 0777, so a reader could reopen it writable through /proc. */
        if (fchmod(fd, 0400) < 0)
                return fail_call(error, "fchmod");
        if (ftruncate(fd, (off_t)size) < 0)
                return fail_call(error, "ftruncate");
        /* No client may cause SIGBUS in the others, or outgrow its quota. */
        if (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
                return fail_call(error, "F_ADD_SEALS");

        segment = malloc(sizeof(*segment));
        if (!segment)
                return fail_oom(error);
        *segment = (struct host_segment){ .fd = take_fd(&fd), .size = size };
        *ret = (struct hal_segment *)segment;
        return 0;
}

static int check_room(uint64_t size, uint64_t spare, struct error *error) {
        uint64_t machine_spare = ram_size() / MACHINE_SPARE_SHARE, available = UINT64_MAX;
        struct cgroup_memory memory = cgroup_own_memory();
        uint64_t room = cgroup_safe_room(memory);

        if (add_saturating(size, spare) > room)
                return fail(error, -ENOMEM,
                            "shmd pays for the pages of named heaps, and its cgroup has room for "
                            "%s more, not %s: its memory limit is %s, of which %s is kept for "
                            "Bookkeeping=; release buffers, or raise the keeper's limit "
                            "(MemoryMax=, or the container's)",
                            SIZE_TEXT(room - min_u64(room, spare)), SIZE_TEXT(size),
                            SIZE_TEXT(memory.tightest), SIZE_TEXT(spare));
        if (host_get_free(NULL, &available, error) >= 0 && size + machine_spare > available)
                return fail(error, -ENOMEM,
                            "a named heap needs %s more of pages at once, and the machine has %s "
                            "available, of which shmd leaves %s: free some memory",
                            SIZE_TEXT(size), SIZE_TEXT(available), SIZE_TEXT(machine_spare));
        return 0;
}

/* Huge pages can be made only through a mapping whose address is aligned like its offset. */
static void make_huge_pages(int fd, uint64_t offset, uint64_t size) {
        uint64_t length = size + huge_page_size();
        uint8_t *reserved =
                mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        uint8_t *window;

        if (reserved == MAP_FAILED)
                return;
        window = mmap((void *)align_up((uintptr_t)reserved, huge_page_size()), size,
                      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset);
        if (window != MAP_FAILED)
                pages_make_huge(window, 0, size);
        munmap(reserved, length);
}

static int host_back(struct hal_segment *segment, uint64_t *offset, uint64_t spare,
                     struct error *error) {
        struct host_segment *host = host_segment(segment);
        uint64_t start = *offset, rest = host->size - start;
        uint64_t size = min_u64(rest, max_u64(BACKING_STEP, huge_page_size()));
        int r = check_room(rest, spare, error);

        if (r < 0)
                return r;
        if (size >= huge_page_size())
                make_huge_pages(host->fd, start, size);
        host->backed = true;
        *offset += size;
        return pages_make(host->fd, start, size, error);
}

/* Either way no client can add a seal afterwards, and lock the others out. */
static int host_seal(struct hal_segment *segment, bool read_only, struct error *error) {
        int fd = host_segment(segment)->fd, seals = F_SEAL_SEAL | (read_only ? F_SEAL_WRITE : 0);
        int present = fcntl(fd, F_GET_SEALS);

        if ((present >= 0 && (present & seals) == seals) || fcntl(fd, F_ADD_SEALS, seals) == 0)
                return 0;
        if (errno == EBUSY)
                return fail(
                        error, -EBUSY,
                        "a buffer of the draft is still mapped writable, or in use for I/O: unmap "
                        "every copy of its mapping, in child processes too, and commit again");
        return fail_call(error, "F_ADD_SEALS");
}

static int host_share(struct hal_segment *segment, const struct hal_peer *peer,
                      struct hal_handle *ret, struct error *error) {
        int fd = host_segment(segment)->fd;

        if (!peer)
                return fail(error, -EOPNOTSUPP, "host memory cannot reach another server");

        fd = peer->writable ? fcntl(fd, F_DUPFD_CLOEXEC, 3) : fd_reopen(fd, O_RDONLY);
        if (fd < 0)
                return fail_call(error, peer->writable ? "dup" : "reopening through /proc");
        *ret = (struct hal_handle){ .fd = fd };
        return 0;
}

static int punch_out(struct hal_segment *segment, uint64_t offset, uint64_t size,
                     struct error *error) {
        if (fallocate(host_segment(segment)->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)offset, (off_t)size) < 0)
                return fail_call(error, "fallocate");
        return 0;
}

static int host_destroy(struct hal_segment *segment, bool in_use, struct error *error) {
        CLEANUP_FREE struct host_segment *host = host_segment(segment);
        /* A sealed one cannot be punched out, and lasts until its last mapping goes. */
        bool stays = in_use || fcntl(host->fd, F_GET_SEALS) & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE);
        int r = stays ? 0 : punch_out(segment, 0, host->size, error);

        close(host->fd);
        return r;
}

static int host_transfer(struct hal_segment *segment, const struct hal_transfer *transfer,
                         struct error *error) {
        uint64_t start = align_down(transfer->offset, page_size());
        uint64_t length = transfer->offset - start + transfer->size;
        uint8_t *window;

        /* Writing zeroes to a segment that is not backed would have the keeper pay for pages. */
        if (transfer->direction == HAL_CLEAR && !host_segment(segment)->backed)
                return punch_out(segment, transfer->offset, transfer->size, error);

        /* Not write(), because writers share the descriptor's flags: one could set O_APPEND. */
        window = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, host_segment(segment)->fd,
                      (off_t)start);
        if (window == MAP_FAILED)
                return fail_call(error, "mmap");
        /* A canary is counted as small pages, whatever the machine's default. */
        madvise(window, length, MADV_NOHUGEPAGE);
        pages_transfer(window + (transfer->offset - start), transfer);
        munmap(window, length);
        return 0;
}

const struct hal_owner hal_host_owner = {
        .enumerate = host_enumerate,
        .open = host_open,
        .get_free = host_get_free,
        .create = host_create,
        .back = host_back,
        .seal = host_seal,
        .share = host_share,
        .destroy = host_destroy,
        .transfer = host_transfer,
};
