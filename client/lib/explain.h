/* SPDX-License-Identifier: MIT */
#pragma once

/* Telling which buffer an address belongs to, also from a signal handler. */

#include "client/lib/mapping.h"

/* What is known about one mapped reference. It is constant while in use. */
struct region {
        struct region *next, *previous;
        uintptr_t address;
        uint64_t size, id, flags, features;
        uintptr_t guarded_start, guarded_end; /* its segment and guards, if it has any */
        uint64_t guard_size;
        uint32_t allocator_pid;
        const char *heap, *label;
        /* Under the process lock: what a forked child holds for it. With id 0 it gets no access. */
        struct msg_inherited inherited;
        bool was_not_inherited;
        bool released;
        bool is_vacant; /* its set is suspended, or was committed without it */
};

/* explain.c. A region stands at the start of its allocation. */
void region_list(struct region *region);
/* With the process lock held. */
struct region *regions_first(void);
/* Takes it off the list and frees it, later if a signal handler may be reading it. */
void region_free(struct region *region);
/* Describes @address, as the cause of a fault if @faulted. Safe in a signal handler. */
bool regions_describe(uintptr_t address, bool faulted, char *text, size_t size);

/* quarantine.c */
/* Takes over both. The memory is let go now, and the addresses stay inaccessible for a while. */
void quarantine_add(struct region *region, struct mapping *mapping);
/* Gives all the addresses back. Returns whether there were any. */
bool quarantine_flush(void);

/* faults.c */
void faults_start_reporting(void);
