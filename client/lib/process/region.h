/* SPDX-License-Identifier: MIT */

/* The process's mapped buffers, for naming an address in a signal handler, and for fork(). */
#pragma once

#include "proto/messages.h"

/* What a committed set calls the ranges of a buffer. One block from malloc() has the strings too.
 */
struct region_keys {
        const char *set;
        size_t n_keys;
        struct region_key {
                uint64_t offset, size;
                const char *text;
        } keys[];
};

/* The addresses of one mapped reference, and what is known about it. Constant while in use. */
struct region {
        struct region *next, *previous;
        uintptr_t address;
        uint64_t size, id, flags, features;
        uintptr_t guarded_start, guarded_end; /* its segment and guards, if it has any */
        uint64_t guard_size;
        uint32_t allocator_pid;
        const char *heap, *label;
        struct region_keys *keys; /* its own, or NULL */
        /* Under the process lock: what a forked child holds for it. With id 0 it gets no access. */
        struct msg_inherited inherited;
        bool was_not_inherited;
        bool released;  /* and in quarantine */
        bool is_vacant; /* it has no memory: its set is suspended, or was committed without it */
};

/* @region is the start of a block from malloc(). */
void region_list(struct region *region);
/* Once, for a region that is listed. Takes @keys. */
void region_set_keys(struct region *region, struct region_keys *keys);
/* With the process lock held. */
struct region *regions_first(void);
/* Takes it off the list and frees it, later if a signal handler may be reading it. */
void region_free(struct region *region);
/* Describes @address, as the cause of a fault if @faulted. Safe in a signal handler. */
bool regions_describe(uintptr_t address, bool faulted, char *text, size_t size);
