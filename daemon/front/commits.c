/* SPDX-License-Identifier: MIT */

/*
 * Committing a draft, alone or with its group.
 *
 * The keeper's seals cannot be undone, so whatever could refuse a commit comes before them. In a
 * group each request waits for the others, has its own segments sealed, and waits again. The last
 * publishes all in one event, which the saved state takes whole. Only the requests know which
 * buffers a draft has, so after a restart the group goes on once all have been repeated.
 */

#include <inttypes.h>

#include "base/clock.h"
#include "daemon/front/handlers.h"
#include "daemon/model/set-rules.h"

/* Once all are there, time no longer runs out. This is how soon an overdue member notices that
 * another's request has gone. */
#define OVERDUE_USEC (100 * USEC_PER_MSEC)

DEFINE_DECODER(msg_commit);

/* From the payload, since it may be another member's request. */
static int read_commit(const struct request *request, struct version *draft, struct commit *commit,
                       struct error *error) {
        struct wire in = request->payload;
        struct msg_commit message;
        struct msg_number id;
        int r = 0;

        wire_record(&in, msg_commit, &message);
        commit->draft = draft;
        commit->n_entries = message.n_entries;
        commit->n_buffers = 0;
        if (!draft->is_sealing)
                r = heap_check_access(request->model, draft->set->heap, request->session, MAY_WRITE,
                                      "commit a set in", error);
        while (r >= 0 && wire_has_more(&in))
                r = wire_record(&in, msg_number, &id) < 0
                            ? request_fail_malformed(error)
                            : commit_add(request->model, commit, request->session, id.value, false,
                                         error);
        return r < 0 ? r
                     : commit_add(request->model, commit, request->session, message.table, true,
                                  error);
}

static void set_sealing(struct model *model, struct version *draft, bool is_sealing) {
        draft->is_sealing = is_sealing;
        model_mark(model, OBJECT_VERSION, &draft->node);
}

/* NULL unless its commit is in progress. */
static struct request *request_of(const struct model *model, const struct membership *member) {
        const struct session *session =
                TREE_FIND(&model->sessions, member->session, struct session);
        const struct client *client = session ? session->front : NULL;
        struct request *request =
                client && client->connection
                        ? TREE_FIND(&client->connection->requests, member->tag, struct request)
                        : NULL;

        if (!request || member->phase != MEMBER_COMMITTING ||
            request->type->packet != PACKET_SET_COMMIT || request->sequence != member->sequence)
                return NULL;
        return ((struct msg_commit *)request->arguments)->version == member->draft->key ? request
                                                                                        : NULL;
}

static void on_sealed(struct server *server, struct keeper_reply *reply) {
        struct version *draft = TREE_FIND(&server->model.versions, reply->id, struct version);
        struct request *request;

        if (draft && reply->error) {
                set_sealing(&server->model, draft, false);
                if (draft->membership.group &&
                    request_of(&server->model, &draft->membership) == reply->pointer)
                        group_abort(&server->model, &draft->membership, reply->error->code);
        }
        request = request_take_answer(reply);
        if (request)
                request_wake(request);
}

static int seal(struct request *request, const struct commit *commit, struct error *error) {
        struct packet *packet;
        int r = request_keep_payload(request, error);

        if (r < 0)
                return r;
        packet = keeper_packet(request->server, KEEPER_SEAL);
        for (size_t i = 0; packet && i < commit->n_buffers; i++)
                if (commit->buffers[i]->segment->flags.sealable)
                        wire_put(&packet->wire, msg_number, commit->buffers[i]->segment->node.key);
        r = request_ask_keeper(request, packet, on_sealed, commit->draft->node.key, error);
        if (r >= 0)
                set_sealing(request->model, commit->draft, true);
        return r;
}

static struct version *draft_of(struct membership *member) {
        return CONTAINER_OF(member, struct version, membership);
}

/* Fails if another member of the group that is to get @number has named one of its buffers. */
static int mark_buffers(const struct commit *commit, uint64_t number, struct error *error) {
        for (size_t i = 0; i < commit->n_buffers; i++) {
                struct member *member = &commit->buffers[i]->segment->member;

                if (member->published_by == number)
                        return fail(error, -EINVAL, "two drafts of the group name one buffer");
                member->published_by = number;
        }
        return 0;
}

/* A client can release a buffer while its commit waits, so all are checked before any changes.
 * Returns false if the group was aborted instead. @commit is scratch space. */
static bool publish_group(struct model *model, struct group *group, struct commit *commit) {
        uint64_t number = model_new_id(model);
        struct error error;

        LIST_FOREACH (struct membership, member, &group->members, link)
                if (read_commit(request_of(model, member), draft_of(member), commit, &error) < 0 ||
                    mark_buffers(commit, number, &error) < 0) {
                        group_abort(model, member, error.code);
                        return false;
                }
        for (uint64_t n = group->n_members; n > 0; n--) {
                struct membership *member = LIST_FIRST(&group->members, struct membership, link);
                struct request *request = request_of(model, member);

                read_commit(request, draft_of(member), commit, &error);
                commit_apply(model, commit, request->session, number);
        }
        return true;
}

static int commit_together(struct request *request, struct commit *commit, struct error *error) {
        struct version *draft = commit->draft;
        struct group *group = draft->membership.group;
        uint64_t n_there = 0, n_sealed = 0, now = now_usec();

        LIST_FOREACH (struct membership, member, &group->members, link) {
                const struct request *other = request_of(request->model, member);

                n_there += other != NULL;
                n_sealed += other && other->keeper_has_answered;
        }
        if (n_there < group->size || n_there < group->n_members) {
                if (now < request->deadline)
                        return wait_for_name(request, draft->set->heap, draft->set->name,
                                             request->deadline);
                return fail(error, -ETIMEDOUT,
                            "only %" PRIu64 " of the %" PRIu64 " members of group \"%s\" committed "
                            "in time (%" PRIu64 " had a draft), so nothing was published: commit "
                            "the draft again, or close it",
                            n_there, group->size, group->name, group->n_members);
        }

        if (!request->keeper_has_answered) {
                LIST_FOREACH (struct membership, member, &group->members, link) {
                        struct request *other = request_of(request->model, member);

                        if (other != request && !other->awaits_keeper &&
                            !other->keeper_has_answered)
                                request_wake(other);
                }
                return seal(request, commit, error);
        }
        if (n_sealed < n_there)
                return wait_for_name(request, draft->set->heap, draft->set->name,
                                     max_u64(request->deadline, now + OVERDUE_USEC));
        return publish_group(request->model, group, commit)
                       ? 0
                       : group_enter_commit(request->model, &draft->membership, request->sequence,
                                            error);
}

static int apply_as_member(struct request *request, struct version *draft, struct commit *commit,
                           struct error *error) {
        struct membership *member = &draft->membership;
        int r = group_enter_commit(request->model, member, request->sequence, error);

        member->session = request->session->node.key;
        member->tag = (uint16_t)request->node.key;
        if (r >= 0)
                r = request_keep_payload(request, error);
        if (r >= 0)
                r = read_commit(request, draft, commit, error);
        if (r >= 0)
                r = commit_together(request, commit, error);
        if (r >= 0)
                return r;

        set_sealing(request->model, draft, false);
        if (member->phase == MEMBER_COMMITTING)
                group_abort(request->model, member, r);
        return r;
}

/* Runs again after each wait, and after the keeper has sealed the segments. */
static int apply_commit(struct request *request, struct error *error) {
        const struct msg_commit *message = request->arguments;
        struct version *draft;
        struct commit commit;
        int r;

        r = find_version(request, message->version, &draft, error);
        if (r < 0 || draft->number != 0)
                return r;
        if (draft->membership.group)
                return apply_as_member(request, draft, &commit, error);

        r = read_commit(request, draft, &commit, error);
        if (r < 0)
                return r;
        if (!request->keeper_has_answered)
                return seal(request, &commit, error);
        commit_apply(request->model, &commit, request->session, model_new_id(request->model));
        return 0;
}

static int reply_commit(struct request *request, struct error *error) {
        const struct msg_commit *message = request->arguments;
        struct version *version;
        int r = find_version(request, message->version, &version, error);

        if (r >= 0)
                wire_put(request_out(request), msg_number, version->number);
        return r;
}

const struct request_type commit_requests[] = {
        { PACKET_SET_COMMIT, "commit a set", &msg_commit_decoder, apply_commit, reply_commit,
          NO_RECEIPT },
        {},
};
