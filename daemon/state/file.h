/* SPDX-License-Identifier: MIT */

/*
 * The saved state's container: an append-only row of checksummed entries in a memfd. Entries count
 * only once the header's length covers them, and one store sets that, so a process that is killed
 * at any instruction leaves a whole transaction or none of it. docs/design.md has the layout.
 */

#pragma once

#include "base/error.h"
#include "proto/wire.h"

#define STATE_VERSION 1

struct state_file {
        int fd;
        uint8_t *data;
        size_t capacity, length;
};

#define STATE_FILE_NONE ((struct state_file){ .fd = -1 })

int state_file_create(struct state_file *ret);
/* Takes over @fd, checks the header, and changes nothing in the file. */
int state_file_open(int fd, struct state_file *ret, struct error *error);
void state_file_close(struct state_file *file);
/* Frees a bounded part of a file that nobody needs, and closes it with the last. */
void state_file_shrink(struct state_file *file);

int state_file_append(struct state_file *file, const void *entry, size_t size);
void state_file_commit(struct state_file *file);

/* Hands each committed entry to @apply, until that fails. */
int state_file_replay(struct state_file *file,
                      int (*apply)(struct wire *entry, void *userdata, struct error *error),
                      void *userdata, struct error *error);
