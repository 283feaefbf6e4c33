/* SPDX-License-Identifier: MIT */

/* Users, and how much of each resource they have. */

#pragma once

#include "daemon/model/model.h"

/* A resource is one of these, or an enum limit. */
enum {
        RESOURCE_SESSIONS = N_LIMITS, /* but for children; the limit of connections applies */
        RESOURCE_SERVICE_BYTES,       /* the daemon's memory for receipts, attachments and input */
        RESOURCE_OTHER_BYTES,         /* and for labels, canaries and allocations */
        N_RESOURCES
};

struct rate_limit {
        uint64_t window_end, n_logged, n_suppressed;
};

/* One uid, or a tenant. It stays once seen, so that reconnecting does not reset its rate limits. */
struct user {
        struct tree_node node;
        struct model *model;
        struct tenant *tenant;      /* NULL for a uid */
        uint64_t used[N_RESOURCES]; /* only charges change these, ... */
        uint64_t bookkeeping;       /* ... and this: the daemon's memory that all of them take */
        struct list children;       /* their sessions that have not ended, the oldest first */
        void *groups;               /* of its drafts, for tsearch() */
        struct rate_limit ordinary_log, damage_log;
        struct turn_queue turns;
};

/* See tenant.h. */
struct tenant {
        char name[TENANT_NAME_MAX + 1]; /* first, so that a name can stand for it in a search */
        struct tree_node node;          /* by its user's number */
        struct user *user;
        struct tenant_settings settings;
        bool is_from_file; /* its settings came from shmd.conf */
        struct timer idle_timer;
        void *front; /* the front end's own */
};

/* NULL without memory. */
struct user *user_get(struct model *model, uint32_t uid);
/* All its charges have been dropped. */
void user_free(struct model *model, struct user *user);
/* Whether one more line that @user caused may be logged. */
bool user_may_log(const struct model *model, const struct user *user, struct rate_limit *rate);

/* With those of its forked children. */
static inline uint64_t user_n_sessions(const struct user *user) {
        return user->used[RESOURCE_SESSIONS] + user->used[LIMIT_CHILDREN];
}

/* A session without a connection keeps the room for one, and the other way round. */
static inline uint64_t user_n_clients(const struct user *user) {
        return max_u64(user->used[RESOURCE_SESSIONS], user->used[LIMIT_CONNECTIONS]);
}

/* "tenant:NAME", or else the number; with @names, that has the user's name after it. */
struct id_text user_format(const struct model *model, uint64_t uid, const struct names *names);
/* For refusals, and for the log. The results last to the end of the statement. */
#define USER_TEXT(model, uid) (user_format(model, uid, &(model)->config->names).text)
#define UID_TEXT(model, uid) (user_format(model, uid, NULL).text)

/* NULL unless @user is a tenant's. */
static inline const char *user_tenant_name(const struct user *user) {
        return user->tenant ? user->tenant->name : NULL;
}

/* Whether @viewer may learn who @other's processes are, where a heap admits both. */
static inline bool user_may_see(const struct user *viewer, const struct user *other) {
        return !viewer->tenant || viewer == other;
}
