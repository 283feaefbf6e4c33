/* SPDX-License-Identifier: MIT */

/*
 * When sets go to host memory, and when they come back. Whoever is about to use a version calls
 * parking_keep() first, which ends any parking of it. So a copy that finishes is never outdated.
 */

#pragma once

#include "daemon/model/move.h"

/* A request's wish that a version be parked, or be on its card. In the second case, nothing parks
 * it again while the claim lasts. */
struct claim {
        struct list link; /* its owner's */
        uint64_t version;
        bool is_for_card;
        struct transit *transit; /* NULL once that has ended */
        struct list transit_link;
        /* Why it has failed, or while there is a transit, why that cannot start. Else code 0. */
        struct error error;
        /* Called when the transit ends or is held up, also from within these functions. */
        void (*wake)(void *userdata);
        void *userdata;
};

/* Both fill in a @claim that has only its last two members, unless they fail. For a version that is
 * not parked; for one that is. */
int parking_park(struct model *model, struct version *version, struct claim *claim,
                 struct error *error);
int parking_bring_back(struct model *model, struct version *version, struct claim *claim,
                       struct error *error);
/* A transit ends with its last claim. */
void claim_drop(struct model *model, struct claim *claim);
void parking_keep(struct model *model, struct version *version);

/* Where Park= allows, parks the sets that have been idle longest: at least one, and enough for
 * @size bytes of new segments. Returns whether room is on its way, which wakes the heap's waiters.
 * If not, it may add to the refusal in @error. */
bool parking_make_room(struct model *model, struct heap *heap, uint64_t size, struct error *error);
/* After its state has changed, or at the start. */
void parking_follow_card(struct model *model, struct device *card);
/* Before its lost segments are marked. */
void parking_lose_card(struct model *model, struct device *card);
/* The keeper will never answer. */
void parking_abandon(struct model *model);

/* PROTO_SET_* */
uint32_t parking_place(const struct version *version);
