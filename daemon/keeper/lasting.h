/* SPDX-License-Identifier: MIT */

/*
 * The little that outlasts the keeper's death: counts of restarts, cards' numbers, and which cards
 * are drained. It is a shared mapping, so each store saves it. It only grows at its end.
 */

#pragma once

#include "hal/owner.h"

struct lasting_card {
        uint64_t place;      /* as in struct hal_card */
        uint64_t n_restarts; /* times that its driver process has died */
        uint32_t number;
        bool is_known, is_drained;
};

struct lasting {
        uint64_t n_keepers, n_front_ends;
        int64_t front_end; /* the last one's pid */
        struct lasting_card cards[HAL_N_KINDS][HAL_DEVICES_MAX];
};

/* In the file beside a keeper's socket, or with NULL in memory that forked keepers share. */
int lasting_open(const char *socket_path, struct lasting **ret, struct error *error);
/* For an orderly end. */
void lasting_remove(const char *socket_path);

/* Finds the card at that place, or adds it under its own number unless another card had that.
 * NULL if there is no room. */
struct lasting_card *lasting_get_card(struct lasting *lasting, size_t kind,
                                      const struct hal_card *card);
/* Returns false if another card is there. */
bool lasting_set_place(struct lasting *lasting, size_t kind, struct lasting_card *card,
                       uint64_t place);
