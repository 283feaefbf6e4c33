/* SPDX-License-Identifier: MIT */

/* Sessions, and who their clients are. */

#pragma once

#include "daemon/model/charge.h"

enum {
        MAY_WRITE = 2,
        MAY_READ = 4
};

/* Who a client is, as the kernel told. */
struct identity {
        uint32_t pid, uid, gid; /* in a tenant's, the uid is the tenant's number */
        /* The process's own, even in a tenant's. Only device nodes go by it, and it is not saved.
         */
        uint32_t peer_uid;
        uint32_t *groups; /* sorted */
        size_t n_groups;
        bool privileged; /* root or the daemon's user, in the daemon's pid namespace */
};

/* The MAY_* bits that a file with this owner, group and mode gives. */
unsigned identity_permissions(const struct identity *identity, uint32_t uid, uint32_t gid,
                              uint32_t mode);

/* One shmc_connect(), which outlasts its sockets' failures and ends with its lifeline; or a forked
 * child. */
struct session {
        struct tree_node node;
        uint64_t secret; /* proves that a new connection is the same client's */
        struct user *user;
        struct charge charge;     /* as a session, or as a child */
        struct identity identity; /* its gid is NO_ID if only pid and uid were saved */
        char name[PROTO_LABEL_MAX + 1];

        struct tree holds;       /* by buffer */
        struct tree attachments; /* by segment */
        struct tree openings;    /* by version */
        struct tree watches;     /* by its own ids for them */
        struct tree ends;        /* of channels */
        struct tree cards;       /* see card-proof.h */
        uint64_t n_bytes;        /* of the buffers that it holds */
        uint64_t n_notices;      /* handled */
        struct heap *own_heap;   /* the one that it used last; an own heap outlasts its sessions */

        bool is_child;
        struct {
                struct tree_node node; /* its key is a secret, and 0 for an overflow */
                struct list link;      /* in its user */
                uint64_t lock;
                uint64_t connection; /* the session that it has opened for its notices, or 0 */
                uint64_t overflow;   /* the session that holds what passed a limit, or 0 */
                size_t n_joined;     /* an overflow's children so far; not saved */
        } child;

        bool ended;
        struct turn reaping;
        void *front; /* the front end's own */
};

/* NULL without memory. The caller fills in the rest. */
struct session *session_new(struct model *model, uint64_t id, uint32_t uid);
/* It must hold nothing. */
void session_free(struct model *model, struct session *session);

/* An overflow with this for its lock lasts while its user's lock file has any. */
#define ANY_LOCK 1

static inline bool session_is_overflow(const struct session *session) {
        return session->is_child && session->child.node.key == 0;
}

/* NULL if no child has that key. */
struct session *child_find(const struct model *model, uint64_t key);
/* Makes a new session that of a child. Key 0 is an overflow's. -EEXIST if the key is taken. */
int child_link(struct model *model, struct session *session, uint64_t key, uint64_t lock);
/* It can no longer be found, so nothing more is added to it. Does nothing to other sessions. */
void child_unlink(struct model *model, struct session *session);

bool session_is_administrator(const struct model *model, const struct session *session);
/* -EACCES unless it is. @action completes "only administrators ...". */
int session_check_administrator(const struct model *model, const struct session *session,
                                const char *action, struct error *error);
struct log_subject session_log_subject(const struct session *session, const char *message_id);

struct author_text {
        char text[32 + sizeof(struct id_text)];
};

/* Who made a change, for the log. NULL stands for the configuration. */
struct author_text session_as_author(const struct session *session);
/* Who is in the way of @viewer, for a refusal. A tenant is told only of its own clients. */
struct author_text session_as_seen_by(const struct session *session, const struct user *viewer);
