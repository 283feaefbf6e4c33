/* SPDX-License-Identifier: MIT */

/*
 * A program for ASan and valgrind to watch. It uses its buffers correctly and says so. Then it
 * makes the mistake that each argument names: packed, imported, reused, large or guarded.
 */

#include <err.h>
#include <stdio.h>
#include <string.h>

#include <shmclient.h>

#define N_SLOTS 16

static shmc *allocator, *importer;

static void check(int result) {
        if (result < 0)
                errx(1, "%s", shmc_last_error());
}

static shmc_buffer *allocate(uint64_t size, uint64_t flags) {
        shmc_buffer *b = NULL;

        check(shmc_alloc(allocator, size, SHMC_OPTIONS(alloc, .flags = flags), &b));
        return b;
}

static shmc_buffer *import(shmc *c, shmc_buffer *b) {
        char token[SHMC_TOKEN_MAX];
        shmc_buffer *imported = NULL;

        check(shmc_export(b, NULL, token));
        check(shmc_import(c, token, NULL, &imported));
        return imported;
}

/* Branches on what it reads, so that valgrind would object to undefined bytes. */
static void use(shmc_buffer *b) {
        unsigned char *bytes = shmc_buffer_address(b);

        if (!memchr(bytes, 1, shmc_buffer_size(b)))
                memset(bytes, 2, shmc_buffer_size(b));
        else
                errx(1, "nobody wrote that");
}

/* Longer buffers take the places of shorter ones, and outlive other references to them. */
static void behave(void) {
        shmc_buffer *slots[N_SLOTS] = {};

        for (unsigned i = 0; i < 8 * N_SLOTS; i++) {
                shmc_buffer **slot = &slots[i * 7 % N_SLOTS], *b;

                shmc_release(*slot);
                b = allocate(i * 37 % 300, i % 13 == 0 ? SHMC_DEDICATED : i % 2 * SHMC_ZERO);
                *slot = import(i % 3 ? allocator : importer, b);
                use(b);
                shmc_release(b);
                for (unsigned j = 0; j < N_SLOTS; j++)
                        if (slots[j])
                                use(slots[j]);
        }
        shmc_release_many(N_SLOTS, slots);

        /* Whatever is mapped at those addresses next starts with a clean record. */
        check(shmc_sync(allocator));
        check(shmc_sync(importer));
        slots[0] = allocate(2 << 20, SHMC_DEDICATED);
        use(slots[0]);
        shmc_release(slots[0]);
}

static void overrun(const char *kind) {
        shmc_buffer *b, *imported = NULL;
        volatile char *bytes;

        if (strcmp(kind, "reused") == 0)
                shmc_release(allocate(128, 0));
        if (strcmp(kind, "guarded") == 0)
                b = allocate(4096, SHMC_GUARD);
        else
                b = allocate(strcmp(kind, "large") == 0 ? (9 << 20) + 1 : 101, 0);
        if (strcmp(kind, "imported") == 0)
                imported = import(importer, b);

        bytes = shmc_buffer_address(imported ?: b);
        bytes[shmc_buffer_size(b)] = 1;
        shmc_release(imported);
        shmc_release(b);
}

int main(int argc, char *argv[]) {
        check(shmc_connect(NULL, &allocator));
        check(shmc_connect(NULL, &importer));
        behave();
        fputs("so far so good\n", stderr);
        for (int i = 1; i < argc; i++)
                overrun(argv[i]);
        shmc_disconnect(importer);
        shmc_disconnect(allocator);
        return 0;
}
