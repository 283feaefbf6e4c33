/* SPDX-License-Identifier: MIT */

/* A write() to a segment holds its file's lock, which the keeper needs to free, clear or seal it.
 */

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/isolation/users.h"

/* From a page that never comes, as that of a file on a stalled server. */
static void write_slowly(struct child *parent, void *segment) {
        void *page = mmap(NULL, page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct uffdio_register range = { .range = { (uintptr_t)page, page_size() },
                                         .mode = UFFDIO_REGISTER_MODE_MISSING };
        int faults = ASSERT_SYS((int)syscall(SYS_userfaultfd, O_CLOEXEC));

        ASSERT_SYS(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
        ASSERT_SYS(ioctl(faults, UFFDIO_REGISTER, &range));
        tell(parent, "writing");
        syscall(SYS_write, *(int *)segment, page, page_size());
}

static int note_dying(const struct msg_device *device, void *ret) {
        *(uint64_t *)ret += device->dying;
        return 0;
}

static uint64_t dying(shmc *c) {
        uint64_t size = 0;

        ASSERT_OK(inspect_devices(c, note_dying, &size));
        return size;
}

/* As small work and as large. */
TEST(slow_write_to_a_segment_holds_up_no_other_user, .n_loops = 2) {
        const uint64_t size = _i ? 16 * MIB : MIB;
        CLEANUP_CLOSE int probe = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
        CLEANUP_CLOSE int segment = -1;
        struct child *writer;
        shmc *stranger, *c;
        shmc_buffer *b;

        if (probe < 0)
                test_skip("userfaultfd is not allowed here");
        DAEMON_START();
        stranger = connect_as(STRANGER);
        c = connect_as(OWNER);
        b = ALLOC(stranger, size, .flags = SHMC_DEDICATED | SHMC_NO_INHERIT);
        segment = ASSERT_OK(inspect_open_backing(b));
        writer = child_start(write_slowly, &segment);
        hear(writer);
        WAIT_UNTIL(process_state(writer->pid) != 'R');
        shmc_release(b);
        ASSERT_OK(shmc_sync(stranger));

        shmc_release(ALLOC(c, size, .flags = SHMC_DEDICATED));
        WAIT_UNTIL(dying(c) == size);
        PUBLISH(c, "model", 1);
        assert_newest(c, NULL, "model", 1);

        child_kill(writer);
        WAIT_UNTIL(dying(c) == 0);
}
