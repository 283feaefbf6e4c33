/* SPDX-License-Identifier: MIT */
#pragma once

/* A request, from its arrival to its reply. */

#include "daemon/front/client.h"
#include "daemon/front/keeper-link.h"

struct request {
        struct tree_node node; /* by tag, in its connection */
        struct server *server;
        struct user *user;
        struct connection *connection; /* both NULL once nobody wants the answer */
        struct session *session;
        const struct request_type *type;
        uint64_t sequence, deadline;

        /* Valid only while the handler runs, unless it is kept. */
        struct wire payload, in; /* past the msg_request; what the handler has yet to read */
        struct packet *reply;

        struct receipt *receipt;
        bool repeated; /* it has been carried out before, as the receipt tells */

        /* What it waits for, if anything. */
        struct allocation *allocation;
        bool awaits_keeper;
        struct list link;
        struct timer timer;
        uint64_t topic;
        void *parked_payload;
        size_t n_parked_items;

        uint64_t flags; /* the handler's own */

        /* For the log, as far as they are known. */
        char heap[HEAP_NAME_SIZE];
        uint64_t buffer;
};

/* A handler writes the reply and returns 0, fails, or returns this and calls request_finish(). */
#define REQUEST_PENDING 1
/* Or this, to be called again with the same payload after request_run_again(). */
#define REQUEST_AGAIN 2
typedef int request_fn(struct request *request, struct error *error);

static inline struct wire *request_out(struct request *request) {
        return &request->reply->wire;
}

/* Whether the notices that were sent before @packet have been handled; if not, the connection is
 * held until more arrive. */
bool request_is_due(struct connection *connection, const struct received *packet);
void request_start(struct connection *connection, const struct received *packet);
void request_reject(struct connection *connection, const struct packet_header *header,
                    const struct error *error);
/* Answers and frees it. A failure undoes what its receipt lists. @error is NULL on success. */
void request_finish(struct request *request, const struct error *error);
/* The keeper has answered. Returns false, having freed it, if nobody wants it any more. */
bool request_resume(struct request *request);
void request_cancel(struct connection *connection, uint16_t tag, uint64_t sequence);
void requests_abort(struct connection *connection);
void request_run_again(struct request *request);
/* Runs one of those that are due to run again. */
void requests_run_woken(struct connection *connection);

/* For handlers. */

static inline int request_fail_malformed(struct error *error) {
        return fail(error, -EINVAL, "the request is cut short or malformed: see shmd-protocol(7)");
}

/* The number of records that are left, or an error if that is no valid batch. */
int request_count_items(struct request *request, struct error *error);
/* -EDQUOT unless the user may have this request wait. */
int request_check_may_wait(const struct request *request, struct error *error);
/* Lets the handler run again. REQUEST_AGAIN does this too, but may then still refuse. */
int request_keep_payload(struct request *request, struct error *error);
/* Takes over @packet. @done gets the request as its pointer, and starts with request_resume(). */
int request_ask_keeper(struct request *request, struct packet *packet, keeper_reply_fn *done,
                       uint64_t id, struct error *error);
/* Sees to it that the request has a receipt for @n items. */
int request_take_receipt(struct request *request, size_t n, struct error *error);
int request_resolve_heap(struct request *request, const char *argument, struct heap **ret,
                         struct error *error);
/* Notes what the request is about, for the log. */
void request_note_buffer(struct request *request, const struct buffer *buffer);

/* heaps.c */
request_fn handle_heap_create, handle_heap_remove, handle_heap_info;
void put_heap(struct wire *out, const struct heap *heap);

/* buffers.c */
request_fn handle_alloc, handle_map, handle_check;
/* References on their way into a reply. */
struct buffer_list {
        struct request *request;
        const struct device *device; /* where the client will map them, or NULL */

        /* The last whose tail was written out, and where that lies in the reply. */
        const struct buffer *pattern;
        bool writable;
        size_t tail_start, tail_size;
};
/* Writes the reference that @item stands for. */
int put_buffer(struct buffer_list *list, const struct receipt_item *item, struct error *error);
/* Writes the grant that starts a list of buffers: one that the client lacks, if one is at hand. */
void put_first_grant(struct request *request, const struct receipt_item items[], size_t n);
/* The rest of a handler, whose request has a receipt for @n buffers. */
int start_allocation(struct request *request, struct heap *heap, const struct msg_alloc *options,
                     const uint64_t sizes[], size_t n, struct error *error);
/* -EACCES, with nothing about it, unless the caller holds it, or owns or may read its heap. */
int find_buffer(struct request *request, uint64_t id, struct buffer **ret, struct error *error);

/* tokens.c */
request_fn handle_export, handle_import, handle_revoke, handle_drop, handle_drop_unclaimed;

/* sets.c */
request_fn handle_set_open, handle_set_alloc, handle_set_commit, handle_set_unlink;
void sets_wake_waiters(struct model *model, const struct set *set);

/* reload.c */
request_fn handle_reload;

/* forks.c */
request_fn handle_child, handle_lock_file;

/* listings.c */
request_fn handle_status, handle_list_devices, handle_list_heaps, handle_list_buffers,
        handle_list_clients, handle_list_sets, handle_list_segments, handle_list_holders;
/* Has the keeper ask the driver how much memory is free. */
void listings_query_device(struct server *server, struct device *device);
/* Answers the device listings if the devices have. */
void listings_check_devices(struct server *server);
