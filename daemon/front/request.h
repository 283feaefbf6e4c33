/* SPDX-License-Identifier: MIT */

/*
 * A request in progress, as its handlers see it.
 *
 * Each kind of request is a row in a table. The dispatcher decodes the request, calls the row's
 * apply() to change the model, and then its reply(). A request that the client repeats after a
 * restart skips apply(), and one that fails or is cancelled is undone. Handlers see none of that.
 */

#pragma once

#include "daemon/front/connection.h"
#include "daemon/front/keeper-link.h"

struct request;

/* A handler returns 0, fails, or returns this and calls request_continue() with its outcome. */
#define REQUEST_PENDING 1
/* Or this, to be called again with the same payload after request_wake(). */
#define REQUEST_AGAIN 2
typedef int request_fn(struct request *request, struct error *error);

/* Reads the start of a payload into @size bytes of arguments. */
struct decoder {
        size_t size;
        void (*read)(struct wire *in, void *arguments);
};

/* Defines NAME_decoder, for requests that start with the record NAME. */
#define DEFINE_DECODER(name)                                        \
        static void name##_read(struct wire *in, void *arguments) { \
                wire_record(in, name, arguments);                   \
        }                                                           \
        static const struct decoder name##_decoder = { sizeof(struct name), name##_read }

/* The decoder and either handler may be NULL. A table ends with an empty row. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that a row is read */
struct request_type {
        uint16_t packet;
        const char *action; /* completes "Refused to ..." */
        const struct decoder *decoder;
        request_fn *apply, *reply;
        enum {
                NO_RECEIPT,       /* applying it twice does no harm */
                RECEIPT,          /* it is applied once, and reply() goes by its receipt */
                RECEIPT_ONE_ITEM, /* likewise, and it makes a reference or a token */
                RECEIPT_PER_ITEM, /* likewise, one for each record after the decoder's */
        } receipt;
};

struct request {
        struct server *server;
        struct model *model;
        struct user *user;
        struct connection *connection; /* both NULL once nobody wants the answer */
        struct session *session;
        uint64_t deadline;

        /* @in, and the strings among the arguments, are invalid after REQUEST_PENDING. */
        void *arguments;
        struct wire in; /* what follows the arguments */
        size_t n_items;
        struct receipt *receipt; /* where the model notes what apply() did */
        struct packet *reply;
        uint64_t granted; /* the segment whose grant is in the reply, or 0 */

        /* What it waits for, if anything. */
        struct allocation *allocation;
        struct list claims;
        bool awaits_keeper, keeper_has_answered;
        struct list link;
        struct timer timer;
        uint64_t topic;
        uint64_t cursor; /* how far one that takes several turns has come */

        /* For the log, as far as they are known. */
        char heap[HEAP_NAME_SIZE];
        uint64_t buffer;
        bool may_miss; /* -ENOENT is then an answer, and no refusal */

        /* The dispatcher's own. */
        struct tree_node node; /* by tag, in its connection */
        const struct request_type *type;
        uint64_t sequence;
        bool is_applied;
        struct wire payload; /* past the msg_request */
        void *kept_payload;
        struct {
                struct charge count, payload;
        } charges;
        void (*on_continue)(struct request *request, const struct error *error);
};

/* For the dispatcher. NULL without memory. */
struct request *request_new(struct connection *connection, const struct request_type *type,
                            uint16_t tag);
/* One that waits for the keeper stays until that has answered. */
void request_free(struct request *request);

static inline struct wire *request_out(struct request *request) {
        return &request->reply->wire;
}

static inline int request_fail_malformed(struct error *error) {
        return fail(error, -EINVAL, "the request is cut short or malformed: see shmd-protocol(7)");
}

/* Ends a handler that returned REQUEST_PENDING, and may free @request. @error is NULL on success.
 */
static inline void request_continue(struct request *request, const struct error *error) {
        request->on_continue(request, error);
}

/* -EDQUOT unless the user may have this request wait. */
int request_check_may_wait(const struct request *request, struct error *error);
/* Puts it among @waiters until request_wake() or @deadline, and returns REQUEST_AGAIN. */
int request_wait(struct request *request, struct list *waiters, uint64_t deadline);
void request_wake(struct request *request);
void requests_wake(struct list *waiters);
/* Lets request_wake() follow REQUEST_PENDING. REQUEST_AGAIN does this too, but may then fail. */
int request_keep_payload(struct request *request, struct error *error);

/* Takes over @packet, and returns REQUEST_PENDING. @done starts with request_take_answer(). */
int request_ask_keeper(struct request *request, struct packet *packet, keeper_reply_fn *done,
                       uint64_t id, struct error *error);
/* The request that @reply is for, or NULL if that has ended: cancelled, or failed by @reply. */
struct request *request_take_answer(const struct keeper_reply *reply);
/* The @done for an answer that carries nothing. */
keeper_reply_fn request_continue_on_answer;

/* These also note what the request is about, for the log. */
int request_resolve_heap(struct request *request, const char *argument, struct heap **ret,
                         struct error *error);
void request_note_buffer(struct request *request, const struct buffer *buffer);

/* Who @session is, without counts. A tenant learns nothing about any but its own. */
struct msg_holder describe_client(const struct request *request, const struct session *session);
