/* SPDX-License-Identifier: MIT */

/* The verb put. A buffer's size is fixed when it is allocated, but an input's is known only at its
 * end. A file that keeps to its stated size is copied straight in; anything else is collected. */

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "client/shmctl/io.h"
#include "client/shmctl/memory.h"
#include "client/shmctl/verbs.h"

struct input {
        int fd;
        const char *name;
        char label[PROTO_LABEL_MAX + 1];
};

static int allocate(struct shmctl *ctl, const struct input *input, uint64_t size,
                    shmc_buffer **ret) {
        return from_library(
                ctl, shmc_alloc(ctl->connection, size,
                                SHMC_OPTIONS(alloc, .flags = SHMC_POPULATE, .heap = ctl->heap,
                                             .label = ctl->label ?: input->label),
                                ret));
}

/* Leaves *@ret alone if the input turns out not to have @size bytes. */
static int copy_sized(struct shmctl *ctl, const struct input *input, uint64_t size,
                      shmc_buffer **ret) {
        CLEANUP(shmc_releasep) shmc_buffer *buffer = NULL;
        CLEANUP_FREE void *chunk = or_exit(malloc(CHUNK_SIZE));
        uint64_t offset = 0;
        ssize_t n;
        int r;

        r = allocate(ctl, input, size, &buffer);
        if (r < 0)
                return r;

        while ((n = read_fully(input->fd, input->name, chunk, CHUNK_SIZE, &ctl->error)) > 0) {
                if (!range_within(offset, (uint64_t)n, size))
                        return 0;
                r = shmc_write(buffer, offset, chunk, (size_t)n);
                if (r < 0)
                        return from_library(ctl, r);
                offset += (uint64_t)n;
        }
        if (n == 0 && offset == size)
                *ret = TAKE(buffer);
        return (int)n;
}

static int copy_collected(struct shmctl *ctl, const struct input *input, shmc_buffer **ret) {
        struct shmc_heap_info heap = { .struct_size = sizeof(heap) };
        CLEANUP(shmc_releasep) shmc_buffer *buffer = NULL;
        CLEANUP_FREE uint8_t *data = NULL;
        size_t size = 0;
        ssize_t n;
        int r;

        /* An endless input must not use up the machine's memory. */
        r = shmc_heap_get_info(ctl->connection, ctl->heap, &heap);
        if (r < 0)
                return from_library(ctl, r);

        do {
                struct cgroup_memory memory = cgroup_own_memory();
                uint8_t *grown;

                if (cgroup_safe_room(memory) < CHUNK_SIZE)
                        return fail(
                                &ctl->error, -ENOMEM,
                                "after %s of %s, this process's cgroup is at its memory limit "
                                "of %s: raise that, or give a file, which is not collected first",
                                SIZE_TEXT(size), input->name, SIZE_TEXT(memory.tightest));
                grown = realloc(data, size + CHUNK_SIZE);
                if (!grown)
                        return fail(&ctl->error, -ENOMEM, "out of memory after reading %s of %s",
                                    SIZE_TEXT(size), input->name);
                data = grown;
                n = read_fully(input->fd, input->name, data + size, CHUNK_SIZE, &ctl->error);
                if (n < 0)
                        return (int)n;
                size += (size_t)n;
                if (size > heap.max_size)
                        return fail(&ctl->error, -EDQUOT,
                                    "%s is longer than the heap's limit of %s: choose a larger "
                                    "heap with --heap",
                                    input->name, SIZE_TEXT(heap.max_size));
        } while (n == CHUNK_SIZE);

        r = allocate(ctl, input, size, &buffer);
        for (size_t offset = 0; r >= 0 && offset < size; offset += CHUNK_SIZE)
                r = shmc_write(buffer, offset, data + offset, min_u64(CHUNK_SIZE, size - offset));
        if (r < 0)
                return from_library(ctl, r);
        *ret = TAKE(buffer);
        return 0;
}

static int copy(struct shmctl *ctl, const struct input *input, shmc_buffer **ret) {
        off_t start = lseek(input->fd, 0, SEEK_CUR);
        struct stat status;
        int r;

        if (start >= 0 && fstat(input->fd, &status) == 0 && S_ISREG(status.st_mode) &&
            status.st_size > start) {
                r = copy_sized(ctl, input, (uint64_t)(status.st_size - start), ret);
                if (r < 0 || *ret)
                        return r;
                if (lseek(input->fd, start, SEEK_SET) < 0)
                        return fail_errno(&ctl->error, "cannot rewind %s: %m", input->name);
                /* The first try's room may be needed for the second. */
                r = shmc_sync(ctl->connection);
                if (r < 0)
                        return from_library(ctl, r);
        }
        return copy_collected(ctl, input, ret);
}

/* Avoids stdio, which would not stop for a signal. Nothing here needs escaping in JSON. */
static int print_token(struct shmctl *ctl, const shmc_buffer *buffer, const char *token) {
        char line[SHMC_TOKEN_MAX + 128];

        if (ctl->json)
                snprintf(line, sizeof(line),
                         "{\"token\": \"%s\", \"id\": %" PRIu64 ", \"size\": %" PRIu64 "}\n", token,
                         shmc_buffer_id(buffer), shmc_buffer_size(buffer));
        else
                snprintf(line, sizeof(line), "%s\n", token);
        return write_fully(STDOUT_FILENO, "standard output", line, strlen(line), &ctl->error);
}

/* A holding token that nobody has seen would keep the memory for ever. */
static int publish(struct shmctl *ctl, shmc_buffer *buffer) {
        char token[SHMC_TOKEN_MAX];
        int r;

        signal(SIGPIPE, SIG_IGN);
        interrupts_defer();
        r = from_library(ctl, shmc_export(buffer, SHMC_OPTIONS(export, .flags = SHMC_HOLD), token));
        if (r >= 0)
                r = print_token(ctl, buffer, token);

        /* By id, because an export that timed out may have made a token too. */
        if (r < 0 && inspect_drop(ctl->connection, shmc_buffer_id(buffer)) < 0)
                return fail(&ctl->error, r,
                            "%s; a token may be left behind, so run 'shmctl drop %" PRIu64 "'",
                            ctl->error.text, shmc_buffer_id(buffer));
        return r;
}

int verb_put(struct shmctl *ctl) {
        struct input input = { .fd = STDIN_FILENO, .name = "standard input", .label = "stdin" };
        CLEANUP(shmc_releasep) shmc_buffer *buffer = NULL;
        const char *path = ctl->operands[0];
        CLEANUP_CLOSE int fd = -1;
        int r;

        if (strcmp(path, "-") != 0) {
                fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
                if (fd < 0)
                        return fail_errno(&ctl->error, "cannot open %s: %m", path);
                input = (struct input){ .fd = fd, .name = path };
                format_into(input.label, sizeof(input.label), "%s", basename(path));
        }

        r = copy(ctl, &input, &buffer);
        return r < 0 ? r : publish(ctl, buffer);
}
