/* SPDX-License-Identifier: MIT */

/* What another program can and cannot do with a buffer's descriptor. */

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/isolation/users.h"

#define SIZE 1000

static const uint64_t kinds[] = { 0, SHMC_GUARD, SHMC_GUARD_FRONT, SHMC_NO_MAP };

#define ASSERT_NO_FD(b, code, words)                                        \
        do {                                                                \
                uint64_t offset_ = 7;                                       \
                ASSERT_FAILS(shmc_buffer_get_fd(b, &offset_), code, words); \
                ASSERT_EQ(offset_, 7);                                      \
        } while (0)

static char *map_file(int fd, uint64_t offset, int protection) {
        char *file = mmap(NULL, offset + SIZE, protection, MAP_SHARED, fd, 0);

        return file == MAP_FAILED ? NULL : file + offset;
}

TEST(descriptor_maps_the_buffer_and_cannot_harm_it, .n_loops = ARRAY_SIZE(kinds)) {
        struct daemon *d = DAEMON_START(.split = true);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, SIZE, .flags = SHMC_DEDICATED | kinds[_i]);
        shmc_buffer *mapped = IMPORT(c, EXPORT(b));
        size_t n_fds = count_fds(getpid());
        uint64_t offset;
        int fd = ASSERT_OK(shmc_buffer_get_fd(b, &offset));
        char *bytes = map_file(fd, offset, PROT_READ | PROT_WRITE);

        ASSERT_EQ(count_fds(getpid()), n_fds + 1);
        ASSERT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
        ASSERT_EQ(offset > 0, kinds[_i] == SHMC_GUARD);
        ASSERT(ftruncate(fd, 0) < 0 && ftruncate(fd, GIB) < 0, "it can be resized");
        ASSERT(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) < 0, "it can be sealed");

        daemon_restart(d, SIGKILL);
        memset(bytes, 'x', SIZE);
        ASSERT_EQ(memcmp(bytes, shmc_buffer_address(mapped), SIZE), 0);
        ASSERT_OK(shmc_check(b));
        shmc_release(mapped);
        shmc_release(b);
        WAIT_UNTIL(heap_info(c, NULL).reserved == 0);

        b = ALLOC(c, SIZE, .flags = SHMC_DEDICATED);
        fill(b, 1);
        ASSERT_EQ(bytes[0] | bytes[SIZE - 1], 0);
        memset(bytes, 'y', SIZE);
        ASSERT_FILLED(b, 1);
        shmc_release(b);
        shmc_disconnect(c);
}

static void assert_read_only(shmc_buffer *b) {
        uint64_t offset;
        CLEANUP_CLOSE int fd = ASSERT_OK(shmc_buffer_get_fd(b, &offset));
        char *bytes = map_file(fd, offset, PROT_READ);

        ASSERT_EQ(memcmp(bytes, shmc_buffer_address(b), SIZE), 0);
        ASSERT(!map_file(fd, offset, PROT_WRITE), "it can be mapped writable");
        ASSERT(mprotect(bytes, SIZE, PROT_WRITE) < 0, "its mapping can be made writable");
        ASSERT(pwrite(fd, "x", 1, 0) < 0, "it can be written");
}

TEST(descriptor_of_a_read_only_reference_is_read_only) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = kept(ALLOC(c, SIZE, .flags = SHMC_DEDICATED));

        fill(b, 1);
        assert_read_only(kept(IMPORT(c, EXPORT(b), .flags = SHMC_READ_ONLY)));
        assert_read_only(kept(IMPORT(c, EXPORT(b, .flags = SHMC_READ_ONLY))));
        shmc_disconnect(c);
}

TEST(set_has_descriptors_once_it_is_committed) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        shmc_buffer *b = add_filled(s, "weight", SIZE, 1, NULL);

        ASSERT_NO_FD(b, -EBUSY, "draft");
        ASSERT_OK(shmc_set_commit(s));
        assert_read_only(b);
        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_NO_FD(b, -ESTALE, "suspended");
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(other_buffers_have_no_descriptor) {
        struct daemon *d = DAEMON_START(.split = true, .model = SIM_CUDA);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = kept(ALLOC(c, SIZE, .heap = "@host", .flags = SHMC_DEDICATED));

        ASSERT_NO_FD(NULL, -EINVAL, "NULL");
        ASSERT_FAILS(shmc_buffer_get_fd(b, NULL), -EINVAL, "offset");
        ASSERT_NO_FD(kept(ALLOC(c, SIZE, .heap = "@host")), -EINVAL, "SHMC_DEDICATED");
        ASSERT_NO_FD(kept(ALLOC(c, SIZE, .heap = "@cuda:0", .flags = SHMC_DEDICATED | SHMC_NO_MAP)),
                     -EOPNOTSUPP, "cuda:0");
        daemon_stop(d);
        ASSERT_NO_FD(b, -ESTALE, "gone");
        shmc_disconnect(c);
}

TEST(lack_of_descriptors_is_named) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_buffer *b = kept(ALLOC(c, SIZE, .flags = SHMC_DEDICATED));
        int lowest = ASSERT_SYS(dup(0));
        struct rlimit usual;

        close(lowest);
        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &usual));
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)lowest, usual.rlim_max }));
        ASSERT_NO_FD(b, -EMFILE, "RLIMIT_NOFILE");
        ASSERT_SYS(setrlimit(RLIMIT_NOFILE, &usual));
        shmc_disconnect(c);
}
