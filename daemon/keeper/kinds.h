/* SPDX-License-Identifier: MIT */

/* Finding each kind's cards. */

#pragma once

#include "daemon/keeper/devices.h"

struct kept_kind {
        struct list link;
        struct keeper *keeper;
        struct device_config config;
        bool is_enumerated;   /* it has had an answer, which @problem is */
        struct error problem; /* its code is 0 if there are cards */
        bool is_due;          /* at backoff.next_try */
        struct backoff backoff;

        /* While it is being enumerated */
        struct driver *driver;
        struct stream stream;
        struct worker worker;
        struct job job;
        bool is_running, is_unanswered;
        uint32_t n_known;    /* cards that have a number */
        bool may_list;       /* if they cannot be counted */
        bool may_open_all;   /* to find a new one */
        bool has_only_known; /* it was neither listed nor counted for the first time */
        struct work_outcome outcome;
        struct hal_card cards[HAL_DEVICES_MAX];
};

/* All but the host's are due at once. */
int kept_kinds_init(struct keeper *keeper, struct error *error);
struct kept_kind *kept_kind_find(struct keeper *keeper, size_t kind);
/* Has it enumerated again at once, to find cards that are new or were replaced. @device may be
 * NULL, or one that is to be opened only afterwards. */
void kept_kind_retry(struct kept_kind *kind, struct kept_device *device);
/* Returns when it is next due. */
uint64_t kept_kinds_work(struct keeper *keeper);
bool kept_kinds_are_quiet(struct keeper *keeper);
/* Tells the front end of every device, and then of every kind that has answered. */
void kept_kinds_announce(struct keeper *keeper);
