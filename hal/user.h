/* SPDX-License-Identifier: MIT */

/*
 * The user's half of a device kind: what libshmclient calls, inside somebody else's process.
 *
 * Any thread may call, several at once. A driver is loaded when it is first needed. One segment may
 * be mapped several times in a process: by two connections, or read-only and writable. A function
 * that fails leaves nothing behind and fills in @error. None is called for a mapping that the
 * process inherited through fork().
 */

#pragma once

#include "hal/hal.h"

struct hal_map_request {
        const struct hal_handle *handle; /* unchecked; its descriptor stays the caller's */
        uint64_t size;                   /* of the whole segment */
        uint64_t alignment;              /* of its first byte; a power of two up to 2 MiB */
        uint64_t guard_size; /* inaccessible bytes on each side: a multiple of the granularity, and
                                0 without HAL_GUARDS_FAULT */
        unsigned home;       /* the number of the device that holds the segment */
        unsigned target;     /* the number of the device to map it on */
        const char *target_identity; /* "" if it has none; unchecked */
        bool remote;                 /* the segment is on another server, so @home means nothing */
        bool writable;
        bool uninherited; /* a forked child must not get the mapping, if it otherwise would */
        bool is_draft;    /* back() is going to be called for it */
};

struct hal_mapping {
        void *address; /* of the segment's first byte */
        uint64_t size;
        uint64_t guard_size;
        void *driver_data;
};

/* What a process needs of the machine to use a kind, for shmctl to check and to show. */
struct hal_needs {
        /* Loads the driver's libraries, without starting the driver or opening a card. -ENOENT if
         * it is not installed, -ENODEV if it is broken; @error has the remedy. */
        int (*load)(struct error *error);
        const char *card_node;            /* each card has this node, followed by a number */
        const char *const *control_nodes; /* needed beside a card's; ends with NULL */
        const char *missing_node_remedy;  /* a clause in the imperative */
        /* Who can map a segment without HAL_ADMITS_PROCESSES; NULL if that takes a descriptor. */
        const char *open_access;
        /* The variable that hides all cards but those whose identities it lists, if the driver
         * would open the others too. */
        const char *visible_cards;
        uint64_t address_space; /* the least that RLIMIT_AS must allow; 0 if unknown */
        bool keeper_on_host;    /* the keeper must be in the host's mount and pid namespaces */
};

struct hal_user {
        const struct hal_needs *needs; /* NULL for a kind without a driver */

        /* The identity, or else the machine-wide number in decimal, of the device that this
         * process's runtime calls @local; -ENODEV if there is none. NULL for a kind without
         * numbers. */
        int (*resolve_local)(unsigned local, char ret[HAL_IDENTITY_MAX], struct error *error);
        /* Waits for all work that this process has queued on the device that its runtime calls
         * @local, or only for that of @stream unless it is NULL. -ECANCELED if that has ended by
         * failing. After any other error it may still be running; -EAGAIN means that a graph is
         * being captured. NULL for a kind that runs none. */
        int (*finish)(unsigned local, void *stream, struct error *error);
        /* Tells of a stream of the caller's that may be capturing. NULL if finish() can tell. */
        void (*note_stream)(unsigned local, void *stream);

        /* Reserves addresses and maps the segment there. -ESTALE if the driver does not know it. */
        int (*map)(const struct hal_map_request *request, struct hal_mapping *ret,
                   struct error *error);
        /* Maps a segment of the same size at the addresses of @mapping, in place of whatever is
         * there. Needs HAL_KEEPS_ADDRESSES. -EACCES changes nothing; after another failure, only
         * unmap() and release() are good for it. */
        int (*remap)(const struct hal_map_request *request, struct hal_mapping *mapping,
                     struct error *error);
        /* Lets go of the memory. With HAL_KEEPS_ADDRESSES, its addresses stay, and fault. */
        void (*unmap)(struct hal_mapping *mapping);
        /* Lets go of the addresses, and of the memory if unmap() was not called. */
        void (*release)(struct hal_mapping *mapping);

        /* It has finished when this returns. */
        int (*transfer)(struct hal_mapping *mapping, const struct hal_transfer *transfer,
                        struct error *error);
        /* Host memory that the mapping's card reaches by itself, so that transfers with it are
         * quicker. Both calls are slow. NULL for a kind that the CPU reaches. */
        int (*alloc_pinned)(struct hal_mapping *mapping, size_t size, void **ret,
                            struct error *error);
        void (*free_pinned)(struct hal_mapping *mapping, void *address);
        /* NULL where mapped memory is always present. @is_new: nobody has used the range yet. */
        int (*populate)(struct hal_mapping *mapping, uint64_t offset, uint64_t size, bool is_new,
                        struct error *error);
        /* Gives a segment the memory that it lacks, at this process's expense, through a writable
         * handle. @mapping is writable too, or NULL. -ENOMEM past its limit. NULL likewise. */
        int (*back)(struct hal_mapping *mapping, const struct hal_handle *handle, uint64_t size,
                    struct error *error);
};

#define HAL_DECLARE_USER(name) extern const struct hal_user hal_##name##_user;
HAL_KINDS(HAL_DECLARE_USER)

static inline const struct hal_user *hal_user(size_t kind) {
#define HAL_LIST_USER(name) &hal_##name##_user,
        static const struct hal_user *const users[] = { HAL_KINDS(HAL_LIST_USER) };

        return users[kind];
}
