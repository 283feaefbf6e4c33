/* SPDX-License-Identifier: MIT */
#pragma once

/* The users of these tests, who need no account, and what several tests do as them. */

#include "tests/support/harness.h"
#include "tests/support/sets.h"

#define TEAM_GID 61100
#define ADMIN_GID 61200

#define OWNER ((struct identity){ .uid = 61001 })
#define MEMBER ((struct identity){ .uid = 61002, .gid = TEAM_GID })
/* In the team by a supplementary group only. */
#define GUEST ((struct identity){ .uid = 61003, .groups = { 61300, TEAM_GID, 61050 } })
#define STRANGER ((struct identity){ .uid = 61004, .groups = { 61099, 61101 } })
#define OPERATOR ((struct identity){ .uid = 61005, .groups = { ADMIN_GID } })

#define TEAM_HEAP(name, mode) "[Heap " name "]\nOwner=61001\nGroup=61100\nMode=" mode "\n"

/* The kernel tells the daemon who a socket's process was when it connected. So this process takes
 * the identity for that moment, and can then speak for several users. Whatever depends on a
 * process's own rights needs child_start_as(). Both skip the test without root. */
void act_as(struct identity identity);
void act_as_root(void);

#define AS(identity, expression)                                \
        ({                                                      \
                act_as(identity);                               \
                __typeof__(expression) outcome_ = (expression); \
                act_as_root();                                  \
                outcome_;                                       \
        })

/* Connections and buffers from these last until the test ends. Without a socket, they go to the
 * newest daemon. */
shmc *connect_to(const char *socket);
shmc *connect_as(struct identity identity);
struct raw *raw_connect_as(struct identity identity);
shmc_buffer *kept(shmc_buffer *b);

/* How many rows a listing shows to @c. */
size_t count_heaps(shmc *c);
size_t count_buffers(shmc *c);
size_t count_clients(shmc *c);
size_t count_sets(shmc *c);

/* Like raw_request(), for one that waits without limit. */
struct packet *waiting_request(struct raw *raw, uint16_t type, uint16_t tag);
struct packet *alloc_request(struct raw *raw, uint16_t tag, struct msg_alloc options, size_t n,
                             uint64_t size);
struct packet *map_request(struct raw *raw, uint16_t tag, uint64_t buffer, bool writable);
/* These succeed, and leave the descriptor, if one came, in raw->reply. */
struct msg_buffer raw_alloc(struct raw *raw, struct msg_alloc options, uint64_t size);
struct msg_buffer raw_import(struct raw *raw, const char *token);

/* Moves @packet to the end of @burst, which goes out in one write. */
void burst_add(struct wire *burst, struct packet *packet);
void burst_send(struct raw *raw, struct wire *burst);
/* Waits for the next reply, and returns its code. */
int raw_next_result(struct raw *raw);
/* The bytes that wait in its socket. */
size_t raw_unread(const struct raw *raw);
