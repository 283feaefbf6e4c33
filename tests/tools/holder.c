/* SPDX-License-Identifier: MIT */

/*
 * A client for shell tests, which keeps one connection and one buffer. It answers each line with
 * "ok RESULT" or "ERRNO-NAME sentence".
 *
 *   alloc HEAP SIZE, guard HEAP SIZE   replaces the buffer with a filled one, and gives its id
 *   export, export-once                gives a token
 *   verify                             the contents are intact, and the daemon knows the buffer
 *   overrun                            changes the byte after a host buffer
 */

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "client/shmclient.h"

static shmc *connection;
static shmc_buffer *buffer;
static char result[SHMC_TOKEN_MAX];

/* The contents are the alphabet over and over, which a shell can make too. */
static char letter_at(uint64_t offset) {
        return (char)('a' + offset % 26);
}

static int allocate(const char *heap, const char *size_text, uint64_t flags) {
        size_t size = strtoull(size_text, NULL, 10);
        CLEANUP_FREE char *contents = malloc(size + 1);
        int r;

        if (!contents)
                return -ENOMEM;
        for (size_t i = 0; i < size; i++)
                contents[i] = letter_at(i);

        buffer = shmc_release(buffer);
        r = shmc_alloc(connection, size,
                       SHMC_OPTIONS(alloc, .heap = heap, .flags = flags, .label = "held"), &buffer);
        if (r < 0)
                return r;
        snprintf(result, sizeof(result), "%" PRIu64, shmc_buffer_id(buffer));
        return shmc_write(buffer, 0, contents, size);
}

static int verify(void) {
        size_t size = shmc_buffer_size(buffer);
        CLEANUP_FREE char *contents = calloc(1, size + 1);
        char token[SHMC_TOKEN_MAX];
        int r;

        if (!contents)
                return -ENOMEM;
        r = shmc_export(buffer, NULL, token);
        if (r >= 0)
                r = shmc_revoke(connection, token);
        if (r >= 0)
                r = shmc_read(buffer, 0, contents, size);
        for (size_t i = 0; r >= 0 && i < size; i++)
                if (contents[i] != letter_at(i))
                        return -EBADMSG;
        return r;
}

/* The canary is to find this, not the sanitizer. */
__attribute__((no_sanitize("address"))) static void flip(uint8_t *byte) {
        *byte ^= 0xff;
}

static int obey(char *line) {
        const char *command = strsep(&line, " "), *heap = strsep(&line, " "), *size = line;

        if (size && strcmp(command, "alloc") == 0)
                return allocate(heap, size, 0);
        if (size && strcmp(command, "guard") == 0)
                return allocate(heap, size, SHMC_GUARD);
        if (!buffer)
                return -ENOSYS;
        if (strcmp(command, "export") == 0)
                return shmc_export(buffer, NULL, result);
        if (strcmp(command, "export-once") == 0)
                return shmc_export(buffer, SHMC_OPTIONS(export, .flags = SHMC_ONCE), result);
        if (strcmp(command, "verify") == 0)
                return verify();
        if (strcmp(command, "overrun") == 0) {
                flip((uint8_t *)shmc_buffer_address(buffer) + shmc_buffer_size(buffer));
                return 0;
        }
        return -ENOSYS;
}

int main(void) {
        char line[256];

        if (shmc_connect(SHMC_OPTIONS(connect, .name = "holder"), &connection) < 0) {
                fprintf(stderr, "holder: %s\n", shmc_last_error());
                return EXIT_FAILURE;
        }
        while (fgets(line, sizeof(line), stdin)) {
                int r;

                line[strcspn(line, "\n")] = '\0';
                result[0] = '\0';
                r = obey(line);
                if (r < 0)
                        printf("%s %s\n", strerrorname_np(-r), shmc_last_error());
                else
                        printf("ok %s\n", result);
                fflush(stdout);
        }
        shmc_release(buffer);
        shmc_disconnect(connection);
        return EXIT_SUCCESS;
}
