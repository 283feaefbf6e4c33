/* SPDX-License-Identifier: MIT */

/* What handlers can do with a request: make it wait, wake it, and ask the keeper for it. */

#include "daemon/front/request.h"
#include "base/text.h"
#include "daemon/model/heap-rules.h"
#include "daemon/model/parking.h"

#define BYTES_PER_ITEM 256 /* what a payload that has to be kept counts as */

struct request *request_new(struct connection *connection, const struct request_type *type,
                            uint16_t tag) {
        struct request *request =
                malloc(sizeof(*request) + (type->decoder ? type->decoder->size : 0));
        struct packet *reply = packet_new(type->packet, tag);

        if (!request || !reply) {
                free(request);
                packet_free(reply);
                return NULL;
        }
        *request = (struct request){ .server = connection->server,
                                     .model = &connection->server->model,
                                     .user = connection->user,
                                     .connection = connection,
                                     .session = connection->client->session,
                                     .arguments = request + 1,
                                     .reply = reply,
                                     .node.key = tag,
                                     .type = type };
        list_init(&request->link);
        list_init(&request->claims);
        tree_insert(&connection->requests, &request->node);
        charge_take(&request->charges.count, request->user, LIMIT_REQUESTS, 1);
        return request;
}

void request_free(struct request *request) {
        if (request->connection)
                tree_remove(&TAKE(request->connection)->requests, &request->node);
        request->session = NULL;
        LIST_FOREACH (struct claim, claim, &request->claims, link) {
                list_remove(&claim->link);
                claim_drop(request->model, claim);
                free(claim);
        }
        /* It goes on counting against its user, so that cancelling cannot flood the keeper. */
        if (request->awaits_keeper)
                return;
        charge_drop(&request->charges.count);
        charge_drop(&request->charges.payload);
        list_remove(&request->link);
        timer_disarm(request->model, &request->timer);
        packet_free(request->reply);
        free(request->kept_payload);
        free(request);
}

int request_check_may_wait(const struct request *request, struct error *error) {
        /* This one is counted already. */
        if (request->user->used[LIMIT_REQUESTS] > request->model->config->limits[LIMIT_REQUESTS])
                return user_fail_limit(request->model, request->user, LIMIT_REQUESTS, error);
        return 0;
}

static void on_deadline(struct model *model, struct timer *timer) {
        request_wake(CONTAINER_OF(timer, struct request, timer));
}

int request_wait(struct request *request, struct list *waiters, uint64_t deadline) {
        list_append(waiters, &request->link);
        request->timer.expire = on_deadline;
        timer_arm(request->model, &request->timer, deadline);
        return REQUEST_AGAIN;
}

void request_wake(struct request *request) {
        timer_disarm(request->model, &request->timer);
        list_append(&request->connection->woken, &request->link);
        loop_request_turn(request->server->loop, &request->connection->watch);
}

void requests_wake(struct list *waiters) {
        LIST_FOREACH (struct request, request, waiters, link)
                request_wake(request);
}

int request_keep_payload(struct request *request, struct error *error) {
        const struct wire *payload = &request->payload;
        size_t size = payload->size - payload->position;
        int r = request_check_may_wait(request, error);

        if (r < 0 || request->kept_payload)
                return r;
        r = user_check(request->model, request->user, LIMIT_RESULTS, size / BYTES_PER_ITEM, error);
        if (r < 0)
                return r;
        request->kept_payload = malloc(size + 1);
        if (!request->kept_payload)
                return fail_oom(error);
        memcpy(request->kept_payload, payload->data + payload->position, size);
        charge_take(&request->charges.payload, request->user, LIMIT_RESULTS, size / BYTES_PER_ITEM);
        request->payload = wire_reader(request->kept_payload, size);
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

struct request *request_take_answer(const struct keeper_reply *reply) {
        struct request *request = reply->pointer;

        request->awaits_keeper = false;
        request->keeper_has_answered = true;
        if (!request->connection)
                request_free(request);
        else if (reply->error)
                request_continue(request, reply->error);
        else
                return request;
        return NULL;
}

void request_continue_on_answer(struct server *server, struct keeper_reply *reply) {
        struct request *request = request_take_answer(reply);

        if (request)
                request_continue(request, NULL);
}

int request_resolve_heap(struct request *request, const char *argument, struct heap **ret,
                         struct error *error) {
        return heap_resolve(request->model, request->session, argument, request->heap, ret, error);
}

void request_note_buffer(struct request *request, const struct buffer *buffer) {
        text_copy(request->heap, sizeof(request->heap), buffer->segment->heap->name);
        request->buffer = buffer->node.key;
}

struct msg_holder describe_client(const struct request *request, const struct session *session) {
        if (!user_may_see(request->user, session->user))
                return (struct msg_holder){ .uid = NO_ID, .name = "another user" };
        return (struct msg_holder){ session->identity.pid, session->identity.uid, session->name,
                                    .client = session->node.key };
}
