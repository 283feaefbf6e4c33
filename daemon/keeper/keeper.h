/* SPDX-License-Identifier: MIT */

/*
 * The keeper holds everything that has to outlive the front end: segments, the clients' lifelines
 * and the saved state. It has no policy, loads no driver, and reads nothing that a client wrote.
 *
 * It lives as long as its process. Threads may be stuck in a call when that ends, so nothing here
 * is ever freed as a whole.
 *
 * Each module uses only those before it: link, work, drivers, devices, cards, kinds, task,
 * segments, handover, upgrade, requests.
 */

#pragma once

#include "base/clock.h"
#include "base/tree.h"
#include "daemon/common/listener.h"
#include "daemon/common/worker.h"
#include "daemon/config/config.h"
#include "daemon/keeper/lasting.h"
#include "daemon/keeper/link.h"

struct kept_client {
        struct tree_node node;
        pid_t pid;
        int lifeline, pidfd;
};

struct keeper {
        const struct config *config;
        sd_event *event;
        struct completions completions;
        struct lasting *lasting;
        bool is_private; /* ends with its front end */
        bool is_stopping;

        int program_fd;     /* what this process runs */
        char *program_path; /* where that was installed; NULL if it is never upgraded */
        char **argv;
        uint64_t upgrade_by; /* while a new front end waits for the upgrade, or 0 */
        bool is_old;         /* another program is installed, and could not take over */

        struct list drivers, kinds, devices;
        struct tree segments, clients;
        int state_fd;

        struct listener listener;
        struct link link;
        uint64_t next_client; /* that the inventory goes on from */
};

/* A delay between tries, which doubles with each failure. */
struct backoff {
        unsigned n_failures;
        uint64_t next_try;
};

#define BACKOFF_MIN_USEC (100 * USEC_PER_MSEC)
#define BACKOFF_MAX_USEC (60 * USEC_PER_SEC)

static inline void backoff_fail(struct backoff *backoff) {
        uint64_t now = now_usec();

        /* What has worked for that long starts afresh. */
        if (now > backoff->next_try + BACKOFF_MAX_USEC)
                backoff->n_failures = 0;
        backoff->next_try = now + min_u64(BACKOFF_MIN_USEC << min_u64(backoff->n_failures++, 16),
                                          BACKOFF_MAX_USEC);
}
