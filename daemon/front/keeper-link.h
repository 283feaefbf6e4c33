/* SPDX-License-Identifier: MIT */

/* The front end's side of its connection to the keeper. */

#pragma once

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
/* The same with one record, given as for wire_put(). */
#define KEEPER_PACKET(server, type, ...)                              \
        ({                                                            \
                struct packet *packet_ = keeper_packet(server, type); \
                if (packet_)                                          \
                        wire_put(&packet_->wire, __VA_ARGS__);        \
                packet_;                                              \
        })
/* Takes over the packet that was made last. @done may be NULL. */
int keeper_call(struct server *server, struct packet *packet, keeper_reply_fn *done, uint64_t id,
                void *pointer);
/* For the requests that carry only a number, which is the call's id too. */
int keeper_call_number(struct server *server, uint16_t type, uint64_t number, keeper_reply_fn *done,
                       void *pointer);
/* The keeper holds descriptors under an id. A session's go by its own, and others by an offset from
 * one of these. */
#define TENANT_SOCKET_ID (UINT64_C(1) << 59) /* plus a hash of the socket's file */
#define CHANNEL_FILE_ID (UINT64_C(1) << 60)
#define WATCH_ID (UINT64_C(1) << 61)
#define LOCK_FILE_ID (UINT64_C(1) << 62) /* plus the uid */

/* A request to hold @first, and @second unless that is -1. The keeper takes them all for a
 * client's, so it wants some @socket to read a pid from. */
int keeper_hold_packet(struct server *server, uint64_t id, int socket, int first, int second,
                       struct packet **ret);
int keeper_stop_holding(struct server *server, uint64_t id);
/* A request that does nothing, and is answered however busy the keeper's drivers are. */
struct packet *keeper_probe_packet(struct server *server);
int keeper_store_state(struct server *server, int fd, keeper_reply_fn *done);
/* Reads a keeper_handle and its descriptor, which the caller then owns. Returns 0 if it is absent.
 */
int keeper_read_handle(struct received *packet, struct hal_handle *ret, struct error *error);

/* Starts to handle what the keeper sends. @on_event gets what is no reply. */
int keeper_link_watch(struct server *server, keeper_event_fn *on_event);
void keeper_flush(struct server *server);
void keeper_link_close(struct server *server);
