/* SPDX-License-Identifier: MIT */

/* Reads, compares and writes an entry's values, a chunk at a time. */

#include <string.h>

#include "client/shmctl/io.h"
#include "client/shmctl/model/view.h"
#include "client/shmctl/values.h"

#define DIFFERS 1

static int read_range(const struct shmc_entry *entry, uint64_t offset, void *data, size_t size,
                      struct error *error) {
        int r = shmc_read(entry->buffer, entry->offset + offset, data, size);

        return r < 0 ? fail(error, r, "%s", shmc_last_error()) : 0;
}

static int read_whole(const struct shmc_entry *entry, uint8_t **ret, struct error *error) {
        *ret = malloc(entry->size);
        return *ret ? read_range(entry, 0, *ret, entry->size, error) : fail_oom(error);
}

int values_read(const struct shmc_entry *entry, values_fn *each, void *userdata,
                struct error *error) {
        CLEANUP_FREE uint8_t *chunk = NULL, *whole = NULL;
        struct view view;
        int r = 0;

        view_init(&view, entry->meta, entry->size);
        chunk = malloc(min_u64(CHUNK_SIZE, view.size) + 1);
        if (!chunk)
                return fail_oom(error);
        if (view.rank > 0)
                r = read_whole(entry, &whole, error);
        for (uint64_t done = 0; r == 0 && done < view.size; done += CHUNK_SIZE) {
                size_t n = min_u64(CHUNK_SIZE, view.size - done);

                if (whole)
                        view_gather(&view, whole, done, chunk, n);
                else
                        r = read_range(entry, done, chunk, n, error);
                r = r ?: each(chunk, done, n, userdata);
        }
        return r;
}

struct comparison {
        const struct source *source;
        uint64_t position;
        struct error *error;
};

static int compare_chunk(const uint8_t *data, uint64_t offset, size_t size, void *userdata) {
        const struct comparison *c = userdata;
        CLEANUP_FREE uint8_t *expected = malloc(size);
        int r = expected ? source_read(c->source, c->position + offset, expected, size, c->error)
                         : fail_oom(c->error);

        return r < 0 || !expected ? r : memcmp(data, expected, size) == 0 ? 0 : DIFFERS;
}

int values_compare(const struct shmc_entry *entry, const struct source *source, uint64_t position,
                   struct error *error) {
        int r = values_read(entry, compare_chunk, &(struct comparison){ source, position, error },
                            error);

        return r < 0 ? r : r != DIFFERS;
}

int values_scatter(const struct shmc_entry *entry, const struct source *source, uint64_t position,
                   struct error *error) {
        CLEANUP_FREE uint8_t *chunk = malloc(CHUNK_SIZE), *whole = NULL;
        struct view view;
        int r;

        if (!chunk)
                return fail_oom(error);
        view_init(&view, entry->meta, entry->size);
        r = read_whole(entry, &whole, error);
        for (uint64_t done = 0; r >= 0 && done < view.size; done += CHUNK_SIZE) {
                size_t n = min_u64(CHUNK_SIZE, view.size - done);

                r = source_read(source, position + done, chunk, n, error);
                if (r >= 0)
                        view_scatter(&view, whole, done, chunk, n);
        }
        if (r < 0)
                return r;
        r = shmc_write(entry->buffer, entry->offset, whole, entry->size);
        return r < 0 ? fail(error, r, "%s", shmc_last_error()) : 0;
}
