/* SPDX-License-Identifier: MIT */

/*
 * Everything that is asked of a kind of device. The keeper does the host's work itself, and sends a
 * card's to its driver process.
 *
 * This is a stored format: a driver process outlives the keeper's upgrades. Types and fields are
 * only ever added at the end.
 */

#pragma once

#include "daemon/keeper/protocol.h"
#include "proto/stream.h"

enum {
        WORK_START,   /* a driver process's first packet, which has no answer */
        WORK_CONNECT, /* gives it a socket to serve in a new thread; no answer either */
        WORK_ENUMERATE,
        WORK_OPEN,
        WORK_CLOSE,
        WORK_PROBE, /* whether a card that has failed works again */
        WORK_QUERY,
        WORK_CREATE,
        WORK_BACK,
        WORK_SHARE,
        WORK_CLEAR,
        WORK_CHECK,
        WORK_SEAL,
        WORK_DESTROY,
        WORK_COPY,
        WORK_COUNT,
};

/* Each type reads the few fields that concern it. */
struct work {
        uint32_t type;
        uint32_t number;      /* of the device */
        const char *identity; /* with @place, of the one card that a process is to see */
        struct hal_settings settings;

        uint64_t device, segment; /* addresses in the process that does the work */
        uint64_t segment_size;
        struct keeper_canary canary;
        uint64_t offset, size, spare;
        struct hal_peer peer;
        bool wants_handle, fabric, sealable;
        bool in_use; /* clients may still have the segment mapped, since the keeper is stopping */

        uint64_t staging; /* as the copy's step before has left it */
        bool to_card, is_last;
        uint64_t place;
        int fd; /* of the host's end of a copy, in a driver process; it travels beside the packet */
};
DECLARE_RECORD(work);

struct work_outcome {
        struct error error; /* its code is 0 on success */
        bool is_fatal;      /* the card failed as a dead one does */
        uint64_t made;      /* the device that was opened, or the segment that was created */
        uint64_t size;      /* that is free, or backed so far; or the count of cards */
        uint64_t staging;   /* the pinned memory of a copy that goes on */
        struct keeper_handle handle, fabric_handle;
        struct keeper_damage damage;
        struct hal_device_info info;
        uint32_t n_cards;
        struct hal_card *cards; /* for WORK_ENUMERATE, the caller's HAL_DEVICES_MAX */
        uint64_t place; /* with info.identity, of the one card that an opening process has found */
};
DECLARE_RECORD(work_outcome);

/* Blocks for as long as the driver likes. */
void work_perform(const struct hal_owner *owner, const struct work *work,
                  struct work_outcome *outcome);

/* These block too, and wait for memory if they must. They fail only if the other end has gone. */
int work_send(struct stream *stream, const struct work *work, int fd);
int work_receive(struct stream *stream, struct work *ret);
/* Takes over the handle's descriptor. */
int work_outcome_send(struct stream *stream, struct work_outcome *outcome);
int work_outcome_receive(struct stream *stream, struct work_outcome *ret);
