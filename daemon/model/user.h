/* SPDX-License-Identifier: MIT */
#pragma once

/* Users and their limits. */

#include <string.h>

#include "daemon/model/model.h"

struct rate_limit {
        uint64_t window_end, n_logged, n_suppressed;
};

/* One uid. It stays once seen, so that reconnecting does not reset its rate limits. */
struct user {
        struct tree_node node;
        uint64_t used[N_LIMITS];
        uint64_t n_sessions;  /* but for its children's; the connections' limit applies to these too
                               */
        struct list children; /* their sessions that have not ended, the oldest first */
        /* Bookkeeping that follows from neither. The first is that of receipts, attachments and
         * input, and the second that of labels, canaries and allocations. */
        uint64_t n_service_bytes, n_other_bytes;
        uint64_t n_counted_bytes; /* its part of the model's sum */
        struct rate_limit ordinary_log, damage_log;
        struct turn_queue turns;
};

/* NULL without memory. */
struct user *user_get(struct model *model, uint32_t uid);
void user_free(struct model *model, struct user *user);
/* -EDQUOT, naming the limit, unless @user may have @n more. */
int user_check(struct model *model, struct user *user, enum limit limit, uint64_t n,
               struct error *error);
int user_fail_limit(const struct model *model, const struct user *user, enum limit limit,
                    struct error *error);
/* Whether one more line that @user caused may be logged. */
bool user_may_log(const struct model *model, const struct user *user, struct rate_limit *rate);

/*
 * The daemon's own memory, by the user who causes it. It follows from the counts that the user's
 * other limits keep, each at the most that such a thing takes: in the front end, in the keeper, in
 * the kernel, and in the saved state with its outdated part and its successor. A restart replays
 * what once fitted, so it takes no more.
 *
 * Whoever holds a buffer, or has a token of it, counts as if nobody else did.
 */

/* In bytes, for what no limit has a count of. */
#define COST_CLIENT (128 * KIB) /* a session and its connection, with what their sockets hold */
#define COST_RECEIPT 384
#define COST_ATTACHMENT 192
#define COST_PLACED_BUFFER 192 /* that an allocation has not handed out yet */

static inline uint64_t cost_of_label(const char *label) {
        return *label ? 5 * strlen(label) : 0;
}

/* Sets the ceiling, and takes in what was restored, however much that is. */
void bookkeeping_configure(struct model *model, uint64_t max_size);
/* -EDQUOT, naming the ceiling, unless there is room for @user to have @n more of @limit. */
int bookkeeping_check(struct model *model, struct user *user, enum limit limit, uint64_t n,
                      struct error *error);
/* Likewise for @size more bytes that its clients need just to be served. */
int bookkeeping_check_service(struct model *model, struct user *user, uint64_t size,
                              struct error *error);
