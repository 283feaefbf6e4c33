/* SPDX-License-Identifier: MIT */
#include <sys/socket.h>

#include "base/clock.h"
#include "daemon/model/set-rules.h"
#include "tests/fuzz/script.h"

#define STEPS_MAX 64
/* Beyond this, an input only gets slow. */
#define OBJECTS_MAX 4096

static void send_bytes(int fd, const void *bytes, size_t size) {
        send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void take_reply(struct peer *peer, struct received *reply) {
        struct msg_versions versions;
        struct msg_result result;

        if (reply->header.length == 0) {
                REQUIRE(reply->header.type == PACKET_PING);
                return;
        }
        /* A second greeting is an unknown request, and its refusal starts like any other. */
        if (reply->header.type == PACKET_HELLO) {
                struct wire rest = reply->payload;

                msg_versions_fields(&rest, &versions);
                if (versions.magic == PROTO_MAGIC)
                        reply->payload = rest;
        }

        REQUIRE(wire_record(&reply->payload, msg_result, &result) == 0);
        REQUIRE(wire_count_records(&reply->payload) >= 0);
        if (result.code != 0) {
                REQUIRE_SENTENCE(result.code, result.text);
                REQUIRE(!wire_has_more(&reply->payload) && reply->fds.n_fds == 0);
        } else if (reply->header.type == PACKET_HELLO) {
                REQUIRE(wire_record(&reply->payload, msg_welcome, &peer->welcome) == 0);
                if (reply->fds.n_fds > 0) {
                        closep(&peer->lifeline);
                        peer->lifeline = packet_fds_take(&reply->fds, 0);
                        peer->n_notices = 0;
                }
        }
}

static bool listen_to_server(struct peer *peer) {
        struct received reply;
        int r;

        if (peer->stream.fd < 0 || peer->is_deaf)
                return false;
        r = stream_fill(&peer->stream);
        if (r < 0)
                stream_deinit(&peer->stream);
        if (r <= 0)
                return r < 0;
        while ((r = stream_next(&peer->stream, &reply)) > 0) {
                take_reply(peer, &reply);
                received_deinit(&reply);
        }
        REQUIRE(r == 0);
        return true;
}

static void run_until_quiet(struct script *script) {
        for (bool heard = true; heard;) {
                rig_run(&script->rig);
                heard = false;
                for (size_t i = 0; i < SCRIPT_N_PEERS; i++)
                        heard |= listen_to_server(&script->peers[i]);
        }
}

static void open_socket(struct script *script, struct peer *peer) {
        int pair[2];

        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0);
        stream_deinit(&peer->stream);
        stream_init(&peer->stream, pair[0], true);
        rig_accept(&script->rig, pair[1], peer->user);
}

/* @damage may be NULL. */
static void greet(struct script *script, struct peer *peer, struct msg_welcome resumed,
                  struct input *damage) {
        CLEANUP(packet_freep)
        struct packet *hello = proto_greeting(PROTO_MAGIC, PROTO_VERSION, 1, NULL);

        REQUIRE(hello);
        wire_put(&hello->wire, msg_hello, resumed.session, resumed.secret, "peer");
        REQUIRE(packet_seal(hello) == 0);
        if (damage)
                take_damage(damage, hello->wire.data, hello->wire.position);
        open_socket(script, peer);
        send_bytes(peer->stream.fd, hello->wire.data, hello->wire.position);
        run_until_quiet(script);
}

static void end_peer(struct peer *peer) {
        stream_deinit(&peer->stream);
        closep(&peer->lifeline);
        peer->last = packet_free(peer->last);
        peer->welcome = (struct msg_welcome){};
}

static void send_request(struct script *script, struct peer *peer, struct input *input,
                         bool repeats) {
        if (peer->stream.fd < 0)
                greet(script, peer, peer->welcome, NULL);
        if (!repeats || !peer->last) {
                packet_free(peer->last);
                peer->last = shape_request(input, &script->rig.server->model, peer);
        }
        send_bytes(peer->stream.fd, peer->last->wire.data, peer->last->wire.position);
}

static void send_notice(struct script *script, struct peer *peer, struct input *input) {
        struct packet *notice = shape_notice(input, &script->rig.server->model, peer);

        send_bytes(peer->lifeline, notice->wire.data, notice->wire.position);
        packet_free(notice);
}

static void misbehave(struct script *script, struct peer *peer, struct input *input) {
        unsigned choice = take_byte(input) % 8;
        struct input bytes = take_bytes(input, choice < 2 ? take_byte(input) : 0);

        if (choice < 2)
                send_bytes(choice == 0 ? peer->stream.fd : peer->lifeline, bytes.data, bytes.size);
        else if (choice == 2)
                open_socket(script, peer);
        else if (choice == 3)
                greet(script, peer, script->peers[take_byte(input) % SCRIPT_N_PEERS].welcome,
                      take_chance(input, 2) ? input : NULL);
        else if (choice == 4)
                peer->is_deaf = !peer->is_deaf;
        else if (choice == 5)
                stream_deinit(&peer->stream);
        else if (choice == 6)
                closep(&peer->lifeline);
        else
                end_peer(peer);
}

static void change_world(struct rig *rig, struct input *input) {
        static const uint64_t times[] = { 1000, 150000, 3 * USEC_PER_SEC, 4000 * USEC_PER_SEC };
        static const int failures[] = { -ENOMEM, -EIO, -EMFILE };

        switch (take_byte(input) % 9) {
        case 0:
                rig_pass_time(TAKE_ONE_OF(input, times));
                break;
        case 1:
                rig->keeper.stalled = !rig->keeper.stalled;
                break;
        case 2:
                rig->keeper.next_failure = TAKE_ONE_OF(input, failures);
                break;
        case 3:
                rig->keeper.damages_canaries = !rig->keeper.damages_canaries;
                break;
        case 4:
                stand_in_finish_opening(&rig->keeper, !take_chance(input, 4));
                break;
        case 5:
                rig_reload(rig, rig_config(take_byte(input)));
                break;
        case 6:
                rig_restart(rig);
                break;
        case 7: /* as if most of the saved state were outdated */
                state_begin_successor(&rig->server->state);
                break;
        default: /* with whatever is under way */
                rig_kill(rig);
                rig_start(rig);
        }
}

static bool may_go_on(const struct server *server) {
        return server && server->model.buffers.n_nodes + server->model.tokens.n_nodes < OBJECTS_MAX;
}

void script_play(struct script *script, struct input input) {
        for (size_t i = 0; i < STEPS_MAX && input.size > 0 && may_go_on(script->rig.server); i++) {
                struct peer *peer = &script->peers[take_byte(&input) % SCRIPT_N_PEERS];
                unsigned choice = take_byte(&input), action = choice % 16;

                if (action < 10)
                        send_request(script, peer, &input, action == 9);
                else if (action < 13)
                        send_notice(script, peer, &input);
                else if (action == 13)
                        misbehave(script, peer, &input);
                else
                        change_world(&script->rig, &input);
                /* Otherwise this step and the next arrive together. */
                if (choice < 224)
                        run_until_quiet(script);
        }
        run_until_quiet(script);
        if (script->rig.server && !script->rig.state_is_forged)
                rig_require_saved(&script->rig);
}

void script_init(struct script *script, const struct config *config) {
        rig_init(&script->rig, config);
        for (unsigned i = 0; i < SCRIPT_N_PEERS; i++) {
                script->peers[i] = (struct peer){ .user = i, .lifeline = -1 };
                stream_init(&script->peers[i].stream, -1, true);
        }
}

static void require_nothing_left(struct rig *rig) {
        struct model *model = &rig->server->model;

        REQUIRE(model->sessions.n_nodes == 0 && model->receipts.n_nodes == 0);
        REQUIRE(model->buffers.n_nodes == 0 && model->segments.n_nodes == 0);
        REQUIRE(rig->keeper.segments.n_nodes == 0 && rig->keeper.clients.n_nodes == 0);
        TREE_FOREACH (struct device, device, &model->devices)
                REQUIRE(device->reserved == 0 && device->dying == 0);
        TREE_FOREACH (struct heap, heap, &model->heaps)
                REQUIRE(heap->reserved == 0 && heap->used == 0 && !heap->removed);
}

static void unlink_set(struct model *model, struct set *set) {
        const struct session root = { .user = &(struct user){}, .identity.privileged = true };
        struct error error;

        REQUIRE(set_unlink(model, &root, set->heap, set->name, &error) == 0);
}

void script_deinit(struct script *script) {
        struct rig *rig = &script->rig;

        rig->keeper.stalled = false;
        rig->keeper.next_failure = 0;
        for (size_t i = 0; i < SCRIPT_N_PEERS; i++)
                end_peer(&script->peers[i]);
        rig_run(rig);

        if (rig->server) {
                struct model *model = &rig->server->model;

                while (model->tokens.root)
                        token_remove(model, TREE_FROM(&model->tokens, 0, struct token));
                while (model->versions.root && !rig->state_is_forged)
                        unlink_set(model, TREE_FROM(&model->versions, 0, struct version)->set);
                rig_run(rig);
                rig_pass_time(60 * USEC_PER_SEC);
                rig_run(rig);
                if (!rig->state_is_forged)
                        require_nothing_left(rig);
        }
        rig_deinit(rig);
}
