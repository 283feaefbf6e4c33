/* SPDX-License-Identifier: MIT */
#pragma once

/* What the tests of parking share. All sets are in the heap "card". */

#include "tests/integration/cards.h"

#define SAMPLE_ON_CARD (4 * MIB)

/* @settings start in the heap's section. */
static inline struct daemon *start_on_card(const struct vendor *vendor, const char *settings) {
        return DAEMON_START(.model = vendor->model, .split = true,
                            .config = format("[Heap card]\nDevice=%s\n%s", vendor->card, settings));
}

static inline int park(shmc *c, const char *name) {
        return inspect_park(c, "card", name, &(uint64_t){ 0 });
}

struct place_search {
        const char *name;
        uint32_t place;
};

static inline int note_place(const struct msg_set_row *row, const struct msg_holder holders[],
                             void *userdata) {
        struct place_search *search = userdata;

        if (row->state == PROTO_VERSION_NEWEST && strcmp(row->name, search->name) == 0)
                search->place = row->place;
        return 0;
}

/* The newest version's PROTO_SET_*, or UINT32_MAX. */
static inline uint32_t place_of(shmc *c, const char *name) {
        struct place_search search = { name, UINT32_MAX };

        ASSERT_OK(inspect_sets(c, "card", note_place, &search));
        return search.place;
}

/* Tells the result of each call that it hears: "park NAME", or "open NAME" for the sample with the
 * seed 1. An open waits as long as *@wait_usec says, unless that is NULL. */
static inline void serve_calls(struct child *parent, void *wait_usec) {
        shmc *c = CONNECT();

        for (;;) {
                const char *call = hear(parent), *name = call + strlen("park ");
                shmc_set *s = NULL;
                int r = *call == 'p'
                                ? park(c, name)
                                : shmc_set_open(
                                          c, name,
                                          SHMC_OPTIONS(set, .heap = "card",
                                                       .wait_usec = wait_usec
                                                                            ? *(uint64_t *)wait_usec
                                                                            : 0),
                                          &s);

                if (s)
                        assert_sample(s, 1);
                shmc_set_close(s);
                ASSERT_OK(shmc_sync(c));
                tell_number(parent, (uint64_t)r);
        }
}

#define ASSERT_HEARS(child, result) ASSERT_EQ((int)hear_number(child), result)
