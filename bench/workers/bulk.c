/* SPDX-License-Identifier: MIT */

/* shmd with a lot of memory. */

#include <err.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "bench/workers/shmd.h"

#define PACKED_MAX (8 * MIB)
#define MIX_SIZE_MIN (4 * KIB)
#define MIX_SIZE_MAX (64 * MIB)

static shmc_buffer *large, **pieces;
static size_t n_pieces;
static int lock_waiter;
static const char *token;

static void connect_with_room(void) {
        uint64_t room;

        connect_to_daemon();
        shmc_release(allocate(0, 0));
        room = catch_up().max_size;
        if (room < work_size + work_size / 8)
                unavailable("with this little RAM, the default quota is %llu MiB",
                            (unsigned long long)(room / MIB));
}

/* The descriptor shares the keeper's open file, so the lock lasts until the keeper closes that. */
static void lock_large(void) {
        CLEANUP_CLOSE int fd = shmc_buffer_get_fd(large, &(uint64_t){ 0 });

        must(fd);
        lock_waiter = fd_reopen(fd, O_RDONLY);
        if (lock_waiter < 0 || flock(fd, LOCK_EX) < 0)
                err(EXIT_FAILURE, "cannot lock the buffer's file");
}

static void dirty_large_with(uint64_t flags) {
        large = allocate(work_size, flags | SHMC_DEDICATED);
        pages_write(shmc_buffer_address(large), work_size);
        require_kept(work_size);
        lock_large();
        if (flock(lock_waiter, LOCK_EX | LOCK_NB) == 0)
                errx(EXIT_FAILURE, "the keeper does not hold the buffer's lock");
}

static void dirty_large(void) {
        dirty_large_with(0);
}

static void dirty_huge(void) {
        dirty_large_with(SHMC_POPULATE);
}

/* Polling would wake this process too, and on one core each wake-up can cost the small client a
 * time slice. The process that this is compared with does not poll. */
static void free_large(void) {
        shmc_release(large);
        if (flock(lock_waiter, LOCK_EX) < 0)
                err(EXIT_FAILURE, "flock");
        close(lock_waiter);
        wait_until_freed();
}

/* Only packed buffers are ever reused, and so need clearing. */
static void dirty_pieces(void) {
        n_pieces = work_size / PACKED_MAX;
        pieces = pieces ?: array_new(n_pieces, sizeof(shmc_buffer *));
        shmc_release_many(n_pieces, pieces);
        for (size_t i = 0; i < n_pieces; i++) {
                pieces[i] = allocate(PACKED_MAX, SHMC_POPULATE);
                pages_write(shmc_buffer_address(pieces[i]), PACKED_MAX);
        }
}

/* A client that maps a buffer clears it itself. Without a mapping, the daemon has to. */
static void clear_pieces(void) {
        for (size_t i = 0; i < n_pieces; i++) {
                shmc_release(pieces[i]);
                pieces[i] = allocate(PACKED_MAX, SHMC_ZERO | SHMC_NO_MAP);
        }
}

static void fill_with(uint64_t flags, int advice) {
        char *address;

        sample_begin();
        large = allocate(work_size, flags);
        address = shmc_buffer_address(large);
        pages_advise(address, work_size, advice);

        memset(address, 1, work_size);
        sample_end();
        cpu_pause();
        shmc_release(large);
        wait_until_freed();
        cpu_resume();
}

static void fill(void) {
        fill_with(0, MADV_NORMAL);
}

static void fill_populated(void) {
        fill_with(SHMC_POPULATE, MADV_NORMAL);
}

static void fill_advised(void) {
        fill_with(0, MADV_HUGEPAGE);
}

static void fill_collapsed(void) {
        fill_with(0, MADV_COLLAPSE);
}

static void meet_owner_of_large(void) {
        owner_start(1, SHMC_POPULATE);
        token = owner_renew()[0];
}

static void read_with(uint64_t flags) {
        sample_begin();
        must(shmc_import(connection, token, SHMC_OPTIONS(import, .flags = flags), &large));
        pages_read(shmc_buffer_address(large), work_size);
        sample_end();
        cpu_pause();
        shmc_release(large);
        cpu_resume();
}

static void read_plain(void) {
        read_with(0);
}

static void read_populated(void) {
        read_with(SHMC_POPULATE);
}

static void create_heap(void) {
        connect_to_daemon();
        must(shmc_heap_create(connection, "mix", SHMC_OPTIONS(heap, .max_size = work_size)));
        pieces = array_new(work_size / MIX_SIZE_MIN + 1, sizeof(shmc_buffer *));
}

/* Every doubling of the size is equally likely. */
static uint64_t mixed_size(void) {
        double position = (double)random_number(MIB + 1) / MIB;

        return (uint64_t)(MIX_SIZE_MIN * pow((double)MIX_SIZE_MAX / MIX_SIZE_MIN, position));
}

/* The sample is the bytes in use at the first refusal. Then a random quarter makes room. */
static void mix(void) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        int r;

        while ((r = shmc_alloc(connection, mixed_size(), SHMC_OPTIONS(alloc, .heap = "mix"),
                               &pieces[n_pieces])) >= 0)
                n_pieces++;
        if (r != -EDQUOT)
                must(r);
        must(shmc_heap_get_info(connection, "mix", &info));
        sample_add(info.used);

        for (size_t n = (n_pieces + 3) / 4; n > 0; n--) {
                size_t picked = random_number(n_pieces);

                shmc_release(pieces[picked]);
                pieces[picked] = pieces[--n_pieces];
        }
}

const struct work bulk_works[] = {
        { .name = "free", .set_up = connect_with_room, .prepare = dirty_large, .step = free_large },
        { .name = "free-huge",
          .set_up = connect_with_room,
          .prepare = dirty_huge,
          .step = free_large },
        { .name = "clear",
          .set_up = connect_with_room,
          .prepare = dirty_pieces,
          .step = clear_pieces },
        { .name = "fill", .set_up = connect_with_room, .step = fill },
        { .name = "fill-populated", .set_up = connect_with_room, .step = fill_populated },
        { .name = "fill-advised", .set_up = connect_with_room, .step = fill_advised },
        { .name = "fill-collapsed", .set_up = connect_with_room, .step = fill_collapsed },
        { .name = "read", .set_up = meet_owner_of_large, .step = read_plain },
        { .name = "read-populated", .set_up = meet_owner_of_large, .step = read_populated },
        { .name = "mix", .set_up = create_heap, .step = mix },
        {},
};
