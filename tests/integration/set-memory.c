/* SPDX-License-Identifier: MIT */

/* A host set's memory: who can write to it, what a child inherits, and what opening it costs. */

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "client/lib/link/connection.h"
#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define READER_UID 61001
#define SHARED_HEAP "[Heap weights]\nMode=0644\n"
#define N_ENTRIES 200000

static bool is_mapped(void *address) {
        unsigned char present;

        return mincore(address, 1, &present) == 0;
}

/* The kernel does the access, and tells of a fault without a signal. */
static bool can_access(void *address, bool writing) {
        CLEANUP_CLOSE int fd = ASSERT_SYS(memfd_create("probe", MFD_CLOEXEC));

        ASSERT_SYS(ftruncate(fd, 1));
        return (writing ? pread(fd, address, 1, 0) : pwrite(fd, address, 1, 0)) == 1;
}

/* Opens the file behind a mapping, which takes root; -1 otherwise. */
static int open_mapped_file(void *address, int flags) {
        glob_t found;
        int fd;

        ASSERT_EQ(glob(format("/proc/self/map_files/%" PRIxPTR "-*", (uintptr_t)address), 0, NULL,
                       &found),
                  0);
        fd = open(found.gl_pathv[0], flags | O_CLOEXEC);
        globfree(&found);
        return fd;
}

static void assert_descriptor_cannot_write(int fd) {
        const size_t size = page_size();

        ck_assert_int_lt(pwrite(fd, "x", 1, 0), 0);
        ck_assert_int_lt(ftruncate(fd, 0), 0);
        ck_assert_int_lt(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)size),
                         0);
        ck_assert_ptr_eq(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
}

static void assert_mapping_cannot_write(shmc_set *s) {
        void *address = shmc_set_find(s, "weight")->address;
        CLEANUP_CLOSE int file = open_mapped_file(address, O_RDWR);
        CLEANUP_CLOSE int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);

        ASSERT(!can_access(address, true), "the mapping is writable");
        ck_assert_int_lt(mprotect(address, page_size(), PROT_READ | PROT_WRITE), 0);
        ck_assert_int_lt(madvise(address, page_size(), MADV_REMOVE), 0);
        ck_assert_int_lt(pwrite(memory, "x", 1, (off_t)(uintptr_t)address), 0);
        if (file >= 0)
                assert_descriptor_cannot_write(file);
        assert_sample(s, 1);
}

/* Asks for the segment of an imported buffer as the library never would. */
static void assert_protocol_cannot_write(const char *token) {
        struct raw *raw = raw_connect(getenv("SHMD_SOCKET"));
        struct packet *request = raw_request(raw, PACKET_IMPORT, 1);
        CLEANUP_CLOSE int reopened = -1;
        struct msg_buffer buffer;
        struct msg_grant grant;
        CLEANUP_CLOSE int fd = -1;

        wire_put(&request->wire, msg_import, .device = "");
        wire_put(&request->wire, msg_text, token);
        ASSERT_EQ(raw_call(raw, request), 0);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_grant, &grant), 0);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_buffer, &buffer), 0);
        ASSERT(grant.has_fd && !grant.writable, "the grant is not a read-only descriptor");
        fd = packet_fds_take(&raw->reply.fds, 0);

        assert_descriptor_cannot_write(fd);
        reopened = open(format("/proc/self/fd/%d", fd), O_RDWR | O_CLOEXEC);
        if (reopened >= 0)
                assert_descriptor_cannot_write(reopened);
        ASSERT(ASSERT_SYS(fcntl(fd, F_GET_SEALS)) & F_SEAL_WRITE, "the segment is not sealed");

        request = raw_request(raw, PACKET_MAP, 1);
        wire_put(&request->wire, msg_reference, buffer.id, .writable = true);
        ck_assert_int_lt(raw_call(raw, request), 0);
        raw_close(raw);
}

static void try_to_write(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_set *s = OPEN_VERSION(c, "net", .heap = "weights");

        prctl(PR_SET_DUMPABLE, 1); /* else /proc/self is root's after a change of user */
        assert_mapping_cannot_write(s);
        assert_protocol_cannot_write(EXPORT(buffer_of(s, "weight")));
        ASSERT_OPEN_FAILS(c, "net", -EACCES, .heap = "weights", .flags = SHMC_WRITABLE);
        assert_sample(s, 1);
        shmc_set_close(s);
        shmc_disconnect(c);
}

/* As its builder, as the daemon's user, who is root if the tests' is, and as another. */
TEST(nobody_can_write_to_a_committed_version) {
        shmc *c = daemon_connect(DAEMON_START(.config = SHARED_HEAP));
        shmc_set *s = OPEN_DRAFT(c, "net", .heap = "weights", .flags = SHMC_BUILD);

        ASSERT(can_access(shmc_buffer_address(set_alloc(s, 1)), true), "a draft is not writable");
        build_sample(s, 1);
        ASSERT_OK(shmc_set_commit(s));
        assert_mapping_cannot_write(s);
        child_join(child_start(try_to_write, NULL));
        if (geteuid() == 0)
                child_join(
                        child_start_as((struct identity){ .uid = READER_UID }, try_to_write, NULL));
        shmc_set_close(s);
        shmc_disconnect(c);
}

TEST(another_writable_mapping_leaves_the_draft_open) {
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t version = PUBLISH(c, "net", 2);
        shmc_set *draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 1);
        /* From a size of 0, this makes a second mapping of the same pages. */
        void *alias = mremap(shmc_set_find(draft, "bias")->address, 0, page_size(), MREMAP_MAYMOVE);

        if (alias == MAP_FAILED)
                test_skip("mremap() cannot duplicate a mapping here");
        ASSERT_FAILS(shmc_set_commit(draft), -EBUSY, "");
        ASSERT_SYS(mprotect(alias, page_size(), PROT_READ));
        ASSERT_FAILS(shmc_set_commit(draft), -EBUSY, "");

        ASSERT_EQ(shmc_set_version(draft), 0);
        ASSERT_EQ(assert_newest(c, NULL, "net", 2), version);
        ASSERT_OPEN_FAILS(c, "net", -EBUSY, .flags = SHMC_REPLACE);
        assert_sample(draft, 1);
        fill(buffer_of(draft, "bias"), 7);
        add_filled(draft, "later", 100, 8, NULL);

        ASSERT_SYS(munmap(alias, page_size()));
        commit_and_close(draft);
        draft = OPEN_VERSION(c, "net", .newer_than = version);
        ASSERT_FILLED(buffer_of(draft, "weight"), 1);
        ASSERT_FILLED(buffer_of(draft, "bias"), 7);
        ASSERT_FILLED(buffer_of(draft, "later"), 8);
        shmc_set_close(draft);
        shmc_disconnect(c);
}

static void only_read(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ASSERT_OPEN_FAILS(c, "net", -EACCES, .heap = "private");
        ASSERT_OPEN_FAILS(c, "nothing", -EACCES, .heap = "private");
        ASSERT_EQ(count_versions(c, NULL, PROTO_VERSION_NEWEST), 1);
        ASSERT_OPEN_FAILS(c, "net", -EACCES, .heap = "weights", .flags = SHMC_REPLACE);
        ASSERT_OPEN_FAILS(c, "net", -EACCES, .heap = "weights", .flags = SHMC_WRITABLE);
        ASSERT_OPEN_FAILS(c, "new", -EACCES, .heap = "weights", .flags = SHMC_BUILD);
        ASSERT_FAILS(shmc_set_unlink(c, "weights", "net"), -EACCES, "");
        assert_newest(c, "weights", "net", 1);
        shmc_disconnect(c);
}

TEST(mode_of_the_heap_decides_who_reads_and_builds) {
        shmc *c;

        test_needs_root();
        c = daemon_connect(DAEMON_START(.config = SHARED_HEAP "[Heap private]\n"));
        PUBLISH(c, "net", 1, .heap = "private");
        commit_and_close(build_sample(
                OPEN_DRAFT(c, "net", .heap = "weights", .flags = SHMC_BUILD | SHMC_WRITABLE), 1));
        child_join(child_start_as((struct identity){ .uid = READER_UID }, only_read, NULL));
        shmc_disconnect(c);
}

struct inheritance {
        shmc *c;
        shmc_set *version, *draft;
        void *version_address, *draft_address;
        uint8_t first_byte;
};

static void use_inherited_sets(struct child *parent, void *argument) {
        const struct inheritance *from = argument;
        shmc_buffer *none;

        ASSERT(!can_access(from->draft_address, false), "the draft's memory was inherited");
        ASSERT_EQ(*(uint8_t *)from->version_address, from->first_byte);
        ASSERT_OPEN_FAILS(from->c, "net", -ECHILD);
        ASSERT_FAILS(shmc_set_unlink(from->c, NULL, "net"), -ECHILD, "fork");
        ASSERT_FAILS(shmc_set_alloc(from->draft, 1, &none), -ECHILD, "fork");
        ASSERT_FAILS(shmc_set_commit(from->draft), -ECHILD, "fork");
        ASSERT_FAILS(shmc_set_suspend(from->version), -ECHILD, "fork");
        ASSERT_FAILS(shmc_set_resume(from->version, NULL), -ECHILD, "fork");
        meet(parent);
        meet(parent);
        shmc_set_close(from->draft);
        shmc_set_close(from->version);
        shmc_disconnect(from->c);
}

static void read_committed_draft(struct child *parent, void *argument) {
        const struct inheritance *from = argument;

        ASSERT(can_access(from->draft_address, false), "a version's memory was not inherited");
}

TEST(forked_child_inherits_versions_but_no_draft) {
        shmc *c = daemon_connect(DAEMON_START());
        struct inheritance mine = { .c = c };
        struct child *child;

        PUBLISH(c, "net", 1);
        mine.version = OPEN_VERSION(c, "net");
        mine.draft = build_sample(OPEN_DRAFT(c, "net", .flags = SHMC_REPLACE), 2);
        mine.version_address = shmc_set_entry(mine.version, 0)->address;
        mine.draft_address = shmc_set_entry(mine.draft, 0)->address;
        mine.first_byte = *(uint8_t *)mine.version_address;

        child = child_start(use_inherited_sets, &mine);
        meet(child);
        ASSERT_OK(shmc_set_commit(mine.draft));
        meet(child);
        child_join(child);
        child_join(child_start(read_committed_draft, &mine));

        ASSERT_EQ(heap_info(c, NULL).n_buffers, 2 * SAMPLE_BUFFERS);
        assert_sample(mine.version, 1);
        shmc_set_close(mine.version);
        shmc_set_close(mine.draft);
        shmc_disconnect(c);
}

TEST(suspended_set_holds_addresses_but_no_memory) {
        shmc *c = daemon_connect(DAEMON_START());
        void *address;
        shmc_set *s;
        char byte;

        PUBLISH(c, "net", 1);
        s = OPEN_VERSION(c, "net");
        address = shmc_set_entry(s, 0)->address;
        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        ASSERT(can_access(address, false), "unlinking took the memory");

        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_OK(shmc_set_suspend(s));
        ASSERT_EQ(heap_info(c, NULL).used, 0);
        ASSERT(is_mapped(address) && !can_access(address, false), "it is not just reserved");
        ck_assert_int_lt(shmc_read(buffer_of(s, "weight"), 0, &byte, 1), 0);
        ASSERT_FAILS(shmc_set_resume(s, NULL), -ENOENT, "net");
        WAIT_UNTIL(heap_info(c, NULL).reserved == 0);

        shmc_set_close(s);
        ASSERT(!is_mapped(address), "closing left the addresses reserved");
        shmc_disconnect(c);
}

/* Each request takes the next number. */
static uint64_t count_requests(shmc *c) {
        return c->next_sequence;
}

static void publish_entries(shmc *c, const char *name, size_t n) {
        shmc_set *draft = OPEN_DRAFT(c, name, .flags = SHMC_BUILD);
        shmc_buffer *buffers[] = { set_alloc(draft, N_ENTRIES), set_alloc(draft, N_ENTRIES) };
        char key[64];

        for (size_t i = 0; i < n; i++) {
                snprintf(key, sizeof(key), "model.layers.%zu.weight", i);
                ASSERT_OK(shmc_set_add(draft, key, buffers[i % 2], i, 1, SAMPLE_META));
        }
        commit_and_close(draft);
}

/* A lookup that scanned would take this test past its time limit. */
TEST(many_entries_cost_no_more_requests_or_mappings) {
        static const size_t counts[] = { 2, N_ENTRIES };
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t n_requests[ARRAY_SIZE(counts)], n_mappings[ARRAY_SIZE(counts)];
        char key[64];

        for (size_t round = 0; round < ARRAY_SIZE(counts); round++) {
                const char *name = format("net%zu", round);
                shmc_set *s;

                publish_entries(c, name, counts[round]);
                ASSERT_OK(shmc_sync(c));
                n_requests[round] = count_requests(c);
                n_mappings[round] = count_mappings("memfd:");
                s = OPEN_VERSION(c, name);
                ASSERT_EQ(shmc_set_count(s), counts[round]);
                for (size_t i = 0; i < counts[round]; i++) {
                        const struct shmc_entry *entry;

                        snprintf(key, sizeof(key), "model.layers.%zu.weight", i);
                        entry = shmc_set_find(s, key);
                        ASSERT(entry && entry == shmc_set_entry(s, i) && entry->offset == i,
                               "%s is out of place", key);
                }
                n_requests[round] = count_requests(c) - n_requests[round];
                n_mappings[round] = count_mappings("memfd:") - n_mappings[round];
                shmc_set_close(s);
        }
        ck_assert_uint_gt(n_requests[0], 0);
        ck_assert_uint_le(n_requests[1], 5);
        ASSERT_EQ(n_mappings[1], n_mappings[0]);
        ck_assert_uint_le(n_mappings[1], 3); /* the two buffers, and the table */
        shmc_disconnect(c);
}

TEST(version_has_up_to_4096_buffers) {
        shmc *c = daemon_connect(DAEMON_START());
        shmc_set *s = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        struct rlimit files;

        ASSERT_SYS(getrlimit(RLIMIT_NOFILE, &files));
        if (files.rlim_max < 10000)
                test_skip("the daemon cannot have that many descriptors");
        for (uint64_t i = 1; i <= 4096; i++)
                add_filled(s, format("%" PRIu64, i), 8, i, NULL);
        ASSERT_FAILS(shmc_set_add(s, "more", set_alloc(s, 1), 0, 1, NULL), -E2BIG, "4096");
        commit_and_close(s);

        s = OPEN_VERSION(c, "net");
        for (uint64_t i = 1; i <= 4096; i++)
                ASSERT_FILLED(shmc_set_entry(s, i - 1)->buffer, i);
        shmc_set_close(s);
        shmc_disconnect(c);
}
