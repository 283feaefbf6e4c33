/* SPDX-License-Identifier: MIT */

/* A tenant's process gets memory only on the cards whose nodes it can open. The simulators need no
 * nodes, so each test has a /dev of its own, in which harmless devices stand in for them. */

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "tests/isolation/users.h"
#include "tests/support/channels.h"
#include "tests/support/tenants.h"

#define GIVEN "/dev/nvidia2" /* of cuda:0 */
#define OTHER "/dev/nvidia3" /* of cuda:1 */

static shmc *admin;
static const char *tenant;

static void make_node(const char *path, unsigned minor) {
        ASSERT_SYS(mknod(path, S_IFCHR | 0666, makedev(1, minor)));
}

static void enter_empty_dev(void) {
        test_needs_root();
        if (unshare(CLONE_NEWNS) < 0)
                test_skip("cannot make a mount namespace");
        ASSERT_SYS(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
        ASSERT_SYS(mount("none", "/dev", "tmpfs", 0, NULL));
        if (mknod("/dev/null", S_IFCHR | 0666, makedev(1, 3)) < 0)
                test_skip("cannot make a device node");
}

static struct daemon *start(const char *config) {
        struct daemon *d;

        enter_empty_dev();
        make_node(GIVEN, 5);
        make_node(OTHER, 7);
        d = DAEMON_START(.model = SIM_CUDA, .config = config, .split = true);
        admin = connect_to(d->socket);
        tenant = CREATE_TENANT(admin, "a", "host=64M cuda=64M");
        return d;
}

/* As in a container that has it under another name. */
static void keep_only_first_card(void) {
        enter_empty_dev();
        make_node(OTHER, 5);
}

static int try_alloc(struct raw *raw, const char *card) {
        struct msg_alloc options = { .heap = format("@%s", card), .flags = PROTO_NO_MAP };

        return raw_call(raw, alloc_request(raw, 1, options, 1, 1));
}

/* Returns the checker's socket, or -1 if no proof is wanted. */
static int ask_to_prove(struct raw *raw, const char *card) {
        struct packet *request = raw_request(raw, PACKET_PROVE_CARD, 1);

        wire_put(&request->wire, msg_text, card);
        ASSERT_EQ(raw_call(raw, request), 0);
        return packet_fds_take(&raw->reply.fds, 0);
}

static bool is_accepted(struct raw *raw, const char *card, const char *path, int flags) {
        struct packet *packet = packet_new(PACKET_PROVE_CARD, 0);
        CLEANUP_CLOSE int next = -1;
        struct stream stream;

        stream_init(&stream, ASSERT_SYS(ask_to_prove(raw, card)), false);
        packet->fds.fds[packet->fds.n_fds++] = ASSERT_SYS(open(path, flags | O_CLOEXEC));
        ASSERT_EQ(packet_seal(packet), 0);
        stream_queue(&stream, packet);
        ASSERT_EQ(stream_flush(&stream, 1), 1);
        stream_deinit(&stream);
        next = ask_to_prove(raw, card);
        ASSERT_EQ(try_alloc(raw, card), next < 0 ? 0 : PROTO_ERROR_UNPROVED);
        return next < 0;
}

TEST(only_the_open_node_proves_a_card) {
        const char *file = format("%s/file", test_folder()), *card = "cuda:0";
        struct raw *raw, *second;

        start("");
        write_file(file, "");
        raw = raw_connect(tenant);
        ASSERT_EQ(try_alloc(raw, card), PROTO_ERROR_UNPROVED);
        ASSERT(!is_accepted(raw, card, OTHER, O_RDWR), "another card's node has done");
        ASSERT(!is_accepted(raw, card, file, O_RDWR), "a plain file has done");
        ASSERT(!is_accepted(raw, card, GIVEN, O_PATH | O_RDWR), "its mere path has done");
        ASSERT(!is_accepted(raw, card, GIVEN, O_RDONLY), "reading has done");
        ASSERT_EQ(heap_info(admin, format("tenant:a@%s", card)).reserved, 0);
        ASSERT(is_accepted(raw, card, GIVEN, O_RDWR), "the right proof was refused");

        ASSERT_EQ(try_alloc(raw, "cuda:1"), PROTO_ERROR_UNPROVED);
        second = raw_connect(tenant);
        ASSERT_EQ(try_alloc(second, card), PROTO_ERROR_UNPROVED);
        raw_close(second);
        raw_close(raw);
}

TEST(library_proves_the_cards_that_it_has_and_gets_nothing_on_others) {
        struct daemon *d = start("");
        const char *given = "@cuda:0", *other = "@cuda:1";
        shmc *c;

        keep_only_first_card();
        /* On a new connection each, so that each kind of call has to prove it. */
        PUBLISH(connect_to(tenant), "model", 1, .heap = given);
        shmc_channel_close(open_end(connect_to(tenant), given, SHMC_SEND));
        c = connect_to(tenant);
        kept(ALLOC(c, 1, .heap = given));
        daemon_restart(d, SIGKILL);
        kept(ALLOC(c, 1, .heap = given));
        ASSERT_EQ(daemon_status(admin).n_refusals[PROTO_REFUSAL_OTHER], 0);

        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "cannot open", .heap = other);
        ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "cannot open", .heap = other, .flags = SHMC_NO_MAP);
        ASSERT_CHANNEL_FAILS(c, CHANNEL, -ENODEV, "cannot open", .heap = other, .flags = SHMC_SEND,
                             .slot_size = SLOT_SIZE, .n_slots = N_SLOTS);
        ASSERT_EQ(heap_info(c, other).reserved, 0);
}

/* The host has it for root alone. A runtime may give the container's to the pod's user. */
TEST(containers_node_decides_and_not_the_hosts, .n_loops = 2) {
        struct daemon *d = start("");
        shmc *c;

        ASSERT_SYS(chmod(GIVEN, 0600));
        daemon_restart(d, SIGTERM);
        enter_empty_dev();
        make_node(GIVEN, 5);
        ASSERT_SYS(chmod(GIVEN, 0600));
        ASSERT_SYS(chown(GIVEN, _i ? STRANGER.uid : 0, 0));
        ASSERT_SYS(mkdir("/dev/pod", 0755));
        ASSERT_SYS(mount(dirname(format("%s", tenant)), "/dev/pod", NULL, MS_BIND, NULL));

        act_as(STRANGER);
        c = connect_to("/dev/pod/shmd.sock");
        if (_i)
                kept(ALLOC(c, 1, .heap = "@cuda:0", .flags = SHMC_NO_MAP));
        else
                ASSERT_ALLOC_FAILS(c, 1, -ENODEV, "Permission denied", .heap = "@cuda:0",
                                   .flags = SHMC_NO_MAP);
        act_as_root();
}

TEST(missing_node_admits_not_even_a_tenants_root_until_it_is_there) {
        struct daemon *d = start("");
        struct raw *raw;

        ASSERT_SYS(unlink(GIVEN));
        daemon_restart(d, SIGTERM);
        raw = raw_connect(tenant);
        ASSERT_EQ(try_alloc(raw, "cuda:0"), -EACCES);

        make_node(GIVEN, 5);
        ASSERT_OK(inspect_reload(admin));
        WAIT_UNTIL(try_alloc(raw, "cuda:0") == PROTO_ERROR_UNPROVED);
        ASSERT(is_accepted(raw, "cuda:0", GIVEN, O_RDWR), "the right proof was refused");
        raw_close(raw);
}

TEST(parked_set_comes_back_only_for_who_can_open_its_card, .n_loops = 2) {
        const char *heap;
        uint64_t version;
        shmc *c;

        start("");
        heap = _i ? "@cuda:0" : "@cuda:1";
        c = connect_to(tenant);
        PUBLISH(c, "model", 1, .heap = heap);
        ASSERT_OK(inspect_park(c, heap, "model", &version));
        WAIT_UNTIL(heap_info(c, heap).reserved == 0);
        keep_only_first_card();
        if (_i) {
                assert_newest(connect_to(tenant), heap, "model", 1);
        } else {
                ASSERT_OPEN_FAILS(connect_to(tenant), "model", -ENODEV, .heap = heap);
                ASSERT_EQ(heap_info(c, heap).reserved, 0);
        }
}

TEST(named_node_decides_who_brings_a_parked_set_back, .n_loops = 2) {
        struct daemon *d = start("[Device cuda]\nDeviceNode=" GIVEN "\n[Heap base]\nDevice=cuda:0\n"
                                 "Readers=tenant:a\nTrustReaders=yes\n");
        const char *heap = "base";
        shmc_set *s;
        shmc *c;

        PUBLISH(admin, "model", 1, .heap = heap);
        ASSERT_OK(inspect_park(admin, heap, "model", &(uint64_t){ 0 }));
        WAIT_UNTIL(heap_info(admin, heap).reserved == 0);
        ASSERT_SYS(chmod(GIVEN, _i ? 0666 : 0600));
        daemon_restart(d, SIGTERM);
        ASSERT_SYS(mkdir("/dev/pod", 0755));
        ASSERT_SYS(mount(dirname(format("%s", tenant)), "/dev/pod", NULL, MS_BIND, NULL));

        act_as(STRANGER);
        c = connect_to("/dev/pod/shmd.sock");
        /* Whether the simulator lets this user map it is beside the point. */
        if (shmc_set_open(c, "model", SHMC_OPTIONS(set, .heap = heap), &s) == 0)
                shmc_set_close(s);
        else if (!_i)
                ASSERT_CONTAINS(shmc_last_error(), "could not open " GIVEN);
        act_as_root();
        ASSERT_EQ(heap_info(admin, heap).reserved > 0, _i);
}

TEST(batch_of_imports_proves_the_card_of_a_parked_set) {
        const char *heap = "@cuda:0", *tokens[2];
        shmc_buffer *buffers[2];
        uint64_t version;
        shmc_set *s;
        shmc *c;

        start("");
        c = connect_to(tenant);
        PUBLISH(c, "model", 1, .heap = heap);
        s = OPEN_VERSION(c, "model", .heap = heap, .flags = SHMC_NO_MAP);
        ASSERT_OK(inspect_park(c, heap, "model", &version));
        tokens[0] = EXPORT(buffer_of(s, "weight"));
        tokens[1] = EXPORT(buffer_of(s, "bias"));
        ASSERT_OK(shmc_import_many(connect_to(tenant), 2, tokens, NULL, buffers));
        shmc_release(buffers[0]);
        shmc_release(buffers[1]);
        shmc_set_close(s);
}

TEST(silent_prover_holds_up_no_other_tenant) {
        const char *card = "cuda:0", *second;
        struct raw *silent, *raw;
        int socket;

        start("");
        second = CREATE_TENANT(admin, "b", "cuda=64M");
        silent = raw_connect(tenant);
        socket = ASSERT_SYS(ask_to_prove(silent, card));
        raw = raw_connect(second);
        ASSERT(is_accepted(raw, card, GIVEN, O_RDWR), "the right proof was refused");
        ASSERT_EQ(poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, 0), 0);
        close(socket);
        raw_close(raw);
        raw_close(silent);
}

TEST(no_proof_is_asked_where_the_administrator_says_so, .n_loops = 2) {
        struct raw *raw;

        start(_i ? "[Device cuda]\nUserAccess=all\n" : "[Device cuda]\nDeviceNode=/dev/null\n");
        raw = raw_connect(tenant);
        ASSERT_EQ(try_alloc(raw, "cuda:0"), 0);
        raw_close(raw);
}
