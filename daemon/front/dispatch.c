/* SPDX-License-Identifier: MIT */

/* The life of a request. Nothing else takes a receipt, recognizes a repeat or undoes a change. */

#include <inttypes.h>

#include "base/clock.h"
#include "daemon/front/dispatch.h"
#include "daemon/front/handlers.h"
#include "daemon/model/allocation.h"
#include "proto/tenants.h"

static const struct request_type session_requests[] = {
        { PACKET_SYNC, "synchronize", NULL, NULL, NULL, NO_RECEIPT },
        {},
};

static const struct request_type *const tables[] = {
        buffer_requests,   token_requests,  session_requests, set_requests,
        heap_requests,     fork_requests,   listing_requests, reload_requests,
        card_requests,     commit_requests, watch_requests,   channel_requests,
        resident_requests, tenant_requests, parking_requests, proof_requests,
};

const struct request_type *dispatch_find_type(uint16_t packet) {
        for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
                for (const struct request_type *type = tables[i]; type->action; type++)
                        if (type->packet == packet)
                                return type;
        return NULL;
}

uint64_t dispatch_notices_before(const struct received *packet) {
        struct wire payload = packet->payload;
        struct msg_request prefix;

        if (!dispatch_find_type(packet->header.type) ||
            wire_record(&payload, msg_request, &prefix) < 0)
                return 0;
        return prefix.n_notices;
}

static size_t refusal_of(int code) {
        switch (code) {
        case -EDQUOT:
                return PROTO_REFUSAL_QUOTA;
        case -ENOMEM:
                return PROTO_REFUSAL_FULL;
        case -EACCES:
                return PROTO_REFUSAL_ACCESS;
        default:
                return PROTO_REFUSAL_OTHER;
        }
}

static void note_refusal(struct request *request, const struct error *error) {
        struct log_subject subject = session_log_subject(request->session, MESSAGE_REFUSED);
        struct heap *heap = heap_find(request->model, request->heap);

        request->server->n_refusals[refusal_of(error->code)]++;
        if (heap)
                heap->counters.n_refusals[refusal_of(error->code)]++;

        subject.heap = *request->heap ? request->heap : NULL;
        subject.device = heap ? heap->device->name : NULL;
        subject.buffer = request->buffer;
        server_log(request->server, request->user, LOG_NOTICE, &subject,
                   "Refused to %s for %s (pid %" PRIu32 ", user %s): %s.", request->type->action,
                   request->session->name, subject.client_pid,
                   UID_TEXT(request->model, subject.client_uid), error->text);
}

static void undo(struct request *request) {
        if (request->allocation)
                allocation_cancel(request->model, TAKE(request->allocation));
        if (request->receipt) {
                receipt_undo(request->model, request->receipt);
                receipt_free(request->model, TAKE(request->receipt));
        }
}

/* Answers and frees it. @error is NULL on success. */
static void finish(struct request *request, const struct error *error) {
        struct error oom;

        if (!error && packet_seal(request->reply) < 0) {
                fail_oom(&oom);
                error = &oom;
        }
        if (request->receipt)
                request->receipt->granted = request->granted;

        if (error) {
                undo(request);
                if (error->code != -ECANCELED && error->code != PROTO_ERROR_UNPROVED &&
                    !(error->code == -ENOENT && request->may_miss))
                        note_refusal(request, error);
                connection_send_failure(request->connection, request->type->packet,
                                        (uint16_t)request->node.key, error);
        } else {
                if (request->receipt)
                        receipt_complete(request->model, request->receipt);
                connection_send(request->connection, TAKE(request->reply));
        }
        request_free(request);
}

/* Goes on from the @outcome of a handler. After REQUEST_PENDING, @request may be gone already. */
static void proceed(struct request *request, int outcome, const struct error *error) {
        struct error later;

        if (outcome == 0 && !request->is_applied) {
                request->is_applied = true;
                outcome = request->type->reply ? request->type->reply(request, &later) : 0;
                error = &later;
        }
        if (outcome == ERROR_DEVICE_OPENING) {
                /* It starts over once the device is open. */
                if (!request->is_applied)
                        undo(request);
                outcome = request_wait(request, &request->server->device_waiters, NEVER);
        }
        if (outcome == REQUEST_AGAIN) {
                outcome = request_keep_payload(request, &later) ?: REQUEST_PENDING;
                error = &later;
        }
        if (outcome != REQUEST_PENDING)
                finish(request, outcome < 0 ? error : NULL);
}

static void on_continue(struct request *request, const struct error *error) {
        if (error)
                finish(request, error);
        else
                proceed(request, 0, NULL);
}

static int decode(struct request *request, struct error *error) {
        const struct request_type *type = request->type;
        int n = type->receipt == RECEIPT_ONE_ITEM;

        request->in = request->payload;
        if (type->decoder) {
                memset(request->arguments, 0, type->decoder->size);
                type->decoder->read(&request->in, request->arguments);
        }
        if (type->receipt == RECEIPT_PER_ITEM)
                n = wire_count_records(&request->in);
        if (request->in.error || n < 0)
                return request_fail_malformed(error);
        request->n_items = (size_t)n;
        return type->receipt == RECEIPT_PER_ITEM ? proto_check_batch(request->n_items, error) : 0;
}

static int take_receipt(struct request *request, struct error *error) {
        int r;

        if (request->is_applied && request->receipt->n_items != request->n_items)
                return fail(error, -EINVAL, "the request has the sequence number of another one");
        if (request->receipt)
                return 0;
        r = user_check(request->model, request->user, LIMIT_RESULTS, request->n_items, error);
        if (r < 0)
                return r;
        request->receipt =
                receipt_new(request->model, request->session, (uint16_t)request->node.key,
                            request->sequence, request->n_items);
        return request->receipt ? 0 : fail_oom(error);
}

static void run(struct request *request) {
        request_fn *handler = request->is_applied ? request->type->reply : request->type->apply;
        struct error error;
        int r;

        r = decode(request, &error);
        if (r >= 0 && request->type->receipt != NO_RECEIPT)
                r = take_receipt(request, &error);
        if (r >= 0 && handler)
                r = handler(request, &error);
        proceed(request, r, &error);
}

static int fail_cancelled(struct error *error) {
        return fail(error, -ECANCELED, "the request was cancelled");
}

/* Returns 0, and the receipt if this request has been carried out before. */
static int check_sequence(struct connection *connection, uint16_t tag, uint64_t sequence,
                          struct receipt **ret, struct error *error) {
        struct model *model = &connection->server->model;
        struct receipt *receipt;

        if (!proto_tag_is_valid(tag))
                return fail(error, -EINVAL, "a request's tag must be from 1 to %d, not %u",
                            PROTO_TAG_MAX, tag);
        if (tree_find(&connection->requests, tag))
                return fail(error, -EINVAL, "a request with tag %u is still in progress", tag);

        receipt = receipt_find(model, connection->client->session, tag);
        if (receipt && receipt->sequence < sequence)
                receipt_retire(model, TAKE(receipt));
        if (receipt && (receipt->sequence > sequence || receipt->cancelled))
                return fail_cancelled(error);
        *ret = receipt;
        return 0;
}

static int start(struct connection *connection, const struct received *packet,
                 struct error *error) {
        const struct request_type *type = dispatch_find_type(packet->header.type);
        struct wire payload = packet->payload;
        struct receipt *earlier = NULL;
        struct msg_request prefix;
        struct request *request;
        int r;

        if (!type)
                return fail(error, -EOPNOTSUPP,
                            "shmd " PACKAGE_VERSION
                            " does not know packet %u of family %u: a newer one may",
                            PACKET_ID(packet->header.type), PACKET_FAMILY(packet->header.type));
        if (wire_record(&payload, msg_request, &prefix) < 0)
                return request_fail_malformed(error);
        r = check_sequence(connection, packet->header.tag, prefix.sequence, &earlier, error);
        if (r < 0)
                return r;

        request = request_new(connection, type, packet->header.tag);
        if (!request) {
                /* A refusal would be wrong if this is a repeat, so the client has to try again. */
                connection_send(connection, NULL);
                return 0;
        }
        request->sequence = prefix.sequence;
        request->deadline = prefix.wait_usec ? add_saturating(now_usec(), prefix.wait_usec) : 0;
        request->payload = payload;
        request->on_continue = on_continue;
        wire_put(request_out(request), msg_result, .code = 0);
        if (earlier) {
                /* The first reply never arrived, and nor did its grant. */
                receipt_ungrant(request->model, earlier);
                receipt_complete(request->model, earlier);
                request->receipt = earlier;
                request->is_applied = type->receipt != NO_RECEIPT;
        }
        run(request);
        return 0;
}

static void on_probed(struct server *server, struct keeper_reply *reply) {
        server->keeper.is_probed = false;
        LIST_FOREACH (struct connection, connection, &server->keeper.pinged, ping_link) {
                list_remove(&connection->ping_link);
                connection_send(connection, packet_new(PACKET_PING, connection->ping_tag));
        }
}

/* A client goes on waiting for its requests for as long as its pings are answered. They may depend
 * on the keeper, so that has to answer too. */
static void ping(struct connection *connection, uint16_t tag) {
        struct server *server = connection->server;
        bool waits = connection->requests.root && list_is_empty(&connection->ping_link);

        if (waits && !server->keeper.is_probed)
                server->keeper.is_probed =
                        keeper_call(server, keeper_probe_packet(server), on_probed, 0, NULL) >= 0;
        if (waits && server->keeper.is_probed) {
                connection->ping_tag = tag;
                list_append(&server->keeper.pinged, &connection->ping_link);
        } else {
                connection_send(connection, packet_new(PACKET_PING, tag));
        }
}

void dispatch_packet(struct connection *connection, const struct received *packet) {
        struct error error;

        if (packet->header.type == PACKET_PING)
                ping(connection, packet->header.tag);
        else if (start(connection, packet, &error) < 0)
                connection_send_failure(connection, packet->header.type, packet->header.tag,
                                        &error);
}

void dispatch_woken(struct connection *connection) {
        struct request *request = LIST_FIRST(&connection->woken, struct request, link);

        if (!request)
                return;
        list_remove(&request->link);
        turns_add_effort(&connection->server->model.turns, request->payload.size);
        run(request);
        if (!list_is_empty(&connection->woken))
                loop_request_turn(connection->server->loop, &connection->watch);
}

int dispatch_cancel(struct client *client, const struct msg_cancel *cancel) {
        struct request *request = client->connection ? TREE_FIND(&client->connection->requests,
                                                                 cancel->tag, struct request)
                                                     : NULL;
        struct error error;

        if (request && request->sequence <= cancel->sequence) {
                fail_cancelled(&error);
                finish(request, &error);
        }
        return receipt_cancel(&client->server->model, client->session, cancel);
}

void dispatch_abort(struct connection *connection) {
        list_remove(&connection->ping_link);
        TREE_FOREACH (struct request, request, &connection->requests) {
                /* A repeat's change stands: an earlier reply may have confirmed it. */
                if (!request->receipt || !request->receipt->complete)
                        undo(request);
                request_free(request);
        }
}
