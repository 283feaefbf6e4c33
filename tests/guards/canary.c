/* SPDX-License-Identifier: MIT */

/* Who finds a damaged canary, and what the log then says. */

#include <signal.h>

#include "tests/guards/probe.h"

#define CONFIG "[Heap video]\nMaxSize=16M\n"
#define CARD_CONFIG CONFIG "Device=ascend:6\n"

/* The host, a route whose guards fault, and one that has only canaries. */
static const char *const models[] = { NULL, "910b", "gva-v2" };

static struct daemon *start(const char *model) {
        return DAEMON_START(.model = model, .split = true, .config = model ? CARD_CONFIG : CONFIG);
}

static shmc_buffer *allocate_frame(shmc *c) {
        return ALLOC(c, 1001, .heap = "video", .label = "frame", .flags = SHMC_GUARD);
}

static size_t count_entries(const struct daemon *d) {
        return count_occurrences(daemon_log(d), DAMAGE_ENTRY);
}

static struct outcome shmctl_check(void) {
        return RUN(build_path("client/shmctl/shmctl"), "check");
}

TEST(each_byte_of_slack_is_noticed_alone) {
        shmc *c = daemon_connect(start(NULL));
        /* Some slack on both sides, and no more with larger pages. */
        shmc_buffer *b = ALLOC(c, page_size() - 701, .flags = SHMC_GUARD, .alignment = 512);
        int64_t size = (int64_t)shmc_buffer_size(b);

        ASSERT_EQ(slack_before(b), 512);
        ASSERT_EQ(slack_after(b), 189);
        for (int64_t at = -512; at < size + 189; at = at == -1 ? size : at + 1) {
                struct msg_damage damage;

                invert(b, at, 1);
                damage = find_damage(c, b);
                ASSERT(damage.n_bytes == 1 && damage.first == at && damage.last == at,
                       "offset %" PRId64 " is not covered", at);
                invert(b, at, 1);
        }
        ASSERT_OK(shmc_check(b));
        shmc_release(b);
        shmc_disconnect(c);
}

TEST(canaries_differ_and_avoid_common_bytes) {
        shmc *c = daemon_connect(start(NULL));
        size_t size = page_size() - 1;
        shmc_buffer *buffers[16];
        uint8_t *slack[ARRAY_SIZE(buffers)];

        for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
                buffers[i] = ALLOC(c, 1, .flags = SHMC_GUARD_FRONT);
                slack[i] = (uint8_t *)end_of(buffers[i]);
                for (size_t at = 0; at < size; at++)
                        ASSERT(slack[i][at] >= 0x80 && slack[i][at] != 0xff, "it holds %#x",
                               slack[i][at]);
                for (size_t j = 0; j < i; j++)
                        ASSERT(memcmp(slack[i], slack[j], size) != 0, "two canaries are alike");
        }

        /* A copy that is too long at both ends. */
        memcpy(slack[0], slack[1], 16);
        ASSERT_FAILS(shmc_check(buffers[0]), -EUCLEAN, "past the end");
        ASSERT_OK(shmc_check(buffers[1]));
        shmc_release_many(ARRAY_SIZE(buffers), buffers);
        shmc_disconnect(c);
}

static void overrun_and_linger(struct child *parent, void *argument) {
        shmc_buffer *b = IMPORT(CONNECT(.name = "filter"), hear(parent));

        invert(b, 1003, 4);
        meet(parent);
        linger();
}

static void read_and_leave(struct child *parent, void *argument) {
        IMPORT(CONNECT(.name = "viewer"), hear(parent), .flags = SHMC_READ_ONLY);
}

TEST(killed_holder_leaves_one_entry_with_all_the_facts, .n_loops = ARRAY_SIZE(models)) {
        struct daemon *d = start(models[_i]);
        struct child *filter = child_start(overrun_and_linger, NULL);
        struct child *viewer = child_start(read_and_leave, NULL);
        shmc *c = CONNECT(.name = "camera");
        shmc_buffer *b = allocate_frame(c);
        const char *expected =
                format("shmd: " DAMAGE_ENTRY "4 bytes overwritten up to 6 bytes past the end of "
                       "buffer %" PRIu64 " \"frame\" (1001 bytes, heap video, allocated by pid "
                       "%d), at offsets 1003 to 1006; held writable by pid %d (camera, user %u), "
                       "pid %d (filter, user %u).",
                       shmc_buffer_id(b), getpid(), getpid(), geteuid(), filter->pid, geteuid());

        tell(viewer, EXPORT(b));
        child_join(viewer);
        tell(filter, EXPORT(b));
        meet(filter);
        shmc_release(b);
        ASSERT_OK(shmc_sync(c));
        ASSERT_EQ(count_entries(d), 0);

        /* All that the entry says must come from the saved state. */
        daemon_restart(d, SIGKILL);
        child_kill(filter);
        ck_assert_str_eq(daemon_wait_for_log(d, DAMAGE_ENTRY), expected);
        drain_heap(c, "video");
        ASSERT_EQ(count_entries(d), 1);
        shmc_disconnect(c);
}

TEST(damage_is_logged_once_however_often_it_is_found) {
        struct daemon *d = start(NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = allocate_frame(c), *sound = allocate_frame(c);
        const char *words = format("2 bytes overwritten up to 3 bytes before the start of buffer "
                                   "%" PRIu64 " \"frame\"",
                                   shmc_buffer_id(b));
        struct outcome check;

        fill(sound, 1);
        ASSERT_EQ(shmctl_check().status, 0);
        invert(b, -3, 2);
        check = shmctl_check();
        ASSERT_EQ(check.status, 1);
        ASSERT_CONTAINS(check.output, words);
        ASSERT_CONTAINS(check.output, "2 guarded buffers checked, 1 damaged.");
        ASSERT_CONTAINS(daemon_log(d), words);

        ASSERT_FAILS(shmc_check(b), -EUCLEAN, words);
        daemon_restart(d, SIGKILL);
        invert(b, 1001, 1);
        ASSERT_FAILS(shmc_check(b), -EUCLEAN, "before the start and past the end");
        ASSERT_OK(shmc_check(sound));

        shmc_release(b);
        shmc_release(sound);
        drain_heap(c, "video");
        ASSERT_EQ(count_entries(d), 1);
        shmc_disconnect(c);
}

TEST(last_reference_may_be_a_token) {
        struct daemon *d = start(NULL);
        shmc *c = daemon_connect(d);
        shmc_buffer *b = allocate_frame(c);
        const char *token = EXPORT(b, .flags = SHMC_HOLD);

        invert(b, 1001, 1);
        shmc_release(b);
        ASSERT_OK(shmc_revoke(c, token));
        ASSERT_CONTAINS(daemon_wait_for_log(d, DAMAGE_ENTRY), "at offsets 1001 to 1001");
        shmc_disconnect(c);
}

static void import_and_leave(struct child *parent, void *token) {
        IMPORT(CONNECT(), token);
}

TEST(a_crowd_of_writers_is_cut_to_the_first_and_the_latest) {
        shmc *c = daemon_connect(start(NULL));
        shmc_buffer *b = allocate_frame(c);
        pid_t pids[9];

        for (size_t i = 0; i < ARRAY_SIZE(pids); i++) {
                struct child *writer = child_start(import_and_leave, EXPORT(b));

                pids[i] = writer->pid;
                child_join(writer);
        }
        invert(b, 1001, 1);
        ASSERT_FAILS(shmc_check(b), -EUCLEAN, format("held writable by pid %d (", getpid()));
        for (size_t i = 0; i < ARRAY_SIZE(pids); i++)
                ASSERT_EQ(count_occurrences(shmc_last_error(), format("pid %d (", pids[i])),
                          i >= 2);
        ASSERT_CONTAINS(shmc_last_error(), " and others");
        shmc_release(b);
        shmc_disconnect(c);
}

TEST(legacy_route_has_canaries_where_guards_would_be) {
        shmc *c = daemon_connect(start("gva-v2"));
        shmc_buffer *b = ALLOC(c, 4096, .heap = "video", .flags = SHMC_GUARD, .alignment = 1);
        struct outcome devices = RUN(build_path("client/shmctl/shmctl"), "devices");

        ASSERT_CONTAINS(devices.output, "guards: canary only");
        ASSERT_EQ(device_access(end_of(b), true), ACCESS_WORKS);
        ASSERT_FAILS(shmc_check(b), -EUCLEAN, "1 byte overwritten up to 1 byte past the end");
        shmc_release(b);
        shmc_disconnect(c);
}

static void check_when_told(struct child *parent, void *argument) {
        shmc_buffer *b = IMPORT(CONNECT(), hear(parent), .flags = SHMC_NO_MAP);

        ASSERT_FAILS(shmc_check(b), -EUCLEAN, "past the end");
}

/* Once for shmc_check(), and once for the last release. */
TEST(stalled_check_holds_up_nobody_else, .n_loops = 2) {
        struct daemon *d = start("910b");
        struct child *checker = _i == 0 ? child_start(check_when_told, NULL) : NULL;
        shmc *c = daemon_connect(d), *other;
        shmc_buffer *b = allocate_frame(c), *packed = ALLOC(c, 100, .heap = "video"), *on_host;

        invert(b, 1001, 1);
        ASSERT_EQ(
                SIMCTL("stall", format("*:pid=%u:device=6", device_info(c, "ascend:6").driver_pid))
                        .status,
                0);
        if (checker)
                tell(checker, EXPORT(b));
        else
                b = shmc_release(b);
        ASSERT_EQ(SIMCTL("wait-stalled").status, 0);

        other = daemon_connect(d);
        on_host = ALLOC(other, 100, .heap = "@host", .flags = SHMC_GUARD);
        ASSERT_OK(shmc_check(on_host));
        shmc_release(ALLOC(c, 100, .heap = "video"));
        ASSERT_EQ(SIMCTL("stalled").status, 0);
        ASSERT_EQ(count_entries(d), 0);

        ASSERT_EQ(SIMCTL("lift").status, 0);
        daemon_wait_for_log(d, DAMAGE_ENTRY);
        if (checker)
                child_join(checker);
        shmc_release_many(3, (shmc_buffer *[]){ b, packed, on_host });
        shmc_disconnect(other);
        shmc_disconnect(c);
}
