/* SPDX-License-Identifier: MIT */

/* A client's wish to be told while a set has a newer version. It goes by names, so that it keeps
 * neither a version nor a heap alive. */

#pragma once

#include "daemon/model/session.h"
#include "proto/messages.h"

struct set_watch {
        struct tree_node node;
        struct tree_node session_node; /* by the client's own id for it */
        struct session *session;
        struct charge charge;
        uint64_t number; /* of the version that the client has */
        char *heap, *name, *opened_with;
        void *front; /* the front end's own */
};

/* NULL if @session has none with that id of its own. */
struct set_watch *set_watch_find(const struct session *session, uint64_t own_id);
int set_watch_check(const struct msg_watch *wanted, struct error *error);
/* NULL without memory. */
struct set_watch *set_watch_new(struct model *model, uint64_t id, struct session *session,
                                const struct msg_watch *wanted);
void set_watch_free(struct model *model, struct set_watch *watch);
