/* SPDX-License-Identifier: MIT */

/*
 * The owner's half of a device kind: what the keeper calls for the host, and a driver process for
 * cards.
 *
 * Every function may block for as long as the driver likes, and runs on a worker thread. Several
 * run at once, on any thread, for one device and for one segment; only destroy() has its segment to
 * itself. A function that fails leaves nothing behind and fills in @error. A device that is full
 * answers -ENOMEM.
 */

#pragma once

#include <string.h>
#include <sys/types.h>

#include "hal/hal.h"

#define HAL_DEVICES_MAX 64 /* of one kind */

struct hal_device; /* each kind casts these two to its own types */
struct hal_segment;

/* A key of the kind's own in a [Device] section. */
struct hal_key {
        const char *name;
        enum {
                HAL_KEY_BOOLEAN, /* handed over as "yes" or "no" */
                HAL_KEY_PATH,    /* absolute */
                HAL_KEY_CHOICE,  /* handed over as spelled in @choices */
        } type;
        const char *const *choices; /* ends with NULL */
        bool whole_kind;            /* only in [Device KIND], not in [Device KIND:N] */
};

#define HAL_KEYS_MAX 8

/* The configured values, in the order of hal_owner.keys; NULL where there is none. */
struct hal_settings {
        const char *values[HAL_KEYS_MAX];
};

static inline bool hal_setting_is(const struct hal_settings *settings, size_t key,
                                  const char *value) {
        return settings->values[key] && strcmp(settings->values[key], value) == 0;
}

struct hal_device_info {
        uint64_t total;       /* bytes of memory */
        uint64_t granularity; /* of a segment's size; a power of two */
        uint64_t alignment;   /* of a buffer, by default; a power of two, at least 64 */
        uint64_t features;    /* HAL_* */
        uint64_t server;      /* with HAL_FABRIC: which server of the fabric this is */
        char model[HAL_NAME_MAX];
        char driver[HAL_NAME_MAX];
        char route[HAL_NAME_MAX];        /* which of the driver's interfaces is in use */
        char node[HAL_NAME_MAX];         /* the device node that a user needs to open, if any */
        char identity[HAL_IDENTITY_MAX]; /* "" if every process knows it by its number */
        /* The keeper's own, or UINT64_MAX, where the kind has back(). 0 from version 0.1. */
        uint64_t memory_limit;
};

struct hal_card {
        unsigned number;
        uint64_t place; /* where it is plugged in, by which it keeps its number */
        char identity[HAL_IDENTITY_MAX];
};

/* Stands for the place of a card that has only been counted. It holds while the count stays @n. */
static inline uint64_t hal_place_by_index(uint32_t index, uint32_t n) {
        return UINT64_C(1) << 63 | (uint64_t)n << 32 | index;
}

static inline bool hal_place_is_known(uint64_t place) {
        return place >> 63 == 0;
}

struct hal_peer {
        pid_t pid; /* as the kernel reported it to the keeper; 0 if outside its pid namespace */
        bool writable;
};

struct hal_owner {
        const struct hal_key *keys;
        size_t n_keys;
        /* What its driver answers on a card that is dead, up to a 0. NULL for the host. */
        const int64_t *fatal_statuses;

        /* Sets the variables that the driver reads. Called once, and unlike the rest before there
         * are threads. NULL if there are none. */
        int (*set_environment)(const struct hal_settings *settings, struct error *error);
        /* How many cards there are, without opening any, or 0 if it cannot tell. NULL unless
         * enumerate() opens all that it sees. */
        unsigned (*count)(void);
        /* Loads the driver and returns how many machine-wide numbers it stored. -ENOENT means that
         * the driver is not installed, and -ENXIO that it shows no card. Neither is an error. It
         * may be called again, but only by one thread at a time. */
        int (*enumerate)(const struct hal_settings *settings, unsigned ret[HAL_DEVICES_MAX],
                         struct error *error);
        /* Completes a card that enumerate() found. NULL if its number says all. */
        void (*identify)(struct hal_card *card);
        /* Called after enumerate(), and for a device that is not open. */
        int (*open)(const struct hal_settings *settings, unsigned number, struct hal_device **ret,
                    struct hal_device_info *ret_info, struct error *error);

        /* A kind of card has one of these two. If its driver can let go of a card that has no
         * segments, close() does, or fails and leaves it open; one process then serves all cards.
         * Otherwise each card has a process, which ends to let go. Right after set_environment(),
         * confine() hides all other cards from it. @card's identity may be empty or outdated. */
        int (*close)(struct hal_device *device, struct error *error);
        int (*confine)(const struct hal_card *card, struct error *error);

        /* Memory that nobody on the machine uses now. */
        int (*get_free)(struct hal_device *device, uint64_t *ret, struct error *error);

        /* Makes a zeroed segment; @size is a multiple of the granularity. */
        int (*create)(struct hal_device *device, uint64_t size, bool fabric,
                      struct hal_segment **ret, struct error *error);
        /* Gives a new segment its memory from *@offset on, as much as takes a moment, and advances
         * that. -ENOMEM unless all the rest would fit, and leave @spare bytes under this process's
         * memory limit. NULL where a segment always has its memory. */
        int (*back)(struct hal_segment *segment, uint64_t *offset, uint64_t spare,
                    struct error *error);
        /* Fixes for good whether a new segment can be written, and may be repeated. -EBUSY if it is
         * to be read-only and is mapped writable. NULL without HAL_ENFORCES_READ_ONLY. */
        int (*seal)(struct hal_segment *segment, bool read_only, struct error *error);
        /* Lets @peer map the segment, and may be repeated for it. The caller owns the descriptor.
         * @peer is NULL to get the handle that another server imports a fabric segment with. */
        int (*share)(struct hal_segment *segment, const struct hal_peer *peer,
                     struct hal_handle *ret, struct error *error);
        /* @segment is gone afterwards even if this fails. Unless @in_use says that clients may
         * still be working with it, its memory is taken from whoever still maps it. */
        int (*destroy)(struct hal_segment *segment, bool in_use, struct error *error);

        /* It has finished when this returns. */
        int (*transfer)(struct hal_segment *segment, const struct hal_transfer *transfer,
                        struct error *error);
        /* Host memory that the card reaches by itself, for as long as it has a segment. Both calls
         * are slow. NULL for the host. */
        int (*alloc_pinned)(struct hal_device *device, size_t size, void **ret,
                            struct error *error);
        void (*free_pinned)(struct hal_device *device, void *address);
};

#define HAL_DECLARE_OWNER(name) extern const struct hal_owner hal_##name##_owner;
HAL_KINDS(HAL_DECLARE_OWNER)

static inline const struct hal_owner *hal_owner(size_t kind) {
#define HAL_LIST_OWNER(name) &hal_##name##_owner,
        static const struct hal_owner *const owners[] = { HAL_KINDS(HAL_LIST_OWNER) };

        return owners[kind];
}
