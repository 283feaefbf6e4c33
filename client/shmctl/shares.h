/* SPDX-License-Identifier: MIT */

/* Divides the memory of all segments by what keeps it reserved, so that each byte counts once. */

#pragma once

#include "client/shmctl/holders.h"
#include "client/shmctl/listing.h"

enum share_kind {
        SHARE_SET,
        SHARE_CHANNEL,
        SHARE_CLIENT, /* one, or several together, perhaps with tokens */
        SHARE_TOKEN,
        SHARE_MAPPING,
        /* Nobody holds the rest. */
        SHARE_SLACK,
        SHARE_IDLE,
        SHARE_CREATING,
        SHARE_DYING,
        /* These two are in no heap. */
        SHARE_HIDDEN,
        SHARE_OUTSIDE,
};

struct share {
        struct tree_node node;
        enum share_kind kind;
        const char *device, *heap;
        bool heap_removed;
        uint64_t size, n_buffers;
        const struct version_copy *version; /* a set's, unless it is too new for the snapshot */
        const struct channel_copy *channel;
        struct holders holders;
};

struct shares {
        struct snapshot snapshot; /* with status and devices */
        struct tree by_key;
        ARRAY_OF(struct share *) list; /* the largest first */
};

/* Goes through every buffer, of ctl->heap if that is set. */
int shares_find(struct shares *shares, struct shmctl *ctl);
/* Leaves them zeroed. */
void shares_done(struct shares *shares);

json_t *share_to_json(const struct share *share, struct shmctl *ctl);
int share_add_to_listing(const struct share *share, struct listing *listing);
