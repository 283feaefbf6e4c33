/* SPDX-License-Identifier: MIT */

/* A host set has huge pages however it was filled, and no more memory than its size. */

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "hal/host/pages.h"
#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define N_HUGE 8

/* A field of the mapping at @address, in bytes. */
static uint64_t mapping_field(const void *address, const char *name) {
        FILE *file = fopen("/proc/self/smaps", "re");
        const char *start = format("%" PRIxPTR "-", (uintptr_t)address);
        bool is_inside = false;
        char line[512];

        while (fgets(line, sizeof(line), file) && !(is_inside && strstr(line, name) == line))
                is_inside |= strstr(line, start) == line;
        ASSERT(!feof(file), "there is no %s for %p", name, address);
        fclose(file);
        return strtoull(line + strlen(name), NULL, 10) * KIB;
}

/* Asks the kernel itself, through none of the code under test. */
static void need_huge_pages(void) {
        const int collapse = 25;
        uint64_t size = huge_page_size();
        CLEANUP_CLOSE int fd = ASSERT_SYS(memfd_create("probe", MFD_CLOEXEC));
        uint8_t *room = mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint8_t *page = mmap((void *)align_up((uintptr_t)room, size), size, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_FIXED, fd, 0);

        ASSERT_SYS(ftruncate(fd, (off_t)size));
        *page = 1;
        if (size > 2 * MIB || madvise(page, size, collapse) < 0)
                test_skip("shared memory gets no huge pages of 2 MiB here");
        munmap(room, 2 * size);
}

enum way {
        BY_WRITES,
        BY_POINTER,
        BY_COMMIT,
        BY_SHMCTL,
        N_WAYS,
};

static void load(const uint8_t *data, uint64_t size) {
        const char *path = format("%s/data", test_folder());
        CLEANUP_CLOSE int fd = ASSERT_SYS(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));

        ASSERT_EQ(write(fd, data, size), size);
        ASSERT_EQ(RUN(build_path("client/shmctl/shmctl"), "load", "net", path).status, 0);
}

static void build(shmc *c, enum way way, const uint8_t *data, uint64_t size) {
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE);
        shmc_buffer *b = set_alloc(draft, size);
        void *address = shmc_buffer_address(b);

        for (uint64_t at = 0; way == BY_WRITES && at < size; at += 70001)
                ASSERT_OK(shmc_write(b, at, data + at, min_u64(70001, size - at)));
        /* Making them at the commit would copy everything once more. */
        if (way == BY_WRITES && size > N_HUGE * huge_page_size())
                ck_assert_uint_ge(mapping_field(address, "ShmemPmdMapped:"), size / 2);
        if (way == BY_POINTER)
                memcpy(address, data, size);
        ASSERT_OK(shmc_set_add(draft, "data", b, 0, size, NULL));
        commit_and_close(draft);
}

/* Returns the address at which a reader has read all of it. */
static const void *publish_and_read(shmc *c, enum way way, uint64_t size, shmc_set **ret) {
        CLEANUP_FREE uint8_t *data = calloc(1, size);
        const void *address;

        for (uint64_t i = 0; way != BY_COMMIT && i < size; i += 61)
                data[i] = (uint8_t)scramble(i);
        if (way == BY_SHMCTL)
                load(data, size);
        else
                build(c, way, data, size);
        *ret = OPEN_VERSION(c, "net");
        address = shmc_set_find(*ret, "data")->address;
        ASSERT(memcmp(address, data, size) == 0, "the contents differ");
        return address;
}

/* The kernel may now and then find none, so half of them will do. */
TEST(reader_maps_huge_pages, .n_loops = N_WAYS) {
        uint64_t size = N_HUGE * huge_page_size() + 5;
        const void *address;
        shmc_set *s;
        shmc *c;

        need_huge_pages();
        c = daemon_connect(DAEMON_START());
        address = publish_and_read(c, _i, size, &s);
        ck_assert_uint_ge(mapping_field(address, "ShmemPmdMapped:"), size / 2);
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(no_huge_page_reaches_past_the_end, .n_loops = 2) {
        uint64_t size = _i * 2 * MIB + 5;
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *draft = OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE | SHMC_WRITABLE);
        shmc_buffer *b = set_alloc(draft, size);
        CLEANUP_CLOSE int fd = ASSERT_OK(inspect_open_backing(b));
        struct stat status;

        fill(b, 1);
        ASSERT_OK(shmc_set_add(draft, "data", b, 0, size, NULL));
        commit_and_close(draft);
        ASSERT_SYS(fstat(fd, &status));
        ASSERT_EQ(status.st_blocks * S_BLKSIZE, align_up(size, page_size()));
        shmc_disconnect(c);
}
