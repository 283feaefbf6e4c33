/* SPDX-License-Identifier: MIT */

/* A connection's mappings of segments, each shared by the buffers in it. */
#pragma once

#include "client/lib/process/annotate.h"
#include "client/lib/request/call.h"
#include "hal/user.h"

/* Beside a buffer's PROTO_* flags: its mapping is its own, because a set may replace it. */
#define MAPPING_EXCLUSIVE (UINT64_C(1) << 63)

struct mapping {
        struct tree_node node; /* its key is 0 once it cannot be found any more */
        const struct hal_user *device;
        unsigned device_number;
        struct hal_mapping hal;
        uint64_t epoch, heap;
        uint64_t segment;         /* 0 while it is only addresses */
        uint64_t flags, features; /* of its buffers, and of its device */
        _Atomic size_t n_users;   /* leaves and reaches 0 only under the lock */
        struct annotation annotation;
        char target[HAL_IDENTITY_MAX]; /* what resolve_local() gives for its device */
        struct list idle_link;
};

/* A grant from a reply. Whoever has one either maps it or gives it back. */
struct grant {
        struct msg_grant record; /* its segment is 0 if there is none */
        uint64_t epoch;
        bool fd_was_lost;
};

int grant_read(struct call *call, struct grant *ret, struct error *error);
/* Runs a PACKET_MAP call, and reads its grant. */
int grant_request(struct call *call, struct msg_reference buffer, struct grant *ret,
                  struct error *error);
void grant_give_back(shmc *c, const struct grant *grant);

/* The mapping that @buffer lies in, on @device: the one there is, or a new one from @grant if that
 * fits, or else from a grant that is asked for. */
int mapping_acquire(shmc *c, uint64_t epoch, const struct msg_buffer *buffer,
                    struct hal_name device, struct grant *grant, struct mapping **ret,
                    struct error *error);
/* These two are for exclusive mappings. This one puts @buffer's segment in place of what is there.
 */
int mapping_replace(shmc *c, struct mapping *mapping, const struct msg_buffer *buffer,
                    struct error *error);
/* Gives up the memory but not the addresses. */
void mapping_suspend(shmc *c, struct mapping *mapping);

/* Ends one use. Returns true if nothing uses the mapping now and it is not kept for later; the
 * caller then unmaps it, and tells the daemon afterwards. */
bool mapping_put(shmc *c, struct mapping *mapping);
void mapping_free(struct mapping *mapping);

/* The segment whose grant is to be given back, or 0. */
static inline uint64_t mapping_granted_segment(const struct mapping *mapping) {
        return mapping->flags & PROTO_REMOTE ? 0 : mapping->segment;
}

/* Unmaps the unused mappings, or only those that pin memory. Returns whether there were any. */
bool mappings_drop_idle(shmc *c, bool only_pinning);
bool mappings_pin_idle_memory(shmc *c);

/* Brackets a call that may wait for room, with 1 and -1. */
static inline void mappings_count_waiter(shmc *c, int change) {
        __atomic_add_fetch(&c->n_waiting_for_room, (size_t)change, __ATOMIC_RELAXED);
}
