/* SPDX-License-Identifier: MIT */
/*
 * The file starts with one mark per chunk, which says that the chunk is fresh, holds one repeated
 * byte, or is stored behind the marks. So neither dirt nor a large fill takes time or room.
 */

#include <fcntl.h>
#include <string.h>

#include "tests/sim/bytes.h"
#include "tests/sim/state.h"

#define STEM "memory"
#define CHUNK (64 * KIB)
#define DATA_START (SIM_BYTES_MAX / CHUNK * sizeof(uint16_t))

enum {
        MARK_FRESH = 0,
        MARK_FILLED = 0x100, /* with the low byte */
        MARK_STORED = 0x200,
};

void sim_bytes_create(uint64_t id) {
        close(sim_record_open(STEM, id, O_RDWR | O_CREAT | O_TRUNC));
}

int sim_bytes_open(uint64_t id) {
        return sim_record_open(STEM, id, O_RDWR);
}

void sim_bytes_remove(uint64_t id) {
        sim_record_remove(STEM, id);
}

static uint16_t get_mark(int fd, uint64_t offset) {
        uint16_t mark;

        sim_file_read(fd, offset / CHUNK * sizeof(mark), &mark, sizeof(mark));
        return mark;
}

static void set_marks(int fd, uint64_t offset, uint64_t size, uint16_t mark) {
        uint64_t chunk = offset / CHUNK, end = (offset + size) / CHUNK;
        uint16_t marks[2048];

        for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
                marks[i] = mark;
        for (; chunk < end; chunk += ARRAY_SIZE(marks))
                sim_file_write(fd, chunk * sizeof(mark), marks,
                               min_u64(end - chunk, ARRAY_SIZE(marks)) * sizeof(mark));
}

static uint8_t repeated_byte(uint16_t mark) {
        return mark == MARK_FRESH ? SIM_DIRT : (uint8_t)mark;
}

static void store_repeated(int fd, uint64_t offset, uint8_t value, size_t size) {
        uint8_t block[8 * KIB];

        memset(block, value, sizeof(block));
        for (size_t done = 0; done < size; done += sizeof(block))
                sim_file_write(fd, DATA_START + offset + done, block,
                               min_u64(size - done, sizeof(block)));
}

/* Before a part of a chunk changes. Others may be about to change other parts, hence the lock. */
static void store_chunk(int fd, uint64_t offset) {
        uint16_t mark;

        if (get_mark(fd, offset) == MARK_STORED)
                return;
        offset = align_down(offset, CHUNK);
        sim_lock();
        mark = get_mark(fd, offset);
        if (mark != MARK_STORED) {
                store_repeated(fd, offset, repeated_byte(mark), CHUNK);
                set_marks(fd, offset, CHUNK, MARK_STORED);
        }
        sim_unlock();
}

static size_t rest_of_chunk(uint64_t offset, size_t size) {
        return min_u64(size, CHUNK - offset % CHUNK);
}

void sim_bytes_read(int fd, uint64_t offset, void *data, size_t size) {
        for (size_t done = 0, n; done < size; done += n) {
                uint16_t mark = get_mark(fd, offset + done);

                n = rest_of_chunk(offset + done, size - done);
                if (mark == MARK_STORED)
                        sim_file_read(fd, DATA_START + offset + done, (char *)data + done, n);
                else
                        memset((char *)data + done, repeated_byte(mark), n);
        }
}

/* Writes @data, or without it @value. */
static void change(int fd, uint64_t offset, const char *data, uint8_t value, size_t size) {
        for (size_t done = 0, n; done < size; done += n) {
                uint64_t at = offset + done;
                bool whole;

                n = rest_of_chunk(at, size - done);
                whole = n == CHUNK;
                if (whole)
                        n = align_down(size - done, CHUNK);
                else
                        store_chunk(fd, at);

                if (data)
                        sim_file_write(fd, DATA_START + at, data + done, n);
                else if (!whole)
                        store_repeated(fd, at, value, n);
                if (whole)
                        set_marks(fd, at, n, data ? MARK_STORED : MARK_FILLED | value);
        }
}

void sim_bytes_write(int fd, uint64_t offset, const void *data, size_t size) {
        change(fd, offset, data, 0, size);
}

void sim_bytes_fill(int fd, uint64_t offset, uint8_t value, size_t size) {
        change(fd, offset, NULL, value, size);
}
