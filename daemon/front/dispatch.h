/* SPDX-License-Identifier: MIT */

/* The dispatcher: takes a connection's requests through their handlers, and sends the replies. */

#pragma once

#include "daemon/front/request.h"

/* The row for a type of packet, or NULL. */
const struct request_type *dispatch_find_type(uint16_t packet);
/* How many of its session's notices have to be handled before @packet. */
uint64_t dispatch_notices_before(const struct received *packet);

void dispatch_packet(struct connection *connection, const struct received *packet);
/* Runs one of the requests that have been woken. */
void dispatch_woken(struct connection *connection);
/* Undoes a request of @client's, whether it is in progress, answered or yet to come. */
int dispatch_cancel(struct client *client, const struct msg_cancel *cancel);
/* Undoes and frees the requests in progress, which the client repeats on its next connection. */
void dispatch_abort(struct connection *connection);
