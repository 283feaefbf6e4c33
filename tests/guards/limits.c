/* SPDX-License-Identifier: MIT */

/* Impossible requests, and running out of what guards need. */

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "tests/guards/probe.h"

#define CONFIG "[Heap asked]\nMaxSize=64M\n[Heap sampled]\nMaxSize=64M\nGuardSample=1\n"
#define BUFFERS_MAX 64

struct scene {
        struct daemon *d;
        shmc *c;
        shmc_buffer *packed; /* keeps a segment of the sampled heap mapped */
        shmc_buffer *buffers[BUFFERS_MAX];
        size_t n;
};

static struct scene *set_scene(void) {
        struct scene *s = test_alloc(sizeof(*s));

        s->d = DAEMON_START(.config = "[Heap asked]\nMaxSize=64M\n[Heap sampled]\nMaxSize=64M\n",
                            .split = true);
        s->c = daemon_connect(s->d);
        s->packed = ALLOC(s->c, 64, .heap = "sampled");
        write_file(s->d->config_path, CONFIG);
        daemon_restart(s->d, SIGTERM);
        ASSERT_OK(shmc_sync(s->c));
        return s;
}

/* Takes guarded buffers until that fails as given. A sampled one must then give way. */
static void exhaust(struct scene *s, int code, const char *words) {
        const struct shmc_alloc_options *options =
                SHMC_OPTIONS(alloc, .heap = "asked", .flags = SHMC_GUARD);
        shmc_buffer *b;

        while (shmc_alloc(s->c, 100, options, &s->buffers[s->n]) >= 0)
                ASSERT(++s->n < BUFFERS_MAX, "the limit is never reached");
        for (int i = 0; i < 10; i++)
                ASSERT_ALLOC_FAILS(s->c, 100, code, words, .heap = "asked", .flags = SHMC_GUARD);

        b = ALLOC(s->c, 100, .heap = "sampled");
        ASSERT(!is_guarded(b), "there was room for a guard after all");
        shmc_release(b);
}

/* With the limit lifted: the failures have left nothing, and guards can be had again. */
static void recover(struct scene *s) {
        shmc_buffer *b;

        ASSERT_OK(shmc_sync(s->c));
        ASSERT_EQ(heap_info(s->c, "asked").n_buffers, s->n);
        ASSERT_EQ(heap_info(s->c, "asked").reserved, s->n * page_size());
        ASSERT_EQ(heap_info(s->c, "sampled").n_buffers, 1);
        ASSERT_EQ(count_mappings("/memfd:"), s->n + 1);

        b = ALLOC(s->c, 100, .heap = "sampled");
        ASSERT(is_guarded(b), "sampling has stopped");
        shmc_release(b);
        shmc_release(s->packed);
        shmc_release_many(s->n, s->buffers);
        drain_heap(s->c, "asked");
        shmc_disconnect(s->c);
}

static rlim_t set_limit(pid_t pid, __rlimit_resource_t resource, rlim_t value) {
        struct rlimit limit;
        rlim_t earlier;

        ASSERT_SYS(prlimit(pid, resource, NULL, &limit));
        earlier = limit.rlim_cur;
        limit.rlim_cur = value;
        ASSERT_SYS(prlimit(pid, resource, &limit, NULL));
        return earlier;
}

static uint64_t address_space(void) {
        return strtoull(read_file("/proc/self/statm"), NULL, 10) * page_size();
}

TEST(impossible_requests_are_refused) {
        static const uint64_t alignments[] = { 3, 4097, 4 * MIB, UINT64_C(1) << 63, UINT64_MAX };
        static const uint64_t guards[] = { GIB + 1, UINT64_C(1) << 63, UINT64_MAX - 4095,
                                           UINT64_MAX };
        static const uint64_t sizes[] = { 64 * MIB + 1, UINT64_C(1) << 63, UINT64_MAX - 2 * GIB,
                                          UINT64_MAX - 4095, UINT64_MAX };
        static const char *const heaps[] = { "asked", "sampled", "legacy" };
        shmc *c = daemon_connect(
                DAEMON_START(.model = "gva-v2",
                             .config = CONFIG "[Heap legacy]\nDevice=ascend:6\nMaxSize=64M\n"));

        for (size_t h = 0; h < ARRAY_SIZE(heaps); h++) {
                const char *heap = heaps[h];
                uint64_t flags = h == 1 ? 0 : SHMC_GUARD;

                for (size_t i = 0; i < ARRAY_SIZE(alignments); i++)
                        ASSERT_ALLOC_FAILS(c, 1, -EINVAL, "power of two up to 2 MiB", .heap = heap,
                                           .flags = flags, .alignment = alignments[i]);
                for (size_t i = 0; i < ARRAY_SIZE(guards); i++)
                        ASSERT_ALLOC_FAILS(c, 1, -EINVAL, "guard_size can be up to 1 GiB",
                                           .heap = heap, .flags = flags, .guard_size = guards[i]);
                for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
                        ASSERT_ALLOC_FAILS(c, sizes[i], -EDQUOT, "can never have room",
                                           .heap = heap, .flags = flags, .guard_size = GIB,
                                           .alignment = 2 * MIB);
                ASSERT_EQ(heap_info(c, heap).reserved, 0);
        }
        shmc_disconnect(c);
}

/* Whether the last free mapping goes to a reservation or to a segment depends on the parity. */
TEST(running_out_of_mappings_names_the_limit, .n_loops = 2) {
        uint64_t limit = strtoull(read_file("/proc/sys/vm/max_map_count"), NULL, 10);
        size_t page = page_size(), length = (limit + 2) * page, n = 1;
        struct scene *s;
        uintptr_t released[8];
        uint8_t *filler;

        if (*TEST_SANITIZERS)
                test_skip("a sanitizer aborts when it gets no mapping");
        if (limit == 0 || limit > MIB)
                test_skip("vm.max_map_count is too high to reach");
        s = set_scene();

        /* Between two live buffers, so that the kernel merges them with those buffers' guards. */
        s->buffers[s->n++] = ALLOC(s->c, 100, .heap = "asked", .flags = SHMC_GUARD);
        for (size_t i = 0; i < ARRAY_SIZE(released); i++) {
                shmc_buffer *b = ALLOC(s->c, 100, .heap = "asked", .flags = SHMC_GUARD);

                released[i] = start_of(b);
                shmc_release(b);
        }

        filler = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        ASSERT(filler != MAP_FAILED, "mmap: %s", strerror(errno));
        while (mprotect(filler + n * page, page, PROT_READ) == 0)
                n += 2;
        ASSERT_SYS(munmap(filler, (size_t)(9 + _i) * page));

        exhaust(s, -ENOMEM, "vm.max_map_count");
        ASSERT(s->n > 1, "no guarded buffer fitted");
        for (size_t i = 0; i < ARRAY_SIZE(released); i++)
                ASSERT(shmc_explain(s->c, (void *)released[i], NULL, 0) >= 0 ||
                               cpu_access(released[i], false) == ACCESS_UNMAPPED,
                       "the quarantine has forgotten range %zu without giving it back", i);
        ASSERT_SYS(munmap(filler + (9 + _i) * page, length - (size_t)(9 + _i) * page));
        recover(s);
}

TEST(quarantine_gives_way_when_addresses_run_out) {
        const struct shmc_alloc_options *options =
                SHMC_OPTIONS(alloc, .flags = SHMC_GUARD, .guard_size = GIB);
        shmc *c = daemon_connect(DAEMON_START());
        uint64_t before = address_space();
        rlim_t earlier = set_limit(0, RLIMIT_AS, before + 3 * GIB);
        shmc_buffer *b = NULL;

        for (int i = 0; i < 3; i++) {
                shmc_release(b);
                ASSERT_OK(shmc_alloc(c, 1, options, &b));
        }
        ASSERT_NO_BUFFER(shmc_alloc(c, 1, options, &output_), -ENOMEM, "RLIMIT_AS");
        set_limit(0, RLIMIT_AS, earlier);
        shmc_release(b);
        shmc_disconnect(c);
}

TEST(client_without_descriptors_names_the_limit) {
        struct scene *s = set_scene();
        size_t n_fds = count_fds(getpid());
        int lowest_free = ASSERT_SYS(open("/dev/null", O_RDONLY | O_CLOEXEC));
        rlim_t earlier;

        close(lowest_free);
        earlier = set_limit(0, RLIMIT_NOFILE, (rlim_t)lowest_free);
        exhaust(s, -EMFILE,
                format("this process has no descriptor to spare (RLIMIT_NOFILE is %d)",
                       lowest_free));
        set_limit(0, RLIMIT_NOFILE, earlier);
        ASSERT_EQ(count_fds(getpid()), n_fds);
        recover(s);
}

TEST(keeper_without_descriptors_names_the_limit) {
        struct scene *s = set_scene();
        pid_t keeper = s->d->keeper_pid;
        size_t n_fds = count_fds(keeper);
        rlim_t earlier = set_limit(keeper, RLIMIT_NOFILE, 64);

        exhaust(s, -EMFILE, "(RLIMIT_NOFILE is 64): raise LimitNOFILE=");
        ASSERT(s->n > 0, "no guarded buffer fitted");
        WAIT_UNTIL(count_fds(keeper) <= n_fds + s->n);
        shmc_disconnect(daemon_connect(s->d));
        set_limit(keeper, RLIMIT_NOFILE, earlier);
        recover(s);
}

TEST(front_end_without_descriptors_names_the_limit) {
        struct scene *s = set_scene();
        size_t n_fds = count_fds(s->d->pid);
        rlim_t earlier = set_limit(s->d->pid, RLIMIT_NOFILE, n_fds + 8);

        exhaust(s, -EMFILE, format("shmd has reached RLIMIT_NOFILE (%zu)", n_fds + 8));
        set_limit(s->d->pid, RLIMIT_NOFILE, earlier);
        recover(s);
        WAIT_UNTIL(count_fds(s->d->pid) <= n_fds);
}
