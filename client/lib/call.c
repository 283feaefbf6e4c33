/* SPDX-License-Identifier: MIT */
#include <string.h>

#include "base/clock.h"
#include "client/lib/call.h"

int call_begin(struct call *call, shmc *c, uint16_t type, struct error *error) {
        int r = connection_check(c, error);

        if (r < 0)
                return r;
        *call = (struct call){ .c = c, .type = type, .request = packet_new(type, 0) };
        if (!call->request)
                return fail_oom(error);
        wire_put(call_out(call), msg_request, .sequence = 0); /* see transmit() */
        return 0;
}

/* The start of the request is written anew each time, since the session may have changed. */
static int transmit(shmc *c, struct call *call) {
        const struct wire *request = call_out(call);
        struct wire start = wire_writer(request->data, request->position);

        packet_header_fields(&start,
                             &(struct packet_header){ .tag = call->tag,
                                                      .type = call->type,
                                                      .length = (uint32_t)request->position -
                                                                PACKET_HEADER_SIZE });
        wire_put(&start, msg_request, .sequence = call->sequence, .n_notices = c->n_notices,
                 .wait_usec = call->wait_until ? usec_until(call->wait_until, now_usec()) : 0);
        if (link_send_copy(c, request->data, request->position) < 0)
                return -ENOMEM;

        call->epoch = c->epoch;
        c->slots[call->tag].awaits_reply = true;
        return 0;
}

void calls_repeat(shmc *c) {
        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++) {
                struct call *call = c->slots[tag].call;

                if (call && call->waiter.error && call->waiter.error->code == 0 &&
                    !call->answered && transmit(c, call) < 0)
                        fail_oom(call->waiter.error);
        }
}

void calls_forget_abandoned(shmc *c) {
        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++)
                c->slots[tag].awaits_reply = false;
}

void call_take_reply(shmc *c, struct received *packet) {
        struct slot *slot =
                packet->header.tag <= PROTO_TAG_MAX ? &c->slots[packet->header.tag] : NULL;
        struct call *call = slot && slot->awaits_reply ? slot->call : NULL;
        size_t size = packet->header.length;
        struct wire *kept;

        wait_note_reply(c, call && call->waiter.error ? &call->waiter : NULL);
        if (slot)
                slot->awaits_reply = false;
        if (!call || !call->waiter.error)
                return;
        if (packet->header.type != call->type) {
                library_fail_reply(call->waiter.error);
                return;
        }

        /* The request will not be needed again, and its room usually does. */
        kept = call_out(call);
        kept->position = 0;
        wire_raw(kept, packet->payload.data, size);
        if (kept->error) {
                fail_oom(call->waiter.error);
                return;
        }
        call->in = wire_reader(kept->data, size);
        call->fds = packet->fds;
        packet->fds = (struct packet_fds){};
        call->answered = true;
}

/* The lowest free one, so that the daemon has few receipts to keep. */
static int take_tag(shmc *c, struct call *call, struct error *error) {
        size_t n_abandoned = 0;

        for (uint16_t tag = 1; tag <= PROTO_TAG_MAX; tag++) {
                struct slot *slot = &c->slots[tag];

                if (!slot->call && !slot->awaits_reply) {
                        slot->call = call;
                        call->tag = tag;
                        call->sequence = ++c->next_sequence;
                        return 0;
                }
                n_abandoned += !slot->call;
        }
        if (n_abandoned == 0)
                return fail(error, -E2BIG,
                            "a connection can have %d calls in progress: open another",
                            PROTO_TAG_MAX);

        /* Their replies will not come on a new socket, which frees their tags. */
        shutdown(c->stream.fd, SHUT_RDWR);
        return -EAGAIN;
}

static bool has_no_abandoned_calls(const shmc *c, const struct waiter *waiter) {
        for (size_t tag = 1; tag <= PROTO_TAG_MAX; tag++)
                if (!c->slots[tag].call && c->slots[tag].awaits_reply)
                        return false;
        return true;
}

static bool is_answered(const shmc *c, const struct waiter *waiter) {
        return CONTAINER_OF(waiter, struct call, waiter)->answered;
}

static void cancel(struct call *call, bool keep_grant) {
        notice_cancel(call->c, call->epoch,
                      &(struct msg_cancel){ call->tag, call->sequence, keep_grant });
}

static int exchange(shmc *c, struct call *call, struct error *error) {
        int r;

        while ((r = take_tag(c, call, error)) == -EAGAIN) {
                r = wait_until_done(c, &(struct waiter){ .is_done = has_no_abandoned_calls },
                                    error);
                if (r < 0)
                        break;
        }
        if (r < 0)
                return r;
        if (c->state == LINK_UP && transmit(c, call) < 0)
                return fail_oom(error);

        call->waiter.is_done = is_answered;
        r = wait_until_done(c, &call->waiter, error);
        call->waiter.error = NULL;
        if (r < 0 && call->epoch != 0)
                cancel(call, false);
        return r;
}

int call_run(struct call *call, struct error *error) {
        int r = packet_seal(call->request);

        if (r < 0)
                return r == -ENOMEM ? fail_oom(error) : fail(error, r, "the request is too long");

        pthread_mutex_lock(&call->c->lock);
        r = exchange(call->c, call, error);
        pthread_mutex_unlock(&call->c->lock);
        return r < 0 ? r : proto_read_result(&call->in, error);
}

int call_number(struct call *call, shmc *c, uint16_t type, uint64_t number, struct error *error) {
        int r = call_begin(call, c, type, error);

        if (r < 0)
                return r;
        wire_put(call_out(call), msg_number, number);
        return call_run(call, error);
}

int call_bare(shmc *c, uint16_t type, struct error *error) {
        CLEANUP(call_end) struct call call = {};

        return call_begin(&call, c, type, error) ?: call_run(&call, error);
}

void call_undo(struct call *call, bool keep_grant) {
        pthread_mutex_lock(&call->c->lock);
        cancel(call, keep_grant);
        pthread_mutex_unlock(&call->c->lock);
}

/* The tag is held until now, because its next use would make the call final. */
void call_end(struct call *call) {
        if (call->tag != 0) {
                pthread_mutex_lock(&call->c->lock);
                call->c->slots[call->tag].call = NULL;
                pthread_mutex_unlock(&call->c->lock);
        }
        packet_free(call->request);
        packet_fds_deinit(&call->fds);
        *call = (struct call){};
}
