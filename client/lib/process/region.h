/* SPDX-License-Identifier: MIT */

/* The process's mapped buffers, for naming an address in a signal handler, and for fork(). */
#pragma once

#include "client/shmclient.h"
#include "proto/messages.h"

/* A committed set's entries. Its regions share them with it, since a signal handler may be reading
 * them while the set closes. Each entry, and the array, is a block from malloc(). */
struct region_entries {
        size_t n_refs; /* atomic */
        struct shmc_entry **entries;
        size_t n_entries;
        const struct shmc_entry *metadata; /* which can change, and so is not shown */
        char set[];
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
        struct region_entries *entries; /* its set's, or NULL */
        /* Under the process lock: what a forked child holds for it. With id 0 it gets no access. */
        struct msg_inherited inherited;
        bool was_not_inherited;
        bool released;  /* and in quarantine */
        bool is_vacant; /* it has no memory: its set is suspended, or was committed without it */
};

/* @region is the start of a block from malloc(). */
void region_list(struct region *region);
/* Once, for a region that is listed. */
void region_set_entries(struct region *region, struct region_entries *entries);
void region_entries_unref(struct region_entries *entries);

/* With the process lock held. */
struct region *regions_first(void);
/* Takes it off the list and frees it, later if a signal handler may be reading it. */
void region_free(struct region *region);
/* Describes @address, as the cause of a fault if @faulted. Safe in a signal handler. */
bool regions_describe(uintptr_t address, bool faulted, char *text, size_t size);
