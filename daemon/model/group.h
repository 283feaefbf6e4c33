/* SPDX-License-Identifier: MIT */

/*
 * Groups: drafts of one user that commit together. A group is only a name, which exists while a
 * draft has it, so all that is saved is each draft's membership.
 */

#pragma once

#include "daemon/model/user.h"

struct group {
        const char *name; /* first, so that a pointer to a name can stand for a group in a search */
        struct user *user;
        uint64_t size, n_members;
        struct list members;
};

/* These numbers are saved. */
enum member_phase {
        MEMBER_BUILDING,
        MEMBER_COMMITTING,
        MEMBER_CANCELLED, /* and its commit, the current or the next, has yet to say so */
        MEMBER_TOLD,      /* that it was cancelled */
        MEMBER_FAILED,    /* its own commit was the cause */
        N_MEMBER_PHASES
};

#define CAUSE_LEFT (-ECONNRESET) /* a member closed its draft, or its process ended */

struct membership {
        struct group *group; /* NULL for a draft that commits alone, and for a version */
        struct list link;
        const struct tree_node *draft;
        const struct set *set;

        enum member_phase phase;
        uint64_t sequence;  /* of its last commit, so that a repeat gets the same answer */
        int cause;          /* from MEMBER_CANCELLED on: why, as a negative errno, ... */
        uint64_t failed_at; /* ... and when, as an id */

        /* Where to find that commit while it is in progress. Not saved. */
        uint64_t session;
        uint16_t tag;
};

/* Whether one more draft of @user's may have this group. */
int group_check_room(const struct user *user, const char *name, uint64_t size, struct error *error);
/* Only links it. -ENOMEM. */
int group_join(struct membership *member, struct user *user, const char *name, uint64_t size);
/* Only unlinks it, if it is in one. */
void group_leave(struct membership *member);

/* Counts it as committing, or fails as the commit with this @sequence has to. */
int group_enter_commit(struct model *model, struct membership *member, uint64_t sequence,
                       struct error *error);
/* Cancels the others, because @member has left or its commit has failed with @cause. */
void group_abort(struct model *model, struct membership *member, int cause);
