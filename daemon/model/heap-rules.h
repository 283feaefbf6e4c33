/* SPDX-License-Identifier: MIT */

/* What clients and the configuration may do with heaps. */

#pragma once

#include "daemon/model/heap.h"
#include "proto/tenants.h"

/* The heap that a client's argument means, with its device ready. An own heap is made on first use.
 * @name gets the full name as soon as that is known, for the log. */
int heap_resolve(struct model *model, struct session *session, const char *argument,
                 char name[HEAP_NAME_SIZE], struct heap **ret, struct error *error);
int heap_create(struct model *model, const struct session *session,
                const struct msg_heap_create *request, const struct msg_heap_users *users,
                struct error *error);
int heap_remove(struct model *model, const struct session *session, const char *argument,
                struct error *error);

/* Logs what @by did to it. Here and below, @by is NULL for the configuration. */
void heap_announce(struct model *model, const struct heap *heap, const struct session *by,
                   const char *message_id, const char *verb);
/* No further buffer goes into any of its present segments. */
void heap_retire_segments(struct model *model, struct heap *heap);
/* Frees its name now, and the heap with its last segment. */
void heap_discard(struct model *model, struct heap *heap, const struct session *by);
/* Finds @user's own heap on the host, or adds it with the group of @like. NULL without memory. */
struct heap *heap_own_on_host(struct model *model, const struct user *user,
                              const struct heap *like);
