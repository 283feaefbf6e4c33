/* SPDX-License-Identifier: MIT */

/*
 * An allocation is one request for buffers, all or none. It places them, which may mean waiting for
 * room; waits for the keeper to make new segments and to clear what it must; and only then makes
 * the buffers visible. Nothing of it is saved before that, so a restart simply forgets it.
 */

#pragma once

#include "daemon/model/receipt.h"
#include "daemon/model/waitlist.h"

struct allocation_item {
        uint64_t size;
        bool sampled;          /* chosen to get a guard if one can be had */
        struct buffer *buffer; /* once placed */
};

struct allocation {
        struct waiter waiter; /* once placed, its link is on its device's preparing list */
        struct heap *heap;
        struct receipt *receipt; /* receives the references; NULL once cancelled */
        struct user *user;
        struct {
                struct charge memory, request; /* the second only once it is cancelled */
        } charges;
        struct allocation_flags flags;
        uint64_t alignment, guard_size;
        const char *label; /* kept behind the items */
        uint64_t deadline;
        struct timer timer;

        /* Called once unless it is cancelled, perhaps from within allocation_start(). @error is
         * NULL on success. The allocation is freed afterwards. */
        void (*done)(void *userdata, const struct error *error);
        void *userdata;

        bool minimal;      /* no sampled guards, and no spare room in new segments */
        bool awaits_dying; /* the driver was full, and is about to get memory back */
        size_t n_ready;    /* the items before this one have their segments */
        size_t n_cleared;  /* those before this one are cleared, or need not be */
        bool clearing;     /* the keeper is at work on one of its ranges */

        size_t n_items;
        struct allocation_item items[];
};

int allocation_check_request(const struct msg_alloc *request, struct error *error);
/* For a checked request, and as many items as @receipt has room for, at least one. The caller fills
 * in their sizes, the deadline and the callback, and starts it. */
int allocation_new(struct heap *heap, struct receipt *receipt, const struct msg_alloc *request,
                   struct allocation_flags flags, struct allocation **ret, struct error *error);
void allocation_start(struct model *model, struct allocation *allocation);
void allocation_cancel(struct model *model, struct allocation *allocation);

/* The keeper's answers. @error is NULL on success. */
void allocations_segment_created(struct model *model, struct segment *segment,
                                 const struct error *error);
void allocation_cleared(struct model *model, struct allocation *allocation,
                        const struct error *error);
/* The keeper will never answer: drops the cancelled allocations that waited for it. */
void allocations_abandon(struct model *model);

/* placement.c */

/* Chooses the items that get a sampled guard. */
void placement_sample(struct model *model, struct allocation *allocation);
/* Gives every item a buffer, in planned segments where needed, or none. -EAGAIN if there will be
 * room once dying segments are gone. @ret_hopeless tells whether waiting could ever help. */
int placement_try(struct model *model, struct allocation *allocation, bool *ret_hopeless,
                  struct error *error);
void placement_undo(struct model *model, struct allocation *allocation);
struct needs placement_needs(const struct allocation *allocation);

/* refusal.c: -EDQUOT or -ENOMEM for lack of @needed bytes. @hopeless: waiting could not help. */
int refuse_for_room(const struct model *model, const struct allocation *allocation,
                    bool heap_is_full, uint64_t needed, bool hopeless, struct error *error);
