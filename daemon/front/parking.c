/* SPDX-License-Identifier: MIT */

/* The request to park a set, and making others wait until a parked one is back. */

#include "daemon/model/parking.h"
#include "base/clock.h"
#include "daemon/front/handlers.h"
#include "daemon/model/card-proof.h"
#include "daemon/model/set-rules.h"

DEFINE_DECODER(msg_set_name);

static void on_news(void *userdata) {
        struct request *request = userdata;

        if (request->connection)
                request_wake(request);
}

/* Finds the request's claim on @version, or has @start fill in a new one. */
static int get_claim(struct request *request, struct version *version,
                     __typeof__(parking_park) *start, struct claim **ret, struct error *error) {
        CLEANUP_FREE struct claim *claim = NULL;
        int r;

        LIST_FOREACH (struct claim, own, &request->claims, link)
                if (own->version == version->node.key) {
                        *ret = own;
                        return 0;
                }
        r = request_check_may_wait(request, error);
        if (r < 0)
                return r;
        claim = malloc(sizeof(*claim));
        if (!claim)
                return fail_oom(error);
        *claim = (struct claim){ .wake = on_news, .userdata = request };
        r = start(request->model, version, claim, error);
        if (r < 0)
                return r;
        list_add(&request->claims, &claim->link);
        *ret = TAKE(claim);
        return 0;
}

/* The room is the heap's, so a tenant that reads it needs no quota on the card. */
static int check_can_open(struct request *request, const struct device *card, struct error *error) {
        if (!request->user->tenant)
                return 0;
        return device_check_node(request->model, card, request->session, error)
                       ?: card_proof_check(card, request->session, error);
}

int wait_until_on_card(struct request *request, struct version *version, struct error *error) {
        struct claim *claim;
        int r;

        if (!version)
                return 0;
        parking_keep(request->model, version);
        if (!version_is_parked(version))
                return 0;
        r = check_can_open(request, version->set->heap->device, error);
        if (r >= 0)
                r = get_claim(request, version, parking_bring_back, &claim, error);
        if (r < 0)
                return r;
        if (claim->error.code < 0 && (!claim->transit || now_usec() >= request->deadline))
                return (*error = claim->error).code;

        r = wait_for_name(request, version->set->heap, version->set->name,
                          claim->error.code < 0 ? request->deadline : NEVER);
        receipt_undo(request->model, request->receipt);
        return r;
}

static int park(struct request *request, struct version *version, struct error *error) {
        const struct session *user = NULL;
        struct claim *claim;
        int r;

        if (version->set->heap->device->hal_name.kind == HAL_KIND_HOST)
                return fail(error, -EINVAL, "it is in host memory already");
        if (!request->model->can_park)
                return fail(error, -EOPNOTSUPP, "%s", request->server->keeper.problem);
        if (parking_place(version) == PROTO_SET_RETURNING)
                return fail(error, -EBUSY, "it is being opened");
        if (version_is_parked(version) || !version->members.root)
                return 0;

        r = get_claim(request, version, parking_park, &claim, error);
        if (r == -EBUSY && version_find_user(request->model, version, &user, error) >= 0 && user)
                return fail(error, r, "%s is using it, and has to close or suspend it",
                            session_as_seen_by(user, request->user).text);
        if (r >= 0 && claim->transit)
                return wait_for_name(request, version->set->heap, version->set->name, NEVER);
        /* Without an error, it was parked and has been brought back already. */
        return r < 0 ? r : (*error = claim->error).code;
}

static int reply_park(struct request *request, struct error *error) {
        const struct msg_set_name *name = request->arguments;
        struct version *version;
        struct heap *heap;
        int r;

        r = proto_check_set_text(name->name, "set's name", error);
        if (r >= 0)
                r = request_resolve_heap(request, name->heap, &heap, error);
        if (r >= 0)
                r = set_find_newest(request->model, request->session, heap, name->name,
                                    "park sets in", &version, error);
        if (r < 0)
                return r;
        r = park(request, version, error);
        if (r < 0)
                return fail(error, r, "set \"%.256s\" cannot be parked: %s", name->name,
                            error->text);
        if (r == 0)
                wire_put(request_out(request), msg_number, version->number);
        return r;
}

const struct request_type parking_requests[] = {
        { PACKET_SET_PARK, "park a set", &msg_set_name_decoder, NULL, reply_park, NO_RECEIPT },
        {},
};
