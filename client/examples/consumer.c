/* SPDX-License-Identifier: MIT */

/*
 * consumer TOKEN
 *
 * Imports a buffer and prints its size, its Adler-32 checksum and how it starts. It looks again
 * after each line of input, and asks the daemon nothing for that: the pages are the producer's.
 */

#include <ctype.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include <shmclient.h>

static void check(int result) {
        if (result < 0)
                errx(1, "%s", shmc_last_error());
}

static void describe(shmc_buffer *buffer) {
        static unsigned char chunk[1 << 20];
        uint64_t size = shmc_buffer_size(buffer);
        uint32_t low = 1, high = 0;
        char start[17] = "";

        /* shmc_read() works on any device. On host, shmc_buffer_address() is a plain pointer. */
        for (uint64_t offset = 0; offset < size; offset += sizeof(chunk)) {
                size_t n = size - offset < sizeof(chunk) ? size - offset : sizeof(chunk);

                check(shmc_read(buffer, offset, chunk, n));
                for (size_t i = 0; i < n; i++) {
                        low = (low + chunk[i]) % 65521;
                        high = (high + low) % 65521;
                        if (offset + i < sizeof(start) - 1)
                                start[i] = (char)(isprint(chunk[i]) ? chunk[i] : '.');
                }
        }
        printf("%" PRIu64 " bytes on %s, checksum %08" PRIx32 ", starting \"%s\"\n", size,
               shmc_buffer_device(buffer), high << 16 | low, start);
        fflush(stdout);
}

int main(int argc, char *argv[]) {
        shmc_buffer *buffer;
        shmc *connection;
        char line[256];

        if (argc != 2)
                errx(2, "usage: consumer TOKEN");

        check(shmc_connect(NULL, &connection));
        check(shmc_import(connection, argv[1], NULL, &buffer));
        do
                describe(buffer);
        while (fgets(line, sizeof(line), stdin));

        shmc_release(buffer);
        shmc_disconnect(connection);
        return 0;
}
