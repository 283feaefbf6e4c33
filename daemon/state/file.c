/* SPDX-License-Identifier: MIT */

/* The saved state's file: its header, and appending, committing and replaying entries. */

#include <endian.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/state/file.h"

#define MAGIC "shmdsave"
#define LENGTH_BITS 44
#define FIRST_CAPACITY (256 * KIB)
#define SHRINK_STEP (2 * MIB)

struct header {
        char magic[8];
        uint32_t version;
        uint32_t zero;
        uint64_t commit; /* the length, and check bits above it */
};

struct entry_header {
        uint32_t size;
        uint32_t checksum;
};

static uint64_t commit_word(uint64_t length) {
        return length | scramble(length) << LENGTH_BITS;
}

static uint64_t mix(uint64_t sum, uint64_t word) {
        sum = (sum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        return sum ^ sum >> 32;
}

static uint64_t word_at(const uint8_t *bytes) {
        uint64_t word;

        memcpy(&word, bytes, sizeof(word));
        return le64toh(word);
}

/* Over little-endian words, the last padded with zeroes. Depends on the position too, so that an
 * entry cannot pass in another's place. */
static uint32_t checksum(uint64_t position, const uint8_t *bytes, size_t size) {
        size_t n_odd = size % sizeof(uint64_t);
        uint64_t sum = scramble(position) ^ size;

        for (size_t at = 0; at < size - n_odd; at += sizeof(uint64_t))
                sum = mix(sum, word_at(bytes + at));
        /* Every entry has its header before it, so this stays inside the file. */
        if (n_odd > 0)
                sum = mix(sum, word_at(bytes + size - sizeof(uint64_t)) >> (64 - 8 * n_odd));
        return (uint32_t)scramble(sum);
}

static int map(struct state_file *file, size_t capacity) {
        void *data =
                file->data ? mremap(file->data, file->capacity, capacity, MREMAP_MAYMOVE)
                           : mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

        if (data == MAP_FAILED)
                return negative_errno();
        file->data = data;
        file->capacity = capacity;
        return 0;
}

static int grow(struct state_file *file, size_t capacity) {
        return ftruncate(file->fd, (off_t)capacity) < 0 ? negative_errno() : map(file, capacity);
}

int state_file_create(struct state_file *ret) {
        struct state_file file = { .fd = memfd_create("shmd-state", MFD_CLOEXEC),
                                   .length = sizeof(struct header) };
        struct header header = { .version = htole32(STATE_VERSION) };
        int r;

        r = file.fd < 0 || fchmod(file.fd, 0600) < 0 ? negative_errno()
                                                     : grow(&file, FIRST_CAPACITY);
        if (r < 0) {
                state_file_close(&file);
                return r;
        }
        memcpy(header.magic, MAGIC, sizeof(header.magic));
        memcpy(file.data, &header, sizeof(header));
        state_file_commit(&file);
        *ret = file;
        return 0;
}

static int check_header(struct state_file *file, struct error *error) {
        struct header header;
        struct stat status;
        int r;

        if (fstat(file->fd, &status) < 0 || (size_t)status.st_size < sizeof(header))
                return fail(error, -EUCLEAN, "it is too short to have a header");
        r = map(file, (size_t)status.st_size);
        if (r < 0)
                return fail(error, r, "it cannot be mapped: %m");

        memcpy(&header, file->data, sizeof(header));
        file->length = le64toh(header.commit) % (UINT64_C(1) << LENGTH_BITS);
        if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0)
                return fail(error, -EUCLEAN, "it does not start with the magic number");
        if (le32toh(header.version) != STATE_VERSION)
                return fail(error, -EPROTONOSUPPORT,
                            "it has version %" PRIu32 ", and this shmd reads version %d",
                            le32toh(header.version), STATE_VERSION);
        if (header.zero != 0 || le64toh(header.commit) != commit_word(file->length) ||
            file->length < sizeof(header) || file->length > file->capacity)
                return fail(error, -EUCLEAN, "its header is damaged");
        return 0;
}

int state_file_open(int fd, struct state_file *ret, struct error *error) {
        struct state_file file = { .fd = fd };
        int r = check_header(&file, error);

        if (r < 0)
                state_file_close(&file);
        else
                *ret = file;
        return r;
}

void state_file_close(struct state_file *file) {
        if (file->data)
                munmap(file->data, file->capacity);
        closep(&file->fd);
        *file = STATE_FILE_NONE;
}

void state_file_shrink(struct state_file *file) {
        file->length -= min_u64(file->length, SHRINK_STEP);
        if (file->length == 0 || ftruncate(file->fd, (off_t)file->length) < 0)
                state_file_close(file);
}

int state_file_append(struct state_file *file, const void *entry, size_t size) {
        size_t start = file->length + sizeof(struct entry_header), end = start + size;
        int r = end > file->capacity ? grow(file, align_up(2 * end, FIRST_CAPACITY)) : 0;
        struct entry_header header = { .size = htole32((uint32_t)size) };

        if (r < 0)
                return r;
        memcpy(file->data + start, entry, size);
        header.checksum = htole32(checksum(file->length, file->data + start, size));
        memcpy(file->data + file->length, &header, sizeof(header));
        file->length = end;
        return 0;
}

void state_file_commit(struct state_file *file) {
        struct header *header = (struct header *)file->data;

        __atomic_store_n(&header->commit, htole64(commit_word(file->length)), __ATOMIC_RELEASE);
}

int state_file_replay(struct state_file *file,
                      int (*apply)(struct wire *entry, void *userdata, struct error *error),
                      void *userdata, struct error *error) {
        for (size_t at = sizeof(struct header); at < file->length;) {
                struct entry_header header = {};
                size_t start = at + sizeof(header), size;
                struct wire entry;
                int r;

                memcpy(&header, file->data + at, min_u64(sizeof(header), file->length - at));
                size = le32toh(header.size);
                if (!range_within(start, size, file->length) ||
                    le32toh(header.checksum) != checksum(at, file->data + start, size))
                        return fail(error, -EUCLEAN, "the entry at byte %zu is damaged", at);

                entry = wire_reader(file->data + start, size);
                r = apply(&entry, userdata, error);
                if (r < 0)
                        return fail(error, r, "at byte %zu, %s", at, error->text);
                at = start + size;
        }
        return 0;
}
