/* SPDX-License-Identifier: MIT */
#include <dirent.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "bench/workers/frames.h"
#include "bench/workers/shmd.h"

#define PATIENCE_USEC (60 * USEC_PER_SEC)

shmc *connection;

static struct {
        int fd;
        size_t n;
        uint64_t flags;
        char tokens[SHMC_BATCH_MAX][SHMC_TOKEN_MAX];
} owner;

void must(int result) {
        if (result < 0)
                errx(EXIT_FAILURE, "%s", shmc_last_error());
}

void connect_to_daemon(void) {
        must(shmc_connect(NULL, &connection));
}

shmc_buffer *allocate(uint64_t size, uint64_t flags) {
        shmc_buffer *b = NULL;

        must(shmc_alloc(connection, size, SHMC_OPTIONS(alloc, .flags = flags), &b));
        return b;
}

void allocate_all(size_t n, uint64_t flags, shmc_buffer *ret[]) {
        uint64_t sizes[SHMC_BATCH_MAX];

        for (size_t i = 0; i < SHMC_BATCH_MAX; i++)
                sizes[i] = work_size;
        for (size_t i = 0; i < n; i += SHMC_BATCH_MAX)
                must(shmc_alloc_many(connection, min_u64(n - i, SHMC_BATCH_MAX), sizes,
                                     SHMC_OPTIONS(alloc, .flags = flags), ret + i));
}

struct shmc_heap_info catch_up(void) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };

        must(shmc_heap_get_info(connection, NULL, &info));
        return info;
}

/* A heap stops counting a segment at once. The keeper closes it only when its pages are freed. */
static uint64_t bytes_in_keeper(void) {
        static const char segment[] = "/memfd:shmd ";
        const char *pids = getenv("BENCH_SERVERS");
        char path[64], target[sizeof(segment) - 1];
        uint64_t sum = 0;
        struct stat status;
        DIR *fds;

        snprintf(path, sizeof(path), "/proc/%ld/fd", strtol(pids ?: "", NULL, 10));
        fds = opendir(path);
        if (!fds)
                err(EXIT_FAILURE, "%s", path);
        for (const struct dirent *fd; (fd = readdir(fds));)
                if (readlinkat(dirfd(fds), fd->d_name, target, sizeof(target)) == sizeof(target) &&
                    memcmp(target, segment, sizeof(target)) == 0 &&
                    fstatat(dirfd(fds), fd->d_name, &status, 0) == 0)
                        sum += (uint64_t)status.st_size;
        closedir(fds);
        return sum;
}

void require_kept(uint64_t size) {
        if (bytes_in_keeper() < size)
                errx(EXIT_FAILURE, "cannot find the segments among the keeper's descriptors");
}

void wait_until_freed(void) {
        uint64_t deadline = now_usec() + PATIENCE_USEC;

        /* A small client beside this one may hold a packed segment. */
        for (;;) {
                struct shmc_heap_info info = catch_up();

                if (bytes_in_keeper() <= info.used + (work_size > 8 * MIB ? work_size / 2 : 0))
                        return;
                if (now_usec() > deadline)
                        errx(EXIT_FAILURE, "the daemon does not give released memory back");
                usleep(2000);
        }
}

uint64_t random_number(uint64_t bound) {
        static uint64_t counter;

        return scramble(++counter) % bound;
}

static void own(int fd) {
        static shmc_buffer *buffers[SHMC_BATCH_MAX];

        connect_to_daemon();
        for (char request;;) {
                message_receive(fd, &request, 1);
                if (buffers[0]) {
                        shmc_release_many(owner.n, buffers);
                        wait_until_freed();
                }
                allocate_all(owner.n, owner.flags, buffers);
                for (size_t i = 0; i < owner.n; i++)
                        pages_write(shmc_buffer_address(buffers[i]), work_size);
                must(shmc_export_many(owner.n, buffers, NULL, owner.tokens));
                message_send(fd, owner.tokens, owner.n * SHMC_TOKEN_MAX);
        }
}

void owner_start(size_t n, uint64_t flags) {
        if (n == 0 || n > SHMC_BATCH_MAX)
                errx(2, "an owner holds 1 to %d buffers", SHMC_BATCH_MAX);
        owner.n = n;
        owner.flags = flags;
        owner.fd = partner_start(own);
        connect_to_daemon();
}

const char *const *owner_renew(void) {
        static const char *tokens[SHMC_BATCH_MAX];

        message_send(owner.fd, "", 1);
        message_receive(owner.fd, owner.tokens, owner.n * SHMC_TOKEN_MAX);
        for (size_t i = 0; i < owner.n; i++)
                tokens[i] = owner.tokens[i];
        return tokens;
}

int main(int argc, char *argv[]) {
        const struct work *const lists[] = { bulk_works, crowd_works, frame_works };

        for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
                for (const struct work *work = lists[i]; argc > 1 && work->name; work++)
                        if (strcmp(work->name, argv[1]) == 0)
                                return stopwatch_main(argc, argv, lists[i]);
        return stopwatch_main(argc, argv, call_works);
}
