/* SPDX-License-Identifier: MIT */
#pragma once

/* One of a model's files. It stays open, so that what is copied is what was checked. */

#include <sys/stat.h>

#include "base/error.h"

/* A tensor's name in a sentence, short enough to leave room for the rest. */
#define TENSOR "tensor \"%.200s\""

struct source {
        char *path;
        int fd; /* starts as -1 */
        uint64_t size;
        struct stat status; /* when it was opened */
        /* Whether any change after that is certain to show in a later status. */
        bool status_is_proof;
};

/* Opens ->path. Refuses all but regular files, and a Git LFS pointer. */
int source_open(struct source *source, struct error *error);
void source_done(struct source *source);
void hash_mix(uint64_t hash[2], uint64_t value);
/* Mixes what ->status says about the file's identity and last change into @hash. */
void source_hash_status(const struct source *source, uint64_t hash[2]);
/* Fails if the file is seen to have changed since it was opened. */
int source_check_unchanged(const struct source *source, struct error *error);

/* All of @size bytes, or a failure. @path is for the error. */
int read_at(int fd, const char *path, uint64_t offset, void *data, size_t size,
            struct error *error);

/* Makes room for @n items in the array that @array points to. */
static inline bool array_reserve(void *array, size_t *capacity, size_t n, size_t item_size) {
        size_t wanted = max_u64(n, *capacity + *capacity / 2);
        void *grown;

        if (n <= *capacity)
                return true;
        grown = reallocarray(*(void **)array, wanted, item_size);
        if (!grown)
                return false;
        *(void **)array = grown;
        *capacity = wanted;
        return true;
}
