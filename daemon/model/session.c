/* SPDX-License-Identifier: MIT */
#include "base/account.h"
#include "daemon/model/set.h"

static void reap(struct turns *turns, struct turn *turn);

static bool in_group(const struct identity *identity, uint32_t gid) {
        return identity->gid == gid ||
               (identity->n_groups > 0 &&
                bsearch(&gid, identity->groups, identity->n_groups, sizeof(gid), compare_u32));
}

unsigned identity_permissions(const struct identity *identity, uint32_t uid, uint32_t gid,
                              uint32_t mode) {
        unsigned shift = identity->uid == uid ? 6 : in_group(identity, gid) ? 3 : 0;

        return mode >> shift & (MAY_READ | MAY_WRITE);
}

bool session_is_administrator(const struct model *model, const struct session *session) {
        uint32_t gid = model->config->admin_gid;

        return session->identity.privileged || (gid != NO_ID && in_group(&session->identity, gid));
}

struct log_subject session_log_subject(const struct session *session, const char *message_id) {
        return (struct log_subject){ .message_id = message_id,
                                     .has_client = session != NULL,
                                     .client_pid = session ? session->identity.pid : 0,
                                     .client_uid = session ? session->identity.uid : 0 };
}

struct session *session_new(struct model *model, uint64_t id, uint32_t uid) {
        struct user *user = user_get(model, uid);
        struct session *session = user ? malloc(sizeof(*session)) : NULL;

        if (!session)
                return NULL;
        *session = (struct session){ .node.key = id,
                                     .user = user,
                                     .identity = { .uid = uid, .gid = NO_ID } };
        list_init(&session->child.link);
        turn_init(&session->reaping, reap);
        user->n_sessions++;
        tree_insert(&model->sessions, &session->node);
        return session;
}

/* Nothing more is added to a child that has ended. */
static void unlink_child(struct model *model, struct session *session) {
        if (list_is_empty(&session->child.link))
                return;
        list_remove(&session->child.link);
        if (session == session->user->overflow)
                session->user->overflow = NULL;
        else
                tree_remove(&model->children, &session->child.node);
}

void session_free(struct model *model, struct session *session) {
        model_unsave(model, THING_SESSION, session);
        tree_remove(&model->sessions, &session->node);
        turn_cancel(&session->reaping);
        unlink_child(model, session);
        if (session->is_child)
                session->user->used[LIMIT_CHILDREN]--;
        else
                session->user->n_sessions--;
        free(session->identity.groups);
        free(session);
}

void session_end(struct model *model, struct session *session) {
        session->ended = true;
        unlink_child(model, session);
        turn_request(&model->turns, &session->user->turns, &session->reaping);
        model_save(model, THING_SESSION, session);
}

/* Lets go of one thing, and returns how much work that was; 0 if nothing is left. */
static size_t reap_one(struct model *model, struct session *session) {
        struct receipt *receipt = receipt_first(model, session);

        if (receipt) {
                size_t effort = 1 + receipt->n_items;

                receipt_retire(model, receipt);
                return effort;
        }
        if (session->holds.root) {
                hold_drop(model, TREE_FROM(&session->holds, 0, struct hold));
                return 1;
        }
        if (session->openings.root) {
                struct opening *opening = TREE_FROM(&session->openings, 0, struct opening);
                size_t effort = 1 + opening->version->members.n_nodes;

                opening_drop(model, opening);
                return effort;
        }
        if (session->attachments.root) {
                attachment_drop(model, session, session->attachments.root->key, UINT32_MAX);
                return 1;
        }
        return 0;
}

static void reap(struct turns *turns, struct turn *turn) {
        struct session *session = CONTAINER_OF(turn, struct session, reaping);
        struct model *model = model_of_turns(turns);
        size_t step = 1;

        while (!turn_is_spent(turns) && (step = reap_one(model, session)) > 0)
                turns_add_effort(turns, step * EFFORT_ITEM);

        if (step == 0 && model->hooks->forget(model, session) >= 0)
                session_free(model, session);
        else
                turn_request(turns, &session->user->turns, turn);
}
