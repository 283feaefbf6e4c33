/* SPDX-License-Identifier: MIT */

/* The verbs drain and enable. Each waits until the card's state has stopped changing. */

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "client/shmctl/shares.h"
#include "client/shmctl/verbs.h"
#include "client/shmctl/width.h"
#include "hal/hal.h"

#define TIMEOUT_USEC (60 * USEC_PER_SEC)
#define PAUSE_USEC (50 * USEC_PER_MSEC)

/* Never NULL after a drain or an enable, since devices stay, unless the keeper has died. */
static const struct msg_device *find_card(const struct snapshot *snapshot, const char *name) {
        ARRAY_FOREACH (device, &snapshot->devices)
                if (strcmp(device->name, name) == 0)
                        return device;
        return NULL;
}

static bool is_changing_state(const struct msg_device *card) {
        return !card || card->state == PROTO_DEVICE_OPENING ||
               (card->state == PROTO_DEVICE_DRAINING && card->reserved == 0);
}

static bool belongs_to(const struct version_copy *version, const char *card) {
        return strcmp(version->row.device, card) == 0;
}

static bool is_parking(const struct snapshot *snapshot, const char *card, bool first_try_only) {
        ARRAY_FOREACH (version, &snapshot->versions)
                if (belongs_to(version, card) && version->row.place == PROTO_SET_PARKING &&
                    !(first_try_only && *version->row.refusal))
                        return true;
        return false;
}

/* Returns the card as @shares has it, or NULL with ctl->error set. */
static const struct msg_device *switch_card(struct shmctl *ctl, bool is_on, struct shares *shares) {
        uint64_t deadline = now_usec() + TIMEOUT_USEC;
        const struct msg_device *card;
        char name[HAL_NAME_MAX];
        bool was_parking = !is_on;

        if (from_library(ctl, inspect_switch_card(ctl->connection, ctl->operands[0], is_on, name,
                                                  sizeof(name))) < 0)
                return NULL;
        for (;; usleep(PAUSE_USEC)) {
                shares_done(shares);
                if (shares_find(shares, ctl) < 0)
                        return NULL;
                card = find_card(&shares->snapshot, name);
                /* On a dead card, one set or another may always be in the middle of a try. */
                if (!is_on && is_parking(&shares->snapshot, name, now_usec() >= deadline)) {
                        if (is_parking(&shares->snapshot, name, true))
                                deadline = now_usec() + TIMEOUT_USEC;
                        was_parking = true;
                } else if (was_parking) {
                        /* The card's row may be from before the last set left. */
                        was_parking = false;
                } else if (!is_changing_state(card) || now_usec() >= deadline) {
                        break;
                }
        }
        if (!card)
                fail(&ctl->error, -ENODEV, "%s has disappeared: see 'shmctl doctor'", name);
        return card;
}

static bool holds_up(const struct share *share, const struct msg_device *card) {
        return strcmp(share->device, card->name) == 0 && share->kind != SHARE_OUTSIDE &&
               share->kind != SHARE_SLACK;
}

static json_t *describe_as_json(struct shmctl *ctl, const struct msg_device *card,
                                const struct shares *shares) {
        json_t *usage = or_exit(json_array());

        ARRAY_FOREACH (share, &shares->list)
                if (holds_up(*share, card))
                        json_array_append_new(usage, share_to_json(*share, ctl));
        return OBJECT(TEXT("name", card->name), TEXT("state", device_state_name(card->state)),
                      TEXT("reason", card->problem), { "usage", usage });
}

int verb_drain(struct shmctl *ctl) {
        CLEANUP(shares_done) struct shares shares = {};
        CLEANUP(listing_done) struct listing listing = listing_start(ctl);
        const struct msg_device *card = switch_card(ctl, false, &shares);
        int r = 0;

        if (!card)
                return ctl->error.code;
        if (ctl->json)
                return print_object(ctl, describe_as_json(ctl, card, &shares));
        if (card->state == PROTO_DEVICE_OFF) {
                printf("%s is off: no process of shmd has it open.\n", card->name);
                return 0;
        }

        if (card->reserved == 0) {
                print_wrapped(0, 0,
                              SENTENCE("%s is draining, and its driver has yet to let go. To force "
                                       "that, kill pid %u, which loses all that it holds.",
                                       card->name, card->driver_pid));
                return 0;
        }
        printf("%s is draining, and will be off once this is gone:\n", card->name);
        ARRAY_FOREACH (share, &shares.list)
                if (r >= 0 && holds_up(*share, card))
                        r = share_add_to_listing(*share, &listing);
        if (r >= 0)
                r = listing_finish(&listing, NULL);
        ARRAY_FOREACH (version, &shares.snapshot.versions)
                if (belongs_to(version, card->name) && *version->row.refusal)
                        print_wrapped(0, 0,
                                      SENTENCE("Set %s cannot be parked: %s.", version->row.name,
                                               version->row.refusal));
        return r;
}

int verb_enable(struct shmctl *ctl) {
        CLEANUP(shares_done) struct shares shares = {};
        const struct msg_device *card = switch_card(ctl, true, &shares);

        if (!card)
                return ctl->error.code;
        if (card->state == PROTO_DEVICE_FAILED)
                return fail(&ctl->error, -ENODEV, "%s is enabled, but has failed: %s", card->name,
                            card->problem);
        if (ctl->json)
                return print_object(ctl, describe_as_json(ctl, card, &shares));
        printf("%s is %s.\n", card->name, device_state_name(card->state));
        return 0;
}
