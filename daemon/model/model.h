/* SPDX-License-Identifier: MIT */

/*
 * The model: devices, heaps, segments, buffers, tokens, sets and the sessions that hold them. It
 * knows nothing of sockets. It asks for memory through hooks and is told later how that went, and
 * it reports every change that has to survive a restart to an observer.
 *
 * Each module uses only those before it:
 *   objects   model, user, tenant, charge, session, device, heap, set-aside, waitlist, segment,
 *             guard, buffer, group, set, set-watch, resident, channel, receipt
 *   rules     token, set-rules, channel-rules, heap-rules, children, move, parking, allocation
 *   on top    tenant-rules, lifecycle
 *
 * An object's *_new() and *_free() only link it and keep the accounts, which is all that restoring
 * a saved state and tearing a model down need.
 */

#pragma once

#include "base/tree.h"
#include "daemon/common/log.h"
#include "daemon/config/config.h"
#include "daemon/model/turn.h"

struct allocation;
struct buffer;
struct channel;
struct end;
struct end_report;
struct model;
struct segment;
struct session;
struct set;

struct model_hooks {
        /* These three are answered, never from within the call, by allocations_segment_created(),
         * segment_destroyed() and allocation_cleared(). */
        int (*create)(struct model *model, struct segment *segment);
        int (*destroy)(struct model *model, struct segment *segment);
        int (*clear)(struct model *model, struct allocation *allocation,
                     const struct segment *segment, uint64_t offset, uint64_t size);
        /* Copies @buffer into a move's @segment. Answered by move_segment_filled(), unless the move
         * has stopped. */
        int (*copy)(struct model *model, const struct buffer *buffer,
                    const struct segment *segment);
        /* The session holds nothing any more, and is freed unless this fails. */
        int (*forget)(struct model *model, struct session *session);
        /* Requests that wait for @set should be tried again after this turn. */
        void (*set_changed)(struct model *model, const struct set *set);

        void (*examine_end)(struct model *model, const struct end *end, struct end_report *ret);
        /* Its slots are gone. This need not wait for the commit, since a restart finds the same. */
        void (*channel_lost)(struct model *model, const struct channel *channel);
        /* Each is about to be freed. */
        void (*forget_end)(struct model *model, const struct end *end);
        void (*forget_channel)(struct model *model, const struct channel *channel);
};

/* The kinds of object that survive a restart. Each refers only to those before it, and is described
 * by a saved_kind_NAME in daemon/state/. */
#define OBJECT_KINDS(X)                                          \
        X(HEAP, heap)                                            \
        X(SESSION, session)                                      \
        X(PROGRESS, progress) /* a session's count of notices */ \
        X(VERSION, version)                                      \
        X(OPENING, opening)                                      \
        X(SEGMENT, segment)                                      \
        X(ATTACHMENT, attachment)                                \
        X(BUFFER, buffer)                                        \
        X(HOLD, hold)                                            \
        X(MEMBER, member)                                        \
        X(TOKEN, token)                                          \
        X(WATCH, watch)                                          \
        X(CHANNEL, channel)                                      \
        X(END, end)                                              \
        X(RECEIPT, receipt)                                      \
        X(RESIDENT, resident)

#define NAME_OBJECT_KIND(NAME, name) OBJECT_##NAME,
enum object_kind {
        OBJECT_KINDS(NAME_OBJECT_KIND) N_OBJECT_KINDS
};

struct timer {
        struct tree_node node; /* its key is 0 unless it is armed */
        void (*expire)(struct model *model, struct timer *timer);
};

struct model {
        const struct model_hooks *hooks;
        void (*observe)(void *observer, enum object_kind kind, const struct tree_node *node,
                        bool gone);
        void *observer;
        const struct config *config;
        bool can_park; /* the keeper knows how to copy */

        struct tree users, devices, heaps, sessions, versions, segments, buffers, tokens, receipts,
                timers;
        struct tree watches;
        struct tree residents;
        bool has_news_for_loader; /* one of those may have become due */
        struct tree children;     /* their sessions, by key */
        struct tree channels, ends;
        struct list changed_channels; /* whose ends have yet to be told */
        struct kind {
                bool enumerated; /* all its devices are known */
                struct error problem;
        } kinds[HAL_N_KINDS];
        void *heaps_by_name; /* for tsearch() */
        struct tree tenants;
        void *tenants_by_name;
        struct list other_heaps; /* all but tenants' own, of which there may be thousands */
        size_t n_named_heaps;
        size_t n_objects; /* that model_add() has linked */

        struct {
                uint64_t size, max_size;
        } bookkeeping;

        struct turns turns;

        size_t token_budget; /* how many more this turn may free along with their buffers */

        uint64_t next_id, next_timer;
        uint64_t boot; /* tells this run of this machine from every other */
        uint8_t random[1024];
        size_t n_random;
};

static inline struct model *model_of_turns(struct turns *turns) {
        return CONTAINER_OF(turns, struct model, turns);
}

#define TOKENS_PER_TURN 2048

/* Nothing works until model_configure() has been called; see lifecycle.h. */
void model_init(struct model *model, const struct model_hooks *hooks);

/* When model_work() is next due on CLOCK_MONOTONIC, or NEVER. */
uint64_t model_deadline(const struct model *model);
/* Does a bounded share of what is due. */
void model_work(struct model *model);

#define MODEL_ID_LIMIT (UINT64_C(1) << PROTO_ID_BITS)
/* The first of @n in a row. */
uint64_t model_new_ids(struct model *model, size_t n);
static inline uint64_t model_new_id(struct model *model) {
        return model_new_ids(model, 1);
}
/* How many microseconds ago @id was made. */
uint64_t model_id_age(uint64_t id);

/* For tsearch(), on objects that start with a pointer to their name. */
int model_compare_names(const void *a, const void *b);

void model_random(struct model *model, void *bytes, size_t size);

/* Has the next commit save the object. Every change to a saved field needs this, except in a new
 * object that is filled in before any other is marked or removed. */
static inline void model_mark(struct model *model, enum object_kind kind,
                              const struct tree_node *node) {
        if (model->observe)
                model->observe(model->observer, kind, node, false);
}

/* Has the next commit drop the object, which is still whole. */
static inline void model_mark_gone(struct model *model, enum object_kind kind,
                                   const struct tree_node *node) {
        if (model->observe)
                model->observe(model->observer, kind, node, true);
}

/* Puts a new object into @tree, and so into the saved state. */
static inline void model_add(struct model *model, enum object_kind kind, struct tree *tree,
                             struct tree_node *node) {
        tree_insert(tree, node);
        model->n_objects++;
        model_mark(model, kind, node);
}

/* Takes it out of both, before it is taken apart. */
static inline void model_remove(struct model *model, enum object_kind kind, struct tree *tree,
                                struct tree_node *node) {
        model_mark_gone(model, kind, node);
        model->n_objects--;
        tree_remove(tree, node);
}

/* Expires within a millisecond after @deadline, which may be NEVER. */
void timer_arm(struct model *model, struct timer *timer, uint64_t deadline);
void timer_disarm(struct model *model, struct timer *timer);
