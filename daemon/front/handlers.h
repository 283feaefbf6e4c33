/* SPDX-License-Identifier: MIT */

/* The tables of requests, one for each file of handlers, and what those files share. */

#pragma once

#include "daemon/front/request.h"

extern const struct request_type buffer_requests[], card_requests[], channel_requests[],
        commit_requests[], fork_requests[], heap_requests[], listing_requests[], parking_requests[],
        proof_requests[], reload_requests[], resident_requests[], set_requests[], tenant_requests[],
        token_requests[], watch_requests[];

/* buffers.c */

/* -EACCES, with nothing about it, unless the caller holds it, or owns or may read its heap. */
int find_buffer(struct request *request, uint64_t id, struct buffer **ret, struct error *error);
/* The rest of an apply() that allocates, with a size for each item, and the reply() to it. */
int start_allocation(struct request *request, struct heap *heap, const struct msg_alloc *options,
                     struct allocation_flags flags, const uint64_t sizes[], struct error *error);
int put_allocated(struct request *request, uint64_t flags, struct error *error);
/* Finds each item's buffer, which is NULL if it has none. Then writes the grant that starts a list
 * of buffers: one that the client lacks, unless @flags has PROTO_NO_MAP or none is at hand. */
int start_buffer_list(struct request *request, uint64_t flags, struct buffer *ret[],
                      struct error *error);
/* @device is where the client will map it, or NULL for its own. */
void put_buffer(struct wire *out, const struct buffer *buffer, bool writable,
                const struct device *device);

/* channels.c: a row, and those of its ends */
void put_channel(struct request *request, const struct channel *channel);

/* forks.c: the notices about children. The last reads the sender of the lifeline's first. */
int forks_apply_fork(struct client *client, struct wire *payload);
void forks_apply_release(struct client *client, struct wire *payload);
void forks_apply_pid(struct client *client, struct wire *payload);

/* heaps.c */
void put_heap(struct request *request, const struct heap *heap);

/* parking.c: for an apply() that is about to use @version, which may be NULL. If that is parked,
 * this has it brought back, undoes the receipt so far, and returns REQUEST_AGAIN. */
int wait_until_on_card(struct request *request, struct version *version, struct error *error);

/* sets.c */
void wake_for_name(struct server *server, const struct heap *heap, const char *name);
/* request_wait(), until the set or the channel of that name changes. */
int wait_for_name(struct request *request, const struct heap *heap, const char *name,
                  uint64_t deadline);
/* -ESTALE unless the caller has it open. */
int find_version(struct request *request, uint64_t id, struct version **ret, struct error *error);

/* tenants.c */
void put_tenant(struct request *request, const struct tenant *tenant);
