/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Everything that the driver keeps for a process, in one shared table. There are no reference
 * counts: objects_collect() works out what is still held. All of this needs the lock.
 */

#include "tests/sim/state.h"

#define OBJECTS_MAX 65536

enum kind {
        MEMORY, /* pages; its process is their creator, whom it may outlive */
        SHARE,  /* a VMM token and its whitelist; likewise */
        NAME,   /* a halShmem name and its whitelist */
        HANDLE, /* created or imported */
        RESERVATION,
        MAPPING,    /* of a handle */
        ALLOCATION, /* by halMemAlloc() */
        OPENED,     /* a name, imported */
};

enum {
        IMPORTED = 1 << 0,
        REMOTE = 1 << 1,      /* imported from another server */
        EXPORTED = 1 << 2,    /* memory */
        V3 = 1 << 3,          /* memory that follows the v3 manager's lifetimes */
        USED = 1 << 4,        /* a reservation that is tied to a device, and to IMPORTED or not */
        OPEN_TO_ALL = 1 << 5, /* a share without a whitelist */
        READ_ONLY = 1 << 6,   /* an allocation */
        HUGE_PAGES = 1 << 7,  /* an allocation */
};

struct object {
        uint64_t id;
        uint64_t process;
        uint32_t kind, flags;
        uint32_t server, device; /* physical: where the memory is, or is imported onto */
        uint64_t address, size;
        uint64_t memory;
        uint64_t
                source; /* of a share or name: what was exported; of an import: the share or name */
        uint32_t number; /* of a share or name, as it appears in tokens */
        uint32_t n_pids;
};

struct objects {
        uint64_t n_slots; /* none beyond is in use */
        uint32_t last_number;
        struct object slots[OBJECTS_MAX];
};

static inline struct objects *objects(void) {
        return (struct objects *)sim_state->vendor_area;
}

/* The first object at or after @from, or NULL. */
struct object *object_next(struct object *from);
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define LIST_FOREACH(object_)                                                 \
        for (struct object *object_ = object_next(objects()->slots); object_; \
             object_ = object_next(object_ + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Adds a copy of @object that belongs to this process. */
struct object *object_add(struct object object);
/* NULL if it is gone. */
struct object *object_find(uint64_t id);
/* Removes @object, and whatever only it held. */
void object_remove(struct object *object);

/* The range of @process that holds @address: the one with memory if @mapped, else the outermost. */
struct object *object_at(uint64_t process, uint64_t address, bool mapped);
/* Whether a mapping, allocation or opened name still reaches its memory. */
bool object_is_backed(const struct object *object);

/* Bytes in use. -1 stands for every server or device. */
uint64_t objects_used(int64_t server, int64_t device);
/* Describes what @process holds. Returns false if that is nothing. */
bool objects_describe(const struct sim_process *process, char *text, size_t size);

/* When @pid was put on the whitelist of a share or name; 0 if it is not on it. */
uint64_t whitelist_get(const struct object *share, int32_t pid);
void whitelist_set(struct object *share, int32_t pid, uint64_t time);

/* A device access in the address space of @process, as ascend_sim_access() describes it. The lock
 * is let go while bytes move. On a fault, *@address is where it happened. */
int objects_access(uint64_t process, uint64_t *address, void *data, size_t size, bool write);
