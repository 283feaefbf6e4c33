/* SPDX-License-Identifier: MIT */
#pragma once

/* The front end's side of its connection to the keeper. */

#include "daemon/front/server.h"

struct keeper_reply {
        uint64_t id; /* as given with the call */
        void *pointer;
        const struct error *error; /* NULL on success */
        struct received *packet;   /* past its result; NULL if the keeper will never answer */
};

typedef void keeper_reply_fn(struct server *server, struct keeper_reply *reply);

/* A request to fill in. NULL without memory. */
struct packet *keeper_packet(struct server *server, uint16_t type);
/* Takes over the packet that was made last. @done may be NULL. */
int keeper_call(struct server *server, struct packet *packet, keeper_reply_fn *done, uint64_t id,
                void *pointer);
/* For the requests that carry only a number, which is the call's id too. */
int keeper_call_number(struct server *server, uint16_t type, uint64_t number, keeper_reply_fn *done,
                       void *pointer);
/* A request that does nothing, and is answered however busy the keeper's drivers are. */
struct packet *keeper_probe_packet(struct server *server);
int keeper_store_state(struct server *server, int fd, keeper_reply_fn *done);
/* Reads a keeper_handle and its descriptor, which the caller then owns. Returns 0 if it is absent.
 */
int keeper_read_handle(struct received *packet, struct hal_handle *ret, struct error *error);

/* Starts to handle what the keeper sends. */
int keeper_link_watch(struct server *server);
void keeper_flush(struct server *server);
void keeper_link_close(struct server *server);

/* keeper-events.c: applies a KEEPER_DEVICE or KEEPER_KIND event, and ignores others */
int keeper_handle_event(struct server *server, struct received *packet);

/* hooks.c: the model's requests */
extern const struct model_hooks keeper_hooks;
/* For a segment that the model does not have. If this comes to nothing, the next front end tries.
 */
int keeper_destroy_stray(struct server *server, uint64_t segment);

/* attach.c */
int server_attach(struct server *server, const struct config *config, struct error *error);
