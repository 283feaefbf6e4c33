/* SPDX-License-Identifier: MIT */

/* Clients that change who they are after connecting. */

#include <grp.h>
#include <signal.h>

#include "tests/isolation/users.h"

static void drop_uid(void) {
        ASSERT_SYS(setuid(STRANGER.uid));
}

static void drop_effective_uid(void) {
        ASSERT_SYS(seteuid(STRANGER.uid));
}

static void drop_everything(void) {
        become(&STRANGER);
}

static void (*const drops[])(void) = { drop_uid, drop_effective_uid, drop_everything };

static void drop_and_go_on(struct child *parent, void *argument) {
        shmc *c = CONNECT();
        shmc_buffer *b = ALLOC(c, 4096), *again;

        fill(b, 1);
        drops[*(int *)argument]();
        for (int restarts = 0; restarts < 2; restarts++) {
                meet(parent);
                meet(parent);
                again = IMPORT(c, EXPORT(b));
                ASSERT_FILLED(again, 1);
                shmc_release(again);
                ASSERT_EQ(heap_info(c, NULL).uid, 0);
        }
        ASSERT_EQ(heap_info(CONNECT(), NULL).uid, STRANGER.uid);
        meet(parent);
        meet(parent);
        ASSERT_FILLED(b, 1);
}

TEST(changing_uid_costs_no_buffer_at_a_restart, .n_loops = ARRAY_SIZE(drops)) {
        struct daemon *d = (act_as_root(), DAEMON_START(.split = true));
        struct child *child = child_start(drop_and_go_on, &_i);
        shmc *c = daemon_connect(d);

        for (int restarts = 0; restarts < 2; restarts++) {
                meet(child);
                daemon_restart(d, restarts ? SIGKILL : SIGTERM);
                meet(child);
        }
        meet(child);
        ASSERT_EQ(heap_info(c, NULL).n_buffers, 1);
        for (int i = 0; i < 8; i++)
                fill(kept(ALLOC(c, 4096)), 2);
        meet(child);
        child_join(child);
        shmc_disconnect(c);
}

TEST(restart_changes_nothing_that_a_connection_may_do) {
        struct daemon *d = DAEMON_START(.split = true, .config = TEAM_HEAP("team", "0660"));
        shmc *guest = connect_as(GUEST), *stranger = connect_as(STRANGER);

        /* Both reconnect as root. */
        daemon_restart(d, SIGKILL);
        shmc_release(ALLOC(guest, 1, .heap = "team"));
        ASSERT_ALLOC_FAILS(stranger, 1, -EACCES, "team", .heap = "team");
        ASSERT(!daemon_status(stranger).is_administrator, "a restart gave it root's rights");
}
