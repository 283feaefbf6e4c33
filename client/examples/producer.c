/* SPDX-License-Identifier: MIT */

/*
 * producer FILE [HEAP]
 *
 * Loads a file into a shared buffer and prints a token for it. Then, for as long as its input
 * lasts, it writes each line over the start of the buffer, where every importer sees it at once.
 */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <shmclient.h>

static void check(int result) {
        if (result < 0)
                errx(1, "%s", shmc_last_error());
}

int main(int argc, char *argv[]) {
        static char chunk[1 << 20];
        char token[SHMC_TOKEN_MAX];
        shmc_buffer *buffer;
        struct stat file;
        shmc *connection;
        int fd;

        if (argc != 2 && argc != 3)
                errx(2, "usage: producer FILE [HEAP]");
        fd = open(argv[1], O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &file) < 0)
                err(1, "%s", argv[1]);

        check(shmc_connect(NULL, &connection));
        check(shmc_alloc(connection, file.st_size,
                         SHMC_OPTIONS(alloc, .heap = argv[2], .label = "example"), &buffer));

        /* shmc_write() works on any device. On host, read() into shmc_buffer_address() would do. */
        for (off_t offset = 0; offset < file.st_size;) {
                ssize_t n = read(fd, chunk, sizeof(chunk));

                if (n <= 0)
                        errx(1, "cannot read all of %s", argv[1]);
                check(shmc_write(buffer, offset, chunk, n));
                offset += n;
        }

        check(shmc_export(buffer, SHMC_OPTIONS(export, .flags = SHMC_READ_ONLY), token));
        puts(token);
        fflush(stdout);

        while (fgets(chunk, sizeof(chunk), stdin)) {
                check(shmc_write(buffer, 0, chunk, strcspn(chunk, "\n")));
                puts("written");
                fflush(stdout);
        }

        /* Exiting would do the same. The buffer lives on while a consumer holds it. */
        shmc_release(buffer);
        shmc_disconnect(connection);
        return 0;
}
