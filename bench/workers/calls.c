/* SPDX-License-Identifier: MIT */

/* What shmd's calls cost. */

#include <err.h>
#include <limits.h>
#include <stdio.h>

#include "bench/workers/shmd.h"

/* So many calls are timed one by one, before their buffers are released together. The daemon's
 * work for a release would otherwise land in the next call's time. */
#define RUN_LENGTH 100
#define N_REPLACED 1000

static shmc_buffer **live, *batch[SHMC_BATCH_MAX];
static const char *const *tokens;
static int partner;

static void release_batch(size_t n) {
        shmc_release_many(n, batch);
        catch_up();
}

static void hold_buffers(void) {
        connect_to_daemon();
        live = array_new(work_count, sizeof(shmc_buffer *));
        allocate_all(work_count, 0, live);
}

/* Releases @n live buffers, picked at random, which leaves the first @n places free. */
static void release_some(size_t n) {
        for (size_t i = 0; i < n; i++) {
                size_t picked = i + random_number(work_count - i);

                batch[i] = live[picked];
                live[picked] = live[i];
        }
        release_batch(n);
}

static void alloc_alone(void) {
        cpu_pause();
        release_some(RUN_LENGTH);
        cpu_resume();
        for (size_t i = 0; i < RUN_LENGTH; i++) {
                sample_begin();
                live[i] = allocate(work_size, 0);
                sample_end();
        }
}

static void replace_batch(void) {
        sample_begin();
        release_some(N_REPLACED);
        allocate_all(N_REPLACED, 0, live);
        sample_end();
}

static void cycle(void) {
        sample_begin();
        shmc_release(allocate(work_size, 0));
        sample_end();
}

static shmc_buffer *import(const char *token) {
        shmc_buffer *b = NULL;

        must(shmc_import(connection, token, NULL, &b));
        return b;
}

/* Every tenth buffer stays imported, which keeps the segments mapped. The others are timed. */
static void meet_owner(void) {
        static const char *timed[SHMC_BATCH_MAX];
        size_t n = 0;

        owner_start(work_count + 1 + work_count / 9, 0);
        tokens = owner_renew();
        for (size_t i = 0; n < work_count; i++)
                if (i % 10 == 0)
                        import(tokens[i]);
                else
                        timed[n++] = tokens[i];
        tokens = timed;
}

static void import_alone(void) {
        for (size_t i = 0; i < work_count; i++) {
                sample_begin();
                batch[i] = import(tokens[i]);
                sample_end();
        }
        cpu_pause();
        release_batch(work_count);
        cpu_resume();
}

static void import_cycle(void) {
        for (size_t i = 0; i < work_count; i++) {
                sample_begin();
                shmc_release(import(tokens[i]));
                sample_end();
        }
}

static void meet_owner_of_segments(void) {
        owner_start(work_count, SHMC_DEDICATED);
}

static void import_first_with(bool times_release) {
        cpu_pause();
        tokens = owner_renew();
        cpu_resume();
        for (size_t i = 0; i < work_count; i++) {
                sample_begin();
                batch[i] = import(tokens[i]);
                pages_read(shmc_buffer_address(batch[i]), 1);
                if (times_release)
                        batch[i] = shmc_release(batch[i]);
                sample_end();
        }
        cpu_pause();
        release_batch(work_count);
        cpu_resume();
}

static void import_first(void) {
        import_first_with(false);
}

static void import_first_cycle(void) {
        import_first_with(true);
}

static void consume(int fd) {
        connect_to_daemon();
        for (char token[SHMC_TOKEN_MAX];;) {
                message_receive(fd, token, sizeof(token));
                shmc_release(import(token));
                message_send(fd, "", 1);
        }
}

static void meet_consumer(void) {
        partner = partner_start(consume);
        connect_to_daemon();
}

static void share(void) {
        static char token[SHMC_TOKEN_MAX];
        shmc_buffer *b;
        char done;

        sample_begin();
        b = allocate(work_size, 0);
        must(shmc_export(b, NULL, token));
        message_send(partner, token, sizeof(token));
        message_receive(partner, &done, 1);
        shmc_release(b);
        sample_end();
}

/* For steps whose CPU time counts only while the sample runs. */
static void timed_begin(void) {
        cpu_resume();
        sample_begin();
}

static void timed_end(void) {
        sample_end();
        cpu_pause();
}

static void batch_alloc(void) {
        sample_begin();
        allocate_all(work_count, 0, batch);
        timed_end();
        release_batch(work_count);
        cpu_resume();
}

static void batch_export(void) {
        static char exported[SHMC_BATCH_MAX][SHMC_TOKEN_MAX];

        cpu_pause();
        allocate_all(work_count, 0, batch);
        timed_begin();
        must(shmc_export_many(work_count, batch, NULL, exported));
        timed_end();
        release_batch(work_count);
        cpu_resume();
}

static void meet_owner_of_batch(void) {
        owner_start(work_count, 0);
        tokens = owner_renew();
}

static void batch_import(void) {
        sample_begin();
        must(shmc_import_many(connection, work_count, tokens, NULL, batch));
        timed_end();
        release_batch(work_count);
        cpu_resume();
}

static void batch_release(void) {
        cpu_pause();
        allocate_all(work_count, 0, batch);
        timed_begin();
        release_batch(work_count);
        timed_end();
        cpu_resume();
}

static void publish(int fd) {
        shmc_set *draft = NULL;
        shmc_buffer *b = NULL;
        char key[64];

        connect_to_daemon();
        must(shmc_set_open(connection, "bench", SHMC_OPTIONS(set, .flags = SHMC_REPLACE), &draft));
        must(shmc_set_alloc(draft, work_count * work_size, &b));
        for (size_t i = 0; i < work_count; i++) {
                snprintf(key, sizeof(key), "model.layers.%zu.weight", i);
                must(shmc_set_add(draft, key, b, i * work_size, work_size,
                                  "{\"dtype\":\"BF16\",\"shape\":[32,64]}"));
        }
        must(shmc_set_commit(draft));
        message_send(fd, "", 1);
        message_receive(fd, key, 1);
}

static void meet_publisher(void) {
        char done;

        message_receive(partner_start(publish), &done, 1);
        connect_to_daemon();
}

static void open_set(void) {
        shmc_set *set = NULL;

        sample_begin();
        must(shmc_set_open(connection, "bench", NULL, &set));
        for (size_t i = 0; i < work_count; i++) {
                const struct shmc_entry *entry = shmc_set_entry(set, i);

                if (!entry || !entry->address)
                        errx(EXIT_FAILURE, "the set lacks entry %zu", i);
        }
        timed_end();
        shmc_set_close(set);
        catch_up();
        cpu_resume();
}

/* Each has been served once, and holds a buffer. */
static void connect_idlers(void) {
        for (size_t i = 0; i < work_count; i++) {
                connect_to_daemon();
                allocate(work_size, 0);
        }
}

/* The daemon has the tenants t0, t1 and so on. Each has had a client, and so has a heap. */
static void visit_tenants(void) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        char address[PATH_MAX];

        /* Their sockets are there once the daemon answers on its own. */
        connect_to_daemon();
        connection = shmc_disconnect(connection);
        for (size_t i = 0; i < work_count; i++) {
                snprintf(address, sizeof(address), "%s.tenants/t%zu/shmd.sock",
                         getenv("SHMD_SOCKET"), i);
                if (shmc_connect(SHMC_OPTIONS(connect, .address = address), &connection) < 0)
                        unavailable("so many tenants need four times as many descriptors: %s",
                                    shmc_last_error());
                must(shmc_heap_get_info(connection, NULL, &info));
                connection = shmc_disconnect(connection);
        }
        connect_to_daemon();
}

/* Its refusal looks for the name in the other heaps. */
static void miss_set(void) {
        shmc_set *set = NULL;
        int r;

        sample_begin();
        r = shmc_set_open(connection, "missing", NULL, &set);
        sample_end();
        if (r != -ENOENT)
                errx(EXIT_FAILURE, "the open gave %d", r);
}

const struct work call_works[] = {
        { .name = "alloc", .set_up = hold_buffers, .step = alloc_alone },
        { .name = "replace", .set_up = hold_buffers, .step = replace_batch },
        { .name = "cycle", .set_up = connect_to_daemon, .step = cycle },
        { .name = "import", .set_up = meet_owner, .step = import_alone },
        { .name = "import-cycle", .set_up = meet_owner, .step = import_cycle },
        { .name = "first-import", .set_up = meet_owner_of_segments, .step = import_first },
        { .name = "first-cycle", .set_up = meet_owner_of_segments, .step = import_first_cycle },
        { .name = "share", .set_up = meet_consumer, .step = share },
        { .name = "batch-alloc", .set_up = connect_to_daemon, .step = batch_alloc },
        { .name = "batch-export", .set_up = connect_to_daemon, .step = batch_export },
        { .name = "batch-import", .set_up = meet_owner_of_batch, .step = batch_import },
        { .name = "batch-release", .set_up = connect_to_daemon, .step = batch_release },
        { .name = "open-set", .set_up = meet_publisher, .step = open_set },
        { .name = "miss-set", .set_up = connect_to_daemon, .step = miss_set },
        { .name = "idle-tenants", .set_up = visit_tenants, .step = cycle },
        { .name = "idle", .set_up = connect_idlers, .step = cycle },
        {},
};
