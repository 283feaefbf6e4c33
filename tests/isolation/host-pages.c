/* SPDX-License-Identifier: MIT */

/* Who pays for host pages, in real cgroups. Each test also fails if anything in one is killed. */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "tests/isolation/users.h"
#include "tests/support/cgroups.h"

#define SMALL (48 * MIB) /* a client's limit */
#define LARGE (96 * MIB)
#define NAMES_SMALL "memory limit of 48 MiB"
#define OPEN_HEAP "[Heap named]\nMode=0666\n"

/* An ordinary user's client. Unlike root's, it cannot ask the kernel which pages exist. */
static shmc *confine(const char *cgroup) {
        cgroup_enter(cgroup);
        become(&OWNER);
        return CONNECT();
}

static void run_confined(child_function *function, const char *cgroup) {
        child_join(child_start(function, (void *)cgroup));
}

static void touch(shmc_buffer *b) {
        memset(shmc_buffer_address(b), 1, shmc_buffer_size(b));
}

static uint64_t sum_pages(shmc_buffer *b) {
        const volatile uint8_t *bytes = shmc_buffer_address(b);
        uint64_t sum = 0;

        for (uint64_t at = 0; at < shmc_buffer_size(b); at += page_size())
                sum += bytes[at];
        return sum;
}

static void fill_named_heap(struct child *parent, void *cgroup) {
        shmc *c = confine(cgroup);

        touch(ALLOC(c, LARGE, .heap = "named", .flags = SHMC_POPULATE));
        for (uint64_t size = 0; size < LARGE; size += 4 * MIB) {
                /* The keeper clears this one, and must leave it its pages. */
                shmc_buffer *unmapped =
                        ALLOC(c, 4 * MIB, .heap = "named", .flags = SHMC_ZERO | SHMC_NO_MAP);

                touch(IMPORT(c, EXPORT(unmapped)));
        }
}

TEST(keeper_pays_in_an_administrators_heap, .n_loops = 2) {
        const char *daemon = cgroup_new(NULL, 0), *client = cgroup_new(NULL, SMALL);
        shmc *c = daemon_connect(IN_CGROUP(daemon, DAEMON_START(.config = _i ? "" : OPEN_HEAP)));

        if (_i)
                CREATE_HEAP(c, "named", .mode = 0666);
        run_confined(fill_named_heap, client);
        ASSERT(cgroup_peak(daemon) >= 2 * LARGE, "the keeper has not paid");
        shmc_disconnect(c);
}

TEST(keeper_clears_a_backed_range) {
        shmc *c = daemon_connect(DAEMON_START(.config = OPEN_HEAP));
        shmc_buffer *before = kept(ALLOC(c, 100, .heap = "named"));
        shmc_buffer *b = ALLOC(c, 70001, .heap = "named");
        shmc_buffer *after = kept(ALLOC(c, 100, .heap = "named"));

        fill(before, 1);
        fill(b, 2);
        fill(after, 3);
        shmc_release(b);
        b = kept(ALLOC(c, 70001, .heap = "named", .flags = SHMC_ZERO | SHMC_NO_MAP));
        ASSERT_FILLED(kept(IMPORT(c, EXPORT(b))), 0);
        ASSERT_FILLED(before, 1);
        ASSERT_FILLED(after, 3);
        shmc_disconnect(c);
}

TEST(keeper_stays_below_its_limit_whatever_the_capacity, .n_loops = 2) {
        const char *outer = cgroup_new(NULL, 128 * MIB), *inner = cgroup_new(outer, 0);
        shmc *c = daemon_connect(
                IN_CGROUP(inner, DAEMON_START(.config = "[Device host]\nCapacity=64G\n" OPEN_HEAP,
                                              .split = true)));
        uint64_t size = _i ? 300 * KIB : 16 * MIB, total = 0;
        shmc_buffer *first = ALLOC(c, 16 * MIB, .heap = "named"), *b;
        int r;

        ASSERT_ALLOC_FAILS(c, 200 * MIB, -ENOMEM, "memory limit is 128 MiB", .heap = "named",
                           .wait_usec = SHMC_FOREVER);
        ASSERT(cgroup_peak(outer) < 32 * MIB, "it began on what could not fit");

        while ((r = shmc_alloc(c, size, SHMC_OPTIONS(alloc, .heap = "named"), &b)) >= 0)
                total += shmc_buffer_size(kept(b));
        ASSERT_FAILS(r, -ENOMEM, "memory limit is 128 MiB");
        ASSERT(total >= 48 * MIB && cgroup_peak(outer) <= 96 * MIB, "it gave %" PRIu64, total);

        shmc_release(first);
        shmc_release(ALLOC(c, 12 * MIB, .heap = "named", .wait_usec = PATIENCE_USEC));
        shmc_disconnect(c);
}

TEST(keeper_refuses_more_than_the_machine_has) {
        shmc *c =
                daemon_connect(DAEMON_START(.config = "[Device host]\nCapacity=900T\n" OPEN_HEAP));

        ASSERT_ALLOC_FAILS(c, (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size(), -ENOMEM, "",
                           .heap = "named");
        shmc_disconnect(c);
}

TEST(default_capacity_is_half_of_the_keepers_limit) {
        const char *cgroup = cgroup_new(NULL, 128 * MIB);
        struct daemon *d = IN_CGROUP(cgroup, DAEMON_START(.split = true));
        shmc *c;

        daemon_restart(d, SIGKILL); /* outside */
        c = daemon_connect(d);
        ASSERT_EQ(device_info(c, "host").capacity, 64 * MIB);
        cgroup_set_limit(cgroup, 256 * MIB);
        WAIT_UNTIL(device_info(c, "host").capacity == 128 * MIB);
        shmc_disconnect(c);
}

TEST(doctor_tells_of_memory_limits) {
        const char *daemon = cgroup_new(NULL, 128 * MIB), *client = cgroup_new(NULL, SMALL);
        const char *output;

        IN_CGROUP(daemon, DAEMON_START(.config = "[Device host]\nCapacity=1G\n", .split = true));
        output = IN_CGROUP(client, RUN(build_path("client/shmctl/shmctl"), "doctor")).output;
        ASSERT_CONTAINS(output, "the keeper has a memory limit of 128 MiB, and Capacity=");
        ASSERT_CONTAINS(output, "this process has a " NAMES_SMALL);
}

/* One large segment, or many small ones. */
TEST(backing_goes_by_turns_between_users, .n_loops = 2) {
        const char *cgroup = cgroup_new(NULL, 0);
        uint64_t total = GIB, n = _i ? 512 : 1;
        struct raw *greedy;
        shmc *c;

        IN_CGROUP(cgroup, DAEMON_START(.config = OPEN_HEAP));
        greedy = raw_connect_as(OWNER);
        c = connect_as(MEMBER);
        raw_send(greedy,
                 alloc_request(greedy, 1,
                               (struct msg_alloc){ .heap = "named",
                                                   .flags = PROTO_DEDICATED | PROTO_NO_MAP },
                               n, total / n));
        WAIT_UNTIL(cgroup_usage(cgroup) > 16 * MIB);
        kept(ALLOC(c, 100, .heap = "named", .flags = SHMC_DEDICATED | SHMC_NO_MAP));
        ASSERT(raw_unread(greedy) == 0, "the small one was last");
        ASSERT_EQ(raw_next_result(greedy), 0);
        raw_close(greedy);
}

static shmc_set *draft_sparse(shmc *c, const char *heap, uint64_t flags) {
        shmc_set *draft = OPEN_DRAFT(c, "sparse", .heap = heap, .flags = SHMC_REPLACE | flags);
        shmc_buffer *b = set_alloc(draft, LARGE);

        if (!(flags & SHMC_NO_MAP))
                ASSERT_OK(shmc_write(b, page_size(), "\1", 1));
        ASSERT_OK(shmc_set_add(draft, "data", b, 0, LARGE, NULL));
        return draft;
}

static void read_sparse(struct child *parent, void *cgroup) {
        shmc *c = confine(cgroup);
        shmc_set *s = OPEN_VERSION(c, "sparse", .heap = hear(parent), .flags = SHMC_POPULATE);

        ASSERT_EQ(sum_pages(buffer_of(s, "data")), hear_number(parent));
}

TEST(reader_never_pays_for_a_set, .n_loops = 4) {
        const uint64_t flags[] = { 0, SHMC_NO_MAP, SHMC_WRITABLE, 0 };
        const char *cgroup = cgroup_new(NULL, SMALL), *heap = _i == 3 ? "named" : "@host";
        struct child *reader;

        DAEMON_START(.config = OPEN_HEAP);
        reader = child_start(read_sparse, (void *)cgroup);
        commit_and_close(draft_sparse(connect_as(OWNER), heap, flags[_i]));
        tell(reader, heap);
        tell_number(reader, flags[_i] != SHMC_NO_MAP);
        child_join(reader);
}

static void commit_too_much(struct child *parent, void *cgroup) {
        shmc *c = confine(cgroup);
        shmc_set *draft = draft_sparse(c, NULL, 0);

        ASSERT_FAILS(shmc_set_commit(draft), -ENOMEM, NAMES_SMALL);
        ASSERT_OPEN_FAILS(c, "sparse", -ENOENT);
        meet(parent);
        meet(parent);
        ASSERT_OK(shmc_set_commit(draft));
        ASSERT_EQ(sum_pages(buffer_of(draft, "data")), 1);
}

TEST(commit_past_the_limit_is_refused_and_keeps_its_draft) {
        const char *cgroup = cgroup_new(NULL, SMALL);
        struct child *writer;

        DAEMON_START();
        writer = child_start(commit_too_much, (void *)cgroup);
        meet(writer);
        cgroup_set_limit(cgroup, 2 * LARGE);
        meet(writer);
        child_join(writer);
}

static void touch_too_much(struct child *parent, void *cgroup) {
        uint8_t *zeroes = mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint64_t way = hear_number(parent), done = 0;
        shmc *c = confine(cgroup);
        shmc_buffer *b = ALLOC(c, LARGE), *other;
        static uint8_t page[4096];
        int r = 0;

        for (; r >= 0 && done < LARGE; done += way < 2 ? MIB : sizeof(page))
                if (way < 2)
                        r = shmc_alloc(
                                c, MIB,
                                SHMC_OPTIONS(alloc, .flags = way ? SHMC_ZERO : SHMC_POPULATE),
                                &other);
                else if (way == 2)
                        r = shmc_write(b, done, page, sizeof(page));
                else if (way == 3)
                        r = shmc_read(b, done, page, sizeof(page));
                else if (way == 4)
                        r = shmc_write(b, 0, zeroes, LARGE);
                else
                        r = shmc_import(c, EXPORT(b), SHMC_OPTIONS(import, .flags = SHMC_POPULATE),
                                        &other);
        ASSERT_FAILS(r, -ENOMEM, NAMES_SMALL);
        ASSERT(way >= 4 || done > SMALL / 2, "it was refused after %" PRIu64 " bytes", done);
}

TEST(library_touches_no_page_past_the_limit, .n_loops = 6) {
        const char *cgroup = cgroup_new(cgroup_new(NULL, SMALL), 0);
        struct child *child;

        DAEMON_START();
        child = child_start(touch_too_much, (void *)cgroup);
        tell_number(child, _i);
        child_join(child);
}

#define N_WRITERS 8

struct writer {
        pthread_t thread;
        pthread_barrier_t *start;
        shmc_buffer *buffer;
        const void *zeroes;
        uint64_t offset, size;
        int result;
};

static void *write_share(void *argument) {
        struct writer *w = argument;

        pthread_barrier_wait(w->start);
        w->result = shmc_write(w->buffer, w->offset, w->zeroes, w->size);
        return NULL;
}

static void write_at_once(struct child *parent, void *cgroup) {
        const void *zeroes = mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uint64_t share = hear_number(parent), n_refused = 0;
        shmc_buffer *b = set_alloc(OPEN_DRAFT(confine(cgroup), "net", .flags = SHMC_REPLACE),
                                   N_WRITERS * share);
        struct writer writers[N_WRITERS];
        pthread_barrier_t start;

        pthread_barrier_init(&start, NULL, N_WRITERS);
        for (size_t i = 0; i < N_WRITERS; i++) {
                writers[i] = (struct writer){ .start = &start,
                                              .buffer = b,
                                              .zeroes = zeroes,
                                              .offset = i * share,
                                              .size = share };
                ASSERT_EQ(pthread_create(&writers[i].thread, NULL, write_share, &writers[i]), 0);
        }
        for (size_t i = 0; i < N_WRITERS; i++) {
                pthread_join(writers[i].thread, NULL);
                n_refused += writers[i].result == -ENOMEM;
        }
        ASSERT_EQ(n_refused > 0, N_WRITERS * share > SMALL);
}

/* Each write would fit by itself. It has no tag, since ThreadSanitizer's memory would not. */
TEST(threads_do_not_count_on_the_same_room, .n_loops = 2) {
        struct child *child;

        DAEMON_START();
        child = child_start(write_at_once, (void *)cgroup_new(NULL, SMALL));
        tell_number(child, _i ? 32 * MIB : 2 * MIB);
        child_join(child);
}

static void populate_too_much(struct child *parent, void *cgroup) {
        shmc *c = confine(cgroup);

        ASSERT_ALLOC_FAILS(c, LARGE, -ENOMEM, NAMES_SMALL, .flags = SHMC_POPULATE);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 0);
}

TEST(large_buffer_is_refused_before_it_crowds_the_cgroup) {
        const char *cgroup = cgroup_new(NULL, SMALL);

        DAEMON_START();
        run_confined(populate_too_much, cgroup);
        ASSERT(cgroup_peak(cgroup) < SMALL / 4, "it began on what could not fit");
}

static void use_existing(struct child *parent, void *cgroup) {
        shmc *c = confine(cgroup);
        shmc_set *draft = OPEN_DRAFT(c, "full", .flags = SHMC_REPLACE);
        shmc_buffer *b = set_alloc(draft, 32 * MIB);

        /* Others have paid for these, but not for all of their segments. */
        for (const char *token; *(token = hear(parent)) != '.';)
                IMPORT(c, token, .flags = SHMC_POPULATE);

        memset(shmc_buffer_address(b), 1, 30 * MIB);
        ASSERT_OK(shmc_set_add(draft, "data", b, 0, 32 * MIB, NULL));
        ASSERT_OK(shmc_set_commit(draft));
}

TEST(pages_that_exist_are_not_counted_again) {
        const char *cgroup = cgroup_new(NULL, SMALL);
        struct child *child;
        shmc_buffer *b;

        DAEMON_START();
        child = child_start(use_existing, (void *)cgroup);
        b = kept(ALLOC(connect_as(OWNER), LARGE));
        memset(shmc_buffer_address(b), 1, LARGE - MIB);
        tell(child, EXPORT(b));
        tell(child, ".");
        child_join(child);
}

/* Its pages are not in the page cache, so whoever reads it is charged for them. */
static const char *make_sparse_file(uint64_t size) {
        const char *path = format("%s/input", test_folder());
        CLEANUP_CLOSE int fd = ASSERT_SYS(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));

        ASSERT_SYS(ftruncate(fd, (off_t)size));
        return path;
}

TEST(shmctl_names_the_limit_and_counts_no_page_cache, .n_loops = 3) {
        const char *const scripts[] = { "\"$0\" load net \"$1\" $2", "\"$0\" put \"$1\" $2",
                                        "cat \"$1\" | \"$0\" put -" };
        const char *cgroup = cgroup_new(NULL, SMALL), *shmctl = build_path("client/shmctl/shmctl");
        const char *path = make_sparse_file(LARGE);
        struct outcome outcome;

        DAEMON_START(.config = OPEN_HEAP);
        outcome = IN_CGROUP(cgroup, RUN("sh", "-c", scripts[_i], shmctl, path));
        ASSERT_EQ(outcome.status, 1);
        ASSERT_CONTAINS(outcome.output, NAMES_SMALL);
        if (_i == 2)
                return;

        /* The first fills the cgroup with page cache. */
        outcome = IN_CGROUP(cgroup, RUN("sh", "-c", scripts[_i], shmctl, path, "--heap=named"));
        ASSERT(outcome.status == 0, "%s", outcome.output);
        path = make_sparse_file(SMALL / 2);
        outcome = IN_CGROUP(cgroup, RUN("sh", "-c", scripts[_i], shmctl, path));
        ASSERT(outcome.status == 0, "%s", outcome.output);
}
