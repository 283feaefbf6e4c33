/* SPDX-License-Identifier: MIT */

/* A saved state that this release cannot read is refused, and costs nothing if it is put right. */

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "daemon/state/file.h"
#include "tests/survival/ledger.h"
#include "tests/survival/rig.h"

#define VERSION_OFFSET 8
#define COMMIT_OFFSET 16
#define HEADER_SIZE 24

struct copy {
        uint8_t *bytes;
        size_t size;
};

static struct copy copy_of(int fd) {
        struct stat status;
        struct copy copy;

        ASSERT_SYS(fstat(fd, &status));
        copy = (struct copy){ test_alloc((size_t)status.st_size), (size_t)status.st_size };
        ASSERT_EQ(pread(fd, copy.bytes, copy.size, 0), copy.size);
        return copy;
}

static void flip(int fd, uint64_t offset, uint8_t bits) {
        uint8_t byte = 0;

        ASSERT_EQ(pread(fd, &byte, 1, (off_t)offset), 1);
        byte ^= bits;
        ASSERT_EQ(pwrite(fd, &byte, 1, (off_t)offset), 1);
}

/* With the right checksum, as a later release would write it. */
static void append(int fd, const void *entry, size_t size) {
        CLEANUP(state_file_close) struct state_file file = STATE_FILE_NONE;
        struct error error;

        ASSERT_EQ(state_file_open(ASSERT_SYS(fcntl(fd, F_DUPFD_CLOEXEC, 0)), &file, &error), 0);
        ASSERT_EQ(state_file_append(&file, entry, size), 0);
        state_file_commit(&file);
}

/* Returns words that the refusal must have, or NULL once there are no more ways. */
static const char *spoil(int fd, uint64_t length, int way) {
        static const uint8_t unknown_type[] = { 11, 0, 0, 0, 0xe7, 3, 0, 1, 0, 0, 0, 0, 0, 0, 0 };
        static const uint8_t no_such_heap[] = { 11, 0, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0 };

        switch (way) {
        case 0:
                flip(fd, VERSION_OFFSET, 0x40);
                return format("it has version %d", STATE_VERSION ^ 0x40);
        case 1:
                flip(fd, 0, 1);
                return "magic number";
        case 2:
                flip(fd, COMMIT_OFFSET, 1);
                return "header is damaged";
        case 3:
                flip(fd, HEADER_SIZE + 3, 0x80);
                return "entry at byte 24 is damaged";
        case 4:
                flip(fd, length / 2, 1);
                return "is damaged";
        case 5:
                flip(fd, length - 1, 1);
                return "is damaged";
        case 6:
                ASSERT_SYS(ftruncate(fd, (off_t)length - 1));
                return "header is damaged";
        case 7:
                ASSERT_SYS(ftruncate(fd, 0));
                return "too short";
        case 8:
                append(fd, unknown_type, sizeof(unknown_type));
                return "unknown type 999";
        case 9:
                append(fd, no_such_heap, sizeof(no_such_heap));
                return "does not agree";
        default:
                return NULL;
        }
}

static void assert_refused(struct daemon *d, int fd, const char *words) {
        size_t n_kept = find_kept(d, "memfd:", NULL);
        struct copy before = copy_of(fd), after;

        write_file(d->log_path, "");
        ASSERT_EQ(daemon_try_start(d), 78);
        ASSERT_CONTAINS(daemon_log(d), words);
        ASSERT_CONTAINS(daemon_log(d), "has been left untouched");
        ASSERT_CONTAINS(daemon_log(d), "Start the version of shmd that wrote it, or restart");

        after = copy_of(fd);
        ASSERT(after.size == before.size && memcmp(after.bytes, before.bytes, after.size) == 0,
               "the saved state has been changed");
        ASSERT_EQ(find_kept(d, "memfd:", NULL), n_kept);
}

TEST(unreadable_state_is_refused_and_left_alone) {
        struct daemon *d = daemon_start(daemon_for_device(0, "[Heap h]\nMode=0600\n"));
        struct ledger *l = ledger_new("h", "patient", test_seed(3));
        CLEANUP_CLOSE int fd = -1;
        const char *path, *words;
        struct copy whole;
        uint64_t length;

        for (int i = 0; i < 100; i++)
                ASSERT_OK(ledger_act_at_random(l));
        ledger_verify(l);
        WAIT_UNTIL(daemon_is_idle(d));
        length = daemon_status(l->sides[0]).state_size;
        daemon_end_front(d, SIGKILL);
        ASSERT_EQ(find_kept(d, "shmd-state", &path), 1);
        fd = ASSERT_SYS(open(path, O_RDWR | O_CLOEXEC));
        whole = copy_of(fd);

        /* A front end that got as far as applying this would save that. */
        configure(d, "[Heap h]\nMode=0660\n");
        for (int way = 0; (words = spoil(fd, length, way)); way++) {
                assert_refused(d, fd, words);
                ASSERT_EQ(pwrite(fd, whole.bytes, whole.size, 0), whole.size);
        }

        daemon_start(d);
        ledger_verify(l);
        ledger_clear(l);
        ledger_disconnect(l);
}
