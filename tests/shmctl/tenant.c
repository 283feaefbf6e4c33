/* SPDX-License-Identifier: MIT */

/*
 * A client that holds many things, for the listings to show. Like tests/tools/holder, it answers
 * each line with "ok" or "ERRNO-NAME sentence". Its argument is its name.
 *
 *   alloc HEAP SIZE COUNT   adds buffers, labelled with its name
 *   patient                 has later allocations wait for room
 *   import TOKEN            adds one
 *   release FIRST LAST      by position, from 0
 *   open HEAP SET           keeps the newest version open
 *   channel HEAP KIND NAME  opens its end: as "send", with four slots of 1 MiB, or as "every",
 *                           "latest" or "shared"
 *   send COUNT              sends frames
 *   receive COUNT           receives frames, and holds them
 *   close
 */

#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "client/shmclient.h"

#define BUFFERS_MAX 1000000

static const char *name;
static shmc *connection;
static shmc_set *set;
static shmc_channel *channel;
static shmc_buffer *buffers[BUFFERS_MAX];
static size_t n_buffers;
static uint64_t wait_usec;
static char last_heap[128];

static int allocate(const char *heap, size_t size, size_t count) {
        int r = count <= BUFFERS_MAX - n_buffers ? 0 : -E2BIG;

        snprintf(last_heap, sizeof(last_heap), "%s", heap);
        for (; r >= 0 && count > 0; count--) {
                r = shmc_alloc(
                        connection, size,
                        SHMC_OPTIONS(alloc, .heap = heap, .label = name, .wait_usec = wait_usec),
                        &buffers[n_buffers]);
                n_buffers += r >= 0;
        }
        return r;
}

static int release(size_t first, size_t last) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };

        for (size_t i = first; i <= last && i < n_buffers; i++)
                buffers[i] = shmc_release(buffers[i]);
        /* Any request waits for the releases. shmc_sync() would also end the cached mappings. */
        return shmc_heap_get_info(connection, last_heap, &info);
}

static int open_channel(const char *heap, const char *kind, const char *channel_name) {
        uint64_t flags = strcmp(kind, "send") == 0     ? SHMC_SEND
                         : strcmp(kind, "latest") == 0 ? SHMC_LATEST
                         : strcmp(kind, "shared") == 0 ? SHMC_SHARED
                                                       : 0;

        return shmc_channel_open(connection, channel_name,
                                 SHMC_OPTIONS(channel, .flags = flags, .heap = heap,
                                              .slot_size = flags == SHMC_SEND ? MIB : 0,
                                              .n_slots = flags == SHMC_SEND ? 4 : 0),
                                 &channel);
}

static int pass_frames(bool sends, size_t count) {
        int r = 0;

        for (struct shmc_frame *f; r >= 0 && count > 0; count--)
                r = sends ? shmc_channel_acquire(channel, 0, &f) ?: shmc_frame_send(f)
                          : shmc_channel_receive(channel, 0, &f);
        return r;
}

static size_t take_number(char **line) {
        return strtoull(strsep(line, " ") ?: "", NULL, 10);
}

static int execute(char *line) {
        const char *command = strsep(&line, " "), *word = strsep(&line, " ");

        if (strcmp(command, "patient") == 0) {
                wait_usec = SHMC_FOREVER;
                return 0;
        }
        if (line && strcmp(command, "alloc") == 0) {
                size_t size = take_number(&line);

                return allocate(word, size, take_number(&line));
        }
        if (word && strcmp(command, "import") == 0 && n_buffers < BUFFERS_MAX)
                return shmc_import(connection, word, NULL, &buffers[n_buffers++]);
        if (word && line && strcmp(command, "release") == 0)
                return release(strtoull(word, NULL, 10), take_number(&line));
        if (line && strcmp(command, "open") == 0 && !set)
                return shmc_set_open(connection, line, SHMC_OPTIONS(set, .heap = word), &set);
        if (line && strcmp(command, "channel") == 0 && !channel) {
                const char *kind = strsep(&line, " ");

                return open_channel(word, kind, line);
        }
        if (word && (strcmp(command, "send") == 0 || strcmp(command, "receive") == 0))
                return pass_frames(strcmp(command, "send") == 0, strtoull(word, NULL, 10));
        if (strcmp(command, "close") == 0) {
                channel = shmc_channel_close(channel);
                return shmc_sync(connection);
        }
        return -EINVAL;
}

int main(int argc, char *argv[]) {
        char line[2 * SHMC_TOKEN_MAX];

        name = argc > 1 ? argv[1] : "tenant";
        if (shmc_connect(SHMC_OPTIONS(connect, .name = name), &connection) < 0) {
                fprintf(stderr, "tenant: %s\n", shmc_last_error());
                return EXIT_FAILURE;
        }
        while (fgets(line, sizeof(line), stdin)) {
                int r;

                line[strcspn(line, "\n")] = '\0';
                r = execute(line);
                if (r < 0)
                        printf("%s %s\n", strerrorname_np(-r), shmc_last_error());
                else
                        puts("ok");
                fflush(stdout);
        }
        release(0, n_buffers);
        shmc_set_close(set);
        shmc_channel_close(channel);
        shmc_disconnect(connection);
        return EXIT_SUCCESS;
}
