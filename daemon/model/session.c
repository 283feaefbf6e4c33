/* SPDX-License-Identifier: MIT */

/* Sessions, and what their identities permit. */

#include <inttypes.h>

#include "base/account.h"
#include "daemon/model/session.h"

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

        return !session->user->tenant && (session->identity.privileged ||
                                          (gid != NO_ID && in_group(&session->identity, gid)));
}

int session_check_administrator(const struct model *model, const struct session *session,
                                const char *action, struct error *error) {
        if (session_is_administrator(model, session))
                return 0;
        return fail(error, -EACCES,
                    "only administrators %s: members of AdminGroup=, and root and the daemon's "
                    "user outside containers",
                    action);
}

struct log_subject session_log_subject(const struct session *session, const char *message_id) {
        return (struct log_subject){ .message_id = message_id,
                                     .has_client = session != NULL,
                                     .tenant = session ? user_tenant_name(session->user) : NULL,
                                     .client_pid = session ? session->identity.pid : 0,
                                     .client_uid = session ? session->identity.uid : 0 };
}

struct author_text session_as_author(const struct session *session) {
        struct author_text result = { "the configuration" };

        if (session)
                snprintf(result.text, sizeof(result.text), "pid %" PRIu32 " (user %s)",
                         session->identity.pid,
                         UID_TEXT(session->user->model, session->identity.uid));
        return result;
}

struct author_text session_as_seen_by(const struct session *session, const struct user *viewer) {
        struct author_text result = { "another user" };

        if (session && user_may_see(viewer, session->user))
                snprintf(result.text, sizeof(result.text), "pid %" PRIu32 " (user %s)",
                         session->identity.pid, USER_TEXT(viewer->model, session->identity.uid));
        return result;
}

struct session *session_new(struct model *model, uint64_t id, uint32_t uid) {
        struct user *user = user_get(model, uid);
        struct session *session = user ? malloc(sizeof(*session)) : NULL;

        if (!session)
                return NULL;
        *session = (struct session){ .node.key = id,
                                     .user = user,
                                     .identity = { .uid = uid, .gid = NO_ID, .peer_uid = NO_ID } };
        list_init(&session->child.link);
        turn_init(&session->reaping, NULL);
        charge_take(&session->charge, user, RESOURCE_SESSIONS, 1);
        model_add(model, OBJECT_SESSION, &model->sessions, &session->node);
        return session;
}

struct session *child_find(const struct model *model, uint64_t key) {
        struct tree_node *node = tree_find(&model->children, key);

        return node ? CONTAINER_OF(node, struct session, child.node) : NULL;
}

int child_link(struct model *model, struct session *session, uint64_t key, uint64_t lock) {
        struct user *user = session->user;

        if (child_find(model, key))
                return -EEXIST;
        session->is_child = true;
        session->child.node.key = key;
        session->child.lock = lock;
        if (key != 0)
                tree_insert(&model->children, &session->child.node);
        list_append(&user->children, &session->child.link);
        charge_take(&session->charge, user, LIMIT_CHILDREN, 1);
        return 0;
}

void child_unlink(struct model *model, struct session *session) {
        if (list_is_empty(&session->child.link))
                return;
        list_remove(&session->child.link);
        if (!session_is_overflow(session))
                tree_remove(&model->children, &session->child.node);
}

void session_free(struct model *model, struct session *session) {
        model_remove(model, OBJECT_SESSION, &model->sessions, &session->node);
        turn_cancel(&session->reaping);
        child_unlink(model, session);
        charge_drop(&session->charge);
        tree_free(&session->cards);
        free(session->identity.groups);
        free(session);
}
