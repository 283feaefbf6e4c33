/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * A keeper without threads or drivers, which answers when it is told to. It has the host, a card
 * that shares with other servers, and a second card that stays in the middle of opening.
 */

#include "base/tree.h"
#include "proto/stream.h"

struct stand_in {
        struct stream stream;
        int state_fd;
        struct tree segments, clients;

        bool stalled;     /* requests wait in the socket */
        int next_failure; /* of the next call to a driver */
        bool damages_canaries;
        uint32_t second_card; /* PROTO_DEVICE_* */
        bool is_drained;      /* the first card */
};

void stand_in_init(struct stand_in *keeper);
void stand_in_deinit(struct stand_in *keeper);

/* Drops the last front end. Returns the socket for the next, where the inventory waits already. */
int stand_in_attach(struct stand_in *keeper);
/* Answers what has arrived, and returns whether anything had. */
bool stand_in_serve(struct stand_in *keeper);
void stand_in_finish_opening(struct stand_in *keeper, bool succeeds);
/* A host segment's memory, which stays the keeper's. Nothing is ever sealed. */
int stand_in_segment_fd(struct stand_in *keeper, uint64_t id);
/* Holds a segment of this id from now on, if it does not yet. */
void stand_in_assume_segment(struct stand_in *keeper, uint64_t id);
