/* SPDX-License-Identifier: MIT */

/* Clients in containers. */

#include <signal.h>

#include "tests/isolation/container.h"

static void be_a_tenant(struct child *parent, void *token) {
        shmc *c = CONNECT();

        ASSERT(!daemon_status(c).is_administrator, "it is an administrator");
        ASSERT_FAILS(shmc_heap_create(c, "made", NULL), -EACCES, "outside containers");
        ASSERT_FAILS(shmc_heap_remove(c, "team"), -EACCES, "outside containers");
        ASSERT_FAILS(shmc_revoke(c, token), -EACCES, "can be revoked only");
        ASSERT_IMPORT_FAILS(c, token, -EACCES, "may not import");
        ASSERT_ALLOC_FAILS(c, 1, -EACCES, "may not allocate", .heap = "team");
        ASSERT_ALLOC_FAILS(c, 1, -EACCES, "another user's", .heap = "61001@host");
        ASSERT_EQ(count_heaps(c) + count_buffers(c), 0);
        shmc_release(ALLOC(c, 1));
}

/* Root, the daemon's own user, and a user who is root only in a user namespace. */
TEST(root_in_a_container_is_no_administrator, .n_loops = 3) {
        const struct identity account = { .uid = 61010 }, users[] = { {}, account, STRANGER };
        struct container container = { .identity = users[_i],
                                       .namespaces = _i == 2 ? CLONE_NEWUSER : CLONE_NEWPID,
                                       .function = be_a_tenant };

        DAEMON_START(.config = TEAM_HEAP("team", "0600"), .identity = account);
        container.argument = EXPORT(kept(ALLOC(connect_as(OWNER), 100, .heap = "team")));
        child_join(start_container(container));
        ASSERT_EQ(daemon_status(connect_as(users[_i])).is_administrator, _i < 2);
}

static void work_across_restarts(struct child *parent, void *token) {
        shmc *c = CONNECT();
        shmc_buffer *shared = IMPORT(c, token), *own = ALLOC(c, 100, .heap = "team");

        ASSERT(getpid() == 1 && geteuid() == 0 && access("/proc", F_OK) < 0, "it is not contained");
        fill(own, 2);
        for (int i = 0; i < 2; i++) {
                meet(parent);
                meet(parent);
                ASSERT_FILLED(IMPORT(c, token, .flags = SHMC_READ_ONLY), 1);
                fill(ALLOC(c, 100, .flags = SHMC_GUARD), 3);
                ASSERT(!daemon_status(c).is_administrator, "it is an administrator");
                tell(parent, EXPORT(own));
        }
        ASSERT_FILLED(shared, 1);
        meet(parent);
}

TEST(container_needs_only_the_sockets_folder) {
        struct daemon *d = DAEMON_START(.config = TEAM_HEAP("team", "0660"), .split = true);
        shmc *root = connect_as((struct identity){});
        shmc_buffer *b = kept(ALLOC(root, 100, .heap = "team"));
        struct child *child;

        fill(b, 1);
        child = start_container((struct container){ .identity = GUEST,
                                                    .namespaces = CLONE_NEWUSER | CLONE_NEWPID |
                                                                  CLONE_NEWNS | CLONE_NEWIPC |
                                                                  CLONE_NEWNET,
                                                    .folder = d->folder,
                                                    .function = work_across_restarts,
                                                    .argument = EXPORT(b) });
        for (int i = 0; i < 2; i++) {
                shmc_buffer *theirs;

                meet(child);
                daemon_restart(d, i == 0 ? SIGKILL : SIGTERM);
                meet(child);
                theirs = IMPORT(root, hear(child));
                ASSERT_FILLED(theirs, 2);
                shmc_release(theirs);
        }
        meet(child);
        child_join(child);
        WAIT_UNTIL(daemon_status(root).n_buffers == 1);
}
