/* SPDX-License-Identifier: MIT */

/* Giving each request a tag, matching the replies, and repeating requests after a restart. */

#include <stdio.h>
#include <string.h>

#include "client/lib/request/call.h"
#include "client/lib/request/card-proof.h"
#include "client/lib/request/notice.h"
#include "proto/tenants.h"

#define PROOFS_MAX 8 /* one is enough, unless the front end restarts meanwhile */

/* It is written anew for each sending, since the session may have changed. */
static void put_start(struct wire *wire, const struct call *call, uint64_t n_notices) {
        uint32_t length = (uint32_t)call->out.position - PACKET_HEADER_SIZE;

        packet_header_fields(wire, &(struct packet_header){ call->tag, call->type, length });
        wire_put(wire, msg_request, .sequence = call->sequence, .n_notices = n_notices,
                 .wait_usec = call->wait_until ? usec_until(call->wait_until, now_usec()) : 0);
}

struct call call_new(shmc *c, uint16_t type) {
        struct call call = { .c = c, .type = type, .out = WIRE_WRITER };

        put_start(&call.out, &call, 0);
        return call;
}

static int transmit(shmc *c, struct call *call, struct error *error) {
        struct wire start = wire_writer(call->out.data, call->out.position);

        put_start(&start, call, c->n_notices);
        if (link_send(c, call->out.data, call->out.position) < 0)
                return fail_oom(error);
        call->epoch = c->epoch;
        c->slots[call->tag].awaited_on = c->socket_number;
        return 0;
}

static void repeat_all(shmc *c) {
        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++) {
                struct call *call = c->slots[tag].call;

                if (call && call->waiter.error && call->waiter.error->code == 0 && !call->answered)
                        transmit(c, call, call->waiter.error);
        }
}

static bool wants_proof(struct call *call, struct wire reply) {
        struct msg_result result;

        if (call->type == PACKET_PROVE_CARD || wire_record(&reply, msg_result, &result) < 0 ||
            result.code != PROTO_ERROR_UNPROVED)
                return false;
        snprintf(call->unproved, sizeof(call->unproved), "%.*s", (int)strcspn(result.text, " "),
                 result.text);
        return *call->unproved;
}

/* Unless the request will be needed again, the reply is copied into its place. */
static int keep_reply(struct call *call, struct received *packet, struct error *error) {
        if (packet->header.type != call->type)
                return library_fail_reply(error);
        if (wants_proof(call, packet->payload))
                return 0;
        call->out.position = 0;
        wire_raw(&call->out, packet->payload.data, packet->header.length);
        if (call->out.error)
                return fail_oom(error);
        call->in = wire_reader(call->out.data, packet->header.length);
        call->fds = packet->fds;
        packet->fds = (struct packet_fds){};
        return 0;
}

static void take_reply(shmc *c, struct received *packet) {
        struct slot *slot = &c->slots[packet->header.tag <= PROTO_TAG_MAX ? packet->header.tag : 0];
        struct call *call = slot->awaited_on == c->socket_number ? slot->call : NULL;
        struct waiter *waiter = call && call->waiter.error ? &call->waiter : NULL;

        slot->awaited_on = 0;
        wait_note_reply(c, waiter);
        if (waiter)
                call->answered = keep_reply(call, packet, waiter->error) >= 0;
}

void calls_init(shmc *c) {
        c->on_link_up = repeat_all;
        c->on_reply = take_reply;
}

/* Its call was given up, and the reply may still come. */
static bool is_abandoned(const shmc *c, size_t tag) {
        return !c->slots[tag].call && c->slots[tag].awaited_on == c->socket_number;
}

static bool none_is_abandoned(const shmc *c, const struct waiter *waiter) {
        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++)
                if (is_abandoned(c, tag))
                        return false;
        return true;
}

/* The lowest free one, so that the daemon has few receipts to keep. */
static int take_tag(shmc *c, struct call *call, struct error *error) {
        int r;

        do {
                for (uint16_t tag = 1; tag <= PROTO_TAG_MAX; tag++)
                        if (!c->slots[tag].call && !is_abandoned(c, tag)) {
                                c->slots[tag].call = call;
                                call->tag = tag;
                                call->sequence = ++c->next_sequence;
                                return 0;
                        }
                if (none_is_abandoned(c, NULL))
                        return fail(error, -E2BIG,
                                    "a connection can have %d calls in progress: open another",
                                    PROTO_TAG_MAX);

                /* Their replies will not come on a new socket, which frees their tags. */
                shutdown(c->stream.fd, SHUT_RDWR);
                r = wait_until_done(c, &(struct waiter){ .is_done = none_is_abandoned }, error);
        } while (r >= 0);
        return r;
}

static bool is_answered(const shmc *c, const struct waiter *waiter) {
        return CONTAINER_OF(waiter, struct call, waiter)->answered;
}

static int exchange(shmc *c, struct call *call, struct error *error) {
        LOCKED(&c->lock);
        int r = take_tag(c, call, error);

        if (r >= 0 && c->state == LINK_UP)
                r = transmit(c, call, error);
        call->waiter.is_done = is_answered;
        return r < 0 ? r : wait_until_done(c, &call->waiter, error);
}

static void cancel(struct call *call, bool keep_grant) {
        NOTICE(call->c, call->epoch, PACKET_CANCEL, msg_cancel, call->tag, call->sequence,
               keep_grant);
}

/* Returns 1 if the card that the call names has to be proved first. */
static int run_once(struct call *call, struct error *error) {
        int r = connection_check(call->c, error);

        if (r < 0)
                return r;
        if (call->out.error == -ENOMEM)
                return fail_oom(error);
        if (call->out.error || call->out.position > PACKET_HEADER_SIZE + PACKET_PAYLOAD_MAX)
                return fail(error, -E2BIG, "the request is too long");

        r = exchange(call->c, call, error);
        if (r >= 0 && *call->unproved)
                return 1;
        if (r >= 0)
                r = proto_read_result(&call->in, error);
        else if (call->epoch != 0)
                cancel(call, false);
        call->succeeded = r >= 0;
        return r;
}

static int prove_card(shmc *c, const char *device, struct error *error) {
        for (int i = 0; i < PROOFS_MAX; i++) {
                CALL(call, c, PACKET_PROVE_CARD);
                struct msg_number number;
                int r;

                wire_put(&call.out, msg_text, device);
                r = run_once(&call, error);
                if (r < 0)
                        return r;
                if (wire_record(&call.in, msg_number, &number) < 0)
                        return library_fail_reply(error);
                if (number.value == 0)
                        return 0;
                if (call.fds.n_fds == 0)
                        return call.fds.lost ? library_fail_descriptor(-EMFILE, error)
                                             : library_fail_reply(error);
                r = card_proof_send(packet_fds_take(&call.fds, 0), device, number.value, error);
                if (r < 0)
                        return r;
        }
        return fail(error, -ENODEV, "shmd has not taken the proof that this process can open %s",
                    device);
}

static void give_up_tag(struct call *call) {
        if (call->tag != 0) {
                LOCKED(&call->c->lock);

                call->c->slots[call->tag].call = NULL;
                call->tag = 0;
        }
}

int call_run(struct call *call, struct error *error) {
        int r;

        while ((r = run_once(call, error)) > 0) {
                give_up_tag(call);
                r = prove_card(call->c, call->unproved, error);
                if (r < 0)
                        return r;
                *call->unproved = '\0';
                call->answered = false;
                call->epoch = 0;
        }
        return r;
}

int call_bare(shmc *c, uint16_t type, struct error *error) {
        CALL(call, c, type);

        return call_run(&call, error);
}

void call_undo(struct call *call, bool keep_grant) {
        if (call->succeeded)
                cancel(call, keep_grant);
}

/* The tag is held until now, because its next use tells the daemon that this call is final. */
void call_end(struct call *call) {
        give_up_tag(call);
        wire_deinit(&call->out);
        packet_fds_deinit(&call->fds);
}
