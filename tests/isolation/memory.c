/* SPDX-License-Identifier: MIT */

/* What a client can do to the memory that it was given, and what it finds there. */

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/isolation/users.h"

#define ASSERT_REFUSED(call, code)                                                             \
        do {                                                                                   \
                int outcome_ = (intptr_t)(call) == -1 ? -errno : 0;                            \
                ASSERT(outcome_ == -(code), "%s gave %s, not %s", #call, errno_name(outcome_), \
                       #code);                                                                 \
        } while (0)

static int map_descriptor(struct raw *raw, uint64_t buffer, bool writable) {
        ASSERT_EQ(raw_call(raw, map_request(raw, 1, buffer, writable)), 0);
        ASSERT_EQ(raw->reply.fds.n_fds, 1);
        return packet_fds_take(&raw->reply.fds, 0);
}

static void try_the_mapping(shmc *c, const char *token) {
        shmc_buffer *b = IMPORT(c, token);
        uintptr_t page = align_down((uintptr_t)shmc_buffer_address(b), page_size());
        CLEANUP_CLOSE int memory = ASSERT_SYS(open("/proc/self/mem", O_RDWR | O_CLOEXEC));

        ASSERT_FILLED(b, 1);
        ASSERT_REFUSED(mprotect((void *)page, page_size(), PROT_READ | PROT_WRITE), EACCES);
        ASSERT_REFUSED(madvise((void *)page, page_size(), MADV_REMOVE), EACCES);
        ASSERT_REFUSED(pwrite(memory, "x", 1, (off_t)page), EIO);
}

static void try_the_descriptor(int fd) {
        const char *path = format("/proc/self/fd/%d", fd);

        ASSERT_EQ(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
        ASSERT_REFUSED(mmap(NULL, page_size(), PROT_WRITE, MAP_SHARED, fd, 0), EACCES);
        ASSERT_REFUSED(pwrite(fd, "x", 1, 0), EBADF);
        ASSERT_REFUSED(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 64), EBADF);
        ASSERT_REFUSED(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE), EPERM);
        ASSERT_REFUSED(fchmod(fd, 0666), EPERM);
        ASSERT_REFUSED(open(path, O_RDWR | O_CLOEXEC), EACCES);
        ASSERT_REFUSED(open(path, O_RDONLY | O_TRUNC | O_CLOEXEC), EACCES);
        ASSERT_REFUSED(truncate(path, 0), EACCES);
}

/* Returns a token that it has made itself. */
static const char *try_the_protocol(const char *token) {
        struct raw *raw = raw_connect(getenv("SHMD_SOCKET"));
        struct msg_buffer buffer = raw_import(raw, token);
        struct packet *export;
        struct msg_text own;

        ASSERT(buffer.flags & PROTO_READ_ONLY, "the reference is writable");
        if (raw->reply.fds.n_fds > 0)
                try_the_descriptor(raw->reply.fds.fds[0]);
        try_the_descriptor(map_descriptor(raw, buffer.id, false));
        ASSERT_EQ(raw_call(raw, map_request(raw, 1, buffer.id, true)), -EACCES);
        ASSERT_EQ(raw->reply.fds.n_fds, 0);

        for (int writable = 1; writable >= 0; writable--) {
                export = raw_request(raw, PACKET_EXPORT, 1);
                wire_put(&export->wire, msg_export, .flags = 0);
                wire_put(&export->wire, msg_reference, buffer.id, writable);
                ASSERT_EQ(raw_call(raw, export), writable ? -EACCES : 0);
        }
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_text, &own), 0);
        return format("%s", own.value);
}

static void try_to_write(struct child *parent, void *token) {
        shmc *c = CONNECT();
        const char *own = try_the_protocol(token);

        try_the_mapping(c, token);
        if (count_heaps(c) > 0)
                try_the_mapping(c, own);
        else
                ASSERT_IMPORT_FAILS(c, own, -EACCES, "may not import");
}

/* It is a reader by the heap's mode, by a token for anyone, or by a token despite the mode. */
TEST(reader_cannot_become_a_writer, .n_loops = 3) {
        static const uint64_t export_flags[] = { 0, SHMC_ANY_USER | SHMC_READ_ONLY,
                                                 SHMC_READ_ONLY };
        static const char *const modes[] = { "0640", "0600", "0660" };
        shmc_buffer *b;

        DAEMON_START(.config = format(TEAM_HEAP("team", "%s"), modes[_i]));
        b = kept(ALLOC(connect_as(OWNER), 100, .heap = "team",
                       .flags = _i == 1 ? SHMC_DEDICATED : 0));
        fill(b, 1);
        child_join(child_start_as(MEMBER, try_to_write, EXPORT(b, .flags = export_flags[_i])));
        ASSERT_FILLED(b, 1);
}

static void try_to_resize_and_seal(struct child *parent, void *token) {
        static const int seals[] = { F_SEAL_WRITE, F_SEAL_FUTURE_WRITE };
        struct raw *raw = raw_connect(getenv("SHMD_SOCKET"));
        int fd = map_descriptor(raw, raw_import(raw, token).id, true);
        struct stat status;

        ASSERT_SYS(fstat(fd, &status));
        ASSERT_REFUSED(ftruncate(fd, 0), EPERM);
        ASSERT_REFUSED(ftruncate(fd, status.st_size + 1), EPERM);
        ASSERT_REFUSED(pwrite(fd, "x", 1, status.st_size), EPERM);
        ASSERT_REFUSED(fallocate(fd, FALLOC_FL_KEEP_SIZE, status.st_size, MIB), EPERM);
        ASSERT_REFUSED(fchmod(fd, 0666), EPERM);
        for (size_t i = 0; i < ARRAY_SIZE(seals); i++)
                ASSERT_REFUSED(fcntl(fd, F_ADD_SEALS, seals[i]), EPERM);
        /* This it can do, to every writer's descriptor. It must not matter. */
        ASSERT_SYS(fcntl(fd, F_SETFL, O_APPEND));
}

TEST(writer_cannot_resize_or_seal_a_segment, .n_loops = 3) {
        static const uint64_t flags[] = { 0, SHMC_DEDICATED, SHMC_GUARD };
        shmc_buffer *b;

        DAEMON_START(.config = TEAM_HEAP("team", "0660"));
        b = kept(ALLOC(connect_as(OWNER), 100, .heap = "team", .flags = flags[_i]));
        child_join(child_start_as(MEMBER, try_to_resize_and_seal, EXPORT(b)));
        fill(kept(IMPORT(connect_as(GUEST), EXPORT(b))), 1);
        ASSERT_FILLED(b, 1);
        ASSERT_OK(shmc_check(b));
}

#define CAPACITY (4 * MIB)

/* Takes the whole device, in one piece or in many, finds it clear, and leaves it dirty. */
static void use_whole_device(struct child *parent, void *argument) {
        const struct shmc_alloc_options *options = argument;
        uint64_t size = options->flags & SHMC_DEDICATED ? CAPACITY : CAPACITY / 8;
        shmc *c = CONNECT();

        for (uint64_t taken = 0; taken < CAPACITY; taken += size) {
                shmc_buffer *b = NULL;

                ASSERT_OK(shmc_alloc(c, filling(size), options, &b));
                ASSERT_FILLED(b, 0);
                fill(b, 1);
        }
}

static const char *const models[] = { NULL, "910b", "vmm-v1", "gva-v2" };

TEST(memory_is_clear_when_it_reaches_another_heap, .n_loops = ARRAY_SIZE(models)) {
        const char *device = models[_i] ? "ascend:0" : "host";
        const struct {
                struct identity identity;
                uint64_t flags;
        } turns[] = {
                { OWNER, 0 },
                { STRANGER, 0 },
                { OWNER, SHMC_DEDICATED },
                { OWNER, SHMC_DEDICATED },
                { STRANGER, 0 },
        };

        test_needs_root();
        DAEMON_START(.model = models[_i],
                     .config = format("[Device %s]\nCapacity=4M\nUserQuota=100%%\nUserAccess=all\n",
                                      device));
        for (size_t i = 0; i < ARRAY_SIZE(turns); i++)
                child_join(child_start_as(turns[i].identity, use_whole_device,
                                          SHMC_OPTIONS(alloc, .heap = format("@%s", device),
                                                       .flags = turns[i].flags,
                                                       .wait_usec = PATIENCE_USEC)));
}

TEST(mapping_that_is_kept_never_shows_later_buffers, .n_loops = 2) {
        struct msg_alloc options = { .flags = _i ? PROTO_DEDICATED : 0 };
        CLEANUP_CLOSE int fd = -1;
        struct raw *first;
        uint8_t *window;

        DAEMON_START(.config = "[Device host]\nCapacity=1M\nUserQuota=100%\n");
        first = raw_connect_as(OWNER);
        fd = map_descriptor(first, raw_alloc(first, options, MIB).id, true);
        window = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        ASSERT(window != MAP_FAILED, "cannot map the segment");
        raw_close(first);

        /* A dedicated segment is not reused even within its heap. */
        fill(kept(ALLOC(connect_as(_i ? OWNER : STRANGER), MIB, .flags = options.flags,
                        .wait_usec = PATIENCE_USEC)),
             1);
        for (size_t i = 0; i < MIB; i++)
                ASSERT_EQ(window[i], 0);
        munmap(window, MIB);
}
