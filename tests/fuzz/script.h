/* SPDX-License-Identifier: MIT */
#pragma once

/* Reads an input as the doings of a few clients and of the world around the front end. */

#include "tests/fuzz/rig.h"

#define SCRIPT_N_PEERS 6

struct peer {
        unsigned user;
        struct stream stream;
        int lifeline;
        struct msg_welcome welcome;
        uint64_t sequence, n_notices;
        bool is_deaf;        /* leaves its replies unread */
        struct packet *last; /* request, for repeating */
};

struct script {
        struct rig rig;
        struct peer peers[SCRIPT_N_PEERS];
};

void script_init(struct script *script, const struct config *config);
void script_play(struct script *script, struct input input);
/* Ends every client, token and set, after which nothing may be left. */
void script_deinit(struct script *script);

/* shapes.c: a packet for @peer that mostly makes sense, about things that mostly exist */
struct packet *shape_request(struct input *input, struct model *model, struct peer *peer);
struct packet *shape_notice(struct input *input, struct model *model, struct peer *peer);
/* That every request of the daemon's has a shape. */
void shapes_require_complete(void);
