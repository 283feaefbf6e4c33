/* SPDX-License-Identifier: MIT */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/front/request.h"
#include "daemon/model/allocation.h"
#include "daemon/model/heap-rules.h"

#define BYTES_PER_ITEM 256 /* what a payload that has to be kept counts as */

struct request_type {
        uint16_t packet;
        const char *action; /* completes "Refused to ..." */
        request_fn *handle;
};

static int handle_sync(struct request *request, struct error *error) {
        return 0;
}

static const struct request_type types[] = {
        { PACKET_ALLOC, "allocate", handle_alloc },
        { PACKET_IMPORT, "import", handle_import },
        { PACKET_EXPORT, "export", handle_export },
        { PACKET_MAP, "map a segment", handle_map },
        { PACKET_SYNC, "synchronize", handle_sync },
        { PACKET_RELOAD, "reload", handle_reload },
        { PACKET_CHILD, "take up a forked child", handle_child },
        { PACKET_LOCK_FILE, "open the lock file", handle_lock_file },
        { PACKET_CHECK, "check a buffer", handle_check },
        { PACKET_REVOKE, "revoke a token", handle_revoke },
        { PACKET_DROP, "drop tokens", handle_drop },
        { PACKET_DROP_UNCLAIMED, "drop unclaimed tokens", handle_drop_unclaimed },
        { PACKET_HEAP_CREATE, "create a heap", handle_heap_create },
        { PACKET_HEAP_REMOVE, "remove a heap", handle_heap_remove },
        { PACKET_HEAP_INFO, "describe a heap", handle_heap_info },
        { PACKET_SET_OPEN, "open a set", handle_set_open },
        { PACKET_SET_ALLOC, "allocate for a set", handle_set_alloc },
        { PACKET_SET_COMMIT, "commit a set", handle_set_commit },
        { PACKET_SET_UNLINK, "unlink a set", handle_set_unlink },
        { PACKET_STATUS, "report", handle_status },
        { PACKET_LIST_DEVICES, "list devices", handle_list_devices },
        { PACKET_LIST_HEAPS, "list heaps", handle_list_heaps },
        { PACKET_LIST_BUFFERS, "list buffers", handle_list_buffers },
        { PACKET_LIST_CLIENTS, "list clients", handle_list_clients },
        { PACKET_LIST_SETS, "list sets", handle_list_sets },
        { PACKET_LIST_SEGMENTS, "list segments", handle_list_segments },
        { PACKET_LIST_HOLDERS, "list holders", handle_list_holders },
};

static const struct request_type *find_type(uint16_t packet) {
        for (size_t i = 0; i < ARRAY_SIZE(types); i++)
                if (types[i].packet == packet)
                        return &types[i];
        return NULL;
}

static struct model *model_of(const struct request *request) {
        return &request->server->model;
}

int request_count_items(struct request *request, struct error *error) {
        int n = wire_count_records(&request->in);

        if (n < 0)
                return request_fail_malformed(error);
        return proto_check_batch((size_t)n, error) ?: n;
}

int request_check_may_wait(const struct request *request, struct error *error) {
        /* This one is counted already. */
        if (request->user->used[LIMIT_REQUESTS] > model_of(request)->config->limits[LIMIT_REQUESTS])
                return user_fail_limit(model_of(request), request->user, LIMIT_REQUESTS, error);
        return 0;
}

int request_ask_keeper(struct request *request, struct packet *packet, keeper_reply_fn *done,
                       uint64_t id, struct error *error) {
        int r = request_check_may_wait(request, error);

        if (r < 0) {
                packet_free(packet);
                return r;
        }
        if (keeper_call(request->server, packet, done, id, request) < 0)
                return fail_oom(error);
        request->awaits_keeper = true;
        return REQUEST_PENDING;
}

int request_take_receipt(struct request *request, size_t n, struct error *error) {
        int r;

        if (request->repeated && request->receipt->n_items != n)
                return fail(error, -EINVAL, "the request has the sequence number of another one");
        if (request->receipt)
                return 0;
        r = user_check(model_of(request), request->user, LIMIT_RESULTS, n, error);
        if (r < 0)
                return r;
        request->receipt = receipt_new(model_of(request), request->session,
                                       (uint16_t)request->node.key, request->sequence, n);
        return request->receipt ? 0 : fail_oom(error);
}

int request_resolve_heap(struct request *request, const char *argument, struct heap **ret,
                         struct error *error) {
        return heap_resolve(model_of(request), request->session, argument, request->heap, ret,
                            error);
}

void request_note_buffer(struct request *request, const struct buffer *buffer) {
        text_copy(request->heap, sizeof(request->heap), buffer->segment->heap->name);
        request->buffer = buffer->node.key;
}

/* Cuts its ties to the session, and undoes what has not been confirmed. */
static void disown(struct request *request) {
        struct model *model = model_of(request);

        if (request->allocation)
                allocation_cancel(model, TAKE(request->allocation));
        if (request->receipt && !request->receipt->complete) {
                receipt_undo(model, request->receipt);
                receipt_free(model, request->receipt);
        }
        if (request->connection)
                tree_remove(&request->connection->requests, &request->node);
        request->receipt = NULL;
        request->connection = NULL;
        request->session = NULL;
}

/* One that waits for the keeper stays counted till then, so that cancelling cannot flood it. */
static void request_free(struct request *request) {
        disown(request);
        if (request->awaits_keeper)
                return;
        request->user->used[LIMIT_REQUESTS]--;
        request->user->used[LIMIT_RESULTS] -= request->n_parked_items;
        list_remove(&request->link);
        timer_disarm(model_of(request), &request->timer);
        packet_free(request->reply);
        free(request->parked_payload);
        free(request);
}

bool request_resume(struct request *request) {
        request->awaits_keeper = false;
        if (request->connection)
                return true;
        request_free(request);
        return false;
}

void request_reject(struct connection *connection, const struct packet_header *header,
                    const struct error *error) {
        struct packet *packet = packet_new(header->type, header->tag);

        if (packet)
                wire_put(&packet->wire, msg_result, error->code, error->text);
        connection_send(connection, packet);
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
        struct heap *heap = heap_find(model_of(request), request->heap);

        request->server->n_refusals[refusal_of(error->code)]++;
        if (heap)
                heap->counters.n_refusals[refusal_of(error->code)]++;

        subject.heap = *request->heap ? request->heap : NULL;
        subject.device = heap ? heap->device->name : NULL;
        subject.buffer = request->buffer;
        server_log(request->server, request->user, LOG_NOTICE, &subject,
                   "Refused to %s for %s (pid %" PRIu32 ", user %" PRIu32 "): %s.",
                   request->type->action, request->session->name, subject.client_pid,
                   subject.client_uid, error->text);
}

void request_finish(struct request *request, const struct error *error) {
        struct model *model = model_of(request);
        struct error oom;

        if (!error && packet_seal(request->reply) < 0) {
                fail_oom(&oom);
                error = &oom;
        }

        if (!error) {
                if (request->receipt)
                        receipt_complete(model, request->receipt);
                connection_send(request->connection, TAKE(request->reply));
        } else {
                if (request->allocation)
                        allocation_cancel(model, TAKE(request->allocation));
                if (request->receipt) {
                        receipt_undo(model, request->receipt);
                        receipt_free(model, TAKE(request->receipt));
                }
                if (error->code != -ECANCELED)
                        note_refusal(request, error);
                request_reject(request->connection,
                               &(struct packet_header){ .tag = (uint16_t)request->node.key,
                                                        .type = request->type->packet },
                               error);
        }
        request_free(request);
}

static int fail_cancelled(struct error *error) {
        return fail(error, -ECANCELED, "the request was cancelled");
}

void request_cancel(struct connection *connection, uint16_t tag, uint64_t sequence) {
        struct request *request = TREE_FIND(&connection->requests, tag, struct request);
        struct error error;

        if (request && request->sequence <= sequence) {
                fail_cancelled(&error);
                request_finish(request, &error);
        }
}

void requests_abort(struct connection *connection) {
        TREE_FOREACH (struct request, request, &connection->requests)
                request_free(request);
}

int request_keep_payload(struct request *request, struct error *error) {
        const struct wire *payload = &request->payload;
        size_t size = payload->size - payload->position;
        int r = request_check_may_wait(request, error);

        if (r < 0 || request->parked_payload)
                return r;
        r = user_check(model_of(request), request->user, LIMIT_RESULTS, size / BYTES_PER_ITEM,
                       error);
        if (r < 0)
                return r;
        request->parked_payload = malloc(size + 1);
        if (!request->parked_payload)
                return fail_oom(error);
        memcpy(request->parked_payload, payload->data + payload->position, size);
        request->n_parked_items = size / BYTES_PER_ITEM;
        request->user->used[LIMIT_RESULTS] += request->n_parked_items;
        request->payload = wire_reader(request->parked_payload, size);
        return 0;
}

static void run(struct request *request) {
        struct error error;
        int r;

        request->in = request->payload;
        r = request->type->handle(request, &error);
        if (r == ERROR_DEVICE_OPENING)
                list_append(&request->server->parked, &request->link);
        if (r == ERROR_DEVICE_OPENING || r == REQUEST_AGAIN)
                r = request_keep_payload(request, &error) ?: REQUEST_PENDING;
        if (r != REQUEST_PENDING)
                request_finish(request, r < 0 ? &error : NULL);
}

void request_run_again(struct request *request) {
        timer_disarm(model_of(request), &request->timer);
        list_append(&request->connection->woken, &request->link);
        loop_request_turn(request->server->loop, &request->connection->watch);
}

void requests_run_woken(struct connection *connection) {
        struct request *request = LIST_FIRST(&connection->woken, struct request, link);

        if (!request)
                return;
        list_remove(&request->link);
        turns_add_effort(&connection->server->model.turns, request->payload.size);
        run(request);
        if (!list_is_empty(&connection->woken))
                loop_request_turn(connection->server->loop, &connection->watch);
}

bool request_is_due(struct connection *connection, const struct received *packet) {
        struct wire payload = packet->payload;
        struct msg_request prefix;

        if (!find_type(packet->header.type) || wire_record(&payload, msg_request, &prefix) < 0)
                return true;
        connection->awaits_notices = !client_catch_up(connection->client, prefix.n_notices);
        return !connection->awaits_notices;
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

static int request_new(struct connection *connection, const struct received *packet,
                       struct request **ret, struct error *error) {
        const struct request_type *type = find_type(packet->header.type);
        struct wire payload = packet->payload;
        struct receipt *receipt = NULL;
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
        r = check_sequence(connection, packet->header.tag, prefix.sequence, &receipt, error);
        if (r < 0)
                return r;

        request = malloc(sizeof(*request));
        if (request)
                *request = (struct request){
                        .node.key = packet->header.tag,
                        .server = connection->server,
                        .user = connection->user,
                        .connection = connection,
                        .session = connection->client->session,
                        .type = type,
                        .sequence = prefix.sequence,
                        .deadline =
                                prefix.wait_usec ? add_saturating(now_usec(), prefix.wait_usec) : 0,
                        .payload = payload,
                        .reply = packet_new(type->packet, packet->header.tag),
                        .receipt = receipt,
                        .repeated = receipt != NULL,
                };
        if (!request || !request->reply) {
                free(request);
                *ret = NULL;
                return 0;
        }
        list_init(&request->link);
        tree_insert(&connection->requests, &request->node);
        connection->user->used[LIMIT_REQUESTS]++;
        wire_put(request_out(request), msg_result, .code = 0);
        if (receipt) {
                receipt_ungrant(model_of(request), receipt);
                receipt_complete(model_of(request), receipt);
        }
        *ret = request;
        return 0;
}

void request_start(struct connection *connection, const struct received *packet) {
        struct request *request = NULL;
        struct error error;

        if (packet->header.type == PACKET_PING)
                connection_ping(connection, packet->header.tag);
        else if (request_new(connection, packet, &request, &error) < 0)
                request_reject(connection, &packet->header, &error);
        else if (request)
                run(request);
        else /* No memory. A refusal would be a lie if this is a repeat, so have it come again. */
                connection_send(connection, NULL);
}
