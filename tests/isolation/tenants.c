/* SPDX-License-Identifier: MIT */

/* What a tenant can reach and see. Unless a test says otherwise, all its clients have one uid. */

#include <signal.h>
#include <sys/stat.h>

#include "tests/isolation/container.h"
#include "tests/support/cgroups.h"
#include "tests/support/channels.h"
#include "tests/support/tenants.h"

#define SHARED_HEAP "[Heap base]\nOwner=tenant:loader\nReaders=tenant:a\nReaders=tenant:b, 61004\n"

static shmc *admin;

#define START(...)                                                   \
        ({                                                           \
                struct daemon *started_ = DAEMON_START(__VA_ARGS__); \
                admin = connect_to(started_->socket);                \
                started_;                                            \
        })
#define NEW_TENANT(...) connect_to(CREATE_TENANT(admin, __VA_ARGS__))

TEST(tenant_sees_nothing_of_others) {
        shmc *a, *b;
        shmc_buffer *secret;
        shmc_channel *sender;

        START(.config = format("[Daemon]\nAdminGroup=%u\n[Heap open]\nMode=0666\n", getegid()));
        a = NEW_TENANT("a");
        b = NEW_TENANT("b");
        secret = kept(ALLOC(a, 100));
        PUBLISH(a, "model", 1);
        sender = open_end(a, NULL, SHMC_SEND);
        kept(ALLOC(admin, 100, .heap = "open"));

        ASSERT_IMPORT_FAILS(b, EXPORT(secret), -EACCES, "tenant b may not");
        ASSERT_FAILS(shmc_revoke(b, EXPORT(secret)), -EACCES, "only by its exporter");
        ASSERT_OPEN_FAILS(b, "model", -ENOENT);
        ASSERT(!strstr(shmc_last_error(), "tenant:a"), "%s", shmc_last_error());
        ASSERT_OPEN_FAILS(b, "model", -EACCES, .heap = "tenant:a@host");
        ASSERT_CHANNEL_FAILS(b, CHANNEL, -ENOENT, "", .flags = 0);
        ASSERT_ALLOC_FAILS(b, 1, -EACCES, "", .heap = "open");
        ASSERT_ALLOC_FAILS(b, 1, -EACCES, "", .heap = format("%u@host", geteuid()));
        ASSERT_ALLOC_FAILS(b, 1, -EACCES, "",
                           .heap = format("%u@host", tenant_info(admin, "a").uid));
        ASSERT_EQ(count_heaps(b), 1);
        ASSERT_EQ(count_clients(b), 1);
        ASSERT_EQ(count_buffers(b) + count_sets(b), 0);
        ASSERT(tenant_info(b, "b").name && !tenant_info(b, "a").name, "the list is wrong");

        assert_newest(connect_to(tenant_info(admin, "a").socket), NULL, "model", 1);
        assert_newest(admin, "tenant:a@host", "model", 1);
        shmc_channel_close(sender);
}

TEST(tenant_is_never_an_administrator) {
        const char *socket;
        shmc *a;

        START(.config = format("[Daemon]\nAdminGroup=%u\n", getegid()));
        a = NEW_TENANT("a");
        ASSERT(!daemon_status(a).is_administrator, "it is one");
        ASSERT_FAILS(shmc_heap_create(a, "mine", NULL), -EACCES, "administrators");
        ASSERT_FAILS(
                try_create_tenant(a, (struct msg_tenant_create){ .name = "a", "host=1T" }, &socket),
                -EACCES, "administrators");
        ASSERT_FAILS(inspect_remove_tenant(a, "a"), -EACCES, "administrators");
        ASSERT_FAILS(inspect_reload(a), -EACCES, "");
}

TEST(tenant_has_its_own_quota_and_limits) {
        struct daemon *d = START(.config = "[Limits]\nBuffers=2\n");
        shmc *a = NEW_TENANT("a", "host=4 MiB"), *b = NEW_TENANT("b");

        kept(ALLOC(a, 4 * MIB, .flags = SHMC_DEDICATED));
        ASSERT_ALLOC_FAILS(a, 1, -EDQUOT, "Quota=");
        daemon_wait_for_log(d, "user tenant:a): heap tenant:a@host");
        CREATE_TENANT(admin, "a", "host=8M");
        kept(ALLOC(a, 1));
        ASSERT_ALLOC_FAILS(a, 1, -EDQUOT, "user tenant:a would exceed the limit of 2 buffers");
        kept(ALLOC(b, 1));
        ASSERT_EQ(heap_info(b, NULL).max_size, heap_info(admin, NULL).max_size);
}

static int check_holders(const struct msg_set_row *row, const struct msg_holder holders[],
                         void *n) {
        for (size_t i = 0; i < row->n_listed; i++)
                *(size_t *)n += holders[i].pid != 0;
        return 0;
}

static int check_heap(const struct msg_heap *row, void *unused) {
        ASSERT(!*row->tenant && !*row->readers, "it names %s and %s", row->tenant, row->readers);
        return 0;
}

TEST(readers_share_one_heap, .n_loops = 2) {
        struct daemon *d = START(.config = _i ? "" : SHARED_HEAP, .split = true);
        shmc *loader, *a, *b, *other;
        shmc_set *sets[2];
        size_t n_named = 0;

        if (_i)
                CREATE_HEAP(admin, "base", .owner = "tenant:loader",
                            .readers = "tenant:a,tenant:b 61004");
        loader = NEW_TENANT("loader");
        a = NEW_TENANT("a");
        b = NEW_TENANT("b");
        other = NEW_TENANT("ab");
        PUBLISH(loader, "model", 1, .heap = "base");
        daemon_restart(d, SIGKILL);

        assert_sample(sets[0] = OPEN_VERSION(a, "model", .heap = "base"), 1);
        assert_sample(sets[1] = OPEN_VERSION(b, "model", .heap = "base"), 1);
        ASSERT_OPEN_FAILS(other, "model", -EACCES, .heap = "base");
        ASSERT_ALLOC_FAILS(a, 1, -EACCES, "Owner=", .heap = "base");
        ASSERT_FAILS(shmc_set_unlink(a, "base", "model"), -EACCES, "");
        ASSERT_OK(inspect_sets(a, "base", check_holders, &n_named));
        ASSERT_EQ(n_named, 1);
        ASSERT_OK(inspect_heap(a, "base", check_heap, NULL));
        shmc_set_close(sets[0]);
        shmc_set_close(sets[1]);

        assert_newest(connect_as(STRANGER), "base", "model", 1);
        ASSERT_OPEN_FAILS(connect_as(OWNER), "model", -EACCES, .heap = "base");
}

TEST(refusals_name_only_a_tenants_own_clients) {
        shmc *owner, *reader;
        shmc_channel *sender;
        uint64_t version;
        shmc_set *s;

        START(.model = SIM_CUDA,
              .config = "[Device cuda]\nUserAccess=all\n" SHARED_HEAP
                        "[Heap card]\nDevice=cuda:0\nOwner=tenant:loader\nReaders=tenant:a\n"
                        "TrustReaders=yes\n");
        owner = NEW_TENANT("loader", "host=4K cuda=64M");
        reader = NEW_TENANT("a", "cuda=64M");

        PUBLISH(owner, "model", 1, .heap = "card");
        s = OPEN_VERSION(reader, "model", .heap = "card");
        ASSERT_FAILS(inspect_park(owner, "card", "model", &version), -EBUSY,
                     "another user is using it");
        ASSERT_FAILS(inspect_park(admin, "card", "model", &version), -EBUSY,
                     "(user tenant:a) is using it");
        shmc_set_close(s);
        /* Its readers get this reason too, in listings and when they wait for room. */
        WAIT_UNTIL(inspect_park(admin, "card", "model", &version) == -EDQUOT);
        ASSERT_FAILS(inspect_park(admin, "card", "model", &version), -EDQUOT,
                     "the tenant's Quota=");
        ASSERT(!strstr(shmc_last_error(), "loader"), "%s", shmc_last_error());

        for (int i = 0; i < 2; i++) {
                shmc *first = i ? owner : admin;
                const char *who =
                        i ? format("pid %d (user tenant:loader)", getpid()) : "another user";

                s = OPEN_DRAFT(first, "model", .heap = "base", .flags = SHMC_BUILD);
                ASSERT_OPEN_FAILS(owner, "model", -EBUSY, .heap = "base", .flags = SHMC_BUILD);
                ASSERT(strstr(shmc_last_error(), who), "%s", shmc_last_error());
                shmc_set_close(s);
                sender = open_end(first, "base", SHMC_SEND);
                ASSERT_CHANNEL_FAILS(owner, CHANNEL, -EBUSY, who, .heap = "base",
                                     .flags = SHMC_SEND, .slot_size = SLOT_SIZE,
                                     .n_slots = N_SLOTS);
                shmc_channel_close(sender);
                WAIT_UNTIL(count_sets(first) == 1);
        }
}

TEST(reload_changes_the_readers) {
        struct daemon *d = START(.config = "[Heap base]\nReaders=tenant:*\n");
        shmc *a = NEW_TENANT("a");

        PUBLISH(admin, "model", 1, .heap = "base");
        assert_newest(a, "base", "model", 1);
        write_file(d->config_path, "[Heap base]\nReaders=tenant:*\nReaders=\nReaders=tenant:b\n");
        ASSERT_OK(inspect_reload(admin));
        ASSERT_OPEN_FAILS(a, "model", -EACCES, .heap = "base");
}

TEST(session_is_resumed_only_through_its_own_socket) {
        struct daemon *d = START(.split = true);
        const char *sockets[] = { CREATE_TENANT(admin, "a"), CREATE_TENANT(admin, "b"), d->socket };
        struct raw *first[ARRAY_SIZE(sockets)];

        for (size_t i = 0; i < ARRAY_SIZE(sockets); i++)
                first[i] = raw_connect(sockets[i]);
        daemon_restart(d, SIGKILL);
        for (size_t i = 0; i < ARRAY_SIZE(sockets); i++) {
                struct msg_welcome old = first[i]->welcome;

                /* Its own comes last, so that the session is still away for the others. */
                for (size_t step = 1; step <= ARRAY_SIZE(sockets); step++) {
                        size_t through = (i + step) % ARRAY_SIZE(sockets);
                        struct raw *raw = raw_open(sockets[through]);

                        ASSERT_EQ(raw_hello(raw, RAW_VERSIONS,
                                            (struct msg_hello){ old.session, old.secret, "again" }),
                                  0);
                        ASSERT_EQ(raw->welcome.session == old.session, through == i);
                        raw_close(raw);
                }
                raw_close(first[i]);
        }
}

static void hold_inherited(struct child *parent, void *argument) {
        meet(parent);
        linger();
}

TEST(forked_child_is_its_tenants) {
        shmc *a;
        shmc_buffer *b;
        struct child *child;

        START(.config = "");
        a = CONNECT(.address = CREATE_TENANT(admin, "a"));
        b = ALLOC(a, 100);
        child = child_start(hold_inherited, NULL);
        meet(child);
        shmc_release(b);
        shmc_disconnect(a);
        WAIT_UNTIL(tenant_info(admin, "a").n_clients == 1);
        ASSERT_EQ(tenant_info(admin, "a").used, 100);
        ASSERT_FAILS(inspect_remove_tenant(admin, "a"), -EBUSY, "has clients");
        child_kill(child);
        WAIT_UNTIL(tenant_info(admin, "a").used == 0);
}

static void connect_in_vain(struct child *parent, void *argument) {
        shmc *c;

        ASSERT_FAILS(shmc_connect(NULL, &c), -EACCES, "has given a tenant");
}

TEST(real_uid_cannot_pass_for_a_tenant) {
        struct identity early = { .uid = PROTO_TENANT_UID_FIRST };
        shmc *real, *a;
        shmc_buffer *b;

        START(.config = format("[Heap numbered]\nOwner=%u\n", PROTO_TENANT_UID_FIRST + 1));
        real = connect_as(early);
        b = kept(ALLOC(real, 100));
        a = NEW_TENANT("a");
        ASSERT_EQ(tenant_info(admin, "a").uid, early.uid + 1);
        ASSERT_IMPORT_FAILS(a, EXPORT(b), -EACCES, "");
        ASSERT_ALLOC_FAILS(a, 1, -EACCES, "", .heap = "numbered");
        child_join(
                child_start_as((struct identity){ .uid = early.uid + 1 }, connect_in_vain, NULL));
}

static void fill_own_heap(struct child *parent, void *cgroup) {
        shmc *c;

        cgroup_enter(cgroup);
        c = CONNECT();
        memset(shmc_buffer_address(ALLOC(c, 96 * MIB)), 1, 96 * MIB);
}

TEST(keeper_pays_for_a_tenants_pages) {
        const char *daemon = cgroup_new(NULL, 0), *client = cgroup_new(NULL, 48 * MIB);

        IN_CGROUP(daemon, START(.config = ""));
        setenv("SHMD_SOCKET", CREATE_TENANT(admin, "a"), 1);
        child_join(child_start(fill_own_heap, (void *)client));
        ASSERT(cgroup_peak(daemon) >= 96 * MIB, "the keeper has not paid");
}

static const struct {
        const char *model, *cards[2], *visible;
} kinds[] = {
        { SIM_CUDA, { "cuda:0", "cuda:1" }, "CUDA_VISIBLE_DEVICES" },
        { "910b", { "ascend:0", "ascend:1" }, "ASCEND_RT_VISIBLE_DEVICES" },
};

TEST(tenant_has_memory_only_on_its_devices, .n_loops = ARRAY_SIZE(kinds)) {
        const char *const *cards = kinds[_i].cards;
        shmc *a, *plain;

        START(.model = kinds[_i].model,
              .config = "[Device cuda]\nUserAccess=all\n[Device ascend]\nUserAccess=all\n");
        a = NEW_TENANT("a", format("%s=4M", cards[0]));
        plain = NEW_TENANT("plain");
        CREATE_HEAP(admin, "elsewhere", .device = cards[1], .owner = "tenant:a");
        ASSERT_FAILS(
                shmc_heap_create(admin, "read",
                                 SHMC_OPTIONS(heap, .device = cards[0], .readers = "tenant:*")),
                -EOPNOTSUPP, "TrustReaders=");

        kept(ALLOC(a, MIB, .heap = format("@%s", cards[0])));
        PUBLISH(plain, "model", 1);
        CREATE_HEAP(admin, "empty", .readers = "tenant:*");
        ASSERT_OPEN_FAILS(plain, "model", -ENOENT, .heap = "empty");
        ASSERT_CONTAINS(shmc_last_error(), "but heap tenant:plain@host has");
        ASSERT_ALLOC_FAILS(a, 8 * MIB, -EDQUOT, "", .heap = format("@%s", cards[0]));
        ASSERT_ALLOC_FAILS(a, 1, -EACCES, "no quota on", .heap = format("@%s", cards[1]));
        ASSERT_ALLOC_FAILS(a, 1, -EACCES, "no quota on", .heap = "elsewhere");
        ASSERT_ALLOC_FAILS(a, 1, -EACCES, "no quota on host");
        ASSERT_ALLOC_FAILS(plain, 1, -EACCES, "no quota on", .heap = format("@%s", cards[0]));
}

TEST(tenant_keeps_nothing_on_a_card_that_it_cannot_map, .n_loops = ARRAY_SIZE(kinds)) {
        const char *const *cards = kinds[_i].cards;
        const char *seen = format("@%.*slocal:0", (int)strlen(cards[0]) - 1, cards[0]), *hidden;
        shmc *a;

        START(.model = kinds[_i].model,
              .config = "[Device cuda]\nUserAccess=all\n[Device ascend]\nUserAccess=all\n");
        a = NEW_TENANT("a", "cuda=50% ascend=50%");
        setenv(kinds[_i].visible, "1", 1);
        kept(ALLOC(a, 1, .heap = seen, .flags = SHMC_NO_MAP));
        kept(ALLOC(a, 1, .heap = seen));
        hidden = format("@%s", cards[strcmp(heap_info(a, seen).device, cards[0]) == 0]);
        ASSERT_ALLOC_FAILS(a, 1, -ENODEV, "", .heap = hidden);
        ASSERT_EQ(heap_info(a, hidden).n_buffers, 0);
}

static void allocate_on_the_card(struct child *parent, void *is_admitted) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        shmc *c = CONNECT();

        for (int i = 0; i < 2; i++) {
                ASSERT_EQ(shmc_heap_get_info(c, "@cuda:0", &info), is_admitted ? 0 : -EACCES);
                meet(parent);
                meet(parent);
        }
}

static const char *folder_of(const char *socket) {
        return format("%.*s", (int)(strrchr(socket, '/') - socket), socket);
}

/* Root's, since nobody else can enter the tenants' folder to mount a part of it. */
static struct child *start_pod(const char *socket, struct identity identity,
                               child_function *function, void *argument) {
        return start_container((struct container){ .identity = identity,
                                                   .namespaces = CLONE_NEWPID | CLONE_NEWNS |
                                                                 CLONE_NEWIPC | CLONE_NEWNET,
                                                   .folder = folder_of(socket),
                                                   .function = function,
                                                   .argument = argument });
}

TEST(cards_node_judges_each_process_of_a_tenant, .n_loops = 2) {
        const char *node = format("%s/node", test_folder());
        struct daemon *d;
        struct child *pod;

        test_needs_root();
        write_file(node, "");
        ASSERT_SYS(chown(node, OWNER.uid, TEAM_GID));
        ASSERT_SYS(chmod(node, 0600));
        d = START(.model = SIM_CUDA, .config = format("[Device cuda]\nDeviceNode=%s\n", node),
                  .split = true);
        pod = start_pod(CREATE_TENANT(admin, "a", "cuda=1G"), _i ? OWNER : STRANGER,
                        allocate_on_the_card, _i ? &_i : NULL);
        for (int i = 0; i < 2; i++) {
                meet(pod);
                daemon_restart(d, SIGKILL);
                meet(pod);
        }
        child_join(pod);
}

static void publish_model(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        ASSERT_OPEN_FAILS(c, "model", -ENOENT);
        PUBLISH(c, "model", *(int *)argument);
}

static void read_across_a_stop(struct child *parent, void *argument) {
        shmc *c = CONNECT();

        assert_newest(c, NULL, "model", 1);
        meet(parent);
        meet(parent);
        ASSERT_OPEN_FAILS(c, "model", -ENOENT);
        ASSERT_EQ(heap_info(CONNECT(), NULL).max_size, 64 * MIB);
}

static void reach_in_vain(struct child *parent, void *socket) {
        shmc *c;

        ASSERT_FAILS(shmc_connect(SHMC_OPTIONS(connect, .address = socket), &c), -EACCES, "");
}

TEST(containers_are_known_by_the_folder_that_they_mount) {
        struct daemon *d = START(.split = true);
        const char *a = CREATE_TENANT(admin, "a", "host=64M"), *b = CREATE_TENANT(admin, "b");
        struct child *reader;

        child_join(start_pod(a, OWNER, publish_model, &(int){ 1 }));
        child_join(start_pod(b, OWNER, publish_model, &(int){ 2 }));
        child_join(child_start_as(OWNER, reach_in_vain, (void *)a));

        reader = start_pod(a, STRANGER, read_across_a_stop, NULL);
        meet(reader);
        daemon_stop(d);
        daemon_start(d);
        meet(reader);
        child_join(reader);
}
