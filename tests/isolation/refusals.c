/* SPDX-License-Identifier: MIT */

/* What a refusal says about its cause. */

#include <grp.h>
#include <pwd.h>
#include <signal.h>

#include "tests/isolation/users.h"

#define FRAMES "[Heap frames]\nMaxSize=32M\nOwner=61001\nGroup=61100\nMode=0660\n"
#define N_FRAMES 4

/* Returns whether all fit. */
static bool fill_heap(shmc *c, const char *device, uint64_t max_size, uint64_t size,
                      uint64_t *ret_advice) {
        static unsigned n_heaps;
        const char *heap = format("frames%u", n_heaps++), *advice;
        shmc_buffer *frames[N_FRAMES];
        size_t n = 0;

        CREATE_HEAP(c, heap, .device = device, .max_size = max_size);
        while (n < N_FRAMES &&
               shmc_alloc(c, size, SHMC_OPTIONS(alloc, .heap = heap, .flags = SHMC_NO_MAP),
                          &frames[n]) >= 0)
                n++;
        if (n < N_FRAMES) {
                ASSERT_CONTAINS(shmc_last_error(), "rounded up");
                advice = strrchr(shmc_last_error(), '=');
                *ret_advice = strtoull(advice + 1, NULL, 10) * KIB;
        }
        shmc_release_many(n, frames);
        return n == N_FRAMES;
}

TEST(heap_that_rounding_fills_says_what_size_would_do) {
        static const uint64_t sizes[] = { 1920UL * 1080 * 3, 3840UL * 2160 * 3 / 2, 8 * MIB + 1,
                                          100001 };
        shmc *c = daemon_connect(DAEMON_START());

        for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
                uint64_t advice = 0;

                if (!fill_heap(c, "host", N_FRAMES * sizes[i], sizes[i], &advice))
                        ASSERT(fill_heap(c, "host", advice, sizes[i], &advice),
                               "the advice for frames of %" PRIu64 " bytes was wrong", sizes[i]);
                ASSERT(advice > 0 || sizes[i] != 8 * MIB + 1, "nothing was refused");
        }
        shmc_disconnect(c);
}

static const char *abandon_frame(shmc *c, uint64_t size, uint64_t flags) {
        shmc_buffer *b = ALLOC(c, size, .heap = "frames");
        const char *token = EXPORT(b, .flags = flags);

        shmc_release(b);
        return token;
}

static void assert_drops(shmc *c, uint64_t n_revoked, uint64_t n_left) {
        struct msg_dropped dropped;

        ASSERT_OK(inspect_drop_unclaimed(c, "frames", &dropped));
        ASSERT_EQ(dropped.n_revoked, n_revoked);
        ASSERT_EQ(dropped.n_left, n_left);
}

TEST(unclaimed_tokens_are_named_and_can_be_dropped) {
        struct daemon *d = DAEMON_START(.split = true, .config = FRAMES);
        shmc *owner = connect_as(OWNER), *member = connect_as(MEMBER);
        const char *held = abandon_frame(owner, 1, SHMC_HOLD), *elsewhere, *last = NULL;
        shmc_buffer *claimed = kept(IMPORT(member, abandon_frame(owner, 1, SHMC_ONCE)));
        struct msg_dropped none;

        elsewhere = EXPORT(kept(ALLOC(owner, 1)), .flags = SHMC_ONCE);
        abandon_frame(owner, 20 * MIB, SHMC_ONCE);
        for (int i = 0; i < 2500; i++)
                last = abandon_frame(member, 1, SHMC_ONCE);
        daemon_restart(d, SIGKILL);
        ASSERT_ALLOC_FAILS(owner, 20 * MIB, -EDQUOT, "shmctl drop --heap=frames --unclaimed",
                           .heap = "frames");
        ASSERT_CONTAINS(shmc_last_error(), "(2501) hold 20");
        ASSERT(!strstr(shmc_last_error(), "round"), "rounding is blamed");

        ASSERT_FAILS(inspect_drop_unclaimed(connect_as(STRANGER), "frames", &none), -EACCES, "");
        assert_drops(member, 2500, 1);
        ASSERT_IMPORT_FAILS(owner, last, -ESTALE, "");
        assert_drops(owner, 1, 0);
        kept(ALLOC(owner, 20 * MIB, .heap = "frames"));
        ASSERT_ALLOC_FAILS(owner, 20 * MIB, -EDQUOT, "", .heap = "frames");
        ASSERT(!strstr(shmc_last_error(), "unclaimed"), "tokens that are gone are blamed");
        fill(claimed, 1);
        kept(IMPORT(owner, held));
        kept(IMPORT(owner, elsewhere));
}

static void idle(struct child *parent, void *argument) {
        meet(parent);
        linger();
}

static const char *const small_rooms[] = { "[Device host]\nUserQuota=32M\n",
                                           "[Device host]\nCapacity=32M\nUserQuota=64M\n" };

TEST(child_that_holds_the_room_is_named, .n_loops = 2 * ARRAY_SIZE(small_rooms)) {
        shmc *c = daemon_connect(DAEMON_START(.config = small_rooms[_i / 2]));
        shmc_set *s = OPEN_DRAFT(c, "net", .flags = SHMC_BUILD);
        shmc_buffer *b = _i % 2 ? add_filled(s, "all", 20 * MIB, 0, NULL) : ALLOC(c, 20 * MIB);
        struct child *child;

        ASSERT_OK(shmc_set_commit(s));
        child = child_start(idle, NULL);
        meet(child);
        shmc_release(b);
        shmc_set_close(s);
        ASSERT_OK(shmc_set_unlink(c, NULL, "net"));
        ASSERT(shmc_alloc(c, 20 * MIB, NULL, &b) < 0, "the child's memory was handed out");
        ASSERT_CONTAINS(shmc_last_error(), format("child with pid %d ", child->pid));
        child_kill(child);
        shmc_release(ALLOC(c, 20 * MIB, .wait_usec = PATIENCE_USEC));
        shmc_disconnect(c);
}

TEST(users_and_groups_go_by_their_names_too) {
        const struct passwd *nobody = getpwnam("nobody");
        const char *user = format("user %u (nobody) ", nobody->pw_uid);
        shmc *c;

        DAEMON_START(.config = "[Heap private]\nOwner=0\nGroup=0\n[Limits]\nBuffers=1\n");
        c = connect_as((struct identity){ .uid = nobody->pw_uid });
        ASSERT_ALLOC_FAILS(c, 1, -EACCES, user, .heap = "private");
        ASSERT_CONTAINS(shmc_last_error(),
                        format("owner 0 (root), group 0 (%s)", getgrgid(0)->gr_name));
        kept(ALLOC(c, 1));
        ASSERT_ALLOC_FAILS(c, 1, -EDQUOT, user);
        ASSERT_ALLOC_FAILS(connect_as(STRANGER), 1, -EACCES, "user 61004 may", .heap = "private");
}
