/* SPDX-License-Identifier: MIT */
#pragma once

/*
 * Runs each scenario again and again, and has something go wrong one step later each time, until
 * the scenario is over before that step comes. The scenarios run in a child, and the test's own
 * process does the harm.
 */

#include "tests/survival/ledger.h"
#include "tests/survival/rig.h"

/* From when steps are counted. */
enum moment {
        FROM_REQUEST,
        FROM_COMPACTION,
        FROM_START, /* of a new front end; the call is made while none runs */
        N_MOMENTS,
};

struct hazard {
        /* Calls sweep_go(), does its harm at @step, and sees to it that the daemon runs on. Returns
         * whether that step came, once it has or once the client has_spoken() and the daemon idles.
         */
        bool (*strike)(struct daemon *d, struct child *client, enum moment moment, uint64_t step);
        /* Optional. How many blocks of memory the daemon has allocated. */
        int64_t (*count_blocks)(void);
        bool may_refuse;             /* with -ENOMEM, after which the call is made again */
        uint64_t strides[N_MOMENTS]; /* for sampling, unless is_thorough() */
};

/* Returns how often harm was done. */
uint64_t sweep(struct daemon *d, const struct hazard *hazard);
void sweep_go(struct child *client);

/* The scenarios' side. */

#define SWEEP_HEAP "sweep"

struct run {
        const struct daemon *daemon;
        struct ledger *ledger;   /* its last slots are taken by what has to come through unharmed */
        struct ballast *ballast; /* with FROM_COMPACTION */
        const struct hazard *hazard;
        struct child *parent;
        enum moment moment;
        uint64_t step;
        bool was_hit, is_retry;
};

struct scenario {
        const char *name;
        void (*play)(struct run *run);
        enum moment moment;
};

/* Each ends with an entry that has no name. */
extern const struct scenario buffer_scenarios[], channel_scenarios[], group_scenarios[],
        set_scenarios[], tenant_scenarios[];
#define SCENARIO(function, ...) \
        { .name = #function, .play = (function), __VA_ARGS__ }

/* Marks the one call of a scenario that is exposed to the hazard. It gives 0 or -ENOMEM. */
#define RISK(run, call)          \
        do {                     \
                risk_begin(run); \
        } while (risk_end(run, call))

void risk_begin(struct run *run);
/* Ends it, for a scenario that has to wait before the ledger can be verified. */
void risk_over(struct run *run);
/* Likewise, and verifies the ledger. Returns whether to call again. */
bool risk_end(struct run *run, int result);
