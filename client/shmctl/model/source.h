/* SPDX-License-Identifier: MIT */

/* One of a model's files. It stays open, so that what is copied is what was checked. */

#pragma once

#include <sys/stat.h>

#include "base/error.h"
#include "client/shmctl/array.h"

/* A tensor's name in a sentence, short enough to leave room for the rest. */
#define TENSOR "tensor \"%.200s\""

struct source {
        char *path;
        int fd; /* starts as -1 */
        uint64_t size;
        struct stat status; /* when it was opened */
        /* Whether any change after that is certain to show in a later status. */
        bool status_shows_changes;
};

/* Takes @path over. Refuses all but regular files, and a Git LFS pointer. */
int source_open(struct source *source, char *path, struct error *error);
void source_done(struct source *source);
void hash_mix(uint64_t hash[2], uint64_t value);
/* Mixes what @status says about the file's identity and last change into @hash. */
void source_hash_status(const struct stat *status, uint64_t hash[2]);
/* Fails if the file is seen to have changed since it was opened. */
int source_check_unchanged(const struct source *source, struct error *error);

/* Unless it is NULL, it is called after each read, on any thread. */
extern void (*source_on_read)(void);

/* All of @size bytes, or a failure. */
int source_read(const struct source *source, uint64_t offset, void *data, size_t size,
                struct error *error);
