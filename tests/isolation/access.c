/* SPDX-License-Identifier: MIT */

/* Who may do what with a heap, its buffers and their tokens. */

#include <signal.h>
#include <sys/stat.h>

#include "tests/isolation/users.h"

enum right {
        NONE,
        READ,
        WRITE
};

static int ignore_damage(const struct msg_damage *damage, void *userdata) {
        return 0;
}

static int ignore_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                         void *userdata) {
        return 0;
}

static void assert_verdict(int r, bool permitted, const char *who, const char *what) {
        ASSERT(permitted ? r >= 0 : r == -EACCES, "%s: %s gave %s", who, what, errno_name(r));
}

#define ASSERT_NEEDS(needed, call) assert_verdict(call, right >= (needed), who, #call)

/* The heap "team" has one buffer, which the token names. */
static void assert_right(shmc *c, const char *who, enum right right, uint64_t id,
                         const char *token) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        shmc_buffer *imported = NULL, *own = NULL;
        struct msg_status status = daemon_status(c);
        char text[SHMC_TOKEN_MAX];

        ASSERT_EQ(count_heaps(c), right >= READ);
        ASSERT_EQ(count_buffers(c), right >= READ);
        ASSERT_EQ(status.n_heaps, right >= READ);
        ASSERT_EQ(status.n_buffers, right >= READ);
        ASSERT_EQ(status.used > 0 || status.reserved > 0, right >= READ);
        ASSERT_NEEDS(READ, shmc_heap_get_info(c, "team", &info));
        ASSERT_NEEDS(READ, inspect_buffers(c, "team", ignore_buffer, NULL));
        ASSERT_NEEDS(READ, inspect_check(c, id, ignore_damage, NULL));
        ASSERT_NEEDS(READ, shmc_import(c, token, NULL, &imported));
        ASSERT_NEEDS(WRITE, shmc_alloc(c, 1, SHMC_OPTIONS(alloc, .heap = "team"), &own));
        ASSERT_FAILS(shmc_heap_remove(c, "team"), -EACCES, "administrators");
        ASSERT_FAILS(shmc_heap_create(c, "other", NULL), -EACCES, "administrators");

        if (imported) {
                ASSERT_FILLED(imported, 1);
                ASSERT_EQ(!(shmc_buffer_flags(imported) & SHMC_READ_ONLY), right == WRITE);
                ASSERT_NEEDS(WRITE, shmc_write(imported, 0, "", 0));
                ASSERT_NEEDS(READ, shmc_export(imported, NULL, text));
                for (uint64_t flag = SHMC_HOLD; flag <= SHMC_ANY_USER; flag <<= 1)
                        ASSERT_NEEDS(WRITE, shmc_export(imported,
                                                        SHMC_OPTIONS(export, .flags = flag), text));
        }
        shmc_release(imported);
        shmc_release(own);
        ASSERT_OK(shmc_sync(c));
}

static int try_opening(shmc *c, uint64_t flags) {
        shmc_set *s = NULL;
        int r = shmc_set_open(c, "net", SHMC_OPTIONS(set, .heap = "team", .flags = flags), &s);

        shmc_set_close(s);
        return r;
}

/* The heap "team" has the writable set "net". */
static void assert_right_to_sets(shmc *c, const char *who, enum right right) {
        ASSERT_EQ(count_sets(c), right >= READ);
        ASSERT_NEEDS(READ, try_opening(c, 0));
        ASSERT_NEEDS(WRITE, try_opening(c, SHMC_WRITABLE));
        ASSERT_NEEDS(WRITE, try_opening(c, SHMC_REPLACE));
        ASSERT_NEEDS(WRITE, shmc_set_unlink(c, "team", "net"));
}

/* As for a file, the first class that fits decides, even if a later one would give more. */
static const struct {
        uint64_t mode;
        enum right owner, group, other;
} modes[] = {
        { 0600, WRITE, NONE, NONE }, { 0640, WRITE, READ, NONE }, { 0664, WRITE, WRITE, READ },
        { 0402, READ, NONE, WRITE }, { 0124, NONE, WRITE, READ },
};

TEST(every_request_follows_owner_group_and_mode, .n_loops = ARRAY_SIZE(modes)) {
        shmc *root = (DAEMON_START(), connect_as((struct identity){}));
        const struct {
                shmc *c;
                const char *name;
                enum right right;
        } users[] = {
                { connect_as(OWNER), "owner", modes[_i].owner },
                { connect_as(MEMBER), "member", modes[_i].group },
                { connect_as(GUEST), "guest", modes[_i].group },
                { connect_as(STRANGER), "stranger", modes[_i].other },
        };
        const char *token;
        shmc_buffer *b;

        CREATE_HEAP(root, "team", .owner = "61001", .group = "61100", .mode = modes[_i].mode);
        b = kept(ALLOC(root, 100, .heap = "team", .flags = SHMC_GUARD | SHMC_DEDICATED));
        fill(b, 1);
        token = EXPORT(b);

        for (size_t i = 0; i < ARRAY_SIZE(users); i++)
                assert_right(users[i].c, users[i].name, users[i].right, shmc_buffer_id(b), token);

        for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
                commit_and_close(build_sample(OPEN_DRAFT(root, "net", .heap = "team",
                                                         .flags = SHMC_REPLACE | SHMC_WRITABLE),
                                              1));
                ASSERT_OK(shmc_sync(root));
                assert_right_to_sets(users[i].c, users[i].name, users[i].right);
        }
}

TEST(own_heap_and_connections_are_hidden_from_other_users) {
        shmc *owner = (DAEMON_START(), connect_as(OWNER)), *stranger = connect_as(STRANGER);
        shmc *root = connect_as((struct identity){});
        const char *token = EXPORT(kept(ALLOC(owner, 100)));

        ASSERT_IMPORT_FAILS(stranger, token, -EACCES, "61001@host");
        ASSERT_ALLOC_FAILS(stranger, 1, -EACCES, "another user's", .heap = "61001@host");
        /* The same answer, so that it does not tell who has one. */
        ASSERT_ALLOC_FAILS(stranger, 1, -EACCES, "another user's", .heap = "61002@host");
        ASSERT_EQ(count_heaps(stranger) + count_buffers(stranger), 0);

        connect_as(OWNER);
        ASSERT_EQ(count_clients(stranger), 1);
        ASSERT_EQ(daemon_status(stranger).n_clients, 1);
        ASSERT_EQ(count_clients(owner), 2);
        ASSERT_EQ(count_clients(root), 4);
        shmc_release(IMPORT(root, token));
}

TEST(knowing_an_id_or_a_session_gives_nothing) {
        struct daemon *d = DAEMON_START();
        struct raw *owner = raw_connect_as(OWNER), *stranger = AS(STRANGER, raw_open(d->socket));
        struct msg_buffer buffer = raw_alloc(owner, (struct msg_alloc){}, 100);
        struct packet *packet;

        ASSERT_EQ(
                raw_hello(stranger, RAW_VERSIONS,
                          (struct msg_hello){ owner->welcome.session, owner->welcome.secret, "" }),
                0);
        ASSERT(stranger->welcome.session != owner->welcome.session, "it took over the session");

        for (int writable = 0; writable <= 1; writable++) {
                ASSERT_EQ(raw_call(stranger, map_request(stranger, 1, buffer.id, writable)),
                          -ESTALE);
                ASSERT_EQ(stranger->reply.fds.n_fds, 0);
        }
        packet = raw_notice(stranger, PACKET_RELEASE);
        wire_put(&packet->wire, msg_release, buffer.id, true, buffer.segment, 1);
        raw_send_notice(stranger, packet);
        packet = raw_request(stranger, PACKET_EXPORT, 1);
        wire_put(&packet->wire, msg_export, .flags = 0);
        wire_put(&packet->wire, msg_reference, buffer.id, false);
        ASSERT_EQ(raw_call(stranger, packet), -ESTALE);

        ASSERT_EQ(raw_call(owner, map_request(owner, 1, buffer.id, true)), 0);
        raw_close(stranger);
}

static uint64_t open_raw(struct raw *raw, uint64_t flags, struct msg_buffer *ret_table) {
        struct packet *packet = raw_request(raw, PACKET_SET_OPEN, 1);
        struct msg_version version;
        struct msg_grant grant;

        wire_put(&packet->wire, msg_set_open, .heap = "team", .name = "net", .flags = flags);
        ASSERT_EQ(raw_call(raw, packet), 0);
        wire_record(&raw->reply.payload, msg_grant, &grant);
        ASSERT_EQ(wire_record(&raw->reply.payload, msg_version, &version), 0);
        if (ret_table)
                ASSERT_EQ(wire_record(&raw->reply.payload, msg_buffer, ret_table), 0);
        return version.id;
}

static int add_to_version(struct raw *raw, uint64_t version) {
        struct packet *packet = raw_request(raw, PACKET_SET_ALLOC, 1);

        wire_put(&packet->wire, msg_set_alloc, .version = version, .size = 1);
        return raw_call(raw, packet);
}

TEST(a_set_in_another_heap_is_named_only_to_its_readers) {
        shmc *owner = (DAEMON_START(.config = TEAM_HEAP("team", "0640")), connect_as(OWNER));
        shmc_set *s;

        PUBLISH(owner, "own", 1);
        PUBLISH(owner, "net", 1, .heap = "team");
        ASSERT_FAILS(shmc_set_open(connect_as(MEMBER), "net", NULL, &s), -ENOENT, "heap team has");
        ASSERT_FAILS(shmc_set_open(connect_as(MEMBER), "own", NULL, &s), -ENOENT, "lists them");
        ASSERT_FAILS(shmc_set_open(connect_as(STRANGER), "net", NULL, &s), -ENOENT, "lists them");
}

TEST(reader_of_a_set_changes_neither_its_version_nor_the_draft) {
        shmc *owner = (DAEMON_START(.config = TEAM_HEAP("team", "0640")), connect_as(OWNER));
        struct raw *reader = raw_connect_as(MEMBER), *stranger = raw_connect_as(STRANGER);
        struct msg_buffer table, data;
        uint64_t version;

        commit_and_close(build_sample(
                OPEN_DRAFT(owner, "net", .heap = "team", .flags = SHMC_BUILD | SHMC_WRITABLE), 1));
        version = open_raw(reader, 0, &table);
        ASSERT_EQ(wire_record(&reader->reply.payload, msg_buffer, &data), 0);

        ASSERT_EQ(raw_call(reader, map_request(reader, 1, data.id, true)), -EACCES);
        ASSERT_EQ(raw_call(reader, map_request(reader, 1, table.id, true)), -EACCES);
        ASSERT_EQ(raw_call(stranger, map_request(stranger, 1, data.id, false)), -ESTALE);
        ASSERT_EQ(raw_call(stranger, map_request(stranger, 1, table.id, false)), -ESTALE);
        ASSERT_EQ(add_to_version(reader, version), -EINVAL);
        ASSERT_EQ(add_to_version(reader, open_raw(raw_connect_as(OWNER), PROTO_REPLACE, NULL)),
                  -ESTALE);
        /* The tables of all heaps lie together, where nobody may look. */
        ASSERT_FAILS(inspect_buffers(owner, "@tables", ignore_buffer, NULL), -ENODEV, "");
        ASSERT_EQ(count_buffers(connect_as(STRANGER)), 0);
}

TEST(only_exporter_owner_and_administrators_revoke_and_drop, .n_loops = 2) {
        struct daemon *d =
                DAEMON_START(.config = "[Daemon]\nAdminGroup=61200\n" TEAM_HEAP("team", "0660"));
        shmc *exporter = connect_as(MEMBER);
        shmc *refused[] = { connect_as(GUEST), connect_as(STRANGER) };
        shmc *permitted[] = { connect_as(MEMBER), connect_as(OWNER), connect_as(OPERATOR),
                              connect_as((struct identity){}) };
        shmc_buffer *b = kept(ALLOC(exporter, 100, .heap = "team"));
        bool drops = _i;

        for (size_t i = 0; i < ARRAY_SIZE(permitted); i++) {
                const char *token = EXPORT(b, .flags = SHMC_HOLD);

                for (size_t k = 0; k < ARRAY_SIZE(refused); k++)
                        ASSERT_FAILS(drops ? inspect_drop(refused[k], shmc_buffer_id(b))
                                           : shmc_revoke(refused[k], token),
                                     -EACCES, "");
                shmc_release(IMPORT(exporter, token));
                ASSERT_OK(drops ? inspect_drop(permitted[i], shmc_buffer_id(b))
                                : shmc_revoke(permitted[i], token));
                ASSERT_IMPORT_FAILS(exporter, token, -ESTALE, "revoked");
        }
        daemon_wait_for_log(d, "user 61004");
}

TEST(drop_takes_no_token_unless_it_may_take_all) {
        shmc *member = (DAEMON_START(.config = TEAM_HEAP("team", "0660")), connect_as(MEMBER));
        shmc_buffer *b = kept(ALLOC(member, 100, .heap = "team"));
        const char *own = EXPORT(b), *others = EXPORT(kept(IMPORT(connect_as(GUEST), own)));

        ASSERT_FAILS(inspect_drop(member, shmc_buffer_id(b)), -EACCES, "61003");
        shmc_release(IMPORT(member, own));
        shmc_release(IMPORT(member, others));
}

TEST(any_user_token_opens_one_buffer_and_no_more) {
        shmc *owner = (DAEMON_START(), connect_as(OWNER)), *stranger = connect_as(STRANGER);
        shmc_buffer *b = kept(ALLOC(owner, 100, .flags = SHMC_DEDICATED)), *lent;
        const char *once = EXPORT(b, .flags = SHMC_ONCE);

        ASSERT_EXPORT_FAILS(kept(ALLOC(owner, 100)), -EINVAL, "SHMC_DEDICATED",
                            .flags = SHMC_ANY_USER);
        /* A refused import does not use it up. */
        ASSERT_IMPORT_FAILS(stranger, once, -EACCES, "may not import");
        shmc_release(IMPORT(owner, once));

        lent = kept(IMPORT(stranger, EXPORT(b, .flags = SHMC_ANY_USER)));
        fill(lent, 2);
        ASSERT_FILLED(b, 2);
        ASSERT_EXPORT_FAILS(lent, -EACCES, "needs w", .flags = SHMC_ANY_USER);
        ASSERT_EXPORT_FAILS(lent, -EACCES, "needs w", .flags = SHMC_HOLD);
        ASSERT_IMPORT_FAILS(connect_as(GUEST), EXPORT(lent), -EACCES, "may not import");
        ASSERT_EQ(count_heaps(stranger) + count_buffers(stranger), 0);

        lent = kept(IMPORT(stranger, EXPORT(b, .flags = SHMC_ANY_USER | SHMC_READ_ONLY)));
        ASSERT_FAILS(shmc_write(lent, 0, "x", 1), -EACCES, "read-only");
}

static void reload(struct daemon *d, const char *config) {
        write_file(d->config_path, config);
        ASSERT_SYS(kill(d->pid, SIGHUP));
        daemon_wait_for_log(d, "Reloaded");
}

TEST(only_administrators_can_ask_for_a_reload) {
        struct daemon *d = DAEMON_START(.config = "[Daemon]\nAdminGroup=61200\n");

        write_file(d->config_path, "[Heap new]\nMode=0666\n");
        ASSERT_FAILS(inspect_reload(connect_as(STRANGER)), -EACCES, "administrators");
        ASSERT_ALLOC_FAILS(connect_as(STRANGER), 1, -ENOENT, "new", .heap = "new");
        ASSERT_OK(inspect_reload(connect_as(OPERATOR)));
        kept(ALLOC(connect_as(STRANGER), 1, .heap = "new"));
}

TEST(admin_group_makes_administrators_until_it_is_unset) {
        struct daemon *d = DAEMON_START(.config = "[Daemon]\nAdminGroup=61200\n");
        shmc *admins[] = { connect_as(OPERATOR),
                           connect_as((struct identity){ .uid = 61006, .gid = ADMIN_GID }) };
        shmc *owner = connect_as(OWNER);
        const char *token = EXPORT(kept(ALLOC(owner, 100)));

        ASSERT(!daemon_status(owner).is_administrator, "everybody is an administrator");
        for (size_t i = 0; i < ARRAY_SIZE(admins); i++) {
                CREATE_HEAP(admins[i], "made");
                ASSERT_OK(shmc_heap_remove(admins[i], "made"));
                shmc_release(IMPORT(admins[i], token));
                ASSERT_EQ(count_clients(admins[i]), 3);
        }

        reload(d, "");
        for (size_t i = 0; i < ARRAY_SIZE(admins); i++) {
                ASSERT_FAILS(shmc_heap_create(admins[i], "made", NULL), -EACCES, "AdminGroup=");
                ASSERT_IMPORT_FAILS(admins[i], token, -EACCES, "may not import");
        }
}

TEST(user_who_lost_access_cannot_reach_new_buffers) {
        struct daemon *d = DAEMON_START(.config = TEAM_HEAP("team", "0660"));
        struct raw *member = raw_connect_as(MEMBER), *owner = raw_connect_as(OWNER);
        struct msg_alloc team = { .heap = "team" };
        uint64_t mapped = raw_alloc(member, team, 100).segment;

        ASSERT_EQ(raw_alloc(owner, team, 100).segment, mapped);
        reload(d, TEAM_HEAP("team", "0600"));
        ASSERT_EQ(raw_call(member, alloc_request(member, 1, team, 1, 100)), -EACCES);
        ASSERT(raw_alloc(owner, team, 100).segment != mapped, "it is where the member still maps");
}

static const struct {
        const char *setting;
        mode_t mode;
        bool group, other;
} nodes[] = {
        { "", 0660, true, false },
        { "UserAccess=node", 0644, false, false }, /* the driver opens it for writing */
        { "", 0666, true, true },
        { "UserAccess=all", 0600, true, true },
};

TEST(own_heap_on_a_card_needs_its_device_node, .n_loops = ARRAY_SIZE(nodes)) {
        const char *node = format("%s/card", test_folder());
        const struct {
                struct identity identity;
                bool admitted;
        } users[] = { { OWNER, true },
                      { MEMBER, nodes[_i].group },
                      { GUEST, nodes[_i].group },
                      { STRANGER, nodes[_i].other } };

        test_needs_root();
        write_file(node, "");
        ASSERT_SYS(chown(node, OWNER.uid, TEAM_GID));
        ASSERT_SYS(chmod(node, nodes[_i].mode));
        DAEMON_START(.model = "910b",
                     .config = format("[Device ascend:0]\nDeviceNode=%s\n%s\n[Heap "
                                      "open]\nDevice=ascend:0\nMode=0666\n",
                                      node, nodes[_i].setting));

        for (size_t i = 0; i < ARRAY_SIZE(users); i++) {
                shmc *c = connect_as(users[i].identity);

                if (users[i].admitted)
                        shmc_release(ALLOC(c, 1, .heap = "@ascend:0", .flags = SHMC_NO_MAP));
                else
                        ASSERT_ALLOC_FAILS(c, 1, -EACCES, node, .heap = "@ascend:0",
                                           .flags = SHMC_NO_MAP);
                /* A named heap admits whom its mode does. */
                shmc_release(ALLOC(c, 1, .heap = "open", .flags = SHMC_NO_MAP));
        }
}

/* The driver's usual one, or one that was named. */
TEST(a_missing_device_node_admits_only_administrators, .n_loops = 2) {
        const char *node = _i ? format("%s/missing", test_folder()) : "/dev/davinci63";

        test_needs_root();
        DAEMON_START(.model = "910b", .environment = STRINGS("ASCEND_SIM_DEVICES=63"),
                     .config = _i ? format("[Device ascend]\nDeviceNode=%s\n", node) : "");
        ASSERT_ALLOC_FAILS(connect_as(STRANGER), 1, -EACCES, format("%s does not exist", node),
                           .heap = "@ascend:63", .flags = SHMC_NO_MAP);
        kept(ALLOC(connect_as(STRANGER), 1, .heap = "@host"));
        kept(ALLOC(connect_as((struct identity){}), 1, .heap = "@ascend:63", .flags = SHMC_NO_MAP));
}

/* If it were saved, no later front end could read the state, and everybody would lose all. */
TEST(notice_about_an_impossible_tag_does_not_spoil_the_saved_state) {
        static const uint16_t tags[] = { 0, PROTO_TAG_MAX + 1, UINT16_MAX };
        struct daemon *d = DAEMON_START(.split = true);
        struct raw *raw = raw_connect_as(STRANGER);

        for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
                struct packet *notice = raw_notice(raw, PACKET_CANCEL);

                wire_put(&notice->wire, msg_cancel, .tag = tags[i], .sequence = 1);
                raw_send_notice(raw, notice);
        }
        ASSERT_EQ(raw_call(raw, raw_request(raw, PACKET_SYNC, 1)), 0);
        daemon_restart(d, SIGKILL);
}
